"""What a search keeps beside its tree."""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import inline_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array
from cvxnn.program.program import Indices, Program

BRANCHES, ENTRIES, OPEN, DONE = range(4)
"""In `Search.counts`: the tree's branches and multipliers, the branches that wait, and those bounded."""
DEPTH, SINCE_JUMP, BUILT_AT, BUILT_FOR, TO_POLISH, NEXT_TRY = range(4, 10)
"""The path is derived down to DEPTH. The tableau was laid out for the branch BUILT_FOR at the depth BUILT_AT,
or else that is −1. The best point may be new, and so TO_POLISH. Any other is, once DONE reaches NEXT_TRY."""
NEVER = 2**62
RANGED, PLAIN = range(10, 12)
"""Whether some units are not convex, and whether they are all that there is besides the box."""
BEST, ALLOWED, GAP, SLACK = range(4)
"""In `Search.figures`: the best value, the gap that the checker allows there, the tolerance, and what counts
as a reduced cost of zero."""


@by_reference
class Search(NamedTuple):
    parents: Indices
    bounds: Array
    """For each branch: the best of its own bound and its ancestors'."""
    distances: Array
    """For each branch: how far the split of an integer moved it from the parent's point, or 0."""
    opens: Indices
    """A stack of the branches that wait."""
    figures: Array
    best: Array
    prices: Array
    """The rows' multipliers at the best point, with its integers and its units' sides held."""
    pseudocosts: Array
    """Shape (variables + 1, 2, 2). For each integer and then for all, down and up: the bound's rises per
    distance in sum, and their count."""
    counts: Indices
    path: Indices
    ancestors: Indices
    x: Array
    """The point of the last LP."""
    trial: Array
    zeros: Array


def new_search(program: Program, depths: int, branches: int) -> Search:
    count, d, rows = len(program.leaks), len(program.lower), len(program.row_scales)
    return Search(
        np.zeros(branches, np.int64),
        np.zeros(branches),
        np.zeros(branches),
        np.zeros(branches, np.int64),
        np.zeros(4),
        np.zeros(d),
        np.zeros(rows),
        np.zeros((d + 1, 2, 2)),
        np.zeros(12, np.int64),
        np.zeros(depths, np.int64),
        np.zeros(depths, np.int64),
        np.zeros(d),
        np.zeros(d),
        np.zeros(max(count, rows)),
    )


@inline_subroutine
def below_best(search: Search, share: float) -> float:
    """The best value, less a share of the gap that is allowed."""
    return search.figures[BEST] - share * search.figures[ALLOWED]
