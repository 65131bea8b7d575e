"""`cvxnn plan`: recent history and a forecast in, a schedule out."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

from cvxnn.cli.control import add_time_option, load_log
from cvxnn.cli.output import (
    Commands,
    announce_compiling,
    check_outputs,
    picture,
    print_json,
    print_rows,
    remark,
)
from cvxnn.cli.table_options import add_table_options
from cvxnn.errors import InputError

if TYPE_CHECKING:
    from cvxnn.control import MPC, Dynamics, Plan
    from cvxnn.tables import Table

_GOAL = (
    ("--bound", "INPUT=LOW:HIGH", "an input's range (default: its range in the log)"),
    ("--rate", "INPUT=SIZE", "an input's largest change in a step"),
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


def register(commands: Commands) -> None:
    summary = "plan a plant's inputs over a horizon"
    parser = commands.add_parser("plan", help=summary, description=f"{summary.capitalize()}.")
    add_problem_options(parser)
    add = parser.add_argument
    add("--time-limit", type=float, metavar="SECONDS")
    add("--out", metavar="FILE", help="write the schedule as .csv, .tsv or .xlsx")
    add("--plot", type=picture, metavar="FILE", help="draw the plan")
    add("--json", action="store_true", help="print the plan as JSON")
    parser.set_defaults(run=run)


def add_problem_options(parser: argparse.ArgumentParser) -> None:
    """The options that `read_problem` reads."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="dynamics saved by cvxnn identify")
    add(
        "--history",
        required=True,
        metavar="FILE",
        help="the recent log; its last row may hold only outputs, measured now",
    )
    add(
        "--forecast",
        metavar="FILE",
        help="a row for each step from now: the disturbances, and any prices or limits",
    )
    add("--horizon", type=int, metavar="STEPS", help="default: the rows of the forecast")
    add_time_option(parser)
    goal = parser.add_argument_group(
        "the goal", "Each may be repeated. A VALUE, LOW or HIGH is a number, or a column of the forecast."
    )
    for option, form, text in _GOAL:
        goal.add_argument(option, action="extend", nargs="+", default=[], metavar=form, help=text)
    add(
        "--method",
        default="auto",
        choices=["auto", "convex", "convex_concave", "mixed_integer"],
        help="for a goal that is not convex",
    )
    add("--solver", default="auto", help="auto, native, or a cvxpy name such as HIGHS")
    add_table_options(parser, dates=True)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn.control import MPC
    from cvxnn.tables import check_table_path

    check_outputs([arguments.out, arguments.plot], [arguments.model, arguments.history, arguments.forecast])
    check_table_path(arguments.out)
    mpc, step = read_problem(arguments)
    with announce_compiling():
        if arguments.time_limit is not None:  # loading the kernels is not planning
            MPC(mpc.dynamics, 1, method="convex", input_bounds=(0, 1)).step(**step)
        plan = mpc.step(time_limit=arguments.time_limit, **step)
    _report(arguments, plan, mpc.dynamics, mpc.explain())
    return 1 if plan.point is None else 0


def read_problem(arguments: argparse.Namespace) -> tuple[MPC, dict[str, Any]]:
    """The controller, and the arguments of its step."""
    from cvxnn.control import MPC, load_dynamics

    dynamics = load_dynamics(arguments.model)
    wanted = list(dynamics.disturbance_names)

    def note_column(name: str) -> float:
        wanted.append(name)
        return 0.0

    _read_goal(arguments, dynamics, note_column)
    if arguments.forecast is None and (wanted or arguments.horizon is None):
        raise InputError(
            f"Give --forecast with the column {wanted[0]!r}." if wanted else "Give --horizon or --forecast."
        )
    history = load_log(
        arguments,
        arguments.history,
        [*dynamics.input_names, *dynamics.disturbance_names, *dynamics.output_names],
        arguments.time,
    )
    past, now = _read_history(history, dynamics)
    horizon, columns = arguments.horizon, {}
    if arguments.forecast is not None:
        if not wanted:
            raise InputError(
                "Nothing uses --forecast: the model has no disturbances, and the goal names no "
                "column. Give --horizon instead."
            )
        forecast = load_log(
            arguments, arguments.forecast, list(dict.fromkeys(wanted)), _own_time(arguments, wanted)
        )
        horizon = len(forecast.values) if horizon is None else horizon
        _check_forecast(
            forecast, horizon, now if forecast.dated == history.dated else None, dynamics.step_seconds
        )
        columns = {name: forecast.take([name])[:horizon, 0] for name in wanted}
    goal = _read_goal(arguments, dynamics, columns.__getitem__)
    if not any(
        goal[key]
        for key in goal
        if key not in ("input_bounds", "rate_limits", "violation_cost", "tracking_weight")
    ):
        raise InputError("Say what to aim for: give --price, --set-point, --limit or --soft-limit.")
    mpc = MPC(dynamics, horizon, **goal, method=arguments.method, solver=arguments.solver)
    weather = {name: columns[name] for name in dynamics.disturbance_names} or None
    return mpc, past | {"disturbances": weather}


def _own_time(arguments: argparse.Namespace, wanted: list[str]) -> list[str] | None:
    """The forecast may do without the history's time columns."""
    from cvxnn.arrays import fold_name

    if not arguments.time:
        return arguments.time
    header = set(map(fold_name, load_log(arguments, arguments.forecast, wanted[:1], []).header))
    return arguments.time if header >= set(map(fold_name, arguments.time)) else None


def _read_goal(arguments: argparse.Namespace, dynamics: Dynamics, column: Any) -> dict[str, Any]:
    """The arguments of `MPC`. `column` gives the values of a column of the forecast."""
    from cvxnn.cli.formulas import assignments, number, numbers

    inputs, outputs = dynamics.input_names, dynamics.output_names

    def value(text: str, where: str) -> Any:
        if not text.strip():
            return None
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
    if goal["soft_limits"] and not costs:
        raise InputError(
            "--soft-limit needs --violation-cost: what one unit outside costs for one step, in "
            "the prices' units."
        )
    return goal


def _read_history(table: Table, dynamics: Dynamics) -> tuple[dict[str, Any], float | None]:
    """The last unbroken run as arguments of `MPC.step`, and the time at which the plan starts."""
    import numpy as np

    from cvxnn.control.fitting.logs import breaks, usual_step

    nu, ny = dynamics.n_inputs, len(dynamics.output_names)
    values, step, times = table.values, dynamics.step_seconds, table.times
    blank = np.asarray(np.isnan(values[:, :-ny]).any(axis=1))
    cuts = blank[:-1].copy()
    if times is not None and (own := usual_step([times])):
        if step and len(times) > 2 and not math.isclose(own, step, rel_tol=0.2):
            raise InputError(
                f"The history has a row every {own:g} s, but the model steps by {step:g} s. "
                "Resample it, or see --time-unit."
            )
        cuts |= breaks(times, step or own)
    first = int(np.flatnonzero(cuts).max(initial=-1)) + 1
    if first:
        remark(f"The history is used from {table.place(first)}, after its last gap.")
    drives = values[first : len(values) - int(blank[-1]), :-ny]
    past = {
        "past_inputs": drives[:, :nu],
        "past_disturbances": drives[:, nu:],
        "past_outputs": values[first:, -ny:],
    }
    return past, None if times is None or not step else times[-1] + step * (not blank[-1])


def _check_forecast(table: Table, horizon: int, now: float | None, step: float | None) -> None:
    import numpy as np

    from cvxnn.control.fitting.logs import breaks

    if len(table.values) < horizon:
        raise InputError(
            f"The forecast has {len(table.values)} rows, but the horizon is {horizon}. Extend "
            "it, or shorten that."
        )
    if len(gaps := np.argwhere(np.isnan(table.values[:horizon]))):
        raise InputError(f"{table.place(gaps[0, 0])}: {table.names[gaps[0, 1]]!r} is missing. Fill it in.")
    if table.times is None or not step:
        return
    if len(wrong := np.flatnonzero(breaks(table.times[:horizon], step))):
        raise InputError(
            f"{table.place(wrong[0] + 1)} is not one step of {step:g} s after the row before. "
            "Resample the forecast."
        )
    if now is not None and (table.dated or table.times[0]) and abs(table.times[0] - now) > step / 2:
        raise InputError(
            f"{table.place(0)}: the forecast starts {(table.times[0] - now) / step:+.1f} steps "
            "from where the history "
            "ends. Start it one step after the last row that has inputs."
        )


def _report(arguments: argparse.Namespace, plan: Plan, dynamics: Dynamics, explanation: str) -> None:
    schedule: list[tuple[str, Any]] = []
    if plan.point is not None:
        schedule += [("step", list(range(len(plan.x)))), *zip(plan.names, plan.x.T.tolist(), strict=True)]
        schedule += zip((f"{name} after" for name in plan.output_names), plan.outputs.T.tolist(), strict=True)
        if arguments.out:
            from cvxnn.tables import write_table

            write_table(arguments.out, schedule)
        if arguments.plot:
            from cvxnn.plots.canvas import save_figure
            from cvxnn.plots.control import plot_plan

            save_figure(plot_plan(plan), arguments.plot)
    elif arguments.out:
        remark(
            f"There is no plan, so {arguments.out} was not written. Any file of that name is "
            "from an earlier run."
        )
    if arguments.json:
        print_json(plan.to_dict() | {"explanation": explanation})
        return
    print(f"Status: {plan.status} (solver: {plan.solver})\n{explanation}")
    if plan.point is not None:
        if not arguments.out:
            print_rows(
                [[name for name, _ in schedule], *zip(*(column for _, column in schedule), strict=True)]
            )
        print(
            f"Cost: {plan.value:.6g}. Under the model, no plan costs less than {plan.bound:.6g} "
            f"(gap {plan.gap:.1e})."
        )
    if report := dynamics.report:
        errors = ", ".join(
            f"{name} {error:.3g}"
            for name, error in zip(report.output_names, report.errors[report.chosen][-1], strict=True)
        )
        print(f"The model's held-out RMSE {report.leads[-1]} steps ahead: {errors}.")
    if plan.message:
        print(plan.message)
