"""What the solvers give back, once checked: one answer, or a table of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.checker import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL
from cvxnn.program.program import Program

NATIVE = "native"
PROVEN = (OPTIMAL, INFEASIBLE)


class Answer(NamedTuple):
    """A candidate with the checker's verdict. It has a point only if the checker found it feasible."""

    status: int
    value: float
    bound: float
    point: Array | None
    node_duals: Array
    row_duals: Array
    solver: str
    iterations: int = 0
    trouble: str = ""

    def beats(self, other: "Answer") -> bool:
        """Of two answers with no proof: whether this one is at least feasible where that is not, or has less
        gap."""
        return other.status == FAILED or self.value - self.bound < other.value - other.bound


NO_ANSWER = Answer(FAILED, np.nan, -np.inf, None, np.zeros(0), np.zeros(0), "")


class Answers:
    """Answers in the table that the cutting planes fill, so that threads make no Python object for each.

    A row holds the status, value, bound and queries, then the point, the row duals and the node duals.
    """

    def __init__(self, program: Program, count: int) -> None:
        self._rows_at = 4 + len(program.lower)
        self._nodes_at = self._rows_at + len(program.row_scales)
        self.table = np.zeros((count, self._nodes_at + len(program.leaks)))
        self._others: dict[int, Answer] = {}

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Answer]:
        return map(self.__getitem__, range(len(self.table)))

    def __getitem__(self, k: int) -> Answer:
        if k in self._others:
            return self._others[k]
        row, rows_at, nodes_at = self.table[k], self._rows_at, self._nodes_at
        status, value, bound, queries = row[:4].tolist()
        point = row[4:rows_at] if status in (OPTIMAL, FEASIBLE) else None
        duals = row[nodes_at:], row[rows_at:nodes_at]
        return Answer(int(status), value, bound, point, *duals, NATIVE, int(queries))

    def __setitem__(self, k: int, answer: Answer) -> None:
        """Put another method's answer in a row's place."""
        self._others[k] = answer

    def summary(self) -> Array:
        """For each answer: status, value, bound, and the point or else NaN."""
        table = np.delete(self.table[:, : self._rows_at], 3, axis=1)
        for k, answer in self._others.items():
            table[k, :3], table[k, 3:] = answer[:3], np.nan if answer.point is None else answer.point
        table[(table[:, 0] != OPTIMAL) & (table[:, 0] != FEASIBLE), 3:] = np.nan
        return table
