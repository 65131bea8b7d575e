"""What a controller is asked for, checked: the parts that are fixed, and those that each step may change."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxnn.arrays import Array, list_names
from cvxnn.control.curvature import CONCAVE, CONVEX, NEITHER, WORDS, Bends, broken_rule
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.schedules import as_band, as_row, as_schedule
from cvxnn.errors import InputError


@dataclass(frozen=True, eq=False)
class Goal:
    """The fixed parts. Tables have a row for each step of the horizon; the terminal terms are in the last."""

    dynamics: Dynamics
    horizon: int
    lower: Array
    upper: Array
    fall: Array
    """The least change of each input in a step, and `rise` the greatest."""
    rise: Array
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


class Situation(NamedTuple):
    """Where a step starts. `drift` is added to every next state, and `shift` to every output."""

    state: Array
    disturbances: Array
    previous: Array | None
    drift: Array
    shift: Array


def read_terms(dynamics: Dynamics, steps: int, given: dict[str, Any], base: Terms | None = None) -> Terms:
    """Check the changeable arguments. Those that are None stay as in `base`."""
    outputs, parts = dynamics.output_names, base._asdict() if base else {}
    for label, value in given.items():
        if value is None and base:
            continue
        if label.endswith("limits"):
            kind = "soft" if label == "soft_limits" else "hard"
            parts[f"{kind}_lower"], parts[f"{kind}_upper"] = as_band(value, label, outputs, steps)
        else:
            names = dynamics.input_names if label == "input_cost" else outputs
            parts[label] = as_schedule(value, label, names, steps, np.inf if label == "set_points" else 0.0)
    return Terms(**parts)


def read_bounds(dynamics: Dynamics, steps: int, bounds: Any) -> tuple[Array, Array]:
    """The inputs' bounds. An end that is left out is the end of the logged range."""
    lower, upper = as_band(bounds, "input_bounds", dynamics.input_names, steps)
    if region := dynamics.model.region:
        own = slice(dynamics.n_states, dynamics.n_states + dynamics.n_inputs)
        lower = np.where(np.isinf(lower), np.minimum(region.lower[own], upper), lower)
        upper = np.where(np.isinf(upper), np.maximum(region.upper[own], lower), upper)
    if (open_ended := np.isinf(upper - lower).any(axis=0)).any():
        names = [name for name, bad in zip(dynamics.input_names, open_ended, strict=True) if bad]
        raise InputError(f"input_bounds needs a finite lower and upper end for {list_names(names)}.")
    return lower, upper


def read_rates(dynamics: Dynamics, limits: Any) -> tuple[Array, Array]:
    """The least and greatest change in a step, from one largest size for each input."""
    rise = as_row(limits, "rate_limits", dynamics.input_names, np.inf)
    if (rise < 0).any():
        raise InputError(
            f"rate_limits holds {rise.min():g}. Give the largest change in a step, up or down, for each input."
        )
    return -rise, rise


def read_weights(data: Any, label: str, names: tuple[str, ...]) -> Array:
    """One non-negative number for each name."""
    weights = as_row(data, label, names)
    if (weights < 0).any():
        raise InputError(f"{label} holds {weights.min():g}, which would reward a miss. Give 0 or more.")
    return weights


def used(table: Array) -> np.ndarray:
    """Which columns of limits or set points have any."""
    return np.isfinite(table).any(axis=0)


def objections(goal: Goal, terms: Terms) -> tuple[list[str], list[str]]:
    """Why the problem is not convex: reasons that lie in its prices or dynamics, and in its limits or set points."""
    dynamics, bends = goal.dynamics, goal.output_bends
    outputs = dynamics.output_names
    tracked = used(terms.set_points) & goal.tracking_weight.any(axis=0)
    uses = [
        (dynamics.state_names, goal.state_bends, (goal.state_cost > 0).any(axis=0), CONCAVE, "a positive cost"),
        (dynamics.state_names, goal.state_bends, (goal.state_cost < 0).any(axis=0), CONVEX, "a negative cost"),
        (outputs, bends, (terms.output_cost > 0).any(axis=0), CONCAVE, "a positive cost"),
        (outputs, bends, (terms.output_cost < 0).any(axis=0), CONVEX, "a negative cost"),
        (outputs, bends, used(terms.hard_upper) | used(terms.soft_upper), CONCAVE, "an upper limit"),
        (outputs, bends, used(terms.hard_lower) | used(terms.soft_lower), CONVEX, "a lower limit"),
        (outputs, bends, tracked, NEITHER, "a set point"),
    ]
    deep, mild = [], []
    for names, own, present, clashes, what in uses:
        for i in np.flatnonzero(present & (own & clashes > 0)):
            if own[i] == NEITHER:
                deep.append(f"{names[i]!r} is neither convex nor concave: {broken_rule(dynamics.model)}.")
            else:
                reason = f"{names[i]!r} is {WORDS[own[i]]} in the inputs, so {what} on it is not convex."
                (deep if what.endswith("cost") else mild).append(reason)
    return list(dict.fromkeys(deep)), mild
