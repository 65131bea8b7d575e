"""The verdict on a point and a tree: the checker of programs that are not convex, or have integers."""

from fractions import Fraction

import numpy as np

from cvxnn._compiled.deferral import deferral
from cvxnn._compiled.jit import is_deferred
from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.model.curves import require_piecewise_linear
from cvxnn.program.checker.branches import compiled_tree_bound, tree_bound
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL
from cvxnn.program.checker.ranges import new_walk
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.checker.verdict import REJECTED, TOLERANCE, Checker, Verdict, flushed
from cvxnn.program.evaluate import forward, new_work, row_value
from cvxnn.program.fractions import as_floats, as_fractions
from cvxnn.program.program import Candidate, Instance, Program, dual_zeros
from cvxnn.program.tree import GAP, LEAF, TYPES, Tree

_PLAIN_WORK = 50_000  # branches times nodes, up to which plain Python may stand in for the kernel
_NEAR_ZERO = 1000
_EXACT_WORK = 100_000  # weights times branches, up to which fractions are quick enough to try unasked


class TreeChecker:
    """Judges answers for one program, one thread at a time. `tolerance` is for the gap; the limits must hold
    as closely as in a convex program."""

    def __init__(self, program: Program, tolerance: float = GAP) -> None:
        require_piecewise_linear(program.curves, "A global search")
        if not np.isfinite(program.upper - program.lower).all():
            raise InputError("A global search needs finite bounds on every input. Give them.")
        self.program, self.tolerance, self.points = program, tolerance, Checker(program, TOLERANCE)
        self._walk, self._no_duals = new_walk(program, ROUNDING), dual_zeros(program)
        self._path, self._bounds = (
            np.empty(len(self._walk.states), np.int64),
            np.empty(len(self._walk.states)),
        )

    def bound(self, instance: Instance, tree: Tree, exact: bool = False) -> float:
        """What a well-formed tree proves: ∞ if there is no point. With `exact`, it is a fraction."""
        if not exact:
            if len(tree.splits) * len(self.program.leaks) > _PLAIN_WORK and is_deferred(compiled_tree_bound):
                deferral.end()
            return compiled_tree_bound(
                self.program, instance, tree, self._walk, self.points.work, self._path, self._bounds
            )
        program, instance = Program(*map(as_fractions, self.program)), Instance(*map(as_fractions, instance))
        tree = Tree._make(as_fractions(np.asarray(array)) for array in tree)
        walk, work = new_walk(program, 0), new_work(program)
        return tree_bound(program, instance, tree, walk, work, self._path, self._bounds.astype(object))

    def check(self, instance: Instance, point: Array | None, tree: Tree, exact: bool = False) -> Verdict:
        """Judge a point, or with None the claim that there is none. With `exact`, the instance may hold
        fractions."""
        bound = self.bound(instance, tree, exact)
        if point is None:
            return Verdict(INFEASIBLE if bound == np.inf else FAILED, np.nan, _floor(bound), 0.0)
        if (point[self.program.integers] % 1).any():
            return REJECTED
        rounded = Instance(*map(as_floats, instance)) if exact else instance
        status, value, _, allowed = self.points.quick(rounded, Candidate(point, *self._no_duals))
        if exact or status == FAILED:
            value = self._exact_value(instance, point)
        if value != value:
            return REJECTED
        # A point may beat the bound, since it meets the limits only to their tolerance.
        bound = min(bound, value)
        allowed *= self.tolerance / TOLERANCE
        # An optimum of zero allows a gap so small that rounding may be all that is in the way.
        if not exact and allowed < value - bound and max(abs(value), abs(bound)) < _NEAR_ZERO * allowed:
            weights = self.program.layers[:, 2].dot(self.program.layers[:, 4])
            if weights * len(tree.splits) <= _EXACT_WORK:
                return self.check(instance, point, tree, exact=True)
        return Verdict(
            OPTIMAL if value - bound <= allowed else FEASIBLE, float(value), _floor(bound), allowed
        )

    def _exact_value(self, instance: Instance, point: Array) -> float:
        """After the quick check: the objective as a fraction, or NaN if the point is not feasible."""
        program, leeway = self.program, TOLERANCE * self.points.work.scales
        if not (((program.lower <= point) & (point <= program.upper)).all() and np.isfinite(leeway).all()):
            return np.nan
        program, x = Program(*map(as_fractions, program)), as_fractions(point)
        (cost, tuning, limits, targets), work = map(as_fractions, instance), new_work(program)
        forward(program, tuning, x, work)
        rows = np.array(
            [row_value(program, row, work.values) for row in range(len(limits) + len(targets))], object
        )
        if (rows[1 : len(limits)] - limits[1:] > leeway[1:]).any():
            return np.nan
        if len(program.quadratic):
            return rows[0] + cost.dot(x) + x.dot(program.quadratic).dot(x)
        return rows[0] + cost.dot(x) + program.curvatures.dot((rows[len(limits) :] - targets) ** 2)


def check_tree(
    program: Program,
    instance: Instance,
    point: Array | None,
    tree: Tree,
    tolerance: float = GAP,
    exact: bool = False,
) -> Verdict:
    """Judge any arrays, with no solver."""
    tree = Tree(*(np.array(array, kind) for array, kind in zip(tree, TYPES, strict=True)))
    point = None if point is None else np.array(point, float)
    fits = point is None or (point.shape == program.lower.shape and np.isfinite(point).all())
    if not (fits and _is_well_formed(program, tree)):
        return REJECTED
    return TreeChecker(program, tolerance).check(
        instance, point, tree._replace(duals=flushed(tree.duals)), exact
    )


def _is_well_formed(program: Program, tree: Tree) -> bool:
    """Whether every split has both its children, each branch one parent, and all indices are in range."""
    count, nodes, entries = tree.splits.size, len(program.leaks), tree.places.size
    if not count or [array.shape for array in tree] != [(count,)] * 6 + [(entries,)] * 2 + [(nodes,)]:
        return False
    parents = np.flatnonzero(tree.splits != LEAF)
    splits, firsts = tree.splits[parents], tree.children[parents]
    return bool(
        np.array_equal(np.sort(firsts), np.arange(1, count, 2))
        and count % 2
        and (firsts > parents).all()
        and ((splits >= 0) & (splits < nodes)).all()
        and ((tree.starts >= 0) & (tree.starts <= tree.ends) & (tree.ends <= entries)).all()
        and ((tree.places >= 0) & (tree.places < nodes + len(program.row_starts) - 1)).all()
        and np.isfinite(tree.levels).all()
        and np.isfinite(tree.duals).all()
    )


def _floor(bound: float) -> float:
    """The nearest float that is no greater."""
    if not isinstance(bound, Fraction):
        return float(bound)
    near = as_floats(np.array([bound], object)).item()
    return near if near <= bound else float(np.nextafter(near, -np.inf))
