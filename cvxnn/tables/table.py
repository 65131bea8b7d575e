"""What reading a file gives."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, find_name
from cvxnn.tables.layout import Layout


@dataclass(frozen=True)
class Origin:
    """What it takes to go back to the file for the user's own cells."""

    path: str
    stamp: tuple[int, int]  # size and time of change, when read
    layout: Layout
    lines: NDArray[np.int64]  # of every data row, kept or dropped
    width: int
    decimal: str


@dataclass(frozen=True, eq=False)
class Table:
    """The numbers of a table: n rows were kept out of the file's m data rows."""

    names: tuple[str, ...]  # of the k columns that were read, as the header spells them
    values: Array  # (n, k)
    times: Array | None  # (n,) seconds, if a time column was named
    dated: bool  # whether `times` came from dates, and so count from 1970
    clock: tuple[int, ...]  # where in `header` the columns of `times` are
    lines: NDArray[np.int64]  # (n,) line numbers in the file, or row numbers in the sheet
    kept: NDArray[np.bool_]  # (m,)
    header: tuple[str, ...]  # the names of all columns
    left_out: tuple[str, ...]  # columns that were not numeric, when no names were given
    notes: tuple[str, ...]  # sentences about everything that was dropped, skipped or left out
    origin: Origin = field(repr=False)

    @property
    def dropped(self) -> int:
        """How many rows had a gap in a used column."""
        return len(self.kept) - len(self.values)

    def take(self, names: Sequence[str]) -> Array:
        """Some of the columns that were read, shape (n, len(names))."""
        unique = list(dict.fromkeys(self.names))
        return self.values[:, [self.names.index(unique[find_name(name, unique)]) for name in names]]

    def place(self, row: int) -> str:
        """The start of a message about a row of `values`, such as "log.csv, line 12"."""
        return self.origin.layout.source.place(int(self.lines[row]))


def file_stamp(path: str) -> tuple[int, int]:
    """What shows that a file has changed."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
