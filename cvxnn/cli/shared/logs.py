"""Reading a table over time, and finding its clock. Without one, gaps would go unseen."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from cvxnn.cli.shared.output import remark
from cvxnn.cli.shared.table_options import load_table

if TYPE_CHECKING:
    from cvxnn.tables import Table

_TIME_NAMES = ("time", "timestamp", "datetime", "date", "time (s)", "time (sec)", "seconds")
_TIME_WORDS = {"time", "timestamp", "elapsed", "epoch", "seconds", "minutes", "hours", "days"}
_UNITS = {
    "milliseconds": {"ms", "msec", "milliseconds"},
    "seconds": {"s", "sec", "secs", "seconds"},
    "minutes": {"min", "mins", "minutes"},
    "hours": {"h", "hr", "hrs", "hours"},
    "days": {"d", "days"},
}
_DATE = re.compile(r"(?<![\d.])(\d\d?|\d{4})([-/.])(0?[1-9]|[1-3]\d|[A-Za-z]{3})\2(\d{4}|\d\d?)(?![\d.])")
_CLOCK = re.compile(r"\d:\d\d")


def add_time_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time",
        nargs="*",
        metavar="COL",
        help="the column of seconds or dates, or a date and a clock column (default: one called time or "
        "the like, or the first that holds dates; give no name to use none)",
    )


def load_log(
    arguments: argparse.Namespace,
    path: str,
    columns: Sequence[str],
    time: Sequence[str] | None,
    needed: bool = True,
) -> Table:
    """A table with its gaps kept, and its times in order if it has any.

    With `time=None` the clock is looked for, and so it is if `time` is neither `needed` nor there.
    """
    from cvxnn._core.arrays import fold_name
    from cvxnn.control.identification.logs import check_order

    def read(clock: Sequence[str], quiet: bool) -> Table:
        unit = next((unit for unit, words in _UNITS.items() if words & _words(clock[0])), None)
        options = argparse.Namespace(**vars(arguments) | {"time_unit": arguments.time_unit or unit})
        return load_table(options, path, columns, time=clock, gaps=True, quiet=quiet)

    if time and needed:
        table = read(time, quiet=False)
    else:
        table = load_table(arguments, path, columns, gaps=True)
        if time is None or not set(map(fold_name, time)) <= set(map(fold_name, table.header)):
            time = _find_clock(table)
        if time:
            table = read(time, quiet=True)
    if table.times is not None:
        check_order(table.times, table.place)
    return table


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def _find_clock(table: Table) -> list[str]:
    """By a plain name, or else by what the first rows of the other columns hold."""
    from cvxnn._core.arrays import fold_name, list_names

    free = {fold_name(name): name for name in table.header if name not in table.names}
    if {"date", "time"} <= set(free):
        return [free["date"], free["time"]]
    cells = {
        name: [row[k].strip() for row in table.origin.layout.sample if k < len(row) and row[k].strip()]
        for k, name in enumerate(table.header)
        if name not in table.names
    }

    def holding(pattern: re.Pattern[str]) -> list[str]:
        return [name for name, own in cells.items() if 2 * len(list(filter(pattern.search, own))) > len(own)]

    dates, clocks = holding(_DATE), holding(_CLOCK)
    whole = [name for name in dates if name in clocks]
    if (named := [free[name] for name in _TIME_NAMES if name in free]) and not (dates and clocks):
        return named[:1]
    counters = [
        name
        for name, own in cells.items()
        if (_words(name) & _TIME_WORDS or re.match(r"t($|[ _(\[/])", name)) and _rises(own)
    ]
    whole.sort(key=lambda name: name not in named)
    alone = [name for name in dates + clocks if len(set(cells[name])) > 1]
    found = whole[:1] or ([dates[0], clocks[0]] if dates and clocks else (counters or alone)[:1])
    if found and found != named[:1]:
        remark(f"The times are taken from {list_names(found)}. See --time.")
    return found


def _rises(cells: list[str]) -> bool:
    """Whether nearly every number is above the one before, which tells a clock from a duration."""
    from cvxnn.tables.cells import parse_number

    for mark in ".,":
        rising = [a < b for a, b in pairwise(parse_number(cell, mark) for cell in cells)]
        if sum(rising) > 0.9 * len(rising):
            return True
    return False
