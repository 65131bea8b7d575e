"""The checker's arithmetic: every lower bound comes from here, whichever solver proposed the multipliers.

A sum of squares in n unknowns is kept as a *factor*, an (n + 1, n + 1) array F that stands for

    F[n, n] + Σ_k F[k, k] (F[k, n] - θ[k] - Σ_{k<l<n} F[k, l] θ[l])².

That is q(θ) = ρ + (b - Uθ)ᵀ D (b - Uθ), with U unit upper triangular and D diagonal (Gentleman, "Least
squares computations by Givens transformations without square roots", 1973). A zero in D marks a direction
that no sample constrains.

The cone bound. For the cone Cθ ≥ 0 and any multipliers λ ≥ 0, weak duality gives

    min q(θ) over the cone  ≥  min q(θ) - 2λᵀCθ over all θ  =  ρ - Σ_k g[k] (2 b[k] + g[k] / D[k]),

where Uᵀg = Cᵀλ, and g[k] must vanish wherever D[k] does. The best λ attains equality, as the problem is a
convex quadratic program (Boyd and Vandenberghe, "Convex Optimization", sections 5.1 and 5.2).
"""

from typing import NamedTuple, cast

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array
from cvxnn.landscape.problem import Indices, Samples

ZERO = cast(int, np.int64(0))
"""Pass this to subroutines: for a literal 0, numba compiles them a second time."""


@by_reference
class Cuts(NamedTuple):
    """Halfspaces normals[k]·w[owners[k]] ≥ 0."""

    normals: Array
    owners: Indices


@by_reference
class Multipliers(NamedTuple):
    """Storage for sparse multipliers: values[p] belongs to cut number cuts[p]."""

    cuts: Indices
    values: Array
    scratch: Array


def empty_multipliers(size: int) -> Multipliers:
    """Storage for the multipliers of a problem in `size` unknowns."""
    return Multipliers(np.zeros(size + 1, np.int64), np.zeros(size + 1), np.zeros(size + 1))


@lean_subroutine
def absorb(factor: Array, row: Array, weight: float, tolerance: float) -> None:
    """Add weight·(row[n] - row[:n]·θ)² by Givens rotations without square roots. Destroys `row`."""
    n = len(row) - 1
    noise = 0.0
    for k in range(n):
        noise += row[k] * row[k]
    noise *= weight * tolerance * tolerance
    for k in range(n):
        entry = row[k]
        added = weight * entry * entry
        if added == 0.0 or (factor[k, k] == 0.0 and added <= noise):
            continue
        pivot = factor[k, k] + added
        keep, take = factor[k, k] / pivot, weight * entry / pivot
        factor[k, k] = pivot
        weight *= keep
        for column in range(np.uint64(k + 1), np.uint64(n + 1)):
            old = row[column]
            row[column] = old - entry * factor[k, column]
            factor[k, column] = keep * factor[k, column] + take * old
    factor[n, n] += weight * row[n] * row[n]


@lean_subroutine
def absorb_sample(factor: Array, row: Array, samples: Samples, signs: Array, i: int, pattern: int) -> None:
    """Add the squared error of sample `i`, given the neurons (bits of `pattern`) that it activates."""
    rank, n = samples.rows.shape[1], len(row) - 1
    row[n - 1] = 1.0  # the output bias, unless a neuron's weight takes the place
    for j in range(len(signs)):
        sign = signs[j] * (pattern >> j & 1)
        for k in range(rank):
            row[j * rank + k] = sign * samples.rows[i, k]
    row[n] = samples.targets[i]
    absorb(factor, row, samples.counts[i], samples.tolerance)


@lean_subroutine
def checked_bound(factor: Array, cuts: Cuts, multipliers: Multipliers, count: int, tolerance: float) -> float:
    """The cone bound. `slope` starts as Cᵀλ, and forward substitution turns it into g.

    Multipliers that are negative, or leave a slope along an unconstrained direction, are ignored.
    """
    n, rank, slope = len(factor) - 1, cuts.normals.shape[1], multipliers.scratch
    for k in range(n):
        slope[k] = 0.0
    total = 1.0
    for p in range(count):
        cut, value = multipliers.cuts[p], multipliers.values[p]
        if not value >= 0.0:
            return factor[n, n]
        total += value
        for k in range(rank):
            slope[cuts.owners[cut] * rank + k] += value * cuts.normals[cut, k]
    gain = 0.0
    for k in range(n):
        entry = slope[k]
        if factor[k, k] > 0.0:
            gain -= entry * (2.0 * factor[k, n] + entry / factor[k, k])
            for column in range(np.uint64(k + 1), np.uint64(n)):
                slope[column] -= entry * factor[k, column]
        elif not abs(entry) <= tolerance * min(total, 1e4):
            return factor[n, n]
    return factor[n, n] + gain if 0.0 < gain < np.inf else factor[n, n]


@lean_subroutine
def checked_reach(direction: Array, sign: float, cuts: Cuts, multipliers: Multipliers, count: int) -> float:
    """An upper bound on v·w, with v = sign·direction, over the unit vectors w of one neuron's cone.

    There v·w ≤ (v + Cᵀλ)·w ≤ ‖v + Cᵀλ‖.
    """
    total = 0.0
    for k in range(len(direction)):
        entry = sign * direction[k]
        for p in range(count):
            entry += max(multipliers.values[p], 0.0) * cuts.normals[multipliers.cuts[p], k]
        total += entry * entry
    return np.sqrt(total)


@lean_subroutine
def excludes(
    normal: Array, sign: float, cuts: Cuts, multipliers: Multipliers, count: int, tolerance: float
) -> bool:
    """Whether the multipliers show that no w in one neuron's cone has sign·normal·w > 0."""
    total = 1.0
    for p in range(count):
        total += abs(multipliers.values[p])
    return checked_reach(normal, sign, cuts, multipliers, count) <= tolerance * min(total, 1e4)
