"""Smooth units in the passes. A convex σ lies above its tangents: for λ ≥ 0 and any ν in λ's range of slopes,

    λ σ(p) ≥ ν p − λ σ*(ν / λ),        where σ*(s) = sup (s p − σ(p)) is the conjugate.

So such a unit takes a multiplier ν as a ReLU does, and adds a constant that a ReLU lacks.
"""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._core.arrays import Array
from cvxnn.model.curves import RELU, SOFTPLUS, SQUARE, curve_slope, curve_value
from cvxnn.program.program import Indices

lean_subroutine(curve_value)
lean_subroutine(curve_slope)


@lean_subroutine
def conjugate(curve: int, s: float) -> float:
    """σ*(s), for s ≥ 0, and s ≤ 1 unless σ is the square."""
    if curve == SQUARE:
        return s * s / 4
    entropy = s * np.log(s) if s > 0 else 0.0
    if curve == SOFTPLUS:
        return entropy + ((1 - s) * np.log1p(-s) if s < 1 else 0.0)
    return entropy - s


@lean_subroutine
def apply_curves(curves: Indices, sums: Array, values: Array) -> None:
    """Set the values of a layer's smooth units."""
    for j in range(len(curves)):
        if curves[j] != RELU:
            values[j] = curve_value(curves[j], sums[j])


@lean_subroutine
def take_tangents(curves: Indices, sums: Array, weights: Array, wanted: Array, chosen: Array) -> float:
    """For a layer's smooth units, whose λ are `weights`: put each wanted ν, clipped into its range, in
    `chosen`, and return Σ λ σ*(ν / λ). An infinite ν stands for the tangent at `sums`."""
    total: float = 0
    for j in range(len(curves)):
        if curves[j] != RELU:
            chosen[j] = 0 * weights[j]
            if weights[j] > 0 and wanted[j] > 0:
                dual = wanted[j] if wanted[j] < np.inf else weights[j] * curve_slope(curves[j], sums[j])
                chosen[j] = dual if curves[j] == SQUARE else min(dual, weights[j])
                total += weights[j] * conjugate(curves[j], chosen[j] / weights[j])
    return total
