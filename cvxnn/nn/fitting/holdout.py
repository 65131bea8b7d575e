"""Choosing the rows that `fit` holds out."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError
from cvxnn.nn.fitting.data import MIN_ROWS, Mask, Rows, read_rows
from cvxnn.nn.options import MAX_SEED

_MIN_HELD_OUT = 3
_FEW_SETTINGS = 50


def split(rows: Rows, validation: Any, seed: int) -> Mask:
    """Which complete rows to hold out. `validation` is a share, a mask of the given rows, or None."""
    if validation is None:
        validation = np.clip(4.5 / np.sqrt(len(rows.points)), 0.05, 0.2)
    if not isinstance(validation, Real):
        return _chosen_split(rows, validation)
    if not 0 < float(validation) <= 0.5:
        raise InputError(f"validation, the share of rows held out, must be in (0, 0.5]; got {validation!r}.")
    group, sizes = _groups(rows)
    quota = float(validation) * len(group)
    # A setting that fills much of the log, such as an idle plant, would crowd out all the others.
    order = np.flatnonzero(sizes <= max(quota / 2, np.median(sizes)))
    count = min(max(_MIN_HELD_OUT, round(quota / sizes[order].mean())), len(order), len(sizes) // 2)
    # One draw from each band of the first target, so that both parts span its range and hold both classes.
    random = np.random.default_rng(seed)
    order = random.permutation(order)
    order = order[np.argsort((np.bincount(group, rows.targets[:, 0]) / sizes)[order], kind="stable")]
    edges = np.arange(count + 1) * len(order) // count
    held = np.zeros(len(sizes), dtype=bool)
    held[order[random.integers(edges[:-1], edges[1:])]] = True
    return held[group]


def _chosen_split(rows: Rows, validation: Any) -> Mask:
    mask = np.asarray(validation)
    if mask.dtype != bool or mask.shape != rows.used.shape:
        raise InputError(
            f"validation must be a share of the rows, such as 0.1, or True or False for each of "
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
    """Each row's group, and each group's size. Rows with the same inputs and context stay together."""
    settings = _digest(rows.points, np.zeros(len(rows.points), dtype=np.uint64))
    _, group, sizes = np.unique(settings, return_inverse=True, return_counts=True)
    if len(sizes) == 1:
        raise InputError("Every row has the same inputs and context. Give rows in which they vary.")
    if len(sizes) < _FEW_SETTINGS and len(np.unique(_digest(rows.targets, settings))) >= 1.5 * len(sizes):
        # A few settings measured again and again: each repeat is news, and no setting can be spared.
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


def held_out_rows(X: Any, y: Any, context: Any = None, *, validation: Any = None, seed: int = 0) -> Mask:
    """True for each given row that `fit`, with the same arguments, holds out. Rows with gaps are False.

    >>> x = np.arange(40.0)
    >>> int(held_out_rows(x, x**2).sum())
    8
    """
    rows = read_rows(X, y, context)
    held = np.zeros_like(rows.used)
    held[rows.used] = split(rows, validation, as_count(seed, "seed", 0, MAX_SEED))
    return held
