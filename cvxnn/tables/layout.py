"""Where the table is in a file: the sheet or separator, the header, and the first row of data."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

from cvxnn._core.errors import InputError
from cvxnn.tables.cells import DATE_LIKE, filled, is_number, is_text
from cvxnn.tables.header import (
    Header,
    Sample,
    clean_name,
    first_data_row,
    guessed_header,
    is_units,
    named_header,
)
from cvxnn.tables.options import MAX_COLUMNS, TableOptions, check_limit
from cvxnn.tables.source import NO_SEPARATOR, Block, Row, Source
from cvxnn.tables.text import text_sources
from cvxnn.tables.workbook import workbook_sources


@dataclass(frozen=True)
class Layout:
    """A table's place in a source. A column with no name is called by its position, from 1."""

    source: Source
    header: list[str] | None
    names: list[str]
    first_line: int
    skip_footer: int
    sample: list[list[str]]  # typical rows of data
    skipped: list[Row]  # titles and units

    def rows(self) -> Iterator[Row]:
        """The rows below the header."""
        rows = dropwhile(lambda row: row[0] < self.first_line, self.source.rows())
        return _all_but_last(rows, self.skip_footer) if self.skip_footer else rows

    def blocks(self, size: int) -> Iterator[Block]:
        """The same rows, about `size` at a time."""
        if self.source.blocks is None or self.skip_footer:
            rows = self.rows()
            while chunk := list(islice(rows, size)):
                yield Block(chunk)
            return
        for block in self.source.blocks(size):
            if block.first_line >= self.first_line:
                yield block
            elif chunk := [row for row in block.rows if row[0] >= self.first_line]:
                yield Block(chunk)


def find_layout(path: str, wanted: Sequence[str], options: TableOptions) -> Layout:
    """Choose the sheet or separator that shows the `wanted` names above numbers."""
    samples = [Sample(source) for source in _sources(path, options)]
    faults = [sample.fault for sample in samples if sample.fault]
    found = [
        (sample, None if options.header is False else named_header(sample, wanted))
        for sample in samples
        if sample.rows
    ]
    if not found:
        raise faults[0] if faults else InputError(f"{path} is empty. Give a file with a table in it.")
    sample, header = max(found, key=lambda pair: _merit(*pair))
    if sample.fault or (faults and not sample.likelihood):
        raise sample.fault or faults[0]
    if sample.source.separator is None:
        _check_one_sheet(found, _merit(sample, header))
    if header is None and options.header is not False:
        header = guessed_header(sample, options.header)
    if _may_be_decimal_commas(sample, header, options):
        above = first_data_row(sample) - 1
        if header is None and above >= 0 and options.header is not False:
            header = Header(above, sample.rows[above][1])
        if header is None or header.cells[0].startswith("# "):
            line, cells = next(row for row in sample.rows if len(row[1]) == 2 and is_number(row[1][0]))
            raise InputError(
                f"{sample.source.place(line)}: {','.join(cells)!r} could be two numbers or one with a "
                "decimal comma. Give --separator , for two or --decimal , for one."
            )
        sample = next(other for other in samples if other.source.separator == NO_SEPARATOR)
    return _lay_out(sample, header, options)


def _sources(path: str, options: TableOptions) -> list[Source]:
    if not os.path.exists(path):
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    if not os.path.isfile(path):
        raise InputError(f"{path} is a folder, a pipe or a device. Give the name of a file.")
    with open(path, "rb") as stream:
        start = stream.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old xls workbook or has a password. Save it as plain xlsx or CSV.")
    if start == b"PK\x03\x04":
        return workbook_sources(path, options)
    if options.sheet is not None and path.lower().endswith(".xlsx"):
        raise InputError(f"{path} is not an xlsx workbook, so it has no sheets. Leave out --sheet.")
    return text_sources(path, options)


def _merit(sample: Sample, header: Header | None) -> tuple[int, bool, bool, float]:
    return header.matches if header else 0, sample.likelihood > 0, sample.width > 1, sample.likelihood


def _check_one_sheet(found: list[tuple[Sample, Header | None]], best: tuple[int, bool, bool, float]) -> None:
    equals = [sample.source.label for sample, header in found if _merit(sample, header)[:3] == best[:3]]
    if len(equals) > 1:
        path = equals[0].rpartition(", sheet ")[0]
        sheets = ", ".join(label.rpartition(", sheet ")[2] for label in equals)
        raise InputError(f"{path}: the table could be on any of the sheets {sheets}. Choose with --sheet.")


def _may_be_decimal_commas(sample: Sample, header: Header | None, options: TableOptions) -> bool:
    """Whether lines such as 1,5 have been cut in two with no header to say that this is right."""
    if sample.source.separator != "," or options.separator:
        return False
    if header is not None:
        return len(header.cells) == 1 and sample.width > 1
    lines = [",".join(cells) for cells in sample.body]
    whole = all(re.fullmatch(r"\s*[-+]?\d+(\.\d{3})*(,\d+([eE][-+]?\d+)?)?\s*", line) for line in lines)
    return options.decimal is None and whole and any("," in line for line in lines)


def _lay_out(sample: Sample, header: Header | None, options: TableOptions) -> Layout:
    if header is None:
        start = first_data_row(sample)
        skipped = sample.rows[:start]
        names = [""] * max(sample.width, len(sample.rows[start][1]))
    else:
        start = header.index + 1
        while start < min(len(sample.rows) - 1, header.index + 4) and _is_subheader(sample, start):
            start += 1
        skipped = sample.rows[: header.index] + sample.rows[header.index + 1 : start]
        names = [clean_name(cell, sample.source) for cell in header.cells]
    check_limit(sample.source.label, len(names), MAX_COLUMNS, "columns")
    below = {id(cells) for _, cells in sample.rows[start:]}
    return Layout(
        source=sample.source,
        header=names if header else None,
        names=[name or str(i) for i, name in enumerate(names, 1)],
        first_line=sample.rows[start - 1][0] + 1 if start else 1,
        skip_footer=options.skip_footer or 0,
        sample=[cells for cells in sample.body if id(cells) in below],
        skipped=skipped,
    )


def _is_subheader(sample: Sample, index: int) -> bool:
    """Whether a row just below the header holds units or further names."""
    cells = sample.rows[index][1]
    above = [cells[i] for i in sample.numeric if i < len(cells)]
    if any(is_number(cell) and cell.strip() != "1" for cell in cells) or any(map(DATE_LIKE.match, cells)):
        return False
    if len(dashes := filled(cells)) > 1 and set(dashes) == {"-"}:
        return True
    if any(map(is_number, cells)):
        return sum(map(is_text, above)) > 1 and is_units([cell for cell in above if is_text(cell)])
    return is_units(above) or sum(is_text(cell) and not cell.strip()[0].isdigit() for cell in above) > 1


def _all_but_last(rows: Iterator[Row], count: int) -> Iterator[Row]:
    held: deque[Row] = deque()
    for row in rows:
        if filled(row[1]):
            held.append(row)
            if len(held) > count:
                yield held.popleft()
