"""What a batch of solves returns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.result import Result, Status
from cvxnn.solve.answers import Answer, Answers


class Results(Sequence[Result]):
    """A `Result` for each row of a batch, made when it is read; and the batch's figures as arrays."""

    def __init__(
        self, runs: list[Answers], sign: int, inputs: int, describe: Callable[[int, Answer], Result]
    ) -> None:
        self._runs, self._sign, self._inputs, self._describe = runs, sign, inputs, describe
        self._rows = range(sum(map(len, runs)))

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
        return self._describe(rows, self._runs[run][place])

    def __repr__(self) -> str:
        return f"<Results: {self.statuses.count(Status.OPTIMAL):,} of {len(self):,} optimal>"

    @cached_property
    def _summary(self) -> Array:
        return np.vstack([np.zeros((0, 3 + self._inputs)), *(run.summary() for run in self._runs)])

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
    def values(self) -> Array:
        """The objective at each solution. NaN where there is none."""
        return self._sign * self._summary[:, 1] + 0.0

    @property
    def bounds(self) -> Array:
        """The proven bound of each row."""
        return self._sign * self._summary[:, 2] + 0.0
