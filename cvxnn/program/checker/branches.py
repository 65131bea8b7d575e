"""The bound on one branch of a tree, and on a whole tree.

With multipliers y ≥ 0 for the objective and the rows, m for the squares and μ for the ReLUs, the Lagrangian
falls apart into a term for each unit and each variable (Wong and Kolter, 2018):

    bound = constants + Σ_units min over l ≤ p ≤ h of (λ max(p, leak·p) − μ p) + Σ_variables min of slope·x

λ is the unit's adjoint, and μ goes on backward in its place. Each minimum is at an end or at 0, and any
multipliers give a valid bound. A unit with no range needs λ ≥ 0, and has μ clipped to lie from leak·λ to λ.
Where the objective's y is 0, a bound above zero shows that the branch holds no point.

As plain Python this also runs on fractions, so it holds no float constants.
"""

from functools import partial
from typing import cast

import numpy as np

from cvxnn._compiled.jit import deferred_lean_kernel, inline_subroutine, lean_subroutine
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.checker.ranges import Walk, lines, measure_sizes, range_upstream, rounded, tighten
from cvxnn.program.checker.tolerances import row_size
from cvxnn.program.evaluate import Work, add_row, forward, layer_at, pull_back, row_at
from cvxnn.program.program import OBJECTIVE, Indices, Instance, Program
from cvxnn.program.tree import LEAF, Tree

BOX = cast(int, np.int64(0))
"""The depth that holds the program's box. The root is at the next."""

_CAP = 1000  # times the usual size of an output


@inline_subroutine
def state_at(walk: Walk, depth: int) -> tuple[Array, Array]:
    """The least and greatest p of each node."""
    count = len(walk.sizes)
    return span(walk.states, 2 * depth * count, count), span(walk.states, (2 * depth + 1) * count, count)


@lean_subroutine
def begin(program: Program, instance: Instance, walk: Walk, work: Work) -> None:
    """Put the program's box in its place, and leave a forward pass at its middle in `work`."""
    range_upstream(program, walk.ranged)
    (low, high), d = state_at(walk, BOX), len(program.lower)
    middle = span(walk.losses, 0, d)
    for j in range(len(low)):
        low[j], high[j], walk.sizes[j], walk.caps[j] = -np.inf, np.inf, -1, np.inf
        walk.touched[j] = 0
    for i in range(d):
        low[i], high[i] = program.lower[i], program.upper[i]
        if walk.whole[i]:
            low[i], high[i] = -(-low[i] // 1), high[i] // 1
        middle[i] = (program.lower[i] + program.upper[i]) / 2
    forward(program, instance.tuning, middle, work)
    for j in range(d, len(low)):
        if program.leaks[j] == 1:
            walk.caps[j] = _CAP * (abs(work.values[j]) + program.spans[j])
    forget_duals(walk)


@inline_subroutine
def forget_duals(walk: Walk) -> None:
    count = len(walk.sizes)
    for j in range(count):
        walk.duals[j], walk.shifts[j] = np.nan, 0
    clear(span(walk.duals, count, len(walk.duals) - count))


@lean_subroutine
def step_down(
    program: Program, instance: Instance, tree: Tree, parent: int, branch: int, depth: int, walk: Walk
) -> bool:
    """Put a branch's part of its parent at `depth`. False if it is empty.

    The units' ranges are derived again where a variable was split. Deciding a unit hardly narrows them.
    """
    (low, high), size, d, node = (
        state_at(walk, depth),
        2 * len(walk.sizes),
        len(program.lower),
        tree.splits[parent],
    )
    copy(span(walk.states, depth * size, size), span(walk.states, (depth - 1) * size, size))
    if branch:
        side = branch - tree.children[parent]
        level = tree.levels[parent] // 1 + int(side) if walk.whole[node] else tree.levels[parent]
        if side:
            low[node] = max(low[node], level)
        else:
            high[node] = min(high[node], level)
    for j in range(node if branch else 0, node + 1 if branch else d):
        if low[j] > high[j]:
            return False
    if walk.rounding[0]:
        measure_sizes(program, instance.tuning, low, high, walk)
    return (branch != 0 and node >= d) or tighten(program, instance.tuning, low, high, walk)


@inline_subroutine
def _lost(term: float, level: float, walk: Walk) -> float:
    """What adding a term to the running `level` may have lost, as a size: an eighth of ROUNDING is half the
    last digit."""
    return abs(level) / 8 if walk.rounding[0] and term != 0 else 0 * walk.rounding[0]


@lean_subroutine
def _load_rows(program: Program, instance: Instance, walk: Walk, adjoints: Array) -> tuple[float, float]:
    """Set the adjoints from the rows' multipliers. Returns the constant, and the size of the terms.

    A square c·t² lies above m·t − m²/4c.
    """
    cost, _, limits, targets = instance
    duals, sizes = span(walk.duals, len(walk.sizes), len(limits) + len(targets)), walk.sizes
    clear(adjoints)
    level = size = 0 * walk.rounding[0]
    if duals[0] > 0:
        add_row(program, OBJECTIVE, 1 + level, adjoints)
        size += row_size(program, OBJECTIVE, sizes)
        for i in range(len(cost)):
            adjoints[i] += cost[i]
            size += abs(cost[i]) * sizes[i]
        for k in range(len(targets)):
            row = len(limits) + k
            if duals[row] != 0 and program.curvatures[k] > 0:
                add_row(program, row, duals[row], adjoints)
                sag = duals[row] * duals[row] / (4 * program.curvatures[k])
                level -= duals[row] * targets[k] + sag
                size += abs(duals[row]) * (row_size(program, row, sizes) + abs(targets[k])) + sag
    for row in range(1, len(limits)):
        if duals[row] > 0 and limits[row] < np.inf:
            add_row(program, row, duals[row], adjoints)
            level -= duals[row] * limits[row]
            size += duals[row] * (row_size(program, row, sizes) + abs(limits[row]))
            size += _lost(limits[row], level, walk)
    return level, size


@lean_subroutine
def branch_bound(program: Program, instance: Instance, depth: int, walk: Walk, work: Work) -> float:
    """The bound that `walk.duals` give at `depth`, less rounding; ∞ if they show that there is no point.

    `work.adjoints` is left with the slopes, and then each node's μ.
    """
    (low, high), adjoints, sizes = state_at(walk, depth), work.adjoints, walk.sizes
    level, size = _load_rows(program, instance, walk, adjoints)
    for index in range(len(program.layers) - 1, -1, -1):
        _, _, _, node, width, _ = layer_at(program, index)
        leak, out, given = program.leaks[node], span(adjoints, node, width), span(walk.duals, node, width)
        own_sizes = span(sizes, node, width)
        for j in range(width):
            size += abs(out[j]) * own_sizes[j]
        if leak < 1 and walk.ranged[node]:
            for j in range(width):
                pull, dual, least, most = out[j], given[j], low[node + j], high[node + j]
                if not most - least < np.inf:
                    return -np.inf
                if dual != dual:
                    under, over = lines(least, most, leak)
                    dual = pull * (under if pull > 0 else over)
                dual += walk.shifts[node + j]
                left, right = (pull if least > 0 else leak * pull), (pull if most > 0 else leak * pull)
                term = min((left - dual) * least, (right - dual) * most)
                if least < 0 < most:
                    term = min(term, 0 * pull)
                out[j], walk.losses[node + j] = dual, -term
                level += term
                size += abs(dual) * own_sizes[j] + _lost(term, level, walk)
        elif leak < 1:
            broken = False
            for j in range(width):
                pull = out[j]
                raised = given[j] if given[j] > leak * pull else leak * pull
                out[j] = raised if raised < pull else pull
                broken |= pull < 0
            if broken:
                return -np.inf
        term = pull_back(program, index, instance.tuning, given[:0], work)
        level += term
        size += _lost(term, level, walk)
    priced = walk.duals[len(sizes)] > 0
    for i in range(len(program.lower)):
        term = adjoints[i] * (low[i] if adjoints[i] > 0 else high[i])
        level += term
        size += _lost(term, level, walk)
    for i in range(len(program.split_errors) if priced else 0):
        level -= program.split_errors[i] * max(-low[i], high[i]) ** 2
    if walk.rounding[0]:
        level -= 2 * walk.rounding[0] * size
    if not abs(level) < np.inf:
        return -np.inf
    return level if priced else np.inf if level > 0 else -np.inf


@partial(inline_subroutine, body=lambda number: np.sqrt(number))
def _root(number: float) -> float:
    """The square root, rounded, in the number's own type."""
    return type(number)(float(min(number, 10**300)) ** 0.5)


@lean_subroutine
def trim(
    program: Program, instance: Instance, depth: int, bound: float, cutoff: float, walk: Walk, work: Work
) -> float:
    """After `branch_bound`: cut from each variable's range the end where the bound would pass `cutoff`.
    Returns a bound on all that was cut.

    The objective lies above the bound by slope·Δx, and by c·(t − t*)² for a square with its tangent at t*.
    """
    (low, high), floor = state_at(walk, depth), np.inf
    if not -np.inf < bound < cutoff < np.inf:
        return floor
    for i in range(len(program.lower)):
        slope = work.adjoints[i]
        if abs(slope) * (high[i] - low[i]) > cutoff - bound:
            reach = (cutoff - bound) / abs(slope)
            start, step = (low[i], 1) if slope > 0 else (high[i], -1)
            end = start + step * (reach // 1) if walk.whole[i] else rounded(start + step * reach)
            if low[i] <= end <= high[i]:
                floor = min(floor, bound + slope * (end + step * int(walk.whole[i]) - start))
                low[i], high[i] = (low[i], end) if slope > 0 else (end, high[i])
    for k in range(len(instance.targets)):
        row, curvature = len(instance.limits) + k, program.curvatures[k]
        nodes, weights = row_at(program, row)
        if len(nodes) == 1 and nodes[0] < len(program.lower) and not walk.whole[nodes[0]] and curvature > 0:
            i, steepness = nodes[0], curvature * weights[0] * weights[0]
            middle = (instance.targets[k] + walk.duals[len(low) + row] / (2 * curvature)) / weights[0]
            error = walk.rounding[0] * (abs(middle) + abs(instance.targets[k] / weights[0]))
            reach = _root((cutoff - bound) / steepness)
            floor = min(floor, bound + steepness * reach * reach)
            low[i] = max(low[i], min(middle - reach - error, high[i]))
            high[i] = min(high[i], max(middle + reach + error, low[i]))
    return floor


@lean_subroutine
def visit(
    program: Program,
    instance: Instance,
    tree: Tree,
    parent: int,
    branch: int,
    depth: int,
    walk: Walk,
    work: Work,
) -> tuple[float, float]:
    """Step from a parent to a branch. Returns its own bound, and one on what `trim` cut from it."""
    if tree.starts[branch] == tree.ends[branch] and tree.splits[branch] == LEAF:
        return -np.inf, np.inf
    if not step_down(program, instance, tree, parent, branch, depth, walk):
        return np.inf, np.inf
    forget_duals(walk)
    for k in range(tree.starts[branch], tree.ends[branch]):
        walk.duals[tree.places[k]] = tree.duals[k]
    bound = branch_bound(program, instance, depth, walk, work)
    if tree.splits[branch] == LEAF:
        return bound, np.inf
    return bound, trim(program, instance, depth, bound, tree.cutoffs[branch], walk, work)


def tree_bound(
    program: Program, instance: Instance, tree: Tree, walk: Walk, work: Work, path: Indices, bounds: Array
) -> float:
    """The least bound over a well-formed tree's leaves. `path` and `bounds` have an entry for each depth."""
    for j in range(len(tree.ranged)):
        walk.ranged[j] = tree.ranged[j]
    begin(program, instance, walk, work)
    least, depth = np.inf, BOX + 1
    path[0], path[1], bounds[0] = 0, 0, -np.inf
    while True:
        branch = path[depth]
        bound, floor = visit(program, instance, tree, path[depth - 1], branch, depth, walk, work)
        bounds[depth], least = max(bounds[depth - 1], bound), min(least, floor)
        if tree.splits[branch] != LEAF and bounds[depth] < np.inf and depth + 1 < len(path):
            depth += 1
            path[depth] = tree.children[branch]
            continue
        least = min(least, bounds[depth])
        while depth > 1 and path[depth] != tree.children[path[depth - 1]]:
            depth -= 1
        if depth == 1:
            return least
        path[depth] += 1


compiled_tree_bound = deferred_lean_kernel(tree_bound)
