"""What a user can say about a file, and how large a file may be."""

import io
from dataclasses import dataclass

from cvxnn._core.arrays import as_choice, as_count
from cvxnn._core.errors import InputError

MAX_BYTES = 2**31
MAX_LINE_BYTES = 2**22
MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_NUMBERS = 200_000_000
MAX_WORKBOOK_BYTES = 2**30
MAX_WORKBOOK_CELLS = 25_000_000

TIME_UNITS = {"milliseconds": 1e-3, "seconds": 1.0, "minutes": 60.0, "hours": 3600.0, "days": 86400.0}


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
    time_unit: str | None = None  # of a time column of numbers

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator must be one character, 'tab' or 'space'; got {self.separator!r}.")
        if self.decimal is not None:
            as_choice(self.decimal, "--decimal", (".", ","))
        if self.time_unit is not None:
            as_choice(self.time_unit, "--time-unit", list(TIME_UNITS))
        for label, count in (("--skip-rows", self.skip_rows), ("--skip-footer", self.skip_footer)):
            as_count(count or 0, label, 0, MAX_ROWS)
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"There is no encoding {self.encoding!r}. Give a name such as utf-8, cp1252 or gbk."
            ) from None


def check_limit(label: str, count: int, most: int, what: str) -> None:
    """Refuse a table that has more than `most` of something."""
    if count > most:
        raise InputError(f"{label} has more than {most:,} {what}, the limit for a table. Use a part of it.")
