"""Sharing a search out. A worker gets the paths to some open branches, grows them, and hands them back."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.program import Indices, Instance, Program
from cvxnn.program.tree import Tree
from cvxnn.solve.solvers.branch_bound.searcher import Searcher
from cvxnn.solve.solvers.branch_bound.state import (
    BEST,
    BRANCHES,
    DONE,
    ENTRIES,
    GAP,
    NEXT_TRY,
    OPEN,
    SLACK,
    TO_POLISH,
)

_BUNDLE = 256  # open branches to a task; many close at once


class Part(NamedTuple):
    """Some of a tree's branches, with the fields of `Search` that it takes to go on from the open ones."""

    tree: Tree
    parents: Indices
    bounds: Array
    distances: Array
    opens: Indices
    figures: Array
    best: Array
    prices: Array
    pseudocosts: Array


def share_out(searcher: Searcher, pool: Executor, tasks: int, budget: int) -> None:
    """Deal out the open branches with the lowest bounds, and take in what came of `budget` steps a task."""
    opens = searcher.opens[np.argsort(-searcher.search.bounds[searcher.opens], kind="stable")]
    left = max(len(opens) - _BUNDLE * tasks, 0)
    parts = [_paths_to(searcher, opens[left + k :: tasks]) for k in range(tasks)]
    task = partial(_work_on, searcher.program, searcher.instance, budget)
    results = list(pool.map(task, [part for part, _ in parts]))
    searcher.search.opens[:left], searcher.search.counts[OPEN] = opens[:left], left
    for (given, places), (grown, done) in zip(parts, results, strict=True):
        _graft(searcher, grown, places, given.opens, len(given.tree.duals))
        searcher.search.counts[DONE] += done


def _paths_to(searcher: Searcher, opens: Indices) -> tuple[Part, Indices]:
    """The part that leads to some open branches, and where its branches are in the whole."""
    search, split, level = searcher.search, np.zeros(searcher.search.counts[BRANCHES], bool), opens
    while len(level := np.unique(search.parents[level[level > 0]])):
        split[level] = True
    tree, kept = searcher.cut_out(split)
    beside = kept.searchsorted(search.parents[kept]), search.bounds[kept], search.distances[kept]
    found = search.figures, search.best, search.prices, search.pseudocosts
    return Part(tree, *beside, kept.searchsorted(opens), *found), kept


def _work_on(program: Program, instance: Instance, budget: int, part: Part) -> tuple[Part, int]:
    """The part after at most `budget` more steps, and how many those were."""
    searcher, nothing = Searcher(program, part.figures[GAP]), np.zeros(0, np.int64)
    searcher.start(instance)
    counts = searcher.search.counts
    counts[BRANCHES] = counts[OPEN] = 0
    _graft(searcher, part, nothing, nothing, 0)
    counts[TO_POLISH], counts[NEXT_TRY] = 0, counts[NEXT_TRY] + budget // 2
    while counts[OPEN] and searcher.done < budget:
        searcher.advance(budget - searcher.done)
    search, used = searcher.search, slice(counts[BRANCHES])
    beside = search.parents[used], search.bounds[used], search.distances[used], searcher.opens
    found = search.figures, search.best, search.prices, search.pseudocosts
    return Part(searcher.whole_tree(), *beside, *found), searcher.done


def _graft(searcher: Searcher, part: Part, places: Indices, given: Indices, entries: int) -> None:
    """Take in a part whose first branches are at `places` in the searcher's tree. Of those, only the ones
    `given` to it as open have changed. Its multipliers from `entries` on are new."""
    counts, theirs, added = searcher.search.counts, part.tree, np.arange(len(places), len(part.parents))
    searcher.reserve(len(added), len(theirs.duals) - entries)
    tree, search, shift = searcher.tree, searcher.search, counts[ENTRIES] - entries
    filled = slice(counts[ENTRIES], len(theirs.duals) + shift)
    tree.places[filled], tree.duals[filled] = theirs.places[entries:], theirs.duals[entries:]
    places, changed = np.append(places, counts[BRANCHES] + np.arange(len(added))), np.append(given, added)
    for ours, new in (
        (tree.starts, np.maximum(theirs.starts, entries) + shift),
        (tree.ends, np.maximum(theirs.ends, entries) + shift),
        (tree.levels, theirs.levels),
        (tree.cutoffs, theirs.cutoffs),
        (tree.children, places[theirs.children]),
        (search.parents, places[part.parents]),
        (search.bounds, part.bounds),
        (search.distances, part.distances),
    ):
        ours[places[changed]] = new[changed]
    # The splits come last, so that Ctrl-C never leaves one without its children.
    counts[BRANCHES], counts[ENTRIES] = counts[BRANCHES] + len(added), filled.stop
    tree.splits[places[changed]] = theirs.splits[changed]
    search.opens[counts[OPEN] :][: len(part.opens)] = places[part.opens]
    counts[OPEN] += len(part.opens)
    if part.figures[BEST] < search.figures[BEST]:
        search.best[:], search.prices[:], search.figures[:SLACK] = (
            part.best,
            part.prices,
            part.figures[:SLACK],
        )
        counts[TO_POLISH] = 1
    np.maximum(search.pseudocosts, part.pseudocosts, out=search.pseudocosts)
