"""The time of a whole default step, on models fitted to 3,000 rows, beside IPOPT on the true equations."""

import argparse
import time
from pathlib import Path

import numpy as np

import cvxnn
from benchmarks import control_plants as plants
from benchmarks.control_identify import COMPARED, default_controller
from cvxnn import control


def run(plant, controller, clock, skip=3):
    """The task's cost, and the milliseconds of each step after the first few."""
    seconds = []

    def timed(view):
        start = clock()
        move = controller(view)
        seconds.append(clock() - start)
        return move

    return plant.cost(timed), 1e3 * np.array(seconds[skip:])


def fit(plant, name, seed, folder):
    """The default fit of 3,000 rows, kept in a folder if one is given."""
    path = folder and folder / f"{name}-{seed}.cvxnn"
    if path and path.exists():
        return cvxnn.load(path)
    dynamics = control.fit_dynamics(*plant.log(3000, seed))
    if path:
        dynamics.save(path)
    return dynamics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", default=[*COMPARED, "under_feedback"])
    parser.add_argument("--seed", type=int, default=5)
    parser.add_argument("--fits", type=Path, help="a folder that keeps the fitted dynamics")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a machine that is not idle")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    clock = time.thread_time if arguments.cpu else time.perf_counter
    for name in arguments.plants:
        plant = getattr(plants, name)()
        dynamics = fit(plant, name, arguments.seed, arguments.fits)
        run(plant, default_controller(plant, dynamics), clock)  # loads the kernels
        cost, ours = run(plant, default_controller(plant, dynamics), clock)
        median = np.median(ours)
        line = f"{name} ({dynamics.report.chosen}, {dynamics.n_states} states): cost {cost:.4g}, "
        line += f"{median:.3f} ms, at worst {ours.max() / median:.1f} times that"
        if not arguments.no_peer:
            best, theirs = run(plant, plants.oracle(plant), clock)
            line += f"; IPOPT: {best:.4g}, {np.median(theirs):.2f} ms, {np.median(theirs) / median:.1f}×"
        print(line, flush=True)


if __name__ == "__main__":
    main()
