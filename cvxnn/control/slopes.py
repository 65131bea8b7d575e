"""A network with each ReLU replaced by a line: its tangents, and its chords over a box."""

from collections.abc import Callable

import numpy as np

from cvxnn.arrays import Array
from cvxnn.model import ConvexModel

# Chords are raised by this share of their ends, which is far more than rounding can lower them.
_PAD = 1e-12


def _straighten(
    model: ConvexModel, tuning: Array, line: Callable[[int, Array, Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """The outputs as `matrix u + offset`. `line` gives a layer's slopes and lifts from its p in that form."""
    matrix, offset = np.zeros((0, model.n_inputs)), np.zeros(0)
    for k, (scale, gate, bias) in enumerate(model.tuning_slices):
        own = model.input_weights[k] * tuning[scale]
        shift = tuning[bias] - own @ model.input_center
        if k:
            slopes, lifts = line(k - 1, matrix, offset)
            hidden = model.hidden_weights[k - 1]
            own += hidden @ ((tuning[gate] * slopes)[:, None] * matrix)
            shift += hidden @ (tuning[gate] * (slopes * offset + lifts))
        matrix, offset = own, shift
    return matrix, offset


def tangent(model: ConvexModel, tuning: Array, point: Array) -> tuple[Array, Array]:
    """The affine piece that holds at `point`: below each convex output everywhere, above each concave one."""
    return _straighten(
        model, tuning, lambda _, matrix, offset: (np.where(matrix @ point + offset > 0, 1, model.leak), 0 * offset)
    )


def chord(model: ConvexModel, tuning: Array, ranges: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """An affine map above each convex output and below each concave one, while each layer's p keeps its range."""

    def line(k: int, _matrix: Array, _offset: Array) -> tuple[Array, Array]:
        low, high = ranges[k]
        ends = np.maximum(low, model.leak * low), np.maximum(high, model.leak * high)
        slopes = np.where(low >= 0, 1, model.leak)
        both = (low < 0) & (high > 0)
        slopes = np.where(both, (ends[1] - ends[0]) / np.where(both, high - low, 1), slopes)
        return slopes, np.maximum(ends[0] - slopes * low, ends[1] - slopes * high) + _PAD * (abs(low) + abs(high))

    return _straighten(model, tuning, line)
