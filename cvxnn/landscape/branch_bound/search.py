"""Running the branch and bound: how effort is shared between the proof, restarts and a ladder of bounds."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from cvxnn._core.limits import check_time_limit
from cvxnn.landscape.branch_bound.blocks import BlockBound
from cvxnn.landscape.branch_bound.passes import Pass
from cvxnn.landscape.branch_bound.scheduler import SLICE, Scheduler
from cvxnn.landscape.branch_bound.subtrees import ROOT, Explorer, Subtree
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.problem import TrainingProblem
from cvxnn.landscape.proof.tree import searchable


@cache
def compile_kernels() -> None:
    """Compile the search's kernels, or load them from the cache."""
    incumbent = Incumbent(TrainingProblem([0, 1], [0, 1], 1, True, False), np.random.default_rng(0), math.inf)
    incumbent.restart()
    incumbent.settle()
    Explorer(incumbent.problem, 0.0).run([Subtree(1, ROOT)], 1.0, math.inf, 1, False)


def start_clock(time_limit: float | None) -> float:
    """The deadline, on `time.perf_counter`. Kernels are compiled first, which is not the search's time."""
    seconds = check_time_limit(time_limit)
    compile_kernels()
    return time.perf_counter() + seconds


@dataclass
class Ladder:
    """What earlier rungs teach about the next.

    Attributes:
        nodes: Of all earlier rungs.
        last: The nodes of the last one.
        rise: How far the next goal lies above the bound, as a multiple of the bound.
    """

    nodes: int = 0
    last: int = 0
    rise: float = 4.0


class _StopError(Exception):
    """Ends a search from wherever it looks at the clock."""


class BranchAndBound:
    """The whole search. Most effort goes to the proof; the rest to restarts, and to a ladder of passes
    with rising goals, which keeps a useful bound at hand although the proof goes depth first. If the ladder
    shows that the proof cannot end in time, the bound from blocks of samples takes its share.

    Effort is counted and not timed, so with equally many threads a search that finishes always gives
    the same answer.

    Attributes:
        proof: The pass with no goal but the optimum.
        rung: The ladder's present pass.
        shown: The finished pass with the highest bound.
        blocks: The bound from blocks, once begun. It is not for a search that records or is saved.
    """

    def __init__(self, incumbent: Incumbent, gap: float, record: bool = False, saved: bool = False) -> None:
        self.incumbent, self.gap, self.record = incumbent, gap, record
        self.problem: TrainingProblem = incumbent.problem
        self.proof: Pass | None = None
        self.rung: Pass | None = None
        self.shown: Pass | None = None
        self.ladder, self.effort, self.interrupted = Ladder(), 0, False
        self.blocks: BlockBound | None = None
        self._blocks_lead = False
        self._restart_credit, self._began, self._one_tree = 0, time.perf_counter(), record or saved

    @property
    def bound(self) -> float:
        """No network has a lower loss, in inner units."""
        return max(self.tree_bound, self.blocks.bound if self.blocks else 0.0)

    @property
    def tree_bound(self) -> float:
        """The bound of the trees on all samples."""
        return self.shown.bound if self.shown else self.problem.scatter

    @property
    def finished(self) -> bool:
        """Whether more effort would be in vain."""
        loss = self.incumbent.loss
        closed = loss - self.bound <= self.problem.slack(loss, self.gap) / 2
        return closed or (self.proof is not None and self.proof.finished)

    @property
    def hopeful(self) -> bool:
        """Whether more time should raise the bound: it has begun to rise, or there are flats to work on."""
        on_flats = self.blocks is not None and self.blocks.rank < self.problem.rank
        return on_flats or self.bound > self.problem.scatter

    @property
    def nodes(self) -> int:
        """The nodes judged in all passes."""
        return self.ladder.nodes + sum(each.nodes for each in (self.proof, self.rung) if each)

    def run(self, watch: Callable[[], None] = lambda: None, scheduler: Scheduler | None = None) -> None:
        """Go on until the proof ends, the deadline passes or Ctrl-C is pressed. Calls `watch` often."""
        scheduler = scheduler or Scheduler()

        @cache
        def explorer(for_proof: bool) -> Explorer:
            return Explorer(self.problem, self.gap)

        def look() -> None:
            watch()
            if time.perf_counter() > self.incumbent.deadline:
                raise _StopError

        def advance(work: Pass) -> None:
            scheduler.advance(work, explorer(work is self.proof), self.incumbent, look)

        try:
            while not self.effort or not self.finished:
                effort = min(self.effort + 500_000, SLICE)
                if searchable(self.problem):
                    self._restart(effort // self._restart_divisor(scheduler.size))
                    own = effort - self._bound_by_blocks(effort, scheduler, look)
                    self._prove(own, advance)
                    if self.effort > 2 * SLICE:
                        self._climb(own // 6, advance)
                else:
                    self._restart(effort)
                self.effort += effort
                look()
        except _StopError:
            pass
        except KeyboardInterrupt:
            self.interrupted = True
        self._adopt(self.proof)
        self._adopt(self.rung)

    def _bound_by_blocks(self, effort: int, scheduler: Scheduler, waiting: Callable[[], None]) -> int:
        """Give the blocks a little effort on the side, or most of the proof's, which is returned."""
        if self.blocks is None and self.effort > 15 * SLICE and not self._one_tree:
            self.blocks = BlockBound(self.incumbent, self.tree_bound)
        if self.blocks is None or self.blocks.finished:
            return 0
        # The ladder has had a seventh of the time, and a tree grows with over the third power of its bound.
        spent, left = time.perf_counter() - self._began, self.incumbent.deadline - time.perf_counter()
        free = self.problem.scatter if self.problem.output_bias else self._certain_loss
        share = max(self.tree_bound - free, 0.0) / max(self.incumbent.loss - free, 1e-300)
        out_of_reach = spent > 0.1 * left and spent / 7 > 3 * left * share**3
        self._blocks_lead |= out_of_reach and self.blocks.bound > self.tree_bound
        if self._blocks_lead:
            self.blocks.advance(effort, scheduler, waiting)
            return effort - effort // 16
        if share < 0.5:  # in this thread, so that the proof's tasks keep their order
            self.blocks.advance(effort // 12, Scheduler(), waiting)
        return 0

    @cached_property
    def _certain_loss(self) -> float:
        """What one neuron with no output bias loses on the targets of the other sign, at no cost in nodes."""
        counts, targets = self.problem.samples.counts, self.problem.samples.targets
        least = min(float(counts @ np.maximum(sign * targets, 0.0) ** 2) for sign in (1, -1))
        return self.problem.scatter + least * (self.problem.neurons == 1)

    def _restart_divisor(self, workers: int) -> int:
        step = self.incumbent.step_effort
        if step > SLICE // 20 and self.effort < 200 * step:
            return 1  # with so many samples, the tree is slow to find any good network
        # Restarts stay in this thread, so they must not grow with the scheduler.
        return 4 if self.effort < 5 * SLICE else 16 * workers

    def _restart(self, effort: int) -> None:
        self._restart_credit += effort
        while self._restart_credit > 0:
            self._restart_credit -= self.incumbent.restart()

    def _new_pass(self, goal: float) -> Pass:
        likely = int(np.sum(self.incumbent.best.signs > 0))
        counts = sorted(range(self.problem.neurons + 1), key=lambda positives: abs(positives - likely))
        return Pass([Subtree(count, ROOT) for count in counts], goal, self.record)

    def _adopt(self, work: Pass | None) -> None:
        if work and work.finished and work.bound > self.tree_bound:
            self.shown = work

    def _prove(self, effort: int, advance: Callable[[Pass], None]) -> None:
        self.proof = self.proof or self._new_pass(math.inf)
        self.proof.credit += effort
        while self.proof.credit > 0 and not self.proof.finished:
            advance(self.proof)

    def _climb(self, effort: int, advance: Callable[[Pass], None]) -> None:
        """Work on the ladder. Each goal is set so that its pass costs a few times the last one."""
        ladder, rung = self.ladder, self.rung or self._new_pass(self._next_goal())
        self.rung, rung.credit = rung, rung.credit + effort
        while not self.finished:
            if rung.finished:
                ladder.rise = min(ladder.rise * (1.5 if rung.nodes < 3 * ladder.last else 1.0), 4.0)
                ladder.last = rung.nodes
                self._adopt(rung)
            elif ladder.last and rung.nodes > 8 * ladder.last + 1000:
                ladder.rise, ladder.last = ladder.rise / 3, 2 * ladder.last
            elif rung.credit > 0 and rung.idle:
                advance(rung)
                continue
            else:
                break
            ladder.nodes, credit = ladder.nodes + rung.nodes, rung.credit - 100_000
            self.rung = rung = self._new_pass(self._next_goal())
            rung.credit = credit

    def _next_goal(self) -> float:
        reached, rest = self.tree_bound - self.problem.scatter, self.incumbent.loss - self.tree_bound
        rise = self.ladder.rise
        step = min(rise * max(reached, 0.005 * rest), min(rise, 0.7) * rest)
        return self.tree_bound + (step if rest > 1e-3 * reached else rest)
