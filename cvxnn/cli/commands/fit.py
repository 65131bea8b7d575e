"""`cvxnn fit`: a table to a model."""

import argparse
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands, check_outputs, picture, print_json
from cvxnn.cli.shared.reports import print_quality, quality
from cvxnn.cli.shared.table_options import add_table_options, load_table


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "fit", help="fit a convex model to a table", description="Fit a convex model to a table."
    )
    add = parser.add_argument
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COL"}
    add("file", metavar="FILE", help="a CSV, TSV, whitespace or xlsx table")
    add("--target", required=True, help="what to predict, such as a cost", **columns)
    add("--inputs", required=True, help="the settings that you can choose", **columns)
    add("--context", default=[], help="conditions that you cannot choose", **columns)
    add("--out", required=True, metavar="MODEL", help="where to save the model")
    add(
        "--curvature",
        nargs="+",
        type=str.lower,
        choices=["convex", "concave", "auto", "free"],
        default=["convex"],
        help="convex to minimise (the default), concave to maximise, or auto; once, or for each target. "
        "free fits an ordinary network, which is slower to solve",
    )
    add("--increasing", default=[], help="inputs that can only raise the targets", **columns)
    add("--decreasing", default=[], help="inputs that can only lower them", **columns)
    add("--integers", default=[], help="inputs that take only whole values", **columns)
    add("--categories", default=[], help="columns whose numbers are only labels, as text is", **columns)
    add(
        "--continuous",
        nargs="*",
        metavar="COL",
        help="inputs that look on/off in the table but can take any value; with no names, all",
    )
    add("--hidden", nargs="+", type=int, metavar="N", help="layer widths (default: 64 64; if free, 32 32)")
    add("--loss", type=str.lower, choices=["squared", "absolute", "logistic"], default="squared")
    add("--leak", type=float, default=0.0, help="the slope of a leaky ReLU left of zero (default: 0)")
    add("--weights", metavar="COL", help="how much each row counts")
    add(
        "--time",
        nargs="+",
        metavar="COL",
        help="the clock of a time series, by which the rows are put in order",
    )
    add(
        "--time-series",
        action=argparse.BooleanOptionalAction,
        help="whether the rows are in order of time, oldest first (default: judge by the rows)",
    )
    add(
        "--validation",
        type=float,
        metavar="SHARE",
        help="the share of rows held out; of a series, the last ones",
    )
    add(
        "--uncertainty",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="without it, a quicker fit with no margins",
    )
    add("--steps", type=int, metavar="N", help="the most training steps (default: chosen from the data)")
    add("--seed", type=int, default=0)
    add("--device", default="cpu", help="a torch device, such as cuda")
    add("--plot", type=picture, metavar="PICTURE", help="draw predicted against measured")
    add("--json", action="store_true", help="print the report as JSON")
    add_table_options(parser, dates=True)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from cvxnn._core.arrays import find_name

    check_outputs([arguments.out, arguments.plot], [arguments.file])
    groups = (
        arguments.inputs,
        arguments.context,
        arguments.target,
        [arguments.weights] * bool(arguments.weights),
    )
    wanted = [name for group in groups for name in group]
    settings = [*arguments.inputs, *arguments.context]
    labels = [settings[find_name(name, settings, "input or context")] for name in arguments.categories]
    table = load_table(
        arguments, arguments.file, wanted, time=arguments.time, gaps=True, text=labels, maybe_text=settings
    )
    for name in table.names:
        if table.names.count(name) > 1:
            raise InputError(
                f"The column {name!r} is named twice. Use it once: as a target, an input or context."
            )
    ends = np.cumsum([len(group) for group in groups]).tolist()
    inputs, context, targets = (table.names[start:stop] for start, stop in pairwise([0, *ends[:3]]))
    order = slice(None) if table.times is None else np.argsort(table.times, kind="stable")
    cells = table.by_name()
    X, conditions, y = ({name: cells[name][order] for name in own} for own in (inputs, context, targets))
    C, series = conditions or None, arguments.time_series
    split: dict[str, Any] = {
        "weights": table.values[order, -1] if arguments.weights else None,
        "validation": arguments.validation,
        "time_series": True if arguments.time and series is None else series,
        "seed": arguments.seed,
        "loss": arguments.loss,
        "categories": list(table.levels),
        "continuous": arguments.continuous is not None and (arguments.continuous or True),
    }
    monotone: dict[str, str] = {}
    for direction in ("increasing", "decreasing"):
        for name in getattr(arguments, direction):
            if monotone.setdefault(inputs[find_name(name, inputs, "input")], direction) != direction:
                raise InputError(f"{name!r} cannot be both increasing and decreasing. Keep one.")

    from cvxnn.nn import fit, held_out_rows

    model = fit(
        X,
        y,
        context=C,
        curvature=arguments.curvature[0] if len(arguments.curvature) == 1 else arguments.curvature,
        monotone=monotone,
        **{
            name: getattr(arguments, name)
            for name in ("hidden", "integers", "leak", "steps", "device", "uncertainty")
        },
        **split,
    )
    model.save(arguments.out)
    if arguments.json:
        described = {
            "model": arguments.out,
            "inputs": inputs,
            "context": context,
            "curvature": model.curvature,
            "kinds": asdict(model.kinds),
        }
        print_json(described | (quality(model) or {}))
    else:
        print_quality(model)
        if model.report and model.report.dropped_rows:
            print(f"Rows dropped for gaps: {model.report.dropped_rows:,}")
        print(f"Saved {arguments.out}")
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.model import plot_fit

        save_figure(plot_fit(model, X, y, C, held_out_rows(X, y, C, **split)), arguments.plot)
    return 0
