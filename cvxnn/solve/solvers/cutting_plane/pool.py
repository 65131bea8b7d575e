"""The master's rows, kept from one solve to the next: the box, the linear rows, and the latest cuts."""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.vectors import copy
from cvxnn._core.arrays import Array
from cvxnn.program.program import Indices, Program, row_owners
from cvxnn.solve.solvers.cutting_plane.master import FREE, Master, new_master

FIXED, CUTS, LINEAR, CLOCK = range(4)


@by_reference
class Pool(NamedTuple):
    """Row k says `normals[:, k]·[y, t] ≤ sides[k] + factors[k] limits[owners[k]]`, with x scaled to y in
    [−1, 1]. Cuts stay valid when the cost or the limits change, but not when the tuning does."""

    sides: Array
    factors: Array
    owners: Indices
    last_used: Indices
    node_duals: Array
    """Each cut's backward pass."""
    counts: Indices
    """Fixed rows, cuts, leading rows of the program that are linear, and a clock."""
    tuning: Array
    best: Array
    query: Array
    active_nodes: Array
    curvatures: Array
    tilt: Array
    """The quadratic cost's gradient in the middle of the box."""


def new_pool(program: Program, targets: Array) -> tuple[Pool, Master]:
    """The fixed rows of a program, with space for cuts. The squares' targets stay as they are."""
    d, nodes = len(program.lower), len(program.leaks)
    middle, radius = (program.lower + program.upper) / 2, (program.upper - program.lower) / 2
    rows, count = len(program.row_scales) - 1, len(program.row_starts) - 1
    row_of, on_x = row_owners(program), program.row_nodes < d
    dense = np.zeros((count, d))
    dense[row_of[on_x], program.row_nodes[on_x]] = program.row_weights[on_x]
    linear = row_of[(row_of > 0) & ~on_x].min(initial=rows + 1) - 1
    slopes, squared = dense[1 : linear + 1], dense[rows + 1 :]
    quadratic = 2 * (squared.T * program.curvatures) @ squared / (program.row_scales[0] or 1)
    hessian = quadratic * np.outer(radius, radius)
    axes, reach, curvatures = np.eye(d), np.ones(d), hessian.diagonal().copy()
    if np.count_nonzero(hessian) > np.count_nonzero(curvatures):
        # Bounds along the Hessian's own axes, wider than the box, give the master a start in closed form.
        curvatures, vectors = np.linalg.eigh(hessian)
        curvatures[curvatures < 1e-12 * curvatures[-1]] = 0
        axes, reach = np.vstack((vectors.T, axes)), np.concatenate((1.01 * abs(vectors).sum(axis=0), reach))

    lengths = np.linalg.norm(slopes * radius, axis=1)
    lengths = np.where(lengths > 0, lengths, program.row_scales[1 : linear + 1])
    lengths[lengths == 0] = 1

    box = 2 * len(axes)
    fixed, cuts = box + linear, 32 + 3 * d + 4 * (rows - linear)
    normals, sides, factors = np.zeros((d + 1, fixed + cuts)), np.zeros(fixed + cuts), np.zeros(fixed + cuts)
    normals[:d, 0:box:2], normals[:d, 1:box:2], sides[:box] = axes.T, -axes.T, reach.repeat(2)
    normals[:d, box:fixed], sides[box:fixed] = (slopes * radius).T / lengths, -(slopes @ middle) / lengths
    factors[box:fixed] = 1 / lengths
    owners = np.zeros(fixed + cuts, np.int64)
    owners[box:fixed] = np.arange(1, linear + 1)
    pool = Pool(
        sides,
        factors,
        owners,
        np.zeros(fixed + cuts, np.int64),
        np.empty((cuts, nodes)),
        np.array([fixed, 0, linear, 0]),
        program.usual_tuning.copy(),
        np.zeros(d),
        np.zeros(d + 1),
        np.zeros(nodes),
        curvatures,
        radius
        * (2 * program.curvatures * (squared @ middle - targets) @ squared)
        / (program.row_scales[0] or 1),
    )
    return pool, new_master(normals, hessian if hessian.any() else np.zeros((0, 0)))


@lean_subroutine
def add_cut(
    program: Program,
    pool: Pool,
    master: Master,
    row: int,
    scale: float,
    limit: float,
    constant: float,
    adjoints: Array,
    first: bool,
) -> int:
    """Keep a backward pass as a cut if it is the `first` of a solve or cuts off the master's point.

    Returns its place, or FREE. A full pool gives up the cut that has been idle longest.
    """
    d, counts, normal = len(program.lower), pool.counts, master.scratch[0]
    normal[d] = 0.0 if row else -scale
    square, level = normal[d] ** 2, normal[d] * master.point[d]
    for i in range(d):
        low, high = program.lower[i], program.upper[i]
        normal[i] = adjoints[i] * (high - low) / 2
        constant += adjoints[i] * (low + high) / 2
        square += normal[i] ** 2
        level += normal[i] * master.point[i]
    factor = 1 / (np.sqrt(square) if square > 0 else scale)
    side = factor * (limit - constant)
    if not first:
        if not factor * level - side > 2e-12 + 4e-16 * factor * program.row_sizes[row]:
            return FREE
        counts[CLOCK] += 1
        for active in master.active:
            if active != FREE:
                pool.last_used[active] = counts[CLOCK]

    k = counts[FIXED] + counts[CUTS]
    if k < len(pool.sides):
        counts[CUTS] += 1
    else:
        k = counts[FIXED]
        for other in range(k, len(pool.sides)):
            if pool.last_used[other] < pool.last_used[k]:
                k = other
    for i in range(d + 1):
        master.normals[i, k] = factor * normal[i]
    pool.sides[k], pool.factors[k], pool.owners[k], master.sides[k] = -factor * constant, factor, row, side
    pool.last_used[k] = counts[CLOCK] + 1
    copy(pool.node_duals[k - counts[FIXED]], adjoints)
    return k
