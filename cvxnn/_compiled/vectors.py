"""Loops over short vectors, for kernels that make no arrays. Each runs over its first argument's length."""

from functools import partial

from cvxnn._compiled.jit import inline_subroutine
from cvxnn._compiled.simd import WIDTH, load_first, spread, store_first, total
from cvxnn._core.arrays import Array


def _dot(a: Array, b: Array) -> float:
    sums = spread(0.0)
    for i in range(0, len(a), WIDTH):
        sums = sums + load_first(a, i, len(a) - i) * load_first(b, i, len(a) - i)
    return total(sums)


@partial(inline_subroutine, body=_dot)
def dot(a: Array, b: Array) -> float:
    return a.dot(b[: len(a)])


def _add_multiple(target: Array, factor: float, source: Array) -> None:
    for i in range(0, len(target), WIDTH):
        left = len(target) - i
        store_first(target, i, left, load_first(target, i, left) + factor * load_first(source, i, left))


@partial(inline_subroutine, body=_add_multiple)
def add_multiple(target: Array, factor: float, source: Array) -> None:
    target += factor * source[: len(target)]


def _copy(target: Array, source: Array) -> None:
    for i in range(0, len(target), WIDTH):
        store_first(target, i, len(target) - i, load_first(source, i, len(target) - i))


@partial(inline_subroutine, body=_copy)
def copy(target: Array, source: Array) -> None:
    target[:] = source[: len(target)]


def _clear(target: Array) -> None:
    for i in range(len(target)):
        target[i] = 0


@partial(inline_subroutine, body=_clear)
def clear(target: Array) -> None:
    target[:] = 0
