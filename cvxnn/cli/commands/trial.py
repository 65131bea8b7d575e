"""`cvxnn trial`: the saving that a trial's log shows."""

import argparse
from dataclasses import asdict

from cvxnn.cli.commands.schedule import ARM, BLOCK, PROMISE
from cvxnn.cli.shared.output import Commands, print_json
from cvxnn.cli.shared.table_options import add_table_options, load_table


def register(commands: Commands) -> None:
    summary = "measure the saving in the log of a trial"
    parser = commands.add_parser(
        "trial", help=summary, description=f"{summary.capitalize()}, which cvxnn schedule planned."
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="the schedule, with a column of what was measured")
    add(
        "--target",
        required=True,
        metavar="COL",
        help="the measured cost, in the units of the advice's objective",
    )
    add(
        "--context",
        nargs="+",
        action="extend",
        default=[],
        metavar="COL",
        help="conditions; they narrow the interval",
    )
    add("--arm", default=ARM, metavar="COL", help=f"1 where the advice was used, else 0 (default: {ARM})")
    add("--maximize", "--maximise", action="store_true", help="the target is a gain")
    add("--json", action="store_true", help="print the result as JSON")
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn._core.arrays import fold_name
    from cvxnn.advice import measure

    needed = [arguments.target, arguments.arm, *arguments.context]
    table = load_table(arguments, arguments.file, needed, optional=[BLOCK, PROMISE])
    extra = {fold_name(name): column for name, column in zip(table.names, table.values.T, strict=True)}
    outcome, arms, context = table.values[:, 0], table.values[:, 1], table.values[:, 2 : len(needed)]
    found = measure(outcome, arms, context, blocks=extra.get(BLOCK), maximize=arguments.maximize)
    promised = float(extra[PROMISE].mean()) if PROMISE in extra else None
    if arguments.json:
        print_json(
            asdict(found)
            | {"promised": promised, "confirmed": found.low > 0, "verdict": found.verdict(promised)}
        )
        return 0
    share = f", or {found.saving / abs(found.today):.1%}" if found.today else ""
    print(
        f"Trial of {found.advised_rows:,} rows with the advice and {found.current_rows:,} with today's "
        f"settings."
    )
    print(
        f"Measured {'gain' if arguments.maximize else 'saving'} in {table.names[0]}: {found.saving:.4g} a "
        f"row (90% interval {found.low:.4g} to {found.high:.4g}){share}."
    )
    if promised is not None:
        print(f"Promised: {promised:.4g} a row.")
    print("\n".join([found.verdict(promised), *(f"Note: {note}" for note in found.notes)]))
    return 0
