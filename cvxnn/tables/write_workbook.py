"""Rows of values as an xlsx workbook, in which text is never a formula or a link."""

import datetime
import io
import math
import tempfile
import traceback
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import IO, Any

import numpy as np

from cvxnn._core.errors import InputError

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_575, 16_384, 32_767
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits, one fewer than it takes to read the same float back."""

    def __format__(self, spec: str) -> str:
        return float.__repr__(self)


def write_workbook(stream: IO[bytes], rows: Iterable[Sequence[Any]], shape: tuple[int, int]) -> None:
    """Write a header and the rows of a table of `shape` as one sheet."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if shape[0] > _MOST_ROWS or shape[1] > _MOST_COLUMNS:
        raise InputError(
            f"A sheet holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, and this table has "
            f"{shape[0]:,} of {shape[1]:,}. Write it as .csv."
        )
    # After a failure XlsxWriter leaves its zip file open, which then writes to its stream when collected.
    packed = io.BytesIO()
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Workbook(packed, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book,
        ):
            formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}
            sheet = book.add_worksheet("cvxnn")
            sheet.set_column(0, shape[1] - 1, 18)
            for i, row in enumerate(rows):
                for j, value in enumerate(row):
                    _write_cell(sheet, i, j, value, formats)
    except FileCreateError as error:
        traceback.clear_frames(error.args[0].__traceback__)
        raise error.args[0] from None
    stream.write(packed.getbuffer())


def _write_cell(sheet: Any, i: int, j: int, value: Any, formats: dict[Any, Any]) -> None:
    if isinstance(value, bool | np.bool_):
        sheet.write_boolean(i, j, bool(value))
    elif isinstance(value, float | Real) and not math.isinf(value):
        if not math.isnan(value):
            sheet.write_number(i, j, _Exact(value))
    elif type(value) in formats:
        sheet.write_datetime(i, j, value, formats[type(value)])
    elif value is not None and (text := str(value)):
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"Row {i + 1} has a cell too long for a sheet. Write the table as .csv.")
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
            sheet.write_rich_string(i, j, text[0], text[1], text[2:])
        else:
            sheet.write_string(i, j, text)
