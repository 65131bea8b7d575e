"""`cvxnn solve`: the best inputs for one context, or for each row of a table."""

import argparse

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, announce_compiling, check_outputs, picture, print_json, remark
from cvxnn.cli.shared.problem_options import (
    add_current_option,
    add_problem_options,
    missing_from,
    model_files,
    read_problem,
    read_values,
    require_context,
)
from cvxnn.cli.shared.reports import (
    advice_figures,
    limit_figures,
    print_advice,
    print_quality,
    print_result,
    qualities,
    write_report,
)
from cvxnn.cli.shared.table_options import add_table_options
from cvxnn.cli.shared.workers import add_worker_options, open_executor


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "solve",
        help="find the best inputs under one or more models, with proof",
        description="Find the best inputs under one or more models, with proof. The search stays "
        "where the log has evidence, and limits get margins. Given today's settings, it also says "
        "whether to change them, and what that saves.",
    )
    add_problem_options(parser)
    add_current_option(parser)
    add = parser.add_argument
    add("--contexts", metavar="TABLE", help="solve for the context in each row of a table")
    add("--out", metavar="TABLE", help="with --contexts: write the answers here (default: print them)")
    add("--save", metavar="RESULT", help="save the result and its certificate, for cvxnn check")
    add("--export", metavar="FILE", help="also write the problem as .lp or .mps, for another solver")
    add("--plot", type=picture, metavar="PICTURE", help="draw the objective around the optimum")
    add("--report", metavar="FILE.html", help="write one page to hand over, with the advice and pictures")
    add(
        "--trade-off",
        metavar="COL",
        help="with --report: whose limit to draw a curve for (default: the dearest)",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add_worker_options(parser)
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn._core.arrays import list_names
    from cvxnn.entry import save_result
    from cvxnn.solve.results import advise_on
    from cvxnn.solve.trade_off import find_limit

    used = [arguments.contexts, *model_files(arguments)]
    check_outputs([arguments.out, arguments.save, arguments.plot, arguments.export, arguments.report], used)
    if arguments.contexts and (arguments.save or arguments.plot or arguments.export):
        raise InputError(
            "--save, --plot and --export are for one context. Use --set for it, instead of --contexts."
        )
    if arguments.out and not arguments.contexts:
        raise InputError("--out is for the answers to a table of --contexts. To keep one result, use --save.")
    if arguments.trade_off and not arguments.report:
        raise InputError("--trade-off chooses a curve for the page. Add --report FILE.html.")
    problem, context, cost = read_problem(arguments)
    if arguments.trade_off:
        find_limit(problem.statement, arguments.trade_off)
    if arguments.contexts:
        from cvxnn.cli.shared.solve_table import solve_table

        return solve_table(arguments, problem, context, cost)

    require_context(problem, context)
    current = read_values(arguments.current, "--current", problem.input_names, problem.statement.columns)
    if current and (missing := missing_from(current, problem.input_names, problem)):
        raise InputError(f"--current needs every input. Add it for {list_names(missing)}.")
    if arguments.export:
        columns = problem.export(arguments.export, context, cost, maximize=arguments.maximize)
        remark(f"Wrote {arguments.export}. Its inputs are the columns {list_names(list(columns.values()))}.")
        if arguments.maximize and arguments.export.lower().endswith(".mps"):
            remark(
                "It minimises the negative of the objective, since MPS readers disagree on how to maximise."
            )
    with announce_compiling(), open_executor(arguments) as executor:
        solve = problem.maximize if arguments.maximize else problem.minimize
        result = solve(context, cost, arguments.solver, threads=arguments.threads, executor=executor)
        advice = advise_on(result, current) if current else None
    if arguments.save:
        save_result(result, arguments.save)
    outputs = {} if result.point is None else result.certificate.outputs(result.x)
    if arguments.json:
        figures: dict[str, object] = {
            "settings": None if result.point is None else result.settings,
            "off": result.off,
            "outputs": outputs,
            "context": context,
            "limits": limit_figures(result.limits),
        }
        if advice:
            figures["advice"] = advice_figures(advice, lambda values: values[0])
        print_json(result.to_dict() | figures | qualities(problem))
    else:
        print_result(result)
        if len(outputs) > 1 or (outputs and result.certificate.objective_name not in outputs):
            print("Outputs there: " + ", ".join(f"{name} {value:.6g}" for name, value in outputs.items()))
        if advice:
            print_advice(advice, result.notes)
        if result.point is not None:
            print_quality(*problem.statement.columns.models)
    if arguments.plot and result.point is not None:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.model import plot_optimum

        save_figure(plot_optimum(result), arguments.plot)
    if arguments.report:
        write_report(arguments, problem, context, cost, advice)
    return int(result.point is None)
