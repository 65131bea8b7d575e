"""Free-run error of `fit_dynamics` on three real logs, beside the best ARX model of each."""

import argparse
import time
from pathlib import Path

import numpy as np

from cvxnn import control
from cvxnn.tables import read_table


def tasks(folder):
    """Name, the best ARX error, then `[inputs, outputs, disturbances]` to fit, as history, and to
    simulate."""

    def columns(file, *groups):
        table = read_table(Path(folder) / file, [name for group in groups for name in group])
        return [table.take(group) for group in groups]

    def cut(parts, rows):
        return [part[:rows] for part in parts], [part[rows:] for part in parts]

    tanks = columns("cascaded_tanks.csv", ["uEst"], ["yEst"], ["uVal"], ["yVal"])
    yield "tanks", 0.60, tanks[:2], *cut(tanks[2:], 50)
    early, late = cut(columns("armadillo_house.csv", ["P_hea"], ["T_int"], ["T_ext", "I_sol"]), 163)
    yield "house", 0.82, early, early, late
    names = [
        [f"{kind} {k} ({unit})" for k in (1, 2)] for kind, unit in (("Heater", "%"), ("Temperature", "degC"))
    ]
    early, late = cut(columns("tclab_mimo.txt", *names), 420)
    yield "TCLab", 2.29, early, early, late


def free_run_error(dynamics, past, future):
    history = dict(zip(("past_inputs", "past_outputs", "past_disturbances"), past, strict=False))
    return np.sqrt(np.mean((dynamics.simulate(future[0], *future[2:], **history) - future[1]) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name, arx, log, past, future in tasks(arguments.data):
        for seed in range(arguments.seeds):
            started = time.perf_counter()
            dynamics = control.fit_dynamics(*log, seed=seed)
            seconds, error = time.perf_counter() - started, free_run_error(dynamics, past, future)
            print(
                f"{name}, seed {seed}: {error:.3f} ({error / arx - 1:+.0%} on ARX), our linear model "
                f"{free_run_error(dynamics.linear or dynamics, past, future):.3f}; {dynamics.report.chosen}, "
                f"{list(dynamics.curvature.values())}, {dynamics.n_states} states; {seconds:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
