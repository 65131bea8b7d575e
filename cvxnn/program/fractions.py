"""Arrays of floats as exact fractions, and back."""

import math
import sys
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn.model import ContextPath, ConvexModel

EXACT_SPLIT = 40
"""Inputs, up to which fractions quickly split a quadratic cost."""


def as_fractions(array: NDArray[Any]) -> NDArray[Any]:
    """The same numbers as fractions. Infinities, and arrays of indices, stay as they are."""
    convert = np.frompyfunc(
        lambda x: x if isinstance(x, float) and not math.isfinite(x) else Fraction(x), 1, 1
    )
    return array if array.dtype.kind == "i" else convert(array)


def as_floats(array: NDArray[Any]) -> Array:
    """The nearest floats, or infinities past their range. Arrays of indices stay as they are."""
    if array.dtype != object:
        return array
    numbers = [x if abs(x) <= sys.float_info.max else math.inf if x > 0 else -math.inf for x in array.flat]
    return np.array(numbers, float).reshape(array.shape)


def split_exactly(matrix: NDArray[Any]) -> list[tuple[Fraction, NDArray[Any]]]:
    """Curvatures and directions of a quadratic form in fractions, by an LDLᵀ factorisation with pivoting. A
    matrix that is semidefinite only up to rounding gives some tiny negative curvatures."""
    rest, squares = (matrix + matrix.T) / 2, []
    units = np.where(rest.diagonal() != 0, abs(rest.diagonal()), 1)
    while (rest != 0).any():
        i = int(np.argmax(abs(rest.diagonal()) / units))
        if rest[i, i] == 0:
            i, j = np.argwhere(rest != 0)[0]
            rest[i, i] = abs(rest[i, j])
            squares.append((-rest[i, i], as_fractions(np.eye(len(rest))[i])))
        squares.append((rest[i, i], rest[i] / rest[i, i]))
        rest = rest - np.outer(rest[i], squares[-1][1])
    return squares


@lru_cache(maxsize=4)
def is_semidefinite(entries: bytes, size: int) -> bool:
    """Whether the float64 matrix with these bytes is so exactly."""
    matrix = as_fractions(np.frombuffer(entries).reshape(size, size))
    return all(curvature > 0 for curvature, _ in split_exactly(matrix))


def exact_tuning(model: ConvexModel, context: Array) -> Array:
    """`model.tuning` in fractions."""
    tuning, path = as_fractions(model.base_tuning), model.context_path
    if path is None:
        return tuning
    return as_fractions(np.maximum(exact_path(path)(context) + tuning, model.tuning_floor))


def exact_path(path: ContextPath) -> ContextPath:
    """The same path in fractions."""
    layers = (tuple(map(as_fractions, arrays)) for arrays in (path.weights, path.biases))
    return ContextPath(as_fractions(path.center), as_fractions(path.spread), *layers)
