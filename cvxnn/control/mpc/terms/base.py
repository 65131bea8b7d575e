"""What every cost or limit of a plan is given, and what it offers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_schedule
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import Goal, Situation, Terms, used
from cvxnn.program.program import Indices
from cvxnn.program.terms import Term

_NO_TERMS = Terms._make([np.zeros(0)] * len(Terms._fields))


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

    old = like[0] if like else _NO_TERMS
    hard, soft, tracked, prices, signs = like[1][:5] if like else ((),) * 5
    if terms.hard_upper is not old.hard_upper or terms.hard_lower is not old.hard_lower:
        hard = picks(used(terms.hard_upper), used(terms.hard_lower))
    if terms.soft_upper is not old.soft_upper or terms.soft_lower is not old.soft_lower:
        soft = picks(used(terms.soft_upper), used(terms.soft_lower))
    if terms.set_points is not old.set_points:
        tracked = tuple([i for i in goal.weighted if terms.set_points.item(i) < np.inf])
    if terms.output_cost is not old.output_cost:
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
        on: For each input, 1 while it is on; and `was_on` likewise a step before. Zero if it has no switch.
        variables: Those of the stage's block, if some are whole numbers.
        feedback: Whether the inputs come from a feedback law, and so are not variables.
    """

    goal: Goal
    shape: Shape
    inputs: Array
    previous: Array
    states: tuple[Array, Array]
    sides: Array
    on: Array
    was_on: Array
    variables: Array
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


def read_sizes(
    given: Mapping[str, Any], label: str, names: Sequence[str], steps: int, fill: float = 0.0
) -> Array:
    sizes = as_schedule(given[label], label, names, steps, fill)
    if (sizes < 0).any():
        raise InputError(f"{label} holds {sizes.min():g}. Give sizes of 0 or more for {list_names(names)}.")
    return sizes


def side_labels(names: Sequence[str], picks: Sequence[int] | Indices, form: str) -> list[str]:
    return [form.format(("upper", "lower")[k // len(names)], names[k % len(names)]) for k in picks]
