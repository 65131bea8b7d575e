"""Samples far from the rest, beside which the others would look like one point."""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError

MAX_REACH = 1e10
"""The farthest that a value may lie from its column's median, in typical distances."""
_NEAR = 1e4
"""Samples are pulled in only this far. Any nearer, and the far ones would look like one point instead."""


def pull_weights(X: Array, bias: bool) -> Array:
    """Weights of shape (n, 1) that pull far samples in before whitening; all 1 if there are none."""
    count, columns = X.shape
    middle = np.partition(X, count // 2, axis=0)[count // 2] * bias
    distances = np.abs(X - middle)
    ordered = np.sort(distances, axis=0)
    # Ties with the median say nothing of the spread; nor do near ties, such as sin(π) beside 0 and 1.
    ties = (ordered <= 4e-15 * np.maximum(np.abs(middle), np.minimum(ordered[-1], 1e3))).sum(axis=0)
    typical = ordered[(ties + count - 1) // 2, np.arange(columns)]
    typical[ties == count] = np.inf
    if (ordered[-1] <= _NEAR * typical).all():
        return np.ones((count, 1))
    reach = distances / typical
    if reach.max() > MAX_REACH:
        row, column = np.unravel_index(reach.argmax(), reach.shape)
        raise InputError(
            f"X[{row}, {column}] is {X[row, column]:g}, but half of that column lies within "
            f"{typical[column]:.3g} of {middle[column] + 0:g}. Past {MAX_REACH:g} times that distance, "
            "rounding hides the other samples. Drop the row if it marks a missing value; otherwise take "
            "logarithms, or round the column to the digits that were measured."
        )
    for column in np.flatnonzero(reach.max(axis=0) > _NEAR):
        far = np.unique(X[reach[:, column] > _NEAR, column]) - middle[column]
        gaps = np.diff(far) / np.abs(far[1:])
        if 2 * np.count_nonzero(gaps < 1 / _NEAR) >= max(len(gaps), 1):
            reach[:, column] = 0.0  # levels with jitter: the far ones are as tight as the median's
    return _NEAR / np.maximum(reach.max(axis=1, keepdims=True), _NEAR)
