"""Time per solve on trained networks, beside highspy and gurobipy, all on one thread.

python -m benchmarks.solve_speed [--shapes 2:64x64 8:128x128x128] [--cache DIR]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import cvxnn
from tests.reference.lp_peers import DirectLP, Gurobi, Highs

SHAPES = ["2:64x64", "2:200x200", "8:64x64", "8:128x128x128", "32:64x64", "128:128x128", "256:64x64"]
# cold: the first solve of a prepared problem. one-off: the same, with the preparation timed too.
MODES = ("cost", "context", "cold", "one-off")


def trained_model(shape, cache=None):
    """A plain fit to a simulated plant whose cost is a bowl that moves with three conditions."""
    inputs, hidden = shape.split(":")
    path = cache and Path(cache) / f"{inputs}-{hidden}.cvxnn"
    if path and path.exists():
        return cvxnn.load(path)
    d, rng = int(inputs), np.random.default_rng(0)
    X, C = rng.uniform(-1, 1, (8000, d)), rng.uniform(-1, 1, (8000, 3))
    moved = (X - 0.3 * C @ rng.normal(size=(3, d))) @ (np.eye(d) + rng.normal(size=(d, d)) * 0.4 / np.sqrt(d))
    y = ((moved**2).sum(axis=1) * (1 + 0.2 * C[:, 0]) + np.logaddexp(0, 2 * moved).sum(axis=1) / 4) / np.sqrt(
        d
    )
    widths = tuple(map(int, hidden.split("x")))
    model = cvxnn.fit(X, y + rng.normal(size=len(y)) * 0.02, context=C, hidden=widths, uncertainty=False)
    if path:
        model.save(path)
    return model


def instances(model, mode, count):
    """Independent prices, or conditions that drift as in a log."""
    rng = np.random.default_rng(1)
    prices = rng.normal(size=(count, model.n_inputs)) * 0.5 / np.sqrt(model.n_inputs)
    drift = 0.8 * np.sin(np.cumsum(rng.normal(size=(count, 3)) * 0.2, axis=0))
    return list(zip(drift * (mode != "cost"), prices * (mode != "context"), strict=True))


def measure(build, solve, cases, mode, seconds):
    """Mean ms per solve over the cases that fit in the time, and their values. The first only warms up."""
    state, times, values = build(), [], []
    for k, case in enumerate(cases):
        state = build() if mode == "cold" else state
        start = time.perf_counter()
        values.append(solve(build() if mode == "one-off" else state, case, k))
        times.append(time.perf_counter() - start)
        if k >= 2 and sum(times[1:]) > seconds:
            break
    return 1000 * np.mean(times[1:]), np.array(values)


def compare(model, mode, seconds):
    box = np.full(model.n_inputs, -1.0), np.full(model.n_inputs, 1.0)
    cases, routes = instances(model, mode, 200), []

    def solve(problem, case, _):
        result = problem.minimize(context=case[0], linear_cost=case[1])
        assert result.status == "optimal", result
        routes.append(result.solver)
        return result.value

    row = {"auto": measure(lambda: cvxnn.Problem(model, box, within_data=False), solve, cases, mode, seconds)}
    route = "/".join(sorted(set(routes)))
    lp = DirectLP(model, *box)
    data = [lp.data(*case) for case in cases]
    for name, peer in (("highspy", Highs), ("gurobipy", Gurobi)):
        row[name] = measure(
            lambda peer=peer: peer(lp),
            lambda state, case, k: state.solve(case, mode != "cost" or k == 0),
            data,
            mode,
            seconds,
        )
    for _, values in row.values():
        shared = min(len(values), len(row["auto"][1]))
        assert np.allclose(values[:shared], row["auto"][1][:shared], rtol=0, atol=1e-5), (
            "the solvers disagree"
        )
    return route, {name: ms for name, (ms, _) in row.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="inputs:hidden widths")
    parser.add_argument("--cache", help="a folder that keeps the trained models")
    parser.add_argument("--seconds", type=float, default=0.4, help="time for each entry")
    arguments = parser.parse_args()
    models = {shape: trained_model(shape, arguments.cache) for shape in arguments.shapes}
    print("| Inputs | Hidden | Change | Route | auto | highspy | gurobipy | Speed-up |\n" + "|---" * 8 + "|")
    with threadpool_limits(1):
        for shape, model in models.items():
            for mode in MODES:
                route, ms = compare(model, mode, arguments.seconds)
                cells = [f"{ms[name]:.3g}" for name in ("auto", "highspy", "gurobipy")]
                speed_up = min(ms["highspy"], ms["gurobipy"]) / ms["auto"]
                print(
                    "|",
                    " | ".join([*shape.split(":"), mode, route, *cells, f"{speed_up:.1f}×"]),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    main()
