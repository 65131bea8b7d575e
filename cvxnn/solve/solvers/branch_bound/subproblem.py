"""Solving the LP of one branch, and the points that this finds."""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import copy
from cvxnn.program.checker.branches import BOX, state_at
from cvxnn.program.checker.kernel import FAILED, judge
from cvxnn.program.checker.ranges import Walk
from cvxnn.program.checker.tolerances import objective_spread
from cvxnn.program.checker.verdict import TOLERANCE
from cvxnn.program.evaluate import Work, forward, row_value
from cvxnn.program.program import OBJECTIVE, Instance, Program
from cvxnn.solve.solvers.branch_bound import simplex
from cvxnn.solve.solvers.branch_bound.branching import is_fractional
from cvxnn.solve.solvers.branch_bound.cuts import separate
from cvxnn.solve.solvers.branch_bound.layout import build
from cvxnn.solve.solvers.branch_bound.relaxation import Relaxation, length, narrow, read_duals, read_point
from cvxnn.solve.solvers.branch_bound.simplex import COLUMNS, SOLVED, Tableau
from cvxnn.solve.solvers.branch_bound.state import (
    ALLOWED,
    BEST,
    BUILT_AT,
    BUILT_FOR,
    GAP,
    PLAIN,
    RANGED,
    SLACK,
    TO_POLISH,
    Search,
    below_best,
)

_ROUNDS = 300
_NO_COST = 1e-14
_TAILING = 0.1  # the share of the way to the cutoff that a round of cuts must gain


@lean_subroutine
def offer(program: Program, instance: Instance, search: Search, walk: Walk, work: Work) -> None:
    """Round the integers of `search.x`, and keep it if the checker finds it feasible and better."""
    x, (cost, tuning, limits, targets) = search.trial, instance
    for i in range(len(x)):
        x[i] = np.rint(search.x[i]) if walk.whole[i] else search.x[i]
    forward(program, tuning, x, work)
    value = row_value(program, OBJECTIVE, work.values)
    for i in range(len(x)):
        value += cost[i] * x[i]
    for k in range(len(targets)):
        value += program.curvatures[k] * (row_value(program, len(limits) + k, work.values) - targets[k]) ** 2
    better = value < below_best(search, 1e-6)
    for row in range(1, len(limits) * better):
        better &= row_value(program, row, work.values) - limits[row] <= 1e-6 * (
            program.row_sizes[row] + abs(limits[row])
        )
    if better:
        status, value, _ = judge(
            program, instance, better, x, search.zeros, search.zeros[: len(limits)], TOLERANCE, work
        )
        if status != FAILED:
            search.figures[BEST], search.figures[ALLOWED] = value, search.figures[GAP] * work.scales[0]
            copy(search.best, x)
            search.counts[TO_POLISH] = 1


@lean_subroutine
def solve_lp(
    program: Program,
    instance: Instance,
    depth: int,
    anchor: int,
    cutoff: float,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
) -> int:
    """Solve the branch at `depth`, in a tableau laid out afresh at the depth `anchor` unless that is −1. The
    point goes to `search.x`, and the multipliers to `walk`.

    Where an integer is fractional, the cuts stop once they gain little, since a split is sure to follow.
    """
    counts, x = search.counts, search.x
    if anchor >= 0:
        if not counts[PLAIN]:
            low, high = state_at(walk, anchor)
            for i in range(len(x)):
                x[i] = min(max(x[i], low[i]), high[i])
            forward(program, instance.tuning, x, work)
        build(program, instance, anchor, lp, tableau, walk, work)
        counts[BUILT_AT], counts[BUILT_FOR] = anchor, search.path[anchor]
        # The spread counts a huge penalty for little, and the costs follow a box that has shrunk.
        spread = min(objective_spread(program, instance.cost), length(tableau.table, tableau.counts[COLUMNS]))
        search.figures[SLACK] = _NO_COST * spread
    narrow(program, depth, lp, tableau, walk)
    simplex.settle(tableau, search.figures[SLACK])
    before = first = -np.inf
    for attempt in range(_ROUNDS):
        outcome, value = simplex.solve(tableau, cutoff, search.figures[SLACK]), tableau.values[0]
        read_point(depth, lp, tableau, walk, x)
        first = first if attempt else value
        room = cutoff - value if cutoff < np.inf else value - first
        tired = attempt == _ROUNDS - 1 or (value - before <= _TAILING * room and is_fractional(program, x))
        if (
            outcome != SOLVED
            or tired
            or counts[PLAIN]
            or not separate(program, instance, x, lp, tableau, work)
        ):
            break
        before = value
    read_duals(program, outcome, lp, tableau, walk)
    return outcome


@lean_subroutine
def polish(
    program: Program,
    instance: Instance,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
) -> None:
    """A local search from `search.x`: hold its integers and its units' sides, solve that convex program,
    and cross the kinks that held it back."""
    depth, counts, x, count = len(walk.states) - 1, search.counts, search.x, len(program.leaks)
    (low, high), (lowest, highest) = state_at(walk, depth), state_at(walk, BOX)
    copy(low, lowest)
    copy(high, highest)
    for i in range(len(x)):
        x[i] = min(max(np.rint(x[i]) if walk.whole[i] else x[i], low[i]), high[i])
        if walk.whole[i]:
            low[i] = high[i] = x[i]
    offer(program, instance, search, walk, work)
    for node in range(len(x), count):
        if walk.ranged[node] and program.leaks[node] < 1:
            low[node], high[node] = (0.0, np.inf) if work.sums[node] > 0 else (-np.inf, 0.0)
    last = np.inf
    for _ in range(_ROUNDS):
        anchor = depth if counts[RANGED] else -1 if counts[BUILT_AT] == 0 else 0
        if solve_lp(program, instance, depth, anchor, np.inf, search, lp, tableau, walk, work) != SOLVED:
            break
        offer(program, instance, search, walk, work)
        value, crossed = tableau.values[0], False
        if value <= below_best(search, -1.0):
            copy(search.prices, span(walk.duals, count, len(search.prices)))
        for node in range(len(x), count):
            if walk.shifts[node] != 0:
                low[node], high[node], crossed = -high[node], -low[node], True
        if not (crossed and value < last - 0.01 * search.figures[ALLOWED]):
            break
        last = value
    counts[TO_POLISH] = 0
