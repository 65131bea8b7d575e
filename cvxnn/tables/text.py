"""Text files as sources: one for each separator that the file might use."""

import csv
import io
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice

from cvxnn._core.errors import InputError
from cvxnn.tables.options import MAX_BYTES, MAX_LINE_BYTES, MAX_ROWS, TableOptions, check_limit
from cvxnn.tables.source import NO_SEPARATOR, SPACES, WIDE_SPACES, Block, Row, Source

_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1250 cp1251 cp1252 gb18030 big5 cp932 cp949"
_HINT = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
_SPACED_CELL = {
    SPACES: re.compile(r'"([^"]*)"|([^ \t\r\n]+)'),
    WIDE_SPACES: re.compile(r'"([^"]*)"|([^ \t\r\n]+(?: [^ \t\r\n]+)*)'),
}


def text_sources(path: str, options: TableOptions) -> list[Source]:
    """The ways to cut the file into cells, the likeliest first."""
    _check_size(path)
    encoding = options.encoding or _encoding(path)
    skip = options.skip_rows or 0
    with closing(_lines(path, encoding, skip)) as lines:
        head = list(islice(lines, 500))
    sample = "".join(head)
    hint = _HINT.fullmatch(head[0]) if head else None
    if stated := options.separator or (hint and hint[1]):
        separators = [stated]
    else:
        possible = [mark for mark in "\t;|," if mark in sample and mark != options.decimal]
        possible += [","] if options.decimal == "," and re.search('","|",|,"', sample) else []
        possible += [SPACES] if " " in sample or "\t" in sample else []
        possible += [WIDE_SPACES] if WIDE_SPACES in sample else []
        separators = [*possible, NO_SEPARATOR]
    skip += bool(hint)
    cuts = {mark: (path, encoding, skip, mark) for mark in separators}
    return [
        Source(path, partial(_rows, *cut), mark, encoding, partial(_blocks, *cut))
        for mark, cut in cuts.items()
    ]


def _check_size(path: str) -> None:
    check_limit(path, os.path.getsize(path), MAX_BYTES, "bytes")
    lines = 0
    with open(path, "rb") as stream:
        while block := stream.read(MAX_LINE_BYTES + 1):
            ends = block.count(b"\n") or block.count(b"\r")
            lines += ends
            check_limit(path, 0 if ends else len(block), MAX_LINE_BYTES, "bytes on one line")
            check_limit(path, lines, MAX_ROWS, "lines")


def _is_telling(text: str) -> bool:
    return not text.isascii() or "\0" in text


def _encoding(path: str) -> str:
    import chardet

    # Rows of plain digits would drown the few letters that tell one code page from another.
    with open(path, encoding="latin-1", newline="") as stream:
        parts = filter(_is_telling, iter(lambda: stream.read(2**16) + stream.readline(), ""))
        lines = chain.from_iterable(io.StringIO(part, newline="") for part in parts)
        sample = "".join(islice(filter(_is_telling, lines), 200))
    found = chardet.detect(
        sample.encode("latin-1"), include_encodings=_ENCODINGS.split(), empty_input_encoding="ascii"
    )["encoding"]
    if found is None:
        raise InputError(f"{path} is not a table. Give a text file such as CSV, or an xlsx workbook.")
    return found


def _lines(path: str, encoding: str, skip: int) -> Generator[str, None, None]:
    try:
        with open(path, encoding=encoding, newline="") as stream:
            if stream.read(1) != "\ufeff":
                stream.seek(0)
            yield from islice(stream, skip, None)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text throughout. Name its encoding with --encoding, "
            "or save it as UTF-8."
        ) from None


def _rows(path: str, encoding: str, skip: int, separator: str) -> Generator[Row, None, None]:
    with closing(_lines(path, encoding, skip)) as lines:
        yield from _cut(path, lines, skip + 1, separator)


def _blocks(path: str, encoding: str, skip: int, separator: str, size: int) -> Iterator[Block]:
    with closing(_lines(path, encoding, skip)) as lines:
        first = skip + 1
        while block := list(islice(lines, size)):
            text = "".join(block)
            if '"' in text or max(map(len, block)) > csv.field_size_limit():
                # A quoted cell may span lines, so as many rows may take further lines.
                taken = chain(block.copy(), _recorded(lines, block))
                yield Block(list(islice(_cut(path, taken, first, separator), len(block))), first)
            else:
                yield Block(_cut(path, block, first, separator), first, text)
            first += len(block)


def _recorded(lines: Iterator[str], record: list[str]) -> Iterator[str]:
    for line in lines:
        record.append(line)
        yield line


def _cut(path: str, lines: Iterable[str], first: int, separator: str) -> Iterator[Row]:
    if separator not in _SPACED_CELL:
        yield from _delimited(path, lines, first, separator)
        return
    split = _SPACED_CELL[separator].findall
    for number, line in enumerate(lines, first):
        plain = separator == SPACES and line.isascii() and '"' not in line
        yield number, line.split() if plain else [quoted or bare for quoted, bare in split(line)]


def _delimited(path: str, lines: Iterable[str], first: int, separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = line = first
    try:
        for cells in reader:
            start, line = line, first + reader.line_num
            if line - start > 1 and _swallows_rows(cells, separator):
                raise csv.Error
            yield start, cells
            start = line
    except csv.Error:
        raise InputError(
            f'{path}, line {start}: a quote (") is never closed, or a cell has more than '
            f"{csv.field_size_limit():,} characters. Correct that line."
        ) from None


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a quoted cell of several lines holds what looks like a further row of the table."""
    for cell in cells:
        for line in cell.splitlines()[1:]:
            parts = line.split(separator)
            if len(parts) >= max(2, len(cells)) and any(re.fullmatch(r"[-+ ]*\d[\d.,]* *", p) for p in parts):
                return True
    return False
