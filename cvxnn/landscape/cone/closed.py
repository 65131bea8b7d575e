"""Least squares with each neuron held in a closed cell."""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_kernel
from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.active_set import ALL_NEURONS, Workspace, solve_cone, workspace
from cvxnn.landscape.cone.bounds import Cuts, absorb, checked_bound
from cvxnn.landscape.problem import Indices, Mask, Samples


class ClosedFit(NamedTuple):
    """A minimiser over a cone, a checked lower bound on the minimum, and the cuts that hold it back."""

    theta: Array
    bound: float
    binding: Indices


@lean_kernel
def _solve(
    rows: Array, counts: Array, factor: Array, cuts: Cuts, work: Workspace, tolerance: float
) -> tuple[float, int]:
    for i in range(len(rows)):
        absorb(factor, rows[i], counts[i], tolerance)
    count = solve_cone(factor, cuts, len(cuts.owners), ALL_NEURONS, np.inf, work)
    return checked_bound(factor, cuts, work.multipliers, count, tolerance), count


def cone_fit(design: Array, targets: Array, counts: Array, cuts: Cuts, tolerance: float) -> ClosedFit:
    """Minimise Σ counts·(targets - design θ)² subject to the cuts."""
    size = design.shape[1]
    work, rows = workspace(size, 0), np.ascontiguousarray(np.column_stack([design, targets]))
    bound, count = _solve(rows, counts, np.zeros((size + 1, size + 1)), cuts, work, tolerance)
    return ClosedFit(work.theta, bound, work.multipliers.cuts[:count])


def design_matrix(rows: Array, pattern: Mask, signs: Array, output_bias: bool) -> Array:
    """The outputs as a linear function of theta, given which neurons each sample activates."""
    design = ((pattern * signs)[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
    return np.column_stack([design, np.ones(len(rows))]) if output_bias else design


def cell_cuts(normals: Array, pattern: Mask) -> Cuts:
    """The halfspaces of a pattern, shape (samples, neurons), in the order of its entries."""
    turned = np.where(pattern, 1.0, -1.0)[:, :, None] * normals[:, None, :]
    owners = np.tile(np.arange(pattern.shape[1]), len(pattern))
    return Cuts(np.ascontiguousarray(turned.reshape(len(owners), -1)), owners)


def fit_closed(samples: Samples, pattern: Mask, signs: Array, output_bias: bool) -> ClosedFit:
    """The best network with these signs in the closure of a cell. The bound leaves out the scatter."""
    design = design_matrix(samples.rows, pattern, signs, output_bias)
    cuts = cell_cuts(samples.normals, pattern)
    return cone_fit(design, samples.targets, samples.counts, cuts, samples.tolerance)


def interior_point(normals: Array, tolerance: float) -> Array | None:
    """A unit w with normals·w > 0 throughout, or None if the halfspaces share no interior."""
    # Projecting (0, 1) onto {(w, t): normals·w ≥ t} gives the direction of the widest margin.
    size = normals.shape[1] + 1
    cuts = Cuts(
        np.column_stack([normals, -np.ones(len(normals))]).copy("C"), np.zeros(len(normals), np.int64)
    )
    identity = np.eye(size)
    fit = cone_fit(identity, identity[-1], np.ones(size), cuts, tolerance)
    # The margin's square is lost to rounding in a thin cell, so solve for the direction again.
    binding = normals[fit.binding]
    point = np.linalg.lstsq(binding, np.ones(len(binding)))[0] if len(binding) else identity[0, :-1]
    for candidate in (point, fit.theta[:-1]):
        length = np.linalg.norm(candidate)
        if np.all(normals @ candidate > tolerance * length):
            return candidate / length
    return None
