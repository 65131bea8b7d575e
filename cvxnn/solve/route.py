"""From a statement to its results: by the convex solvers, or by a global search."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, TypeAlias

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Result
from cvxnn._core.threads import Workers, one_blas_thread, spread
from cvxnn.program.checker.kernel import OPTIMAL, UNBOUNDED
from cvxnn.program.checker.verdict import TOLERANCE
from cvxnn.program.program import Program
from cvxnn.program.tree import GAP
from cvxnn.solve.caution import solve_cautiously
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.messages import explain, kept_off, outside_data, standing_notes
from cvxnn.solve.results import Results
from cvxnn.solve.solvers.answers import Answer, Answers
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.statement import Statement

if TYPE_CHECKING:
    from cvxnn.solve.solvers.global_search import GlobalSearch

MAX_BATCH = 2_000_000
# A batch is cut into runs of at most these lengths whatever the workers, so that they change no answer.
_CONVEX_RUN, _DISCRETE_RUN, _NONCONVEX_RUN = 256, 32, 1

Sharing: TypeAlias = tuple[int | None, Workers, bool | None]
"""The user's `threads`, `executor` and `progress`."""


@dataclass(frozen=True, eq=False)
class Route:
    """A statement to minimise (`sign` 1) or maximise (−1), with its program.

    Attributes:
        searches: Whether it takes a global search.
    """

    statement: Statement
    sign: int
    program: Program
    searches: bool
    tolerance: float

    @classmethod
    def of(cls, statement: Statement, sign: int, tolerance: float | None) -> Self:
        searches = statement.needs_tree(sign)
        tolerance = tolerance or (GAP if searches else TOLERANCE)
        return cls(statement, sign, statement.program(sign), searches, tolerance)

    def solver(self, stops: Sized = ()) -> "Dispatcher | GlobalSearch":
        """A new one, for one thread at a time."""
        if not self.searches:
            return Dispatcher(self.program, self.tolerance)
        from cvxnn.solve.solvers.global_search import GlobalSearch

        switching = self.statement.switching
        return GlobalSearch(self.program, self.tolerance, switching.tidy if switching else None, stops)

    def solve_rows(
        self, contexts: Array, costs: Array, solver: str, seconds: float, workers: Sharing
    ) -> Results:
        """A result for each row; one row of either table serves all."""
        (threads, executor, progress), count = workers, len(costs) if len(contexts) == 1 else len(contexts)
        if len(costs) not in (1, count):
            raise InputError(
                f"context has {count} rows but linear_cost has {len(costs)}. Give one, or as many."
            )
        if count > MAX_BATCH:
            raise InputError(f"The batch has {count:,} rows; the limit is {MAX_BATCH:,}. Solve it in parts.")
        most = _DISCRETE_RUN if self.statement.is_convex(self.sign) else _NONCONVEX_RUN
        length = min(most if self.searches else _CONVEX_RUN, -(-count // 8)) or 1
        runs = [
            [table if len(table) == 1 else table[start : start + length] for table in (contexts, costs)]
            for start in range(0, count, length)
        ]
        solved, stops = [], list[bool]()
        task = partial(self._solve_run, solver, seconds, stops)
        with progress_bar("Solving", count, progress, "row") as bar, one_blas_thread:
            for run in spread(task, runs, executor, threads, lambda: stops.append(True)):
                solved.append(run)
                bar.update(len(run[0]))
        return Results(self.statement, self.sign, contexts, costs, solved, self.result)

    def _solve_run(
        self, solver: str, seconds: float, stops: Sized, run: list[Array]
    ) -> tuple[Answers, Array | None]:
        """Part of a batch, from a cold start."""
        statement, (contexts, costs) = self.statement, run
        tables = statement.tunings(contexts), statement.limits(contexts)
        return solve_cautiously(statement, self.solver(stops), contexts, costs, *tables, solver, seconds)

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        return standing_notes(self.statement)

    @cached_property
    def _may_leave_data(self) -> bool:
        return not self.statement.within_data and any(model.region for model in self.statement.columns.models)

    def result(self, context: Array, cost: Array, answer: Answer, margins: Array | None) -> Result:
        """An answer in the user's terms."""
        statement, sign, point, notes = self.statement, self.sign, answer.point, self._notes
        start, node_duals, row_duals, ray = answer.proof
        endless = (start, ray) if answer.status == UNBOUNDED else (None, None)
        certificate = Certificate(
            statement, sign, context, cost, node_duals, row_duals, *endless, margins, answer.tree
        )
        message = "" if answer.status == OPTIMAL else explain(self.program, certificate, answer)
        if self.searches:
            point, notes = None if point is None else point[: len(cost)], notes + kept_off(statement, context)
        if self._may_leave_data and point is not None:
            notes += outside_data(statement, point, context)
        figures, names = (sign * answer.value + 0.0, sign * answer.bound + 0.0), statement.columns.input_names
        return Result(
            answer.shown_status,
            point,
            *figures,
            answer.solver,
            names,
            message,
            notes,
            certificate,
            answer.iterations,
        )
