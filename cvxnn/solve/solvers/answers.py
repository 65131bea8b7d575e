"""What the solvers give back, once checked: one answer, or a table of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.result import Status
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, OPTIMAL, STATUSES
from cvxnn.program.program import Candidate, Indices, Program
from cvxnn.program.tree import Tree
from cvxnn.solve.solvers.interface import NATIVE


class Answer(NamedTuple):
    """A candidate with the checker's verdict.

    Attributes:
        late: Whether the time limit ended the search for a proof.
        tree: Of branch and bound. It is then the proof, and `proof` holds the point and its shadow prices.
    """

    status: int
    value: float
    bound: float
    proof: Candidate
    solver: str
    iterations: int = 0
    trouble: str = ""
    late: bool = False
    tree: Tree | None = None

    @property
    def point(self) -> Array | None:
        """The solution, if the checker found it feasible."""
        return self.proof.point if self.status <= FEASIBLE else None

    @property
    def shown_status(self) -> Status:
        return Status.LIMIT if self.late else STATUSES[self.status]

    @property
    def shortfall(self) -> str:
        """Why there is no proof, and what to try."""
        if self.late:
            found = (
                "with a feasible point that is not proven best"
                if self.status == FEASIBLE
                else "before a feasible point was found"
            )
            cause = "The time limit came" if self.tree is None else self.trouble.removesuffix(".")
            return f"{cause} {found}. Allow more time, or make the problem smaller."
        if self.status == FEASIBLE:
            cause = "The point is feasible, but its gap is above the tolerance."
        else:
            cause = self.trouble or f"The answer of the {self.solver} solver failed its check."
        if self.tree is not None:
            return f"{cause} Try narrower bounds, or quantities with smaller offsets."
        return f"{cause} Try another solver, finite bounds, or quantities with smaller offsets."

    def beats(self, other: "Answer") -> bool:
        """Of two answers with no proof: whether this one is feasible where that is not, or has less gap, or
        failing a bound, less value."""
        ours, theirs = ((answer.value - answer.bound, answer.value) for answer in (self, other))
        return other.status == FAILED or (self.status == FEASIBLE and ours < theirs)


class Answers:
    """Answers in the table that the cutting planes fill, so that threads make no Python object for each.

    A row holds the status, value, bound and queries, then the point, the row duals and the node duals. The
    queries are negated where the duals claim that there is no point.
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
        status, value, bound, queries = self.table[k, :4].tolist()
        return Answer(int(status), value, bound, self.candidate(k), NATIVE, abs(int(queries)))

    def candidate(self, k: int) -> Candidate:
        """What the cutting planes proposed."""
        row, rows_at, nodes_at = self.table[k], self._rows_at, self._nodes_at
        return Candidate(row[4:rows_at] if row[3] > 0 else None, row[nodes_at:], row[rows_at:nodes_at])

    def __setitem__(self, k: int, answer: Answer) -> None:
        """Put another method's answer in a row's place."""
        self._others[k] = answer

    def update(self, rows: Indices, answers: "Answers") -> None:
        """Put other answers in the place of some rows."""
        self.table[rows], places = answers.table, rows.tolist()
        for k in places if self._others else ():
            self._others.pop(k, None)
        self._others |= {places[k]: answer for k, answer in answers._others.items()}

    def row_duals(self) -> Array:
        """For each answer, the multipliers of the rows."""
        duals = self.table[:, self._rows_at : self._nodes_at].copy()
        for k, answer in self._others.items():
            duals[k] = np.nan if answer.point is None else answer.proof.row_duals
        return duals

    def points(self) -> Array:
        """For each answer, the point or else NaN."""
        points = np.where(self.table[:, :1] == OPTIMAL, self.table[:, 4 : self._rows_at], np.nan)
        for k, answer in self._others.items():
            points[k] = np.nan if answer.point is None else answer.point
        return points

    def summary(self) -> Array:
        """For each answer: its place in `Status`, value, bound, and the point or else NaN."""
        table = np.hstack((self.table[:, :3], self.points()))
        table[:, 0] = np.array([list(Status).index(status) for status in STATUSES])[table[:, 0].astype(int)]
        for k, answer in self._others.items():
            table[k, :3] = list(Status).index(answer.shown_status), answer.value, answer.bound
        return table
