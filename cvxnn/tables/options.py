"""What a user can say about a file, and how large a file may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import pandas as pd

from cvxnn._core.arrays import as_choice, as_count
from cvxnn._core.errors import InputError

MAX_BYTES, MAX_LINE_BYTES, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS = 2**31, 2**22, 2**30, 25_000_000
MAX_ROWS, MAX_COLUMNS, MAX_NUMBERS = 10_000_000, 10_000, 200_000_000
TIME_UNITS = {  # seconds in each, and its spellings in a header
    "nanoseconds": (1e-9, "ns|nsec|nanoseconds?"),
    "microseconds": (1e-6, "us|μs|usec|microseconds?"),
    "milliseconds": (1e-3, "ms|msecs?|millis|milliseconds?"),
    "seconds": (1.0, "s|secs?|seconds?|sek|sekunden"),
    "minutes": (60.0, "mins?|minute[sn]?"),
    "hours": (3600.0, "h|hrs?|hours?|std|stunden"),
    "days": (86400.0, "d|days?"),
}


@dataclass(frozen=True)
class TableOptions:
    """Answers to what a file can leave open. None means: work it out, and stop if it is ambiguous.

    Each field is the command-line option of the same name.
    """

    separator: str | None = None  # one character; " " is any run of spaces and tabs
    decimal: str | None = None  # "." or ","
    encoding: str | None = None
    sheet: str | None = None  # a name, or a position from 1
    header: bool | None = None
    skip_rows: int | None = None  # lines at the top
    skip_footer: int | None = None  # non-empty rows at the end
    day_first: bool | None = None
    year_first: bool | None = None
    time_unit: str | None = None  # of a time column of numbers, or of the last part of 00:10
    time_zone: str | None = None  # of dates that name none, such as "Europe/Berlin"
    gap_words: Sequence[str] | None = None  # further cells that mean "no value"
    long: Sequence[str] | None = None  # the tag column and the value column of a long table
    resample: float | str | None = None  # the step: seconds, or text such as "15min"
    max_gap: float | str | None = None  # the longest silence that resampling bridges

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator must be one character, 'tab' or 'space'; got {self.separator!r}.")
        as_choice(self.decimal or ".", "--decimal", (".", ","))
        as_choice(self.time_unit or "seconds", "--time-unit", list(TIME_UNITS))
        as_count(self.skip_rows or 0, "--skip-rows", 0, MAX_ROWS)
        as_count(self.skip_footer or 0, "--skip-footer", 0, MAX_ROWS)
        for length in (self.resample, self.max_gap):
            duration(length)
        if isinstance(self.gap_words, str):
            object.__setattr__(self, "gap_words", [self.gap_words])
        if self.long is not None and len(self.long) != 2:
            raise InputError(f"--long takes the tag column and the value column; got {self.long!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
            ZoneInfo(self.time_zone or "UTC")
        except (LookupError, ValueError, OSError) as error:
            raise InputError(
                f"{error.args[0]}. --encoding takes a name such as cp1252 or gbk, and --time-zone one such "
                "as Europe/Berlin."
            ) from None


def duration(given: float | str | None) -> float | None:
    """Seconds, from a number of them or from text such as "15min"."""
    if given is None:
        return None
    number = pd.to_numeric(given, errors="coerce")
    seconds = pd.to_timedelta(given, errors="coerce") / pd.Timedelta("1s") if pd.isna(number) else number
    if not 0 < seconds < float("inf"):
        raise InputError(f"{given!r} is not a length of time. Give seconds, or text such as 15min or 2h.")
    return float(seconds)


def check_limit(label: str, count: float, most: int, what: str) -> None:
    """Refuse a table that has more than `most` of something."""
    if count > most:
        raise InputError(f"{label} has more than {most:,} {what}, the limit for a table. Use a part of it.")
