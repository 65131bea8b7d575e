"""Where to split a branch.

Fractional integers come first. Then, while the undecided units are many times the variables, a variable is
halved, which narrows all their ranges at once. After that the units are decided one by one.
"""

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array
from cvxnn.program.checker.ranges import Walk
from cvxnn.program.program import Program
from cvxnn.program.tree import LEAF, Tree
from cvxnn.solve.solvers.branch_bound.relaxation import Relaxation
from cvxnn.solve.solvers.branch_bound.simplex import Tableau
from cvxnn.solve.solvers.branch_bound.state import BEST, Search

_WHOLE = 1e-9
_VAST = 1e6  # times the best point: a range so wide is split before any unit
_WIDE = 1e3  # and one so wide where nothing else is left to split
_PRIOR = 0.3  # splits, as which the mean pseudocost counts in each one
_CROWDED = 9  # undecided units for each variable, above which halving one pays


@inline_subroutine
def is_undecided(program: Program, walk: Walk, low: Array, high: Array, node: int) -> bool:
    return (walk.ranged[node] != 0) & (program.leaks[node] < 1) & (low[node] < 0) & (high[node] > 0)


@inline_subroutine
def is_fractional(program: Program, x: Array) -> bool:
    found = False
    for k in range(len(program.integers)):
        found |= abs(x[program.integers[k]] - np.rint(x[program.integers[k]])) > _WHOLE
    return found


@lean_subroutine
def choose_variable(program: Program, search: Search, walk: Walk, low: Array, high: Array) -> int:
    """The variable with the largest share in the units' losses, or LEAF if those units are few."""
    d, gains, units = len(program.lower), search.trial, 0
    clear(gains)
    for node in range(d, len(low)):
        if is_undecided(program, walk, low, high, node):
            reach, units = 0.0, units + 1
            for i in range(d):
                reach += walk.influence[node, i] * (high[i] - low[i])
            for i in range(d if reach > 0 and walk.losses[node] > 0 else 0):
                gains[i] += walk.losses[node] / reach * walk.influence[node, i] * (high[i] - low[i])
    chosen, best, variables = LEAF, 0.0, 0
    for i in range(d):
        variables += gains[i] > 0
        if gains[i] > best and high[i] - low[i] > 1e-6 * max(-low[i], high[i]):
            chosen, best = i, gains[i]
    return chosen if units > _CROWDED * variables else LEAF


@lean_subroutine
def choose_integer(program: Program, search: Search) -> int:
    """The fractional variable whose two sides promise most, or LEAF. A side's promise is its distance times
    its *pseudocost*: how much it has raised the bound before, per distance (Achterberg et al., 2005)."""
    chosen, best, costs = LEAF, -1.0, search.pseudocosts
    for k in range(len(program.integers)):
        i = program.integers[k]
        down, score = search.x[i] - np.floor(search.x[i]), 1.0
        if _WHOLE < down < 1 - _WHOLE:
            for side in range(2):
                usual = (costs[-1, side, 0] + 1e-300) / (costs[-1, side, 1] + 1e-3)
                rise = (costs[i, side, 0] + _PRIOR * usual) / (costs[i, side, 1] + _PRIOR)
                score *= abs(side - down) * (rise / usual + 1e-3)
            if score > best:
                chosen, best = i, score
    return chosen


@lean_subroutine
def choose_unit(
    program: Program, lp: Relaxation, tableau: Tableau, walk: Walk, low: Array, high: Array
) -> int:
    """The unit that the LP's point puts above its ReLU at most cost to the bound, or LEAF."""
    chosen, best = LEAF, -1.0
    for node in range(len(program.lower), len(low)):
        if lp.held[node, 1] and is_undecided(program, walk, low, high, node):
            on, off = tableau.values[lp.held[node, 0]], tableau.values[lp.held[node, 1]]
            if min(on, off) > _WHOLE and walk.losses[node] ** 2 * on * off > best:
                chosen, best = node, walk.losses[node] ** 2 * on * off
    return chosen


@lean_subroutine
def much_narrowed(lp: Relaxation, tableau: Tableau, low: Array, high: Array) -> int:
    """A variable that has lost most of the range that it had in the last LP, or LEAF."""
    for i in range(len(lp.origins)):
        if 8 * (high[i] - low[i]) < lp.units[i + 1] * (tableau.upper[i + 1] - tableau.lower[i + 1]):
            return i
    return LEAF


@lean_subroutine
def _far_end(point: Array, ratio: float, low: Array, high: Array) -> tuple[int, float]:
    """A variable whose range reaches more than `ratio` times as far as a point, or LEAF; and a level that
    splits most of that range off. An LP resolves only a share of its box."""
    chosen, level = LEAF, 0.0
    for i in range(len(point)):
        x = min(max(point[i], low[i]), high[i])
        far = (high[i] if high[i] - x > x - low[i] else low[i]) - x
        if abs(far) > ratio * (1 + abs(x)):
            chosen, level, ratio = i, x + far / 100, abs(far) / (1 + abs(x))
    return chosen, level


@lean_subroutine
def _last_resort(program: Program, search: Search, walk: Walk, low: Array, high: Array) -> tuple[int, float]:
    """A split and its level, where the LP's point breaks nothing and rounding keeps the branch open: of the
    far end of a wide box, or of anything that is still undecided; or LEAF."""
    chosen, level = _far_end(search.x, _WIDE, low, high)
    for node in range(len(low) if chosen == LEAF else 0):
        if walk.whole[node] and low[node] < high[node]:
            return node, min(max(search.x[node], low[node]), high[node] - 1)
        if is_undecided(program, walk, low, high, node):
            return node, 0.0
    return chosen, level


@lean_subroutine
def choose_level(
    program: Program,
    node: int,
    fraction: float,
    derived: bool,
    search: Search,
    walk: Walk,
    low: Array,
    high: Array,
) -> tuple[int, float]:
    """The split to make and its level, given the node that was chosen, or LEAF. `fraction` is that of a
    chosen integer, and `derived` says whether the branch's ranges are its own."""
    if node == LEAF:
        return _last_resort(program, search, walk, low, high)
    if fraction:
        return node, search.x[node]
    far, level = _far_end(search.best if search.figures[BEST] < np.inf else search.x, _VAST, low, high)
    if derived and far != LEAF:
        return far, level
    return node, (low[node] + high[node]) / 2 if node < len(search.x) else 0.0


@lean_subroutine
def learn(branch: int, bound: float, tree: Tree, search: Search) -> None:
    """Take a branch's bound into the pseudocosts of the split that made it."""
    parent, distance = search.parents[branch], search.distances[branch]
    rise, side = min(bound, search.figures[BEST]) - search.bounds[parent], branch - tree.children[parent]
    if distance > 0 and abs(rise) < np.inf:
        for place in (tree.splits[parent], len(search.x)):
            search.pseudocosts[place, side, 0] += max(rise, 0.0) / max(distance, 1e-3)
            search.pseudocosts[place, side, 1] += 1
