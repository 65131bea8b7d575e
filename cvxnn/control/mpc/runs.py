"""Runs and rests: which inputs can have them, and how long the present ones have lasted."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.marks import find_marks
from cvxnn.control.mpc.choices import Choices
from cvxnn.control.mpc.goal import Goal
from cvxnn.control.schedules import as_series
from cvxnn.program.builder import FAR

LONG_AGO = 1e6
"""The age in steps of a state that has lasted for as long as is known."""


def spread_over_switches(
    given: Mapping[str, Any], settings: dict[str, Array], choices: Choices
) -> dict[str, Array]:
    """The settings, in which one number for `min_run`, `min_rest` or `start_cost` bears only on the inputs
    that can switch, if there are any."""
    switches = (choices.smallest() > 0) | (not choices.smallest().any())
    tables = *settings["minimum_times"], settings["start_cost"]
    for label, table in zip(("min_run", "min_rest", "start_cost"), tables, strict=True):
        if np.isscalar(given[label]):
            table *= switches
    return settings


def check_switching(goal: Goal, searched: bool) -> None:
    """Refuse what has no meaning, and a box that branch and bound cannot cover."""
    names, encoding = np.array(goal.dynamics.input_names, object), goal.encoding
    for i in np.flatnonzero(goal.timed):
        running = encoding.parts[i].running
        if running is not None and ((running[0] <= 0) & (running[1] >= 0) & running.any(axis=0)).any():
            raise InputError(
                f"{names[i]!r} has a minimum time or a start cost, but it could stay on at 0. Give its "
                f"least value when on, as switchable={{{names[i]!r}: 0.3}} (--switchable), or its levels."
            )
    if (searched or encoding.discrete) and (endless := (goal.upper - goal.lower >= FAR).any(axis=0)).any():
        raise InputError(
            f"Branch and bound needs finite input_bounds. Give them for {list_names(list(names[endless]))}."
        )


def aged(goal: Goal, ages: Array | None, applied: Array) -> Array:
    """For how many steps each input has been on (positive) or off (negative), after some more rows.

    A reading counts as on above half the least running value, and NaN repeats the row before. With no `ages`
    to go on from, the first state is taken to be old.
    """
    ages = np.zeros(goal.dynamics.n_inputs) if ages is None else ages
    for row in applied:
        signs = np.where(np.isnan(row), np.sign(ages), np.where(abs(row) > goal.encoding.smallest / 2, 1, -1))
        ages = signs * np.where(ages == 0, LONG_AGO, (ages * signs + 1).clip(1, LONG_AGO))
    return np.where(ages == 0, -LONG_AGO, ages)


def ages_now(goal: Goal, before: Array | None, previous: Array | None, history: Any) -> tuple[Array, str]:
    """The ages at the start of a step, and a note if a `history` of inputs is too short to show them.

    `before` are those of the last step. With no input at all, everything is off and rested.
    """
    names, times = goal.dynamics.input_names, goal.settings["minimum_times"]
    if previous is None:
        return aged(goal, None, np.zeros((0, len(names)))), ""
    carried = aged(goal, before, previous[None])
    if history is None:
        return carried, ""
    rows = as_series(history, "past_inputs", names, gaps=True)[-int(times.max()) - 1 : -1]
    rows = np.where(find_marks(rows, known=goal.dynamics.input_range), np.nan, rows)
    ages, count = aged(goal, None, np.vstack((rows, previous))), len(rows) + 1
    unseen = abs(ages) == LONG_AGO
    if before is not None:  # the last step may know of a switch before the history began
        known = unseen & (abs(carried) >= count)
        ages, unseen = np.where(known, carried, ages), unseen & ~known
    short = [names[i] for i in np.flatnonzero(unseen & (np.where(ages > 0, times[0], times[1]) > count))]
    return ages, bool(short) * (
        f"The history does not show when {list_names(short)} last switched, so no minimum time is owed. "
        f"Give {times.max():.0f} rows of it."
    )


def describe_ages(goal: Goal, ages: Array | None) -> list[str]:
    """A phrase for each input whose starts and stops count."""
    return [
        f"{name!r} has been {'on' if age > 0 else 'off'}"
        + f" for {abs(age):.0f} steps" * bool(abs(age) < LONG_AGO)
        for name, age, timed in zip(
            goal.dynamics.input_names, () if ages is None else ages, goal.timed, strict=False
        )
        if timed
    ]
