"""Branch and bound as `Problem` uses it: for tables of instances, from the last point or a general
solver's."""

from collections.abc import Callable, Sized
from functools import cached_property
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.threads import Workers, thread_count
from cvxnn.program.program import Instance, Program
from cvxnn.solve.solvers.answers import Answer, Answers
from cvxnn.solve.solvers.branch_bound.solver import BranchBound
from cvxnn.solve.solvers.interface import NATIVE, Deadline

_GENERAL_SHARE = 0.5  # of the time limit, for a general solver; the proof needs the rest
_AFTER_CTRL_C, _AFTER_LIMIT = 0.5, 0.1  # seconds, and a share of the limit


class _Stoppable(Deadline):
    """A deadline that has passed as soon as `stops` holds anything."""

    def __init__(self, seconds: float, stops: Sized) -> None:
        super().__init__(seconds)
        self._stops = stops

    def left(self) -> float:
        return 0.0 if len(self._stops) else super().left()


class GlobalSearch:
    """The counterpart of a `Dispatcher` for a program that needs a tree. One thread at a time.

    Args:
        tidy: Takes a solver's rounding out of a point.
        stops: Another thread ends the searches by putting something in here.
    """

    def __init__(
        self, program: Program, tolerance: float, tidy: Callable[[Array], Array] | None, stops: Sized
    ) -> None:
        self.program, self.tolerance, self._tidy, self._stops = program, tolerance, tidy, stops
        self._options: dict[str, Any] = {}
        self._start: Array | None = None
        self._hurry = np.inf

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts cold."""
        kept = {name: value for name, value in vars(self).items() if name != "_search"}
        return kept | {"_options": {}, "_start": None}

    @cached_property
    def _search(self) -> BranchBound:
        return BranchBound(self.program, self.tolerance)

    def prepare(self) -> BranchBound:
        """Set the search up now, so that the first solve need not."""
        return self._search

    def begin(self, threads: int | None, executor: Workers, progress: bool | None) -> None:
        """What follows is one solve of the user's, which may share its work out and which Ctrl-C may end.
        Its margins may take several searches; once one is cut short, the others are brief."""
        self._options = {
            "threads": None if threads is None else thread_count(threads),
            "executor": executor,
            "progress": progress,
        }
        self._hurry = np.inf

    def solve_table(
        self, costs: Array, tunings: Array, limits: Array, solver: str, seconds: float
    ) -> Answers:
        """Solve instances with no targets in turn, each within `seconds`. A table of one row serves all."""
        tables, targets = (costs, tunings, limits), np.zeros(len(self.program.curvatures))
        answers = Answers(self.program, max(map(len, tables)))
        for k in range(len(answers)):
            instance = Instance(
                costs[k % len(costs)], tunings[k % len(tunings)], limits[k % len(limits)], targets
            )
            answers[k] = answer = self._solve(
                instance, solver, _Stoppable(min(seconds, self._hurry), self._stops)
            )
            if self._search.interrupted and not self._options:
                raise KeyboardInterrupt
            if answer.late and self._options:
                self._hurry = min(
                    self._hurry, _AFTER_CTRL_C if self._search.interrupted else _AFTER_LIMIT * seconds
                )
        return answers

    def _solve(self, instance: Instance, solver: str, deadline: Deadline) -> Answer:
        start, name = self._start, None
        if solver not in ("auto", NATIVE):
            from cvxnn.solve.solvers.external.start import general_start

            share = Deadline(_GENERAL_SHARE * deadline.left())
            start, _ = general_start(self.program, instance, solver, self.tolerance, share)
            name = None if start is None else "HIGHS" if solver == "cvxpy" else solver.upper()
        answer = self._search.solve(instance, deadline, start=start, tidy=self._tidy, **self._options)
        self._start = self._start if answer.point is None else answer.point
        return answer._replace(solver=f"{name}, then {answer.solver}") if name else answer
