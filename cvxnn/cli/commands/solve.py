"""`cvxnn solve`: the best inputs for one context, or for each row of a table."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, announce_compiling, check_outputs, picture, print_json, remark
from cvxnn.cli.shared.reports import print_quality, print_result, quality
from cvxnn.cli.shared.table_options import add_table_options
from cvxnn.cli.shared.workers import add_worker_options

if TYPE_CHECKING:
    from cvxnn.model import ConvexModel
    from cvxnn.solve import Limit, Problem


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "solve",
        help="find the best inputs under a model, with proof",
        description="Find the best inputs under a model, with proof. Without bounds the search stays "
        "inside the region of the training data.",
    )
    add_problem_options(parser)
    add = parser.add_argument
    add("--contexts", metavar="TABLE", help="solve for the context in each row of a table")
    add("--out", metavar="TABLE", help="with --contexts: write the answers here (default: print them)")
    add("--save", metavar="RESULT", help="save the result and its certificate, for cvxnn check")
    add("--export", metavar="FILE", help="also write the problem as .lp or .mps, for another solver")
    add("--plot", type=picture, metavar="PICTURE", help="draw the objective around the optimum")
    add("--json", action="store_true", help="print the result as JSON")
    add_worker_options(parser)
    add_table_options(parser)
    parser.set_defaults(run=run)


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    """The options that `read_problem` reads."""
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("model", metavar="MODEL", help="a file from cvxnn fit")
    add("--maximize", "--maximise", action="store_true", help="find the greatest value of a concave model")
    add("--set", metavar="COL=VALUE", help="give a context column's value, or fix an input", **many)
    add("--bound", metavar="COL=LOW:HIGH", help="bound an input; an empty end is the data's own", **many)
    add("--limit", metavar="RULE", help='such as "emissions <= 40" or "water <= 0.5*cement"', **many)
    add("--limit-model", metavar="MODEL", help="another model, whose outputs --limit may name", **many)
    add(
        "--objective",
        metavar="SUM",
        help='for several outputs: one of them, a sum such as "gas + 2*power", or 0',
    )
    add("--cost", metavar="COL=PRICE", help="a price for each unit of an input", **many)
    add("--quadratic-cost", metavar="COL=WEIGHT", help="a price for the square of an input", **many)
    add(
        "--within-data",
        action=argparse.BooleanOptionalAction,
        help="whether to stay inside the data's region",
    )
    add("--solver", default="auto", help="auto (the default), native, or a cvxpy name such as HIGHS")


def run(arguments: argparse.Namespace) -> int:
    from cvxnn._core.arrays import list_names
    from cvxnn.entry import save_result

    used = [arguments.model, arguments.contexts, *arguments.limit_model]
    check_outputs([arguments.out, arguments.save, arguments.plot, arguments.export], used)
    if arguments.contexts and (arguments.save or arguments.plot or arguments.export):
        raise InputError(
            "--save, --plot and --export are for one context. Use --set for it, instead of --contexts."
        )
    if arguments.out and not arguments.contexts:
        raise InputError("--out is for the answers to a table of --contexts. To keep one result, use --save.")
    problem, context, cost = read_problem(arguments)
    if arguments.contexts:
        from cvxnn.cli.shared.solve_table import solve_table

        return solve_table(arguments, problem, context, cost)

    require_context(problem, context)
    if arguments.export:
        columns = problem.export(arguments.export, context, cost, maximize=arguments.maximize)
        remark(f"Wrote {arguments.export}. Its inputs are the columns {list_names(list(columns.values()))}.")
    with announce_compiling():
        result = (problem.maximize if arguments.maximize else problem.minimize)(
            context, cost, arguments.solver
        )
    if arguments.save:
        save_result(result, arguments.save)
    outputs = {} if result.point is None else result.certificate.outputs(result.x)
    if arguments.json:
        print_json(
            result.to_dict() | {"outputs": outputs, "context": context, "model": quality(problem.model)}
        )
    else:
        print_result(result)
        if len(outputs) > 1 or (outputs and result.certificate.objective_name not in outputs):
            print("Outputs there: " + ", ".join(f"{name} {value:.6g}" for name, value in outputs.items()))
        for model in problem.statement.columns.models if result.point is not None else ():
            print_quality(model)
    if arguments.plot and result.point is not None:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.model import plot_optimum

        save_figure(plot_optimum(result), arguments.plot)
    return int(result.point is None)


def require_context(problem: Problem, context: dict[str, float]) -> None:
    """Ask for the --set options that are missing."""
    if missing := [name for name in problem.context_names if name not in context]:
        options = " ".join(f'--set "{name}=VALUE"' for name in missing)
        raise InputError(f"The model needs its context. Add {options}.")


def read_problem(arguments: argparse.Namespace) -> tuple[Problem, dict[str, float], dict[str, float]]:
    """The problem, the context that was set, and the linear cost."""
    from cvxnn.cli.shared.formulas import assignments, formula, interval, numbers
    from cvxnn.model import load
    from cvxnn.solve import Problem
    from cvxnn.solve.columns import Columns

    models = [load(path) for path in (arguments.model, *arguments.limit_model)]
    inputs, columns = models[0].input_names, Columns(tuple(models))
    limits = [_read_limit(text, models, columns.names) for text in arguments.limit]
    for path, model in zip(arguments.limit_model, models[1:], strict=True):
        if not any(limit.model is model for limit in limits):
            raise InputError(
                f'No --limit names an output of {path}. Add one, such as "{model.output_names[0]} <= 1".'
            )
    values = numbers(arguments.set, "--set", columns.context_names + inputs)
    ranges = assignments(arguments.bound, "--bound", inputs)
    bounds: dict[str, Any] = {name: interval(text, f"--bound {name}") for name, text in ranges.items()}
    for name in inputs:
        if name in values and bounds.setdefault(name, values[name]) != values.pop(name):
            raise InputError(f"{name!r} has both --set and --bound. Keep one.")
    objective: dict[str, float] | None = None
    if arguments.objective is not None and arguments.objective.strip() == "0":
        objective = {}
    elif arguments.objective is not None:
        objective, relation, constant = formula(arguments.objective, "--objective", models[0].output_names)
        if relation or constant:
            raise InputError(
                '--objective is a sum of outputs, such as "gas + 2*power". Put a rule in --limit.'
            )
    problem = Problem(
        models[0],
        bounds or None,
        objective=objective,
        limits=limits,
        quadratic_cost=numbers(arguments.quadratic_cost, "--quadratic-cost", inputs),
        within_data=arguments.within_data,
    )
    return problem, values, numbers(arguments.cost, "--cost", inputs)


def _read_limit(text: str, models: list[ConvexModel], names: tuple[str, ...]) -> Limit:
    from cvxnn.cli.shared.formulas import formula
    from cvxnn.solve import Limit

    weights, relation, side = formula(text, "--limit", names)
    if not relation:
        raise InputError(f'--limit {text}: add <=, >= or =, in quotes, as in --limit "{text} <= 10".')
    owners = [model for model in models if set(model.output_names) & set(weights)]
    if len(owners) > 1:
        raise InputError(
            f"--limit {text} names outputs of two models. Fit them as one model with two targets."
        )
    if owners and owners[0].link == "logit":  # `predict` prints probabilities, so a limit means one too
        (name, weight), *others = weights.items()
        if others or not weight or not 0 < side / weight < 1:
            raise InputError(
                f'--limit {text}: limit a probability by itself, between 0 and 1, as in "{name} <= 0.05".'
            )
        side = weight * math.log(side / (weight - side))
    at_most, at_least = (None if relation == other else side for other in (">=", "<="))
    return Limit(weights, at_most=at_most, at_least=at_least, model=owners[0] if owners else None)
