"""Result tables, alone or beside the user's own rows. Text is never a formula or a link."""

import csv
import datetime
import io
import math
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from numbers import Real
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from cvxnn._core.arrays import fold_name
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, atomic_write
from cvxnn.tables.cells import guard, unguard
from cvxnn.tables.stamps import later_stamps
from cvxnn.tables.table import Table

Column = ArrayLike | Sequence[object]
_SHEET = (1_048_575, 16_384, 32_767)  # the most rows, columns, and characters in a cell
_LIKE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"  # such a number gets a 0: nobody takes 1.2340 for thousands
_LONG = 1000  # rows
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def check_table_path(path: FilePath | None) -> None:
    """Before any work: refuse a name whose suffix `write_table` does not know."""
    if path not in (None, "-") and not str(path).lower().endswith((".csv", ".tsv", ".txt", ".xlsx")):
        raise InputError(f"Cannot write a table to {path}. End its name in .csv, .tsv or .xlsx.")


def write_table(
    path: FilePath | None,
    columns: Mapping[str, Column] | Iterable[tuple[str, Column]],
    *,
    beside: Table | None = None,
) -> tuple[str, ...]:
    """Write named columns of numbers or text to .csv, .tsv or .xlsx, or with None as CSV to standard output.

    NaN and None become blanks. With `beside`, each column has one value for each row of `beside.values` and
    follows the cells of that row in the user's file; dropped rows get blanks. A name that is taken gains a
    number, as in "cost (2)". Returns the names of the new columns as written.
    """
    check_table_path(path)
    suffix = os.path.splitext(path or "")[1].lower()
    pairs = list(columns.items() if isinstance(columns, Mapping) else columns)
    arrays = [np.asarray(column, None if hasattr(column, "dtype") else object) for _, column in pairs]
    shape = (len(beside.values),) if beside else arrays[0].shape[:1] if arrays else ()
    if not shape or any(array.shape != shape for array in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"Columns to write need one value for each row; got shapes {shapes or 'none'}.")
    origin = beside.origins[0] if beside else None
    mark = None if suffix == ".xlsx" else origin.decimal if origin else "."
    cells = [_spell_column(array, mark) for array in arrays]
    rows: Iterator[Sequence[Any]] = zip(*cells, strict=True) if cells else repeat((), shape[0])
    own, rows = _beside(beside, rows, len(cells), mark) if beside else ([], rows)
    names = _free_names([str(name) for name, _ in pairs], [*own, *(beside.header if beside else ())])
    semicolons = origin and (mark == "," or origin.layout.source.separator == ";")
    separator = "\t" if suffix in (".tsv", ".txt") else ";" if semicolons else ","
    rows = chain([[_spell(name, mark) for name in own + names]], rows)
    if path is None or path == "-":
        _write_text(sys.stdout, rows, separator)
        return tuple(names)
    with atomic_write(path) as stream:
        if mark is None:
            _write_workbook(stream, rows, len(beside.kept) if beside else shape[0], len(own + names))
        else:
            # Excel takes a file for UTF-8 only if it begins with a byte-order mark.
            encoding = origin.layout.source.encoding if origin else "ascii"
            plain = encoding == "ascii" and "".join(own + names).isascii()
            text = io.TextIOWrapper(stream, "utf-8" if plain else "utf-8-sig", newline="")
            _write_text(text, rows, separator)
            text.detach()
    return tuple(names)


def _free_names(names: list[str], taken: list[str]) -> list[str]:
    """Names that no other column has. Among new names, only exact repeats clash: x and X are two names."""
    theirs, ours, free = set(map(fold_name, taken)), set(names), dict[str, None]()
    for name in names:
        choice, number = name, 1
        while fold_name(choice) in theirs or choice in free or (number > 1 and choice in ours):
            choice = f"{name} ({(number := number + 1)})"
        free[choice] = None
    return list(free)


def _spell(value: object, mark: str | None) -> object:
    """A value as text with the decimal `mark`, or with None for a workbook."""
    if (
        value is None
        or value is pd.NaT
        or value is pd.NA
        or (isinstance(value, float | np.floating) and value != value)
    ):
        return ""
    if mark is None:
        return value
    if not isinstance(value, float | np.floating):
        return guard(str(value))
    text = repr(float(value))
    if len(text) < 9 and re.match(_LIKE_THOUSANDS, text):
        text += "0"
    return text.replace(".", mark)


def _spell_column(column: np.ndarray, mark: str | None) -> Iterator[object]:
    """`_spell` of each value. Arrow spells a long column of floats, with the same digits."""
    if mark is None or column.dtype != np.float64 or len(column) < _LONG:
        # A Series gives NumPy's dates as dates, where `tolist` would give integers.
        return map(partial(_spell, mark=mark), column if column.dtype == object else pd.Series(column))

    def spelt(start: int) -> list[str]:
        text = pa.array(column[start : start + 16 * _LONG], from_pandas=True).cast(pa.string())
        for pattern, longer in ((r"^-?\d+$", r"\0.0"), (_LIKE_THOUSANDS, r"\00")):
            text = pc.replace_substring_regex(text, pattern, longer)
        return pc.replace_substring(text, ".", mark).fill_null("").to_numpy(zero_copy_only=False).tolist()

    return chain.from_iterable(map(spelt, range(0, len(column), 16 * _LONG)))


def _beside(
    table: Table, new: Iterator[Sequence[Any]], count: int, mark: str | None
) -> tuple[list[str], Iterator[list[Any]]]:
    """The user's names, and their rows with `count` new cells each. Files are lined up by their names."""
    if table.rearranged:
        (name, times), *_ = later_stamps(table, np.asarray(table.times), 6)
        columns = table.by_name()
        rows = zip(times, *(columns[own].tolist() for own in table.names), strict=True)
        return [name, *table.names], ([*(_spell(cell, mark) for cell in row), *next(new)] for row in rows)
    keys = [[(fold_name(n), o.names[:i].count(n)) for i, n in enumerate(o.names)] for o in table.origins]
    names = {
        key: name
        for own, o in zip(keys, table.origins, strict=True)
        for key, name in zip(own, o.names, strict=True)
    }

    def own_rows() -> Iterator[list[Any]]:
        for own, origin in zip(keys, table.origins, strict=True):
            copied = mark == origin.decimal and origin.layout.source.separator
            for cells in origin.rows(typed=not copied):
                if not copied:
                    cells = [_spell(cell, mark) for cell in cells]
                elif re.search(r"\n['\s]*+(?:[=@]|[-+](?![\d.,]++\n))", "\n".join(["", *cells, ""])):
                    cells = [guard(unguard(cell)) for cell in cells]
                if len(keys) > 1:
                    cells = list((dict.fromkeys(names, "") | dict(zip(own, cells, strict=True))).values())
                yield cells

    pairs = zip(own_rows(), table.kept.tolist(), strict=True)
    own = table.origins[0].names if len(keys) == 1 else list(names.values())
    return own, ([*cells, *(next(new) if kept else [""] * count)] for cells, kept in pairs)


def _write_text(stream: IO[str], rows: Iterable[Sequence[Any]], separator: str) -> None:
    # The writer quotes a carriage return only if its own line ending has one.
    lines = SimpleNamespace(write=lambda line: stream.write(line[:-2] + "\n"))
    csv.writer(lines, delimiter=separator, lineterminator="\r\n").writerows(rows)
    stream.flush()


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits, one fewer than it takes to read the same float back."""

    def __format__(self, spec: str) -> str:
        return float.__repr__(self)


def _write_workbook(stream: IO[bytes], rows: Iterable[Sequence[Any]], height: int, width: int) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    fault = InputError(
        "A sheet holds {:,} rows of {:,} cells of {:,} characters. Write this table as .csv.".format(*_SHEET)
    )
    if height > _SHEET[0] or width > _SHEET[1]:
        raise fault
    packed = io.BytesIO()  # after a failure, XlsxWriter writes to its stream once more when it is collected
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Workbook(
                packed,
                {"constant_memory": True, "tmpdir": scratch, "use_zip64": True, "remove_timezone": True},
            ) as book,
        ):
            formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}
            sheet = book.add_worksheet("cvxnn")
            sheet.set_column(0, width - 1, 18)
            for i, j, value in ((i, j, value) for i, row in enumerate(rows) for j, value in enumerate(row)):
                if isinstance(value, bool | np.bool_):
                    sheet.write_boolean(i, j, bool(value))
                elif isinstance(value, float | Real) and math.isfinite(value):
                    sheet.write_number(i, j, _Exact(value))
                elif kind := next((kind for kind in formats if isinstance(value, kind)), None):
                    sheet.write_datetime(i, j, value, formats[kind])
                elif len(text := str(value)) > _SHEET[2]:
                    raise fault
                elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter's own markup
                    sheet.write_rich_string(i, j, text[0], text[1], text[2:])
                elif text:
                    sheet.write_string(i, j, text)
    except FileCreateError as error:
        traceback.clear_frames(error.args[0].__traceback__)
        raise error.args[0] from None
    stream.write(packed.getbuffer())
