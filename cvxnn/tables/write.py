"""Result tables, alone or beside the user's own rows."""

import csv
import io
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from cvxnn._core.arrays import fold_name
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, atomic_write
from cvxnn.tables.cells import Stored, StoredNumber, guard, parse_number, spell_number, unguard
from cvxnn.tables.table import Table, file_stamp
from cvxnn.tables.write_workbook import write_workbook

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_CHUNK_ROWS = 2_000
_SIGNED_TEXT = re.compile(r"\n['\s]*+[-+](?![\d.,]++\n)")


def check_table_path(path: FilePath | None) -> None:
    """Before any work: refuse a name whose suffix `write_table` does not know."""
    if path not in (None, "-") and _suffix(path) not in _SUFFIXES:
        raise InputError(f"Cannot write a table to {path}. End its name in .csv, .tsv or .xlsx.")


def write_table(
    path: FilePath | None,
    columns: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    beside: Table | None = None,
) -> tuple[str, ...]:
    """Write named columns of numbers or text to .csv, .tsv or .xlsx, or with None as CSV to standard output.

    NaN and None become blanks. With `beside`, each column has one value for each row of `beside.values` and
    follows the cells of that row in the user's file; dropped rows get blanks. A name that is taken gains a
    number, as in "cost (2)". Returns the names of the new columns as written.
    """
    check_table_path(path)
    pairs = list(columns.items() if isinstance(columns, Mapping) else columns)
    arrays = [np.asarray(column, None if hasattr(column, "dtype") else object) for _, column in pairs]
    shape = (len(beside.values),) if beside else arrays[0].shape[:1] if arrays else ()
    if not shape or any(array.shape != shape for array in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"Columns to write need one value for each row; got shapes {shapes or 'none'}.")
    own = _own_names(beside) if beside else []
    names = _free_names([str(name) for name, _ in pairs], [*own, *(beside.header if beside else ())])
    workbook = _suffix(path) == ".xlsx"
    mark = beside.origin.decimal if beside else "."
    rows = _new_rows(arrays, shape[0], None if workbook else mark)
    if beside:
        rows = _joined(beside, rows, len(names), workbook)
    header = own + names
    if path is None or path == "-":
        _write_text(sys.stdout, header, rows, _separator(beside, ""))
        return tuple(names)
    with atomic_write(path) as stream:
        if workbook:
            write_workbook(
                stream, chain([header], rows), (len(beside.kept) if beside else shape[0], len(header))
            )
        else:
            # Excel takes a file for UTF-8 only if it begins with a byte-order mark.
            plain = "".join(header).isascii() and (
                not beside or beside.origin.layout.source.encoding == "ascii"
            )
            text = io.TextIOWrapper(stream, "utf-8" if plain else "utf-8-sig", newline="")
            _write_text(text, header, rows, _separator(beside, _suffix(path)))
            text.detach()
    return tuple(names)


def _suffix(path: FilePath | None) -> str:
    return os.path.splitext(path or "")[1].lower()


def _separator(beside: Table | None, suffix: str) -> str:
    if suffix in (".tsv", ".txt"):
        return "\t"
    semicolons = beside and (beside.origin.decimal == "," or beside.origin.layout.source.separator == ";")
    return ";" if semicolons else ","


def _own_names(table: Table) -> list[str]:
    names = table.origin.layout.header or table.origin.layout.names
    return names + [""] * (table.origin.width - len(names))


def _free_names(names: list[str], taken: list[str]) -> list[str]:
    """Names that no other column has. Among new names, only exact repeats clash: x and X are two names."""
    theirs = set(map(fold_name, taken))
    ours = set(names)
    free: dict[str, None] = {}
    for name in names:
        choice, number = name, 1
        while fold_name(choice) in theirs or choice in free or (number > 1 and choice in ours):
            number += 1
            choice = f"{name} ({number})"
        free[choice] = None
    return list(free)


def _new_rows(arrays: list[np.ndarray], count: int, mark: str | None) -> Iterator[list[Any]]:
    """Rows of text with the decimal `mark`, or with None rows of values for a workbook."""
    for start in range(0, count, _CHUNK_ROWS):
        parts = [array[start : start + _CHUNK_ROWS] for array in arrays]
        columns = [part.tolist() if mark is None else _spell_column(part, mark) for part in parts]
        yield from (
            map(list, zip(*columns, strict=True)) if columns else [[]] * min(_CHUNK_ROWS, count - start)
        )


def _spell_column(array: np.ndarray, mark: str) -> list[str]:
    values = array.tolist()
    if array.dtype != np.float64:
        return [_spell(value, mark) for value in values]
    # Only a short number can be a gap, or be taken for thousands.
    texts = zip(values, map(repr, values), strict=True)
    return [text.replace(".", mark) if len(text) > 8 else _spell(value, mark) for value, text in texts]


def _spell(value: Any, mark: str) -> str:
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else spell_number(float(value), mark)
    return "" if value is None else guard(str(value))


def _joined(table: Table, new_rows: Iterator[list[Any]], count: int, workbook: bool) -> Iterator[list[Any]]:
    origin = table.origin
    if not os.path.isfile(origin.path) or file_stamp(origin.path) != origin.stamp:
        raise InputError(f"{origin.path} has changed since it was read. Work on a copy that stays as it is.")
    from_sheet = origin.layout.source.separator is None
    rows = origin.layout.rows()
    for line, kept in zip(origin.lines.tolist(), table.kept.tolist(), strict=True):
        cells: list[Any] = next(cells for number, cells in rows if number == line)[: origin.width]
        if workbook:
            cells = [cell_value(cell, origin.decimal, from_sheet) for cell in cells]
        elif from_sheet:
            cells = [_sheet_text(cell, origin.decimal) for cell in cells]
        elif "=" in (text := "\n".join(["", *cells, ""])) or "@" in text or _SIGNED_TEXT.search(text):
            cells = [guard(unguard(cell)) for cell in cells]
        padding = [""] * (origin.width - len(cells))
        yield cells + padding + (next(new_rows) if kept else [""] * count)


def _sheet_text(cell: str, mark: str) -> str:
    return (
        spell_number(float(cell), mark).removesuffix(mark + "0")
        if type(cell) is StoredNumber
        else guard(cell)
    )


def cell_value(cell: str, mark: str, from_sheet: bool) -> Any:
    """A user's cell for a workbook. Codes such as 007, and integers too long for a float, stay text."""
    if from_sheet:
        return float(cell) if type(cell) is StoredNumber else cell.value if type(cell) is Stored else cell
    number = parse_number(cell, mark)
    code = re.match(r"\s*(0\d|\d{16,}\s*$|[A-Za-z])", cell)
    return number if math.isfinite(number) and not code else unguard(cell)


def _write_text(stream: IO[str], header: list[str], rows: Iterator[list[Any]], separator: str) -> None:
    # The writer quotes a carriage return only if its own line ending has one.
    lines = SimpleNamespace(write=lambda line: stream.write(line[:-2] + "\n"))
    writer = csv.writer(lines, delimiter=separator, lineterminator="\r\n")
    writer.writerow(map(guard, header))
    for cells in rows:
        line = separator.join(cells)
        if line and line.count(separator) < len(cells) and not ('"' in line or "\n" in line or "\r" in line):
            stream.write(line + "\n")  # nothing needs quotes, and the writer is slow to see that
        else:
            writer.writerow(cells)
    stream.flush()
