"""How soon does the global search prove an optimum, beside MILP solvers on one thread?

python -m benchmarks.global_speed staging [--machines 3 5 8 12]
python -m benchmarks.global_speed networks [--inputs 2 4 6] [--shapes 32x2 64x2 32x3] [--seconds 20]
[--no-peers]

Times are of the processor. Ours include the check; all ask for a gap of 1e-5.
"""

import argparse
import time
import warnings

import numpy as np

import cvxnn

GAP, LEAST_LOAD = 1e-5, 0.25


def timed(call, *arguments, **options):
    start = time.process_time()
    found = call(*arguments, **options)
    return found, time.process_time() - start


def gurobi_model(seconds):
    import gurobipy

    return gurobipy.Model(
        env=gurobipy.Env(params={"OutputFlag": 0, "Threads": 1, "MIPGap": GAP, "TimeLimit": seconds})
    )


def machine(rng, k, size, width=24):
    """A random convex curve of power against load, with an idle draw."""
    slopes = rng.normal(size=(width, 1))
    return cvxnn.ConvexModel.from_weights(
        [slopes / size, 0.3 * rng.normal(size=(width, 1)) / size, [[rng.uniform(0.35, 0.5)]]],
        [abs(rng.normal(size=(width, width))) / width, abs(rng.normal(size=(1, width))) * size / (2 * width)],
        [-slopes[:, 0] * rng.random(width), rng.normal(-0.1, 0.2, width), [size * rng.uniform(0.08, 0.15)]],
        input_names=[f"q{k}"],
        output_names=[f"kw{k}"],
    )


def perspective(models, sizes):
    """Gurobi's model, built once, and its row for the demand."""
    milp, total = gurobi_model(60), 0
    loads, running = milp.addMVar(len(sizes)), milp.addMVar(len(sizes), vtype="B")
    milp.addConstr(loads <= sizes * running)
    milp.addConstr(loads >= LEAST_LOAD * sizes * running)
    for k, model in enumerate(models):
        units = None
        for layer, (A, b) in enumerate(zip(model.input_weights, model.biases, strict=True)):
            sums = (
                A[:, 0] * loads[k]
                + b * running[k]
                + (model.hidden_weights[layer - 1] @ units if layer else 0)
            )
            if layer < len(model.hidden):
                units = milp.addMVar(len(b))
                milp.addConstr(units >= sums)
        total += sums.sum()
    milp.setObjective(total)
    return milp, milp.addConstr(loads.sum() >= 0)


def plant_room(models, sizes):
    loads = [model.input_names[0] for model in models]
    return cvxnn.Problem(
        models,
        (LEAST_LOAD * sizes, sizes),
        objective={model.output_names[0]: 1 for model in models},
        limits=[cvxnn.Limit(dict.fromkeys(loads, 1), at_least="demand")],
        switchable=loads,
    )


def staging(arguments):
    print("| Machines | cvxnn, ms | Building, ms | Gurobi, ms | Ratio |\n|---|---|---|---|---|")
    for count in arguments.machines:
        ours, theirs, once = [], [], []
        for seed in range(arguments.seed, arguments.seed + 3):
            rng = np.random.default_rng([seed, count])
            sizes = rng.uniform(400, 1200, count)
            models = [machine(rng, k, size) for k, size in enumerate(sizes)]
            problem, (milp, row) = plant_room(models, sizes), perspective(models, sizes)
            problem.minimize([sizes.sum() / 2], threads=1)
            once.append(timed(plant_room, models, sizes)[1])
            for demand in rng.uniform(0.15, 0.9, 12) * sizes.sum():
                result, seconds = timed(problem.minimize, [demand], threads=1)
                row.RHS = demand
                ours.append(seconds)
                theirs.append(timed(milp.optimize)[1])
                assert result.status == "optimal" and abs(result.value - milp.ObjVal) <= 2 * GAP * milp.ObjVal
        figures = (
            1e3 * np.mean(ours),
            1e3 * np.mean(once),
            1e3 * np.mean(theirs),
            np.mean(theirs) / np.mean(ours),
        )
        print(f"| {count} |", *(f"{figure:.3g} |" for figure in figures))


def trained(inputs, hidden, seed):
    """A scikit-learn network of a bowl with ripples, which has several local minima."""
    from sklearn.neural_network import MLPRegressor

    rng = np.random.default_rng([seed, inputs])
    X, waves = rng.uniform(-1, 1, (1500, inputs)), rng.normal(size=(inputs, 8)) * 2.5 / np.sqrt(inputs)
    y = np.sin(X @ waves + rng.normal(size=8)).sum(axis=1) + ((X - rng.uniform(-0.4, 0.4, inputs)) ** 2).sum(
        axis=1
    )
    with warnings.catch_warnings(action="ignore"):
        return MLPRegressor(hidden_layer_sizes=hidden, learning_rate_init=3e-3, random_state=seed).fit(
            X, (y - y.mean()) / y.std()
        )


def with_cvxnn(network, seconds):
    return cvxnn.minimize(cvxnn.import_network(network), (-1, 1), time_limit=seconds, threads=1)


def with_gurobi(network, seconds):
    from gurobi_ml import add_predictor_constr

    milp = gurobi_model(seconds)
    x = milp.addMVar((1, network.n_features_in_), lb=-1, ub=1)
    milp.setObjective(add_predictor_constr(milp, network, x).output.sum())
    spent = timed(milp.optimize)[1]
    return (milp.ObjVal, spent) if milp.Status == 2 else (None, np.inf)


def with_scip(network, seconds):
    """The big-M program with interval bounds, as OMLT writes it."""
    from pyscipopt import Model, quicksum

    milp = Model()
    milp.hideOutput()
    milp.setParams({"limits/time": seconds, "limits/gap": GAP})
    units, (low, high) = (
        [milp.addVar(lb=-1, ub=1) for _ in network.coefs_[0]],
        np.outer([-1, 1], np.ones(network.n_features_in_)),
    )
    for W, b in zip(network.coefs_, network.intercepts_, strict=True):
        sums = [
            quicksum(w * unit for w, unit in zip(column, units, strict=True)) + bias
            for column, bias in zip(W.T, b, strict=True)
        ]
        if W is network.coefs_[-1]:
            break
        middle, radius = (low + high) / 2 @ W + b, (high - low) / 2 @ abs(W)
        low, high = np.maximum(middle - radius, 0), np.maximum(middle + radius, 0)
        units = [milp.addVar(lb=least, ub=most) for least, most in zip(low, high, strict=True)]
        for z, p, least, most in zip(units, sums, middle - radius, high, strict=True):
            on = milp.addVar(vtype="B")
            milp.addConss([z >= p, z <= p - min(least, 0) * (1 - on), z <= most * on])
    milp.setObjective(sums[0])
    spent = timed(milp.optimize)[1]
    return (milp.getObjVal(), spent) if milp.getStatus() in ("optimal", "gaplimit") else (None, np.inf)


def networks(arguments):
    """A peer that is stopped counts as having taken the time limit, so ratios with > are too low."""
    print(
        "| Units | Inputs | cvxnn, s | Branches | Gurobi, s | SCIP, s | Ratio "
        "|\n|---|---|---|---|---|---|---|"
    )
    with_cvxnn(trained(1, (2,), 0), 60)  # imports, and loads the kernels
    ratios, seconds = [], arguments.seconds
    for shape in arguments.shapes:
        width, depth = map(int, shape.split("x"))
        for inputs in arguments.inputs:
            network = trained(inputs, (width,) * depth, arguments.seed)
            result, ours = timed(with_cvxnn, network, seconds)
            times = [np.inf, np.inf]
            for k, peer in enumerate(() if arguments.no_peers else (with_gurobi, with_scip)):
                value, times[k] = peer(network, min(seconds, *times))  # only the faster one counts
                assert value is None or result.bound - 1e-4 <= value <= result.value + 1e-4
            proven, fastest = result.status == "optimal", min(times)
            ratio = min(fastest, seconds) / (ours if proven else seconds)
            ratios += [ratio] * (proven or fastest < np.inf)
            cells = (
                f"{ours:.2g}" if proven else f"gap {result.value - result.bound:.2g}",
                f"{result.iterations:,}",
                *(f"{own:.2g}" if own < np.inf else f">{min(fastest, seconds):.2g}" for own in times),
                (">" * (fastest == np.inf) + f"{ratio:.3g}") if proven else "",
            )
            print(f"| {shape} | {inputs} |", *(f"{cell} |" for cell in cells), flush=True)
    if ratios:
        print(f"Geometric mean where anyone finished: {np.exp(np.log(ratios).mean()):.3g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("staging", "networks"))
    parser.add_argument("--machines", type=int, nargs="+", default=[3, 5, 8, 12])
    parser.add_argument("--inputs", type=int, nargs="+", default=[2, 4, 6])
    parser.add_argument("--shapes", nargs="+", default=["32x2", "64x2", "32x3"])
    parser.add_argument("--seconds", type=float, default=20.0)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    (staging if arguments.part == "staging" else networks)(arguments)


if __name__ == "__main__":
    main()
