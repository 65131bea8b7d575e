"""A column of dates or clock times as seconds."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import parse_number
from cvxnn.tables.options import TIME_UNITS

_CLOCK = re.compile(
    r"(?:(?<=\d)T|(?<![\d:]))(\d+):(\d\d?)(?::(\d\d?(?:[.,]\d+)?))?(?: ?([AaPp])\.?[Mm]\b\.?)?"
    r" ?(?:(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?|([A-Z]{3,4}|Z)\b)?"
)
_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)[日.]?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)")
_COMPACT = re.compile(
    r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:[T _]?([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?)?"
)
_DURATION = re.compile(r"(\d+) days?")
_STORED_DATES = {  # the years 2000 to 2050
    "days": (36_526, 54_789, "a spreadsheet's dates"),
    "milliseconds": (0.946e12, 2.525e12, "milliseconds since 1970"),
}
_EPOCH = date(1970, 1, 1).toordinal()


def numbers_as_seconds(numbers: Array, unit: str | None, place: str) -> Array:
    """Times in `unit`, or else in seconds unless they look like dates that a program stored as numbers."""
    known = numbers[~np.isnan(numbers)]
    for other, (low, high, kind) in _STORED_DATES.items():
        if unit is None and known.size and low <= known.min() and known.max() <= high:
            raise InputError(
                f"{place}: times such as {known[0]:.15g} could be seconds or {kind}. "
                f"Give --time-unit seconds or --time-unit {other}."
            )
    return numbers * TIME_UNITS[unit or "seconds"]


def is_compact_dates(cells: Sequence[str]) -> bool:
    """Whether every cell is spelt like 20240131 or 202401311230, which would pass for a number."""
    return all(_COMPACT.fullmatch(cell.removesuffix(".0")) for cell in cells if cell)


def parse_times(
    cells: Sequence[str], day_first: bool | None, place: Callable[[int], str]
) -> tuple[Array, bool]:
    """Seconds, NaN for gaps, and whether they count from 1970 (dates) or from 0:00 (clock times alone).

    Times with an offset from UTC are moved to UTC; the rest are taken as written.
    """
    if cells and all(map(_ISO.fullmatch, cells)):
        with suppress(ValueError):  # such as 24:00, or a date that the loop below will refuse by its line
            return np.array(cells, "datetime64[s]").astype(np.float64), True
    seconds = np.full(len(cells), np.nan)
    day_of = np.zeros(len(cells), np.int64)
    days: dict[str, int] = {}
    first_rows: list[int] = []
    zones: dict[str, int] = {}

    def fault(row: int, cause: str) -> InputError:
        return InputError(f"{place(row)}: {cells[row]!r} {cause}")

    for row, cell in enumerate(cells):
        if ":" not in cell and math.isnan(parse_number(cell, ".")):
            continue
        day, seconds[row], zone = _split(cell)
        day_of[row] = days.setdefault(day, len(days))
        if len(days) > len(first_rows):
            first_rows.append(row)
        zones.setdefault(zone, row)
    if len(zones) > 1:
        other, row = list(zones.values())[:2]
        raise fault(
            row,
            f"and {cells[other]!r} have no time zone in common. Give every time an offset such as +01:00.",
        )
    first = dict(zip(days, first_rows, strict=True))
    day_first = _day_order(first, day_first, fault)
    dated = any(day and not _DURATION.fullmatch(day) for day in days)
    starts = np.array([_day_start(day, day_first, dated) for day in days] or [0.0])
    seconds += starts[day_of]
    if (bad := np.flatnonzero(np.isinf(seconds))).size:
        raise fault(bad[0], "is not a time. Write seconds, or a date such as 2024-01-31 13:30:00.")
    return seconds, dated


def zone_of(cell: str) -> str:
    """The time zone that `parse_times` counts this cell's seconds in; empty if it names none."""
    return _split(cell)[2]


def _split(cell: str) -> tuple[str, float, str]:
    """The date as text, the seconds since its midnight (inf if impossible), and the kind of zone."""
    clock = _CLOCK.search(cell)
    if clock is None:
        if compact := _COMPACT.fullmatch(cell.removesuffix(".0")):
            h, m, s = (int(part or 0) for part in compact.groups()[3:])
            return "-".join(compact.groups()[:3]), 3600 * h + 60 * m + s, ""
        return cell, 0.0, ""
    day = (cell[: clock.start()] + cell[clock.end() :]).strip(" ,_-@")
    hours, minutes, rest, half, sign, zone_hours, zone_minutes, zone = clock.groups("")
    hour, second = int(hours), float(rest.replace(",", ".") or 0)
    if int(minutes) > 59 or second >= 61 or (day and hour > 24) or (half and hour > 12):
        return day, math.inf, zone
    if half:
        hour = hour % 12 + 12 * (half in "Pp")
    total = 3600 * hour + 60 * int(minutes) + second
    if sign:
        total -= int(sign + "1") * (3600 * int(zone_hours) + 60 * int(zone_minutes or 0))
    return day, total, "UTC" if sign or zone in ("Z", "GMT") else zone


def _day_order(first: dict[str, int], stated: bool | None, fault: Callable[[int, str], InputError]) -> bool:
    """Whether dates such as 01/02/2024 begin with the day. `first` gives each date's first row."""
    parts = {row: match.groups() for day, row in first.items() if (match := _YEAR_LAST.fullmatch(day))}
    if parts and (iso := [row for day, row in first.items() if _YEAR_FIRST.fullmatch(day)]):
        raise fault(
            iso[0],
            "begins with the year, and other dates end with it: a spreadsheet may have swapped day and "
            "month in some. Write all dates in one way.",
        )
    short = {row: part for row, part in parts.items() if len(part[2]) == 2}
    if len({part[2] for part in short.values()}) > max(2, len({part[0] for part in short.values()})):
        raise fault(min(short), "may begin or end with the year. Write years with four digits.")
    if stated is not None:
        return stated
    for one, two, _ in parts.values():
        if max(int(one), int(two)) > 12:
            return int(one) > 12
    for row, (one, two, _) in parts.items():
        if int(one) != int(two):
            raise fault(row, "could begin with the day or the month. Give --day-first or --month-first.")
    return False


def _day_start(day: str, day_first: bool, dated: bool) -> float:
    """Seconds from 1970 to a date's midnight, or inf if it is no date."""
    if not dated:
        return 86400.0 * int(day.split()[0]) if day else 0.0
    try:
        if match := _YEAR_FIRST.fullmatch(day):
            found = date(*map(int, match.groups()))
        elif match := _YEAR_LAST.fullmatch(day):
            one, two, year = map(int, match.groups())
            year += 0 if len(match[3]) == 4 else 2000 if year < 69 else 1900
            found = date(year, two, one) if day_first else date(year, one, two)
        else:
            found = _worded_date(day)
    except (ValueError, OverflowError):
        return math.inf
    return 86400.0 * (found.toordinal() - _EPOCH)


def _worded_date(day: str) -> date:
    from dateutil.parser import parse

    # The parser fills in what is missing, so two defaults show whether year and month are both there.
    one, two = (parse(day, default=datetime(2000 + i, i, 1), ignoretz=True) for i in (1, 2))
    if one != two or one.hour or one.minute or not re.search(r"[A-Za-z]{3}|^\d{4}-\d\d$", day):
        raise ValueError(day)
    return one.date()
