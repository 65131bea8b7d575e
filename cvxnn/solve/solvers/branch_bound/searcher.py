"""One thread's search with its arrays: starting it, letting its tree grow, and copying the proof out."""

from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError
from cvxnn.program.checker.ranges import new_walk
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.evaluate import new_work
from cvxnn.program.program import Indices, Instance, Program, runs
from cvxnn.program.tree import LEAF, TYPES, Tree
from cvxnn.solve.solvers.branch_bound.relaxation import new_relaxation
from cvxnn.solve.solvers.branch_bound.search import explore
from cvxnn.solve.solvers.branch_bound.signs import find_signs
from cvxnn.solve.solvers.branch_bound.state import (
    BEST,
    BRANCHES,
    DONE,
    ENTRIES,
    GAP,
    NEVER,
    NEXT_TRY,
    OPEN,
    PLAIN,
    RANGED,
    new_search,
)

MAX_COLUMNS = 3000
"""Of variables, squares and units that are not convex. The tableau is dense."""
_FIRST_SIZE = 64


class Searcher:
    """`tree` and `search` have room to spare; `search.counts` says how much of them is in use."""

    def __init__(self, program: Program, tolerance: float) -> None:
        self.program, self.walk, self.work = program, new_walk(program, ROUNDING, True), new_work(program)
        self.tree = Tree._make([*(np.zeros(_FIRST_SIZE, kind) for kind in TYPES[:-1]), self.walk.ranged])
        self.search = new_search(program, len(self.walk.states), _FIRST_SIZE)
        self._signs = np.zeros(len(program.leaks), np.int64), np.zeros(len(program.curvatures), np.int64)
        self._curved = (program.leaks < 1).astype(np.int64)
        self._tolerance, self._units, self._resume = tolerance, -1, False

    def columns(self, instance: Instance) -> int:
        """Find which units are not convex. Each is a column of the LP, as are the variables and squares."""
        program = self.program
        find_signs(program, instance, *self._signs, self.walk.ranged)
        return int(self._curved.dot(self.walk.ranged)) + len(program.lower) + len(program.curvatures)

    def start(self, instance: Instance, guess: Array | None = None) -> None:
        """Forget the last search, and open the root."""
        program, tree, search, counts = self.program, self.tree, self.search, self.search.counts
        columns = self.columns(instance)
        if (units := self._curved.dot(self.walk.ranged)) > self._units:
            if columns > MAX_COLUMNS:
                raise InputError(
                    f"A global search takes at most {MAX_COLUMNS:,} inputs, squares and units that are not "
                    f"convex; this problem has {columns:,}. Use a smaller network or a shorter horizon."
                )
            self._lp, self._units = new_relaxation(program, *self._signs, units), units
        self.instance, self._resume = instance, False
        tree.splits[0], tree.cutoffs[0], tree.starts[0], tree.ends[0] = LEAF, np.inf, 0, 0
        search.bounds[0], search.opens[0] = -np.inf, 0
        for array in (counts, search.figures, search.prices, search.pseudocosts):
            array.fill(0)
        counts[BRANCHES], counts[OPEN], counts[RANGED] = 1, 1, units > 0
        counts[PLAIN] = len(program.row_starts) == 2 and units == self._curved.sum()
        counts[NEXT_TRY] = 0 if guess is not None else 1 if units else NEVER
        search.figures[BEST], search.figures[GAP] = np.inf, self._tolerance
        search.x[:] = (program.lower + program.upper) / 2 if guess is None else guess

    def advance(self, budget: int) -> None:
        """Bound at most `budget` more branches."""
        self.reserve(2, len(self.walk.duals) + 1)
        arrays = self.tree, self.search, *self._lp, self.walk, self.work
        explore(self.program, self.instance, *arrays, budget, self._resume)
        self._resume = True

    @property
    def done(self) -> int:
        return self.search.counts.item(DONE)

    @property
    def opens(self) -> Indices:
        return self.search.opens[: self.search.counts[OPEN]]

    @property
    def bytes_used(self) -> int:
        return 80 * self.search.counts.item(BRANCHES) + 12 * self.search.counts.item(ENTRIES)

    def whole_tree(self) -> Tree:
        """A view of the part in use."""
        sizes: list[Any] = [self.search.counts[BRANCHES]] * 6 + [self.search.counts[ENTRIES]] * 2 + [None]
        return Tree._make(
            getattr(self.tree, name)[:size] for name, size in zip(Tree._fields, sizes, strict=True)
        )

    def proof(self) -> Tree:
        """A copy of the tree, less the splits that its bound does not need."""
        count = self.search.counts[BRANCHES]
        bounds, split = self.search.bounds[:count], self.tree.splits[:count] != LEAF
        return self.cut_out(split & (bounds < bounds[~split].min()))[0]

    def cut_out(self, split: Mask) -> tuple[Tree, Indices]:
        """A copy of the tree with only some splits, which include all above them; and where its branches are
        here."""
        tree, keep = self.tree, split[self.search.parents[: len(split)]]
        keep[0] = True
        kept = np.flatnonzero(keep)
        split, starts = split[kept], tree.starts[kept]
        lengths = tree.ends[kept] - starts
        ends, entries = lengths.cumsum(), runs(starts, lengths)
        copy = Tree(
            np.where(split, tree.splits[kept], LEAF),
            tree.levels[kept],
            kept.searchsorted(tree.children[kept]) * split,
            tree.cutoffs[kept],
            ends - lengths,
            ends,
            tree.places[entries],
            tree.duals[entries],
            tree.ranged.copy(),
        )
        return copy, kept

    def reserve(self, branches: int, entries: int) -> None:
        """Make room for more branches and multipliers."""
        if (count := self.search.counts[BRANCHES] + branches) > len(self.tree.splits):
            self.tree = _grown(self.tree, Tree._fields[:6], count)
            self.search = _grown(self.search, ("parents", "bounds", "distances", "opens"), count)
        if (count := self.search.counts[ENTRIES] + entries) > len(self.tree.duals):
            self.tree = _grown(self.tree, ("places", "duals"), count)


def _grown(record: Any, names: tuple[str, ...], least: int) -> Any:
    """With room to spare in some fields. Memory that is not yet written to costs nothing."""
    fields = {name: np.zeros(least + min(7 * least, 2**25), getattr(record, name).dtype) for name in names}
    for name, array in fields.items():
        array[: len(getattr(record, name))] = getattr(record, name)
    return record._replace(**fields)
