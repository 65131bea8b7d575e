"""The options that say what a plan aims for, as arguments of `MPC`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError

if TYPE_CHECKING:
    from cvxnn.control import Dynamics

_GOAL = (
    ("--bound", "INPUT=LOW:HIGH", "an input's range (default: its range in the log)"),
    ("--rate", "INPUT=SIZE", "an input's largest change in a step"),
    ("--rise", "INPUT=SIZE", "an input's largest rise in a step"),
    ("--fall", "INPUT=SIZE", "an input's largest fall in a step"),
    ("--input-limit", "RULE", 'a limit on several inputs at every step, such as "a + 2*b <= 5"'),
    (
        "--peak-cost",
        "INPUT=NUMBER",
        "a demand charge on the largest sum of these inputs, each times its number",
    ),
    ("--price", "COL=VALUE", "the cost of one unit of an input or output for one step"),
    ("--set-point", "OUTPUT=VALUE", "a value to track"),
    ("--limit", "OUTPUT=LOW:HIGH", "hard limits; leave out either end"),
    ("--soft-limit", "OUTPUT=LOW:HIGH", "limits that may be broken, at --violation-cost"),
    ("--violation-cost", "OUTPUT=NUMBER", "the cost of one unit outside the soft limits for one step"),
    (
        "--weight",
        "COL=NUMBER",
        "on an output's squared miss of its set point (default 1), or an input's square",
    ),
    ("--move-weight", "INPUT=NUMBER", "on the square of an input's change"),
)
_SWITCHING = (
    ("--switchable", "INPUT[=LEAST]", "an input that is 0, or else within its --bound and at least LEAST"),
    ("--integers", "INPUT", "an input that takes whole numbers"),
    ("--levels", "INPUT=A,B,...", "the only values that an input takes"),
    ("--continuous", "INPUT", "an input that was on or off in the log, but may take any value"),
    ("--min-run", "INPUT=STEPS", "the fewest steps for which an input stays on"),
    ("--min-rest", "INPUT=STEPS", "the fewest steps for which an input stays off"),
    ("--start-cost", "INPUT=VALUE", "the cost of each start"),
)


def add_goal_options(parser: argparse.ArgumentParser) -> None:
    goal = parser.add_argument_group(
        "the goal",
        "Each may be repeated. A VALUE, LOW or HIGH is a number, or a column of the forecast. "
        "What a row asks of an output holds at the end of that row's step.",
    )
    for option, form, text in _GOAL:
        goal.add_argument(option, action="extend", nargs="+", default=[], metavar=form, help=text)
    switching = parser.add_argument_group(
        "on/off and staged inputs", "An input that was on or off in the fitted log is planned so by default."
    )
    for option, form, text in _SWITCHING:
        switching.add_argument(option, action="extend", nargs="+", default=[], metavar=form, help=text)
    switching.add_argument(
        "--exclusive",
        action="append",
        nargs="+",
        default=[],
        metavar="INPUT",
        help="inputs of which at most one is on at a time; repeat it for each group",
    )


def read_goal(
    arguments: argparse.Namespace, dynamics: Dynamics, column: Callable[[str], Any]
) -> dict[str, Any]:
    """The arguments of `MPC`. `column` gives the values of a column of the forecast."""
    from cvxnn.cli.shared.formulas import assignments, formula, number, numbers
    from cvxnn.solve import Limit

    inputs, outputs = dynamics.input_names, dynamics.output_names

    def value(text: str, where: str) -> Any:
        if not text.strip():
            return None
        if text.strip().lower().lstrip("+-") in ("inf", "infinity"):
            return float(text)
        return (
            column(text)
            if any(map(str.isalpha, text.lower().replace("e", "", 1))) or text in "eE"
            else number(text, where)
        )

    def values(texts: list[str], option: str, names: tuple[str, ...]) -> dict[str, Any]:
        return {
            name: value(text or "?", f"{option} {name}")
            for name, text in assignments(texts, option, names).items()
        }

    def bands(texts: list[str], option: str, names: tuple[str, ...]) -> dict[str, Any]:
        found = assignments(texts, option, names)
        for name, text in found.items():
            if text.count(":") != 1:
                raise InputError(f"{option} {name}: write the range as LOW:HIGH; got {text!r}.")
        return {
            name: [value(end, f"{option} {name}") for end in text.split(":")] for name, text in found.items()
        }

    def joint_limit(text: str) -> Limit:
        weights, relation, side = formula(text, "--input-limit", inputs)
        if not relation:
            raise InputError(f'--input-limit {text}: write it with <=, >= or =, like "a + b <= 5".')
        return Limit(
            weights, at_most=None if relation == ">=" else side, at_least=None if relation == "<=" else side
        )

    def among(found: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {name: item for name, item in found.items() if name in names}

    prices, weights = (
        values(arguments.price, "--price", inputs + outputs),
        numbers(arguments.weight, "--weight", inputs + outputs),
    )
    costs = arguments.violation_cost
    goal = {
        "input_bounds": bands(arguments.bound, "--bound", inputs),
        "rate_limits": numbers(arguments.rate, "--rate", inputs),
        "rise_limits": numbers(arguments.rise, "--rise", inputs),
        "fall_limits": numbers(arguments.fall, "--fall", inputs),
        "input_limits": [joint_limit(text) for text in arguments.input_limit],
        "peak_cost": numbers(arguments.peak_cost, "--peak-cost", inputs),
        "input_cost": among(prices, inputs),
        "output_cost": among(prices, outputs),
        "set_points": values(arguments.set_point, "--set-point", outputs),
        "output_limits": bands(arguments.limit, "--limit", outputs),
        "soft_limits": bands(arguments.soft_limit, "--soft-limit", outputs),
        "violation_cost": number(costs[0], "--violation-cost")
        if len(costs) == 1 and "=" not in costs[0]
        else numbers(costs, "--violation-cost", outputs),
        "tracking_weight": among(weights, outputs),
        "input_weight": among(weights, inputs),
        "move_weight": numbers(arguments.move_weight, "--move-weight", inputs),
    }
    least = [text if "=" in text and text not in inputs else f"{text}=0" for text in arguments.switchable]
    goal |= {
        "switchable": numbers(least, "--switchable", inputs),
        "integers": arguments.integers,
        "levels": {
            name: [number(level, f"--levels {name}") for level in text.split(",")]
            for name, text in assignments(arguments.levels, "--levels", inputs).items()
        },
        "continuous": arguments.continuous,
        "min_run": numbers(arguments.min_run, "--min-run", inputs),
        "min_rest": numbers(arguments.min_rest, "--min-rest", inputs),
        "start_cost": values(arguments.start_cost, "--start-cost", inputs),
        "exclusive": arguments.exclusive,
    }
    if goal["soft_limits"] and not costs:
        raise InputError(
            "--soft-limit needs --violation-cost: what one unit outside costs for one step, in "
            "the prices' units."
        )
    aims = {key for key in goal if key.endswith(("cost", "weight"))} - {"violation_cost", "tracking_weight"}
    aims |= {"set_points", "output_limits", "soft_limits"}
    if not any(goal[key] for key in aims):
        raise InputError("Say what to aim for: give --price, --set-point, --limit or --soft-limit.")
    return goal
