"""Closed-loop cost of default fits beside an oracle and tuned PI loops; refusals; and the time of a fit."""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks import control_plants as plants
from cvxnn import InputError, control

COMPARED = ("reactor", "neutralisation", "column", "heat_pump", "dead_time", "pendulum")
LOADS = {"column": ((0.05, 0), (0.1, 0.1), (0, -0.2)), "level": (0.05, 0.2, 0.5)}


def default_controller(plant, dynamics, **options):
    task = plant.task
    band = {"soft_limits": task.band, "violation_cost": task.violation} if task.violation else {}
    mpc = control.MPC(
        dynamics,
        task.horizon,
        plant.bounds,
        tracking_weight=task.tracking,
        move_weight=task.moves,
        **band | options,
    )
    tracked = np.flatnonzero(np.ones(len(plant.noise)) * task.tracking)

    def controller(view):
        seen, weather = {"measured": view.outputs[-1]}, view.weather if view.weather.size else None
        if len(view.inputs) == plants.WARM_UP:
            seen = {"past_inputs": np.array(view.inputs), "past_outputs": np.array(view.outputs)}
            seen["past_disturbances"] = None if weather is None else view.past_weather
        targets = {dynamics.output_names[o]: view.set_points[:, o] for o in tracked} or None
        plan = mpc.step(
            None, weather, view.prices, previous_input=view.inputs[-1], set_points=targets, **seen
        )
        return view.inputs[-1] if plan.point is None else plan.x[0]

    return controller


def tuned_pi(plant, first, early=0):
    """The cost of one PI loop for each output, tuned on the very run from the `first` gains and
    reset rates."""

    def cost(logs):
        (gains, resets), integral = np.exp(logs).reshape(2, -1) * first, np.zeros(len(plant.idle))

        def controller(view):
            misses = view.set_points[early] - view.outputs[-1]
            integral[:] = np.clip(integral + resets * misses, *plant.bounds)
            return integral + gains * misses

        return plant.cost(controller)

    start = np.zeros(np.size(first))
    options = {"initial_simplex": np.vstack((start, 0.7 * np.eye(len(start)))), "maxfev": 30 * len(start)}
    return minimize(cost, start, method="Nelder-Mead", options=options).fun


def costs(arguments, baseline):
    for name in arguments.plants:
        plant = getattr(plants, name)()
        best = baseline(f"oracle {name}", lambda plant=plant: plant.cost(plants.oracle(plant)))
        for rows in arguments.rows:
            fits = [control.fit_dynamics(*plant.log(rows, seed)) for seed in arguments.seeds]
            excesses = [
                f"{plant.cost(default_controller(plant, one)) / best - 1:+.1%} {one.report.chosen}"
                for one in fits
            ]
            print(f"{name}, {rows} rows: oracle {best:.3g}; {', '.join(excesses)}", flush=True)


def feedback(arguments, baseline):
    plant = plants.under_feedback()
    best, pi = (
        baseline("oracle feedback", lambda: plant.cost(plants.oracle(plant))),
        baseline(
            "PI with preview", lambda: min(tuned_pi(plant, [[0.8], [0.08]], early) for early in range(7))
        ),
    )
    for rows in arguments.rows:
        fits = [control.fit_dynamics(*plant.log(rows, seed)) for seed in arguments.seeds]
        ours = ", ".join(f"{plant.cost(default_controller(plant, one)):.2f}" for one in fits)
        print(f"under PI control, {rows} rows: {ours}; tuned PI {pi:.2f}; oracle {best:.2f}", flush=True)
        for moves, noise in product((0, 0.5), (0, 0.1, 0.5)):
            seeds = range(600, 600 + arguments.logs)
            fitted = list(
                filter(None, (_fitted(plants.under_feedback(moves), rows, seed, noise) for seed in seeds))
            )
            covered = sum(
                (abs(one.gains - 2) <= 2 * one.gain_errors).item()
                for one in (fit.response() for fit in fitted)
            )
            spent = np.sort([plant.cost(default_controller(plant, one)) for one in fitted])
            print(
                f"  set point within ±{moves}, meter noise {noise}: {len(seeds) - len(fitted)} of "
                f"{len(seeds)} "
                f"refused; {covered} hold the true gain within 2 s.e.; costs {spent.round(2).tolist()}",
                flush=True,
            )


def _fitted(plant, rows, seed, noise):
    """With the input read by a meter, whose noise is that share of its spread. None if the log is refused."""
    inputs, outputs, _ = plant.log(rows, seed)
    inputs += noise * inputs.std() * np.random.default_rng([seed, 1]).normal(size=inputs.shape)
    try:
        return control.fit_dynamics(inputs, outputs, form="linear")
    except InputError:
        return None


def loads(arguments, baseline):
    for name, first in (("column", [[0.2, -0.05], [0.02, -0.005]]), ("level", [[1.5], [0.1]])):
        plant = getattr(plants, name)()
        fits = [control.fit_dynamics(*plant.log(3000, seed)) for seed in arguments.seeds]
        for load in LOADS[name]:
            loaded = plant.under_load(load)
            pi = baseline(f"PI {name} {load}", lambda loaded=loaded, first=first: tuned_pi(loaded, first))
            ratios = ", ".join(f"{loaded.cost(default_controller(loaded, one)) / pi:.2f}" for one in fits)
            print(f"{name}, load {load}: {ratios} times the tuned PI loop's {pi:.3g}", flush=True)


def speed(arguments, baseline):
    control.fit_dynamics(*plants.level().log(200, 0))  # loads the kernels
    for name in ("reactor", "column", "pendulum"):
        log = getattr(plants, name)().log(7500, arguments.seeds[0])
        wall, cpu = time.perf_counter(), time.process_time()
        chosen = control.fit_dynamics(*log).report.chosen
        print(
            f"{name}, 7,500 rows: {time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of "
            f"CPU), {chosen}"
        )


def main():
    parts = {part.__name__: part for part in (costs, feedback, loads, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--plants", nargs="+", choices=(*COMPARED, "level"), default=COMPARED)
    parser.add_argument("--seeds", nargs="+", type=int, default=[30, 31, 32])
    parser.add_argument("--rows", nargs="+", type=int, default=[500, 3000])
    parser.add_argument(
        "--logs", type=int, default=20, help="how many further logs of each kind under feedback"
    )
    parser.add_argument(
        "--cache", type=Path, help="a JSON file that keeps the costs of the oracles and PI loops"
    )
    arguments = parser.parse_args()
    known = json.loads(arguments.cache.read_text()) if arguments.cache and arguments.cache.exists() else {}

    def baseline(label, measure):
        if label not in known:
            known[label] = measure()
            if arguments.cache:
                arguments.cache.write_text(json.dumps(known, indent=1))
        return known[label]

    for name in arguments.parts:
        parts[name](arguments, baseline)


if __name__ == "__main__":
    main()
