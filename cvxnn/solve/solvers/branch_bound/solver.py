"""A global search from start to verdict: its limits on time and memory, its progress, and its workers."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.progress import progress_bar
from cvxnn._core.threads import Workers, thread_count, workers
from cvxnn.program.checker.kernel import FAILED, FEASIBLE
from cvxnn.program.checker.tree import TreeChecker
from cvxnn.program.checker.verdict import PROVEN
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.program.tree import GAP
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.branch_bound.searcher import Searcher, work_on
from cvxnn.solve.solvers.branch_bound.state import BEST, DONE, OPEN
from cvxnn.solve.solvers.interface import Deadline

NAME = "branch and bound"
MAX_BYTES = 2**29
"""Of a tree."""

_SLICE, _TASK = 0.03, 0.25  # seconds between two looks at the clock, and for a worker's task
_ALONE = 0.1  # seconds before workers or a progress bar are worth starting
_BUNDLE = 64  # open branches to a task; many close at once


class BranchBound:
    """Prepared for one program with a finite box, and used by one thread at a time.

    Attributes:
        interrupted: Whether Ctrl-C ended the last search.
    """

    def __init__(self, program: Program, tolerance: float = GAP) -> None:
        self.program, self.tolerance, self.interrupted = program, tolerance, False
        self.checker, self._searcher = TreeChecker(program, tolerance), Searcher(program, tolerance)

    def __reduce__(self) -> tuple[type, tuple[Program, float]]:
        return BranchBound, (self.program, self.tolerance)

    def solve(
        self,
        instance: Instance,
        deadline: Deadline,
        start: Array | None = None,
        nodes: int | None = None,
        threads: int | None = 1,
        executor: Workers = None,
        progress: bool | None = False,
        tidy: Callable[[Array], Array] = np.copy,
    ) -> Answer:
        """The best point with a checked bound, whatever ends the search.

        Args:
            start: A guess at the point, which need not be feasible.
            nodes: The most branches to bound.
            tidy: Makes the point that is to be checked from the best one found.
        """
        searcher, done, self.interrupted = self._searcher, 0, False
        # A better point can have a smaller scale, for which branches were closed too soon.
        for _ in range(2):
            searcher.start(instance, start)
            try:
                stopped = self._run(
                    deadline, np.inf if nodes is None else nodes - done, threads, executor, progress
                )
            except KeyboardInterrupt:
                stopped, self.interrupted = "Ctrl-C", True
            search, tree = searcher.search, searcher.proof()
            point, done = (
                tidy(search.best.copy()) if search.figures[BEST] < np.inf else None,
                done + search.counts.item(DONE),
            )
            status, value, bound, allowed = self.checker.check(instance, point, tree)
            if stopped or status != FEASIBLE or value - bound > 1e3 * allowed or point is start:
                break
            start = point
        proof = Candidate(point, search.zeros[: len(self.program.leaks)], search.prices.copy())
        trouble = (
            ""
            if status in PROVEN
            else f"{stopped} ended the search."
            if stopped
            else "Rounding left some branches of the search open."
        )
        return Answer(
            status,
            value,
            bound,
            proof,
            NAME,
            done,
            trouble,
            bool(stopped) and status in (FEASIBLE, FAILED),
            tree,
        )

    def _run(
        self, deadline: Deadline, nodes: float, threads: int | None, executor: Workers, progress: bool | None
    ) -> str:
        """Search, and return what ended it early, if anything."""
        searcher, budget, began, checking = self._searcher, 16, deadline.spent(), None
        counts, bar, pool = searcher.search.counts, None, None
        with ExitStack() as stack:
            while True:
                before, done = deadline.spent(), counts[DONE]
                searcher.advance(int(min(budget, nodes - done)))
                if not counts[OPEN]:
                    return ""
                now = deadline.spent()
                rate = (counts[DONE] - done + 1) / max(now - before, 1e-6)
                budget = int(min(8 * budget, max(1, _SLICE * rate)))
                if now - began > _ALONE:
                    if bar is None:
                        bar = stack.enter_context(progress_bar("Searching", None, progress, "branch"))
                    if not bar.disable:
                        best, bound = (
                            searcher.search.figures[BEST],
                            searcher.search.bounds[searcher.opens].min(),
                        )
                        bar.set_postfix_str(f"gap {best - bound:.3g}", refresh=False)
                        bar.update(counts[DONE] - bar.n)
                    if checking is None and deadline.left() < 20 * (now - began):
                        self.checker.bound(searcher.instance, searcher.whole().tree)
                        checking = (deadline.spent() - now) / counts[DONE]
                left = deadline.left() - (checking or 0.0) * counts[DONE]
                if left <= 0:
                    return "The time limit"
                if counts[DONE] >= nodes:
                    return "The limit on branches"
                if searcher.bytes_used > MAX_BYTES:
                    return f"The limit of {MAX_BYTES >> 20} MiB on the tree"
                size = thread_count(threads)
                if now - began > _ALONE and (size > 1 or executor is not None) and counts[OPEN] >= 2 * size:
                    pool = pool or stack.enter_context(workers(executor, threads))
                    share = min(rate * min(_TASK, left / 2), (nodes - counts[DONE]) / size)
                    self._share_out(pool, size, int(share) + 1)
                    budget = max(1, budget // 8)

    def _share_out(self, pool, size: int, budget: int) -> None:
        """Deal the open branches with the lowest bounds to some tasks, and take in what they found."""
        searcher = self._searcher
        opens = searcher.opens[np.argsort(-searcher.search.bounds[searcher.opens], kind="stable")]
        kept = max(len(opens) - _BUNDLE * size, 0)
        parts = [searcher.part(opens[kept + k :: size]) for k in range(size)]
        task = partial(work_on, self.program, searcher.instance, budget)
        results = list(pool.map(task, [part for part, _ in parts]))
        searcher.search.opens[:kept], searcher.search.counts[OPEN] = opens[:kept], kept
        for (given, places), (grown, done) in zip(parts, results, strict=True):
            searcher.graft(grown, places, given.opens, len(given.tree.duals))
            searcher.search.counts[DONE] += done
