"""The ways in which users give a value for each step and each column."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cvxnn._core.arrays import (
    Array,
    as_array,
    as_matrix,
    column_names,
    find_name,
    list_names,
    row_labels,
    unmasked,
)
from cvxnn._core.errors import InputError
from cvxnn._core.marks import Place, Ranges, refuse_marks
from cvxnn.control.clock import as_seconds, breaks, holds_times


def as_schedule(data: Any, label: str, names: Sequence[str], steps: int, fill: float | None = 0.0) -> Array:
    """Shape (steps, names), from a number, one for each name, a row for each step, or columns by name.

    Rows past `steps` are not used. Names that are left out, and None, get `fill`; if that is infinite, so may
    the values be. With `fill=None` every name is needed, and a table may hold other columns too.
    """
    table = np.empty((steps, len(names)))
    if data is None:
        if fill is None and names:
            raise InputError(f"{label} is missing. Give values for {list_names(names)}.")
        table[:] = fill
        return table
    if not names and np.size(data):
        raise InputError(f"These dynamics take no {label}. Leave that argument out.")
    own = None if isinstance(data, np.ndarray) else _labels(data)
    if own is None:
        values = _numbers(data, label, fill)
        if values.ndim == 1 and len(names) == 1:
            values = values[:, None]
        if values.ndim > 2 or (values.ndim and values.shape[-1] != len(names)):
            raise InputError(
                f"{label} has shape {values.shape}. Give a number, one for each of {list_names(names)}, "
                f"or a table of shape ({steps}, {len(names)})."
            )
        table[:] = _first(values, label, steps) if values.ndim == 2 else values
        return table
    columns = (
        [data[key] for key in data.columns] if hasattr(data, "columns") else [v for _, v in data.items()]
    )
    if fill is None:
        pairs = [(i, find_name(name, own, f"{label} column")) for i, name in enumerate(names)]
    else:
        pairs = [(find_name(name, names, f"name for {label}"), k) for k, name in enumerate(own)]
        table[:] = fill
    row_labels({own[k]: columns[k] for _, k in pairs}, label)
    for i, k in pairs:
        place = f"{label}[{own[k]!r}]"
        values = _numbers(columns[k], place, fill)
        if values.ndim > 1:
            raise InputError(f"{place} has shape {values.shape}. Give a number, or one for each step.")
        table[:, i] = _first(values, place, steps) if values.ndim else values
    return table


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


def _labels(data: Any) -> tuple[str, ...] | None:
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return column_names(data)
    labelled = hasattr(data, "items") and all(isinstance(key, str) for key in data.index)
    return tuple(data.index) if labelled else None


def _numbers(data: Any, label: str, fill: float | None) -> Array:
    if fill is None or abs(fill) < np.inf:
        return as_array(data, label)
    data = unmasked(data)
    cells = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    absent = np.equal(cells, None) | (cells == fill) if cells.dtype == object else cells == fill  # type: ignore[call-overload]
    return np.where(absent, fill, as_array(np.where(absent, 0, cells), label))


def _first(values: Array, label: str, steps: int) -> Array:
    if len(values) != 1 and len(values) < steps:
        raise InputError(f"{label} covers {len(values)} steps, but {steps} are needed. Extend it.")
    return values[:steps]


def as_row(data: Any, label: str, names: Sequence[str], fill: float | None = 0.0) -> Array:
    """Shape (names,), for a value that does not change over time."""
    if np.size(data) > max(len(names), 1) and _labels(data) is None:
        raise InputError(
            f"{label} has shape {np.shape(data)}. Give one value for each of {list_names(names)}."
        )
    return as_schedule(data, label, names, 1, fill)[0]


def as_band(data: Any, label: str, names: Sequence[str], steps: int) -> tuple[Array, Array]:
    """Lower and upper schedules, from `(lower, upper)` or `{name: (lower, upper)}`. None is no limit."""
    pairs = list(data.values()) if isinstance(data, Mapping) else [(None, None) if data is None else data]
    if not all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in pairs):
        raise InputError(
            f"{label} must be (lower, upper) or {{name: (lower, upper)}}, with None for no limit."
        )
    ends = pairs[0] if not isinstance(data, Mapping) else [{k: v[i] for k, v in data.items()} for i in (0, 1)]
    lower = as_schedule(ends[0], f"the lower end of {label}", names, steps, -np.inf)
    upper = as_schedule(ends[1], f"the upper end of {label}", names, steps, np.inf)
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
    values = as_matrix(data, label, names, gaps=gaps)
    if rows is not None and len(values) != rows:
        raise InputError(f"{label} has {len(values)} rows, but needs {rows}. Give a row for each step.")
    return values
