"""`cvxnn reproduce`: run a known experiment, print its figures and draw it."""

import argparse
from importlib import import_module

from cvxnn.cli.shared.output import (
    Commands,
    announce_compiling,
    check_outputs,
    picture,
    print_json,
    print_rows,
    remark,
    unused_name,
)

_EXPERIMENTS = {
    "quadratic": "an ICNN, an MLP and cvxnn.fit on 3*x1^2 + 4*x2^2; takes over ten minutes on one core",
    "circles": "the input most likely to be class 0, exactly and by gradient descent",
    "energy": "classifying by minimising a convex energy over the label",
    "decisions": "training on decision cost through the argmin layer",
}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "reproduce",
        help="run a known experiment and draw it",
        description="Run a known experiment on simulated data, print its figures and draw it.",
    )
    add = parser.add_argument
    described = "; ".join(f"{name} ({what})" for name, what in _EXPERIMENTS.items())
    add("name", metavar="NAME", choices=_EXPERIMENTS, help=described)
    add(
        "--plot",
        type=picture,
        metavar="PICTURE",
        help="where to draw it (default: a new file, such as NAME.png)",
    )
    add("--steps", type=int, metavar="N", help="training steps for each network (default: the experiment's)")
    add("--seed", type=int, default=0, metavar="N")
    add("--json", action="store_true", help="print the figures as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn._core.arrays import as_count
    from cvxnn.plots import reproductions
    from cvxnn.plots.canvas import save_figure

    name = arguments.name
    path = arguments.plot or unused_name(name, ".png")
    check_outputs([path])
    options = {"seed": as_count(arguments.seed, "--seed", 0, 2**32)}
    if arguments.steps is not None:
        options["steps"] = as_count(arguments.steps, "--steps", 1, 1_000_000)
    with announce_compiling():
        found = import_module(f"cvxnn.compare.reproductions.{name}").run(**options)
    rows = found.rows()
    if arguments.json:
        print_json({"experiment": name, "rows": rows, "plot": path})
    else:
        print_rows([list(rows[0]), *(list(row.values()) for row in rows)], indent="")
    save_figure(getattr(reproductions, f"plot_{name}")(found), path)
    remark(f"Drew {path}.")
    return 0
