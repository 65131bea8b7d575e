"""Dense linear algebra for Newton's equations, eight rows at a time. At these sizes it beats BLAS, which has
no product with weights, and LAPACK, which refuses a matrix that rounding has left singular.

Matrices are flat, and their rows are `stride` apart. A stride is a whole number of vector registers.
"""

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.simd import WIDTH, item, load, load_first, span, spread, store, total
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array


def stride_for(columns: int) -> int:
    """Not a multiple of 64, since such rows compete for the same lines of the processor's cache."""
    registers = -(-max(columns, 1) // WIDTH)
    return WIDTH * (registers + (registers % 8 == 0))


@inline_subroutine
def pack(panel: Array, matrix: Array, stride: int, columns: int, factors: Array) -> None:
    """`panel[k] = factors[k] matrix[k, :columns]`, for up to eight columns. Here any stride serves."""
    for k in range(len(factors)):
        store(panel, k * WIDTH, item(factors, k) * load_first(matrix, k * stride, columns))


@lean_subroutine
def add_product(
    out: Array, out_stride: int, rows: int, columns: int, panel: Array, matrix: Array, stride: int
) -> None:
    """`out[:rows, :columns] += panelᵀ matrix`, for up to eight rows. Four of them stay in registers."""
    for j in range(0, columns, WIDTH):
        for i in range(0, min(rows, WIDTH), 4):
            a = b = c = d = spread(0.0)
            at = j
            for k in range(i, len(panel), WIDTH):
                part = load(matrix, at)
                a, b = a + item(panel, k) * part, b + item(panel, k + 1) * part
                c, d = c + item(panel, k + 2) * part, d + item(panel, k + 3) * part
                at += stride
            _add_row(out, i * out_stride + j, a, True)
            _add_row(out, (i + 1) * out_stride + j, b, i + 1 < rows)
            _add_row(out, (i + 2) * out_stride + j, c, i + 2 < rows)
            _add_row(out, (i + 3) * out_stride + j, d, i + 3 < rows)


@inline_subroutine
def _add_row(out: Array, at: int, lanes: Array, wanted: bool) -> None:
    if wanted:
        store(out, at, load(out, at) + lanes)


@lean_subroutine
def cholesky(upper: Array, stride: int, diagonal: Array, matrix: Array, weights: Array, panel: Array) -> None:
    """Factorise  S = diag(diagonal) + matrixᵀ diag(weights) matrix  as  (P + U)ᵀ P⁻¹ (P + U).

    The strictly upper triangle U goes to `upper`, and −1 over each pivot in P to `diagonal`:

        (P + U)[i] = S[i] − Σ_{k<i} U[k, i] U[k] / P[k]
    """
    size, count = len(diagonal), len(weights)
    for first in range(0, size, WIDTH):
        rows, columns, block = min(size - first, WIDTH), size - first, upper[first * stride + first :]
        for i in range(rows):
            clear(span(block, i * stride, stride - first))
        pack(panel, matrix[first:], stride, rows, weights)
        add_product(block, stride, rows, columns, span(panel, 0, count * WIDTH), matrix[first:], stride)
        for i in range(rows):
            diagonal[first + i] += block[i * stride + i]
            block[i * stride + i] = diagonal[first + i]
        pack(panel, upper[first:], stride, rows, span(diagonal, 0, first))
        add_product(block, stride, rows, columns, span(panel, 0, first * WIDTH), upper[first:], stride)
        for i in range(rows):
            # A pivot that is lost in rounding marks a flat direction: do not move along it.
            pivot = block[i * stride + i]
            diagonal[first + i] = inverse = -1 / pivot if pivot > 1e-15 * diagonal[first + i] else 0.0
            for j in range(i + 1):
                block[i * stride + j] = 0.0
            for later in range(i + 1, rows):
                factor = inverse * item(block, i * stride + later)
                for j in range(0, columns, WIDTH):
                    _add_row(block, later * stride + j, factor * load(block, i * stride + j), True)


@lean_subroutine
def descend(upper: Array, stride: int, inverses: Array, vector: Array) -> None:
    """After `cholesky`, turn `vector` into −S⁻¹ vector. It is a stride long, and ends in zeros."""
    size = len(inverses)
    for i in range(size):
        factor = item(vector, i) * item(inverses, i)
        for j in range(i & -WIDTH, size, WIDTH):
            _add_row(vector, j, factor * load(upper, i * stride + j), True)
    for i in range(size - 1, -1, -1):
        sums = spread(0.0)
        for j in range(i & -WIDTH, size, WIDTH):
            sums = sums + load(upper, i * stride + j) * load(vector, j)
        vector[np.uint64(i)] = (item(vector, i) + total(sums)) * item(inverses, i)
