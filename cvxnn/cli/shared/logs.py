"""Reading a table over time. Without its clock, gaps would go unseen."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cvxnn.cli.shared.output import remark
from cvxnn.cli.shared.table_options import table_options

if TYPE_CHECKING:
    from cvxnn.tables import Table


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
    path: str | Sequence[str],
    columns: Sequence[str],
    time: Sequence[str] | None,
    needed: bool = True,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    step: float | None = None,
) -> Table:
    """`cvxnn.tables.read_log` with the parsed options, which also give `inputs` and `outputs` by default.

    With `time=None` the clock is looked for, and so it is if `time` is neither `needed` nor there.
    """
    from cvxnn.tables import read_log
    from cvxnn.tables.files import list_files
    from cvxnn.tables.layout import find_layout

    options = table_options(arguments, path)
    if time and not needed and not all(map(find_layout(list_files(path)[0], columns, options).has, time)):
        time = None
    inputs = getattr(arguments, "inputs", ()) if inputs is None else inputs
    outputs = getattr(arguments, "outputs", ()) if outputs is None else outputs
    inputs, outputs = ([name for name in role if name in columns] for role in (inputs, outputs))
    table = read_log(path, columns, inputs=inputs, outputs=outputs, time=time, step=step, options=options)
    for note in table.notes:
        remark(note)
    return table
