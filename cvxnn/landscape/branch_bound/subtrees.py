"""Open parts of the tree, and the bounded task that works on them in any thread or process."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxnn.landscape.branch_bound.branching import STATE, explore
from cvxnn.landscape.cone.active_set import workspace
from cvxnn.landscape.problem import Indices, TrainingProblem, WhitenedNetwork
from cvxnn.landscape.proof.tree import Tape, empty_tree, make_root, next_flips

PATH_FIELDS = ("sample", "tied", "free", "first", "flips")
ROOT = np.zeros((0, len(PATH_FIELDS)), np.int64)
_TAPE_CHUNK = 2**18


@dataclass(frozen=True, eq=False)
class Subtree:
    """The nodes that a depth-first search visits from the end of `path` until it rises above depth `top`.

    Attributes:
        positives: The count of positive neurons, which names the tree.
        path: For each branch from the root down, the PATH_FIELDS of its level.
    """

    positives: int
    path: Indices
    top: int = 0

    def split(self, most: int) -> list[Subtree]:
        """The same nodes, in the same order, as up to `most` parts. The highest branches are cut first."""
        later: list[Subtree] = []
        for depth, (_, tied, free, first, flips) in enumerate(self.path[self.top :].tolist(), self.top):
            siblings: list[Indices] = []
            while (
                len(later) + len(siblings) + 1 < most and (flips := next_flips(tied, free, first, flips)) >= 0
            ):
                path = self.path[: depth + 1].copy()
                path[depth, -1] = flips
                siblings.append(path)
            # The last sibling also takes those that were not split off.
            parts = [Subtree(self.positives, path, depth + (path is not siblings[-1])) for path in siblings]
            later = parts + later
            if len(later) + 1 >= most:
                break
        return [Subtree(self.positives, self.path, len(later[0].path)), *later] if later else [self]


class Closed(NamedTuple):
    """A stretch of the tape of the tree with `positives` positive neurons."""

    positives: int
    tape: Tape


class TaskReport(NamedTuple):
    """What a task did.

    Attributes:
        outcomes: For each subtree that it began, what takes its place: its tape, and any nodes still open.
        bound: The least checked bound of the leaves that it closed.
        better: A network that beats the loss that it was given, or None; `loss` is the lower of the two.
    """

    outcomes: list[list[Closed | Subtree]]
    bound: float
    better: WhitenedNetwork | None
    loss: float
    nodes: int
    effort: int


class Explorer(threading.local):
    """The kernel's arrays for one problem. Each thread that uses it, and each copy, gets its own."""

    def __init__(self, problem: TrainingProblem, gap: float) -> None:
        self.problem, self.gap = problem, gap
        self._tree, self._work = empty_tree(problem), workspace(problem.size, problem.rank)
        self._state, self._theta = np.zeros(1, STATE), np.empty(problem.size)
        self._held: Subtree | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Explorer, (self.problem, self.gap)

    def run(
        self, subtrees: Sequence[Subtree], loss: float, goal: float, effort: int, record: bool
    ) -> TaskReport:
        """Search the subtrees in turn for about `effort` nanoseconds.

        A leaf is closed once its bound reaches `goal`, or comes within the gap of the best `loss`.
        """
        tree, state, left, better = self._tree, self._state[0], effort, None
        buffer = Tape(np.empty(_TAPE_CHUNK * record, np.int32), np.empty(_TAPE_CHUNK * record))
        state["nodes"], state["bound"], state["best"], state["goal"] = 0, math.inf, loss, goal
        state["share"], state["margin"] = 1 - self.gap / 2, self.problem.slack(0, 0) / 2
        state["rounding"], state["scatter"] = 5 * self.problem.rounding(1), self.problem.scatter
        outcomes: list[list[Closed | Subtree]] = []
        for subtree in subtrees:
            if left <= 0:
                break
            self._enter(subtree)
            outcomes.append([])
            while left > 0 and state["depth"] >= 0:
                state["codes"] = state["values"] = 0
                left = explore(tree, self._work, buffer, self._state, self._theta, left)
                if record:
                    tape = Tape(
                        buffer.codes[: state["codes"]].copy(), buffer.values[: state["values"]].copy()
                    )
                    outcomes[-1].append(Closed(subtree.positives, tape))
            if state["best"] < loss:
                better, loss = WhitenedNetwork(tree.signs.copy(), self._theta.copy()), float(state["best"])
            if state["depth"] >= 0:
                path = np.column_stack([tree.levels[name][: state["depth"]] for name in PATH_FIELDS])
                self._held = Subtree(subtree.positives, path, subtree.top)
                outcomes[-1].append(self._held)
        return TaskReport(outcomes, float(state["bound"]), better, loss, int(state["nodes"]), effort - left)

    def _enter(self, subtree: Subtree) -> None:
        state, depth, held, self._held = self._state[0], len(subtree.path), self._held, None
        if subtree is held:  # the arrays are as the last task left them
            return
        make_root(self._tree, self.problem, subtree.positives)
        for name, column in zip(PATH_FIELDS, subtree.path.T, strict=True) if depth else ():
            self._tree.levels[name][:depth] = column
        state["depth"], state["built"], state["top"] = depth, 0, subtree.top
