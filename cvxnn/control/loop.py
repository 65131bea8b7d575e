"""Running a controller against a plant, and what came of it."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cvxnn._core.arrays import Array, Columns, Mask, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.progress import progress_bar
from cvxnn._core.schedules import as_row, as_schedule
from cvxnn.control.mpc.controller import MPC
from cvxnn.control.mpc.goal import BANDS, CHANGEABLE, Goal, Terms, read_terms
from cvxnn.control.report import aligned
from cvxnn.control.schedules import as_series

MAX_STEPS = 10_000_000
Policy: TypeAlias = Callable[[Array, Array, Terms], Columns]


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """A row for each step: the inputs applied, and the outputs measured just after them.

    Attributes:
        terms: The prices, set points and limits that held at each step.
        statuses: Each plan's status. Where there was no plan, the last input was held.
        seconds: The time that each decision took.
        starts: For each step and input, whether it was switched on then. Only inputs that can switch count.
    """

    goal: Goal
    terms: Terms
    inputs: Array
    outputs: Array
    statuses: tuple[str, ...]
    seconds: Array
    starts: Mask

    @property
    def cost(self) -> float:
        """The sum of the priced inputs, outputs and starts, without any penalty. NaN if a priced output went
        unmeasured."""
        prices, starts = self.terms.output_cost, (self.starts @ self.goal.settings["start_cost"][0]).sum()
        return float(
            starts + (self.terms.input_cost * self.inputs).sum() + (prices * self.outputs)[prices != 0].sum()
        )

    @property
    def limits(self) -> tuple[Array, Array]:
        """The tighter of the hard and soft limits at each step, lower and upper."""
        terms = self.terms
        return np.maximum(terms.hard_lower, terms.soft_lower), np.minimum(terms.hard_upper, terms.soft_upper)

    @property
    def violations(self) -> Array:
        """How far each output lay outside its limits at each step."""
        lower, upper = self.limits
        return np.fmax(np.fmax(lower - self.outputs, self.outputs - upper), 0)

    def summary(self) -> dict[str, Any]:
        """The cost, each output's violations and tracking error, the statuses and the time for a step."""
        outputs, names = {}, self.goal.dynamics.input_names
        for i, name in enumerate(self.goal.dynamics.output_names):
            misses = (self.outputs - self.terms.set_points)[:, i]
            misses, outside = misses[np.isfinite(misses)], self.violations[:, i]
            outputs[name] = {
                "steps_outside": int((outside > 0).sum()),
                "violation_sum": float(outside.sum()),
                "worst_violation": float(outside.max()),
                "tracking_rmse": float(np.sqrt(np.mean(misses**2))) if len(misses) else None,
            }
        times = {"median_seconds": float(np.median(self.seconds)), "worst_seconds": float(self.seconds.max())}
        return {
            "steps": len(self.inputs),
            "cost": self.cost,
            "outputs": outputs,
            "starts": {
                names[i]: int(self.starts[:, i].sum()) for i in np.flatnonzero(self.goal.encoding.smallest)
            },
            "statuses": dict(Counter(self.statuses)),
        } | times

    def __str__(self) -> str:
        summary = self.summary()
        rows = [["output", "steps outside", "violation sum", "worst violation", "tracking RMSE"]]
        for name, figures in summary["outputs"].items():
            rows.append([name, *("" if value is None else f"{value:.4g}" for value in figures.values())])
        statuses = ", ".join(f"{count:,} {status}" for status, count in summary["statuses"].items())
        starts = "".join(f"\nStarts of {name!r}: {count:,}." for name, count in summary["starts"].items())
        return (
            f"Cost {self.cost:.6g} over {summary['steps']:,} steps ({statuses}); "
            f"{1e3 * summary['median_seconds']:.3g} ms "
            f"a step, at worst {1e3 * summary['worst_seconds']:.3g} ms.\n{aligned(rows)}{starts}"
        )


def run_closed_loop(
    mpc: MPC,
    plant: Callable[..., Columns],
    steps: int,
    measured: Columns,
    disturbances: Columns | None = None,
    *,
    past_inputs: Columns | None = None,
    past_outputs: Columns | None = None,
    past_disturbances: Columns | None = None,
    forecast: Columns | None = None,
    policy: Policy | None = None,
    progress: bool | None = None,
    **changes: Columns | tuple[Columns | None, Columns | None] | Mapping[str, object] | None,
) -> ClosedLoop:
    """At each step plan, apply the first inputs to the plant, and measure.

    Args:
        plant: `plant(inputs)`, or `plant(inputs, disturbances)` if the dynamics have any, returns the next
            outputs.
        measured: The outputs at the start. A history before that may be given as for `MPC.step`.
        disturbances: A row for each step. Plans look a horizon further; past its end a table's last row is
            held.
        forecast: What the controller expects instead of the true disturbances, in the same form.
        policy: Decides in the controller's place, for a baseline that is judged by the same goal. It maps the
            measured outputs, the forecast and the horizon's `Terms` to the inputs.
        changes: `input_cost`, `output_cost`, `set_points`, `output_limits` or `soft_limits` over the whole
            run. Tables that the controller was built with count from each plan's start and do not move on.
    """
    if not isinstance(mpc, MPC) or not callable(plant):
        raise InputError("Give an MPC, then a function of the inputs that returns the plant's next outputs.")
    if unknown := set(changes) - set(CHANGEABLE):
        raise InputError(
            f"run_closed_loop takes no {min(unknown)!r}. What may change over a run: {', '.join(CHANGEABLE)}."
        )
    dynamics, horizon, steps = mpc.dynamics, mpc.horizon, as_count(steps, "steps", 1, MAX_STEPS)

    def covered(data: Any, band: bool = False) -> int:
        return min(max(_rows(data, band), steps), steps + horizon)

    def held(table: Array) -> Array:
        return np.pad(table, ((0, steps + horizon - len(table)), (0, 0)), "edge")

    weather, expected = (
        held(as_schedule(data, label, dynamics.disturbance_names, covered(data), None))
        for label, data in (
            ("disturbances", disturbances),
            ("forecast", disturbances if forecast is None else forecast),
        )
    )
    changes = {label: data for label, data in changes.items() if data is not None}
    _refuse_frozen_schedules(mpc.terms, changes)
    tables = {name: table[:1] for name, table in mpc.terms._asdict().items()}
    for label, data in changes.items():
        given = tuple(data if name == label else None for name in CHANGEABLE)
        read = read_terms(dynamics, covered(data, label in BANDS), given, mpc.terms)
        tables |= {
            name: held(new)
            for (name, new), old in zip(read._asdict().items(), mpc.terms, strict=True)
            if new is not old
        }
    sliding = [name for name, table in tables.items() if len(table) > 1]
    whole = Terms(**{name: held(table) for name, table in tables.items()})

    inputs, outputs = np.empty((steps, dynamics.n_inputs)), np.empty((steps, len(dynamics.output_names)))
    statuses, seconds = [], np.empty(steps)
    now, applied = as_series(measured, "measured", dynamics.output_names, 1, gaps=True)[0], None
    history: dict[str, Any] = {
        "past_inputs": past_inputs,
        "past_outputs": past_outputs,
        "past_disturbances": past_disturbances,
    }
    lower, upper = mpc.goal.lower[0], mpc.goal.upper[0]
    idle = 0.0 if past_inputs is None else as_series(past_inputs, "past_inputs", dynamics.input_names)[-1]
    encoding = mpc.goal.encoding
    resting = encoding.inputs(encoding.variables(np.nan_to_num(idle) + np.zeros(mpc.goal.box[0].shape)))[0]
    mpc.reset()
    with progress_bar("Controlling", steps, progress, "step") as bar:
        for k in range(steps):
            started, ahead = time.perf_counter(), slice(k, k + horizon)
            terms = mpc.terms._replace(**{name: tables[name][ahead] for name in sliding})
            if policy is None:
                plan = mpc.step(
                    None,
                    expected[ahead],
                    measured=now,
                    previous_input=applied,
                    **history,
                    **_arguments(terms, changes),
                )
                applied = plan.x[0] if plan.point is not None else resting if applied is None else applied
                status, history = str(plan.status), {}
            else:
                chosen = as_row(
                    policy(now, expected[ahead], terms), "The policy's answer", dynamics.input_names, None
                )
                applied, status = np.clip(chosen, lower, upper), "by policy"
            seconds[k], inputs[k] = time.perf_counter() - started, applied
            statuses.append(status)
            answer = (
                plant(applied.copy(), weather[k].copy())
                if dynamics.disturbance_names
                else plant(applied.copy())
            )
            now = outputs[k] = as_series(
                answer, f"The plant's answer at step {k}", dynamics.output_names, 1, gaps=True
            )[0]
            bar.update()
    smallest = mpc.goal.encoding.smallest
    on = (abs(np.vstack((idle + 0 * lower, inputs))) > smallest / 2) & (smallest > 0)
    return ClosedLoop(
        mpc.goal,
        Terms(*(table[:steps] for table in whole)),
        inputs,
        outputs,
        tuple(statuses),
        seconds,
        on[1:] & ~on[:-1],
    )


def _arguments(terms: Terms, labels: Any) -> dict[str, Any]:
    return {label: _tables(terms, label) if label in BANDS else getattr(terms, label) for label in labels}


def _tables(terms: Terms, label: str) -> tuple[Array, ...]:
    return tuple(getattr(terms, name) for name in BANDS.get(label, (label,)))


def _rows(data: Any, band: bool) -> int:
    """The most rows that a schedule, or an end of a band, could be taken to have."""
    if isinstance(data, Mapping):
        return max((_rows(column, band) for column in data.values()), default=0)
    if not hasattr(data, "__len__") or getattr(data, "shape", None) == ():
        return 0
    return max((_rows(end, False) for end in data), default=0) if band else len(data)


def _refuse_frozen_schedules(terms: Terms, changes: dict[str, Any]) -> None:
    """A table built into the controller would start anew at every step, so its later rows would never come.

    A terminal row is meant that way, and so is a limit that is absent at some steps.
    """
    for label in CHANGEABLE:
        for table in () if label in changes else _tables(terms, label):
            if any(len(np.unique(column[np.isfinite(column)])) > 1 for column in table[:-1].T):
                raise InputError(
                    f"The controller's {label} changes over its horizon, and would not move on with the run. "
                    f"Give {label} to run_closed_loop, with a row for each step."
                )
