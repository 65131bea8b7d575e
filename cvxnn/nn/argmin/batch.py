"""The argmin layer's forward pass: a batch of problems, each solved and proven, or else named."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn.program.checker.kernel import INFEASIBLE, OPTIMAL
from cvxnn.program.checker.verdict import TOLERANCE
from cvxnn.program.program import Program
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.messages import explain
from cvxnn.solve.problem import TIME_LIMIT
from cvxnn.solve.solvers.dispatch import CUTS, Dispatcher
from cvxnn.solve.statement import Statement


class UnsolvedItemsError(NoSolutionError):
    """Some items of a batch have no proven optimum. `indices` lists them."""

    def __init__(self, message: str, indices: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.indices = tuple(indices)


class Batch(NamedTuple):
    """One statement with tables that each have one row, or one for each item. Its own box is not used."""

    statement: Statement
    sign: int
    contexts: Array
    costs: Array
    lower: Array
    upper: Array


class Live(NamedTuple):
    """All that the optimum depends on, as float64 tensors in the caller's graph."""

    input_weights: list[Tensor]
    hidden_weights: list[Tensor]
    tuning: Tensor
    sides: Tensor
    costs: Tensor
    lower: Tensor
    upper: Tensor


class Optima(NamedTuple):
    """The answers, one row for each item, and the rows `terms · [inputs, outputs] ≤ sides` besides
    the bounds. The context has moved each item's `sides`."""

    program: Program
    tunings: Array
    terms: Array
    sides: Array
    row_scales: Array
    statement: Statement
    """Its last rows are `terms`."""
    points: Array
    node_duals: Array
    row_duals: Array


def solve_batch(batch: Batch) -> Optima:
    """Solve all items as one program over the box that holds them all. Bounds that differ become rows."""
    given, sign, contexts, costs, lower, upper = batch
    count, d = max(map(len, batch[2:])), lower.shape[1]
    if np.isinf(upper - lower).any():
        raise InputError(
            "The argmin layer needs finite bounds, so that every item has an optimum. Give some."
        )
    if (lower > upper).any():
        crossed = np.flatnonzero(np.broadcast_to(lower > upper, (count, d)).any(axis=1))
        raise unsolved(crossed.tolist(), count, "is infeasible. A lower bound lies above its upper bound.")
    statement, ends = _shared_statement(given, lower, upper)
    tunings, limits = np.atleast_2d(statement.tunings(contexts)), statement.limits(contexts)
    limits, varying = limits.repeat(count // len(limits), axis=0), ends.shape[1]
    first = 1 + varying
    limits[:, 1:first] = ends
    dispatcher = Dispatcher(statement.program(sign), TOLERANCE)
    # Cutting planes end exactly on the active set; the other methods only come near it.
    methods, reserve = dispatcher.plans["auto"]
    dispatcher.plans["auto"] = tuple(dict.fromkeys([CUTS, *methods])), reserve
    answers = list(dispatcher.solve_table(costs, tunings, limits, "auto", TIME_LIMIT))
    if failed := [k for k, answer in enumerate(answers) if answer.status != OPTIMAL]:
        raise unsolved(failed, count, _why(batch, failed[0]))
    return Optima(
        dispatcher.program,
        tunings,
        statement.rows[0][varying:, : statement.columns.outputs.stop],
        limits[:, first:],
        dispatcher.program.row_scales[first:],
        statement,
        np.array([answer.point for answer in answers]).clip(lower, upper),
        np.array([answer.proof.node_duals for answer in answers]),
        np.array([answer.proof.row_duals for answer in answers])[:, first:],
    )


def _shared_statement(given: Statement, lower: Array, upper: Array) -> tuple[Statement, Array]:
    """One over all the boxes, led by a row for each bound that varies; and each item's sides of those."""
    if (lower == given.lower).all() and (upper == given.upper).all():
        return given, lower[:, :0]
    ends = np.hstack(np.broadcast_arrays(upper, -lower))
    varying = np.flatnonzero(np.ptp(ends, axis=0))
    unit_rows = np.eye(lower.shape[1], given.terms.shape[1])
    statement = replace(
        given,
        lower=lower.min(axis=0),
        upper=upper.max(axis=0),
        terms=np.vstack((np.vstack((unit_rows, -unit_rows))[varying], given.terms)),
        sides=np.concatenate((np.zeros(len(varying)), given.sides)),
    )
    return statement, ends[:, varying]


def _why(batch: Batch, item: int) -> str:
    """Solve one item alone, so that the message speaks of its own bounds."""
    context, cost, lower, upper = (table[item % len(table)] for table in batch[2:])
    statement = replace(batch.statement, lower=lower, upper=upper)
    dispatcher = Dispatcher(statement.program(batch.sign), TOLERANCE)
    tables = statement.tunings(context[None]), statement.limits(context[None])
    (answer,) = dispatcher.solve_table(cost[None], *tables, "auto", TIME_LIMIT)
    if answer.status == OPTIMAL:
        return "is unsolved. Its bounds are too unlike the others', so give it a batch of its own."
    certificate = Certificate(
        statement, batch.sign, context, cost, answer.proof.node_duals, answer.proof.row_duals
    )
    verdict = "infeasible" if answer.status == INFEASIBLE else "unsolved"
    return f"is {verdict}. {explain(dispatcher.program, certificate, answer)}"


def unsolved(indices: list[int], count: int, why: str) -> UnsolvedItemsError:
    """The error for some items of a batch. `why` goes on from "Item 3"."""
    listed = ", ".join(map(str, indices[:20])) + ", ..." * (len(indices) > 20)
    return UnsolvedItemsError(
        f"No proven optimum for {len(indices)} of {count} items, at index {listed}. Item {indices[0]} {why}",
        indices,
    )
