"""What a model says of its plant, in the terms by which an engineer judges it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.control.observer.plant import Plant
from cvxnn.control.report import DynamicsReport, aligned

_LONGEST, _UNSETTLED, _MOST_GROWTH = 3_000, 60, 20
"""In steps: the longest response shown, and that of an integrating plant. An unstable one grows
only so much."""


@dataclass(frozen=True, eq=False)
class Response:
    """Tables have a row for each output, and a column for each input and then each disturbance: the `causes`.

    Times are in steps. For a curved model all but `curved_steps` belong to its linear model.

    Attributes:
        steps: Shape (rows, outputs, causes): the change 0, 1, ... steps after a cause rises by 1.
        errors: Their standard errors, for fitted dynamics.
        curved_steps: For a stable curved model, two such tables for each unit of a change from the middle of
            the log: down to its lowest value, and up to its highest.
        gains: Where the responses end. Infinite for those that never settle.
        dead_times: The whole steps before the one in which a response begins.
        time_constants: The time after that until it is 63% of the way.
        poles: Those that the causes excite, slowest first, without those of the dead times.
        kind: "stable", "integrating" or "unstable".
    """

    output_names: tuple[str, ...]
    causes: tuple[str, ...]
    steps: Array
    errors: Array | None
    curved_steps: Array | None
    gains: Array
    dead_times: Array
    time_constants: Array
    poles: np.ndarray
    kind: str
    step_seconds: float | None

    @property
    def gain_errors(self) -> Array | None:
        """The standard errors of the finite `gains`."""
        return None if self.errors is None else np.where(np.isinf(self.gains), np.nan, self.errors[-1])

    @property
    def shown(self) -> Mask:
        """Which causes have an effect, on some output at some time, of over 2.5 standard errors."""
        return np.asarray(
            (abs(self.steps) > (0 if self.errors is None else 2.5 * self.errors)).any(axis=(0, 1))
        )

    def obeys(self, signs: Array) -> bool:
        """Whether the responses end with these signs. 0 stands for any."""
        ends = [self.steps[-1], *(() if self.curved_steps is None else self.curved_steps[:, -1])]
        return all((signs * end >= 0).all() for end in ends)

    def to_dict(self) -> dict[str, Any]:
        """For JSON, by output and then by cause. What is not finite is None."""

        def named(table: Array) -> dict[str, dict[str, float | None]]:
            cells = [[float(cell) if np.isfinite(cell) else None for cell in row] for row in table]
            return {
                name: dict(zip(self.causes, row, strict=True))
                for name, row in zip(self.output_names, cells, strict=True)
            }

        tables = {
            name: getattr(self, name) for name in ("gains", "gain_errors", "dead_times", "time_constants")
        }
        poles = [[pole.real, pole.imag] for pole in self.poles.astype(complex).tolist()]
        return {name: None if table is None else named(table) for name, table in tables.items()} | {
            "poles": poles,
            "kind": self.kind,
        }

    def __str__(self) -> str:
        sure, bent = self.errors is not None, self.curved_steps is not None
        rows = [
            [
                "output",
                "cause",
                "gain" + " ± 2 s.e." * sure,
                *["low; high"] * bent,
                "dead time",
                "time constant",
            ]
        ]
        for o, j in np.ndindex(self.gains.shape):
            ends = (
                []
                if self.curved_steps is None
                else ["{:.3g}; {:.3g}".format(*self.curved_steps[:, -1, o, j])]
            )
            times = [self._duration(float(table[o, j])) for table in (self.dead_times, self.time_constants)]
            rows.append([self.output_names[o], self.causes[j], self._gain(o, j), *ends, *times])
        poles = [f"{p.real:.4g}" + (f" ± {p.imag:.3g}i" if p.imag else "") for p in self.poles if p.imag >= 0]
        title = (
            "The answer to a rise of 1" + ", by the linear model; low and high are the curved one's" * bent
        )
        return f"{title}:\n{aligned(rows)}\nPoles: {', '.join(poles) or 'none'} ({self.kind})."

    def _gain(self, o: int, j: int) -> str:
        end, error = (
            self.steps[-1, o, j],
            "" if self.errors is None else f" ± {2 * self.errors[-1, o, j]:.2g}",
        )
        if np.isfinite(self.gains[o, j]):
            return f"{self.gains[o, j]:.3g}{error}"
        return f"{end:.3g}{error} after {self._duration(len(self.steps) - 1)}, and growing"

    def _duration(self, steps: float) -> str:
        if not np.isfinite(steps):
            return ""
        if self.step_seconds is None:
            return f"{steps:.3g} step{'s' * (f'{steps:.3g}' != '1')}"
        seconds = steps * self.step_seconds
        unit, size = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
        return f"{seconds / size:.3g} {unit}"


def respond(plant: Plant, linear: Plant, report: DynamicsReport | None) -> Response:
    """The response of `linear`, which may be the plant itself."""
    moves, drives = _slopes(linear)
    poles, readout = _excited_poles(moves, drives), linear.readout
    # What is slower than its log is long cannot be told from an integrator.
    slowest = min(_LONGEST / 3, report.rows if report else np.inf)
    rate = float(np.log(max(abs(poles).max(initial=0), 0.1)))
    kind = "stable" if rate < -1 / slowest else "integrating" if rate < 1 / slowest else "unstable"
    length = -7 / rate if kind == "stable" else min(_UNSETTLED, np.log(_MOST_GROWTH) / max(rate, 1e-9))
    state, rows = np.zeros(drives.shape), []
    for _ in range(min(_LONGEST, int(length) + len(moves) - len(poles) + 3)):
        rows.append(readout @ state)
        state = moves @ state + drives
    steps = np.array(rows)
    sizes, errors = abs(steps).max(axis=0), None
    if kind == "stable":
        gains = readout @ np.linalg.lstsq(np.eye(len(moves)) - moves, drives, rcond=1e-13)[0]
    else:
        settled = abs(steps[-1] - steps[len(steps) * 3 // 4]) <= 0.02 * sizes
        gains = np.where(settled, steps[-1], np.copysign(np.inf, steps[-1]))
    if report and report.response_leads:
        ahead, known = np.arange(len(steps)), np.array(report.response_errors)
        errors = np.apply_along_axis(lambda column: np.interp(ahead, report.response_leads, column), 0, known)
    dead, constants = np.full((2, *gains.shape), np.nan)
    for o, j in np.argwhere(sizes > 0):
        dead[o, j], constants[o, j] = _times(steps[:, o, j], gains[o, j])
    curved = _curved_steps(plant, len(steps)) if plant.model.hidden and kind == "stable" else None
    causes = plant.input_names + plant.disturbance_names
    return Response(
        plant.output_names,
        causes,
        steps,
        errors,
        curved,
        gains,
        dead,
        constants,
        poles,
        kind,
        plant.step_seconds,
    )


def _middle(plant: Plant) -> Array:
    """A usual `[x, u, d]`."""
    model = plant.model
    context = model.context_path.center if model.context_path else np.zeros(0)
    return model.region.center if model.region else np.r_[model.input_center, context]


def _advance(plant: Plant, points: Array) -> Array:
    nx = plant.model.n_outputs
    return plant.advance(*np.split(points, [nx, nx + len(plant.input_names)], axis=-1))


def _slopes(plant: Plant) -> tuple[Array, Array]:
    """Those of the next state in the state and in the causes; of a curved model, over the middle
    of its data."""
    model, middle = plant.model, _middle(plant)
    if model.hidden or model.n_context:
        widths = model.region.upper - model.region.lower if model.region else np.zeros(len(middle))
        nudges = np.diag(np.where(widths > 0, widths / 4, 1e-3))
        slopes = (_advance(plant, middle + nudges) - _advance(plant, middle - nudges)).T / (
            2 * nudges.diagonal()
        )
    else:
        slopes = model.input_weights[0]
    return slopes[:, : model.n_outputs], slopes[:, model.n_outputs :]


def _excited_poles(moves: Array, drives: Array) -> np.ndarray:
    reached = drives.any(axis=1)
    for _ in moves:
        reached = reached | moves[:, reached].any(axis=1)
    poles = np.linalg.eigvals(moves[np.ix_(reached, reached)])
    return poles[np.argsort(-abs(poles), kind="stable")][: np.count_nonzero(abs(poles) > 1e-9)]


def _times(response: Array, gain: float) -> tuple[float, float]:
    """The dead time ends with the first change that is a tenth of the steepest early one."""
    changes = abs(np.diff(response))
    begun = int(np.argmax(changes > 0))
    dead = int(np.argmax(changes > 0.1 * changes[: None if np.isfinite(gain) else begun + 5].max()))
    if not np.isfinite(gain) or abs(gain) < 1e-6 * abs(response).max() or (response / gain).max() < 0.64:
        return dead, np.nan
    decays = -np.log((1 - response / gain).clip(1e-9))  # for a first-order lag, the time over its constant
    past = int(np.argmax(decays >= 1))
    return dead, max(0.0, past - dead - (decays[past] - 1) / (decays[past] - decays[past - 1]))


def _curved_steps(plant: Plant, length: int) -> Array | None:
    nx, middle, ny = plant.model.n_outputs, _middle(plant), len(plant.output_names)
    changes = np.array([ends[:-ny] - middle[nx:] for ends in plant.ranges])
    if not np.isfinite(changes).all():
        return None
    with np.errstate(all="ignore"):
        rest = middle.copy()
        for _ in range(length):
            rest[:nx] = _advance(plant, rest)
        points, rows = np.tile(rest, (*changes.shape, 1)), []
        points[..., nx:] += changes[..., None] * np.eye(changes.shape[1])
        for _ in range(length):
            rows.append((points[..., :nx] - rest[:nx]) @ plant.readout.T)
            points[..., :nx] = _advance(plant, points)
        steps = np.array(rows).transpose(1, 0, 3, 2) / np.where(changes == 0, np.inf, changes)[:, None, None]
    return steps if np.isfinite(steps).all() else None
