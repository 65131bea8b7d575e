"""Running the branch and bound: subtrees, passes over them, and the sharing of time between passes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cvxnn.landscape.branching import STATE, explore
from cvxnn.landscape.closed import settle
from cvxnn.landscape.cone import workspace
from cvxnn.landscape.local import Incumbent
from cvxnn.landscape.problem import Candidate, Problem, as_positive
from cvxnn.landscape.tree import Tape, empty_tree, plant, searchable

MAX_TAPE_BYTES = 2**27
_TAPE_CHUNK = 2**18
_SLICE = 20_000_000
"""The most effort, in estimated nanoseconds, between two looks at the clock."""


class Subtree(NamedTuple):
    """The networks with `positives` positive neurons in which samples[k] activates the bits patterns[k].

    The pairs are a path from the root: each sample is undecided where it stands.
    """

    positives: int
    samples: Sequence[int] = ()
    patterns: Sequence[int] = ()


class Pass:
    """One resumable pass over some subtrees, which shows that no loss in them is below `bound`.

    It aims for a bound of `goal` or for the incumbent's loss less the gap, whichever is lower.
    """

    def __init__(
        self, incumbent: Incumbent, subtrees: Sequence[Subtree], gap: float, goal: float, record: bool
    ) -> None:
        self.incumbent, self.waiting = incumbent, list(subtrees)
        problem = incumbent.problem
        self.tree, self.work = empty_tree(problem), workspace(problem.size, problem.rank)
        self.state = np.array(
            [(-1, 0, 0, 0, 0, math.inf, 0, goal, 1 - gap / 2, problem.slack(0, 0) / 2, problem.scatter)],
            STATE,
        )
        self.tapes: dict[int, list[Tape]] | None = {} if record else None
        self._buffer = Tape(np.empty(_TAPE_CHUNK * record, np.int32), np.empty(_TAPE_CHUNK * record))
        self._theta, self._bytes, self._positives = np.empty(problem.size), 0, 0

    @property
    def finished(self) -> bool:
        """Whether every subtree is closed, so that `bound` holds."""
        return not self.waiting and self.state["depth"][0] < 0

    @property
    def bound(self) -> float:
        """The least checked bound of the leaves so far."""
        return float(self.state["bound"][0])

    @property
    def nodes(self) -> int:
        """The nodes judged so far."""
        return int(self.state["nodes"][0])

    def advance(self, effort: int) -> int:
        """Search for about `effort` nanoseconds. Returns the effort that was not needed."""
        state, incumbent = self.state[0], self.incumbent
        while effort > 0 and not self.finished:
            if state["depth"] < 0:
                self._enter(self.waiting.pop(0))
            state["best"], state["codes"], state["values"] = incumbent.loss, 0, 0
            effort = explore(self.tree, self.work, self._buffer, self.state, self._theta, effort)
            incumbent.offer(Candidate(self.tree.signs, self._theta), float(state["best"]))
            if self.tapes is not None:
                codes, values = self._buffer.codes[: state["codes"]], self._buffer.values[: state["values"]]
                self.tapes.setdefault(self._positives, []).append(Tape(codes.copy(), values.copy()))
                self._bytes += codes.nbytes + values.nbytes
                if self._bytes > MAX_TAPE_BYTES:
                    self.tapes, self._buffer = None, Tape(codes[:0], values[:0])
        return effort

    def _enter(self, subtree: Subtree) -> None:
        self._positives = subtree.positives
        plant(self.tree, self.incumbent.problem, subtree.positives)
        top = len(subtree.samples)
        self.tree.levels["sample"][:top], self.tree.levels["first"][:top] = subtree.samples, subtree.patterns
        self.state["depth"], self.state["top"] = 0, top


@cache
def _compile() -> None:
    incumbent = Incumbent(Problem([0, 1], [0, 1], 1, True, False), np.random.default_rng(0), math.inf)
    incumbent.restart()
    settle(incumbent)
    Pass(incumbent, [Subtree(1)], 0.0, math.inf, False).advance(1)


def start_clock(time_limit: float | None) -> float:
    """The deadline, on `time.perf_counter`. Kernels are compiled first, which is not the search's time."""
    seconds = math.inf if time_limit is None else as_positive(time_limit, "time_limit")
    _compile()
    return time.perf_counter() + seconds


class Search:
    """The whole search. Most effort goes to the proof; the rest to restarts, and to a ladder of passes
    with rising goals, which keeps a useful bound at hand although the proof goes depth first.

    Effort is counted and not timed, so a search that finishes always gives the same answer.
    """

    def __init__(self, incumbent: Incumbent, gap: float, record: bool = False) -> None:
        self.incumbent, self.gap, self.record = incumbent, gap, record
        self.problem: Problem = incumbent.problem
        self.bound = self.problem.scatter
        self.tapes: dict[int, list[Tape]] | None = {} if record else None
        """The tree that shows `bound`; None if it was not asked for, or grew too large."""
        self.finished = self.interrupted = False
        self._proof: Pass | None = None
        self._rung: Pass | None = None
        self._nodes = self._last_rung = self._restart_credit = 0
        self._rise = 4.0

    @property
    def nodes(self) -> int:
        """The nodes judged in all passes."""
        return self._nodes + sum(each.nodes for each in (self._proof, self._rung) if each)

    def run(self, watch: Callable[[], bool] = lambda: False) -> None:
        """Go on until the proof ends, the deadline passes, `watch` returns True or Ctrl-C is pressed."""
        effort, spent = 500_000, 0
        try:
            while not self.finished:
                self._restart(
                    effort // (4 if spent < 5 * _SLICE else 16) if searchable(self.problem) else effort
                )
                if searchable(self.problem):
                    self._prove(effort)
                    if spent > 2 * _SLICE:
                        self._climb(effort // 6)
                loss = self.incumbent.loss
                self.finished |= loss - self.bound <= self.problem.slack(loss, self.gap) / 2
                if watch() or time.perf_counter() > self.incumbent.deadline:
                    break
                effort, spent = min(2 * effort, _SLICE), spent + effort
        except KeyboardInterrupt:
            self.interrupted = True

    def _restart(self, effort: int) -> None:
        self._restart_credit += effort
        while self._restart_credit > 0:
            self._restart_credit -= self.incumbent.restart()

    def _new_pass(self, goal: float) -> Pass:
        likely = int(np.sum(self.incumbent.best.signs > 0))
        counts = sorted(range(self.problem.neurons + 1), key=lambda positives: abs(positives - likely))
        return Pass(self.incumbent, [Subtree(count) for count in counts], self.gap, goal, self.record)

    def _adopt(self, done: Pass) -> None:
        if done.bound > self.bound:
            self.bound, self.tapes = done.bound, done.tapes

    def _prove(self, effort: int) -> None:
        self._proof = self._proof or self._new_pass(math.inf)
        self._proof.advance(effort)
        if self._proof.finished:
            self._adopt(self._proof)
            self.finished = True

    def _climb(self, effort: int) -> None:
        """Work on the ladder. Each goal is set so that its pass costs a few times the last one."""
        while effort > 0 and not self.finished:
            if self._rung is None:
                reached, rest = self.bound - self.problem.scatter, self.incumbent.loss - self.bound
                step = min(self._rise * max(reached, 0.005 * rest), min(self._rise, 0.7) * rest)
                self._rung = self._new_pass(self.bound + (step if rest > 1e-3 * reached else rest))
            effort = self._rung.advance(effort) - 100_000
            nodes = self._rung.nodes
            if self._rung.finished:
                self._rise = min(self._rise * (1.5 if nodes < 3 * self._last_rung else 1.0), 4.0)
                self._adopt(self._rung)
                self._nodes, self._last_rung, self._rung = self._nodes + nodes, nodes, None
            elif self._last_rung and nodes > 8 * self._last_rung + 1000:
                self._rise /= 3
                self._nodes, self._last_rung, self._rung = self._nodes + nodes, 2 * self._last_rung, None
