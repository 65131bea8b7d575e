"""Checking a ray along which the objective falls for ever.

Far along a ray, every node changes at the rate that a forward pass with no constants gives. The objective
must fall, no row may rise and no square may move. Rows that are level in float64 need not be so exactly. So
their gradients must be clearly independent, or else dependent to the last digits: then a ray on which they
are exactly level lies within a known distance, and all else must hold with a margin above that distance.
"""

import numpy as np
from scipy import linalg

from cvxnn._core.arrays import Array
from cvxnn.program.checker.repair import MOST_ENTRIES
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.derived import recession
from cvxnn.program.evaluate import forward_pass, new_work
from cvxnn.program.fractions import EXACT_SPLIT, as_floats, as_fractions, split_exactly
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Instance

_LEVEL = 1e-7  # a rate that counts as level, relative to its terms
_NEAR = 1e-10  # the distance to a true ray, likewise
_DEPENDENT = 1e-15


def falls_along(matrices: Matrices, instance: Instance, ray: Array) -> bool:
    """Whether there is such a ray at, or very near, `ray`. None is accepted through smooth units."""
    program, count, size, used = matrices.program, len(instance.limits), matrices.size, np.flatnonzero(ray)
    cone, homogeneous = recession(program, instance)
    if (
        len(program.curves)
        or not len(used)
        or (size + len(program.row_starts)) * len(used) > MOST_ENTRIES / 10
    ):
        return False
    still = matrices.rows[count:]
    if len(program.quadratic):  # the user's own matrix counts, not its rounded split
        own = program.quadratic[np.ix_(used, used)]
        squares = (
            split_exactly(as_fractions(own))
            if len(used) <= EXACT_SPLIT
            else [(1, row) for row in own + own.T]
        )
        still = np.zeros((len(squares), size))
        still[:, used] = np.reshape([as_floats(direction) for _, direction in squares], (-1, len(used)))
    rows, work, hidden = (
        matrices.rows[1:count][instance.limits[1:] < np.inf],
        new_work(cone),
        program.leaks < 1,
    )
    for _ in range(3):
        forward_pass(cone, homogeneous.tuning, ray, work)
        slopes = np.where(hidden & (work.sums[:size] <= 0), program.leaks, 1.0)
        # Each p, and each node, as a sum of parts: one for each entry of the ray.
        sums = matrices.passes(instance.tuning, slopes).solve(np.eye(size, len(ray))[:, used] * ray[used])
        values = slopes[:, None] * sums
        limits, objective = rows @ values, (matrices.rows[[0]] @ values)[0] + (instance.cost * ray)[used]
        level = limits.sum(axis=1) > -_LEVEL * abs(limits).sum(axis=1)
        # A ReLU at its kink is held there too, if a level row would feel it switch.
        felt = matrices.passes(instance.tuning, 1.0 + 0 * slopes, absolute=True).solve(
            abs(rows).T @ level, "T"
        )
        kinks = hidden & (felt > 0) & (abs(sums.sum(axis=1)) <= _LEVEL * abs(sums).sum(axis=1))
        held = np.vstack((limits[level], still @ values, sums[kinks]))
        held = held[held.any(axis=1)]
        held /= abs(held).max(axis=1, keepdims=True)
        inverse, rank = linalg.pinv(held, rtol=_DEPENDENT, return_rank=True) if len(held) else (held.T, 0)
        # Entries of very different sizes must not hide that gradients are independent.
        evened = held / np.maximum(abs(held).max(axis=0, initial=0), 1e-300)
        hides = 0 < rank < len(held) and np.linalg.matrix_rank(evened, rtol=10 * _DEPENDENT) > rank
        distance = abs(inverse) @ (abs(held.sum(axis=1)) + 4 * ROUNDING * abs(held).sum(axis=1))
        if hides or not ((cone.lower <= ray) & (ray <= cone.upper)).all():
            return False
        if distance.max() <= _NEAR:
            return bool(objective.sum() < -_LEVEL * abs(objective).sum())
        ray = ray.copy()
        ray[used] *= 1 - inverse @ held.sum(axis=1)
    return False
