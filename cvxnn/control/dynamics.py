"""A plant's dynamics: a convex network that gives the next state, and outputs that are linear in the
state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, as_array, as_count, list_names, row_labels, shared_labels
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn._core.marks import Ranges, refuse_marks
from cvxnn._core.schedules import as_row
from cvxnn.control.curvature import WORDS, bends_over
from cvxnn.control.observer import Noise, Observer
from cvxnn.control.report import DynamicsReport
from cvxnn.control.response import Response, respond
from cvxnn.control.schedules import as_series
from cvxnn.control.state_space import System, noise_model, read_model, read_names, state_names
from cvxnn.model import ConvexModel
from cvxnn.model.curves import require_piecewise_linear
from cvxnn.model.kinds import Kinds

FORMAT_VERSION = 2
_FORMAT_1_NAMES = {"noise/surprise": "noise/innovation_covariance", "noise/spread": "noise/covariance"}


@dataclass(frozen=True, eq=False, repr=False)
class Dynamics:
    """`x[k+1] = model([x[k], u[k], d[k]])` and `y[k] = readout x[k] + baseline`, in the user's units.

    Build one with `fit_dynamics`, `Dynamics.from_state_space`, `Dynamics.from_model` or `load_dynamics`.

    Attributes:
        noise: What the state is estimated with. None when the outputs are the states themselves.
        step_seconds: The time between rows, if the log had times.
        report: What `fit_dynamics` measured.
        linear: The linear model of the same log, when a curved one was kept.
        logged: What the log covered; see `ranges`.
        same_row: The outputs that answer within their own row of a log, a history or `simulate`.
        kinds: In `running`, the inputs that the log showed to be either off or within a range. Those that
            were only ever 0 or 1 are in `integers` too.
    """

    model: ConvexModel
    n_inputs: int
    readout: Array
    baseline: Array
    output_names: tuple[str, ...]
    noise: Noise | None = None
    step_seconds: float | None = None
    report: DynamicsReport | None = None
    linear: Dynamics | None = None
    logged: Ranges | None = None
    same_row: tuple[str, ...] = ()
    kinds: Kinds = field(default_factory=Kinds)

    def __post_init__(self) -> None:
        require_piecewise_linear(self.model.curves, "Planning")
        nx, ny = self.n_states, len(self.output_names)
        arrays = [self.readout, self.baseline, *(vars(self.noise).values() if self.noise else ())]
        shapes = [(ny, nx), (ny,), (nx, ny), (ny, ny), (nx,), (nx, nx)][: len(arrays)]
        fits = [array.shape for array in arrays] == shapes and (self.noise is not None or nx == ny)
        model, width = self.model, self.model.n_inputs + self.model.n_context - nx + ny
        if not (
            fits
            and (self.noise is None or not (len(model.hidden) > 1 or model.n_context or model.leak))
            and all(ends.shape == (width,) for ends in self.logged or ())
            and set(self.same_row) <= set(self.output_names)
            and {*self.kinds.integers, *self.kinds.running} <= set(self.input_names)
            and all(0 < low <= high < np.inf for low, high in self.kinds.running.values())
            and 0 < self.n_inputs <= self.model.n_inputs - nx
            and all(np.isfinite(a).all() for a in arrays)
        ):
            raise InputError("The parts of these dynamics do not fit together. Use Dynamics.from_model.")

    @classmethod
    def from_model(cls, model: ConvexModel, states: int, inputs: int) -> Self:
        """Dynamics whose outputs are the states, from a model of `[x, u, d]` that gives the next `x`.

        The model's further inputs, and then its context columns, are the disturbances.

        >>> leaky = ConvexModel.from_weights([[[0.5, 1]]], [], [[0]], input_names=["level", "inflow"])
        >>> Dynamics.from_model(leaky, states=1, inputs=1).simulate([1, 1, 1], state=[0])[:, 0]
        array([0. , 1. , 1.5])
        """
        if not isinstance(model, ConvexModel):
            raise InputError(
                f"A ConvexModel is needed; got {type(model).__name__}. Get one from cvxnn.fit, cvxnn.load or "
                "ConvexModel.from_weights."
            )
        states, inputs = as_count(states, "states", 1, 10_000), as_count(inputs, "inputs", 1, 10_000)
        if model.n_outputs != states or model.n_inputs < states + inputs:
            raise InputError(
                f"The model maps {model.n_inputs} values to {model.n_outputs}. With states={states} and "
                f"inputs={inputs} it must map at least {states + inputs} (x, u, then d) to "
                f"{states} (the next x)."
            )
        return cls(model, inputs, np.eye(states), np.zeros(states), model.input_names[:states])

    @classmethod
    def from_state_space(
        cls,
        A: ArrayLike | System,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        D: ArrayLike | None = None,
        *,
        step_seconds: float | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        disturbance_names: Sequence[str] = (),
        process_noise: ArrayLike | None = None,
        measurement_noise: ArrayLike | None = None,
    ) -> Self:
        """Your own linear model: `x[k+1] = A x[k] + B u[k]` and `y[k] = C x[k] + D u[k]`.

        States that are not measured are estimated from the outputs.

        Args:
            A: Or, alone, a state-space model or transfer function of python-control or SciPy. One in
                continuous time is sampled at `step_seconds`, with its inputs held.
            C: By default every state is an output.
            D: An output with a row here answers within its row, and gets one more state.
            disturbance_names: Makes the last columns of B measured disturbances.
            process_noise: With `measurement_noise`, the standard deviation of the noise on each state in a
                step, and on each output. By default the filter is calm, and quickens when its
                predictions fail.

        >>> cart = Dynamics.from_state_space([[1, 1], [0, 1]], [0, 1], [1, 0])
        >>> cart.estimate_state(past_inputs=[0, 0, 0], past_outputs=[0, 2, 4, 6]).round(3)
        array([6., 2.])
        """
        given, step_seconds = read_model(A, B, C, D, step_seconds)
        inputs, weather, outputs = read_names(A, given, input_names, disturbance_names, output_names)
        matrices = given.without_feedthrough()
        nx = len(matrices.A)
        states = state_names(nx, inputs + weather)
        model = ConvexModel.from_weights(
            [np.hstack((matrices.A, matrices.B))],
            [],
            [np.zeros(nx)],
            input_names=states + inputs + weather,
            output_names=[f"next {name}" for name in states],
        )
        noise = noise_model(matrices, len(given.A), process_noise, measurement_noise)
        same_row = tuple(name for name, row in zip(outputs, given.D, strict=True) if row.any())
        baseline = np.zeros(len(outputs))
        return cls(model, len(inputs), matrices.C, baseline, outputs, noise, step_seconds, same_row=same_row)

    @property
    def n_states(self) -> int:
        return self.model.n_outputs

    @cached_property
    def state_names(self) -> tuple[str, ...]:
        return self.model.input_names[: self.n_states]

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return self.model.input_names[self.n_states : self.n_states + self.n_inputs]

    @cached_property
    def disturbance_names(self) -> tuple[str, ...]:
        return self.model.input_names[self.n_states + self.n_inputs :] + self.model.context_names

    @cached_property
    def curvature(self) -> dict[str, str]:
        """For each output, as a function of all earlier inputs: affine, convex, concave or neither."""
        bends = bends_over(self.model, self.readout, 4 * self.n_states)[1]
        return {name: WORDS[bend] for name, bend in zip(self.output_names, bends, strict=True)}

    @cached_property
    def ranges(self) -> Ranges:
        """What the log covered, over the inputs, disturbances and outputs. Infinite where unknown."""
        nx, ny, region = self.n_states, len(self.output_names), self.model.region
        if self.logged or region is None:
            return self.logged or Ranges.unknown(self.n_inputs + len(self.disturbance_names) + ny)
        states = Ranges(region.lower, region.upper)
        outputs = Ranges.unknown(ny) if self.noise else states.part(slice(nx))
        return Ranges(*map(np.concatenate, zip(states.part(slice(nx, None)), outputs, strict=True)))

    @cached_property
    def input_range(self) -> Ranges:
        return self.ranges.part(slice(self.n_inputs))

    @cached_property
    def disturbance_range(self) -> Ranges:
        return self.ranges.part(slice(self.n_inputs, -len(self.output_names)))

    @cached_property
    def output_range(self) -> Ranges:
        return self.ranges.part(slice(-len(self.output_names), None))

    def response(self) -> Response:
        """The gains with their uncertainty, step responses, dead times, time constants and
        poles. Print it."""
        return respond(self, self.linear or self, self.report)

    def advance(self, state: Array, inputs: Array, disturbances: Array) -> Array:
        """The next state, for checked arrays with the same leading dimensions."""
        joined, split = np.concatenate((state, inputs, disturbances), axis=-1), self.model.n_inputs
        return self.model.forward(joined[..., :split], joined[..., split:])

    def estimate_state(
        self, past_inputs: Columns | None, past_outputs: Columns, past_disturbances: Columns | None = None
    ) -> Array:
        """The state just after the last row of `past_inputs`.

        Row k of each log belongs to one instant. `past_outputs` may have one row more, measured now. NaN and
        marks such as −999 are gaps.
        """
        return Observer.after(self, past_inputs, past_outputs, past_disturbances).state

    def simulate(
        self,
        inputs: Columns,
        disturbances: Columns | None = None,
        *,
        past_inputs: Columns | None = None,
        past_outputs: Columns | None = None,
        past_disturbances: Columns | None = None,
        state: Columns | None = None,
    ) -> Array:
        """The outputs (rows, outputs) of a free run from a history or a state.

        Row k depends on the rows before k, and for the outputs in `same_row` on row k too.
        """
        moves = as_series(inputs, "inputs", self.input_names)
        weather = as_series(disturbances, "disturbances", self.disturbance_names, len(moves))
        shared_labels(
            {"inputs": row_labels(inputs, "inputs"), "disturbances": row_labels(disturbances, "disturbances")}
        )
        refuse_marks(moves, self.input_names, "inputs, row {}".format, self.input_range)
        refuse_marks(weather, self.disturbance_names, "disturbances, row {}".format, self.disturbance_range)
        if (state is None) == (past_outputs is None):
            raise InputError("Say where the run starts: give past_inputs and past_outputs, or else state.")
        states = np.empty((len(moves) + 1, self.n_states))
        if past_outputs is None:
            states[0] = as_row(state, "state", self.state_names, None)
        else:
            states[0] = self.estimate_state(past_inputs, past_outputs, past_disturbances)
        for k in range(len(moves)):
            states[k + 1] = self.advance(states[k], moves[k], weather[k])
        outputs = states @ self.readout.T + self.baseline
        return np.where(np.isin(self.output_names, self.same_row), outputs[1:], outputs[:-1])

    def to_archive(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The header and arrays of the dynamics' file, for files that hold dynamics among other things."""
        model, weights = self.model.to_archive()
        header = {
            name: getattr(self, name) for name in ("n_inputs", "output_names", "step_seconds", "same_row")
        }
        header |= {"model": model, "report": self.report and asdict(self.report), "linear": None}
        arrays = {"readout": self.readout, "baseline": self.baseline} | _under("model/", weights)
        if self.kinds:
            header["kinds"] = asdict(self.kinds)
        if self.noise:
            arrays |= _under("noise/", vars(self.noise))
        if self.logged:
            arrays |= _under("logged/", self.logged._asdict())
        if self.linear:
            header["linear"], inner = replace(self.linear, linear=None).to_archive()
            arrays |= _under("linear/", inner)
        return header, arrays

    @classmethod
    def from_archive(cls, header: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The reverse of `to_archive`, for every version of the format."""
        arrays = {_FORMAT_1_NAMES.get(name, name): array for name, array in arrays.items()}
        noise, logged = _within("noise/", arrays), _within("logged/", arrays)
        return cls(
            ConvexModel.from_archive(header["model"], _within("model/", arrays)),
            as_count(header["n_inputs"], "n_inputs", 1, 10_000),
            arrays["readout"].astype(float),
            arrays["baseline"].astype(float),
            tuple(map(str, header["output_names"])),
            Noise(*(noise[part.name].astype(float) for part in fields(Noise))) if noise else None,
            header["step_seconds"] and float(header["step_seconds"]),
            header["report"] and DynamicsReport.from_header(header["report"]),
            header["linear"] and cls.from_archive(header["linear"], _within("linear/", arrays)),
            Ranges(*(as_array(logged[name], name) for name in Ranges._fields)) if logged else None,
            tuple(map(str, header.get("same_row", ()))),
            Kinds(**header.get("kinds", {})),
        )

    def save(self, path: FilePath) -> None:
        """Write the dynamics to one file, atomically. `load_dynamics` reads it back."""
        write_archive(path, "dynamics", FORMAT_VERSION, *self.to_archive())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote. No code in the file is ever run."""
        with read_archive(path, "dynamics", FORMAT_VERSION) as (header, arrays):
            return cls.from_archive(header, arrays)

    def __repr__(self) -> str:
        weather = f", disturbances=[{list_names(self.disturbance_names)}]" if self.disturbance_names else ""
        return (
            f"Dynamics(inputs={list(self.input_names)}{weather}, outputs={self.curvature}, "
            f"states={self.n_states})"
        )


load_dynamics = Dynamics.load


def _under(folder: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {folder + name: array for name, array in arrays.items()}


def _within(folder: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(folder): array for name, array in arrays.items() if name.startswith(folder)}
