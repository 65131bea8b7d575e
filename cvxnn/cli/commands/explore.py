"""`cvxnn explore`: settings to try next, so that the log learns where the optimum is."""

import argparse

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, announce_compiling, check_outputs, print_json, remark
from cvxnn.cli.shared.problem_options import add_problem_options, model_files, read_problem, require_context
from cvxnn.cli.shared.table_options import add_table_options


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "explore",
        help="propose safe settings to try next",
        description="Propose safe settings to try next, a little beyond what the log has seen. Try them, "
        "add the rows to the log, and fit again. Give the equipment's limits with --bound.",
    )
    add_problem_options(parser)
    add = parser.add_argument
    add("--contexts", metavar="TABLE", help="propose a trial for the context in each row of a table")
    add("--trials", type=int, metavar="N", help="without --contexts: how many to propose (default: 10)")
    add("--seed", type=int, default=0)
    add("--out", metavar="TABLE", help="write the trials here (default: print them)")
    add("--json", action="store_true", help="print the trials as JSON")
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from cvxnn._core.arrays import as_count, list_names
    from cvxnn.cli.shared.contexts import read_contexts
    from cvxnn.tables import write_table

    check_outputs([arguments.out], [arguments.contexts, *model_files(arguments)])
    if arguments.contexts and arguments.trials is not None:
        raise InputError("--contexts gets one trial for each row. Drop --trials.")
    problem, context, cost = read_problem(arguments)
    inputs, table = problem.input_names, None
    options = {"linear_cost": cost, "maximize": arguments.maximize}
    with announce_compiling():
        if arguments.contexts:
            contexts = read_contexts(arguments, problem, context)
            table, trials, asked = contexts.table, np.full(contexts.current.shape, np.nan), 0
            for rows in contexts.parts:
                trials[rows] = problem.explore(contexts.values[rows], seed=arguments.seed + asked, **options)
                asked += len(rows)
        else:
            require_context(problem, context)
            asked = as_count(10 if arguments.trials is None else arguments.trials, "--trials", 1, 100_000)
            trials = problem.explore(context, rows=asked, seed=arguments.seed, **options)

    notes, missing = [], asked - int((~np.isnan(trials[:, 0])).sum())
    if missing:
        notes.append(
            f"No safe trial in {missing:,} of {asked:,} rows, which have no solution. cvxnn solve says why."
        )
    domains, open_ends = problem.statement.domains, np.isnan(problem.statement.given_bounds).any(axis=0)
    if unbounded := [inputs[i] for i in np.flatnonzero(open_ends & (~domains.integers if domains else True))]:
        notes.append(
            f"Trials may pass the log's range of {list_names(unbounded)} by a little. Give the equipment's "
            f"limits with --bound."
        )
    named = problem.statement.columns.by_name(trials, inputs)
    if arguments.out or not arguments.json:
        write_table(arguments.out, {f"try {name}": column for name, column in named.items()}, beside=table)
    if arguments.json:
        print_json({"x": {name: column.tolist() for name, column in named.items()}, "notes": notes})
    else:
        for line in [*(f"Note: {note}" for note in notes), *[f"Saved {arguments.out}"] * bool(arguments.out)]:
            remark(line)
    return int(missing > 0)
