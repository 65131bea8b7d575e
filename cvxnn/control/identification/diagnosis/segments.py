"""A signal cut into straight segments, by optimal partitioning (Jackson et al., 2005)."""

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_kernel
from cvxnn._core.arrays import Array

HELD, RAMP, RULED = range(3)
"""A segment is a constant or a line, or is a line once a rule's share is taken out."""


@lean_kernel
def partition(
    signal: Array, rest: Array, price: float, firsts: NDArray[np.int64], kinds: NDArray[np.int64], best: Array
) -> None:
    """Write each row's segment, as its first row and its kind. `rest` is the signal less the rule's share.

    For the segment from i to k, with n rows, values v and times t from its middle, the squares that are left
    are

        Σ v² − (Σ v)² / n,    and for a line less (Σ t v)² / Σ t²,    where Σ t² = n (n² − 1) / 12.

    Its cost adds `price` for each parameter, its start included, and best[k + 1] = min over i of best[i] +
    cost.
    """
    best[0] = 0.0
    for k in range(len(signal)):
        best[k + 1] = np.inf
        total = moment = squares = rest_total = rest_moment = rest_squares = 0.0
        for i in range(k, -1, -1):
            n, v, w = k - i + 1.0, signal[i], rest[i]
            total, moment, squares = total + v, moment + (k - i) * v, squares + v * v
            rest_total, rest_moment, rest_squares = (
                rest_total + w,
                rest_moment + (k - i) * w,
                rest_squares + w * w,
            )
            middle, share, leverage = (n - 1) / 2, 1 / n, 12 / (n * (n * n - 1) + 1e-9)
            held = squares - total * total * share
            ramp = held - (moment - middle * total) ** 2 * leverage + price
            ruled = (
                rest_squares
                - rest_total * rest_total * share
                - (rest_moment - middle * rest_total) ** 2 * leverage
                + price
            )
            cost = best[i] + 2 * price + min(held, ramp, ruled)
            if cost < best[k + 1]:
                best[k + 1], firsts[k] = cost, i
                kinds[k] = HELD if held <= min(ramp, ruled) else RAMP if ramp <= ruled else RULED
    first, kind = len(signal), HELD
    for k in range(len(signal) - 1, -1, -1):
        if k < first:
            first, kind = firsts[k], kinds[k]
        firsts[k], kinds[k] = first, kind


def detrended(columns: Array, firsts: NDArray[np.int64], kinds: NDArray[np.int64]) -> Array:
    """The columns less their own constant or line within each segment."""
    starts, owners, counts = np.unique(firsts, return_inverse=True, return_counts=True)
    times = (np.arange(len(firsts)) - firsts - (counts[owners] - 1) / 2) * (kinds != HELD)
    for basis in (np.ones((len(firsts), 1)), times[:, None]):
        weights = np.add.reduceat(basis * columns, starts) / (np.add.reduceat(basis**2, starts) + 1e-12)
        columns = columns - basis * weights[owners]
    return columns
