"""`cvxnn plan`: recent history and a forecast in, a schedule out."""

from __future__ import annotations

import argparse
import math
from bisect import bisect_left
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.logs import add_time_option
from cvxnn.cli.shared.output import (
    Commands,
    announce_compiling,
    check_outputs,
    picture,
    print_json,
    print_rows,
    remark,
)
from cvxnn.cli.shared.plan_files import HistoryFile, continue_clock, read_forecast, read_history
from cvxnn.cli.shared.plan_goal import add_goal_options, read_goal
from cvxnn.cli.shared.plan_resume import keep, resume
from cvxnn.cli.shared.table_options import add_table_options

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array
    from cvxnn.control import MPC, Plan
    from cvxnn.tables.stamps import Stamps


def register(commands: Commands) -> None:
    summary = "plan a plant's inputs over a horizon"
    parser = commands.add_parser("plan", help=summary, description=f"{summary.capitalize()}.")
    add_problem_options(parser)
    add = parser.add_argument
    add("--time-limit", type=float, metavar="SECONDS", help="default: 10, or 60 for a global search")
    add("--global-bound", action="store_true", help="where the goal is not convex, also bound all plans")
    add("--peak-so-far", type=float, metavar="COST", help="the demand charge incurred already")
    add("--resume", metavar="FILE", help="keep the estimate in this file, and go on from it if it exists")
    add("--save", metavar="PLAN", help="save the plan and its certificate, for cvxnn check")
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
    add_goal_options(parser)
    add(
        "--move-blocks",
        type=int,
        nargs="+",
        metavar="STEPS",
        help="hold the inputs this long at a time, or for each length",
    )
    add(
        "--within-data",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="keep the inputs near their range in the fitted log",
    )
    add(
        "--method",
        default="auto",
        choices=["auto", "convex", "real_time", "convex_concave", "global", "mixed_integer"],
        help="for a goal that is not convex; global, or mixed_integer, searches until it has a proof",
    )
    add("--node-limit", type=int, metavar="N", help="the most nodes of branch and bound")
    add("--solver", default="auto", help="auto, native, or a cvxpy name such as HIGHS")
    add_table_options(parser, dates=True)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn.entry import save_result
    from cvxnn.tables import check_table_path

    check_outputs(
        [arguments.out, arguments.plot, arguments.save, arguments.resume],
        [arguments.model, arguments.history, arguments.forecast],
    )
    check_table_path(arguments.out)
    mpc, step, stamps, history = read_problem(arguments)
    with announce_compiling():
        options = {name: getattr(arguments, name) for name in ("time_limit", "global_bound", "peak_so_far")}
        if arguments.resume:
            before, start = resume(mpc, history, arguments.resume)
            step = start | {"disturbances": step["disturbances"]}
        plan = mpc.step(**options, **step)
    if arguments.resume:
        keep(mpc, before, arguments.resume)
    if arguments.save:
        save_result(plan, arguments.save)
    _report(arguments, plan, mpc, stamps)
    return 1 if plan.point is None else 0


def read_problem(arguments: argparse.Namespace) -> tuple[MPC, dict[str, Any], Stamps, HistoryFile]:
    """The controller, the arguments of its step, the time columns of its schedule, and the history."""
    from cvxnn.control import MPC, load_dynamics

    dynamics = load_dynamics(arguments.model)
    wanted = list(dynamics.disturbance_names)

    def note_column(name: str) -> float:
        wanted.append(name)
        return 0.0

    read_goal(arguments, dynamics, note_column)
    if arguments.forecast is None and (wanted or arguments.horizon is None):
        raise InputError(
            f"Give --forecast with the column {wanted[0]!r}." if wanted else "Give --horizon or --forecast."
        )
    history, horizon = read_history(arguments, dynamics), arguments.horizon
    columns: dict[str, Array] = {}
    stamps: Stamps = []
    if arguments.forecast is not None:
        columns, stamps = read_forecast(arguments, wanted, history, dynamics.step_seconds)
        horizon = len(columns[wanted[0]]) if horizon is None else horizon
    goal = read_goal(arguments, dynamics, columns.__getitem__)
    blocks = arguments.move_blocks
    options = {name: getattr(arguments, name) for name in ("method", "solver", "within_data", "node_limit")}
    mpc = MPC(
        dynamics, horizon, **goal, **options, move_blocks=blocks[0] if blocks and len(blocks) == 1 else blocks
    )
    weather = {name: columns[name] for name in dynamics.disturbance_names} or None
    stamps = stamps or continue_clock(history, horizon, dynamics.step_seconds)
    return mpc, {**history.past, "disturbances": weather}, stamps, history


def _report(arguments: argparse.Namespace, plan: Plan, mpc: MPC, stamps: Stamps) -> None:
    schedule: list[tuple[str, Any]] = []
    explanation = mpc.explain()
    if plan.point is not None:
        # Printed, a time keeps all its digits.
        times = stamps if arguments.out else [(name, list(map(str, column))) for name, column in stamps]
        schedule += [("step", list(range(len(plan.x)))), *times]
        schedule += zip(plan.names, plan.x.T.tolist(), strict=True)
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
        clock = {name: [t if isinstance(t, int | float) else str(t) for t in own] for name, own in stamps}
        print_json(plan.to_dict() | {"explanation": explanation, "times": clock})
        return
    print(f"Status: {plan.status} (solver: {plan.solver})\n{explanation}")
    if plan.point is not None:
        if arguments.out:
            remark(f"Wrote the schedule of {len(plan.x)} steps to {arguments.out}.")
        else:
            print_rows(
                [[name for name, _ in schedule], *zip(*(column for _, column in schedule), strict=True)]
            )
        floor = f" Under the model, no plan costs less than {plan.bound:.6g} (gap {plan.gap:.1e})."
        print(f"Cost: {plan.value:.6g}.{floor * math.isfinite(plan.bound)}")
    if report := mpc.dynamics.report:
        row = min(bisect_left(report.leads, mpc.horizon), len(report.leads) - 1)
        errors = ", ".join(
            f"{name} {error:.3g}"
            for name, error in zip(report.output_names, report.errors[report.chosen][row], strict=True)
        )
        print(f"The model's held-out RMSE {report.leads[row]} steps ahead: {errors}.")
    for line in filter(None, (plan.message, *plan.notes)):
        print(line)
