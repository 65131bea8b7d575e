"""`cvxnn demo`: the main job on a simulated plant, with no files and no network."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.demo_control import run_demo
from cvxnn.cli.shared.output import Commands, print_json, remark, unused_name
from cvxnn.cli.shared.reports import print_quality, print_result, quality
from cvxnn.cli.shared.warm_up import compiling_meanwhile

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array

_INPUTS, _CONTEXT, _TARGET = ("flow", "fan_speed"), ("load", "outside_temp"), "power"
_TODAY = {"load": 620.0, "outside_temp": 29.0}


def register(commands: Commands) -> None:
    summary = "fit and solve a simulated plant, start to finish"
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


def _simulate_log(rows: int = 3000) -> dict[str, Array]:
    import numpy as np

    rng = np.random.default_rng(0)
    outside = rng.uniform(20, 36, rows)
    load = 330 + 14 * (outside - 20) + rng.uniform(0, 300, rows)
    log = {
        "flow": 45 + 0.07 * load + rng.uniform(-35, 35, rows),
        "fan_speed": rng.uniform(45, 120, rows),
        "load": load,
        "outside_temp": outside,
    }
    log[_TARGET] = plant_power(**log) + rng.normal(0, 1.5, rows)
    return {name: column.round(1) for name, column in log.items()}


def run(arguments: argparse.Namespace) -> int:
    folder = make_folder(arguments.out)
    if arguments.job == "control":
        return run_demo(folder, arguments.json)
    table, saved, proof, picture = (
        folder / name for name in ("plant.csv", "plant.cvxnn", "best.result", "demo.png")
    )
    remark("Fitting a model to a simulated cooling plant. The first run also compiles the solver.")
    with compiling_meanwhile("solve"):
        from cvxnn.entry import save_result
        from cvxnn.nn import fit, held_out_rows
        from cvxnn.plots.canvas import save_figure
        from cvxnn.plots.model import plot_overview
        from cvxnn.solve import minimize
        from cvxnn.tables import write_table

        log = _simulate_log()
        write_table(table, log)
        X, C, y = ({name: log[name] for name in names} for names in (_INPUTS, _CONTEXT, [_TARGET]))
        model = fit(X, y, context=C)
        model.save(saved)
    result = minimize(model, context=_TODAY)
    save_result(result, proof)
    save_figure(plot_overview(result, X, y, C, held_out_rows(X, y, C)), picture)

    if arguments.json:
        print_json(result.to_dict() | {"context": _TODAY, "model": quality(model), "folder": str(folder)})
        return 0
    print_quality(model)
    print("\nBest settings for " + " and ".join(f"{name} {value:g}" for name, value in _TODAY.items()))
    print_result(result)
    print(
        f"The simulated plant itself would use {plant_power(result.x[0], result.x[1], **_TODAY):.6g} there."
    )
    settings = " ".join(f"--set {name}={value:g}" for name, value in _TODAY.items())
    print(
        f"\nSaved the table, the model, the result and {picture}. The same by hand:\n"
        f"  cvxnn fit {table} --target {_TARGET} --inputs {' '.join(_INPUTS)} "
        f"--context {' '.join(_CONTEXT)} --out {saved}\n"
        f"  cvxnn solve {saved} {settings} --save {proof}\n"
        f"  cvxnn check {proof} {saved} --exact"
    )
    return 0
