"""Readings that cannot be true: the marks, such as −999 or 32767, that loggers write where they have none.

There are two kinds. A *code* is one of the numbers in common use for that, and counts as a mark when it lies
well clear of the column's other values. A *wild* value is any other number that lies ten ranges beyond them.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError

_NINES = [10.0**digits - last for digits in range(3, 11) for last in (1, 0.1, 0.01)]
_FULL_SCALE = [count / scale for count in (32767, 32768, 65535) for scale in (1, 10, 100)]
_EITHER_SIGN = [*_NINES, *_FULL_SCALE, 8888, 2.0**31, 2.0**32]
_CODES = np.sort([*_EITHER_SIGN, *(-code for code in _EITHER_SIGN), -99, -99.9, -99.99, -127, -888])
_SMALLEST_CODE, _FILL = 99, 1e30
_WILD = 10
"""In ranges of the other values."""
_PATIENCE = 3
"""A wild value that lasts for more rows than this is a real change."""

Place: TypeAlias = Callable[[int], str]
"""Names a row in a message."""


class Ranges(NamedTuple):
    """The least and the greatest value of each column. Both are infinite where they are not known."""

    lower: Array
    upper: Array

    @classmethod
    def unknown(cls, columns: int) -> Self:
        return cls(np.full(columns, -np.inf), np.full(columns, np.inf))

    def part(self, columns: slice) -> "Ranges":
        return Ranges(self.lower[columns], self.upper[columns])


def find_marks(values: Array, *, ordered: bool = True, known: Ranges | None = None) -> Mask:
    """Which cells of a table (rows, columns) are marks. NaN is passed over.

    Args:
        ordered: Whether the rows follow one another in time. Then a wild value is a mark if it comes and goes
            at once, or sticks in a column that otherwise never does; a lasting change is not. Otherwise it is
            one if few others are like it.
        known: What an earlier log covered. Columns are judged by that, where it is finite.

    >>> find_marks(np.array([[20.0], [-999], [21], [22]]))[:, 0].tolist()
    [False, True, False, False]
    """
    marks = np.zeros(values.shape, bool)
    for j in range(values.shape[1]):
        rows = np.flatnonzero(np.isfinite(values[:, j]))
        column, ends = values[rows, j], _ends(known, j)
        coded = _coded(column, ends)
        marks[rows[coded], j] = True
        rows, column = rows[~coded], column[~coded]
        if len(column) and (wild := _wild(column, *(ends or _bulk(column)))).any():
            marks[rows, j] = _fleeting(column, wild) if ordered else wild & _few(column, wild)
    return marks


def describe_marks(values: Array, marks: Mask, names: Sequence[str]) -> list[str]:
    """A sentence for each column that has marks."""
    return [
        f"{name!r} holds {len(found):,} impossible value{'s' * (len(found) > 1)}, such as {found[0]:g}, "
        "taken as missing."
        for j, name in enumerate(names)
        if len(found := values[marks[:, j], j])
    ]


def first_mark(values: Array, known: Ranges | None = None) -> tuple[int, int] | None:
    """The row and column of a code, or of a value that is wild for the `known` range. Quick if there is none.

    A leap is no mark here, since a real price can leap.
    """
    if not values.size or (known is None and values.size > 200 and abs(values).max() < _SMALLEST_CODE):
        return None
    for j, cells in enumerate(values.T.tolist()):
        ends, least, most = _ends(known, j), min(cells), max(cells)
        if ends[0] <= least <= most <= ends[1] if ends else -_SMALLEST_CODE < least <= most < _SMALLEST_CODE:
            continue
        if least == np.inf:
            continue
        rows = np.flatnonzero(np.isfinite(values[:, j]))
        column = values[rows, j]
        if len(wrong := rows[_coded(column, ends) | (_wild(column, *ends) if ends else False)]):
            return int(wrong[0]), j
    return None


def refuse_marks(values: Array, names: Sequence[str], place: Place, known: Ranges | None = None) -> None:
    """Raise an error that names the `first_mark` of a table that may have no gaps, such as a forecast."""
    if (cell := first_mark(values, known)) is None:
        return
    fact = f"{place(cell[0])}: {names[cell[1]]!r} is {values[cell]:g}"
    if ends := _ends(known, cell[1]):
        raise InputError(
            f"{fact}, but the fitted log ran from {ends[0]:g} to {ends[1]:g}. Replace a mark for a missing "
            "value by an estimate, check the unit, or fit a log that covers this."
        )
    raise InputError(
        f"{fact}, which loggers write for a missing value. Replace it by an estimate, or if it is meant, "
        "change it a little."
    )


class Screen:
    """Judges readings as they arrive, against what was expected.

    A code is always a gap. So is a leap of over half the known range and ten standard deviations, but only
    once, or up to three times if it is wild: what lasts is followed. With no known range, only a leap of ten
    times the largest reading so far counts.

    Attributes:
        lower: With `upper`, the range so far.
        skipped: For each column, how many readings in a row have been taken as gaps.
    """

    def __init__(self, known: Ranges, deviations: Array) -> None:
        self._logged = np.isfinite(known.upper - known.lower).tolist()
        self._least_leap = (10 * deviations).tolist()
        self.lower = np.where(self._logged, known.lower, 0.0).tolist()
        self.upper = np.where(self._logged, known.upper, 0.0).tolist()
        self.skipped = [0] * len(deviations)

    def after(self, readings: Array, expected: Array) -> tuple[Self, Array, bool]:
        """The next screen, the readings with NaN for marks, and whether a lasting leap was just believed."""
        later, believed, leapt = self, readings, False
        for j, (value, guess) in enumerate(zip(readings.tolist(), expected.tolist(), strict=True)):
            low, high, leap = self.lower[j], self.upper[j], abs(value - guess)
            size = (high - low) / 2 if self._logged[j] else _WILD * max(high, -low, abs(guess))
            sudden = size > 0 and leap > max(size, self._least_leap[j])
            if math.isnan(value) or (low <= value <= high and not sudden and not self.skipped[j]):
                continue
            if later is self:
                later, believed = copy.copy(self), readings.copy()
                later.lower, later.upper, later.skipped = self.lower[:], self.upper[:], self.skipped[:]
            one = np.array([value])
            wild = self._logged[j] and bool(_wild(one, low, high)[0])
            if (abs(value) >= _SMALLEST_CODE and _coded(one, (low, high))[0]) or (
                (sudden or wild) and self.skipped[j] < (_PATIENCE if wild else 1)
            ):
                believed[j], later.skipped[j] = np.nan, self.skipped[j] + 1
            else:
                later.lower[j], later.upper[j], later.skipped[j] = min(low, value), max(high, value), 0
                leapt |= sudden or wild
        return later, believed, leapt


def _ends(known: Ranges | None, column: int) -> tuple[float, float] | None:
    if known is None or not math.isfinite(known.upper[column] - known.lower[column]):
        return None
    return float(known.lower[column]), float(known.upper[column])


def _coded(column: Array, ends: tuple[float, float] | None) -> Mask:
    """Codes that are twice as negative as anything else, or half as large again."""
    codes = abs(column) >= _SMALLEST_CODE
    large = column[codes]
    nearest = _CODES[np.searchsorted((_CODES[1:] + _CODES[:-1]) / 2, large)]
    codes[codes] = (abs(large - nearest) <= 2e-7 * abs(nearest)) | (abs(large) >= _FILL)  # also in float32
    if not codes.any():
        return codes
    rest = column[~codes]
    low, high = ends or (_bulk(rest) if len(rest) else (0.0, 0.0))
    if ends is None and low == high == 0 and (column > 0).mean() > 0.05:  # off, or on at full scale
        high = _FILL / 2
    return codes & ((column < 2 * min(low, 0)) | (column > 1.5 * max(high, 0)))


def _bulk(column: Array) -> tuple[float, float]:
    """The middle of the values, widened until the next one out is wild. So a heavy tail is no mark."""
    ordered = np.sort(column)
    first, last = (len(ordered) + 3) // 10, len(ordered) - 1 - (len(ordered) + 3) // 10
    if ordered[first] == ordered[last]:
        first, last = 0, len(ordered) - 1
    while True:
        reach = _WILD * (ordered[last] - ordered[first])
        wider = (
            int(np.searchsorted(ordered, ordered[first] - reach)),
            int(np.searchsorted(ordered, ordered[last] + reach, "right")) - 1,
        )
        if wider == (first, last):
            return float(ordered[first]), float(ordered[last])
        first, last = wider


def _wild(column: Array, low: float, high: float) -> Mask:
    reach = _WILD * (high - low) or np.inf
    return (column < low - reach) | (column > high + reach)


def _few(column: Array, wild: Mask) -> bool:
    """Many different wild values are a second way of running, such as a machine that is seldom on."""
    return len(np.unique(column[wild])) <= max(_PATIENCE, len(column) // 100)


def _fleeting(column: Array, wild: Mask) -> Mask:
    """The stretches of wild values that are short, or stuck at one value unlike the column's others."""
    edges: NDArray[np.intp] = np.flatnonzero(np.diff(wild, prepend=False, append=False))
    noisy, few = 2 * np.count_nonzero(np.diff(column[~wild])) > (~wild).sum(), _few(column, wild)
    marks = np.zeros(len(column), bool)
    for start, stop in edges.reshape(-1, 2).tolist():
        stuck = noisy and stop < len(column) and np.ptp(column[start:stop]) == 0
        marks[start:stop] = few and (stop - start <= _PATIENCE or stuck)
    return marks
