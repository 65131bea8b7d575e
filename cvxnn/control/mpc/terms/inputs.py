"""The costs and limits that bear on inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_row, as_schedule
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import Goal, used
from cvxnn.control.mpc.terms.base import PlanTerm, StageView, Step, read_sizes, side_labels
from cvxnn.program.builder import Handles, ProgramBuilder
from cvxnn.program.program import Indices, Instance
from cvxnn.program.terms import Limits, Peaks, Prices, Squares
from cvxnn.solve.arguments import Limit


class InputPrices(PlanTerm):
    """`input_cost`, where the inputs are sums of variables."""

    _goal: Goal

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        term = cls()
        term._goal = frame.goal
        return None if frame.feedback or frame.goal.encoding.offset[: len(frame.inputs)].any() else term

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        """Every program has a price on each variable."""

    def numbers(self, step: Step) -> Array:
        goal, prices = self._goal, step.terms.input_cost
        if len(goal.starts) < len(prices):
            prices = np.add.reduceat(prices, goal.starts)
        if goal.encoding.discrete:
            prices = prices.dot(step.lift(goal.encoding.matrix[: prices.shape[1]]))
        return prices

    def fill(self, handles: Handles, instance: Instance, numbers: Array) -> None:
        instance.cost[:] = numbers.ravel()


class IndirectPrices(Prices, PlanTerm):
    """`input_cost`, where the inputs come from a feedback law, or from levels that do not begin at 0."""

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        return None if InputPrices.of(frame) else cls(frame.inputs.argmax(axis=1), np.ones(len(frame.inputs)))

    def numbers(self, step: Step) -> Array:
        return np.hstack((step.terms.input_cost, 0 * step.terms.input_cost[:, :1]))


class FeedbackBounds(Limits, PlanTerm):
    """`input_bounds`, where the inputs come from a feedback law."""

    varies = False
    _ends: Array

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        ends, names = np.hstack((frame.goal.upper, -frame.goal.lower)), frame.goal.dynamics.input_names
        picks = np.flatnonzero(used(ends))
        term = cls(
            np.vstack((frame.inputs, -frame.inputs))[picks], side_labels(names, picks, "the {} bound of {!r}")
        )
        term._ends = ends[:, picks]
        return term if frame.feedback and len(picks) else None

    def numbers(self, step: Step) -> Array:
        return step.lift(self._ends)


class InputEffort(Squares, PlanTerm):
    """`input_weight`."""

    setting, varies = "input_weight", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return read_sizes(given, "input_weight", dynamics.input_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = (weights := frame.goal.settings[cls.setting]).any(axis=0)
        return cls(frame.inputs[picks], weights[:, picks]) if picks.any() else None


class MoveEffort(Squares, PlanTerm):
    """`move_weight`. With no previous input, the first move is free."""

    setting, varies = "move_weight", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return read_sizes(given, "move_weight", dynamics.input_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = (weights := frame.goal.settings[cls.setting].copy()).any(axis=0)
        weights[0] *= frame.shape.has_previous
        return cls((frame.inputs - frame.previous)[picks], weights[:, picks]) if picks.any() else None


class RateLimits(Limits, PlanTerm):
    """`rate_limits`, `rise_limits` and `fall_limits`: the most that each input may rise, and then fall.
    A start or a stop may always span the gap between 0 and the least running value:

        ±move ≤ limit + start allowance · (1 − was on) + stop allowance · (1 − on)
    """

    setting = "rates"
    _goal: Goal
    _picks: Indices
    _flags: Array
    _allowances: Array

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        both, *each = (
            read_sizes(given, f"{way}_limits", dynamics.input_names, steps, np.inf)
            for way in ("rate", "rise", "fall")
        )
        return np.hstack([np.minimum(both, own) for own in each])

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks, moves = np.flatnonzero(used(frame.goal.settings[cls.setting])), frame.inputs - frame.previous
        labels = side_labels(frame.goal.dynamics.input_names, picks, "the rate limit of {1!r}")
        term = cls(np.vstack((moves, -moves))[picks], labels)
        term._goal, term._picks = frame.goal, picks
        term._flags = np.array([np.vstack((flag, flag))[picks] for flag in (frame.was_on, frame.on)])
        term._allowances = frame.goal.switch_allowances[:, :, picks]
        return term if len(picks) else None

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        jumps = (self._allowances[:, stage, :, None] * self._flags).sum(axis=0)
        builder.add_limits(self, nodes, self._weights + jumps, self._labels)

    def numbers(self, step: Step) -> Array:
        goal, previous = self._goal, step.now.previous
        rates = step.lift(goal.settings[self.setting].take(self._picks, 1))
        if len(goal.encoding.switched):
            rates += step.lift(self._allowances).sum(axis=0)
        if previous is None:
            rates[0] = np.inf
        else:  # an input that is out of its bounds counts as being on them, or no plan could exist
            counted, (lower, upper) = previous, (step.lift(goal.lower[0]), step.lift(goal.upper[0]))
            if step.now.ages is not None:  # and one that switches as being off, or within its range
                switched, least = goal.encoding.switched, step.lift(goal.encoding.smallest)
                running = np.where(previous < 0, -1, 1) * np.maximum(abs(previous), least)
                counted = previous.copy()
                counted[switched] = np.where(step.now.ages > 0, running, 0)[switched]
                starts = np.zeros(len(previous), bool)  # one that is off has its allowance instead
                starts[switched] = ((step.now.ages < 0) & goal.gaps[:, 0].any(axis=0))[switched]
                lower, upper = np.where(starts, 0, lower), np.where(starts, 0, upper)
            excess = np.minimum(np.maximum(counted, lower), upper) - previous
            rates[0] += np.concatenate((excess, -excess))[self._picks]
        return rates


class CoupledInputs(Limits, PlanTerm):
    """`input_limits`: limits on weighted sums of the inputs. A row of the table is its weights, then its
    sides."""

    setting, varies = "input_limits", False
    _sides: Array

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        limits, names = given["input_limits"], dynamics.input_names
        rows = [np.zeros((0, len(names) + steps))]
        for limit in limits if isinstance(limits, Sequence) else [limits]:
            if (
                not (isinstance(limit, Limit) and limit.of and limit.model is None)
                or limit.at_most is limit.at_least is None
            ):
                raise InputError(
                    "input_limits must be a list such as [cvxnn.Limit({'a': 1, 'b': 1}, at_most=5)]."
                )
            weights = as_row({limit.of: 1} if isinstance(limit.of, str) else limit.of, "input_limits", names)
            for sign, end in ((1, limit.at_most), (-1, limit.at_least)):
                sides = as_schedule(end, "a side of input_limits", ["side"], steps, sign * np.inf)
                rows += [sign * np.append(weights, sides)[None]] * (end is not None)
        return np.vstack(rows)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        names = frame.goal.dynamics.input_names
        weights, sides = np.hsplit(frame.goal.settings[cls.setting], [len(names)])
        labels = [
            f"the joint limit on {list_names([names[i] for i in np.flatnonzero(row)])}" for row in weights
        ]
        term = cls(weights @ frame.inputs, labels)
        term._sides = sides.T
        return term if labels else None

    def numbers(self, step: Step) -> Array:
        return step.lift(self._sides)


class DemandCharge(Peaks, PlanTerm):
    """`peak_cost`: the largest `peak_cost · u` of any step, or the charge incurred so far if that is more."""

    setting = "peak_cost"

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return as_row(given["peak_cost"], "peak_cost", dynamics.input_names)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        prices = frame.goal.settings[cls.setting]
        return cls(prices[None] @ frame.inputs, np.ones(1), frame.goal.horizon) if prices.any() else None

    def numbers(self, step: Step) -> Array:
        return step.now.peak
