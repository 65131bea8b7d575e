"""The search: bound a branch, close it or split it, and keep the best point.

It dives depth first, and now and then jumps to the open branch with the lowest bound. A branch's ranges are
not stored; they are derived along its path, by the checker's own steps.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.checker.branches import (
    begin,
    branch_bound,
    derive,
    forget_duals,
    split_off,
    state_at,
    trim,
    visit,
)
from cvxnn.program.checker.kernel import FAILED, judge
from cvxnn.program.checker.ranges import Walk
from cvxnn.program.checker.tolerances import objective_spread
from cvxnn.program.checker.verdict import TOLERANCE
from cvxnn.program.evaluate import Work, forward, row_value
from cvxnn.program.program import OBJECTIVE, Indices, Instance, Program
from cvxnn.program.tree import LEAF, Tree
from cvxnn.solve.solvers.branch_bound import simplex
from cvxnn.solve.solvers.branch_bound.relaxation import (
    Relaxation,
    build,
    narrow,
    read_duals,
    read_point,
    separate,
)
from cvxnn.solve.solvers.branch_bound.simplex import CUT_OFF, PIVOTS, SOLVED, Tableau

(
    BRANCHES,
    ENTRIES,
    OPEN,
    DONE,
    DEPTH,
    SINCE_JUMP,
    BUILT_AT,
    BUILT_FOR,
    TO_POLISH,
    RANGED,
    LPS,
    ALL_PIVOTS,
    ROUNDS,
) = range(13)
"""In `Search.counts`. The path is derived down to DEPTH. The tableau was laid out at the depth BUILT_AT, or
−1, for the branch BUILT_FOR."""
BEST, ALLOWED, GAP, SLACK = range(4)
"""In `Search.figures`: the best value, the gap that the checker allows there, the tolerance, and what counts
as a reduced cost of zero."""

_WHOLE = 1e-9
_REFRESH = 5000  # pivots, after which the tableau is laid out afresh
_ROUNDS = 300


@by_reference
class Search(NamedTuple):
    """What a search keeps beside its tree."""

    parents: Indices
    bounds: Array
    """For each branch: the best of its own bound and its ancestors'."""
    distances: Array
    """For each branch of an integer's split: how far it moves that from the parent's point."""
    opens: Indices
    counts: Indices
    figures: Array
    best: Array
    prices: Array
    """The rows' multipliers at the best point, with its integers and units held."""
    pseudocosts: Array
    """Shape (variables + 1, 2, 2): for each and for all, down and up, the rises per distance and their
    count."""
    path: Indices
    ancestors: Indices
    x: Array
    trial: Array
    zeros: Array
    knobs: Array


@lean_subroutine
def _cutoff(search: Search, share: float) -> float:
    return search.figures[BEST] - share * search.figures[ALLOWED]


@lean_subroutine
def _offer(program: Program, instance: Instance, search: Search, walk: Walk, work: Work) -> bool:
    """Round the integers of `search.x`, and keep it if the checker finds it feasible and better."""
    x, (cost, tuning, limits, targets) = search.trial, instance
    for i in range(len(x)):
        x[i] = np.rint(search.x[i]) + 0.0 if walk.whole[i] else search.x[i]
    forward(program, tuning, x, work)
    value = row_value(program, OBJECTIVE, work.values)
    for i in range(len(x)):
        value += cost[i] * x[i]
    for k in range(len(targets)):
        value += program.curvatures[k] * (row_value(program, len(limits) + k, work.values) - targets[k]) ** 2
    if not value < _cutoff(search, 1e-6):
        return False
    for row in range(1, len(limits)):
        if row_value(program, row, work.values) - limits[row] > 1e-6 * (
            program.row_sizes[row] + abs(limits[row])
        ):
            return False
    status, value, _ = judge(
        program, instance, value < np.inf, x, search.zeros, search.zeros[: len(limits)], TOLERANCE, work
    )
    if status == FAILED:
        return False
    search.figures[BEST], search.figures[ALLOWED] = value, search.figures[GAP] * work.scales[0]
    copy(search.best, x)
    search.counts[TO_POLISH] = 1
    return True


@lean_subroutine
def _is_fractional(program: Program, x: Array) -> bool:
    found = False
    for i in program.integers:
        found |= abs(x[i] - np.rint(x[i])) > _WHOLE
    return found


@lean_subroutine
def _lay_out(
    program: Program,
    instance: Instance,
    depth: int,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
) -> None:
    if lp.counts[1]:
        low, high = state_at(walk, depth)
        for i in range(len(search.x)):
            search.trial[i] = min(max(search.x[i], low[i]), high[i])
        forward(program, instance.tuning, search.trial, work)
    search.counts[ALL_PIVOTS] += tableau.counts[PIVOTS]
    build(program, instance, depth, lp, tableau, walk, work)
    search.counts[BUILT_AT], search.counts[BUILT_FOR] = depth, search.path[depth]


@lean_subroutine
def _solve_lp(
    program: Program,
    instance: Instance,
    depth: int,
    cutoff: float,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
) -> int:
    """Solve the branch at `depth` with the tableau as it stands. The point goes to `search.x`.

    Where an integer is fractional, the cuts stop once they gain little, since a split is sure to follow.
    """
    narrow(program, depth, lp, tableau, walk)
    simplex.settle(tableau, search.figures[SLACK])
    search.counts[LPS] += 1
    before = first = -np.inf
    for attempt in range(_ROUNDS):
        outcome = simplex.solve(tableau, cutoff, search.figures[SLACK])
        read_point(depth, lp, tableau, walk, search.x)
        if outcome != SOLVED:
            return outcome
        value = tableau.values[0]
        first = first if attempt else value
        room = cutoff - value if cutoff < np.inf else value - first
        if attempt and value - before <= search.knobs[0] * room and _is_fractional(program, search.x):
            return SOLVED
        search.counts[ROUNDS] += 1
        if not separate(program, instance, search.x, lp, tableau, work):
            return SOLVED
        before = value
    return SOLVED


@lean_subroutine
def _polish(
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
    depth, counts, d, count = len(walk.states) - 1, search.counts, len(search.x), len(program.leaks)
    (low, high), (lowest, highest) = state_at(walk, depth), state_at(walk, 0)
    copy(low, lowest)
    copy(high, highest)
    for i in range(d):
        search.x[i] = min(max(np.rint(search.x[i]) if walk.whole[i] else search.x[i], low[i]), high[i])
        if walk.whole[i]:
            low[i] = high[i] = search.x[i]
    forward(program, instance.tuning, search.x, work)
    for node in range(d, count):
        if walk.ranged[node] and program.leaks[node] < 1:
            low[node], high[node] = (0.0, np.inf) if work.sums[node] > 0 else (-np.inf, 0.0)
    last = np.inf
    for _ in range(100):
        if counts[RANGED] or counts[BUILT_AT] != 0:
            _lay_out(program, instance, depth if counts[RANGED] else 0, search, lp, tableau, walk, work)
            counts[BUILT_AT] = -counts[RANGED]
        outcome = _solve_lp(program, instance, depth, np.inf, search, lp, tableau, walk, work)
        if outcome != SOLVED:
            break
        value = tableau.values[0]
        _offer(program, instance, search, walk, work)
        if not value < last - 0.01 * search.figures[ALLOWED]:
            break
        read_duals(program, outcome, lp, tableau, walk)
        if value <= _cutoff(search, -1.0):
            copy(search.prices, span(walk.duals, count, len(search.prices)))
        crossed, last = False, value
        for node in range(d, count):
            if walk.shifts[node] != 0:
                low[node], high[node], crossed = -high[node], -low[node], True
        if not crossed:
            break
    counts[TO_POLISH] = 0


@lean_subroutine
def _walk_to(
    program: Program, instance: Instance, branch: int, tree: Tree, search: Search, walk: Walk, work: Work
) -> int:
    """Derive the ranges down to a branch's parent, and return the branch's depth."""
    path, counts = search.path, search.counts
    depth = counts[DEPTH]
    while depth and not (branch and path[depth] == search.parents[branch]):
        depth -= 1
    if branch and not depth:
        missing, ancestor = 0, branch
        while ancestor:
            ancestor = search.parents[ancestor]
            search.ancestors[missing] = ancestor
            missing += 1
        for k in range(missing - 1, -1, -1):
            depth += 1
            if depth > counts[DEPTH] or path[depth] != search.ancestors[k]:
                path[depth], counts[DEPTH] = search.ancestors[k], depth
                visit(program, instance, tree, path[depth - 1], path[depth], depth, walk, work)
    path[depth + 1], counts[DEPTH] = branch, depth + 1
    return depth + 1


@lean_subroutine
def _record(program: Program, branch: int, tree: Tree, search: Search, walk: Walk, work: Work) -> None:
    """Keep the multipliers of the last bound."""
    at, count = search.counts[ENTRIES], len(program.leaks)
    tree.starts[branch] = at
    for node in range(len(program.lower), count):
        given = walk.duals[node] == walk.duals[node] or walk.shifts[node] != 0
        tree.places[at], tree.duals[at] = node, work.adjoints[node]
        at += given and (walk.ranged[node] != 0 or work.adjoints[node] != 0)
    for place in range(count, len(walk.duals)):
        tree.places[at], tree.duals[at] = place, walk.duals[place]
        at += place == count or walk.duals[place] != 0
    tree.ends[branch] = search.counts[ENTRIES] = at


@lean_subroutine
def _choose_integer(program: Program, search: Search, low: Array, high: Array) -> int:
    """The fractional variable whose two sides promise most, by pseudocosts (Achterberg et al., 2005)."""
    chosen, best, costs = LEAF, -1.0, search.pseudocosts
    for i in program.integers:
        down, score = search.x[i] - np.floor(search.x[i]), 1.0
        if _WHOLE < down < 1 - _WHOLE:
            for side in range(2):
                usual = (costs[-1, side, 0] + search.figures[SLACK]) / (costs[-1, side, 1] + 1)
                rise = (costs[i, side, 0] + 0.3 * usual) / (costs[i, side, 1] + 0.3)
                score *= (1 - down if side else down) * (rise + 1e-3 * usual)
            if score > best:
                chosen, best = i, score
    return chosen


@lean_subroutine
def _choose_range(
    program: Program, solved: bool, search: Search, lp: Relaxation, walk: Walk, low: Array, high: Array
) -> int:
    """The unit or the variable whose split removes most of what the triangles cost the bound.

    Deciding a unit removes its own loss. Halving a variable removes half its share of every unit's range.
    """
    d, chosen, best, gains = len(program.lower), LEAF, 0.0, search.trial
    clear(gains)
    for node in range(d, len(low)):
        if not (walk.ranged[node] and program.leaks[node] < 1 and low[node] < 0 < high[node]):
            continue
        loss, reach = max(walk.losses[node], 0.0), 0.0
        for i in range(d):
            reach += walk.influence[node, i] * (high[i] - low[i])
        for i in range(d if reach > 0 else 0):
            gains[i] += loss / reach * walk.influence[node, i] * (high[i] - low[i])
        lift = (1 - program.leaks[node]) * high[node] * low[node] / (low[node] - high[node])
        score = loss * (max(lp.gaps[node], 0.0) / lift) ** search.knobs[4] if solved else 0.0
        if score > best:
            chosen, best = node, score
    for i in range(d):
        if search.knobs[1] * gains[i] > best and high[i] - low[i] > 1e-9 * max(-low[i], high[i]):
            chosen, best = i, search.knobs[1] * gains[i]
    return chosen


@lean_subroutine
def _last_resort(program: Program, search: Search, walk: Walk, low: Array, high: Array) -> tuple[int, float]:
    """A split where the LP's point breaks nothing, and rounding keeps the branch open: of the far end of a
    wide box, or of anything that is still undecided."""
    chosen, level, widest = LEAF, 0.0, 1e3
    for i in range(len(search.x)):
        x = search.x[i]
        far = (high[i] if high[i] - x > x - low[i] else low[i]) - x
        if abs(far) > widest * (1 + abs(x)):
            chosen, level, widest = i, x + far / 100, abs(far) / (1 + abs(x))
    for node in range(len(low) if chosen == LEAF else 0):
        if walk.whole[node] and low[node] < high[node]:
            return node, min(max(search.x[node], low[node]), high[node] - 1)
        if walk.ranged[node] and program.leaks[node] < 1 and low[node] < 0 < high[node]:
            return node, 0.0
    return chosen, level


@lean_subroutine
def _split(branch: int, node: int, level: float, at: float, tree: Tree, search: Search, walk: Walk) -> None:
    """Open a branch's children, with the one that holds `at` on top."""
    counts = search.counts
    first, upward = counts[BRANCHES], at > level + 0.5 * walk.whole[node]
    tree.splits[branch], tree.levels[branch], tree.children[branch] = node, level, first
    for side in range(2):
        child = first + side
        tree.splits[child], tree.levels[child], tree.children[child], tree.cutoffs[child] = (
            LEAF,
            0.0,
            0,
            np.inf,
        )
        tree.starts[child] = tree.ends[child] = 0
        search.parents[child], search.bounds[child] = branch, search.bounds[branch]
        search.distances[child] = abs(at - level - side) * (walk.whole[node] and level < at < level + 1)
        search.opens[counts[OPEN] + (side == upward)] = child
    counts[BRANCHES] += 2
    counts[OPEN] += 2


@lean_subroutine
def _learn(branch: int, bound: float, tree: Tree, search: Search) -> None:
    parent = search.parents[branch]
    rise = min(bound, search.figures[BEST]) - search.bounds[parent]
    if search.distances[branch] > 1e-6 and abs(rise) < np.inf:
        for i in (tree.splits[parent], -1):
            search.pseudocosts[i, branch - tree.children[parent], 0] += (
                max(rise, 0.0) / search.distances[branch]
            )
            search.pseudocosts[i, branch - tree.children[parent], 1] += 1


@lean_subroutine
def _process(
    program: Program,
    instance: Instance,
    branch: int,
    tree: Tree,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
) -> None:
    """Bound a branch, and split it unless that closes it."""
    depth, counts, count = (
        _walk_to(program, instance, branch, tree, search, walk, work),
        search.counts,
        len(program.leaks),
    )
    (low, high), d = state_at(walk, depth), len(search.x)
    forget_duals(walk)
    walk.duals[count] = 1.0
    bound, undecided, solved = -np.inf, 0, False
    if not (
        split_off(tree, search.parents[branch], branch, depth, walk)
        and derive(program, instance, depth, walk)
    ):
        bound = np.inf
    elif counts[RANGED] or not branch:
        bound = branch_bound(program, instance, depth, walk, work)
        for node in range(d, count):
            undecided += (
                (low[node] < 0) & (high[node] > 0) & (walk.ranged[node] != 0) & (program.leaks[node] < 1)
            )
    node, level, plain = LEAF, 0.0, len(instance.limits) == 1 and not (lp.counts[1] and lp.counts[3])
    if bound < _cutoff(search, 0.5) and plain and undecided > search.knobs[2] and d <= search.knobs[5]:
        for i in range(d):
            search.x[i] = (low[i] + high[i]) / 2
        node = _choose_range(program, solved, search, lp, walk, low, high)
    for fresh in range(2 if bound < _cutoff(search, 0.5) and node == LEAF else 0):
        built = counts[BUILT_AT]
        stale = (
            not 0 <= built < depth
            or search.path[built] != counts[BUILT_FOR]
            or tableau.counts[PIVOTS] > _REFRESH
        )
        stale |= counts[RANGED] != 0 and depth - built >= search.knobs[3]
        if fresh or stale:
            _lay_out(
                program, instance, depth if fresh or counts[RANGED] else 0, search, lp, tableau, walk, work
            )
        outcome = _solve_lp(program, instance, depth, _cutoff(search, 0.4), search, lp, tableau, walk, work)
        solved = outcome == SOLVED
        if solved and (len(instance.limits) == 1 or not _is_fractional(program, search.x)):
            _offer(program, instance, search, walk, work)
        read_duals(program, outcome, lp, tableau, walk)
        bound = branch_bound(program, instance, depth, walk, work)
        if bound >= _cutoff(search, 0.5):
            break
        if outcome != CUT_OFF and bound > -np.inf:
            node = _choose_integer(program, search, low, high)
            if node == LEAF and counts[RANGED] and _is_relaxed(program, search, lp, low, high):
                node = _choose_range(program, outcome != CUT_OFF, search, lp, walk, low, high)
        if node != LEAF:
            break
    _record(program, branch, tree, search, walk, work)
    if branch:
        _learn(branch, bound, tree, search)
    search.bounds[branch] = max(search.bounds[branch], bound)
    if search.bounds[branch] >= _cutoff(search, 0.5) or depth + 3 > len(search.path):
        return
    fractional = node != LEAF and walk.whole[node] and _is_fractional(program, search.x)
    tree.cutoffs[branch] = _cutoff(search, 1e-3)
    trim(program, depth, bound, tree.cutoffs[branch], walk, work)
    if node == LEAF:
        node, level = _last_resort(program, search, walk, low, high)
    elif node < d:
        level = search.x[node] if fractional else (low[node] + high[node]) / 2
    if node != LEAF:
        at = search.x[node] if node < d else work.sums[node]
        if node < d and not solved:
            at = level - work.adjoints[node]
        _split(branch, node, np.floor(level) if walk.whole[node] else level, at, tree, search, walk)
    if not solved and node != LEAF:
        _offer(program, instance, search, walk, work)


@lean_subroutine
def _is_relaxed(program: Program, search: Search, lp: Relaxation, low: Array, high: Array) -> bool:
    """Whether the LP's point puts some unit above its ReLU."""
    found = False
    for node in range(len(search.x), len(low)):
        found |= lp.held[node, 1] != 0 and lp.gaps[node] > 1e-10 * (high[node] - low[node])
    return found


@lean_kernel
def explore(
    program: Program,
    instance: Instance,
    tree: Tree,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
    budget: int,
    resume: bool,
) -> None:
    """Bound up to `budget` open branches, while the tree's arrays have room. Unless it is to `resume`, it
    first sets up for the instance, and polishes `search.x` if TO_POLISH is set."""
    counts, opens, bounds = search.counts, search.opens, search.bounds
    if not resume:
        begin(program, instance, walk, work)
        counts[DEPTH], counts[BUILT_AT], search.path[0] = 0, -1, 0
        search.figures[SLACK] = 1e-14 * objective_spread(program, instance.cost)
        if counts[TO_POLISH]:
            _offer(program, instance, search, walk, work)
            _polish(program, instance, search, lp, tableau, walk, work)
    for step in range(budget + 1):
        while counts[OPEN] and bounds[opens[counts[OPEN] - 1]] >= _cutoff(search, 0.5):
            counts[OPEN] -= 1
        if counts[TO_POLISH] and (counts[RANGED] or not counts[OPEN]):
            copy(search.x, search.best)
            _polish(program, instance, search, lp, tableau, walk, work)
        full = counts[BRANCHES] + 2 > len(bounds) or counts[ENTRIES] + len(walk.duals) > len(tree.duals)
        if step == budget or full or not counts[OPEN]:
            return
        counts[OPEN] -= 1
        branch, before = opens[counts[OPEN]], counts[OPEN]
        _process(program, instance, branch, tree, search, lp, tableau, walk, work)
        counts[DONE] += 1
        counts[SINCE_JUMP] += 1
        patience = search.knobs[6] * (1 + counts[RANGED] * search.knobs[7]) + before / 32
        if counts[OPEN] == before > 0 and counts[SINCE_JUMP] >= (
            patience if search.figures[BEST] < np.inf else 1000
        ):
            lowest, counts[SINCE_JUMP] = before - 1, 0
            for k in range(before):
                lowest = k if bounds[opens[k]] < bounds[opens[lowest]] else lowest
            opens[lowest], opens[before - 1] = opens[before - 1], opens[lowest]
