"""The ways in which users give a value, or a pair of bounds, for each name and perhaps for each step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_array, column_names, find_name, list_names, row_labels, unmasked
from cvxnn._core.errors import InputError

Values: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
"""A number for all names, one for each, or some by name. Where steps count, each may have a row for each."""
End: TypeAlias = Values | Sequence[float | None] | None
Bounds: TypeAlias = Sequence[End] | Mapping[str, Sequence[End] | float]
"""`(lower, upper)` or `{name: (lower, upper)}`."""


def as_schedule(data: Any, label: str, names: Sequence[str], steps: int, fill: float | None = 0.0) -> Array:
    """Shape (steps, names), from a number, one for each name, a row for each step, or columns by name.

    Rows past `steps` are not used. Names that are left out, and None, get `fill`; unless that is finite, the
    values may be infinite. With `fill=None` every name is needed, and a table may hold other columns too.
    """
    table = np.empty((steps, len(names)))
    if _copy_plain(data, names, table, fill):
        return table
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


def as_row(data: Any, label: str, names: Sequence[str], fill: float | None = 0.0) -> Array:
    """Shape (names,), for a value that does not change over time."""
    if type(data) is np.ndarray and data.shape == (len(names),) and _is_plain(data):
        return data.copy()
    if np.size(data) > max(len(names), 1) and _labels(data) is None:
        raise InputError(
            f"{label} has shape {np.shape(data)}. Give one value for each of {list_names(names)}."
        )
    return as_schedule(data, label, names, 1, fill)[0]


def as_bounds(data: Any, label: str, names: Sequence[str], steps: int | None = None) -> tuple[Array, Array]:
    """Lower and upper ends of shape (steps, names), with NaN where the user wrote None or nothing.

    With no `steps` there is one row, and one number in place of a name's pair is both its ends.
    """
    form = (
        f"{label} must be (lower, upper) or {{name: (lower, upper)}}, with None for an end that is left out."
    )
    if isinstance(data, Mapping):
        pairs = {
            name: (pair, pair) if steps is None and np.isscalar(pair) else pair for name, pair in data.items()
        }
    else:
        pairs = {"": (None, None) if data is None else data}
    for pair in pairs.values():
        listed = (
            hasattr(pair, "__len__")
            and getattr(pair, "shape", None) != ()
            and not isinstance(pair, str | Mapping)
        )
        if not listed or len(pair) != 2:
            raise InputError(form)
    if steps is None and len(names) == 2 and type(data) is list and all(type(end) is tuple for end in data):
        raise InputError(
            "A list of two pairs could be (lower, upper) or a pair for each input. Write "
            f"{label}=(lower, upper), or {label}={{{names[0]!r}: (low, high), {names[1]!r}: (low, high)}}."
        )
    if type(data) is tuple and all(type(end) in (int, float) and math.isfinite(end) for end in data):
        return np.full((steps or 1, len(names)), float(data[0])), np.full(
            (steps or 1, len(names)), float(data[1])
        )
    tables = []
    for side, word in enumerate(("lower", "upper")):
        ends = {name: tuple(pair)[side] for name, pair in pairs.items()}
        end, place = ends if isinstance(data, Mapping) else ends[""], f"the {word} end of {label}"
        tables.append(
            as_schedule(end, place, names, steps, np.nan)
            if steps
            else as_row(end, place, names, np.nan)[None]
        )
        if (tables[-1] == (np.inf, -np.inf)[side]).any():
            raise InputError(f"{place.capitalize()} is {(np.inf, -np.inf)[side]}. Give the lower end first.")
    return tables[0], tables[1]


def _is_plain(array: Array) -> bool:
    return array.dtype == np.float64 and math.isfinite(sum(array.ravel().tolist()))


def _copy_plain(data: Any, names: Sequence[str], table: Array, fill: float | None) -> bool:
    """The short cut for a control loop: finite arrays of just the right shape, and names spelt exactly."""
    if type(data) is np.ndarray and data.shape == table.shape and data.dtype == np.float64:
        table[:] = data
        return _is_plain(table)
    if type(data) is not dict or fill is None or not names:
        return False
    table[:] = 0.0
    for name, column in data.items():
        if (
            name not in names
            or type(column) is not np.ndarray
            or column.shape != table.shape[:1]
            or column.dtype != np.float64
        ):
            return False
        table[:, names.index(name)] = column
    plain = _is_plain(table)
    for i, name in enumerate(names):
        if name not in data:
            table[:, i] = fill
    return plain


def _labels(data: Any) -> tuple[str, ...] | None:
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return column_names(data)
    labelled = hasattr(data, "items") and all(isinstance(key, str) for key in data.index)
    return tuple(data.index) if labelled else None


def _numbers(data: Any, label: str, fill: float | None) -> Array:
    if fill is None or abs(fill) < np.inf:
        return as_array(data, label)
    if isinstance(data, float | int) and data == data:
        return np.array(data, float)
    data = unmasked(data)
    cells = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    absent = np.equal(cells, None) if cells.dtype == object else np.zeros(cells.shape, bool)  # type: ignore[call-overload]
    high, low = ((cells == end) & (fill != -end) for end in (np.inf, -np.inf))
    numbers = as_array(np.where(absent | high | low, 0, cells), label)
    return np.where(absent, fill, np.where(high, np.inf, np.where(low, -np.inf, numbers)))


def _first(values: Array, label: str, steps: int) -> Array:
    if len(values) != 1 and len(values) < steps:
        raise InputError(f"{label} covers {len(values)} steps, but {steps} are needed. Extend it.")
    return values[:steps]
