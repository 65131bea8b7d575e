"""`cvxnn demo`: the main job on a simulated plant, with no files and no network."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.demo_control import run_demo
from cvxnn.cli.shared.output import Commands, print_json, remark, unused_name
from cvxnn.cli.shared.reports import print_quality, print_result, quality

if TYPE_CHECKING:
    import numpy as np

    from cvxnn._core.arrays import Array

_INPUTS, _CONTEXT, _TARGET = ("flow", "fan_speed"), ("load", "outside_temp"), "power"
_LOG_ROWS, _DAY_ROWS = 3000, 48
_TODAY = {"load": 620.0, "outside_temp": 29.0}


def register(commands: Commands) -> None:
    summary = "advise a simulated plant, and see what it delivers"
    parser = commands.add_parser("demo", help=summary, description=f"{summary.capitalize()}.")
    parser.add_argument(
        "job", nargs="?", choices=["control"], help="control: identify and heat a simulated building instead"
    )
    parser.add_argument("--out", metavar="FOLDER", help="where to put the files (default: a new cvxnn-demo)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def make_folder(name: str | None) -> Path:
    """The folder that the user named, or else a new one, so that no earlier files are replaced."""
    folder = Path(name or unused_name("cvxnn-demo"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another with --out."
        ) from None
    return folder


def plant_power(flow: Array, fan_speed: Array, load: Array | float, outside_temp: Array | float) -> Array:
    """A simulated cooling plant's power in kW: pumps and fans cost power, but ease the compressor's work."""
    lift = 0.5 * outside_temp + 2.2 * load / flow / 4 + 9 * load / fan_speed / 10
    return 0.009 * load * lift + 30 * (flow / 100) ** 3 + 45 * (fan_speed / 100) ** 3


def _usual_day(rows: int, random: np.random.Generator) -> dict[str, Array]:
    """Conditions, and the settings that the operators' rule gives for them."""
    outside = random.uniform(20, 36, rows)
    load = 330 + 14 * (outside - 20) + random.uniform(0, 300, rows)
    return {"flow": 45 + 0.07 * load, "fan_speed": 45 + outside, "load": load, "outside_temp": outside}


def _simulate() -> tuple[dict[str, Array], dict[str, Array]]:
    """A log in which the settings were varied, and a coming day under the rule."""
    import numpy as np

    random = np.random.default_rng(0)
    log = _usual_day(_LOG_ROWS, random)
    log["flow"] += random.uniform(-35, 35, _LOG_ROWS)
    log["fan_speed"] = random.uniform(45, 120, _LOG_ROWS)
    log[_TARGET] = plant_power(**log) + random.normal(0, 1.5, _LOG_ROWS)
    day = _usual_day(_DAY_ROWS, random)
    return {name: column.round(1) for name, column in log.items()}, {
        name: column.round(1) for name, column in day.items()
    }


def run(arguments: argparse.Namespace) -> int:
    folder = make_folder(arguments.out)
    if arguments.job == "control":
        return run_demo(folder, arguments.json)
    names = "plant.csv", "tomorrow.csv", "plant.cvxnn", "best.result", "demo.png", "advice.html"
    table, tomorrow, saved, proof, picture, page = (folder / name for name in names)
    remark("Fitting a model to a simulated cooling plant.")
    from cvxnn.entry import save_result
    from cvxnn.nn import fit, held_out_rows
    from cvxnn.plots.canvas import save_figure
    from cvxnn.plots.model import plot_overview
    from cvxnn.plots.page import write_page
    from cvxnn.solve import Problem
    from cvxnn.tables import write_table

    log, day = _simulate()
    write_table(tomorrow, day)
    write_table(table, log)
    X, C, y = ({name: log[name] for name in names} for names in (_INPUTS, _CONTEXT, [_TARGET]))
    model = fit(X, y, context=C)
    model.save(saved)
    problem = Problem(model)
    result, results = problem.minimize(_TODAY), problem.minimize_batch(day)
    advice = results.advise(day)
    advised = day | dict(zip(_INPUTS, advice.points.T, strict=True))
    before, delivered = plant_power(**day).sum(), (plant_power(**day) - plant_power(**advised)).sum()
    save_result(result, proof)
    save_figure(plot_overview(result, X, y, C, held_out_rows(X, y, C)), picture)
    write_page(page, results, advice)

    if arguments.json:
        figures = {"promised": advice.total._asdict(), "delivered": float(delivered), "context": _TODAY}
        print_json(result.to_dict() | figures | {"model": quality(model), "folder": str(folder)})
        return 0
    expected, low, high = (saving / before for saving in advice.total)
    print(
        f"Advice for {_DAY_ROWS} coming half hours of a simulated cooling plant, from a log of {_LOG_ROWS:,} "
        f"rows:\n  promised   {expected:.1%} less power than the operators' rule (90% interval {low:.1%} to "
        f"{high:.1%})\n"
        f"  delivered  {delivered / before:.1%} on the simulated plant\n"
    )
    print_quality(model)
    print("\nBest settings for " + " and ".join(f"{name} {value:g}" for name, value in _TODAY.items()))
    print_result(result)
    settings = " ".join(f"--set {name}={value:g}" for name, value in _TODAY.items())
    print(
        f"\nOpen {page} for the advice, and {picture} for the model. The same by hand:\n"
        f"  cvxnn fit {table} --target {_TARGET} --inputs {' '.join(_INPUTS)} "
        f"--context {' '.join(_CONTEXT)} --out {saved}\n"
        f"  cvxnn solve {saved} --contexts {tomorrow} --out {folder / 'advice.csv'} --report {page}\n"
        f"  cvxnn solve {saved} {settings} --save {proof}\n"
        f"  cvxnn check {proof} {saved} --exact"
    )
    return 0
