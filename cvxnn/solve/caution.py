"""Solving with margins on the limits, and what the margins and limits cost at the answer."""

from typing import NamedTuple, Protocol

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.holdout import Indices
from cvxnn.solve.solvers.answers import Answers
from cvxnn.solve.statement import Statement

_BINDING, _ROUNDING = 1e-7, 1e-13  # of the size of a limit's terms


class TableSolver(Protocol):
    """A `Dispatcher` or a `GlobalSearch`."""

    def solve_table(
        self, costs: Array, tunings: Array, limits: Array, solver: str, seconds: float
    ) -> Answers: ...


class LimitState(NamedTuple):
    """One of the user's limits at an answer; or over a batch, with the mean of each figure.

    Attributes:
        limit: In words.
        value: The limited sum, by the network.
        margin: How far inside the limit the network must stay, for it to hold on the plant with `confidence`.
        confidence: None if the limit is on the bare model.
        binding: Whether it holds the optimum back; for a batch, in how many rows.
        price: The shadow price: what the objective would gain for each unit by which the limit is eased.
        cost_of_caution: The price times the margin: the most that the objective could gain with no margin.
    """

    limit: str
    value: float
    margin: float
    confidence: float | None
    binding: int
    price: float
    cost_of_caution: float


class LimitTable(NamedTuple):
    """The figures of `LimitState`, each of shape (rows, limits)."""

    values: Array
    margins: Array
    binding: Mask
    prices: Array

    @classmethod
    def blank(cls, rows: int, limits: int) -> "LimitTable":
        values, margins, prices = np.full((3, rows, limits), np.nan)
        return cls(values, margins, np.zeros((rows, limits), bool), prices)

    def fill(self, rows: Indices, table: "LimitTable") -> None:
        for whole, part in zip(self, table, strict=True):
            whole[rows] = part

    def summaries(self, statement: Statement) -> tuple[LimitState, ...]:
        """Each limit, over the rows that have a solution."""
        if not len(solved := np.flatnonzero(~np.isnan(self.values).all(axis=1))):
            return ()
        figures = self.values, self.margins, self.prices, self.prices * self.margins
        values, margins, prices, costs = (part[solved].mean(axis=0).tolist() for part in figures)
        binding = (self.binding[0] if len(self.binding) == 1 else self.binding.sum(axis=0)).tolist()
        limits = statement.user_limits
        levels = [level or None for level in (limits.confidences * limits.uncertain).tolist()]
        return tuple(map(LimitState, statement.limit_names, values, margins, levels, binding, prices, costs))


def solve_cautiously(
    statement: Statement,
    dispatcher: TableSolver,
    contexts: Array,
    costs: Array,
    tunings: Array,
    limits: Array,
    solver: str,
    seconds: float,
) -> tuple[Answers, Array | None]:
    """The answers, and their margins if any limit has one. Each table has one row, or one for each answer."""
    inputs, costs = costs.shape[1], statement.padded(costs)
    if statement.cautious is None:
        return dispatcher.solve_table(costs, tunings, limits, solver, seconds), None
    count, found = max(len(contexts), len(costs)), list[Answers]()

    def solve(rows: Indices, margins: Array) -> Array:
        own_costs, own_tunings, own_limits = (
            table if len(table) == 1 else table[rows] for table in (costs, tunings, limits)
        )
        answers = dispatcher.solve_table(
            own_costs, own_tunings, statement.tightened(own_limits, margins), solver, seconds
        )
        if found:
            found[0].update(rows, answers)
        else:
            found.append(answers)
        return answers.points()[:, :inputs]

    networks = tunings if statement.switching is None else None  # a perspective's are laid out otherwise
    margins = statement.cautious.settle(solve, contexts.repeat(count // len(contexts), axis=0), networks)
    return found[0], margins


def limit_table(
    statement: Statement, points: Array, contexts: Array, margins: Array | None, row_duals: Array
) -> LimitTable:
    """At rows of answers, which have points. A limit that does not bind shows the margin that it needs
    there."""
    level, sides = statement.user_limits.belief.level(points, contexts), statement.sides
    used = np.zeros(level.predicted.shape) if margins is None else margins
    sizes = abs(statement.columns.table(points, contexts)) @ abs(statement.terms).T
    binding = sides - used - level.predicted <= _BINDING * sizes + 1e-12
    needed = statement.user_limits.cautious(level) - level.predicted
    prices = np.maximum(row_duals[:, statement.user_rows], 0) * binding
    values = np.where(abs(sides - level.predicted) <= _ROUNDING * sizes, sides, level.predicted)
    return LimitTable(values * statement.senses + 0.0, np.where(binding, used, needed), binding, prices)
