"""The options that every command shares for reading a table, and reading one with them."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cvxnn.cli.shared.output import remark

if TYPE_CHECKING:
    from cvxnn.tables import Table

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def add_table_options(parser: argparse.ArgumentParser, *, dates: bool = False) -> None:
    """Add --decimal, --sheet and the like; with `dates`, also --day-first, --month-first and --time-unit."""
    group = parser.add_argument_group("reading tables", "Needed only when a message asks for one.")
    add = group.add_argument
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
    parser.set_defaults(day_first=None, time_unit=None)
    if dates:
        add("--day-first", action="store_const", const=True, help="01/02/2024 is 1 February")
        add("--month-first", action="store_const", const=False, dest="day_first", help="it is 2 January")
        add(
            "--time-unit",
            metavar="UNIT",
            help="of numeric times: milliseconds, seconds, minutes, hours, days",
        )


def load_table(
    arguments: argparse.Namespace,
    path: str,
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    gaps: bool = False,
    quiet: bool = False,
) -> Table:
    """`cvxnn.tables.read_table` with the parsed options. Remarks on what was dropped or left out."""
    from dataclasses import fields

    from cvxnn.tables import TableOptions, read_table

    options = TableOptions(**{field.name: getattr(arguments, field.name) for field in fields(TableOptions)})
    table = read_table(path, columns, optional=optional, time=time, gaps=gaps, options=options)
    for note in () if quiet else table.notes:
        remark(note)
    return table
