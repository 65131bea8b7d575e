"""Checks on what users give to the clustering functions."""

import math
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvxnn._core.arrays import Array, as_array, as_matrix
from cvxnn._core.errors import InputError

RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None

MAX_CLUSTERS, MAX_GAMMAS, MAX_MEMBERSHIPS = 10_000, 1_000, 50_000_000
# Within these sizes no weighted sum of squared distances can overflow.
_LARGEST_VALUE, _LARGEST_WEIGHT, _LARGEST_GAMMA = 1e100, 1e50, 1e220


def as_amount(value: Any, label: str, most: float) -> float:
    """A number from zero to `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise InputError(f"{label} must be a number from 0 to {most:g}; got {value!r}.")
    return float(value)


def as_gamma(gamma: Any) -> float:
    """The weight of the penalty."""
    return as_amount(gamma, "gamma", _LARGEST_GAMMA)


def check_memberships(rows: int, clusters: int) -> None:
    """Refuse more than a gradient method can store. `rows` counts those of all its simultaneous starts."""
    if rows * clusters > MAX_MEMBERSHIPS:
        raise InputError(
            f"Gradient descent stores all {rows:,} × {clusters:,} memberships; its limit is "
            f"{MAX_MEMBERSHIPS:,}. Use the closed form, which stores none, or give fewer rows or starts."
        )


def check_values(X: NDArray[Any], label: str = "X", *, fitting: bool = False) -> None:
    """Refuse NaN, and sizes whose squares leave the range of float64. Makes no copy of good data."""
    largest = max(abs(float(X.min())), abs(float(X.max())))
    if not math.isfinite(largest):
        row, column = np.argwhere(~np.isfinite(X))[0]
        found = "NaN" if np.isnan(X[row, column]) else "infinity"
        raise InputError(
            f"{label} holds {found} at row {row}, column {column} (counting from 0). "
            "Drop such rows or fill them in."
        )
    if largest > _LARGEST_VALUE or (fitting and 0 < largest < 1 / _LARGEST_VALUE):
        raise InputError(
            f"The largest value in {label} has size {largest:.3g}, and squared distances need it between "
            f"{1 / _LARGEST_VALUE:g} and {_LARGEST_VALUE:g}. Change the units."
        )


def as_rows(data: ArrayLike, label: str, columns: int | None = None) -> Array:
    """At least one row of usable numbers, shape (n, columns)."""
    rows = as_matrix(data, label)
    if not rows.size or columns not in (None, rows.shape[1]):
        raise InputError(f"{label} has shape {rows.shape}. Give rows of {columns or 'one or more'} numbers.")
    check_values(rows, label)
    return np.require(rows, requirements=["C", "W"])


def as_weights(sample_weight: ArrayLike | None, rows: int) -> Array | None:
    """One non-negative weight a row, or None for equal weights of 1."""
    if sample_weight is None:
        return None
    weights = as_array(sample_weight, "sample_weight")
    if not weights.ndim:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}. Give one weight for each of {rows} rows.")
    if weights.min() < 0:
        raise InputError(
            f"The weight of row {weights.argmin()} (counting from 0) is negative. Give 0 or more."
        )
    if not weights.any():
        raise InputError("The sample weights are all zero. Give at least one row a positive weight.")
    if not 1 / _LARGEST_WEIGHT <= weights.max() <= _LARGEST_WEIGHT:
        raise InputError(f"The largest weight is {weights.max():.3g}. Rescale the weights to be nearer to 1.")
    return weights
