"""A file as rows of cells and as frames: text cut at one separator, a workbook's sheet, or Parquet."""

import csv
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from types import SimpleNamespace
from typing import IO, Any, TypeAlias
from warnings import catch_warnings

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from cvxnn._core.arrays import find_name, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables import options as limits
from cvxnn.tables.options import TableOptions, check_limit

Row: TypeAlias = tuple[int, list[Any]]  # the line on which it starts, and its cells
SPACES, WIDE_SPACES, NO_SEPARATOR = " ", "  ", "\x1f"  # between wide spaces, a name may hold single ones
_SPACED = {SPACES: r'"([^"]*)"|([^ \t\r\n]+)', WIDE_SPACES: r'"([^"]*)"|([^ \t\r\n]+(?: [^ \t\r\n]+)*)'}
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1250 cp1251 cp1252 gb18030 big5 cp932 cp949"
_CHUNK_CELLS = 1_000_000


@dataclass
class TableSource:
    """Rows that can be read again and again. Only text has a separator and an encoding."""

    path: str
    label: str
    separator: str | None = None
    encoding: str | None = None
    height: int = 0  # about how many rows it has, if that is known

    @property
    def spaced(self) -> bool:
        """Whether cells are parted by spaces, which cannot show an empty cell."""
        return self.separator in _SPACED

    def place(self, line: int) -> str:
        """The start of a message about one line."""
        return f"{self.label}, {'line' if self.separator else 'row'} {line}"

    def rows(self, first: int, peek: bool = False) -> Iterator[Row]:
        """The rows from line `first` on, each as long as it is. With `peek`, only a few will be taken."""
        raise NotImplementedError

    def pick(self, first: int, lines: Collection[int]) -> Iterator[Row]:
        """Those of the rows that begin on one of the `lines`."""
        return islice((row for row in self.rows(first) if row[0] in lines), len(lines))

    def frames(self, first: int, width: int, mark: str, texts: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The same rows in chunks of `width` columns, indexed by line. The columns `texts` stay text."""
        rows = self.rows(first)
        while chunk := dict(islice(rows, _CHUNK_CELLS // width + 1)):
            padded = ([*cells, *[""] * width][:width] for cells in chunk.values())
            cut = [[c[:256] or None if isinstance(c, str) else c for c in cells] for cells in padded]
            frame = pd.DataFrame(cut, list(chunk), dtype=object)
            yield frame.astype(dict.fromkeys(texts, "str")).infer_objects()


@dataclass
class Text(TableSource):
    """Text, perhaps compressed."""

    quoted: bool = True  # whether the file has a quote; without any, pandas can be quicker

    @contextmanager
    def lines(self, first: int) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if self.encoding in ("ascii", "utf-8") else self.encoding
        with _opened(self.path, encoding) as stream:
            for _ in range(first - 1):
                stream.readline()
            yield stream

    def rows(self, first: int, peek: bool = False) -> Iterator[Row]:
        with self.lines(first) as lines:
            yield from self._cut(lines, first)

    def pick(self, first: int, lines: Collection[int]) -> Iterator[Row]:
        if self.quoted or not lines:  # else each line is a row, and the others need no cutting
            yield from super().pick(first, lines)
            return
        with self.lines(first) as stream:
            yield from (next(self._cut([text], n)) for n, text in enumerate(stream, first) if n in lines)

    def _cut(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        if pattern := _SPACED.get(self.separator or ""):
            yield from enumerate(([a or b for a, b in re.findall(pattern, line)] for line in lines), first)
            return
        reader, line = csv.reader(lines, delimiter=self.separator or "", skipinitialspace=True), first
        try:
            for cells in reader:
                start, line = line, first + reader.line_num
                yield start, cells
        except csv.Error:
            raise self._open_quote(line) from None

    def frames(self, first: int, width: int, mark: str, texts: Sequence[int]) -> Iterator[pd.DataFrame]:
        separator = self.separator or ""
        if len(separator.encode()) > 1:  # pandas cuts at one byte
            yield from super().frames(first, width, mark, texts)
            return
        with self.lines(first) as lines:
            # Only below a header, and with `usecols`, does pandas pad short rows and cut long ones.
            header = [separator.join(map(str, range(width))) + "\n"]
            headed = SimpleNamespace(read=lambda n: header.pop() if header else lines.read(n), __iter__=None)
            chunks = partial(
                pd.read_csv,
                sep=r"\s+" if self.spaced else separator,
                decimal=mark,
                usecols=range(width),
                dtype=dict.fromkeys(texts, "str"),
                na_values=["", "NA", "NaN", "nan", "#N/A", "null"],
                keep_default_na=False,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=self.quoted,
                low_memory=False,
                chunksize=_CHUNK_CELLS // width + 1,
            )
            a_row = rf"[\r\n](?:[^\r\n]*{re.escape(separator)}){{{min(max(width - 2, 1), 99)}}}"
            try:
                for frame in chunks(headed):
                    heights = np.ones(len(frame), np.int64)
                    for cells in (
                        frame[i] for i, kind in frame.dtypes.items() if self.quoted and kind == "str"
                    ):
                        if (tall := cells.str.contains(r"[\r\n]").to_numpy()).any():
                            heights[tall] += cells[tall].str.count(r"\r\n?|\n").to_numpy(np.int64)
                            swallows = cells.str.contains(a_row) & cells.str.contains(r"[\r\n,;\t|]-?\d")
                            if swallows.any():
                                raise self._open_quote(first + heights[: swallows.argmax()].sum())
                    frame.index, frame.columns = first + heights.cumsum() - heights, range(width)
                    first += int(heights.sum())
                    yield frame
            except pd.errors.ParserError:
                raise self._open_quote(max(line for line, _ in self.rows(first))) from None

    def _open_quote(self, line: int) -> InputError:
        cause = f'a quote (") is never closed, or a cell has more than {csv.field_size_limit():,} characters'
        return InputError(f"{self.place(line)}: {cause}. Correct that line.")


@dataclass
class Sheet(TableSource):
    """One sheet of a workbook. Its cells are text, numbers, truth values or dates."""

    name: str = ""

    def rows(self, first: int, peek: bool = False) -> Iterator[Row]:
        return iter(self._read(True, first, 400)) if peek else (row for row in self._whole if row[0] >= first)

    def _read(self, values: bool, first: int = 1, most: int | None = None) -> list[Row]:
        """The rows that are not empty, with the stored `values` of formulas, or else their text."""
        with _workbook(self.path, values) as book:
            sheet, count, rows = book[self.name], 0, list[Row]()
            sheet.reset_dimensions()  # some programs state a wrong size
            for line, cells in enumerate(sheet.values, 1):
                check_limit(self.label, count := count + len(cells), limits.MAX_WORKBOOK_CELLS, "cells")
                if line >= first and cells.count(None) < len(cells):
                    rows.append((line, ["" if c is None else getattr(c, "text", c) for c in cells]))
                if len(rows) == most:
                    break
        return rows

    @cached_property
    def _whole(self) -> list[Row]:
        """A program that cannot calculate stores nothing, or 0, for every formula. Those stay formulas."""
        rows = self._read(False)
        formulas = [
            (n, j, c) for n, row in rows for j, c in enumerate(row) if type(c) is str and c[:1] == "="
        ]
        values = dict(self._read(True)) if formulas else {}
        calculated = any(n in values and values[n][j] not in ("", 0, text) for n, j, text in formulas)
        return list(values.items()) if calculated else rows


class Parquet(TableSource):
    """A Parquet file. Its names are row 0."""

    def _batches(self, size: int) -> Iterator[pd.DataFrame]:
        from pyarrow.parquet import ParquetFile

        with _faults(self.path), open(self.path, "rb") as stream:
            file, first = ParquetFile(stream), 1
            check_limit(self.path, file.metadata.num_rows, limits.MAX_ROWS, "rows")
            for batch in file.iter_batches(size):
                frame = batch.to_pandas(ignore_metadata=True)
                frame = frame.rename(columns=lambda name: "" if name.startswith("__index_level") else name)
                yield frame.set_axis(range(first, first := first + len(frame)))

    def rows(self, first: int, peek: bool = False) -> Iterator[Row]:
        for frame in self._batches(1000):
            names = [(0, list(frame.columns))] * (frame.index[0] == 1)
            rows = zip(
                frame.index, frame.astype(object).where(frame.notna(), "").values.tolist(), strict=True
            )
            yield from (row for row in chain(names, rows) if row[0] >= first)

    def frames(self, first: int, width: int, mark: str, texts: Sequence[int]) -> Iterator[pd.DataFrame]:
        for frame in self._batches(_CHUNK_CELLS // width + 1):
            frame = frame.set_axis(range(frame.shape[1]), axis=1).reindex(columns=range(width)).loc[first:]
            yield frame.astype(dict.fromkeys(texts, "str"))


def open_sources(
    path: str, wanted: Sequence[str], options: TableOptions
) -> tuple[Sequence[TableSource], int]:
    """The sheets that might hold the table, or the ways to cut its text; and the first line to look at."""
    if not os.path.exists(path):
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    if not os.path.isfile(path):
        raise InputError(f"{path} is a folder, a pipe or a device. Give the name of a file.")
    first = (options.skip_rows or 0) + 1
    if path.lower().endswith((".parquet", ".pq")):
        return [Parquet(path, path)], 0
    if zipfile.is_zipfile(path) and not path.lower().endswith(".zip"):
        with _workbook(path) as book:
            names = [sheet.title for sheet in book.worksheets]
            if (sheet := options.sheet) is None:
                names = [name for name in names if book[name].sheet_state == "visible"]
            else:
                positions = {str(i): name for i, name in enumerate(names, 1) if sheet not in names}
                names = [positions.get(sheet) or names[find_name(sheet, names, "sheet")]]
        return [Sheet(path, f"{path}, sheet {name!r}", name=name) for name in names], first
    check_limit(path, os.path.getsize(path), limits.MAX_BYTES, "bytes")
    with _opened(path) as stream:
        start, size, lines, quoted = stream.read(limits.MAX_LINE_BYTES + 1), 0, 0, False
        for block in chain([start], iter(lambda: stream.read(limits.MAX_LINE_BYTES + 1), b"")):
            ends = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10)) or block.count(b"\r")
            check_limit(path, 0 if ends else len(block), limits.MAX_LINE_BYTES, "bytes on one line")
            check_limit(path, size := size + len(block), limits.MAX_BYTES, "bytes")
            check_limit(path, lines := lines + ends, limits.MAX_ROWS, "lines")
            quoted |= b'"' in block
    encoding = options.encoding or _encoding(path, start, wanted)
    with Text(path, path, None, encoding).lines(first) as stream:
        head = "".join(islice(stream, 500))
    hint = re.match(r'"?sep=(.)"?[ \t,;]*[\r\n]', head, re.IGNORECASE)
    either = options.decimal == "," and re.search('",|,"', head)
    marks = [mark for mark in "\t;|," if mark in head and (mark != options.decimal or either)]
    marks += [SPACES] * (" " in head or "\t" in head) + [WIDE_SPACES] * (WIDE_SPACES in head) + [NO_SEPARATOR]
    marks = [stated] if (stated := options.separator or (hint and hint[1])) else marks
    return [Text(path, path, mark, encoding, lines + 1, quoted) for mark in marks], first + bool(hint)


def _encoding(path: str, start: bytes, wanted: Sequence[str]) -> str:
    """Of chardet's guesses, the one that shows the user's names; or else Western, if that gives words."""
    from chardet import detect_all

    def merit(encoding: str) -> tuple[int, bool]:
        text = start[:65536].decode(encoding, "replace")
        western = encoding == "Windows-1252" and not re.search(r"[^\0-\x7f]{3}", text)
        return sum(map(fold_name(text).__contains__, map(fold_name, wanted))), western

    # It is asked about the lines up to the first letter beyond ASCII: more rows of digits blur its guess.
    end = start.find(b"\n", np.argmax(np.frombuffer(start + b"\xff", np.uint8) > 127)) + 2
    guesses = detect_all(
        start, True, max_bytes=end if end > 1 else len(start) + 1, include_encodings=_ENCODINGS.split()
    )
    if not (names := [guess["encoding"] for guess in guesses if guess["encoding"]]):
        cause = "is not a table, or is damaged, has a password or is an old xls workbook"
        raise InputError(f"{path} {cause}. Save it as CSV, xlsx or Parquet.")
    return max(names, key=merit)


@contextmanager
def _faults(path: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(f"{path} has text in another encoding ({error}). Give --encoding.") from None
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file's permissions.") from None
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise InputError(f"{path} is damaged, or is not one table ({error}). Save it again.") from error


@contextmanager
def _opened(path: str, encoding: str | None = None) -> Iterator[IO[Any]]:
    name, mode = os.path.abspath(path), "r" if encoding else "rb"
    with (
        _faults(path),
        get_handle(name, mode, encoding=encoding, compression="infer", is_text=mode == "r") as f,
    ):
        yield f.handle


@contextmanager
def _workbook(path: str, values: bool = True) -> Iterator[Any]:
    from openpyxl import load_workbook

    with _faults(path), open(path, "rb") as stream:
        unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
        check_limit(path, unpacked, limits.MAX_WORKBOOK_BYTES, "unpacked bytes")
        with (
            catch_warnings(action="ignore"),  # about styles and other things that are not read
            closing(load_workbook(stream, read_only=True, data_only=values, keep_links=False)) as book,
        ):
            yield book
