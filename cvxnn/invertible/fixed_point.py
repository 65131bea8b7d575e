"""Solving `x + g(x) = y` for a contraction `g`, by fixed-point iteration with Anderson acceleration.

The caller evaluates `g` on its own device. The bookkeeping between evaluations is one compiled pass on
the host, since as some thirty small tensor operations it would cost more than `g` does.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import kernel

Rows: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.int64]

_PATIENCE = 4  # evaluations without a gain, after which only rounding is left
_RIDGE = 1e-5  # keeps two nearly parallel changes from blowing rounding up


class FixedPoint(NamedTuple):
    x: Rows  # `y − g` at the best point found
    residual: Rows  # its distance from that point, for each row
    evaluations: int


def solve_fixed_point(
    branch: Callable[[Rows, Indices], Rows], y: Rows, lipschitz: float, goal: Rows, max_iterations: int
) -> FixedPoint:
    """Iterate on each row of `y` until its residual is within `goal` or stops falling.

    `branch(x, rows)` gives `g` for the rows that are still running. Each row is extrapolated from its own
    last three iterates. If that gains less than the factor `lipschitz`, which a plain step is sure of, a
    plain step from the best point follows: at worst, convergence takes twice the plain iteration's steps.
    """
    n, size = y.shape
    x, best, history = y.copy(), y.copy(), np.zeros((n, 4, size), y.dtype)
    rows, stale, plain = np.arange(n), np.zeros(n, np.int64), np.ones(n, np.bool_)
    least, goal = np.full(n, np.inf), np.square(goal, dtype=np.float64)
    count = 0
    while n and count < max_iterations:
        g = branch(x[:n], rows[:n])
        n = _advance(g, y, x, rows, best, least, history, stale, plain, goal, lipschitz, count)
        count += 1
    return FixedPoint(best, np.sqrt(least).astype(y.dtype), count)


@kernel
def _advance(
    g: Rows,
    y: Rows,
    x: Rows,
    rows: Indices,
    best: Rows,
    least: Rows,
    history: Rows,
    stale: Indices,
    plain: NDArray[np.bool_],
    goal: Rows,
    lipschitz: float,
    count: int,
) -> int:
    """Take one step. The rows that go on are packed to the front of `x` and `rows`; returns how many.

    `history` holds each row's last value `y − g` and last residual, then the latest change in each.
    """
    real, size, kept = y.dtype.type, y.shape[1], 0
    for j in range(len(g)):
        row = rows[j]
        # Inner products of the residual r, its change c, and its change before that, o.
        rr = cc = oo = co = cr = ro = real(0)
        for i in range(size):
            r = y[row, i] - g[j, i] - x[j, i]
            c, o = r - history[row, 1, i], history[row, 3, i]
            rr, cc, oo, co, cr, ro = rr + r * r, cc + c * c, oo + o * o, co + c * o, cr + c * r, ro + r * o
        fall_back = not (plain[row] or rr <= least[row] * lipschitz**2)
        stale[row] += 1
        if rr < least[row]:
            least[row], stale[row] = rr, 0
            for i in range(size):
                best[row, i] = y[row, i] - g[j, i]
        if least[row] <= goal[row] or stale[row] >= _PATIENCE:
            continue

        # The weights of the two changes that leave the shortest residual.
        new = old = real(0)
        determinant = np.float64(cc) * oo * (1 + _RIDGE) - np.float64(co) * co
        if count > 1 and size > 1 and determinant > 0:
            old = real((np.float64(ro) * cc - np.float64(cr) * co) / determinant)
        if count > 0 and cc > 0:
            new = (cr - old * co) / cc
        for i in range(size):
            value = y[row, i] - g[j, i]
            r = value - x[j, i]
            move = value - history[row, 0, i]
            x[j, i] = value - new * move - old * history[row, 2, i]
            history[row, 2, i], history[row, 3, i] = move, r - history[row, 1, i]
            history[row, 0, i], history[row, 1, i] = value, r
        if fall_back:
            for i in range(size):
                x[kept, i] = best[row, i]
        elif kept < j:
            for i in range(size):
                x[kept, i] = x[j, i]
        plain[row], rows[kept] = fall_back or count == 0, row
        kept += 1
    return kept
