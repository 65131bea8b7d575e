"""What a controller is asked for, checked: the parts that are fixed, and those that each step may change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import Bounds, as_bounds, as_schedule
from cvxnn.control.curvature import (
    CONCAVE,
    CONVEX,
    NEITHER,
    WORDS,
    Bends,
    bends_over,
    bends_through,
    broken_rule,
)
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.choices import Choices
from cvxnn.control.mpc.encoding import Encoding
from cvxnn.control.schedules import as_band, unmarked
from cvxnn.program.program import Indices

LOG_MARGIN = 0.1
"""How far a plan may go beyond the range in the log, as a share of that range."""
CHANGEABLE = ("input_cost", "output_cost", "set_points", "output_limits", "soft_limits")
BANDS = {"output_limits": ("hard_lower", "hard_upper"), "soft_limits": ("soft_lower", "soft_upper")}
"""The arguments that each give two of the `Terms`."""


@dataclass(frozen=True, eq=False)
class Goal:
    """The fixed parts. Tables have a row for each step of the horizon; the terminal terms are in the last.

    Attributes:
        starts: The steps at which the inputs may change. They are held in between.
        settings: The table of each cost or limit in `terms/` that has one, by its name.
    """

    dynamics: Dynamics
    lower: Array
    upper: Array
    starts: Indices
    settings: dict[str, Array]
    choices: Choices

    @property
    def horizon(self) -> int:
        return len(self.lower)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """The bounds of each block of steps."""
        return np.maximum.reduceat(self.lower, self.starts), np.minimum.reduceat(self.upper, self.starts)

    @cached_property
    def blocks(self) -> Indices:
        """The block of each step."""
        return np.searchsorted(self.starts, np.arange(self.horizon), "right") - 1

    @cached_property
    def gaps(self) -> Array:
        """How far from 0 each input's nearest running value lies at each step, above and then below; 0 where
        it runs down to 0, or never on that side. Shape (2, steps, inputs)."""
        choices, gaps = self.choices, np.zeros((2, *self.box[0].shape))
        for own, sign, (low, high) in zip(
            gaps, (1, -1), (self.box, (-self.box[1], -self.box[0])), strict=True
        ):
            least = np.maximum.reduceat(sign * choices.least, self.starts).clip(0)
            least = np.maximum(least, choices.whole * (high > 0).any(axis=0))
            own[:] = np.where(least > 0, np.maximum(least, low), 0)
            for i in range(own.shape[1]):
                if len(levels := np.sort(sign * choices.levels_of(i))) and levels[-1] > 0:
                    levels = levels[levels > 0]
                    own[:, i] = levels[levels.searchsorted(low[:, i]).clip(max=len(levels) - 1)]
        return gaps[:, self.blocks]

    @cached_property
    def switch_allowances(self) -> Array:
        """By how much a start, and then a stop, may exceed each rise and fall limit, so that it can span the
        gap. Shape (2, steps, 2 · inputs)."""
        above, below = self.gaps
        before = np.maximum(np.arange(self.horizon) - 1, 0)
        jumps = np.array((np.hstack((above, below)), np.hstack((below, above))[before]))
        return np.maximum(jumps - self.settings["rates"], 0)

    @cached_property
    def timed(self) -> Mask:
        """The inputs whose starts and stops count."""
        return np.vstack((self.settings["minimum_times"], self.settings["start_cost"])).sum(axis=0) > 0

    @cached_property
    def encoding(self) -> Encoding:
        jumping = self.switch_allowances.reshape(-1, len(self.timed)).any(axis=0)
        watched = self.timed | self.settings["exclusive"].any(axis=0) | jumping
        return Encoding(self.choices, self.box, self.starts, watched, self.dynamics.input_names)

    @cached_property
    def weighted(self) -> list[int]:
        """The outputs on which a set point would count."""
        return np.flatnonzero(self.settings["tracking"].any(axis=0)).tolist()

    @cached_property
    def state_bends(self) -> Bends:
        return bends_over(self.dynamics.model, self.dynamics.readout, self.horizon)[0]

    @cached_property
    def output_bends(self) -> Bends:
        return bends_through(self.dynamics.readout, self.state_bends)


class Terms(NamedTuple):
    """The parts that may change, each with a row for each step. An infinite limit or set point is absent."""

    input_cost: Array
    output_cost: Array
    set_points: Array
    hard_lower: Array
    hard_upper: Array
    soft_lower: Array
    soft_upper: Array


_PLACES = {label: Terms._fields.index(BANDS.get(label, (label,))[0]) for label in CHANGEABLE}


class Situation(NamedTuple):
    """Where a step starts. `drift` is added to every next state, and `shift` to every output.
    `peak` is the demand charge that has been incurred already. Where inputs switch, `ages` says for how many
    steps each has been on (positive) or off (negative)."""

    state: Array
    disturbances: Array
    previous: Array | None
    drift: Array
    shift: Array
    peak: Array
    ages: Array | None = None


def read_terms(dynamics: Dynamics, steps: int, given: tuple[Any, ...], base: Terms | None = None) -> Terms:
    """Check the arguments named in `CHANGEABLE`. Those that are None stay as in `base`."""
    outputs, tables = dynamics.output_names, list[Any](base or Terms._fields)
    for label, value in zip(CHANGEABLE, given, strict=True):
        if value is None and base:
            continue
        if label in BANDS:
            tables[_PLACES[label] : _PLACES[label] + 2] = as_band(value, label, outputs, steps)
            continue
        names = dynamics.input_names if label == "input_cost" else outputs
        table = as_schedule(value, label, names, steps, np.inf if label == "set_points" else 0.0)
        tables[_PLACES[label]] = table
        unmarked(table, label, names)
        if label == "set_points" and np.count_nonzero(gaps := table == np.inf) and (gaps != gaps[0]).any():
            raise InputError(
                "An output with set_points needs one at every step. For a looser aim use soft_limits."
            )
    return Terms(*tables)


def read_bounds(
    dynamics: Dynamics, steps: int, bounds: Bounds | None, within_data: bool, levels: dict[int, Array]
) -> tuple[Array, Array, str]:
    """The inputs' bounds, and a note if they were narrowed. An end that is left out is that of the input's
    `levels`, or else of the log."""
    names, (least, most) = dynamics.input_names, dynamics.input_range
    lower, upper = as_bounds(bounds, "input_bounds", names, steps)
    for i, own in levels.items():
        lower[np.isnan(lower[:, i]), i], upper[np.isnan(upper[:, i]), i] = own[0], own[-1]
    if (unknown := (np.isinf(least) & (np.isnan(lower) | np.isnan(upper))).any(axis=0)).any():
        missing = list_names([names[i] for i in np.flatnonzero(unknown)])
        raise InputError(
            f"input_bounds needs a lower and an upper end for {missing}. Either may be infinite."
        )
    lower = np.where(np.isnan(lower), np.fmin(least, upper), lower)
    upper = np.where(np.isnan(upper), np.fmax(most, lower), upper)
    lower, upper = as_band((lower, upper), "input_bounds", names, steps)
    if not within_data:
        return lower, upper, ""
    margin = LOG_MARGIN * (most - least)
    low, high = np.clip(least - margin, lower, upper), np.clip(most + margin, lower, upper)
    for i, own in levels.items():  # off is always possible
        if 0 in own:
            low[:, i], high[:, i] = (
                np.minimum(low[:, i], lower[:, i].clip(0)),
                np.maximum(high[:, i], upper[:, i].clip(None, 0)),
            )
    cut = np.flatnonzero(((low > lower) | (high < upper)).any(axis=0))
    note = "; ".join(f"{names[i]!r} ran from {least[i]:g} to {most[i]:g}" for i in cut)
    return (
        low,
        high,
        note
        and (
            f"In the log, {note}. The plan goes at most {LOG_MARGIN:.0%} of that range further, since the "
            "model is "
            "only guessing there. To use all of your bounds, give --no-within-data (within_data=False)."
        ),
    )


def read_blocks(blocks: Any, steps: int) -> Indices:
    """The steps at which the inputs may change, from one length for all blocks or the first few lengths."""
    lengths = np.atleast_1d(1 if blocks is None else blocks)
    if lengths.ndim > 1 or lengths.dtype.kind not in "iu" or not len(lengths) or (lengths < 1).any():
        raise InputError(
            f"move_blocks must be a number of steps, 1 or more, or a list of those; got {blocks!r}."
        )
    starts = np.arange(0, steps, lengths[0]) if np.ndim(blocks) == 0 else lengths.cumsum() - lengths
    return starts[starts < steps].astype(np.int64)


def used(table: Array) -> np.ndarray:
    """Which columns of limits or set points have any."""
    return np.asarray(np.isfinite(table).any(axis=0))


def objections(goal: Goal, terms: Terms) -> tuple[list[str], list[str]]:
    """Why the problem is not convex: the reasons for which it is refused by default, and the rest."""
    dynamics, bends = goal.dynamics, goal.output_bends
    outputs, state_cost = dynamics.output_names, goal.settings["state_cost"]
    tracked = used(terms.set_points) & goal.settings["tracking"].any(axis=0)
    uses = [
        (
            dynamics.state_names,
            goal.state_bends,
            (state_cost > 0).any(axis=0),
            CONCAVE,
            "a positive cost",
        ),
        (
            dynamics.state_names,
            goal.state_bends,
            (state_cost < 0).any(axis=0),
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
                reason = f"{names[i]!r} is neither convex nor concave"
                reason += "." if dynamics.report else f": {broken_rule(dynamics.model)}."
            else:
                reason = f"{names[i]!r} is {WORDS[own[i]]} in the inputs, so {what} on it is not convex."
            # Nobody chose the curvature of a fit that bends both ways, so nothing is refused on it.
            refused = what.endswith("cost") and not (dynamics.report and own[i] == NEITHER)
            (deep if refused else mild).append(reason)
    return list(dict.fromkeys(deep)), list(dict.fromkeys(mild))
