"""The quick way through lines that hold nothing unusual: NumPy cuts them and reads their numbers."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.tables.source import NO_SEPARATOR, SPACES

_SWAP = str.maketrans(".,", ",.")
_GAP = "+nAn"  # stands in for an empty cell, which NumPy would refuse


def read_plain(
    text: str,
    separator: str | None,
    mark: str | None,
    width: int,
    used: Sequence[int],
    as_text: Collection[int],
) -> tuple[Array, dict[int, list[str]]] | None:
    """The numbers in the `used` columns and the cells of those `as_text`, with a row for each line.

    None unless every line has `width` cells, and each used cell is empty or a number as Python spells it.
    """
    if (
        separator not in (",", ";", "\t", "|", NO_SEPARATOR, SPACES)
        or separator == mark
        or (separator == SPACES and not text.isascii())
        or (mark is None and "." in text)
        or not set(used).isdisjoint(as_text)
        or not text.strip()
        or ("A" in text and _GAP in text)
    ):
        return None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.removesuffix("\n")
    text = text.translate(_SWAP) if mark == "," else text
    kinds = dict.fromkeys(range(width), "U1") | dict.fromkeys(used, "f8") | dict.fromkeys(as_text, "O")
    fields = np.dtype([(str(column), kind) for column, kind in kinds.items()])
    lines = (text if separator == SPACES else _mark_gaps(text, separator)).split("\n")
    try:
        rows = np.loadtxt(lines, fields, comments=None, delimiter=separator.strip(SPACES) or None, ndmin=1)
    except ValueError:
        return None
    if len(rows) < len(lines):  # NumPy passes over empty lines
        return None
    numbers = np.empty((len(rows), len(used)))
    for j, column in enumerate(used):
        numbers[:, j] = rows[str(column)]
    cells = {}
    for column in as_text:
        joined = "\n".join([cell.lstrip(" ") for cell in rows[str(column)].tolist()]).replace(_GAP, "")
        cells[column] = (joined.translate(_SWAP) if mark == "," else joined).split("\n")
    return numbers, cells


def _mark_gaps(text: str, separator: str) -> str:
    data = text.encode()
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    ends = (codes == ord(separator)) | (codes == ord("\n"))
    gaps = np.flatnonzero(ends[:-1] & ends[1:]).tolist()
    return _GAP.join([data[start:end].decode() for start, end in pairwise([0, *gaps, len(data)])])
