"""A user's recent log as the rows that an observer takes in."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Columns, row_labels, shared_labels
from cvxnn._core.errors import InputError
from cvxnn._core.marks import describe_marks, find_marks
from cvxnn.control.clock import as_seconds, check_order, holds_times, usual_step
from cvxnn.control.observer.plant import Plant, usual_ranges
from cvxnn.control.schedules import as_series

MOST_HISTORY = 2_000


class RecentRows(NamedTuple):
    """`outputs` has NaN for its gaps, and one row more than `drives`, for the present.

    Attributes:
        drives: The inputs, then the disturbances. Over a gap the last value is held.
        deviations: The standard deviation of each such guess; elsewhere 0.
    """

    drives: Array
    deviations: Array
    outputs: Array
    notes: list[str]


def read_history(
    plant: Plant,
    inputs: Columns | None,
    outputs: Columns | None,
    disturbances: Columns | None,
    present: Columns | None,
) -> RecentRows:
    """The last `MOST_HISTORY` rows. Marks become gaps, and so do the rows that an index of times skips."""
    names, driven = plant.output_names, plant.input_names + plant.disturbance_names
    ny = len(names)
    seen = np.zeros((0, ny)) if outputs is None else as_series(outputs, "past_outputs", names, gaps=True)
    if present is not None:
        seen = np.vstack((seen, as_series(present, "measured", names, 1, gaps=True)))
    if len(seen) == 1 and inputs is None:
        return RecentRows(np.zeros((0, len(driven))), np.zeros((0, len(driven))), seen, [])
    moves = as_series(inputs, "past_inputs", plant.input_names, gaps=True)
    weather = as_series(disturbances, "past_disturbances", plant.disturbance_names, len(moves), gaps=True)
    if len(seen) - len(moves) not in (int(present is not None), 1):
        raise InputError(
            f"The history has {len(moves)} rows of inputs and {len(seen)} of outputs. Give as many of each, "
            "and at most one more row of outputs for the present measurement."
        )
    table = np.full((len(moves) + 1, len(driven) + ny), np.nan)
    table[:-1, :-ny], table[: len(seen), -ny:] = np.hstack((moves, weather)), seen
    given = {"past_inputs": inputs, "past_outputs": outputs, "past_disturbances": disturbances}
    index = shared_labels({label: row_labels(part, label) for label, part in given.items()})
    if holds_times(index):
        table = _spaced(table, as_seconds(index, "The history's index"), plant.step_seconds)
    for name in plant.same_row:  # such a row holds the outcome of its own inputs
        column = table[:, len(driven) + names.index(name)]
        column[:] = (
            np.r_[np.nan, column[:-1]] if np.isnan(column[-1]) else np.r_[np.nan, column[:-2], column[-1]]
        )
    table = table[-MOST_HISTORY:]
    marks = find_marks(table, known=usual_ranges(plant))
    notes = describe_marks(table, marks, driven + names)
    table[marks] = np.nan
    return RecentRows(*_bridged(table[:-1, :-ny], driven), table[:, -ny:], notes)


def _bridged(drives: Array, names: tuple[str, ...]) -> tuple[Array, Array]:
    gaps = np.isnan(drives)
    if not gaps.any():
        return np.ascontiguousarray(drives), 0 * drives
    if (empty := np.flatnonzero(gaps.all(axis=0))).size:
        raise InputError(f"The history holds no believable value of {names[empty[0]]!r}. Give more rows.")
    latest = np.maximum.accumulate(np.where(gaps, np.argmin(gaps, axis=0), np.arange(len(gaps))[:, None]))
    return np.ascontiguousarray(np.take_along_axis(drives, latest, 0)), gaps * np.nanstd(drives, axis=0)


def _spaced(table: Array, times: Array, step: float | None) -> Array:
    """With a row of NaN for each step that the times skip."""
    check_order(times, lambda row: f"Row {row} of the history (counting from 0)")
    own = usual_step([times])
    if own and step and len(times) > 2 and abs(own / step - 1) > 0.2:
        raise InputError(
            f"The history has a row every {own:g} s, but the model steps by {step:g} s. Resample it."
        )
    steps = np.ones(len(table) - 1)
    steps[: len(times) - 1] = np.nan_to_num(np.diff(times) / (step or own or 1), nan=1).round()
    back = np.r_[steps.clip(1)[::-1].cumsum()[::-1], 0]
    recent = back < MOST_HISTORY
    spaced = np.full((int(back[recent][0]) + 1, table.shape[1]), np.nan)
    spaced[-1 - back[recent].astype(int)] = table[recent]
    return spaced
