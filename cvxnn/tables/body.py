"""The rows below the header, turned into numbers a chunk at a time and sorted into data and the rest."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from cvxnn._core.arrays import Array, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import DATE_LIKE, filled, is_number, is_text, parse_column
from cvxnn.tables.decimal_mark import find_mark, has_marks
from cvxnn.tables.header import clean_name, numeric_columns
from cvxnn.tables.layout import Layout
from cvxnn.tables.options import MAX_COLUMNS, MAX_NUMBERS, check_limit
from cvxnn.tables.plain import read_plain
from cvxnn.tables.source import Block, Row
from cvxnn.tables.totals import SUMMARY

_CHUNK_CELLS = 20_000
_RULE = re.compile(r"[\s|+:]*([-=_*~─]{3,}[\s|+:]*)+|```\w*")
_MARKED = re.compile(r"\n[ \t]*(#|//|[|+:]*[-=_*~─]{3}|```)")


def _odd_numbers(numbers: Array) -> np.ndarray:
    return np.asarray(np.isinf(numbers).any(axis=1) | np.isnan(numbers).all(axis=1))


def _has_label(cells: list[str], column: int) -> bool:
    """Whether a cell may mark its row as a total, a comment or a rule."""
    joined = "\n" + "\n".join(cells)
    return bool(SUMMARY.search(joined) or (column == 0 and _MARKED.search(joined)))


class Body:
    """One pass over a table. In `values`, a gap is NaN and a cell that is no number is infinite."""

    def __init__(self, layout: Layout, used: Sequence[int], clock: Sequence[int], mark: str | None) -> None:
        self.layout, self.used, self.clock, self.mark = layout, list(used), list(clock), mark
        self.width = self.widest = len(layout.names)
        self.numeric = set(numeric_columns(layout.sample, self.width))
        self.skipped: list[Row] = []
        self.labels: dict[int, str] = {}  # line: a word such as "Total" in a column of text
        self.wordy: dict[int, list[str]] = {}  # line: cells, for rows that are a footer if no data follows
        self.clock_cells: list[str] = []
        # Columns in which a word cannot be a row's own label.
        self._wordless = self.numeric | {i for i in range(self.width) if self._holds_no_words(i)}
        self._watched = set(range(self.width)) - set(used) - (self.numeric - {0})
        self._repeats = {self._key(cells) for cells in [layout.header or [], *(r[1] for r in layout.skipped)]}
        usual = Counter(map(len, layout.sample)).most_common(1)
        self._may_shift = layout.source.separator == "," or layout.source.spaced
        self._may_shift |= bool(usual) and usual[0][0] > self.width
        values, lines = [np.empty((0, len(used)))], [np.empty(0, np.int64)]
        count = 0
        for block in layout.blocks(_CHUNK_CELLS // self.width + 1):
            numbers, places = self._convert_plain(block) or self._convert(list(block.rows))
            count += numbers.size
            check_limit(layout.source.label, count, MAX_NUMBERS, "cells in the used columns")
            values.append(numbers)
            lines.append(places)
        self.values: Array = np.concatenate(values)
        self.lines = np.concatenate(lines)

    def _holds_no_words(self, column: int) -> bool:
        cells = filled([cells[column] for cells in self.layout.sample if column < len(cells)])
        return 2 * sum(bool(DATE_LIKE.match(cell)) for cell in cells) > len(cells)

    def _convert_plain(self, block: Block) -> tuple[Array, np.ndarray] | None:
        """As `_convert`, if no row of the block needs a closer look."""
        separator, as_text = self.layout.source.separator, {*self._watched, *self.clock}
        plain = read_plain(block.text, separator, self.mark, self.width, self.used, as_text)
        if plain is None:
            return None
        numbers, cells = plain
        if _odd_numbers(numbers).any() or any(_has_label(cells[column], column) for column in self._watched):
            return None
        self.clock_cells += [
            " ".join(parts).strip() for parts in zip(*map(cells.__getitem__, self.clock), strict=True)
        ]
        return numbers, block.first_line + np.arange(len(numbers))

    def _convert(self, chunk: list[Row]) -> tuple[Array, np.ndarray]:
        """The numbers and the lines of the rows that are data."""
        rows = [cells for _, cells in chunk]
        odd = np.fromiter(map(len, rows), np.int64, len(rows)) != self.width
        for i in np.flatnonzero(odd):
            rows[i] = (rows[i] + [""] * self.width)[: self.width]
        flat = list(chain.from_iterable(rows))
        columns = [flat[i :: self.width] for i in self.used]
        if self.mark is None and has_marks(chain.from_iterable(columns)):
            self.mark = find_mark(self.layout, self.used)
        numbers = np.empty((len(rows), len(columns)))
        for j, cells in enumerate(columns):
            numbers[:, j] = parse_column(cells, self.mark or ".")
        odd |= _odd_numbers(numbers)
        for column in self._watched:
            cells = flat[column :: self.width]
            if _has_label(cells, column):
                odd |= [bool(SUMMARY.search("\n" + cell) or _MARKED.match("\n" + cell)) for cell in cells]
        keep = np.ones(len(rows), bool)
        for i in np.flatnonzero(odd):
            keep[i] = self._is_data(*chunk[i], has_numbers=bool(np.isfinite(numbers[i]).any()))
        if self.clock:
            kept = (cells for cells, stays in zip(rows, keep.tolist(), strict=True) if stays)
            self.clock_cells += [" ".join([cells[i] for i in self.clock]).strip() for cells in kept]
        return numbers[keep], np.array([line for line, _ in chunk])[keep]

    def _is_data(self, line: int, cells: list[str], has_numbers: bool) -> bool:
        words = filled(cells)
        if not words:
            return False
        if self._is_comment(cells, has_numbers) or (not has_numbers and self._is_layout(words)):
            self.skipped.append((line, cells))
            return False
        for column, cell in enumerate(cells[: self.width]):
            if is_number(cell) or DATE_LIKE.match(cell):
                break
            if SUMMARY.search("\n" + cell):
                if column in self._wordless:
                    self.skipped.append((line, cells))
                    return False
                self.labels[line] = cell
        short = len(words) < self.width and not has_numbers
        misfit = self.layout.source.spaced and (len(words) != self.width or not has_numbers)
        if (short or misfit) and is_text(words[0]) and not any(map(DATE_LIKE.match, words)):
            self.wordy[line] = cells
            return True
        self.check_width(line, cells)
        return True

    def _is_comment(self, cells: list[str], has_numbers: bool) -> bool:
        first = cells[0].lstrip()
        if not first.startswith(("#", "//")) or not is_text(first):
            return False
        if has_numbers and re.fullmatch("#{4,}", first):  # how Excel shows a number too wide for its cell
            return False
        return 0 in self._wordless or not has_numbers or first.startswith(("# ", "// "))

    def _is_layout(self, words: list[str]) -> bool:
        """A rule between rows, or the header or a title over again."""
        return self._key(words) in self._repeats or bool(
            _RULE.fullmatch("".join(words)[:40]) and len(words[0]) > 2
        )

    def _key(self, cells: Sequence[str]) -> tuple[str, ...]:
        # Files that were joined end to end keep their byte-order marks, and so the quotes after them.
        bare = [cell.lstrip("\ufeff").strip('"') for cell in filled(cells)]
        return tuple(fold_name(clean_name(cell, self.layout.source)) for cell in bare)

    def check_width(self, line: int, cells: list[str]) -> None:
        """Refuse a row whose numbers may have slid under other columns' names."""
        source = self.layout.source
        if len(cells) < self.width and source.spaced:
            raise InputError(
                f"{source.place(line)} has {len(cells)} cells where the table has {self.width}, and spaces "
                "do not show which are missing. Write NA in each gap, or leave out a title with --skip-rows."
            )
        if len(cells) <= self.width:
            return
        check_limit(source.label, len(cells), MAX_COLUMNS, "columns")
        self.widest = max(self.widest, len(cells) if filled(cells[self.width :]) else 0)
        # Tabs that are doubled to line up a column also push cells to the right.
        may_shift = self._may_shift or (source.separator == "\t" and "" in cells[: self.width])
        for column in range(max(self.used + self.clock) + 1, self.width + 1 if may_shift else 0):
            if not is_number(cells[column]):
                return
            if column not in self.numeric:
                raise InputError(
                    f"{source.place(line)} has {len(cells)} cells where the table has {self.width} columns, "
                    "so its numbers may be under the wrong names. Name every column, and put quotes around "
                    'cells that hold the separator, such as "1,5".'
                )
