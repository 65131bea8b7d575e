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
