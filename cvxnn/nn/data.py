"""The rows given to `fit`: checked, named, cleared of gaps, and split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn.arrays import Array, as_count, as_matrix, column_names, list_names
from cvxnn.errors import InputError
from cvxnn.model.convex import default_names
from cvxnn.nn.options import MAX_COLUMNS, MAX_SEED, as_names

Mask: TypeAlias = NDArray[np.bool_]

VALIDATION = 0.15
MIN_ROWS = 10
MAX_ROWS = 50_000_000
MAX_CELLS = 500_000_000
_MIN_HELD_OUT = 3
_FEW_SETTINGS = 50
# Squares of the columns must neither overflow nor vanish.
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Rows:
    """The complete rows. `points` is `[inputs, context]`; `used` says which of the given rows they are."""

    points: Array
    targets: Array
    used: Mask
    input_names: tuple[str, ...]
    context_names: tuple[str, ...]
    output_names: tuple[str, ...]


def read_rows(X: Any, y: Any, context: Any, names: Sequence[Any] = (None, None, None)) -> Rows:
    """Check the data. `names` holds the user's input, context and output names, or None for each."""
    given = {"X": X, "context": context, "y": y}
    _check_limits({label: _shape(data) for label, data in given.items()})
    if X is None or y is None:
        raise InputError("fit needs both X, the inputs, and y, the targets; got None.")
    parts = {"X": as_matrix(X, "X", gaps=True), "y": as_matrix(y, "y", gaps=True)}
    rows = len(parts["X"])
    absent = context is None or (isinstance(context, Mapping | list | tuple) and not context)
    parts["context"] = np.empty((rows, 0)) if absent else as_matrix(context, "context", gaps=True)
    for label, part in parts.items():
        if len(part) != rows:
            raise InputError(
                f"X has {rows:,} rows but {label} has {len(part):,} (shape {part.shape}). "
                "Give each one row for every observation."
            )
        if not part.shape[1] and label != "context":
            raise InputError(f"{label} has no columns. Give at least one.")
    _check_limits({label: part.shape for label, part in parts.items()})
    _check_order(given)
    inputs, contexts, outputs = (
        as_names(own, keyword, column_names(given[label]) or default_names(stem, parts[label].shape[1]))
        for own, keyword, label, stem in zip(
            names, ("input_names", "context_names", "output_names"), given, "xcy", strict=True
        )
    )
    every = (*inputs, *contexts, *outputs)
    if repeated := [name for name in dict.fromkeys(every) if every.count(name) > 1]:
        raise InputError(
            f"{list_names(repeated)} names more than one column of X, context and y. "
            "Use each column once, under a name of its own."
        )
    table = np.concatenate([parts[label] for label in given], axis=1)
    gaps = np.isnan(table)
    used = ~gaps.any(axis=1)
    if used.sum() < MIN_ROWS:
        worst = int(gaps.sum(axis=0).argmax())
        cause = f" {every[worst]!r} has {gaps[:, worst].sum():,} gaps: fill them or leave it out."
        raise InputError(
            f"fit needs at least {MIN_ROWS} complete rows; got {used.sum()} of {rows:,}."
            + (" Give more rows." if used.all() else cause)
        )
    table = table if used.all() else table[used]
    for name, size in zip(every, np.maximum(table.max(axis=0), -table.min(axis=0)), strict=True):
        if size > _LARGEST or 0 < size < 1 / _LARGEST:
            raise InputError(
                f"The largest value in {name!r} has size {size:g}, outside 1e-100 to 1e100. "
                "Change its unit or, if that value marks a gap, write NaN instead."
            )
    return Rows(table[:, : -len(outputs)], table[:, -len(outputs) :], used, inputs, contexts, outputs)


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
    if (cells := sum(int(np.prod(shape)) for shape in shapes.values())) > MAX_CELLS:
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


def split(rows: Rows, validation: Any, seed: int) -> Mask:
    """Which complete rows to hold out."""
    if not isinstance(validation, Real):
        return _chosen_split(rows, validation)
    if not 0 < float(validation) <= 0.5:
        raise InputError(f"validation, the share of rows held out, must be in (0, 0.5]; got {validation!r}.")
    group, sizes = _groups(rows)
    quota = max(_MIN_HELD_OUT, round(float(validation) * len(group)))
    order = np.random.default_rng(seed).permutation(len(sizes))
    # A setting that fills much of the log, such as an idle plant, would crowd out all the others.
    order = order[sizes[order] <= max(quota / 2, np.median(sizes))]
    count = max(_MIN_HELD_OUT, np.searchsorted(sizes[order].cumsum(), quota) + 1)
    held = np.zeros(len(sizes), dtype=bool)
    held[order[: min(count, len(sizes) // 2)]] = True
    return held[group]


def _chosen_split(rows: Rows, validation: Any) -> Mask:
    mask = np.asarray(validation)
    if mask.dtype != bool or mask.shape != rows.used.shape:
        raise InputError(
            f"validation must be a share of the rows, such as {VALIDATION}, or True or False for each of "
            f"the {len(rows.used):,} rows; got {mask.dtype} values of shape {mask.shape}."
        )
    held = mask[rows.used]
    if not held.any() or (~held).sum() < MIN_ROWS // 2:
        raise InputError(
            f"validation holds out {held.sum():,} of {len(held):,} complete rows. "
            f"Hold out at least one, and leave at least {MIN_ROWS // 2} to train on."
        )
    return held


def _groups(rows: Rows) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The group of each row and the size of each group. Rows with the same inputs and context stay together."""
    settings = _digest(rows.points, np.zeros(len(rows.points), dtype=np.uint64))
    _, group, sizes = np.unique(settings, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        raise InputError("Every row has the same inputs and context. Give rows in which they vary.")
    if len(sizes) < _FEW_SETTINGS and len(np.unique(_digest(rows.targets, settings))) >= 1.5 * len(sizes):
        # A few settings measured again and again: the repeats are new measurements, and no setting can be spared.
        return np.arange(len(group)), np.ones(len(group), dtype=np.intp)
    if len(sizes) < MIN_ROWS:
        raise InputError(
            f"fit needs at least {MIN_ROWS} different rows; these {len(group):,} repeat only {len(sizes)} "
            "settings. Give more."
        )
    return group, sizes


def _digest(table: Array, start: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A 64-bit hash of each row, far cheaper to sort than the rows."""
    digest = start.copy()
    for column in table.T:
        digest ^= (column + 0.0).view(np.uint64)  # adding 0.0 turns −0.0 into 0.0
        for shift in (32, 29):
            digest ^= digest >> np.uint64(shift)
            digest *= np.uint64(0x9E3779B97F4A7C15)
    return digest


def held_out_rows(
    X: Any, y: Any, context: Any = None, *, validation: Any = VALIDATION, seed: int = 0
) -> Mask:
    """True for each given row that `fit`, with the same arguments, holds out. Rows with gaps are False.

    >>> x = np.arange(40.0)
    >>> int(held_out_rows(x, x**2).sum())
    6
    """
    rows = read_rows(X, y, context)
    held = np.zeros_like(rows.used)
    held[rows.used] = split(rows, validation, as_count(seed, "seed", 0, MAX_SEED))
    return held
