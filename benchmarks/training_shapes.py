"""Fits of simulated plants that are not convex, judged by what their proven optima cost on the truth.

python -m benchmarks.training_shapes free     # test functions, beside scikit-learn's MLP
python -m benchmarks.training_shapes plant    # one model of three machines that may be off
"""

import argparse
import time
import warnings

import numpy as np
from scipy.optimize import differential_evolution
from sklearn.neural_network import MLPRegressor

import cvxnn


def branin(X):
    a, b = 7.5 * X[:, 0] + 2.5, 7.5 * X[:, 1] + 7.5
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + (10 - 1.25 / np.pi) * np.cos(a) + 10


def hartmann(X):
    rates = np.array([[3, 10, 30], [0.1, 10, 35]] * 2)
    centers = 1e-4 * np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
    return -np.exp(-(rates * ((X[:, None] + 1) / 2 - centers) ** 2).sum(axis=2)) @ [1, 1.2, 3, 3.2]


def ripples(X):
    return (np.sin(3 * X + np.arange(X.shape[1])) + X**2).sum(axis=1) + X[:, 0] * X[:, -1]


FUNCTIONS = {"Branin": (branin, 2), "Hartmann": (hartmann, 3), "Ripples": (ripples, 6)}


def timed(call, *arguments, **keywords):
    began = time.process_time()
    return call(*arguments, **keywords), time.process_time() - began


def by_scikit_learn(X, y, seed):
    with warnings.catch_warnings(action="ignore"):
        network = MLPRegressor(
            hidden_layer_sizes=(32, 32),
            learning_rate_init=0.01,
            max_iter=500,
            tol=1e-6,
            n_iter_no_change=30,
            random_state=seed,
        )
        return cvxnn.import_network(network.fit(X, y))


def free(seed):
    """2,000 rows with noise of 3% of the truth's standard deviation, in which all errors are given."""
    for name, (function, inputs) in FUNCTIONS.items():
        random = np.random.default_rng(seed)
        X, fresh = random.uniform(-1, 1, (2, 2000, inputs))
        center, spread = function(fresh).mean(), function(fresh).std()
        y = (function(X) - center) / spread + random.normal(0, 0.03, len(X))
        search = {"vectorized": True, "updating": "deferred", "seed": 0, "tol": 1e-8}
        least = differential_evolution(
            lambda X, f=function: f(X.T), [(-1, 1)] * inputs, polish=False, **search
        ).fun
        for label, (model, seconds) in {
            "cvxnn": timed(cvxnn.fit, X, y, curvature="free", seed=seed),
            "scikit-learn": timed(by_scikit_learn, X, y, seed),
        }.items():
            cvxnn.minimize(model, (0, 0.01))  # loads the kernels
            result, proof = timed(cvxnn.Problem(model, (-1, 1), time_limit=10).minimize, threads=1)
            error = np.sqrt(np.mean((model.predict(fresh) - (function(fresh) - center) / spread) ** 2))
            print(
                f"{name}, seed {seed}, {label}: RMSE {error:.3f}, excess "
                f"{(function(result.x[None])[0] - least) / spread:.4f}; "
                f"fit {seconds:.1f} s, {result.status} in {proof:.3f} s"
            )


SIZES, LEAST = np.array([900.0, 500, 300]), 0.3


def power(loads, air):
    share = loads / SIZES
    running = (
        SIZES * 0.55 * (0.18 + (0.2 + 0.01 * (air - 27)) * share + 0.6 * share**3) * (1 + 0.015 * (air - 27))
    )
    return np.where(loads > 0, running, 0).sum(axis=-1)


def least_power(demand, air):
    """Over a grid of two machines' loads, with each in turn taking the rest."""
    shares = np.stack(np.meshgrid(*[np.r_[0, np.linspace(LEAST, 1, 200)]] * 2), axis=-1).reshape(-1, 2)
    least = np.inf
    for k, size in enumerate(SIZES):
        others = shares * np.delete(SIZES, k)
        rest = demand - others.sum(axis=1)
        loads = np.insert(others, k, np.where(rest > 0, np.maximum(rest, LEAST * size), 0), axis=1)
        least = power(loads[rest <= size], air).min(initial=least)
    return least


def plant(seed):
    """2,000 rows with 1% noise on the power, then 30 demands."""
    random = np.random.default_rng(seed)
    loads, fresh = random.uniform(LEAST, 1, (2, 2000, 3)) * SIZES * (random.random((2, 2000, 3)) < 0.6)
    air = random.uniform(20, 34, (2000, 1))
    measured = power(loads, air) * random.normal(1, 0.01, len(loads))
    cases = np.c_[random.uniform(21, 33, 30), random.uniform(150, 1500, 30)]
    least = np.array([least_power(demand, outside) for outside, demand in cases])
    for continuous in (False, True):
        model, seconds = timed(cvxnn.fit, loads, measured, air, continuous=continuous, seed=seed)
        problem = cvxnn.Problem(
            model, limits=cvxnn.Limit(dict.fromkeys(model.input_names, 1), at_least="demand")
        )
        problem.minimize(cases[0])
        results, proof = timed(problem.minimize_batch, cases, threads=1)
        error = np.sqrt(np.mean((model.predict(fresh, air) - power(fresh, air)) ** 2))
        excess = power(results.points, cases[:, :1]) / least - 1
        low = ((results.points > 1e-6) & (results.points < LEAST * SIZES)).any(axis=1).sum()
        print(
            f"seed {seed}, continuous={continuous}: RMSE {error:.2f} of a mean {measured.mean():.0f}; excess "
            f"{excess.mean():.2%}, at worst {excess.max():.2%}; {low} under a minimum load; fit "
            f"{seconds:.1f} s, "
            f"{sum(result.status == 'optimal' for result in results)} optimal in "
            f"{1000 * proof / len(cases):.1f} ms each"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["free", "plant"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    args = parser.parse_args()
    for seed in args.seeds:
        {"free": free, "plant": plant}[args.part](seed)


if __name__ == "__main__":
    main()
