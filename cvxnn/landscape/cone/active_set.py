"""Least squares over a polyhedral cone, by an active-set method on the dual.

In the notation of `bounds`, the best multipliers solve a non-negative least squares,

    minimise ‖t + Mλ‖² over λ ≥ 0,   with t = D^½ b (`target`) and M = D^-½ U⁻ᵀ Cᵀ (`columns`).

The bound is then ρ + ‖t‖² - ‖r‖² for the `residual` r = t + Mλ, and the minimiser is θ = U⁻¹ D^-½ r. Each
step adds the cut that θ breaks most, solves on the active cuts through M = QR (`basis`, `triangle`), and
drops those whose multipliers would turn negative (Lawson and Hanson, "Solving Least Squares Problems",
chapter 23). Where D[k] is zero, a proximal term stands in for it, and follows the answer until it no longer
pulls.

The bound rises with every step, so the method can stop as soon as a node is known to be too bad. It only
proposes multipliers: `bounds` judges them.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.bounds import ZERO, Cuts, Multipliers, empty_multipliers

ALL_NEURONS = ZERO - 1
_PROXIMAL_ROOT = 1e-7
"""Root of the weight that holds an unconstrained direction near its last value."""
_FLAT = 5e-11
"""A cut's slope along an unconstrained direction counts as zero below this, half the least tolerance.

Such a slope is rounding. Taken at its word, it would let the weights escape the cut by growing without end.
"""


@by_reference
class Workspace(NamedTuple):
    """The solver's arrays. Its answers are `theta` and `multipliers`."""

    theta: Array
    multipliers: Multipliers
    roots: Array
    target: Array
    residual: Array
    trial: Array
    columns: Array
    basis: Array
    triangle: Array
    distance: Array


def workspace(size: int, rank: int) -> Workspace:
    """Storage for `size` unknowns, `rank` to a neuron."""
    theta, roots, target, residual, trial = np.zeros((5, size))
    columns, basis, triangle = np.zeros((3, size + 1, size + 1))
    distance, multipliers = np.diag(np.append(np.ones(rank), 0.0)), empty_multipliers(size)
    return Workspace(theta, multipliers, roots, target, residual, trial, columns, basis, triangle, distance)


@lean_subroutine
def _extend(work: Workspace, n: int, p: int) -> bool:
    """Orthogonalise column p against the earlier ones and take it out of the residual, unless dependent."""
    basis, triangle = work.basis, work.triangle
    before = 0.0
    for k in range(n):
        basis[p, k] = work.columns[p, k]
        before += basis[p, k] * basis[p, k]
    for q in range(p):
        triangle[q, p] = 0.0
    length = before
    for _ in range(2):
        last, length = length, 0.0
        for q in range(p):
            overlap = 0.0
            for k in range(n):
                overlap += basis[q, k] * basis[p, k]
            triangle[q, p] += overlap
            for k in range(n):
                basis[p, k] -= overlap * basis[q, k]
        for k in range(n):
            length += basis[p, k] * basis[p, k]
        if length > 0.01 * last:
            break
    if length <= 1e-27 * before:
        return False
    triangle[p, p] = np.sqrt(length)
    inverse, overlap = 1.0 / triangle[p, p], 0.0
    for k in range(n):
        basis[p, k] *= inverse
        overlap += basis[p, k] * work.residual[k]
    for k in range(n):
        work.residual[k] -= overlap * basis[p, k]
    triangle[p, n] = -overlap
    return True


@lean_subroutine
def _restore_signs(work: Workspace, n: int, count: int) -> int:
    """Move to the best multipliers on the active cuts, dropping those that would turn negative."""
    chosen, values, trial = work.multipliers.cuts, work.multipliers.values, work.trial
    while True:
        step, leaving = 1.0, ZERO - 1
        for p in range(count - 1, -1, -1):
            entry = work.triangle[p, n]
            for q in range(p + 1, count):
                entry -= work.triangle[p, q] * trial[q]
            trial[p] = entry / work.triangle[p, p]
            if trial[p] < 0.0 and values[p] <= step * (values[p] - trial[p]):
                step, leaving = values[p] / (values[p] - trial[p]), p
        for p in range(count):
            values[p] = max(values[p] + step * (trial[p] - values[p]), 0.0)
        if leaving < 0:
            return count
        for k in range(n):
            work.residual[k] = work.target[k]
        for p in range(leaving):
            for k in range(n):
                work.residual[k] += work.triangle[p, n] * work.basis[p, k]
        kept = leaving
        for p in range(leaving + 1, count):
            chosen[kept], values[kept] = chosen[p], values[p]
            for k in range(n):
                work.columns[kept, k] = work.columns[p, k]
            kept += _extend(work, n, kept)
        count = kept


@lean_subroutine
def _most_violated(factor: Array, cuts: Cuts, total: int, only: int, count: int, work: Workspace) -> int:
    """Update `theta`. Returns the cut that it breaks most, or -1, and makes that cut column `count`."""
    n, rank, theta = len(factor) - 1, cuts.normals.shape[1], work.theta
    largest = 1e-3
    for k in range(n - 1, -1, -1):
        entry = work.residual[k] * work.roots[k]
        for column in range(np.uint64(k + 1), np.uint64(n)):
            entry -= factor[k, column] * theta[column]
        theta[k] = entry
        largest = max(largest, abs(entry))
    worst, entering = -1e-13 * largest, -1
    for cut in range(total):
        if only < 0 or cuts.owners[cut] == only:
            start, entry = np.uint64(cuts.owners[cut] * rank if only < 0 else 0), 0.0
            for k in range(rank):
                entry += cuts.normals[cut, k] * theta[start + np.uint64(k)]
            if entry < worst:
                worst, entering = entry, cut
    if entering < 0 or count == n:
        return -1
    first, new = cuts.owners[entering] * rank if only < 0 else 0, work.columns[count]
    for k in range(n):
        new[k] = cuts.normals[entering, k - first] if first <= k < first + rank else 0.0
    for k in range(first, n):
        entry = new[k] if factor[k, k] > 0.0 or abs(new[k]) > _FLAT else 0.0
        for column in range(np.uint64(k + 1), np.uint64(n)):
            new[column] -= entry * factor[k, column]
        new[k] = entry * work.roots[k]
    return entering


@lean_subroutine
def solve_cone(factor: Array, cuts: Cuts, total: int, only: int, enough: float, work: Workspace) -> int:
    """Minimise a factor's sum of squares under the first `total` cuts. Returns the number of multipliers.

    Stops early, with `theta` unfinished, once the cuts have raised the minimum by `enough`.
    Unless `only` is ALL_NEURONS, the unknowns are that neuron's weights, and others' cuts are skipped.
    """
    n, count = len(factor) - 1, ZERO
    for k in range(n):
        root = np.sqrt(factor[k, k]) if factor[k, k] > 0.0 else _PROXIMAL_ROOT
        work.roots[k], work.target[k] = 1.0 / root, root * factor[k, n]
    for attempt in range(8):
        count, gain, steps = ZERO, 0.0, 20 * n + 20
        for k in range(n):
            work.residual[k] = work.target[k]
        while gain < enough and steps:
            entering = _most_violated(factor, cuts, total, only, count, work)
            if entering < 0 or not _extend(work, n, count) or work.triangle[count, n] <= 0.0:
                break
            work.multipliers.cuts[count], work.multipliers.values[count] = entering, 0.0
            count, gain, steps = _restore_signs(work, n, count + 1), 0.0, steps - 1
            for p in range(count):
                gain += work.triangle[p, n] ** 2
        pull = 0.0
        for k in range(n):
            if factor[k, k] == 0.0:
                pull += (work.residual[k] - work.target[k]) ** 2
                # Weights that keep growing, as between two nearly equal samples, are held more weakly.
                easing = 30.0 if attempt and work.roots[k] < 1e10 else 1.0
                work.target[k], work.roots[k] = work.residual[k] / easing, work.roots[k] * easing
        if pull <= 1e-12:
            break
    return count


@lean_subroutine
def aim(direction: Array, sign: float, work: Workspace) -> None:
    """Make `work.distance` the factor of ‖θ - sign·direction‖², which a projection minimises."""
    for k in range(len(direction)):
        work.distance[k, len(direction)] = sign * direction[k]
