"""`cvxnn schedule`: a trial that alternates advice and today's settings at random."""

import argparse

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, check_outputs, remark
from cvxnn.cli.shared.problem_options import (
    add_current_option,
    add_problem_options,
    missing_from,
    model_files,
    read_problem,
)
from cvxnn.cli.shared.table_options import add_table_options
from cvxnn.cli.shared.workers import add_worker_options

ARM, BLOCK, PROMISE = "use advice", "trial block", "promised saving"


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "schedule",
        help="plan a trial of the advice against today's settings",
        description="Plan a trial that alternates the advice and today's settings at random. Apply each "
        "row's settings, add a column with what was measured, and give the table to cvxnn trial.",
    )
    add_problem_options(parser)
    add_current_option(parser)
    add = parser.add_argument
    add(
        "--contexts",
        required=True,
        metavar="TABLE",
        help="the context and today's settings, a row for each period",
    )
    add(
        "--block",
        type=int,
        default=1,
        metavar="N",
        help="rows between switches; more than the plant takes to settle",
    )
    add("--seed", type=int, default=0)
    add("--out", metavar="TABLE", help="write the schedule here (default: print it)")
    add_worker_options(parser)
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from cvxnn._core.arrays import list_names
    from cvxnn.advice import schedule
    from cvxnn.cli.shared.contexts import read_contexts
    from cvxnn.cli.shared.solve_table import SolvedTable
    from cvxnn.tables import write_table

    check_outputs([arguments.out], [arguments.contexts, *model_files(arguments)])
    problem, context, cost = read_problem(arguments)
    contexts, inputs = read_contexts(arguments, problem, context), problem.input_names
    use = schedule(len(contexts.values), block=arguments.block, seed=arguments.seed)
    solved = SolvedTable(arguments, problem, contexts, cost)
    if (advice := solved.advice) is None:
        raise InputError(
            f"A trial needs today's settings. Give {arguments.contexts} a column for each of "
            f"{list_names(missing_from({}, inputs, problem))}, "
            "or use --current COL=VALUE."
        )
    settings = np.where(use[:, None], solved.spread(advice.points), contexts.current)
    columns = {
        BLOCK: np.arange(len(use)) // arguments.block + 1.0,
        ARM: np.where(solved.advised, use, np.nan),
    }
    columns |= {f"apply {name}": x for name, x in problem.statement.columns.by_name(settings, inputs).items()}
    write_table(arguments.out, columns | {PROMISE: solved.spread(advice.savings)}, beside=contexts.table)
    remark("\n".join([*solved.lines(), *[f"Saved {arguments.out}"] * bool(arguments.out)]))
    return 0
