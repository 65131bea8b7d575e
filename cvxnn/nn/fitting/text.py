"""The text columns of the tables given to `fit`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, as_array, as_matrix, column_names, fold_name, row_labels, unmasked
from cvxnn._core.categories import distinct_cells, find_levels, fold_level, is_category, level_columns
from cvxnn._core.errors import InputError


class Coded(NamedTuple):
    """A table with each category as the places of its cells among its `levels`, and NaN for gaps."""

    values: Array
    names: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]

    def expanded(self, rows: Array) -> "Coded":
        """Some complete rows, with a 0/1 column for each level that they hold."""
        if not self.levels:
            return Coded(rows, self.names, {})
        columns, names, levels = [], list[str](), {}
        for name, column in zip(self.names, rows.T, strict=True):
            if name in self.levels:
                present = np.unique(column)
                levels[name] = tuple(self.levels[name][int(place)] for place in present)
            columns.append(column[:, None] == present if name in levels else column[:, None])
            names += level_columns(name, levels[name]) if name in levels else [name]
        return Coded(np.hstack(columns, dtype=np.float64), tuple(names), levels)


def read_coded(
    data: Any, label: str, naming: Callable[[int], tuple[str, ...]], declared: Sequence[str]
) -> Coded:
    """`naming` gives the names of so many columns. Those `declared` are categories even if they are
    numbers."""
    columns = _columns(data, label, bool(declared))
    names, levels = naming(len(columns)) if columns else (), {}
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        surely = fold_name(name) in map(fold_name, declared)
        if np.ndim(column) > 1 or not (surely or _has_words(column)):
            continue
        cells, codes = distinct_cells(column)
        if surely or is_category(cells, np.bincount(codes.ravel()).tolist()):
            levels[name] = find_levels(cells, f"{label} column {name!r}")
            places = {fold_level(level): k for k, level in enumerate(levels[name])}
            columns[j] = np.array([places.get(fold_level(cell), np.nan) for cell in cells])[codes]
    if levels:
        data = dict(zip(names if len(set(names)) == len(names) else range(len(names)), columns, strict=True))
    values = as_matrix(data, label, gaps=True)
    return Coded(values, naming(values.shape[1]), levels)


def _columns(data: Any, label: str, always: bool) -> list[Any]:
    """The columns, unless the table is an array of numbers or a malformed one."""
    if isinstance(data, Mapping):
        row_labels(data, label)
        return list(data.values())
    if hasattr(data, "columns") and len({*(column_names(data) or data.columns)}) == len(data.columns):
        return [data[key] for key in data.columns]
    if hasattr(data, "detach"):
        data = as_array(data, label, gaps=True)
    if not (always or _has_words(data)):
        return []
    cells = np.asarray(unmasked(data), dtype=object)
    return [cells] if cells.ndim == 1 else list(cells.T) if cells.ndim == 2 else []


def _has_words(data: Any) -> bool:
    try:
        as_array(data, "", gaps=True)
    except InputError:
        return any(isinstance(cell, str | bytes) for cell in np.asarray(data, dtype=object).flat)
    return False
