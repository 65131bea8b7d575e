"""`cvxnn identify`: dynamics from logs. `cvxnn plan` is in plan.py."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

from cvxnn.cli.shared.logs import add_time_option, load_log
from cvxnn.cli.shared.output import Commands, announce_compiling, check_outputs, picture, print_json
from cvxnn.cli.shared.table_options import add_table_options


def register(commands: Commands) -> None:
    summary = "fit a plant's dynamics to logs over time"
    parser = commands.add_parser("identify", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="a table with a row for each step; several are separate runs")
    add("--inputs", nargs="+", required=True, metavar="COL", help="what the controller sets")
    add("--outputs", nargs="+", required=True, metavar="COL", help="what is measured")
    add("--disturbances", nargs="+", default=[], metavar="COL", help="what is measured but cannot be set")
    add_time_option(parser)
    add(
        "--curvature",
        nargs="+",
        default=["auto"],
        choices=["auto", "convex", "concave", "affine"],
        metavar="WORD",
        help="auto, convex, concave or affine: one word, or one for each output",
    )
    add("--form", default="auto", choices=["auto", "linear", "filter", "recurrent"], help="keep this form")
    add("--horizon", type=int, metavar="STEPS", help="how far ahead the error is trained and judged")
    add("--order", type=int, metavar="N", help="the number of affine states")
    add("--hidden", type=int, metavar="N", help="the number of ReLUs")
    add("--seed", type=int, default=0)
    add("--out", required=True, metavar="MODEL", help="where to save the dynamics")
    add("--plot", type=picture, metavar="FILE", help="draw the held-out error against the horizon")
    add("--json", action="store_true", help="print the report as JSON")
    add_table_options(parser, dates=True)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn.control import fit_dynamics

    check_outputs([arguments.out, arguments.plot], arguments.logs)
    groups = arguments.inputs, arguments.outputs, arguments.disturbances
    tables = [
        load_log(arguments, path, [*groups[0], *groups[1], *groups[2]], arguments.time)
        for path in arguments.logs
    ]
    parts: list[Any] = []
    for group in groups:
        start = sum(map(len, groups[: len(parts)]))
        places = range(start, start + len(group))
        parts.append(
            [{tables[0].names[i]: table.values[:, i] for i in places} for table in tables] if group else None
        )
    with announce_compiling():
        dynamics = fit_dynamics(
            *parts,
            times=[table.times for table in tables],
            curvature=arguments.curvature[0] if len(arguments.curvature) == 1 else arguments.curvature,
            **{name: getattr(arguments, name) for name in ("form", "horizon", "order", "hidden", "seed")},
        )
    dynamics.save(arguments.out)
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.control import plot_errors

        save_figure(plot_errors(dynamics), arguments.plot)
    if arguments.json and dynamics.report:
        facts = {
            "curvature": dynamics.curvature,
            "states": dynamics.n_states,
            "step_seconds": dynamics.step_seconds,
        }
        print_json(asdict(dynamics.report) | facts)
        return 0
    print(dynamics.report)
    print(
        "In the inputs, " + "; ".join(f"{name} is {word}" for name, word in dynamics.curvature.items()) + "."
    )
    step = dynamics.step_seconds
    print(
        f"A step is {step:.6g} s."
        if step
        else "No time column was used, so rows were taken as evenly spaced. See --time."
    )
    print(f"Saved {arguments.out}.")
    return 0
