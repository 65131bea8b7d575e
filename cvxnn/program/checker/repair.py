"""Changing the multipliers so that the minorant has no slope along variables with distant bounds.

A slope of 1e-16 costs 1e4 over a box of 1e20, and everything over an infinite one. But each multiplier θ that
lies inside its range has some margin, and moving it changes the slopes by the gradient J of its ReLU's p, its
row or its square. A variable can itself keep a slope of `budget / distance to its bounds`. So the
least change

    minimise ‖u‖  subject to  Σ margin[k] u[k] J[k] = −slopes,      θ[k] += margin[k] u[k]

removes the slopes, and is valid if |u| ≤ 1. This is how Jansson (2004) bounds linear programs with free
variables, with a QR factorisation in place of a basis.

A smooth unit's slope may range from σ′(p − h) to σ′(p + h), with h = 1 + |p|. Its tangent then touches within
h of p, so moving its multiplier costs at most h times as much, where a ReLU's costs |p| times.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from cvxnn._core.arrays import Array
from cvxnn.model.curves import RELU, curve_slope, on_curves
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Instance

MOST_ENTRIES = 30_000_000
"""Nodes and rows times variables, up to which the dense J is formed."""
_MOST_WORK, _MOST_PIVOTING = 4e9, 5e8  # rows of J times variables squared; a few tenths of a second each
RESOLVED = 1e-9
"""The least curvature of a split, at a unit diagonal, that its rounding leaves about right."""
_SMALL = 0.01  # a change that is not carried out must use at most this share of any margin


class Repair:
    """The multipliers' margins and gradients at one point.

    Args:
        sums: Each node's p at the point.
        misses: Each row's value there, less its limit or target.
        adjoints: The variables' slopes, then each node's multiplier after clipping.
        multipliers: For every row: 1 or 0 for the objective, the limits' duals, and the squares' slopes.
        budget: What the squares, and what the variables, may each add to the gap.
        rounded: Whether a quadratic cost was split in float64, so that its least curvatures cannot be
            trusted.
    """

    def __init__(
        self,
        matrices: Matrices,
        instance: Instance,
        sums: Array,
        misses: Array,
        adjoints: Array,
        multipliers: Array,
        budget: float,
        rounded: bool = False,
    ) -> None:
        program, d, count = matrices.program, len(instance.cost), len(instance.limits)
        self._rows, self._d, self._count, self._budget = matrices.rows, d, count, budget
        size, leaks, entries = matrices.size, program.leaks, matrices.entries(instance.tuning)
        sources = program.sources[matrices.slots]
        readers = np.concatenate((sources, program.row_nodes))
        parts = np.concatenate(
            (entries * adjoints[matrices.nodes], program.row_weights * multipliers[matrices.owners])
        )
        most, terms = np.bincount(readers, parts, size), np.bincount(readers, abs(parts), size)
        terms[:d] += abs(instance.cost) * multipliers[0]
        hidden = leaks < 1
        self._slopes, lowest, highest = np.where(hidden & (sums <= 0), leaks, 1.0), leaks, np.ones(size)
        prices = abs(sums)
        if len(curves := program.curves):
            prices = prices + (curves != RELU)
            on_curves(curve_slope, curves, sums, self._slopes)
            lowest = on_curves(curve_slope, curves, sums - prices, leaks.copy())
            on_curves(curve_slope, curves, sums + prices, highest)
        np.divide(adjoints, most, out=self._slopes, where=hidden & (most > 0))
        self._noise = ROUNDING * terms * self._slopes
        self._passes = matrices.passes(instance.tuning, self._slopes)

        margins = (
            np.minimum(adjoints - lowest * most, highest * most - adjoints) - 4 * ROUNDING * terms * highest
        )
        least = RESOLVED if len(program.quadratic) and rounded else 0.0
        squares = np.sqrt(4 * program.curvatures * (program.curvatures > least) * budget) * multipliers[0]
        self._margins = np.concatenate(
            (np.where(hidden, margins, 0).clip(0), [0], multipliers[1:count], squares)
        )
        self._prices = abs(np.concatenate((prices, np.where(np.isfinite(misses), misses, 0))))
        self._size = size

    @property
    def fits(self) -> bool:
        """Whether the program is small enough for `change` and `cost_of_removing`."""
        work = np.count_nonzero(self._margins) * self._d**2
        return bool(len(self._margins) * self._d <= MOST_ENTRIES and work <= _MOST_WORK)

    def slope_errors(self) -> Array:
        """How far rounding may have moved each variable's slope. Absolute values would grow without end along
        a chain, so errors of fixed, irregular signs are passed back instead."""
        signs = np.sin(np.outer(np.arange(1, self._size + 1) ** 1.5, (0, 1, 2.3, 3.7)) + 1)
        passed = self._passes.solve(np.sign(signs) * self._noise[:, None], "T")
        return np.maximum(2 * abs(passed[: self._d]).max(axis=1), self._noise[: self._d])

    def factorise(self, margins: Array) -> None:
        """Set up the least change, given how much slope each variable may itself take on."""
        d, self._used = self._d, np.flatnonzero(self._margins)
        gradients = self._passes.solve(np.eye(self._size, d))
        gradients = np.vstack((gradients, self._rows @ (self._slopes[:, None] * gradients)))[self._used]
        self._own = margins
        matrix = np.vstack((self._margins[self._used, None] * gradients, np.diag(margins)[margins > 0]))
        self._lengths = abs(matrix).max(axis=0, initial=0.0)
        self._lengths[self._lengths == 0] = 1
        self._matrix = matrix / self._lengths
        self._matrix[abs(self._matrix) < 1e-100] = 0  # products of such numbers are slow

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        """u for a unit slope in each variable, and the variables whose slope cannot be changed alone."""
        inverse, stuck = np.zeros(self._matrix.shape), np.ones(self._d, bool)
        if inverse.size * self._d > _MOST_PIVOTING / 100:  # the normal equations are quicker, if they will do
            factor, failed = linalg.lapack.dpotrf(gram := self._matrix.T @ self._matrix)
            if not failed and linalg.lapack.dpocon(factor, abs(gram).sum(axis=0).max())[0] > 1e-10:
                return -linalg.cho_solve((factor, False), self._matrix.T).T / self._lengths, ~stuck
        if 0 < inverse.size * self._d <= _MOST_PIVOTING:
            order = np.argsort(-abs(self._matrix).max(axis=1))  # large rows first, for the small ones' sake
            q, r, pivots = linalg.qr(self._matrix[order], mode="economic", pivoting=True, check_finite=False)
            rank = int((abs(r.diagonal()) > 1e-13).sum())
            solved = linalg.solve_triangular(r[:rank, :rank], q[:, :rank].T, check_finite=False)
            inverse[np.ix_(order, pivots[:rank])] = -solved.T / self._lengths[pivots[:rank]]
            stuck[pivots[:rank]] = False
        return inverse, stuck

    def change(self, slopes: Array) -> tuple[Array, Array]:
        """What to add to the nodes' and to the rows' multipliers in order to remove `slopes`."""
        steps = np.zeros(len(self._margins))
        steps[self._used] = self._margins[self._used] * (self._inverse[0] @ slopes)[: len(self._used)]
        nodes, rows = steps[: self._size], steps[self._size :]
        return self._passes.solve(nodes + self._slopes * (self._rows.T @ rows), "T"), rows

    def cost_of_removing(self, sizes: Array, shifts: Array) -> tuple[float, Array]:
        """For slopes of unknown sign and at most these sizes: what removing them adds to the gap, and the
        slope that each variable may be left with. The cost is infinite unless the change is surely valid.

        Args:
            shifts: How far each square's tangent already touches from the point.
        """
        inverse, stuck = self._inverse
        shares, used = abs(inverse) @ sizes, self._used
        kept = np.zeros(self._d)
        kept[self._own > 0] = self._own[self._own > 0] * shares[len(used) :]
        shares, squares = shares[: len(used)], used >= self._size + self._count
        if (stuck & ((sizes > 0) | self._matrix.any(axis=0))).any() or (shares[~squares] > _SMALL).any():
            return np.inf, kept
        prices = np.concatenate((self._prices[: self._size + self._count], abs(shifts)))[used]
        return prices @ (self._margins[used] * shares) + self._budget * (shares[squares] ** 2).sum(), kept
