"""What the text of a cell means. A cell parses to its number, to NaN for a gap, or to inf for other text."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array

_MISSING = "- -- --- . ? – — na n/a n.a. n.a <na> nan -nan nat null none missing \\n"
_ERRORS = "#n/a #na #div/0! #value! #ref! #name? #num! #null! #spill! #calc! #nv #n/d #n/b #wert! #valeur!"
_GAPS = ["", *_MISSING.split(), *_ERRORS.split()]
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_GAPS, math.nan)
_PLAIN = str.maketrans(
    "０１２３４５６７８９．，＋－−–\u00a0\u202f\u2009’", "0123456789.,+---   '", "\0\x1a\u200b\ufeff"
)
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '])\d{{3}}(?:\2\d{{3}})*)"
        rf"([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_FORMULA = re.compile(r"'*\s*[=+\-@]")

EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
DATE_LIKE = re.compile(r"\s*(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d+:\d\d|\d{1,2}[- ][^\W\d]{3,9}[- ]\d\d)")


class StoredNumber(str):
    """A number from a workbook, which no decimal mark can change."""

    __slots__ = ()


class Stored(str):
    """A date, time or truth value from a workbook."""

    value: Any


def parse_number(cell: str, mark: str) -> float:
    """One cell, where `mark` is the decimal mark and the other of point and comma groups thousands."""
    if "_" not in cell and (mark == "." or "." not in cell or type(cell) is StoredNumber):
        try:
            return float(cell if mark == "." else cell.replace(",", "."))
        except ValueError:
            pass
    return _parse_spelling(cell, mark)


@lru_cache(maxsize=4096)
def _parse_spelling(cell: str, mark: str) -> float:
    text = cell.translate(_PLAIN).strip().lower()
    match = _NUMBER[mark].fullmatch(text)
    if match is None:
        return _WORDS.get(text, math.inf)
    return float((text.replace(match[2], "") if match[2] else text).replace(",", "."))


def parse_column(cells: Sequence[str], mark: str) -> Array:
    """`parse_number` for many cells."""
    joined = "\n".join(cells)
    if "_" not in joined and (mark == "." or "." not in joined):
        plain = cells if mark == "." else joined.replace(",", ".").split("\n")
        try:
            if len(plain) == len(cells):
                return np.fromiter(map(float, plain), np.float64, len(cells))
        except ValueError:
            pass
    return np.array([parse_number(cell, mark) for cell in cells])


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return math.isfinite(parse_number(cell, ".")) or math.isfinite(parse_number(cell, ","))


def is_text(cell: str) -> bool:
    """Whether the cell is neither a number nor a gap."""
    return math.isinf(parse_number(cell, ".")) and math.isinf(parse_number(cell, ","))


def filled(cells: Sequence[str]) -> list[str]:
    """The cells that are not blank, without the spaces around them."""
    return [text for cell in cells if (text := cell.strip().strip("\0\x1a"))]


def spell_number(value: float, mark: str) -> str:
    """Text that reads back as the same float. 1.234 becomes 1.2340, which nobody takes for thousands."""
    text = repr(value)
    if len(text) < 9 and EITHER_MARK.fullmatch(text):
        text += "0"
    return text if mark == "." else text.replace(".", ",")


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) and is_text(text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text
