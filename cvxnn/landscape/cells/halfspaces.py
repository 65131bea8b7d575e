"""Where a set of minimisers lies relative to a cell's walls, decided by a linear program."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NoSolutionError
from cvxnn.landscape.cone.closed import cell_cuts
from cvxnn.landscape.problem import Mask, TrainingProblem

_ZERO = 1e-9


class Face(NamedTuple):
    """A point deep inside a set of minimisers, whether that set avoids all walls, and its dimension."""

    theta: Array
    interior: bool
    dimension: int


def null_basis(matrix: Array) -> Array:
    """Orthonormal columns that span a matrix's null space."""
    _, values, axes = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    return axes[np.count_nonzero(values > _ZERO * values.max(initial=1.0)) :].T


def wall_matrix(problem: TrainingProblem, pattern: Mask) -> Array:
    """The rows C with C·theta ≥ 0 exactly on a closed cell. A zero sample makes no wall."""
    normals, owners = cell_cuts(problem.samples.normals, pattern)
    walls = np.zeros((len(owners), problem.size))
    np.put_along_axis(walls, owners[:, None] * problem.rank + np.arange(problem.rank), normals, axis=1)
    return walls[normals.any(axis=1)]


def most_positive(rows: Array, kept: Array) -> tuple[Array, Mask]:
    """The halfspace LP: a v with kept·v ≥ 0 and rows·v ≥ 0, and ≥ 1 in as many `rows` as can be."""
    from scipy import sparse
    from scipy.optimize import linprog

    count, size = rows.shape
    matrix = sparse.hstack([sparse.csr_array(-np.vstack([rows, kept])), sparse.eye(count + len(kept), count)])
    bounds = [(None, None)] * size + [(0, 1)] * count
    answer = linprog(np.repeat([0.0, -1.0], [size, count]), matrix, np.zeros(matrix.shape[0]), bounds=bounds)
    if answer.x is None:
        raise NoSolutionError(f"The halfspace LP failed ({answer.message}). Round X to fewer digits.")
    return answer.x[:size], answer.x[size:] > 0.5


def deepest_minimiser(design: Array, walls: Array, theta: Array) -> Face:
    """Among the points of a closed cell with the outputs of `theta`, one on as few walls as possible."""
    free = null_basis(design)
    rows = walls @ np.column_stack([theta, free])
    rows[np.abs(rows) <= _ZERO * max(np.abs(theta).max(), 1.0) * np.eye(1, rows.shape[1])[0] + 1e-11] = 0.0
    if (rows[:, 0] > 0).all() or not free.size:
        return Face(theta, bool((rows[:, 0] > 0).all()), free.shape[1])
    # With θ = theta + free·c/α the walls are homogeneous in (α, c); the first row asks for α ≥ 1.
    point, strict = most_positive(np.vstack([np.eye(1, rows.shape[1]), rows]), rows[:0])
    if not strict[0]:
        return Face(theta, False, 0)
    dimension = null_basis(rows[~strict[1:], 1:]).shape[1] if not strict.all() else free.shape[1]
    return Face(theta + free @ point[1:] / point[0], bool(strict.all()), dimension)
