"""The options that state a problem, which `solve`, `explore`, `schedule` and `compare` share."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError

if TYPE_CHECKING:
    from cvxnn.model import ConvexModel
    from cvxnn.solve import Limit, Problem


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    """The options that `read_problem` reads."""
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("model", metavar="MODEL", help="a file from cvxnn fit")
    add("--maximize", "--maximise", action="store_true", help="find the greatest value of a concave model")
    add("--set", metavar="COL=VALUE", help="give a context column's value, or fix an input", **many)
    add("--bound", metavar="COL=LOW:HIGH", help="bound an input; an empty end is the data's own", **many)
    add("--limit", metavar="RULE", help='such as "emissions <= 40" or "water <= 0.5*cement"', **many)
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


def require_context(problem: Problem, context: dict[str, float]) -> None:
    """Ask for the --set options that are missing."""
    if missing := [name for name in problem.context_names if name not in context]:
        options = " ".join(f'--set "{name}=VALUE"' for name in missing)
        raise InputError(f"The model needs its context. Add {options}.")


def read_problem(arguments: argparse.Namespace) -> tuple[Problem, dict[str, float], dict[str, float]]:
    """The problem, the context that was set, and the linear cost."""
    from cvxnn.cli.shared.formulas import assignments, formula, interval, numbers
    from cvxnn.model import load
    from cvxnn.model.columns import ProblemColumns
    from cvxnn.solve import Problem

    models = [load(path) for path in (arguments.model, *arguments.limit_model)]
    inputs, columns = models[0].input_names, ProblemColumns(tuple(models))
    limits = [_read_limit(text, models, columns.names, arguments.confidence) for text in arguments.limit]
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
        time_limit=arguments.time_limit,
    )
    return problem, values, numbers(arguments.cost, "--cost", inputs)


def _read_limit(
    text: str, models: list[ConvexModel], names: tuple[str, ...], confidence: float | None
) -> Limit:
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
    return Limit(
        weights,
        at_most=at_most,
        at_least=at_least,
        model=owners[0] if owners else None,
        confidence=confidence,
    )
