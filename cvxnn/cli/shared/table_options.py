"""The options that every command shares for reading a table, and reading one with them."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cvxnn.cli.shared.output import check_outputs, remark

if TYPE_CHECKING:
    from cvxnn.tables import Table, TableOptions

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def add_table_options(parser: argparse.ArgumentParser, *, dates: bool = False) -> None:
    """Add an option for each field of `TableOptions`. With `dates`, those for times come first."""
    titles = ["reading tables", "reading times"]
    groups = {
        title: parser.add_argument_group(title, "Needed only when a message asks for one.")
        for title in (titles[::-1] if dates else titles)
    }
    add = groups["reading tables"].add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add(
        "--separator",
        type=lambda text: _SEPARATORS.get(text.lower(), text),
        metavar="CHAR",
        help="what parts the cells: one character, tab or space",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook, by name or position")
    add("--encoding", metavar="NAME", help="the encoding of a text file, such as cp1252 or gbk")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--skip-rows", type=int, metavar="N", help="leave out the first N lines")
    add("--skip-footer", type=int, metavar="N", help="leave out the last N rows")
    add("--gap-words", nargs="+", action="extend", metavar="WORD", help="further cells that mean no value")
    add(
        "--long", nargs=2, metavar=("TAG", "VALUE"), help="the columns of a table with a row for each reading"
    )
    add = groups["reading times"].add_argument
    add("--day-first", action="store_const", const=True, help="01/02/2024 is 1 February")
    add("--month-first", action="store_const", const=False, dest="day_first", help="it is 2 January")
    add("--year-first", action=argparse.BooleanOptionalAction, help="whether 24-01-28 is in 2024")
    add(
        "--time-unit",
        metavar="UNIT",
        help="of numeric times: nanoseconds, ..., seconds, minutes, hours, days",
    )
    add("--time-zone", metavar="NAME", help="of dates that name none, such as Europe/Berlin")
    add("--resample", metavar="STEP", help="make a row for each step, such as 900 or 15min")
    add("--max-gap", metavar="TIME", help="the longest silence that resampling bridges, such as 2h")


def table_options(arguments: argparse.Namespace, path: str | Sequence[str]) -> TableOptions:
    """The parsed options. Refuses an output that would replace one of the files that `path` stands for."""
    from dataclasses import fields

    from cvxnn.tables import TableOptions
    from cvxnn.tables.files import list_files

    if (files := list_files(path)) != [path]:  # the command itself knows only the pattern
        check_outputs([getattr(arguments, "out", None)], files)
    return TableOptions(**{field.name: getattr(arguments, field.name) for field in fields(TableOptions)})


def load_table(
    arguments: argparse.Namespace,
    path: str | Sequence[str],
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    gaps: bool = False,
    text: Sequence[str] = (),
    maybe_text: Sequence[str] = (),
) -> Table:
    """`cvxnn.tables.read_table` with the parsed options. Remarks on what was dropped or left out."""
    from cvxnn.tables import read_table

    options = table_options(arguments, path)
    table = read_table(
        path,
        columns,
        optional=optional,
        time=time,
        gaps=gaps,
        text=text,
        maybe_text=maybe_text,
        options=options,
    )
    for note in table.notes:
        remark(note)
    return table
