"""`cvxnn flow`: fit a density to a table, score rows, draw samples, and run the studies."""

from __future__ import annotations

import argparse
from itertools import compress
from typing import TYPE_CHECKING, Any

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
from cvxnn.cli.shared.serial_numbers import without_serial_numbers
from cvxnn.cli.shared.table_options import add_table_options, load_table

if TYPE_CHECKING:
    from cvxnn.invertible import Density


def register(commands: Commands) -> None:
    summary = "densities of tables, by invertible networks"
    flow = commands.add_parser("flow", help=summary, description=summary.capitalize() + ".")
    actions = flow.add_subparsers(title="actions", metavar="ACTION", required=True)
    fit, score, sample, study = (
        actions.add_parser(name, help=text, description=text.capitalize() + ".")
        for name, text in [
            ("fit", "fit a density to the rows of a table"),
            ("score", "give the log-density of each row; low means unusual"),
            ("sample", "draw new rows"),
            ("study", "run a small study and draw its figure"),
        ]
    )
    fit.add_argument("file", nargs="+", metavar="FILE", help="one or more tables: text, xlsx or Parquet")
    fit.add_argument(
        "--columns",
        nargs="+",
        action="extend",
        metavar="COL",
        help="default: all numeric ones but constants and serial numbers",
    )
    fit.add_argument("--out", required=True, metavar="MODEL", help="where to save the density")
    fit.add_argument("--blocks", type=int, metavar="N", help="residual blocks (default 8)")
    fit.add_argument("--hidden", type=int, nargs="+", metavar="N", help="a block's widths (default 64)")
    fit.add_argument("--lipschitz", type=float, metavar="C", help="each layer's largest norm (default 0.97)")
    fit.add_argument("--learning-rate", type=float, metavar="RATE", help="default 0.02")
    for parser in (score, sample):
        parser.add_argument("model", metavar="MODEL", help="a density from `cvxnn flow fit`")
        parser.add_argument("--out", metavar="TABLE", help=".csv, .tsv or .xlsx (default: standard output)")
    score.add_argument("file", nargs="+", metavar="FILE", help="tables with the density's columns")
    sample.add_argument("-n", "--rows", type=int, default=1000, metavar="N", help="how many (default 1000)")
    sample.add_argument("--seed", type=int, help="repeats a draw (default: new rows each time)")
    study.add_argument(
        "name",
        choices=["densities", "classify", "generate"],
        help="two moons, rings and a checkerboard; accuracy on digits and their reconstruction; new digits",
    )
    study.add_argument("--runs", type=int, default=5, metavar="N", help="for classify (default 5)")
    study.add_argument("--convolutional", action="store_true", help="for classify (default: dense blocks)")
    for parser in (fit, study):
        parser.add_argument(
            "--steps", type=int, metavar="N", help="training steps (default: to suit the data)"
        )
        parser.add_argument("--seed", type=int, default=0, help="default 0")
        parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    for parser, run in ((fit, _fit), (score, _score), (sample, _sample), (study, _study)):
        default = " (default: a new file, such as flow-NAME.png)" if parser is study else ""
        parser.add_argument(
            "--plot", type=picture, metavar="PICTURE", help=f"draw to a .png, .svg or .pdf{default}"
        )
        parser.add_argument("--device", default="cpu", help="a torch device, such as cuda (default cpu)")
        parser.set_defaults(run=run)
    add_table_options(fit)
    add_table_options(score)


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _fit(arguments: argparse.Namespace) -> int:
    check_outputs([arguments.out, arguments.plot], arguments.file)
    table = load_table(arguments, arguments.file, arguments.columns)

    from dataclasses import asdict

    from cvxnn._core.arrays import list_names
    from cvxnn.invertible import fit_density

    names, rows = list(table.names), table.values
    varies = rows.min(axis=0) < rows.max(axis=0)
    if not arguments.columns and varies.any() and not varies.all():
        remark(f"Left out, as constant: {list_names(list(compress(names, ~varies)))}.")
        names, rows = list(compress(names, varies)), rows[:, varies]
    if not arguments.columns:
        names, rows = without_serial_numbers(names, rows)
    options = _given(arguments, "blocks", "hidden", "lipschitz", "learning_rate", "steps", "seed", "device")
    with announce_compiling():
        density = fit_density(rows, names=names, **options)
    density.save(arguments.out)
    report = density.report
    if not report.best_step:
        remark("Training did not beat a Gaussian on the held-out rows, so the Gaussian was kept.")
    if arguments.json:
        print_json({"columns": density.names, "certified": density.flow.certified, **asdict(report)})
    else:
        print(f"Fitted a density over {list_names(density.names)} to {report.rows:,} rows.")
        print(f"Mean log-density of the {report.held_out_rows:,} held-out rows, in nats (higher is better):")
        print_rows([("this density", report.log_likelihood), ("a Gaussian", report.gaussian_log_likelihood)])
        print(f"Saved {arguments.out}.")
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.invertible import plot_density

        save_figure(plot_density(density, rows), arguments.plot)
    return 0


def _load(arguments: argparse.Namespace, *inputs: str) -> Density:
    from cvxnn.tables import check_table_path

    check_outputs([arguments.out, arguments.plot], [arguments.model, *inputs])
    check_table_path(arguments.out)

    from cvxnn.invertible import Density
    from cvxnn.nn.options import as_device

    density = Density.load(arguments.model)
    density.flow.to(as_device(arguments.device))
    return density


def _score(arguments: argparse.Namespace) -> int:
    from cvxnn.tables import write_table

    density = _load(arguments, *arguments.file)
    table = load_table(arguments, arguments.file, density.names)
    with announce_compiling():
        scores = density.log_prob(table.values, progress=None)
    write_table(arguments.out, {"log_density": scores}, beside=table)
    remark(
        f"Scored {len(scores):,} rows: mean {scores.mean():.4g}, against {density.report.log_likelihood:.4g} "
        f"held out in the fit. The lowest is {scores.min():.4g}, at {table.place(int(scores.argmin()))}."
    )
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.invertible import plot_scores

        save_figure(plot_scores(density, scores), arguments.plot)
    return 0


def _sample(arguments: argparse.Namespace) -> int:
    from cvxnn._core.arrays import as_count
    from cvxnn.tables import write_table

    density = _load(arguments)
    with announce_compiling():
        rows = density.sample(as_count(arguments.rows, "--rows", 1, 10**8), arguments.seed, progress=None)
    write_table(arguments.out, zip(density.names, rows.T, strict=True))
    if arguments.out:
        remark(f"Wrote {len(rows):,} simulated rows to {arguments.out}.")
    if arguments.plot:
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.invertible import plot_density

        save_figure(plot_density(density, samples=rows), arguments.plot)
    return 0


def _study(arguments: argparse.Namespace) -> int:
    path = arguments.plot or unused_name(f"flow-{arguments.name}", ".png")
    check_outputs([path])

    from statistics import fmean

    from cvxnn.invertible import studies
    from cvxnn.plots import invertible as plots
    from cvxnn.plots.canvas import save_figure

    options = _given(arguments, "steps", "seed", "device")
    rows: list[tuple[Any, ...]]
    with announce_compiling():
        if arguments.name == "densities":
            planes = studies.plane_densities(**options)
            figure, header = plots.plot_plane_study(planes), ["shape", "log_likelihood", "gaussian"]
            reports = {plane.shape: plane.density.report for plane in planes}
            rows = [(shape, r.log_likelihood, r.gaussian_log_likelihood) for shape, r in reports.items()]
        elif arguments.name == "classify":
            digits = studies.classify_digits(arguments.runs, convolutional=arguments.convolutional, **options)
            figure, header = plots.plot_digit_study(digits), ["lipschitz", "accuracy", "reconstruction_error"]
            rows = [(one.lipschitz or "unconstrained", fmean(one.accuracies), one.error) for one in digits]
        else:
            generated = studies.generate_digits(**options)
            figure, header = plots.plot_generation_study(generated), ["model", "bits_per_dimension"]
            rows = [("flow", generated.bits), ("Gaussian", generated.gaussian_bits)]
    if arguments.json:
        print_json(
            {"study": arguments.name, "results": [dict(zip(header, row, strict=True)) for row in rows]}
        )
    else:
        print_rows([[name.replace("_", " ") for name in header], *rows], indent="")
    save_figure(figure, path)
    remark(f"Drew {path}.")
    return 0
