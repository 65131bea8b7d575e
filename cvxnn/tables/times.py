"""A column of dates, clock times or numbers as seconds."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple
from zoneinfo import available_timezones

import pandas as pd
import pyarrow as pa

from cvxnn._core.arrays import Array, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import is_gap
from cvxnn.tables.options import TIME_UNITS, TableOptions

HOUR, DAY = 3600.0, 86400.0
_ZONES = (  # hours east of UTC
    "Z 0 UTC 0 GMT 0 WET 0 WEST 1 BST 1 CET 1 CEST 2 MEZ 1 MESZ 2 EET 2 EEST 3 AST -4 ADT -3 EST -5 EDT -4 "
    "CST -6 CDT -5 MST -7 MDT -6 PST -8 PDT -7 AKST -9 AKDT -8 ACST 9.5 ACDT 10.5 AEST 10 AEDT 11 NZST 12 "
    "NZDT 13"
)
UTC_OFFSETS = {name: HOUR * float(hours) for name, hours in re.findall(r"(\S+) (\S+)", _ZONES)}
COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])"
_STAMP = (
    r"^(?P<day>.*?)(?:T?(?P<h>\d+):(?P<m>\d\d?)(?::(?P<s>\d\d?))?(?:[.,](?P<fraction>\d+))?"
    r"(?: ?(?P<half>[AaPp])\.?[Mm]\b\.?)?(?:(?: [-–] |–).*:.*)? ?"  # AM or PM, and the end of an interval
    r"(?:(?:UTC|GMT)?(?P<offset>[+-]\d\d?:?(?:\d\d)?)(?: ?[\[(].*| [A-Z]{3,4})?"
    r"|\[?(?P<zone>[A-Z]\w+/[\w/]+|[A-Z]{3,4}\b|Z\b)\]?)?(?P<rest>.*))?$"
)
_NOT_DAY = r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bat\b"
_CERTAIN_DAYS = ["%Y-%m-%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%b-%Y", "%Y-%m"]
_YEAR_LAST = ["%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%b-%d-%y"]
_YEAR_FIRST, _NO_YEAR = ["%y-%m-%d", "%y-%b-%d"], ["%m-%d", "%d-%m", "%b-%d", "%d-%b"]
Fault = Callable[[int, str], InputError]


class Times(NamedTuple):
    """Seconds, NaN for gaps, and what they count from."""

    seconds: Array
    dated: bool = False  # from 1970, not from 0:00
    zone: str = ""  # "UTC" if they were moved there, or else the one zone that they name
    period: float = 0.0  # after which stamps begin again: a year if they have none, a day if no date
    repeated: float = 0.0  # seconds added for hours that repeat in autumn


def count_seconds(numbers: Array, unit: str | None, place: str, name: str) -> Times:
    """Times in `unit`, or in the one in their `name`. Else seconds, unless their size shows a date."""
    spaced = fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name))
    for other, (_, spelling) in TIME_UNITS.items():
        if re.search(rf"(?<![\d.] )(?<!of )\b({spelling})\b(?!.*[(\[])", spaced):
            unit = unit or other
    low, high = pd.Series(numbers).agg(["min", "max"])
    if unit is None:
        for per_second in (1, 1e3, 1e6, 1e9):
            if low >= 0.946e9 * per_second and high <= 2.525e9 * per_second:  # the years 2000 to 2050
                return Times(numbers) if per_second == 1 else Times(numbers / per_second, True, "UTC")
        if low >= 36_526 and high <= 54_789:
            doubt = f"times such as {low:.15g} could be seconds or a spreadsheet's dates"
            raise InputError(f"{place}: {doubt}. Give --time-unit seconds or --time-unit days.")
        if low > 1e11 or re.search(r"[(\[]", name):
            raise InputError(f"{place}: the unit of times such as {high:.15g} is unclear. Give --time-unit.")
    return Times(numbers * TIME_UNITS[unit or "seconds"][0])


def parse_times(
    stamps: Sequence[str] | pd.Series,
    options: TableOptions | None,
    place: Callable[[int], str],
    name: str = "",
) -> Times:
    """Dates and clock times, in the column called `name`. `place` begins a message about a row."""
    options, cells = options or TableOptions(), pd.Series(stamps).reset_index(drop=True)
    if cells.dtype.kind != "M":
        cells = cells.astype("str")
        with suppress(pa.ArrowInvalid):  # unless they are ISO dates throughout
            utc = "UTC" if cells.str.endswith("Z").all() else None
            cells = pa.array(cells).cast(pa.timestamp("us", utc)).to_pandas()
    if cells.dtype.kind == "M":
        return Times(as_seconds(cells).to_numpy(), True, "UTC" if cells.dt.tz else "")

    def fault(row: int, cause: str) -> InputError:
        return InputError(f"{place(row)}: {cells[row]!r} {cause}")

    text = cells.dropna().str.replace("[\u00a0\u202f]", " ", regex=True).str.strip()
    words = text[~text.str.contains(r"\d[:/]|\d\d\d\d")].unique()
    text = text[~text.isin([word for word in words if is_gap(word, options.gap_words or ())])]
    if not text.str.contains(":").all():  # 20240131T1330
        text = text.str.replace(COMPACT + r"[T _]?(\d\d)(\d\d)(\d\d)", r"\1\2\3T\4:\5:\6", regex=True)
        text = text.str.replace(COMPACT + r"[T _]?(\d\d)(\d\d)", r"\1\2\3T\4:\5", regex=True)
        text = text.str.replace(COMPACT + r"[T _]?(\d\d)$", r"\1\2\3T\4:00", regex=True)
    parts = text.astype("utf8[pyarrow]").str.extract(_STAMP).astype("str").fillna("")
    digits = ("0" + parts.h, "0" + parts.m, "0" + parts.s, "0." + parts.fraction)
    h, m, s, fraction = (part.astype("float64[pyarrow]").astype(float) for part in digits)
    days, half = (parts.day + " " + parts.rest).str.strip(" ,_-@"), parts.half.str.upper()
    clock = HOUR * h.where(half == "", h % 12 + 12 * (half == "P")) + 60 * m + s + fraction
    distinct = days.drop_duplicates()
    if dated := not distinct.str.fullmatch(r"(\d+ days?)?").all():
        starts, period = _day_starts(distinct, options, fault)
    else:
        starts = DAY * ("0" + distinct.str.rstrip(" days")).astype(float)
        period = DAY if h.max() <= 24 and (distinct == "").all() else 0.0
        short = len(text) and (days + parts.s + half + parts.offset == "").all()
        if short and _is_minutes(h, fraction, name, options.time_unit, fault):
            clock, period = 60 * h + m + fraction, HOUR * (h.max() < 60)
    seconds = clock + days.map(dict(zip(distinct, starts, strict=True))).astype(float)
    wrong = seconds.isna() | (m > 59) | (s > 60) | ((h > 24) & dated) | ((h > 12) & (half != ""))
    if (wrong := wrong | (days + parts.h == "")).any():
        raise fault(wrong.idxmax(), "is not a time. Write seconds, or a date such as 2024-01-31 13:30:00.")
    offsets, zone = _offsets(parts.offset + parts.zone, clock, dated, fault)
    return Times((seconds - offsets).reindex(cells.index).to_numpy(float), dated, zone, period)


def as_seconds(dates: pd.Series) -> pd.Series:
    """Dates as seconds since 1970."""
    return (dates - pd.Timestamp("1970", tz=dates.dt.tz and "UTC")) / pd.Timedelta("1s")


def _is_minutes(first: pd.Series, fraction: pd.Series, name: str, unit: str | None, fault: Fault) -> bool:
    """Whether 00:10 is minutes and seconds. The header may say so, or where the first part begins again."""
    if unit in ("seconds", "minutes"):
        return unit == "seconds"
    ends = {*first[first.diff(-1) > 12], *first[first.diff() > 12]}
    minutes = bool(re.search("(?i)m:s|min:s", name) or fraction.any() or 59 in ends)
    if minutes or re.search("(?i)h:m", name) or ends & {23, 24}:
        return minutes
    doubt = "is ambiguous: hours and minutes, or minutes and seconds? Give the unit of its last part"
    raise fault(first.index[:2][-1], f"{doubt}, --time-unit minutes or --time-unit seconds.")


def _offsets(zones: pd.Series, clock: pd.Series, dated: bool, fault: Fault) -> tuple[pd.Series | float, str]:
    """Each stamp's seconds east of UTC, and the zone in which the times are then counted."""
    distinct, known = zones.drop_duplicates(), dict(UTC_OFFSETS)
    if len(distinct) < 2 and not distinct.str.match(r"[+-]|(Z|UTC|GMT)$").any():
        if "/" in (name := "".join(distinct)) and name not in available_timezones():
            raise fault(distinct.index[0], "names an unknown time zone. Give an offset such as +01:00.")
        return 0.0, name
    for zone, sign, hours, minutes in re.findall(r"(([+-])(\d\d??):?(\d\d)?) ", " ".join([*distinct, ""])):
        known[zone] = int(sign + "1") * (HOUR * int(hours) + 60 * int(minutes or 0))
    offsets = zones.map(known).astype(float)
    # In 08:00-09:00, what follows the dash is the end of an interval if it moves with the start.
    moves = len(distinct) > 2 or (len(distinct) == 2 and ((offsets + clock) % DAY).nunique() == 1)
    if distinct.str.fullmatch(r"-\d+:\d\d").all() and (moves or not dated):
        return 0.0, ""
    if offsets.hasnans:
        cause = "has no time zone in common with the other rows. Give every time an offset such as +01:00."
        raise fault(offsets.isna().idxmax(), cause)
    return offsets, "UTC"


def _day_starts(days: pd.Series, options: TableOptions, fault: Fault) -> tuple[pd.Series, float]:
    """Seconds from 1970 to each day, by the one format that reads them all; and a year, if they have none."""
    text = days.str.lower().str.replace(COMPACT + "$", r"\1-\2-\3", regex=True)
    text = text.str.replace(_NOT_DAY, "", regex=True).str.replace(r"([a-z]{3})[a-z]*", r"-\1-", regex=True)
    text = text.str.replace(r"[-/., 年月日]+", "-", regex=True).str.strip("-")
    leap = bool(text.str.fullmatch("0?2-29|29-0?2|feb-29|29-feb").any())

    def read(form: str) -> pd.Series:
        whole, form = (text + f"-{1970 + 2 * leap}", f"{form}-%Y") if form in _NO_YEAR else (text, form)
        return as_seconds(pd.to_datetime(whole, format=form, errors="coerce"))

    certain = pd.concat(map(read, _CERTAIN_DAYS), axis=1).max(axis=1)
    if not certain.hasnans:
        return certain, 0.0
    if certain.notna().any() and text.str.fullmatch(r"\d\d?-\d\d?-\d+").any():
        doubt = "is not written as other dates are: a spreadsheet may have swapped day and month in some"
        raise fault(certain.notna().idxmax(), f"{doubt}. Write all dates in one way.")
    forms = {None: _YEAR_LAST + _YEAR_FIRST, True: _YEAR_FIRST, False: _YEAR_LAST}[options.year_first]
    barred = {None: "-", True: "%m-%d", False: "%d-%m"}[options.day_first]
    tried = {form: read(form) for form in forms + _NO_YEAR if not form.startswith(barred)}
    if not (fits := {form: starts for form, starts in tried.items() if not starts.hasnans}):
        return max([certain, *tried.values()], key=lambda starts: starts.notna().cumprod().sum()), 0.0
    first, closest = next(iter(fits)), min(fits, key=lambda form: fits[form].diff().abs().sum())
    if first in _NO_YEAR:
        return fits[closest], DAY * (365 + leap)
    if closest in _YEAR_FIRST and closest != first:
        remedy = "Give --year-first or --no-year-first, or write years with four digits."
        raise fault(days.index[0], f"may begin or end with the year. {remedy}")
    for form in fits.keys() - _YEAR_FIRST:
        if (differs := fits[form] != fits[first]).any():
            doubt = "could begin with the day or the month. Give --day-first or --month-first."
            raise fault(differs.idxmax(), doubt)
    return fits[first], 0.0
