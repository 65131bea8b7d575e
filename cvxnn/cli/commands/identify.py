"""`cvxnn identify`: dynamics from logs. `cvxnn plan` is in plan.py."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

from cvxnn._core.errors import InputError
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
    add(
        "--form",
        default="auto",
        choices=["auto", "linear", "filter", "recurrent", "general"],
        help="keep this form",
    )
    add(
        "--sign",
        action="extend",
        nargs="+",
        default=[],
        metavar="CAUSE:OUTPUT=+",
        help="impose a gain's sign, + or -, such as heat:room=+. With one output, heat=+ will do",
    )
    add(
        "--same-row",
        nargs="*",
        metavar="COL",
        help="the outputs that answer the inputs of their own row (default: they are found; give no name "
        "for none)",
    )
    add(
        "--no-excitation-check",
        action="store_false",
        dest="check_excitation",
        help="fit even if an input only follows other columns",
    )
    add("--horizon", type=int, metavar="STEPS", help="how far ahead the error is judged")
    add("--order", type=int, metavar="N", help="the number of affine states, dead times aside")
    add("--hidden", type=int, metavar="N", help="the number of ReLUs")
    add("--seed", type=int, default=0)
    add("--out", required=True, metavar="MODEL", help="where to save the dynamics")
    add(
        "--plot",
        type=picture,
        metavar="FILE",
        help="draw the step responses, the poles and the held-out errors",
    )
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
    signs = _signs(arguments.sign, list(parts[1][0]))
    options = ("form", "horizon", "order", "hidden", "same_row", "check_excitation", "seed")
    with announce_compiling():
        dynamics = fit_dynamics(
            *parts,
            times=[table.times for table in tables],
            curvature=arguments.curvature[0] if len(arguments.curvature) == 1 else arguments.curvature,
            signs=signs,
            **{name: getattr(arguments, name) for name in options},
        )
    dynamics.save(arguments.out)
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.control import plot_dynamics

        save_figure(plot_dynamics(dynamics), arguments.plot)
    if arguments.json and dynamics.report:
        facts = {
            "curvature": dynamics.curvature,
            "states": dynamics.n_states,
            "step_seconds": dynamics.step_seconds,
            "same_row": dynamics.same_row,
            "switched": dict(dynamics.kinds.running),
            "response": dynamics.response().to_dict(),
        }
        report = {name: value for name, value in asdict(dynamics.report).items() if "response" not in name}
        print_json(report | facts)
        return 0
    print(f"{dynamics.report}\n\n{dynamics.response()}")
    words = {name: word.replace("neither", "curved both ways") for name, word in dynamics.curvature.items()}
    print("In the inputs, " + "; ".join(f"{name} is {word}" for name, word in words.items()) + ".")
    step = dynamics.step_seconds
    print(
        f"A step is {step:.6g} s."
        if step
        else "No time column was used, so rows were taken as evenly spaced. See --time."
    )
    print(f"Saved {arguments.out}.")
    return 0


def _signs(texts: list[str], outputs: list[str]) -> dict[str, dict[str, float]]:
    """A name may hold a colon itself, so the output is looked for at the end."""
    from cvxnn._core.arrays import fold_name

    signs: dict[str, dict[str, float]] = {}
    for text in texts:
        pair, _, sign = text.rpartition("=")
        cuts = [k for k, letter in enumerate(pair) if letter == ":"]
        known = [k for k in cuts if fold_name(pair[k + 1 :]) in map(fold_name, outputs)]
        if sign not in ("+", "-", "+1", "1", "-1") or not pair or not (known or len(outputs) == 1):
            raise InputError(
                f"Write --sign as CAUSE:OUTPUT=+ or CAUSE:OUTPUT=-, with one of --outputs; got {text!r}."
            )
        cause, output = (pair[: known[0]], pair[known[0] + 1 :]) if known else (pair, outputs[0])
        signs.setdefault(output, {})[cause] = -1 if "-" in sign else 1
    return signs
