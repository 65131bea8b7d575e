"""The search: bound a branch, then close it or split it.

It dives depth first, and now and then jumps to the open branch with the lowest bound. A branch's ranges are
not stored; they are derived along its path, by the checker's own steps.
"""

import numpy as np

from cvxnn._compiled.jit import deferred_lean_kernel, lean_subroutine
from cvxnn._compiled.vectors import copy
from cvxnn.program.checker.branches import begin, branch_bound, forget_duals, state_at, step_down, trim, visit
from cvxnn.program.checker.ranges import Walk
from cvxnn.program.evaluate import Work
from cvxnn.program.program import Instance, Program
from cvxnn.program.tree import LEAF, Tree
from cvxnn.solve.solvers.branch_bound.branching import (
    choose_integer,
    choose_level,
    choose_unit,
    choose_variable,
    is_fractional,
    learn,
    much_narrowed,
)
from cvxnn.solve.solvers.branch_bound.relaxation import Relaxation
from cvxnn.solve.solvers.branch_bound.simplex import CUT_OFF, PIVOTS, SOLVED, Tableau
from cvxnn.solve.solvers.branch_bound.state import (
    BEST,
    BRANCHES,
    BUILT_AT,
    BUILT_FOR,
    DEPTH,
    DONE,
    ENTRIES,
    NEVER,
    NEXT_TRY,
    OPEN,
    PLAIN,
    RANGED,
    SINCE_JUMP,
    TO_POLISH,
    Search,
    below_best,
)
from cvxnn.solve.solvers.branch_bound.subproblem import offer, polish, solve_lp

# Shares of the allowed gap, below the best value: where an LP stops, a branch closes, and a range is trimmed.
_STOP, _CLOSE, _TRIM = 0.4, 0.5, 1e-3
_DIVE, _BLIND_DIVE = 64, 1000  # branches between jumps, where a jump costs ranges or no point is known
_HALVINGS = 30  # for each variable: the depth from which only units are split
_REFRESH = 5000  # pivots, after which the tableau is laid out afresh


@lean_subroutine
def _shared_depth(branch: int, search: Search) -> tuple[int, int]:
    """How much of the path leads to a branch too, and how many of its ancestors are missing below that.
    Those are put in `search.ancestors`, the parent first."""
    path, depth, missing = search.path, search.counts[DEPTH], 0
    while branch:
        branch = search.parents[branch]
        while depth and path[depth] > branch:  # a child is numbered after its parent
            depth -= 1
        if depth and path[depth] == branch:
            return depth, missing
        search.ancestors[missing] = branch
        missing += 1
    return 0 * depth, missing


@lean_subroutine
def _record(program: Program, branch: int, tree: Tree, search: Search, walk: Walk, work: Work) -> None:
    """Keep the multipliers of the last bound."""
    at, count = search.counts[ENTRIES], len(program.leaks)
    tree.starts[branch] = at
    for node in range(len(program.lower), count):
        given = (walk.duals[node] == walk.duals[node]) | (walk.shifts[node] != 0)
        tree.places[at], tree.duals[at] = node, work.adjoints[node]
        at += (
            given & ((walk.ranged[node] != 0) | (work.adjoints[node] != 0)) & np.isfinite(work.adjoints[node])
        )
    for place in range(count, len(walk.duals)):
        tree.places[at], tree.duals[at] = place, walk.duals[place]
        at += ((place == count) | (walk.duals[place] != 0)) & np.isfinite(walk.duals[place])
    tree.ends[branch] = search.counts[ENTRIES] = at


@lean_subroutine
def _split(
    branch: int, node: int, level: float, upward: bool, fraction: float, tree: Tree, search: Search
) -> None:
    """Open a branch's children, with the upper one on top if the search is to go `upward`. `fraction` is that
    of a split integer at the branch's point, or 0."""
    counts, first = search.counts, search.counts[BRANCHES]
    for side in range(2):
        child = first + side
        tree.splits[child], tree.levels[child], tree.children[child] = LEAF, 0.0, 0
        tree.cutoffs[child], tree.starts[child], tree.ends[child] = np.inf, 0, 0
        search.parents[child], search.bounds[child] = branch, search.bounds[branch]
        search.distances[child] = abs(side - fraction) if fraction else 0.0
        search.opens[counts[OPEN] + (side == upward)] = child
    counts[BRANCHES] += 2
    counts[OPEN] += 2
    # The split comes last, so that Ctrl-C in plain Python never leaves one without its children.
    tree.levels[branch], tree.children[branch], tree.splits[branch] = level, first, node


@lean_subroutine
def _process(
    program: Program,
    instance: Instance,
    depth: int,
    tree: Tree,
    search: Search,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
    work: Work,
) -> None:
    """Bound the branch at the end of the path, and split it unless that closes it.

    Its *anchor* is where the ranges were last derived, and so where its tableau is laid out.
    """
    counts, path, x, (low, high) = search.counts, search.path, search.x, state_at(walk, depth)
    branch, anchor, d = path[depth], depth * counts[RANGED], len(x)
    while anchor > 1 and tree.splits[path[anchor - 1]] >= d:
        anchor -= 1
    forget_duals(walk)
    walk.duals[len(low)] = 1.0
    bound, node, fraction, solved = -np.inf, LEAF, 0.0, False
    if not step_down(program, instance, tree, path[depth - 1], branch, depth, walk):
        bound = np.inf
    elif anchor == depth or not branch:
        bound = branch_bound(program, instance, depth, walk, work)
        if bound < below_best(search, _CLOSE) and depth < _HALVINGS * d:
            node = choose_variable(program, search, walk, low, high)
    needs_lp = node == LEAF or not counts[PLAIN]
    # If the first LP neither closes the branch nor shows a split, rounding may be to blame.
    for fresh in range(2 if needs_lp and bound < below_best(search, _CLOSE) else 0):
        built = counts[BUILT_AT]
        fits = (
            anchor <= built < depth and path[built] == counts[BUILT_FOR] and tableau.counts[PIVOTS] < _REFRESH
        )
        place, cutoff = depth if fresh else -1 if fits else anchor, below_best(search, _STOP)
        outcome = solve_lp(program, instance, depth, place, cutoff, search, lp, tableau, walk, work)
        solved = outcome == SOLVED
        if solved and (len(instance.limits) == 1 or not is_fractional(program, x)):
            offer(program, instance, search, walk, work)
        bound = branch_bound(program, instance, depth, walk, work)
        if bound >= below_best(search, _CLOSE):
            break
        if outcome != CUT_OFF and bound > -np.inf:
            integer = choose_integer(program, search)
            if integer != LEAF:
                node, fraction = integer, x[integer] - np.floor(x[integer])
            else:
                unit = choose_unit(program, lp, tableau, walk, low, high)
                node = unit if node == LEAF or unit == LEAF else node
            if node != LEAF:
                break
    _record(program, branch, tree, search, walk, work)
    learn(branch, bound, tree, search)
    search.bounds[branch] = max(search.bounds[branch], bound)
    if search.bounds[branch] >= below_best(search, _CLOSE) or depth + 3 > len(path):
        return
    tree.cutoffs[branch] = below_best(search, _TRIM)
    trim(program, instance, depth, bound, tree.cutoffs[branch], walk, work)
    for i in range(0 if needs_lp else d):
        x[i] = (low[i] + high[i]) / 2
    # Where trimming left the LP's box far too wide, a split with an empty side has all derived afresh.
    stale = needs_lp and not fraction and (node == LEAF or len(instance.targets) > 0)
    narrowed = much_narrowed(lp, tableau, low, high) if stale else LEAF
    if narrowed != LEAF:
        node, level = narrowed, high[narrowed] + abs(high[narrowed]) + 1
    else:
        node, level = choose_level(program, node, fraction, anchor == depth, search, walk, low, high)
    if node != LEAF:
        level = np.floor(level) if walk.whole[node] else level
        upward = work.adjoints[node] < 0
        if solved:
            upward = (x[node] if node < d else work.sums[node]) > level + walk.whole[node] / 2
        _split(branch, node, level, upward, fraction, tree, search)


@deferred_lean_kernel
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
    first sets up for the instance."""
    counts, opens, bounds, path = search.counts, search.opens, search.bounds, search.path
    if not resume:
        begin(program, instance, walk, work)
        counts[DEPTH], counts[BUILT_AT], path[0] = 0, -1, 0
    for step in range(budget + 1):
        while counts[OPEN] and bounds[opens[counts[OPEN] - 1]] >= below_best(search, _CLOSE):
            counts[OPEN] -= 1
        due = counts[DONE] >= counts[NEXT_TRY]
        if due or (counts[TO_POLISH] and (counts[RANGED] or not counts[OPEN] or step == budget)):
            if due:
                counts[NEXT_TRY] = (
                    counts[DONE] + min(8 + counts[DONE] // 4, 1000) if counts[RANGED] else NEVER
                )
            else:
                copy(search.x, search.best)
            polish(program, instance, search, lp, tableau, walk, work)
        full = counts[BRANCHES] + 2 > len(bounds) or counts[ENTRIES] + len(walk.duals) >= len(tree.duals)
        if step == budget or full or not counts[OPEN]:
            return
        counts[OPEN] -= 1
        branch, waiting = opens[counts[OPEN]], counts[OPEN]
        depth, missing = _shared_depth(branch, search)
        for k in range(missing - 1, -1, -1):
            depth += 1
            path[depth] = search.ancestors[k]
            visit(program, instance, tree, path[depth - 1], path[depth], depth, walk, work)
        path[depth + 1], counts[DEPTH] = branch, depth + 1
        _process(program, instance, depth + 1, tree, search, lp, tableau, walk, work)
        counts[DONE] += 1
        counts[SINCE_JUMP] += 1
        patience = counts[RANGED] * _DIVE + waiting // 32 if search.figures[BEST] < np.inf else _BLIND_DIVE
        if counts[OPEN] == waiting > 0 and counts[SINCE_JUMP] >= patience:
            lowest, counts[SINCE_JUMP] = waiting - 1, 0
            for k in range(waiting):
                lowest = k if bounds[opens[k]] < bounds[opens[lowest]] else lowest
            opens[lowest], opens[waiting - 1] = opens[waiting - 1], opens[lowest]
