"""Loops over short vectors, for kernels that make no arrays. Each runs over its first argument's length."""

from functools import partial

import numpy as np

from cvxnn.arrays import Array
from cvxnn.jit import lean_subroutine, subroutine


@lean_subroutine
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@lean_subroutine
def add_multiple(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@lean_subroutine
def copy(target: Array, source: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@lean_subroutine
def clear(target: Array) -> None:
    for i in range(len(target)):
        target[i] = 0


@partial(subroutine, _nrt=True)
def multiply(a: Array, b: Array, product: Array) -> None:
    """A matrix product by BLAS, which numba offers only to code that may make arrays."""
    np.dot(a, b, product)


@lean_subroutine
def add_thin_product(a: Array, b: Array, product: Array, spare: Array) -> None:
    """`product += a b` for an `a` of a few rows, where BLAS would spend its time repacking `b`."""
    rows, inner = a.shape
    whole = inner - inner % 4
    for i in range(0, rows, 2):
        paired = i + 1 < rows
        upper, lower = a[i], a[i + paired]
        first, second = product[i], product[i + 1] if paired else spare
        for k in range(0, whole, 4):
            p, q, r, s = upper[k], upper[k + 1], upper[k + 2], upper[k + 3]
            t, u, v, w = lower[k], lower[k + 1], lower[k + 2], lower[k + 3]
            row_p, row_q, row_r, row_s = b[k], b[k + 1], b[k + 2], b[k + 3]
            for j in range(b.shape[1]):
                e, f, g, h = row_p[j], row_q[j], row_r[j], row_s[j]
                first[j] += p * e + q * f + r * g + s * h
                second[j] += t * e + u * f + v * g + w * h
        for k in range(whole, inner):
            add_multiple(first, upper[k], b[k])
            add_multiple(second[: b.shape[1]], lower[k], b[k])
