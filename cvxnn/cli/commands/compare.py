"""`cvxnn compare`: an exact method beside gradient descent, on the user's problem or a built-in one."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from cvxnn.cli.commands import cluster, landscape, plan
from cvxnn.cli.shared import problem_options
from cvxnn.cli.shared.output import Commands, announce_compiling, check_outputs, picture, print_json, remark
from cvxnn.cli.shared.table_options import add_table_options

if TYPE_CHECKING:
    from cvxnn.compare import Report

_JOBS = {
    "input": "the best control input of a convex or an ordinary network, with the options of cvxnn solve",
    "plan": "a plan over a horizon, with the options of cvxnn plan",
    "relu": "training a one-hidden-layer ReLU network on a table",
    "cluster": "soft clustering of a table's rows",
}
_EXAMPLES = [*_JOBS, "global"]  # the last is the job "input" on an ordinary network


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compare",
        help="set an exact method beside gradient descent",
        description="Set an exact method beside gradient descent from many starts. Name a job to compare on "
        "your own model or table; with none, the built-in examples run.",
    )
    parser.add_argument(
        "--example", nargs="+", choices=_EXAMPLES, default=_EXAMPLES, help="only these examples"
    )
    jobs = parser.add_subparsers(title="jobs", metavar="[JOB]", dest="job")
    own = {
        name: jobs.add_parser(name, help=text, description=f"Compare on {text}.")
        for name, text in _JOBS.items()
    }
    problem_options.add_problem_options(own["input"])
    plan.add_problem_options(own["plan"])
    for name in ("relu", "cluster"):
        own[name].add_argument(
            "file", nargs="+", metavar="FILE", help="one or more tables: text, xlsx or Parquet"
        )
        add_table_options(own[name])
    add = own["relu"].add_argument
    add("--target", required=True, metavar="COL", help="what to predict")
    add("--inputs", nargs="+", metavar="COL", help="default: all other numeric columns")
    add("--neurons", type=int, default=1, metavar="K", help="the hidden width (default: 1)")
    add("--output-bias", action="store_true", help="add an output bias")
    add("--time-limit", type=float, default=60, metavar="SECONDS", help="for the search (default: 60)")
    add = own["cluster"].add_argument
    add("--clusters", type=int, required=True, metavar="Z", help="the number of clusters")
    add("--gamma", type=float, metavar="G", help="softness (default: from the data's scale)")
    add("--columns", nargs="+", metavar="COL", help="default: all numeric columns")
    own["cluster"].set_defaults(weights=None)
    for each in (parser, *own.values()):
        # With no default, a job's parser keeps what was given before the job's name.
        add = each.add_argument_group("the comparison", argument_default=argparse.SUPPRESS).add_argument
        add("--starts", type=int, metavar="N", help="gradient runs, all in one batch")
        add("--steps", type=int, metavar="N", help="steps of each run")
        add("--seed", type=int, metavar="N")
        add("--plot", type=picture, metavar="PICTURE", help="draw excess against time")
        add("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run, plot=None, json=False)


def run(arguments: argparse.Namespace) -> int:
    given = vars(arguments)
    used = [given.get(name) for name in ("model", "history", "forecast")]
    check_outputs(
        [arguments.plot],
        [*used, *given.get("file", ()), *given.get("more_models", ()), *given.get("limit_model", ())],
    )
    options: dict[str, Any] = {name: given[name] for name in ("starts", "steps", "seed") if name in given}
    from cvxnn import compare

    with announce_compiling():
        if arguments.job:
            reports = [_own(arguments, options)]
        else:
            reports = []
            for job in arguments.example:
                remark(f"Comparing on the built-in example '{job}'.")
                reports.append(compare.example(job, **options))
    if not arguments.json:
        print(compare.table(reports))
    else:
        print_json(
            reports[0].to_dict() if arguments.job else {"reports": [each.to_dict() for each in reports]}
        )
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.compare import plot_reports

        save_figure(plot_reports(*reports), arguments.plot)
    return 0


def _own(arguments: argparse.Namespace, options: dict[str, Any]) -> Report:
    from cvxnn import compare

    if arguments.job == "input":
        problem, context, cost = problem_options.read_problem(arguments)
        problem_options.require_context(problem, context)
        return compare.control_input(
            problem, context, cost, maximize=arguments.maximize, solver=arguments.solver, **options
        )
    if arguments.job == "plan":
        mpc, step, *_ = plan.read_problem(arguments)
        return compare.horizon_plan(mpc, **step, **options)
    if arguments.job == "relu":
        data = landscape.read_samples(arguments, arguments.inputs)
        options |= {"output_bias": arguments.output_bias, "time_limit": arguments.time_limit}
        return compare.relu_training(data.X, data.y, arguments.neurons, **options)
    return compare.clustering(
        cluster.read_points(arguments)[2], arguments.clusters, arguments.gamma, **options
    )
