"""Dealing a pass's subtrees out to threads or to the user's executor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from cvxnn._core.threads import Workers, worker_count, workers
from cvxnn.landscape.branch_bound.passes import Pass
from cvxnn.landscape.branch_bound.subtrees import Explorer, Subtree, TaskReport
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.problem import TrainingProblem
from cvxnn.landscape.proof.tree import PATH_BYTES

SLICE = 20_000_000
"""The usual effort, in estimated nanoseconds, between two looks at the clock."""
_LONGEST_TASK = 100_000_000
_THREAD_BYTES = 2**29
"""The most that the threads' arrays take by default."""
_BUNDLE = 16
"""Subtrees to a task. Many close at once, and the task then has others to go on with."""


class _Task(NamedTuple):
    """Subtrees of a pass, the effort that they were allowed, and who hears of a better network."""

    work: Pass
    subtrees: list[Subtree]
    allowed: int
    incumbent: Incumbent

    def take(self, report: TaskReport) -> None:
        self.work.credit += self.allowed - report.effort
        if report.better is not None:
            self.incumbent.offer(report.better, report.loss)
        self.work.absorb(self.subtrees, report)


class Scheduler:
    """Works on passes: here while a pass is small, and then through `size` workers of a pool.

    Attributes:
        in_order: Whether reports are taken in the order of their tasks, so that timing never changes the
            answer. That suits threads; in a cluster, one slow worker would hold up all others.
        failure: Why the pool was given up and its work done here; empty if it was not.
    """

    def __init__(
        self, pool: Executor | None = None, size: int = 1, longest: int = SLICE, in_order: bool = True
    ) -> None:
        self.pool, self.size, self.longest, self.in_order, self.failure = pool, size, longest, in_order, ""
        self._tasks: dict[Future[TaskReport], _Task] = {}

    def advance(
        self, work: Pass, explorer: Explorer, incumbent: Incumbent, waiting: Callable[[], None]
    ) -> None:
        """Spend a pass's credit here, or give out a task, or take one back.

        `waiting` is called now and then while a task is late.
        """
        capacity = 2 * self.size + 1 - len(self._tasks)
        if self.pool is None or work.effort < SLICE:
            subtrees = work.idle
            report = explorer.run(subtrees, incumbent.loss, work.goal, work.credit, work.recording)
            _Task(work, subtrees, 0, incumbent).take(report)
            return
        work.divide(_BUNDLE * (2 * self.size + 1))
        idle = work.idle
        if not capacity or not idle:
            self._collect(waiting)
            return
        subtrees = idle[:: max(capacity, len(idle) // _BUNDLE)]
        effort = min(work.effort // (2 * self.size), self.longest)
        task = partial(explorer.run, subtrees, incumbent.loss, work.goal, effort, work.recording)
        try:
            self._tasks[self.pool.submit(task)] = _Task(work, subtrees, effort, incumbent)
            work.lent.update(subtrees)
            work.credit -= effort
        except Exception as error:
            self._give_up(error)

    def recall(self) -> None:
        """Drop the tasks that are out. Their subtrees are open again."""
        while self._tasks:
            future, task = self._tasks.popitem()
            task.work.lent.difference_update(task.subtrees)
            future.cancel()

    def _collect(self, waiting: Callable[[], None]) -> None:
        awaited = list(self._tasks)[: 1 if self.in_order else None]
        # `wait` does not see a future that was cancelled before it ran.
        while (future := next((each for each in awaited if each.done()), None)) is None:
            if not wait(awaited, 0.05, FIRST_COMPLETED).done:
                waiting()
        try:
            report = future.result()
        except Exception as error:
            self._give_up(error)
        else:
            self._tasks.pop(future).take(report)

    def _give_up(self, error: Exception) -> None:
        # A fault in the task itself is raised when its subtrees are searched here.
        self.recall()
        self.pool, self.size, self.failure = None, 1, f"{type(error).__name__}: {error}"


@contextmanager
def open_scheduler(problem: TrainingProblem, executor: Workers, threads: int | None) -> Iterator[Scheduler]:
    """A scheduler of threads, or of an executor's workers: `threads` of them, or all of a Dask cluster's."""
    size, count = worker_count(executor, threads), len(problem.samples.rows)
    if threads is None and executor is None:
        # A thread holds two paths, each about four levels deep for each unknown.
        path = min(8 * problem.size**2 * min(count, 4 * problem.size), PATH_BYTES)
        size = min(size, max(_THREAD_BYTES // (2 * (path + 200 * count)), 1))
    if executor is None and size == 1:
        yield Scheduler()
        return
    # A task must outweigh the dealing, and the walk down to its subtree, which passes all samples.
    longest = min(max(SLICE, size * SLICE // 4, 500 * count * problem.size), _LONGEST_TASK)
    with workers(executor, size) as pool:
        scheduler = (
            Scheduler(pool, size, longest)
            if executor is None
            else Scheduler(pool, size, _LONGEST_TASK, False)
        )
        try:
            yield scheduler
        finally:
            scheduler.recall()
