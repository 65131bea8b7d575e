"""`cvxnn excite`: the moves of a step test, for a plant whose log cannot show its gains."""

from __future__ import annotations

import argparse
import math

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, check_outputs, picture, print_json, print_rows, remark


def register(commands: Commands) -> None:
    summary = "write a step test that makes a plant's log worth identifying"
    parser = commands.add_parser("excite", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    for option, form, text in (
        ("--bound", "INPUT=LOW:HIGH", "the range that an input, or a controller's set point, may move in"),
        ("--start", "INPUT=VALUE", "where it stands before and after (default: the middle of its range)"),
        ("--rate", "INPUT=SIZE", "its largest change in a step"),
    ):
        add(
            option,
            action="extend",
            nargs="+",
            default=[],
            required=option == "--bound",
            metavar=form,
            help=text,
        )
    add(
        "--settling",
        type=int,
        default=30,
        metavar="STEPS",
        help="how long the plant takes to settle (default: 30)",
    )
    add("--steps", type=int, metavar="N", help="the test's length (default: 12 settling times or more)")
    add("--levels", type=int, metavar="N", help="use only this many levels, such as 2 for on and off")
    add("--min-hold", type=int, default=1, metavar="STEPS", help="the fewest steps between two moves")
    add("--step-seconds", type=float, metavar="SECONDS", help="add a column of times")
    add("--seed", type=int, default=0)
    add("--out", metavar="FILE", help="write the test as .csv, .tsv or .xlsx")
    add("--plot", type=picture, metavar="FILE", help="draw the test")
    add("--json", action="store_true", help="print the test as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn.cli.shared.formulas import assignments, interval, numbers
    from cvxnn.control import excite
    from cvxnn.tables import check_table_path, write_table

    check_outputs([arguments.out, arguments.plot])
    check_table_path(arguments.out)
    step = arguments.step_seconds
    if step is not None and not 0 < step < math.inf:
        raise InputError(f"--step-seconds must be a positive number; got {step:g}.")
    names = [text.rpartition("=")[0].strip() for text in arguments.bound]
    if not all(names):
        raise InputError("Write each --bound as INPUT=LOW:HIGH, such as heat=1:4.")
    bounds = {}
    for name, text in assignments(arguments.bound, "--bound", names).items():
        low, high = interval(text, f"--bound {name}")
        if low is None or high is None:
            raise InputError(f"--bound {name} needs both ends, as LOW:HIGH; got {text!r}.")
        bounds[name] = low, high
    test = excite(
        bounds,
        arguments.steps,
        start=numbers(arguments.start, "--start", names),
        rate_limits=numbers(arguments.rate, "--rate", names),
        **{name: getattr(arguments, name) for name in ("settling", "levels", "min_hold", "seed")},
    )
    rows = range(len(test[names[0]]))
    clock = ("step", list(rows)) if step is None else ("time (s)", [k * step for k in rows])
    columns = [clock, *((name, column.tolist()) for name, column in test.items())]
    if arguments.out:
        write_table(arguments.out, columns)
        remark(
            f"Wrote {len(rows):,} steps to {arguments.out}. Apply a row at each step, and log the plant "
            "meanwhile."
        )
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.control import plot_excitation

        save_figure(plot_excitation(test), arguments.plot)
    if arguments.json:
        print_json({name: column.tolist() for name, column in test.items()})
    elif not arguments.out:
        print_rows([[name for name, _ in columns], *zip(*(column for _, column in columns), strict=True)])
    return 0
