"""Products with small matrices, where a call to BLAS would cost more than the sums.

A `matrix` is flat, row after row, and as wide as the vector that it meets. The products
are defined in plain NumPy, which serves for fractions, and compiled from loops over vector registers.
"""

from functools import partial

from cvxnn._compiled.jit import inline_subroutine
from cvxnn._compiled.simd import (
    WIDTH,
    item,
    load_first,
    magnitude,
    spread,
    store_first,
    totals,
)
from cvxnn._core.arrays import Array
from cvxnn.program.program import Indices


def _add_rows(out: Array, amounts: Array, picks: Indices, matrix: Array, absolute: bool) -> None:
    width = len(out)
    for j in range(0, width, 4 * WIDTH):
        left = width - j
        a, b = load_first(out, j, left), load_first(out, j + 8, left - 8)
        c, d = load_first(out, j + 16, left - 16), load_first(out, j + 24, left - 24)
        for k in range(len(picks)):
            amount, at = item(amounts, k), item(picks, k) * width + j
            p, q = load_first(matrix, at, left), load_first(matrix, at + 8, left - 8)
            r, s = load_first(matrix, at + 16, left - 16), load_first(matrix, at + 24, left - 24)
            if absolute:
                p, q, r, s = magnitude(p), magnitude(q), magnitude(r), magnitude(s)
            a, b, c, d = a + amount * p, b + amount * q, c + amount * r, d + amount * s
        store_first(out, j, left, a)
        store_first(out, j + 8, left - 8, b)
        store_first(out, j + 16, left - 16, c)
        store_first(out, j + 24, left - 24, d)


@partial(inline_subroutine, body=_add_rows)
def add_rows(out: Array, amounts: Array, picks: Indices, matrix: Array, absolute: bool) -> None:
    """Add the picked rows, or their absolute values, to `out`, each times its amount."""
    rows = matrix.reshape(-1, len(out))[picks]
    out += amounts[: len(picks)].dot(abs(rows) if absolute else rows)


def _dot_rows(out: Array, vector: Array, picks: Indices, matrix: Array) -> None:
    width, last = len(vector), len(picks) - 1
    for k in range(0, len(picks), 4):
        p, q, r = min(k + 1, last), min(k + 2, last), min(k + 3, last)
        at_k, at_p = item(picks, k) * width, item(picks, p) * width
        at_q, at_r = item(picks, q) * width, item(picks, r) * width
        a = b = c = d = spread(0.0)
        for j in range(0, width, WIDTH):
            part = load_first(vector, j, width - j)
            a = a + part * load_first(matrix, at_k + j, width - j)
            b = b + part * load_first(matrix, at_p + j, width - j)
            c = c + part * load_first(matrix, at_q + j, width - j)
            d = d + part * load_first(matrix, at_r + j, width - j)
        store_first(out, k, min(len(picks) - k, 4), totals(a, b, c, d))


@partial(inline_subroutine, body=_dot_rows)
def dot_rows(out: Array, vector: Array, picks: Indices, matrix: Array) -> None:
    """Set the start of `out` to each picked row times `vector`."""
    out[: len(picks)] = matrix.reshape(-1, len(vector))[picks].dot(vector)
