"""Choosing the rows that a fit holds out, and telling whether rows are a time series."""

import reprlib
from numbers import Real
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError

Indices: TypeAlias = NDArray[np.intp]

_LEAST_HELD_OUT = 3


def hold_out(
    groups: Indices,
    used: Mask,
    validation: float | ArrayLike,
    seed: int,
    *,
    least_training: int,
    strata: Array | None = None,
    most: int | None = None,
    later: bool = False,
) -> Mask:
    """Which of the complete rows to hold out.

    Args:
        groups: For each complete row, its number from `row_groups`. A group stays on one side.
        used: Which of the given rows are complete.
        validation: A share of the rows, or True or False for each given row.
        least_training: How many rows the user's own choice must leave.
        strata: A value for each row. The draw is spread evenly over its range.
        most: A cap on the rows that a share holds out.
        later: Whether a share is the last rows, and not a draw.
    """
    if not isinstance(validation, Real):
        return _chosen(np.asarray(validation), used, least_training)
    if not 0 < float(validation) <= 0.5:
        raise InputError(f"validation, the share of rows held out, must be in (0, 0.5]; got {validation!r}.")
    quota, sizes = min(float(validation) * len(groups), most or np.inf), np.bincount(groups)
    if later:
        return np.arange(len(groups)) >= len(groups) - max(_LEAST_HELD_OUT, round(quota))
    # A group that fills much of the log, such as an idle plant, would crowd out all the others.
    order = np.flatnonzero(sizes <= max(quota / 2, np.median(sizes)))
    count = min(max(_LEAST_HELD_OUT, round(quota / sizes[order].mean())), len(order), len(sizes) // 2)
    random = np.random.default_rng(seed)
    order = random.permutation(order)
    if strata is not None:
        order = order[np.argsort((np.bincount(groups, strata) / sizes)[order], kind="stable")]
    edges = np.arange(count + 1) * len(order) // count
    held = np.zeros(len(sizes), dtype=bool)
    held[order[random.integers(edges[:-1], edges[1:])]] = True
    return held[groups]


def _chosen(mask: Mask, used: Mask, least_training: int) -> Mask:
    if mask.dtype != bool or mask.shape != used.shape:
        raise InputError(
            f"validation must be a share of the rows, such as 0.1, or True or False for each of the "
            f"{len(used):,} rows; got {reprlib.repr(mask.tolist())}."
        )
    held = mask[used]
    if not held.any() or (~held).sum() < least_training:
        raise InputError(
            f"validation holds out {held.sum():,} of {len(held):,} complete rows. "
            f"It must hold out a row at least, and leave {least_training} to train on."
        )
    return held


def row_groups(*tables: Array) -> Indices:
    """A number from 0 up for each row, shared by its copies: memorising them must not pass for a good fit."""
    digest = np.zeros(len(tables[0]), dtype=np.uint64)  # a hash is far cheaper to sort than the rows
    for column in (column for table in tables for column in table.T):
        digest ^= (column + 0.0).view(np.uint64)  # adding 0.0 turns −0.0 into 0.0
        for shift in (32, 29):
            digest ^= digest >> np.uint64(shift)
            digest *= np.uint64(0x9E3779B97F4A7C15)
    return np.unique(digest, return_inverse=True)[1]


def likeness(table: Array) -> Array:
    """Each column's correlation with its next row."""
    centred = table - table.mean(axis=0)
    return (centred[1:] * centred[:-1]).sum(axis=0) / np.maximum(np.square(centred).sum(axis=0), 1e-100)


def correlation_time(values: Array) -> float:
    """How many neighbouring values tell only as much as one independent value would: one plus twice the sum
    of the autocorrelations, up to the first that chance could explain."""
    count = len(values)
    covariances = np.fft.irfft(abs(np.fft.rfft(values - values.mean(), 2 * count)) ** 2)[:count]
    if covariances[0] <= 0:
        return 1.0
    correlations = covariances[1:] / covariances[0]
    return float(1 + 2 * correlations[: np.argmax(correlations < 2 / np.sqrt(count))].sum())
