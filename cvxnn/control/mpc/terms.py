"""The costs and limits of a plan, one class each.

Each is one of the general terms in `program.terms`, with its quantities taken from a `StageView` and its
numbers from a step. To add one: write its class, list it in `TERMS`, and pass its argument on in
`MPC.__init__`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_row, as_schedule
from cvxnn.control.curvature import CONCAVE, CONVEX
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import Goal, Situation, Terms, used
from cvxnn.program.builder import Handles, ProgramBuilder
from cvxnn.program.program import Indices, Instance
from cvxnn.program.terms import Cost, Limits, Peaks, Prices, SoftLimits, Squares, Term
from cvxnn.solve.arguments import Limit


class Shape(NamedTuple):
    """All that a program takes from a step, so that steps of one shape share it."""

    hard: tuple[int, ...]
    """Which limits there are, among the outputs' upper ones followed by their lower ones."""
    soft: tuple[int, ...]
    tracked: tuple[int, ...]
    prices: tuple[float, ...]
    """The size of each output's price, rounded down to a power of 16."""
    signs: tuple[bool, ...]
    has_previous: bool = True
    growth: float = 1.0
    """By how much the usual states are widened, for a start far from them."""


def shape_of(goal: Goal, terms: Terms, like: tuple[Terms, Shape] | None = None) -> Shape:
    """The shape of a step. Tables that are the very same as in a step `like` it are not read again."""

    def picks(*columns: np.ndarray) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.concatenate(columns)).tolist())

    def changed(*names: str) -> bool:
        return like is None or any(getattr(terms, name) is not getattr(like[0], name) for name in names)

    hard, soft, tracked, prices, signs = like[1][:5] if like else ((),) * 5
    if changed("hard_upper", "hard_lower"):
        hard = picks(used(terms.hard_upper), used(terms.hard_lower))
    if changed("soft_upper", "soft_lower"):
        soft = picks(used(terms.soft_upper), used(terms.soft_lower))
    if changed("set_points"):
        tracked = tuple(i for i in goal.weighted if terms.set_points.item(i) < np.inf)
    if changed("output_cost"):
        low, high = terms.output_cost.min(axis=0), terms.output_cost.max(axis=0)
        prices = tuple(
            size and float(16.0 ** (np.log2(size) // 4)) for size in np.maximum(-low, high).tolist()
        )
        signs = (*(low < 0).tolist(), *(high > 0).tolist())
    return Shape(hard, soft, tracked, prices, signs)


class StageView(NamedTuple):
    """What a stage shows its terms. Each table gives some quantities as weights over the stage's nodes.

    Attributes:
        states: The true states, and then those that stand in where a term presses a curved one from the side
            that is not convex. Both are the same unless the layout has a linearised chain beside the true
            one.
        sides: Each output less its constant, and then its negative, as convex functions.
        feedback: Whether the inputs come from a feedback law, and so are not variables.
    """

    goal: Goal
    shape: Shape
    inputs: Array
    previous: Array
    states: tuple[Array, Array]
    sides: Array
    feedback: bool


class Step(NamedTuple):
    """One step's numbers. `lift` turns floats into the arithmetic in use; `offset` is the outputs'
    constant."""

    terms: Terms
    now: Situation
    offset: Array
    lift: Callable[[Any], Array]


class PlanTerm(Term):
    """A cost or limit of a plan."""

    setting: ClassVar[str] = ""
    """The name of its table in `Goal.settings`, if `read` makes one."""
    varies: ClassVar[bool] = True
    """Whether its numbers change from step to step."""

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        """Its table, from the arguments of `MPC`."""
        raise NotImplementedError

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        """The term, or None if the goal has no use for it."""
        raise NotImplementedError

    def numbers(self, step: Step) -> Array:
        """What `fill` writes."""
        return step.lift(np.zeros(1))


def _sizes(
    given: Mapping[str, Any], label: str, names: Sequence[str], steps: int, fill: float = 0.0
) -> Array:
    sizes = as_schedule(given[label], label, names, steps, fill)
    if (sizes < 0).any():
        raise InputError(f"{label} holds {sizes.min():g}. Give sizes of 0 or more for {list_names(names)}.")
    return sizes


class _Bands:
    """For a term on some sides of the outputs: how far each may rise."""

    _picks: Indices

    def _ends(self, step: Step, upper: Array, lower: Array) -> Array:
        return np.concatenate((upper - step.offset, step.offset - lower), axis=1).take(self._picks, 1)


class InputPrices(PlanTerm):
    """`input_cost`, where the inputs are variables."""

    _starts: Indices | None

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        term, starts = cls(), frame.goal.starts
        term._starts = starts if len(starts) < frame.goal.horizon else None
        return None if frame.feedback else term

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        """Every program has a price on each variable."""

    def numbers(self, step: Step) -> Array:
        return (
            step.terms.input_cost
            if self._starts is None
            else np.add.reduceat(step.terms.input_cost, self._starts)
        )

    def fill(self, handles: Handles, instance: Instance, numbers: Array) -> None:
        instance.cost[:] = numbers.ravel()


class FeedbackPrices(Prices, PlanTerm):
    """`input_cost`, where the inputs come from a feedback law."""

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        return cls(frame.inputs.argmax(axis=1), np.ones(len(frame.inputs))) if frame.feedback else None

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
            np.vstack((frame.inputs, -frame.inputs))[picks], _labels(names, picks, "the {} bound of {!r}")
        )
        term._ends = ends[:, picks]
        return term if frame.feedback and len(picks) else None

    def numbers(self, step: Step) -> Array:
        return step.lift(self._ends)


def _labels(names: Sequence[str], picks: Sequence[int] | Indices, form: str) -> list[str]:
    return [form.format(("upper", "lower")[k // len(names)], names[k % len(names)]) for k in picks]


class StateCost(Cost, PlanTerm):
    """`state_cost` and `terminal_cost`."""

    setting, varies = "state_cost", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        costs = as_schedule(given["state_cost"], "state_cost", dynamics.state_names, steps)
        costs[-1] += as_row(given["terminal_cost"], "terminal_cost", dynamics.state_names)
        return costs

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        costs = frame.goal.settings[cls.setting]
        wrong = frame.goal.state_bends == np.where(costs > 0, CONCAVE, CONVEX)
        return (
            cls((costs * ~wrong) @ frame.states[0] + (costs * wrong) @ frame.states[1])
            if costs.any()
            else None
        )


class OutputPrices(Prices, PlanTerm):
    """`output_cost`."""

    _sides: Array

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        sizes = np.tile(frame.shape.prices, 2) @ abs(frame.sides) / 2
        if not len(columns := np.flatnonzero(sizes)) and not any(frame.shape.prices):
            return None
        columns = columns if len(columns) else np.zeros(1, np.int64)
        term = cls(columns, sizes[columns])
        term._sides = frame.sides[:, columns]
        return term

    def numbers(self, step: Step) -> Array:
        prices = step.terms.output_cost
        slopes = np.maximum(np.concatenate((prices, -prices), axis=1), 0).dot(step.lift(self._sides))
        return np.concatenate((slopes, prices.dot(step.offset)[:, None]), axis=1)


def _one_sided(frame: StageView) -> list[int]:
    """The tracked outputs whose two sides are different functions."""
    count = len(frame.sides) // 2
    return [i for i in frame.shape.tracked if (frame.sides[i] != -frame.sides[count + i]).any()]


class Tracking(Squares, PlanTerm):
    """`set_points`, with `tracking_weight` and `terminal_weight`."""

    setting = "tracking"
    _picks: Indices

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        weights = _sizes(given, "tracking_weight", dynamics.output_names, steps, 1.0)
        weights[-1] += as_row(given["terminal_weight"], "terminal_weight", dynamics.output_names)
        _sizes(given, "terminal_weight", dynamics.output_names, 1)
        return weights

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = np.array([i for i in frame.shape.tracked if i not in _one_sided(frame)], np.int64)
        term = cls(frame.sides[picks], frame.goal.settings[cls.setting][:, picks])
        term._picks = picks
        return term if len(picks) else None

    def numbers(self, step: Step) -> Array:
        return (step.terms.set_points - step.offset).take(self._picks, 1)


class OneSidedTracking(SoftLimits, PlanTerm, _Bands):
    """A set point on a curved output, as the squares of its excess and of its shortfall."""

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        if not (own := _one_sided(frame)):
            return None
        picks = np.array([*own, *(len(frame.sides) // 2 + i for i in own)])
        term = cls(frame.sides[picks], frame.goal.settings["tracking"][:, own + own], squared=True)
        term._picks = picks
        return term

    def numbers(self, step: Step) -> Array:
        return self._ends(step, step.terms.set_points, step.terms.set_points)


class SoftOutputLimits(SoftLimits, PlanTerm, _Bands):
    """`soft_limits`, with `violation_cost`."""

    setting = "violation_cost"

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return _sizes(given, "violation_cost", dynamics.output_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        if not frame.shape.soft:
            return None
        picks, names = np.array(frame.shape.soft), frame.goal.dynamics.output_names
        costs = np.tile(frame.goal.settings[cls.setting], 2)[:, picks]
        if free := list(dict.fromkeys(names[k % len(names)] for k in picks[~costs.any(axis=0)])):
            raise InputError(
                f"Soft limits on {list_names(free)} need a violation_cost: what one unit outside them costs "
                "for "
                "one step, in the units of the other costs."
            )
        term = cls(frame.sides[picks], costs)
        term._picks = picks
        return term

    def numbers(self, step: Step) -> Array:
        return self._ends(step, step.terms.soft_upper, step.terms.soft_lower)


class HardOutputLimits(Limits, PlanTerm, _Bands):
    """`output_limits`."""

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = np.array(frame.shape.hard, np.int64)
        term = cls(
            frame.sides[picks], _labels(frame.goal.dynamics.output_names, picks, "the {} limit of {!r}")
        )
        term._picks = picks
        return term if len(picks) else None

    def numbers(self, step: Step) -> Array:
        return self._ends(step, step.terms.hard_upper, step.terms.hard_lower)


class InputEffort(Squares, PlanTerm):
    """`input_weight`."""

    setting, varies = "input_weight", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return _sizes(given, "input_weight", dynamics.input_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = (weights := frame.goal.settings[cls.setting]).any(axis=0)
        return cls(frame.inputs[picks], weights[:, picks]) if picks.any() else None


class MoveEffort(Squares, PlanTerm):
    """`move_weight`. With no previous input, the first move is free."""

    setting, varies = "move_weight", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return _sizes(given, "move_weight", dynamics.input_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = (weights := frame.goal.settings[cls.setting].copy()).any(axis=0)
        weights[0] *= frame.shape.has_previous
        return cls((frame.inputs - frame.previous)[picks], weights[:, picks]) if picks.any() else None


class RateLimits(Limits, PlanTerm):
    """`rate_limits`, `rise_limits` and `fall_limits`: the most that each input may rise, and then fall."""

    setting = "rates"
    _goal: Goal
    _picks: Indices

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        both, *each = (
            _sizes(given, f"{way}_limits", dynamics.input_names, steps, np.inf)
            for way in ("rate", "rise", "fall")
        )
        return np.hstack([np.minimum(both, own) for own in each])

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks, moves = np.flatnonzero(used(frame.goal.settings[cls.setting])), frame.inputs - frame.previous
        term = cls(
            np.vstack((moves, -moves))[picks],
            _labels(frame.goal.dynamics.input_names, picks, "the rate limit of {1!r}"),
        )
        term._goal, term._picks = frame.goal, picks
        return term if len(picks) else None

    def numbers(self, step: Step) -> Array:
        goal, previous = self._goal, step.now.previous
        rates = step.lift(goal.settings[self.setting].take(self._picks, 1))
        if previous is None:
            rates[0] = np.inf
        else:  # an input that is out of its bounds counts as being on them, or no plan could exist
            excess = (
                np.minimum(np.maximum(previous, step.lift(goal.lower[0])), step.lift(goal.upper[0]))
                - previous
            )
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


TERMS: tuple[type[PlanTerm], ...] = (
    InputPrices,
    FeedbackPrices,
    FeedbackBounds,
    StateCost,
    OutputPrices,
    Tracking,
    OneSidedTracking,
    SoftOutputLimits,
    HardOutputLimits,
    InputEffort,
    MoveEffort,
    RateLimits,
    CoupledInputs,
    DemandCharge,
)
