"""What reading a file gives."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, find_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import parse_number, unguard
from cvxnn.tables.layout import TableLayout


class Origin(NamedTuple):
    """What it takes to go back to one file for the user's own cells."""

    layout: TableLayout
    stamp: tuple[int, int]  # size and time of change, when read
    lines: NDArray[np.int64]  # of every data row, kept or dropped
    names: list[str]  # one for each cell of the longest row
    decimal: str

    def rows(self, typed: bool) -> Iterator[list[Any]]:
        """The cells of each data row. If `typed`, numbers are floats, but for codes such as 007."""
        source, rows, width = self.layout.source, self.layout.rows(), len(self.names)
        if not os.path.isfile(source.path) or file_stamp(source.path) != self.stamp:
            raise InputError(f"{source.path} has changed since it was read. Work on a copy that stays.")
        for line in self.lines.tolist():
            cells = next(cells for number, cells in rows if number == line)
            cells = cells[:width] + [""] * (width - len(cells))
            yield list(map(self._value, cells)) if typed and source.separator else cells

    def _value(self, cell: str) -> object:
        number, code = parse_number(cell, self.decimal), re.match(r"\s*(0\d|\d{16,}\s*$|[A-Za-z])", cell)
        return number if math.isfinite(number) and not code else unguard(cell)


@dataclass(frozen=True, eq=False)
class Table:
    """The numbers of a table: n rows were kept out of the file's m data rows."""

    names: tuple[str, ...]  # of the k columns that were read, as the header spells them
    values: Array  # (n, k)
    times: Array | None  # (n,) seconds, if there is a time column
    dated: bool  # whether `times` came from dates, and so count from 1970
    clock: tuple[int, ...]  # where in `header` the columns of `times` are
    lines: NDArray[np.int64]  # (n,) line numbers in the file, or row numbers in the sheet
    kept: NDArray[np.bool_]  # (m,)
    header: tuple[str, ...]  # the names of all columns
    left_out: tuple[str, ...]  # columns that were not numeric, when no names were given
    notes: tuple[str, ...]  # sentences about everything that was dropped, skipped or left out
    origins: tuple[Origin, ...] = field(repr=False)
    files: NDArray[np.int32] = field(repr=False)  # (n,) which of the `origins` each row is from
    zone: str = ""  # of `times`: "UTC", the one zone that the stamps name, or none
    yearless: bool = False  # whether the dates have no year
    repeated: float = 0.0  # seconds by which repeated autumn hours put the last time after its stamp
    rearranged: bool = False  # whether rows were turned round, merged, pivoted or resampled
    # For each column of text, its different cells. Its `values` are places among them.
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def dropped(self) -> int:
        """How many rows had a gap in a used column."""
        return len(self.kept) - len(self.values)

    @property
    def label(self) -> str:
        """The name of its first file or sheet."""
        return self.origins[0].layout.source.label

    def part(self, rows: np.ndarray | slice, note: str = "") -> "Table":
        """Some of the rows, with one more note."""
        times, notes = None if self.times is None else self.times[rows], self.notes + (note,) * bool(note)
        values, lines, files = self.values[rows], self.lines[rows], self.files[rows]
        kept = np.ones(len(lines), bool)
        return replace(self, values=values, times=times, lines=lines, files=files, kept=kept, notes=notes)

    def take(self, names: Sequence[str]) -> Array:
        """Some of the columns that were read, shape (n, len(names))."""
        unique = list(dict.fromkeys(self.names))
        return self.values[:, [self.names.index(unique[find_name(name, unique)]) for name in names]]

    def by_name(self) -> dict[str, NDArray[Any]]:
        """The columns that were read. Those of text hold their cells, with "" for a gap."""
        columns: dict[str, NDArray[Any]] = dict(zip(self.names, self.values.T, strict=True))
        for name, levels in self.levels.items():
            places = np.where(np.isnan(columns[name]), -1, columns[name]).astype(np.intp)
            columns[name] = np.array([*levels, ""], object)[places]
        return columns

    def place(self, row: int) -> str:
        """The start of a message about a row of `values`, such as "log.csv, line 12"."""
        return self.origins[self.files[row]].layout.source.place(int(self.lines[row]))


def list_lines(lines: Sequence[object]) -> str:
    """The first few lines, for a note."""
    more = f" and {len(lines) - 4:,} more" if len(lines) > 4 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:4]))}{more}"


def file_stamp(path: str) -> tuple[int, int]:
    """What shows that a file has changed."""
    return os.path.getsize(path), os.stat(path).st_mtime_ns
