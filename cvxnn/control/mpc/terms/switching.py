"""The costs and limits of inputs that switch. `z[t]` is 1 while an input is on, and 0 while it is off."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from cvxnn._core.arrays import Array, Mask, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_row
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.choices import picked
from cvxnn.control.mpc.terms.base import PlanTerm, StageView, Step, read_sizes
from cvxnn.model import ConvexModel
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.program import Indices
from cvxnn.program.terms import Limits, SoftLimits

MAX_STEPS = 100_000


class AllowedValues(Limits, PlanTerm):
    """The rows that tie each input's variables together; see `Encoding.links`."""

    varies = False

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        goal, (weights, owners) = frame.goal, frame.goal.encoding.links()
        labels = [f"the allowed values of {goal.dynamics.input_names[i]!r}" for i in owners]
        return cls(weights[goal.blocks] @ frame.variables, labels) if owners else None

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        builder.add_limits(self, nodes, self._weights[stage], self._labels)


class Exclusion(Limits, PlanTerm):
    """`exclusive`: Σ z ≤ 1 over each group. The table has a row of 0s and 1s for each."""

    setting, varies = "exclusive", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        groups, names = given["exclusive"] or (), dynamics.input_names
        if (
            isinstance(groups, str)
            or not hasattr(groups, "__iter__")
            or any(isinstance(g, str) for g in groups)
        ):
            groups = [groups]
        table = np.zeros((len(groups), len(names)))
        for row, group in zip(table, groups, strict=True):
            row[picked(group, "exclusive", names)] = 1
            if row.sum() < 2:
                raise InputError(
                    "exclusive needs groups of two or more inputs, such as [('charge', 'discharge')]."
                )
        return table

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        groups, names = frame.goal.settings[cls.setting], np.array(frame.goal.dynamics.input_names, object)
        labels = [f"the rule that only one of {list_names(list(names[row > 0]))} runs" for row in groups]
        return cls(groups @ frame.on, labels) if labels else None

    def numbers(self, step: Step) -> Array:
        return step.lift(np.ones(1))


class MinimumTimes(Limits, PlanTerm):
    """`min_run` and `min_rest`, by the turn-on and turn-off inequalities of Rajan and Takriti (2005):

        Σ relu(z[s] − z[s − 1]) ≤ z[t],         over the last `min_run` steps s up to t
        Σ relu(z[s − 1] − z[s]) ≤ 1 − z[t],     over the last `min_rest`

    They give the convex hull of one input's schedules. A switch before the horizon moves to the right side.
    """

    setting = "minimum_times"
    _inputs: Indices
    _signs: Array
    _lengths: Array
    _holdable: Mask
    _columns: Indices
    _events: list[Indices]

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        labels = "min_run", "min_rest"
        table = np.array([as_row(given[label], label, dynamics.input_names) for label in labels])
        for label, row in zip(labels, table, strict=True):
            if len(wrong := row[row != row.round().clip(0, MAX_STEPS)]):
                raise InputError(f"{label} holds {wrong[0]:g}. Give a number of steps, 0 to {MAX_STEPS:,}.")
        return np.where(table > 1, table, 0)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        goal, table = frame.goal, frame.goal.settings[cls.setting]
        rests, inputs = np.nonzero(table)
        names, signs = goal.dynamics.input_names, np.where(rests, -1.0, 1.0)
        labels = [
            f"the minimum {('run', 'rest')[rest]} time of {names[i]!r}"
            for rest, i in zip(rests, inputs, strict=True)
        ]
        term = cls(frame.on[inputs], labels)
        term._columns = np.array([frame.on[inputs], frame.was_on[inputs]]).argmax(axis=2)
        term._inputs, term._signs, term._lengths = inputs, signs, table[rests, inputs]
        # Bounds that force a switch, such as a lock-out, end what is owed from before the horizon.
        possible = goal.encoding.states_allowed()[rests, :, inputs].T[goal.blocks]
        term._holdable = np.logical_and.accumulate(possible)
        return term if labels else None

    def begin(self, builder: ProgramBuilder) -> None:
        count, self._events = len(self._signs), []
        changes = np.hstack((np.diag(self._signs), -np.diag(self._signs)))
        self._switches = ConvexModel.from_weights(
            [changes, 0 * changes], [np.eye(count)], [np.zeros(count)] * 2
        )

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        half, (on, was_on) = np.full(len(self._signs), 0.5), nodes[self._columns]
        self._events.append(
            builder.add_network((self, "events"), self._switches, np.concatenate((on, was_on)), (half, half))
        )
        recent, flags = self._events[: -int(self._lengths.max()) - 1 : -1], np.unique(on)
        weights = [np.diag(1.0 * (back < self._lengths)) for back in range(len(recent))]
        weights.append(-self._signs[:, None] * (on[:, None] == flags))
        builder.add_limits(self, np.concatenate((*recent, flags)), np.hstack(weights), self._labels)

    def numbers(self, step: Step) -> Array:
        sides = np.zeros(self._holdable.shape) + (self._signs < 0)
        if step.now.ages is not None:
            ages = step.now.ages[self._inputs].astype(float) * self._signs
            owed = np.arange(len(sides))[:, None] < np.where(ages > 0, self._lengths - ages, 0)
            sides -= owed & self._holdable
        return step.lift(sides)


class StartCost(SoftLimits, PlanTerm):
    """`start_cost · relu(z[t] − z[t − 1])`."""

    setting, varies = "start_cost", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return read_sizes(given, "start_cost", dynamics.input_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = (costs := frame.goal.settings[cls.setting]).any(axis=0)
        return cls((frame.on - frame.was_on)[picks], costs[:, picks]) if picks.any() else None
