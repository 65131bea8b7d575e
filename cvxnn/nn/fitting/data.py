"""The rows given to `fit`: checked, named and cleared of gaps."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, Mask, as_matrix, column_names, find_name, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import Indices
from cvxnn._core.marks import describe_marks, find_marks
from cvxnn.model.convex import default_names
from cvxnn.model.kinds import Kinds
from cvxnn.nn.fitting.text import Coded, read_coded
from cvxnn.nn.options import MAX_COLUMNS, as_names

MIN_ROWS = 10
MAX_ROWS = 50_000_000
MAX_CELLS = 500_000_000
# Squares of the columns must neither overflow nor vanish.
_LARGEST = 1e100
_HUGE = 1e30


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows to fit. `points` is `[inputs, context]`; `used` says which of the given rows they are, and
    `dropped` how many had gaps. The `weights` average 1."""

    points: Array
    targets: Array
    weights: Array
    used: Mask
    input_names: tuple[str, ...]
    context_names: tuple[str, ...]
    output_names: tuple[str, ...]
    notes: tuple[str, ...]
    dropped: int
    kinds: Kinds

    @cached_property
    def indicators(self) -> Indices:
        """For each 0/1 column of `points`, the first column of its category, or itself. −1 for others."""
        names = (*self.input_names, *self.context_names)
        groups = np.array(
            [
                j if name in self.kinds.integers and self.kinds.running.get(name) == (1, 1) else -1
                for j, name in enumerate(names)
            ]
        )
        for category in self.kinds.categories:
            own = [names.index(name) for name in self.kinds.level_columns(category)]
            groups[own] = own[0]
        return groups

    @property
    def whole(self) -> Mask:
        """Which inputs take only whole values."""
        return np.isin(self.input_names, self.kinds.integers) | (
            self.indicators[: len(self.input_names)] >= 0
        )

    @property
    def least_running(self) -> Array:
        """Each input's least value when on, or 0 if it is never off."""
        return np.array([self.kinds.running.get(name, (0.0,))[0] for name in self.input_names])


def read_rows(
    X: Columns,
    y: Columns,
    context: Columns | None,
    names: Sequence[Sequence[str] | None] = (None, None, None),
    weights: ArrayLike | None = None,
    categories: Sequence[str] | str = (),
) -> Rows:
    """Check the data. `names` holds the user's input, context and output names, or None for each."""
    given = {"X": X, "context": context, "y": y}
    _check_limits({label: _shape(data) for label, data in given.items() if data is not None})
    if X is None or y is None:
        raise InputError("fit needs both X, the inputs, and y, the targets; got None.")
    declared = (
        [categories]
        if isinstance(categories, str)
        else []
        if categories is None
        else list(map(str, categories))
    )
    keywords = dict(zip(given, ("input_names", "context_names", "output_names"), strict=True))
    naming = {
        label: partial(_names, own, keywords[label], given[label], stem)
        for own, label, stem in zip(names, given, "xcy", strict=True)
    }
    coded, targets = {"X": read_coded(X, "X", naming["X"], declared)}, as_matrix(y, "y", gaps=True)
    rows = len(coded["X"].values)
    absent = context is None or (isinstance(context, Mapping | list | tuple) and not context)
    coded["context"] = read_coded(
        np.empty((rows, 0)) if absent else context, "context", naming["context"], declared
    )
    parts = {"X": coded["X"].values, "y": targets, "context": coded["context"].values}
    for label, part in parts.items():
        if len(part) != rows:
            raise InputError(
                f"X has {rows:,} rows but {label} has {len(part):,} (shape {part.shape}). "
                "Give each one row for every observation."
            )
        if not part.shape[1] and label != "context":
            raise InputError(f"{label} has no columns. Give at least one.")
    _check_limits({label: part.shape for label, part in parts.items()})
    _check_order(given | {"weights": weights})
    outputs = naming["y"](targets.shape[1])
    every = (*coded["X"].names, *coded["context"].names, *outputs)
    for name in declared:
        find_name(name, every[: -len(outputs)], "input or context")
    table = np.concatenate([parts[label] for label in given], axis=1)
    marks = find_marks(table, ordered=False)
    marks[:, np.isin(every, [*coded["X"].levels, *coded["context"].levels])] = False
    for j in np.flatnonzero(marks.any(axis=0)):  # a column that is huge throughout has an odd unit, not marks
        marks[:, j] &= np.nanmedian(abs(table[:, j])) < _HUGE
    notes, gaps = tuple(describe_marks(table, marks, every)), np.isnan(table) | marks
    counts = _read_weights(weights, rows)
    used = ~gaps.any(axis=1) & (counts > 0)
    if used.sum() < MIN_ROWS:
        worst = int(gaps.sum(axis=0).argmax())
        cause = f" {every[worst]!r} has {gaps[:, worst].sum():,} gaps: fill them or leave it out."
        raise InputError(
            f"fit needs at least {MIN_ROWS} complete rows; got {used.sum()} of {rows:,}."
            + (cause if gaps.any() else " Give more rows" + " a positive weight" * (not used.all()) + ".")
        )
    table = table if used.all() else table[used]
    for name, size in zip(every, np.maximum(table.max(axis=0), -table.min(axis=0)), strict=True):
        if size > _LARGEST or 0 < size < 1 / _LARGEST:
            raise InputError(
                f"The largest value in {name!r} has size {size:g}, outside 1e-100 to 1e100. "
                "Change its unit or, if that value marks a gap, write NaN instead."
            )
    points, targets = np.hsplit(table, [-len(outputs)])
    inputs, contexts = map(Coded.expanded, coded.values(), np.hsplit(points, [len(coded["X"].names)]))
    if levels := inputs.levels | contexts.levels:
        _check_distinct(every)
        _check_limits({"X": inputs.values.shape, "context": contexts.values.shape})
        points = np.hstack((inputs.values, contexts.values))
    counts = counts[used] / counts[used].max()
    named, kinds = (inputs.names, contexts.names, outputs), Kinds(categories=levels)
    return Rows(points, targets, counts / counts.mean(), used, *named, notes, int((~used).sum()), kinds)


def _read_weights(weights: ArrayLike | None, rows: int) -> Array:
    """A gap drops its row, as in any other column."""
    counts = np.ones((rows, 1)) if weights is None else as_matrix(weights, "weights", gaps=True)
    if counts.shape != (rows, 1):
        raise InputError(f"weights has shape {counts.shape}. Give one number for each of the {rows:,} rows.")
    for row in np.flatnonzero(counts < 0):
        raise InputError(
            f"weights holds {counts[row, 0]:g} at index {row}. Give 0 or more, or NaN for a gap."
        )
    return counts[:, 0]


def _names(chosen: Any, keyword: str, data: Any, stem: str, count: int) -> tuple[str, ...]:
    default = default_names(stem, count)
    own = column_names(data) or default
    names = as_names(chosen, keyword, own)
    if own is not default and names != own and sorted(names) == sorted(own):
        raise InputError(
            f"{keyword} names columns by position, but the table's order is {list_names(own)}. "
            f"Reorder the table, and leave {keyword} out."
        )
    return names


def _shape(data: Any) -> tuple[int, ...]:
    """The shape as far as it can be known without converting anything."""
    if isinstance(data, Mapping):
        return max((_shape(column)[0] for column in data.values()), default=0), len(data)
    return tuple(getattr(data, "shape", ())) or (len(data) if hasattr(data, "__len__") else 0,)


def _check_limits(shapes: Mapping[str, tuple[int, ...]]) -> None:
    for label, shape in shapes.items():
        if shape[0] > MAX_ROWS or max(shape[1:], default=0) > MAX_COLUMNS:
            raise InputError(
                f"{label} has shape {shape}, but fit takes up to {MAX_ROWS:,} rows and {MAX_COLUMNS:,} "
                "columns. Give a sample of the rows or fewer columns, with one row for each observation."
            )
    if (cells := sum(math.prod(shape) for shape in shapes.values())) > MAX_CELLS:
        raise InputError(
            f"The data holds {cells:,} numbers; the limit is {MAX_CELLS:,}. Give a sample of it."
        )


def _check_order(given: Mapping[str, Any]) -> None:
    """Rows are paired by position, which is a mistake if pandas labels show one table to be shuffled."""
    indexed = [(label, data.index) for label, data in given.items() if hasattr(data, "iloc")]
    for label, index in indexed[1:]:
        first, reference = indexed[0]
        if not index.equals(reference) and index.isin(reference).all() and reference.isin(index).all():
            raise InputError(
                f"{first} and {label} have the same row labels in different orders. Sort them alike, or "
                "pass .to_numpy() to pair the rows by position."
            )


def check_distinct(rows: Rows) -> None:
    _check_distinct((*rows.input_names, *rows.context_names, *rows.output_names))


def _check_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"More than one column of X, context and y is called {list_names(repeated)}. Use each column "
            "once, or rename with input_names, context_names or output_names."
        )


def check_labels(rows: Rows, training: Mask) -> None:
    """The logistic loss needs 0 and 1, and some of each to train on."""
    for name, labels in zip(rows.output_names, rows.targets.T, strict=True):
        if (other := labels[(labels != 0) & (labels != 1)]).size:
            raise InputError(
                f"loss='logistic' needs labels 0 and 1, but {name!r} holds {other[0]:g}. "
                "Recode the two classes as 0 and 1, or use loss='squared'."
            )
        if not np.ptp(labels[training]):
            raise InputError(
                f"loss='logistic' needs both classes, but {name!r} is {labels[training][0]:g} in every "
                "training row. Give more rows of the other class."
            )
