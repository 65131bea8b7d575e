"""One thread's search, with its arrays: starting it, letting its tree grow, and cutting parts out."""

from typing import Any, NamedTuple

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
    TO_POLISH,
    new_search,
)

MAX_COLUMNS = 3000
"""Of variables, squares and units that are not convex. The tableau is dense."""
_PER_BRANCH = ("splits", "levels", "children", "cutoffs", "starts", "ends")
_BESIDE = ("parents", "bounds", "distances", "opens")


class Part(NamedTuple):
    """Some of a tree's branches, with all that a search needs to go on from those that are open."""

    tree: Tree
    parents: Indices
    bounds: Array
    distances: Array
    opens: Indices
    figures: Array
    best: Array
    prices: Array
    pseudocosts: Array


class Searcher:
    def __init__(self, program: Program, tolerance: float) -> None:
        self.program, self.walk, self.work = program, new_walk(program, ROUNDING, True), new_work(program)
        count = len(program.leaks)
        self._signs, self._units = (
            (np.zeros(count, np.int64), np.zeros(len(program.curvatures), np.int64)),
            -1,
        )
        self._curved = (program.leaks < 1).astype(np.int64)
        self.tree = Tree(*(np.zeros(64, kind) for kind in TYPES[:-1]), self.walk.ranged)  # type: ignore[call-arg]
        self.search = new_search(program, len(self.walk.states), 64)
        self._tolerance, self._resume = tolerance, False

    def start(self, instance: Instance, guess: Array | None = None) -> None:
        """Forget the last search, and open the root."""
        program, tree, search = self.program, self.tree, self.search
        find_signs(program, instance, *self._signs, self.walk.ranged)
        if (units := self._curved.dot(self.walk.ranged)) > self._units:
            if (columns := units + len(program.lower) + len(program.curvatures)) > MAX_COLUMNS:
                raise InputError(
                    f"A global search takes at most {MAX_COLUMNS:,} inputs, squares and units that are not "
                    f"convex; this problem has {columns:,}. Use a smaller network or a shorter horizon."
                )
            self._lp, self._units = new_relaxation(program, *self._signs, units), units
        self.instance, self._resume = instance, False
        tree.splits[0], tree.cutoffs[0], tree.starts[0], tree.ends[0] = LEAF, np.inf, 0, 0
        search.bounds[0], search.opens[0] = -np.inf, 0
        for array in (search.counts, search.figures, search.prices, search.pseudocosts):
            array.fill(0)
        search.counts[BRANCHES] = search.counts[OPEN] = 1
        search.counts[RANGED] = units > 0
        search.counts[PLAIN] = (
            units == self._curved.sum() and len(instance.limits) + len(instance.targets) == 1
        )
        search.counts[NEXT_TRY] = 0 if guess is not None else 1 if units else NEVER
        search.figures[BEST], search.figures[GAP] = np.inf, self._tolerance
        search.x[:] = (program.lower + program.upper) / 2 if guess is None else guess

    def advance(self, budget: int) -> None:
        """Bound at most `budget` more branches."""
        self._reserve(2, len(self.walk.duals) + 1)
        explore(
            self.program,
            self.instance,
            self.tree,
            self.search,
            *self._lp,
            self.walk,
            self.work,
            budget,
            self._resume,
        )
        self._resume = True

    @property
    def opens(self) -> Indices:
        return self.search.opens[: self.search.counts[OPEN]]

    @property
    def bytes_used(self) -> int:
        return 80 * self.search.counts.item(BRANCHES) + 12 * self.search.counts.item(ENTRIES)

    def bound(self) -> float:
        """The least over the leaves."""
        count = self.search.counts[BRANCHES]
        return self.search.bounds[:count][self.tree.splits[:count] == LEAF].min()

    def proof(self) -> Tree:
        """The tree, less the splits that its bound does not need."""
        count = self.search.counts[BRANCHES]
        return self._cut_out(
            (self.search.bounds[:count] < self.bound()) & (self.tree.splits[:count] != LEAF)
        )[0]

    def part(self, opens: Indices) -> tuple[Part, Indices]:
        """The paths to some open branches, and where each of its branches is here."""
        search, split = self.search, np.zeros(self.search.counts[BRANCHES], bool)
        level = opens
        while len(level := np.unique(search.parents[level[level > 0]])):
            split[level] = True
        tree, kept = self._cut_out(split)
        beside = kept.searchsorted(search.parents[kept]), search.bounds[kept], search.distances[kept]
        found = (array.copy() for array in (search.figures, search.best, search.prices, search.pseudocosts))
        return Part(tree, *beside, kept.searchsorted(opens), *found), kept  # type: ignore[call-arg]

    def whole(self) -> Part:
        search, count, entries = self.search, *self.search.counts[[BRANCHES, ENTRIES]]
        tree = Tree(
            *(array[:count] for array in self.tree[:6]),
            *(array[:entries] for array in self.tree[6:8]),
            self.tree.ranged,
        )  # type: ignore[call-arg]
        beside = (array[:count] for array in search[:3])
        return Part(tree, *beside, self.opens, search.figures, search.best, search.prices, search.pseudocosts)  # type: ignore[call-arg]

    def graft(self, part: Part, places: Indices, given: Indices, entries: int) -> None:
        """Take in a part whose first branches are at `places` here. It has worked on those that were `given`
        to it as open, and its multipliers from `entries` on are new."""
        counts, old, new = self.search.counts, len(places), len(part.parents)
        self._reserve(new - old, len(part.tree.duals) - entries)
        tree, search, shift = self.tree, self.search, counts[ENTRIES] - entries
        places, own = (
            np.append(places, counts[BRANCHES] + np.arange(new - old)),
            np.append(given, np.arange(old, new)),
        )
        at, filled = places[own], slice(counts[ENTRIES], len(part.tree.duals) + shift)
        tree.places[filled], tree.duals[filled] = part.tree.places[entries:], part.tree.duals[entries:]
        for ours, theirs in ((tree.starts, part.tree.starts), (tree.ends, part.tree.ends)):
            ours[at] = np.maximum(theirs[own], entries) + shift
        tree.levels[at], tree.cutoffs[at], tree.children[at] = (
            part.tree.levels[own],
            part.tree.cutoffs[own],
            places[part.tree.children[own]],
        )
        search.parents[at], search.bounds[at], search.distances[at] = (
            places[part.parents[own]],
            part.bounds[own],
            part.distances[own],
        )
        tree.splits[at], counts[BRANCHES], counts[ENTRIES] = (
            part.tree.splits[own],
            counts[BRANCHES] + new - old,
            filled.stop,
        )
        search.opens[counts[OPEN] :][: len(part.opens)] = places[part.opens]
        counts[OPEN] += len(part.opens)
        if part.figures[BEST] < search.figures[BEST]:
            search.best[:], search.prices[:], search.figures[:] = part.best, part.prices, part.figures
            counts[TO_POLISH] = 1
        search.pseudocosts[:] = np.maximum(search.pseudocosts, part.pseudocosts)

    def _cut_out(self, split: Mask) -> tuple[Tree, Indices]:
        """A copy of the tree with only some splits, which include all those above them."""
        tree, keep = self.tree, split[self.search.parents[: len(split)]]
        keep[0] = True
        kept = np.flatnonzero(keep)
        split, starts = split[kept], tree.starts[kept]
        lengths = tree.ends[kept] - starts
        ends, entries = lengths.cumsum(), runs(starts, lengths)
        splits, children = (
            np.where(split, tree.splits[kept], LEAF),
            kept.searchsorted(tree.children[kept]) * split,
        )
        numbers = tree.places[entries], tree.duals[entries], tree.ranged.copy()
        return Tree(
            splits, tree.levels[kept], children, tree.cutoffs[kept], ends - lengths, ends, *numbers
        ), kept

    def _reserve(self, branches: int, entries: int) -> None:
        counts = self.search.counts
        if (count := counts[BRANCHES] + branches) > len(self.tree.splits):
            self.tree, self.search = (
                _grown(self.tree, _PER_BRANCH, count),
                _grown(self.search, _BESIDE, count),
            )
        if (count := counts[ENTRIES] + entries) > len(self.tree.duals):
            self.tree = _grown(self.tree, ("places", "duals"), count)


def _grown(record: Any, names: tuple[str, ...], least: int) -> Any:
    """With room to spare in some fields. Memory that is not yet written to costs nothing."""
    fields = {name: np.zeros(least + min(7 * least, 2**24), getattr(record, name).dtype) for name in names}
    for name, array in fields.items():
        array[: len(getattr(record, name))] = getattr(record, name)
    return record._replace(**fields)


def work_on(program: Program, instance: Instance, budget: int, part: Part) -> tuple[Part, int]:
    """A worker's task: the part after at most `budget` more branches, and how many that took."""
    searcher = Searcher(program, part.figures[GAP])
    searcher.start(instance)
    counts = searcher.search.counts
    counts[BRANCHES] = counts[OPEN] = 0
    searcher.graft(part, np.zeros(0, np.int64), np.zeros(0, np.int64), 0)
    counts[TO_POLISH], counts[NEXT_TRY] = 0, counts[NEXT_TRY] + budget // 2
    while counts[OPEN] and counts[DONE] < budget:
        searcher.advance(budget - counts[DONE])
    return searcher.whole(), counts.item(DONE)
