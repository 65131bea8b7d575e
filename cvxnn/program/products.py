"""Products with small matrices, where a call to BLAS would cost more than the sums.

A `matrix` is flat, row after row, and as wide as the vector that it meets. The two products that the checker
uses are defined in plain NumPy, which serves for fractions, and compiled from loops over vector registers.
"""

from functools import partial

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine, subroutine
from cvxnn._compiled.simd import (
    IN_ONE_REGISTER,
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

THIN = 128 if IN_ONE_REGISTER else 12
"""Rows, up to which `add_thin_product` beats BLAS."""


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


@lean_subroutine
def add_thin_product(out: Array, a: Array, b: Array, rows: int) -> None:
    """`out += a b` for an `a` of a few rows, four rows by sixteen columns at a time."""
    inner, width = len(a) // rows, len(out) // rows
    for i in range(0, rows, 4):
        p, q, r = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
        for j in range(0, width, 2 * WIDTH):
            left = width - j
            i0, i1 = load_first(out, i * width + j, left), load_first(out, i * width + j + 8, left - 8)
            p0, p1 = load_first(out, p * width + j, left), load_first(out, p * width + j + 8, left - 8)
            q0, q1 = load_first(out, q * width + j, left), load_first(out, q * width + j + 8, left - 8)
            r0, r1 = load_first(out, r * width + j, left), load_first(out, r * width + j + 8, left - 8)
            for k in range(inner):
                low, high = load_first(b, k * width + j, left), load_first(b, k * width + j + 8, left - 8)
                s, t = item(a, i * inner + k), item(a, p * inner + k)
                u, v = item(a, q * inner + k), item(a, r * inner + k)
                i0, i1, p0, p1 = i0 + s * low, i1 + s * high, p0 + t * low, p1 + t * high
                q0, q1, r0, r1 = q0 + u * low, q1 + u * high, r0 + v * low, r1 + v * high
            for row, first, second in ((i, i0, i1), (p, p0, p1), (q, q0, q1), (r, r0, r1)):
                store_first(out, row * width + j, left, first)
                store_first(out, row * width + j + 8, left - 8, second)


@partial(subroutine, _nrt=True)
def blas_product(out: Array, a: Array, b: Array, rows: int, transposed: bool) -> None:
    """`out = a b`, or `a bᵀ`. numba offers BLAS only to code that may make arrays."""
    inner, width = len(a) // rows, len(out) // rows
    if transposed:
        np.dot(a.reshape((rows, inner)), b.reshape((width, inner)).T, out.reshape((rows, width)))
    else:
        np.dot(a.reshape((rows, inner)), b.reshape((inner, width)), out.reshape((rows, width)))


@inline_subroutine
def scale_columns(out: Array, matrix: Array, factors: Array, rows: int) -> None:
    """`out = matrix diag(factors)`."""
    width = len(factors)
    for j in range(0, width, WIDTH):
        part = load_first(factors, j, width - j)
        for i in range(rows):
            store_first(out, i * width + j, width - j, part * load_first(matrix, i * width + j, width - j))
