"""What a cell means. It parses to its number, to NaN for a gap, or to inf for other text."""

import math
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import lru_cache
from numbers import Real

import numpy as np
import pandas as pd

from cvxnn._core.arrays import SWITCHES, Array, fold_name
from cvxnn._core.categories import GAP_WORDS

_WORDS = SWITCHES | dict.fromkeys(GAP_WORDS, math.nan)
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
DATE = r"(?:\d{4}|\d\d?)(?:[-/.]\d\d?[-/.]|[-/ ][A-Za-z]{3,9}[-/ ])\d{1,4}|[A-Za-z]{3,9} \d\d?, \d{4}|\d{4}年"
CLOCK = r"\d+:\d\d"
TIME_LIKE = re.compile(rf" *(?:[A-Za-z]{{3}},? ){{0,2}}(?:{DATE}|(?:[\d/.-]+[ T]+)?{CLOCK})")


@lru_cache(maxsize=4096)
def parse_number(cell: object, mark: str) -> float:
    """One cell, where `mark` is the decimal mark and the other of point and comma groups thousands."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else math.inf
    text = cell.translate(_PLAIN).strip().lower()
    if (match := _NUMBER[mark].fullmatch(text)) is None:
        return _WORDS.get(text, math.inf)
    return float((text.replace(match[2], "") if match[2] else text).replace(",", "."))


def parse_column(column: pd.Series, mark: str, gap_words: Collection[str]) -> Array:
    """A column's numbers. Unusual text is parsed once for each distinct cell."""
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(np.float64)
        marks = [parse_number(word, mark) for word in gap_words if is_number(word)]
        return np.where(np.isin(numbers, marks), np.nan, numbers) if marks else numbers
    numbers, odd = np.empty(len(column)), np.ones(len(column), bool)
    if column.dtype == "str" and not any(map(is_number, gap_words)):
        odd = ~column.str.fullmatch(rf"-?[0-9]+(?:[{mark}][0-9]+)?").to_numpy()
        numbers[~odd] = column[~odd].str.replace(",", ".").astype("float64[pyarrow]")
    codes, cells = pd.factorize(column[odd])
    parsed = [math.nan if gap_words and is_gap(c, gap_words) else parse_number(c, mark) for c in list(cells)]
    numbers[odd] = np.array([*parsed, math.nan])[codes]
    return numbers


def is_gap(cell: object, gap_words: Collection[str]) -> bool:
    """Whether the cell is blank, or a common word for a missing value, or one of the user's."""
    return math.isnan(parse_number(cell, ".")) or fold_name(str(cell)[:99]) in map(fold_name, gap_words)


def is_number(cell: object) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return math.isfinite(parse_number(cell, ".")) or math.isfinite(parse_number(cell, ","))


def is_text(cell: object) -> bool:
    """Whether the cell is neither a number nor a gap."""
    return math.isinf(parse_number(cell, ".")) and math.isinf(parse_number(cell, ","))


def filled(cells: Iterable[object]) -> list[str]:
    """The cells that are not blank, as text without the spaces around them."""
    return [text for cell in cells if (text := str(cell).strip().strip("\0\x1a"))]


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if re.match(r"'*\s*[=+\-@]", text) and is_text(text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text
