"""The options that state a problem, which `solve`, `explore`, `schedule` and `compare` share."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError

if TYPE_CHECKING:
    from cvxnn.model.columns import ProblemColumns
    from cvxnn.solve import Limit, Problem


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    """The options that `read_problem` reads."""
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("model", metavar="MODEL", help="a file from cvxnn fit or cvxnn import")
    add(
        "more_models",
        nargs="*",
        default=[],
        metavar="MODEL",
        help="more machines; columns are matched by name",
    )
    add("--maximize", "--maximise", action="store_true", help="find the greatest value, not the least")
    add("--set", metavar="COL=VALUE", help="give a context column's value, or fix an input", **many)
    add(
        "--bound",
        metavar="COL=LOW:HIGH",
        help="bound an input; an empty end is the data's own. Or COL=LEVEL,LEVEL",
        **many,
    )
    add("--limit", metavar="RULE", help='such as "emissions <= 40" or "q1 + q2 >= demand"', **many)
    add(
        "--confidence",
        type=_confidence,
        default=0.95,
        metavar="P",
        help="that the limits hold on the plant (default: 0.95), or none for the bare model",
    )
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
        help="whether to stay inside the data's region (default: yes, whatever the bounds)",
    )
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COL"}
    add(
        "--switchable",
        help="inputs that are 0 or within their range; COL=OUTPUT names the model that goes off",
        **names,
    )
    add("--integers", help="inputs that take whole numbers", **names)
    add("--continuous", help="inputs to vary freely, though the log had them whole or switched", **names)
    add(
        "--method",
        choices=("auto", "convex", "global"),
        default="auto",
        help="global also takes outputs that bend the wrong way; convex refuses all that needs a search",
    )
    add(
        "--tolerance",
        type=float,
        help="the relative gap that counts as optimal (default: 1e-8; in a search, 1e-5)",
    )
    add("--time-limit", type=float, metavar="SECONDS", help="for each solve (default: 60)")
    add("--solver", default="auto", help="auto (the default), native, or a cvxpy name such as HIGHS")


def add_current_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--current",
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="today's setting of an input, to compare with; a table of --contexts may hold these instead",
    )


def _confidence(text: str) -> float | None:
    return None if text.lower() == "none" else float(text[:-1]) / 100 if text.endswith("%") else float(text)


def model_files(arguments: argparse.Namespace) -> list[str]:
    """The problem's own models, then those of its limits."""
    return [arguments.model, *arguments.more_models, *arguments.limit_model]


def read_values(
    texts: Sequence[str], option: str, names: Sequence[str], columns: ProblemColumns
) -> dict[str, Any]:
    """Each `COL=NUMBER`, or `COL=LEVEL` for a category."""
    from cvxnn._core.categories import source_columns
    from cvxnn.cli.shared.formulas import assignments, number

    given = assignments(texts, option, source_columns(names, columns.categories))
    return {
        name: text if name in columns.categories else number(text, f"{option} {name}")
        for name, text in given.items()
    }


def missing_from(given: dict[str, Any], names: Sequence[str], problem: Problem) -> list[str]:
    """The columns among `names`, as the user knows them, that have no value yet."""
    from cvxnn._core.categories import source_columns

    return [name for name in source_columns(names, problem.statement.columns.categories) if name not in given]


def require_context(problem: Problem, context: dict[str, Any]) -> None:
    """Ask for the --set options that are missing."""
    if missing := missing_from(context, problem.context_names, problem):
        options = " ".join(f'--set "{name}=VALUE"' for name in missing)
        raise InputError(f"The model needs its context. Add {options}.")


def read_problem(arguments: argparse.Namespace) -> tuple[Problem, dict[str, Any], dict[str, float]]:
    """The problem, the context that was set, and the linear cost."""
    from cvxnn._core.categories import source_columns
    from cvxnn.cli.shared.formulas import assignments, formula, interval, numbers
    from cvxnn.model import load
    from cvxnn.solve import Problem
    from cvxnn.solve.arguments import problem_columns

    models, count = list(map(load, model_files(arguments))), 1 + len(arguments.more_models)
    columns = problem_columns(models[:count], models[count:], ())
    columns = problem_columns(models[:count], models[count:], _new_context(arguments, columns))
    inputs, limits = (
        columns.input_names,
        [_read_limit(text, columns, arguments.confidence) for text in arguments.limit],
    )
    for path, model in zip(arguments.limit_model, models[count:], strict=True):
        if not any(limit.model is model for limit in limits):
            raise InputError(
                f'No --limit names an output of {path}. Add one, such as "{model.output_names[0]} <= 1".'
            )
    values = read_values(arguments.set, "--set", columns.context_names + inputs, columns)
    settings, bounds = source_columns(inputs, columns.categories), dict[str, Any]()
    for name, text in assignments(arguments.bound, "--bound", settings).items():
        levels = columns.categories.get(name)
        bounds[name] = (
            interval(text, f"--bound {name}") if not levels else text if text in levels else text.split(",")
        )
    for name in settings:
        if name in values and bounds.setdefault(name, values[name]) != values.pop(name):
            raise InputError(f"{name!r} has both --set and --bound. Keep one.")
    objective: dict[str, float] | None = None
    if arguments.objective is not None and arguments.objective.strip() == "0":
        objective = {}
    elif arguments.objective is not None:
        objective, relation, constant = formula(arguments.objective, "--objective", columns.output_names)
        if relation or constant:
            raise InputError(
                '--objective is a sum of outputs, such as "gas + 2*power". Put a rule in --limit.'
            )
    problem = Problem(
        models[:count],
        bounds or None,
        objective=objective,
        limits=limits,
        quadratic_cost=numbers(arguments.quadratic_cost, "--quadratic-cost", inputs),
        within_data=arguments.within_data,
        switchable=_read_switchable(arguments.switchable, inputs),
        integers=arguments.integers,
        continuous=arguments.continuous,
        method=arguments.method,
        tolerance=arguments.tolerance,
        time_limit=arguments.time_limit,
    )
    return problem, values, numbers(arguments.cost, "--cost", inputs)


def _new_context(arguments: argparse.Namespace, columns: ProblemColumns) -> list[str]:
    """Names that stand alone on the right of a --limit, that no model has, and that --set or a table
    gives."""
    from cvxnn._core.arrays import fold_name
    from cvxnn.cli.shared.formulas import formula
    from cvxnn.solve.arguments import is_name

    given, names = {fold_name(text.rpartition("=")[0]) for text in arguments.set}, []
    for text in arguments.limit:
        try:
            formula(text, "--limit", columns.names)
        except InputError as error:
            side = re.split("[<>=≤≥]", text)[-1].strip()
            known = fold_name(side) in map(fold_name, columns.names)
            if known or side == text.strip() or not is_name(side) or re.search(r"^[-+\d.]|\*|\s[-+]\s", side):
                continue
            if fold_name(side) not in given and not getattr(arguments, "contexts", None):
                raise InputError(
                    f'{error} If {side!r} is part of the context, add --set "{side}=VALUE".'
                ) from None
            names.append(side)
    return names


def _read_switchable(texts: list[str], inputs: Sequence[str]) -> dict[str, Any]:
    """Each `COL`; `COL=OUTPUT`, once for each model that goes off with it; or `COL=` for none."""
    machines: dict[str, Any] = {}
    for text in texts:
        name, equals, output = (text, "", "") if text in inputs else text.partition("=")
        if not equals:
            machines.setdefault(name, True)
        else:
            machines[name] = [
                *(own if isinstance(own := machines.get(name), list) else ()),
                *[output] * bool(output),
            ]
    return machines


def _read_limit(text: str, columns: ProblemColumns, confidence: float | None) -> Limit:
    from cvxnn.cli.shared.formulas import formula
    from cvxnn.solve import Limit

    weights, relation, side = formula(text, "--limit", columns.names)
    if not relation:
        raise InputError(f'--limit {text}: add <=, >= or =, in quotes, as in --limit "{text} <= 10".')
    owners = [model for model in columns.models if set(model.output_names) & set(weights)]
    other = next((model for model in owners if model not in columns.models[: columns.count]), None)
    if other and len(owners) > 1:
        raise InputError(
            f"--limit {text} names outputs of two models. Give both as MODEL, not with --limit-model."
        )
    if any(
        model.link == "logit" for model in owners
    ):  # `predict` prints probabilities, so a limit means one too
        (name, weight), *others = weights.items()
        if others or not weight or not 0 < side / weight < 1:
            raise InputError(
                f'--limit {text}: limit a probability by itself, between 0 and 1, as in "{name} <= 0.05".'
            )
        side = weight * math.log(side / (weight - side))
    end: float | str = side
    for name in set(columns.sides) & set(weights):  # one of the limits must bring this name into the context
        if weights[name] == -1 and not side and len(weights) > 1 and not isinstance(end, str):
            end, weights = name, {own: weight for own, weight in weights.items() if own != name}
    at_most, at_least = (None if relation == other else end for other in (">=", "<="))
    return Limit(
        weights,
        at_most=at_most,
        at_least=at_least,
        model=other,
        confidence=confidence,
    )
