"""Workbooks as sources: one for each sheet that might hold the table."""

import re
import zipfile
import zlib
from collections.abc import Generator
from functools import partial
from typing import IO, Any

from cvxnn._core.arrays import find_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import Stored, StoredNumber
from cvxnn.tables.options import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, TableOptions, check_limit
from cvxnn.tables.source import Row, Source

_FILLED_CELL = re.compile(rb'c [^>]*?\br="([A-Z]{1,3})(\d{1,8})"[^>]*(?<!/)>')


def workbook_sources(path: str, options: TableOptions) -> list[Source]:
    """The sheet that the options name, or else every visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_size(path)
        with open(path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in sheets]
            if options.sheet is None:
                names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            else:
                by_position = {str(i): name for i, name in enumerate(names, 1)}
                wanted = options.sheet if options.sheet in names else by_position.get(options.sheet)
                names = [wanted or names[find_name(options.sheet, names, "sheet")]]
            loaded = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or is not an xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from error
    return [Source(f"{path}, sheet {name!r}", partial(_rows, loaded[name], options)) for name in names]


def _check_size(path: str) -> None:
    with zipfile.ZipFile(path) as archive:
        archive.getinfo("[Content_Types].xml")
        members = archive.infolist()
        check_limit(path, sum(member.file_size for member in members), MAX_WORKBOOK_BYTES, "unpacked bytes")
        cells = 0
        for member in members:
            if re.search(r"worksheets/[^/]+\.xml$", member.filename):
                with archive.open(member) as stream:
                    cells += _area(stream, path, MAX_WORKBOOK_CELLS - cells)


def _area(stream: IO[bytes], path: str, room: int) -> int:
    """The cells from A1 to the farthest filled row and column, for all of which the reader takes memory."""
    rows = columns = 0
    tail = b""
    while block := stream.read(2**20):
        if found := _FILLED_CELL.findall(tail + block):
            letters = max({column for column, _ in found}, key=lambda column: (len(column), column))
            columns = max(columns, sum((letter - 64) * 26**i for i, letter in enumerate(letters[::-1])))
            rows = max(rows, int(found[-1][1]))
        tail = block[-200:]
        spent = MAX_WORKBOOK_CELLS - room + rows * columns
        check_limit(path, spent, MAX_WORKBOOK_CELLS, "cells (counting the empty ones between filled ones)")
    return rows * columns


def _rows(sheet: Any, options: TableOptions) -> Generator[Row, None, None]:
    if sheet.start is None:
        return
    for number, cells in enumerate(sheet.iter_rows(preserve_errors=True), 1):
        if number > (options.skip_rows or 0):
            yield number, [StoredNumber(cell) if type(cell) is float else _text(cell) for cell in cells]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if hasattr(value, "type"):
        return value.value  # an error such as #N/A
    if type(value) is int:
        return StoredNumber(value)
    cell = Stored(value)
    cell.value = value
    return cell
