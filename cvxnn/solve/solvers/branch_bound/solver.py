"""A global search from start to verdict: its limits on time and memory, its progress, and its workers."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxnn._compiled.deferral import deferral
from cvxnn._compiled.jit import is_deferred
from cvxnn._core.arrays import Array
from cvxnn._core.progress import progress_bar
from cvxnn._core.threads import Workers, worker_count, workers
from cvxnn.program.checker.kernel import FEASIBLE
from cvxnn.program.checker.tree import TreeChecker, check_tree
from cvxnn.program.checker.verdict import PROVEN
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.program.tree import GAP
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.branch_bound.search import explore
from cvxnn.solve.solvers.branch_bound.searcher import Searcher
from cvxnn.solve.solvers.branch_bound.state import BEST
from cvxnn.solve.solvers.branch_bound.subtrees import share_out
from cvxnn.solve.solvers.interface import Deadline
from cvxnn.solve.solvers.stand_in import stand_in_first

NAME = "branch and bound"
MAX_BYTES = 2**29
"""Of a tree."""

_OUT_OF_TIME = "The time limit ended the search."
_SLICE, _TASK = 0.03, 0.25  # seconds between two looks at the clock, and for a worker's task
_ALONE = 0.1  # seconds before workers or a progress bar are worth starting
_FIRST_SLICE = 30_000  # branches times nodes
# Up to these, plain Python may stand in for kernels that are not yet compiled. It cannot stop within an LP.
_PLAIN_NODES, _PLAIN_COLUMNS = 1500, 32


class _Options(NamedTuple):
    nodes: float
    threads: int | None
    executor: Workers
    progress: bool | None
    first_slice: int


class BranchBound:
    """Prepared for one program with a finite box, and used by one thread at a time. The program's weights
    may change between solves.

    Attributes:
        interrupted: Whether Ctrl-C ended the last search.
    """

    def __init__(self, program: Program, tolerance: float = GAP) -> None:
        self.program, self.tolerance, self.interrupted = program, tolerance, False
        self.checker, self._searcher = TreeChecker(program, tolerance), Searcher(program, tolerance)

    def __reduce__(self) -> tuple[type, tuple[Program, float]]:
        """A copy prepares its own arrays."""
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
        tidy: Callable[[Array], Array] | None = None,
    ) -> Answer:
        """The best point with a checked bound, whatever ends the search.

        Args:
            start: A guess at the point, which need not be feasible. A local search begins there.
            nodes: The most branches to bound.
            tidy: Makes the point that is to be checked from the best one found.
        """
        size, most = len(self.program.leaks), np.inf if nodes is None else nodes
        options = _Options(most, threads, executor, progress, 1 + _FIRST_SLICE // size)
        usual = partial(self._attempt, instance, start, tidy, options)
        if is_deferred(explore) and (
            size > _PLAIN_NODES or self._searcher.columns(instance) > _PLAIN_COLUMNS
        ):
            deferral.end()
        if not is_deferred(explore):
            return usual(deadline)
        plain = partial(self._attempt, instance, start, tidy, _Options(most, 1, None, False, 1))
        return stand_in_first(plain, usual, deadline, lambda answer: answer.trouble != _OUT_OF_TIME)

    def _attempt(
        self,
        instance: Instance,
        start: Array | None,
        tidy: Callable[[Array], Array] | None,
        options: _Options,
        deadline: Deadline,
    ) -> Answer:
        searcher, done, self.interrupted = self._searcher, 0, False
        # The best point may allow a smaller gap than earlier ones did, and so need a second search.
        for _ in range(2):
            searcher.start(instance, start)
            try:
                stopped = self._run(deadline, options._replace(nodes=options.nodes - done))
            except KeyboardInterrupt:
                if not searcher.done:
                    raise
                stopped, self.interrupted = "Ctrl-C ended the search.", True
            search, tree, done = searcher.search, searcher.proof(), done + searcher.done
            start = search.best.copy() if search.figures[BEST] < np.inf else None
            point = start if start is None or tidy is None else tidy(start)
            if self.interrupted:  # the tree may be half written
                status, value, bound, allowed = check_tree(
                    self.program, instance, point, tree, self.tolerance
                )
            else:
                status, value, bound, allowed = self.checker.check(instance, point, tree)
            if stopped or status != FEASIBLE or value - bound > 1e3 * allowed:
                break
        proof = Candidate(point, search.zeros[: len(self.program.leaks)], search.prices.copy())
        trouble = "" if status in PROVEN else stopped or "Rounding left some branches of the search open."
        return Answer(status, value, bound, proof, NAME, done, trouble, bool(trouble and stopped), tree)

    def _run(self, deadline: Deadline, options: _Options) -> str:
        """Search, and say what ended that early, if anything. Time is kept back for the check."""
        searcher, budget, began = self._searcher, options.first_slice, deadline.spent()
        bar, pool, to_check, tasks = None, None, 0.0, 1
        with ExitStack() as stack:
            while True:
                before, done = deadline.spent(), searcher.done
                searcher.advance(int(min(budget, options.nodes - done)))
                if not len(searcher.opens):
                    return ""
                now = deadline.spent()
                rate = (searcher.done - done + 1) / max(now - before, 1e-6)
                budget = int(min(8 * budget, 1 + _SLICE * rate / tasks**2))
                if not to_check and now - began > max(_SLICE, deadline.left() / 50):
                    self.checker.bound(searcher.instance, searcher.whole_tree())
                    to_check = (deadline.spent() - now) / (searcher.done + 1)
                if (left := deadline.left() - to_check * searcher.done) <= 0:
                    return _OUT_OF_TIME
                if searcher.done >= options.nodes:
                    return "The limit on branches ended the search."
                if searcher.bytes_used > MAX_BYTES:
                    return f"The tree reached its limit of {MAX_BYTES >> 20} MiB, which ended the search."
                if now - began < _ALONE:
                    continue
                if bar is None:
                    bar = stack.enter_context(progress_bar("Searching", None, options.progress, " branches"))
                    tasks = worker_count(options.executor, options.threads)
                if not bar.disable:
                    best, bound = searcher.search.figures[BEST], searcher.search.bounds[searcher.opens].min()
                    bar.set_postfix_str(f"gap {max(best - bound, 0):.3g}", refresh=False)
                    bar.update(searcher.done - bar.n)
                if (tasks > 1 or options.executor is not None) and len(searcher.opens) >= 2 * tasks:
                    if pool is None:
                        pool = stack.enter_context(workers(options.executor, options.threads))
                    share = min(rate * min(_TASK, left / 4), (options.nodes - searcher.done) / tasks)
                    share_out(searcher, pool, tasks, int(share))
