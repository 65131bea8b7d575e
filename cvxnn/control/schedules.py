"""Forecasts, bands and logs as users give them, with the guard against marks such as −999."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxnn._core.arrays import (
    Array,
    as_matrix,
    list_names,
    row_labels,
)
from cvxnn._core.errors import InputError
from cvxnn._core.marks import Place, Ranges, refuse_marks
from cvxnn._core.schedules import as_bounds, as_schedule
from cvxnn.control.clock import as_seconds, breaks, holds_times


def as_forecast(data: Any, names: Sequence[str], steps: int, known: Ranges, step: float | None) -> Array:
    """The disturbances ahead. A mark such as −999 is an error, and so is an index of times that skips."""
    table = as_schedule(data, "disturbances", names, steps, None)
    if data is None or not names:
        return table
    refuse_marks(table, names, _row_of("disturbances"), known)
    if step and not isinstance(data, np.ndarray) and holds_times(index := row_labels(data, "disturbances")):
        times = as_seconds(index[:steps], "The index of disturbances")
        if len(wrong := np.flatnonzero(breaks(times, step))):
            raise InputError(
                f"{_row_of('disturbances')(wrong[0] + 1)} is not one step of {step:g} s after the row "
                "before. Resample the forecast."
            )
    return table


def unmarked(table: Array, label: str, names: Sequence[str]) -> Array:
    """A schedule of prices, set points or limits, unless it holds a mark such as −999."""
    refuse_marks(table, names, _row_of(label))
    return table


def _row_of(label: str) -> Place:
    return lambda row: f"{label}, row {row} (counting from 0)"


def as_band(data: Any, label: str, names: Sequence[str], steps: int) -> tuple[Array, Array]:
    """Lower and upper schedules, from `(lower, upper)` or `{name: (lower, upper)}`. None is no limit."""
    lower, upper = as_bounds(data, label, names, steps)
    lower, upper = np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)
    # A limit as far out as −9999 or 9999 is a common way to say that there is none.
    unmarked(lower.clip(0), f"the lower end of {label}", names)
    unmarked(upper.clip(None, 0), f"the upper end of {label}", names)
    if (lower > upper).any():
        step, i = np.argwhere(lower > upper)[0]
        raise InputError(
            f"{label} for {names[i]!r} run from {lower[step, i]:g} down to {upper[step, i]:g} "
            f"at step {step}. "
            "Give the lower end first."
        )
    return lower, upper


def as_series(
    data: Any, label: str, names: Sequence[str], rows: int | None = None, gaps: bool = False
) -> Array:
    """A log of shape (rows, names). With no names it may be None."""
    if not names:
        return as_schedule(data, label, names, rows or 0)
    if data is None:
        raise InputError(f"{label} is missing. Give a row for each step, with {list_names(names)}.")
    reading = rows == 1 and type(data) is np.ndarray and data.shape == (len(names),)  # as in a control loop
    if reading and data.dtype == np.float64 and math.isfinite(sum(data.tolist())):
        return data[None]
    values = as_matrix(data, label, names, gaps=gaps)
    if rows is not None and len(values) != rows:
        raise InputError(f"{label} has {len(values)} rows, but needs {rows}. Give a row for each step.")
    return values
