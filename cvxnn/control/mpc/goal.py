"""What a controller is asked for, checked: the parts that are fixed, and those that each step may change."""

from dataclasses import dataclass
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn.control.curvature import CONCAVE, CONVEX, NEITHER, WORDS, Bends, bends_over, broken_rule
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.schedules import as_band, as_row, as_schedule, unmarked

CHANGEABLE = ("input_cost", "output_cost", "set_points", "output_limits", "soft_limits")
BANDS = {"output_limits": ("hard_lower", "hard_upper"), "soft_limits": ("soft_lower", "soft_upper")}
"""The arguments that each give two of the `Terms`."""


@dataclass(frozen=True, eq=False)
class Goal:
    """The fixed parts. Tables have a row for each step of the horizon; the terminal terms are in the last."""

    dynamics: Dynamics
    horizon: int
    lower: Array
    upper: Array
    rates: Array
    state_cost: Array
    tracking_weight: Array
    input_weight: Array
    move_weight: Array
    violation_cost: Array
    state_bends: Bends
    output_bends: Bends


class Terms(NamedTuple):
    """The parts that may change, each with a row for each step. An infinite limit or set point is absent."""

    input_cost: Array
    output_cost: Array
    set_points: Array
    hard_lower: Array
    hard_upper: Array
    soft_lower: Array
    soft_upper: Array

    def matches(self, other: "Terms") -> bool:
        """Whether both hold the very same tables, apart from the inputs' prices."""
        return all(map(is_, self[1:], other[1:]))


class Situation(NamedTuple):
    """Where a step starts. `drift` is added to every next state, and `shift` to every output."""

    state: Array
    disturbances: Array
    previous: Array | None
    drift: Array
    shift: Array


def read_terms(dynamics: Dynamics, steps: int, given: tuple[Any, ...], base: Terms | None = None) -> Terms:
    """Check the arguments named in `CHANGEABLE`. Those that are None stay as in `base`."""
    if base and given[1] is given[2] is given[3] is given[4] is None:  # the usual step: new prices at most
        prices = (
            base[0] if given[0] is None else as_schedule(given[0], "input_cost", dynamics.input_names, steps)
        )
        return Terms(
            prices if given[0] is None else unmarked(prices, "input_cost", dynamics.input_names), *base[1:]
        )
    outputs, parts = dynamics.output_names, base._asdict() if base else {}
    for label, value in zip(CHANGEABLE, given, strict=True):
        if value is None and base:
            continue
        if label in BANDS:
            parts.update(zip(BANDS[label], as_band(value, label, outputs, steps), strict=True))
        else:
            names = dynamics.input_names if label == "input_cost" else outputs
            parts[label] = as_schedule(value, label, names, steps, np.inf if label == "set_points" else 0.0)
            unmarked(parts[label], label, names)
    gaps = np.isinf(parts["set_points"])
    if given[2] is not None and (gaps.any(axis=0) != gaps.all(axis=0)).any():
        raise InputError(
            "An output with set_points needs one at every step. For a looser aim use soft_limits."
        )
    terms = Terms(**parts)
    for table in terms[1:]:  # steps share what they derive from these
        table.flags.writeable = False
    return terms


def read_goal(
    dynamics: Dynamics,
    steps: int,
    bounds: Any,
    rate_limits: Any,
    state_costs: tuple[Any, Any],
    tracking_weights: tuple[Any, Any],
    input_weight: Any,
    move_weight: Any,
    violation_cost: Any,
) -> Goal:
    """Check the fixed arguments. Each pair holds the value for every step, then the terminal one."""
    inputs, outputs = dynamics.input_names, dynamics.output_names
    state_cost = as_schedule(state_costs[0], "state_cost", dynamics.state_names, steps)
    state_cost[-1] += as_row(state_costs[1], "terminal_cost", dynamics.state_names)
    tracking = np.tile(_sizes(tracking_weights[0], "tracking_weight", outputs, 1.0), (steps, 1))
    tracking[-1] += _sizes(tracking_weights[1], "terminal_weight", outputs)
    return Goal(
        dynamics,
        steps,
        *_bounds(dynamics, steps, bounds),
        _sizes(rate_limits, "rate_limits", inputs, np.inf),
        state_cost,
        tracking,
        _sizes(input_weight, "input_weight", inputs),
        _sizes(move_weight, "move_weight", inputs),
        _sizes(violation_cost, "violation_cost", outputs),
        *bends_over(dynamics.model, dynamics.readout, steps),
    )


def _bounds(dynamics: Dynamics, steps: int, bounds: Any) -> tuple[Array, Array]:
    """The inputs' bounds. An end that is left out is the end of the logged range."""
    lower, upper = as_band(bounds, "input_bounds", dynamics.input_names, steps)
    if region := dynamics.model.region:
        own = slice(dynamics.n_states, dynamics.n_states + dynamics.n_inputs)
        lower = np.where(np.isinf(lower), np.minimum(region.lower[own], upper), lower)
        upper = np.where(np.isinf(upper), np.maximum(region.upper[own], lower), upper)
    if (open_ended := np.asarray(np.isinf(upper - lower).any(axis=0))).any():
        names = [name for name, bad in zip(dynamics.input_names, open_ended, strict=True) if bad]
        raise InputError(f"input_bounds needs a finite lower and upper end for {list_names(names)}.")
    return lower, upper


def _sizes(data: Any, label: str, names: tuple[str, ...], fill: float = 0.0) -> Array:
    sizes = as_row(data, label, names, fill)
    if (sizes < 0).any():
        raise InputError(
            f"{label} holds {sizes.min():g}. Give one size of 0 or more for each of {list_names(names)}."
        )
    return sizes


def used(table: Array) -> np.ndarray:
    """Which columns of limits or set points have any."""
    return np.asarray(np.isfinite(table).any(axis=0))


def objections(goal: Goal, terms: Terms) -> tuple[list[str], list[str]]:
    """Why the problem is not convex: reasons that lie in its prices or dynamics, and in its limits or set
    points."""
    dynamics, bends = goal.dynamics, goal.output_bends
    outputs = dynamics.output_names
    tracked = used(terms.set_points) & goal.tracking_weight.any(axis=0)
    uses = [
        (
            dynamics.state_names,
            goal.state_bends,
            (goal.state_cost > 0).any(axis=0),
            CONCAVE,
            "a positive cost",
        ),
        (
            dynamics.state_names,
            goal.state_bends,
            (goal.state_cost < 0).any(axis=0),
            CONVEX,
            "a negative cost",
        ),
        (outputs, bends, (terms.output_cost > 0).any(axis=0), CONCAVE, "a positive cost"),
        (outputs, bends, (terms.output_cost < 0).any(axis=0), CONVEX, "a negative cost"),
        (outputs, bends, used(terms.hard_upper) | used(terms.soft_upper), CONCAVE, "an upper limit"),
        (outputs, bends, used(terms.hard_lower) | used(terms.soft_lower), CONVEX, "a lower limit"),
        (outputs, bends, tracked, NEITHER, "a set point"),
    ]
    deep: list[str] = []
    mild: list[str] = []
    for names, own, present, clashes, what in uses:
        for i in np.flatnonzero(present & (own & clashes > 0)):
            if own[i] == NEITHER:
                deep.append(f"{names[i]!r} is neither convex nor concave: {broken_rule(dynamics.model)}.")
            else:
                reason = f"{names[i]!r} is {WORDS[own[i]]} in the inputs, so {what} on it is not convex."
                (deep if what.endswith("cost") else mild).append(reason)
    return list(dict.fromkeys(deep)), mild
