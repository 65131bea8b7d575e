"""What a batch of solves returns, and the advice that follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Columns
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import Indices
from cvxnn._core.marks import refuse_marks
from cvxnn._core.result import Result, Status
from cvxnn.advice.decision import Decision
from cvxnn.advice.saving import Advice, advise
from cvxnn.solve.arguments import as_rows
from cvxnn.solve.caution import LimitTable, limit_table
from cvxnn.solve.messages import batch_notes, standing_notes
from cvxnn.solve.solvers.answers import Answer, Answers
from cvxnn.solve.statement import Statement


class Results(Sequence[Result]):
    """A `Result` for each row of a batch, made when it is read; and the batch's figures as arrays."""

    def __init__(
        self,
        statement: Statement,
        sign: int,
        contexts: Array,
        costs: Array,
        runs: list[tuple[Answers, Array | None]],
        describe: Callable[[Array, Array, Answer, Array | None], Result],
    ) -> None:
        self._statement, self._sign, self._describe = statement, sign, describe
        self._runs, margins = [run for run, _ in runs], [own for _, own in runs if own is not None]
        self._margins, self._rows = np.vstack(margins) if margins else None, range(sum(map(len, self._runs)))
        self._contexts, self._costs = (
            np.broadcast_to(table, (len(self), table.shape[1])) for table in (contexts, costs)
        )

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: Any) -> Any:
        rows = self._rows[index]
        if isinstance(rows, range):
            return [self[row] for row in rows]
        run, place = divmod(rows, len(self._runs[0]))
        margins = None if self._margins is None else self._margins[rows]
        return self._describe(self._contexts[rows], self._costs[rows], self._runs[run][place], margins)

    def __repr__(self) -> str:
        return f"<Results: {self.statuses.count(Status.OPTIMAL):,} of {len(self):,} optimal>"

    @cached_property
    def _summary(self) -> Array:
        width = 3 + self._costs.shape[1]
        return np.vstack([np.zeros((0, width)), *(run.summary()[:, :width] for run in self._runs)])

    @property
    def statuses(self) -> list[Status]:
        """Each row's status."""
        members = list(Status)
        return [members[status] for status in self._summary[:, 0].astype(int).tolist()]

    @property
    def points(self) -> Array:
        """The solutions, shape (rows, inputs). NaN where there is none."""
        return self._summary[:, 3:].copy()

    @property
    def settings(self) -> dict[str, NDArray[Any]]:
        """`points` as named columns, with each category as text."""
        return self._statement.columns.by_name(self.points, self._statement.columns.input_names)

    @property
    def values(self) -> Array:
        """The objective at each solution. NaN where there is none."""
        return self._sign * self._summary[:, 1] + 0.0

    @property
    def bounds(self) -> Array:
        """The proven bound of each row."""
        return self._sign * self._summary[:, 2] + 0.0

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What the rows' messages and notes say, summed up."""
        return (
            *standing_notes(self._statement),
            *batch_notes(self._statement, self, self.points, self._contexts),
        )

    @cached_property
    def limits(self) -> LimitTable:
        """Each limit's `values`, `margins`, `binding` and `prices`, as (rows, limits). NaN with no
        solution."""
        solved = np.flatnonzero(~np.isnan(self._summary[:, 3]))
        table = LimitTable.blank(len(self), len(self._statement.sides))
        if len(solved) and len(self._statement.sides):
            duals = np.vstack([run.row_duals() for run in self._runs])[solved]
            margins = None if self._margins is None else self._margins[solved]
            points, contexts = self.points[solved], self._contexts[solved]
            table.fill(solved, limit_table(self._statement, points, contexts, margins, duals))
        return table

    @cached_property
    def decision(self) -> Decision:
        """The batch as the plant sees it."""
        return _decision(self._statement, self._sign, self._contexts, self._costs)

    def advise(self, current: Columns, *, rows: Indices | slice = slice(None)) -> Advice:
        """Compare the optima of some `rows` with the `current` settings: one row of them, or one for each."""
        decision = replace(self.decision, contexts=self._contexts[rows], costs=self._costs[rows])
        return _advise(decision, current, self.points[rows], self._sign, self.notes)


def advise_on(result: Result, current: Columns) -> Advice:
    """Compare one result of a problem with the `current` settings, without solving again."""
    proof = result.certificate
    decision = _decision(proof.statement, proof.sign, proof.context[None], proof.cost[None])
    optimum = np.full(len(proof.cost), np.nan) if result.point is None else result.point
    return _advise(decision, current, optimum[None], proof.sign, result.notes)


def _decision(statement: Statement, sign: int, contexts: Array, costs: Array) -> Decision:
    columns, weights = statement.columns, np.zeros(len(statement.columns.names))
    weights[columns.outputs.start :][: len(statement.objective)] = sign * statement.objective
    lower, upper = np.where(np.isnan(statement.given_bounds), [[-np.inf], [np.inf]], statement.given_bounds)
    limits = statement.user_limits
    return Decision(
        columns, weights, statement.quadratic, lower, upper, limits, contexts, costs, statement.domains
    )


def _advise(decision: Decision, current: Columns, optima: Array, sign: int, notes: tuple[str, ...]) -> Advice:
    columns = decision.columns
    settings = as_rows(current, "current", columns.input_names, columns.categories)
    if len(settings) not in (1, len(optima)):
        raise InputError(
            f"current has {len(settings):,} rows, but context has {len(optima):,}. Give one, or as many."
        )
    if (ranges := columns.input_ranges) is not None:
        refuse_marks(settings, columns.input_names, lambda row: f"Row {row} of current", ranges)
    if decision.domains is not None:
        settings = decision.domains.as_logged(settings)
    return advise(decision, np.broadcast_to(settings, optima.shape).copy(), optima, sign, notes)
