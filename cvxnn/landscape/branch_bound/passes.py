"""One pass over all networks: which parts of the tree are open, and what the closed ones show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cvxnn.landscape.branch_bound.subtrees import Closed, Subtree, TaskReport
from cvxnn.landscape.proof.tree import Tape

MAX_TAPE_BYTES = 2**27


@dataclass(eq=False)
class Pass:
    """Once `finished`, it shows that no loss is below `bound`.

    A subtree stays in `parts` while a task has it, and is replaced in one step. So a lost task, Ctrl-C or
    a checkpoint at any moment leaves every network covered.

    Attributes:
        parts: The open subtrees and, if `recording`, the tape between them, each tree in depth-first order.
        goal: No leaf needs a higher bound than this.
        bound: The least checked bound of the leaves so far.
        effort: Estimated nanoseconds spent so far.
        credit: The effort that it may still take, less what its tasks were allowed.
        lent: The open subtrees that tasks are working on.
    """

    parts: list[Closed | Subtree]
    goal: float
    recording: bool
    bound: float = math.inf
    nodes: int = 0
    effort: int = 0
    credit: int = 0
    lent: set[Subtree] = field(default_factory=set)

    @property
    def idle(self) -> list[Subtree]:
        """The open subtrees that no task has."""
        return [part for part in self.parts if isinstance(part, Subtree) and part not in self.lent]

    @property
    def finished(self) -> bool:
        """Whether every subtree is closed."""
        return not any(isinstance(part, Subtree) for part in self.parts)

    def divide(self, wanted: int) -> None:
        """Split idle subtrees, the largest first, until `wanted` are open or none can be split."""
        idle = self.idle
        missing = wanted - len(idle) - len(self.lent)
        for subtree in sorted(idle, key=lambda each: each.top):
            if missing <= 0:
                break
            pieces = subtree.split(missing + 1)
            self._replace(subtree, pieces)
            missing -= len(pieces) - 1

    def absorb(self, subtrees: Sequence[Subtree], report: TaskReport) -> None:
        """Take in what a task did with these subtrees."""
        self.bound = min(self.bound, report.bound)
        self.nodes, self.effort = self.nodes + report.nodes, self.effort + report.effort
        for subtree, outcome in zip(subtrees, report.outcomes, strict=False):
            self._replace(subtree, [part for part in outcome if self.recording or isinstance(part, Subtree)])
        self.lent.difference_update(subtrees)
        tapes = (part.tape for part in self.parts if isinstance(part, Closed))
        if self.recording and sum(codes.nbytes + values.nbytes for codes, values in tapes) > MAX_TAPE_BYTES:
            self.recording = False
            self.parts = [part for part in self.parts if isinstance(part, Subtree)]

    def trees(self) -> tuple[Tape, ...]:
        """The whole tape for each count of positive neurons, of a pass that finished `recording`."""
        stretches: dict[int, list[Tape]] = {}
        for part in self.parts:
            if isinstance(part, Closed):
                stretches.setdefault(part.positives, []).append(part.tape)
        return tuple(
            Tape(*map(np.concatenate, zip(*tapes, strict=True))) for _, tapes in sorted(stretches.items())
        )

    def _replace(self, subtree: Subtree, parts: Sequence[Closed | Subtree]) -> None:
        place = self.parts.index(subtree)
        self.parts[place : place + 1] = parts
