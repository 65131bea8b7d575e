"""The figures for ReLU networks: python -m benchmarks.landscape [PART...] [--data DIR]."""

import argparse
import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import landscape_peers as peers
from benchmarks.loopback import dask_client
from cvxnn import landscape
from cvxnn.landscape.branch_bound.subtrees import ROOT, Explorer, Subtree
from cvxnn.landscape.problem import TrainingProblem
from tests.landscape.brute_force import brute_force, switched, teacher, tiny_problem

CHILLER = ["Building Load (RT)", "Cooling Water Temperature (C)", "Chiller Energy Consumption (kWh)"]
TARGETS = [(300, 2, 2), (30, 2, 3), (60, 3, 2), (200, 10, 1), (1000, 1, 2), (200, 1, 3)]
solve = partial(landscape.global_optimum, threads=1)


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def geometric(values):
    return float(np.exp(np.mean(np.log(values))))


def agreement(_):
    """The search and its certificate against brute force."""
    wrong, worst = [], 0.0
    for seed in range(500):
        X, y, neurons, bias, output_bias = tiny_problem(seed)
        result = solve(X, y, neurons, bias=bias, output_bias=output_bias, certificate=True)
        expected = brute_force(X, y, neurons, bias, output_bias)
        worst = max(worst, abs(result.value - expected) / max(expected, 1e-3))
        if not result.status == result.certificate.check().status == "optimal" or result.bound > expected:
            wrong.append(seed)
    print(f"500 tiny problems: unproven or bound too high {wrong}, largest relative difference {worst:.1e}")


def mixed_integer(options):
    """Time to proof. The peers are told the optimum to 1%. Running out counts as the limit."""
    ratios = []
    for shape in [(20, 1, 2), (30, 2, 2), (40, 3, 1), (15, 1, 3)]:
        for noise in (0.1, 0.5):
            times, stopped = np.zeros((5, 3)), np.zeros(2, int)
            for seed in range(5):
                X, y = teacher(*shape, noise, 100 + seed)
                result, times[seed, 0] = timed(solve, X, y, shape[2])
                assert result.status == "optimal"
                for k, peer in enumerate((peers.gurobi, peers.scip)):
                    value, times[seed, 1 + k], proven = peer(
                        X, y, shape[2], 1.01 * result.value, options.limit
                    )
                    stopped[k] += not proven
                    assert value >= result.bound
                    if proven and value > result.value * (1 + 1e-3):
                        print(f"  {peer.__name__} claims {value:.6g}, against {result.value:.6g}")
            ratios.extend(times[:, 1:].min(axis=1) / times[:, 0])
            means = [round(1e3 * geometric(column), 1) for column in times.T]
            print(
                shape,
                noise,
                "ms (cvxnn, Gurobi, SCIP)",
                means,
                "stopped",
                stopped,
                f"{geometric(ratios[-5:]):.0f}x",
            )
    print(f"Against the faster peer: {geometric(ratios):.0f}x in geometric mean, {min(ratios):.1f}x at least")


def targets(_):
    """Proofs at sizes beyond the peers, ten draws each."""
    for shape in TARGETS:
        runs = [
            timed(solve, *teacher(*shape, 0.1, 100 + seed), shape[2], time_limit=10) for seed in range(10)
        ]
        proven, times = sum(result.status == "optimal" for result, _ in runs), [each for _, each in runs]
        print(shape, f"proven {proven}/10, median {np.median(times):.3f} s, slowest {max(times):.2f} s")
    for seed in range(3):
        X, noise = np.split(np.random.default_rng(seed).normal(size=(200, 11)), [10], axis=1)
        y = np.maximum(X[:, 0] + 0.8 - 0.8 * seed, 0) + 0.1 * noise[:, 0]
        result, seconds = timed(solve, X, y, time_limit=10)
        print(
            f"weak neuron, bias {0.8 - 0.8 * seed:.1f}: gap {result.gap / result.value:.0%}, {seconds:.2f} s"
        )


def workers(_):
    """Two workers beside one, as threads and as Dask processes on loopback. The quicker of two runs."""
    problem = (*teacher(80, 4, 2, 0.3, 100), 2)

    def seconds(**options):
        runs = [timed(landscape.global_optimum, *problem, **options) for _ in range(2)]
        assert all(result.status == "optimal" and not result.notes for result, _ in runs)
        return min(each for _, each in runs)

    def on_cluster(count):
        with dask_client(count) as client:
            client.run(solve, [0, 1, 2], [-1, 2, 2])
            return seconds(executor=client)

    for label, measure in (("threads", lambda count: seconds(threads=count)), ("Dask", on_cluster)):
        one, two = measure(1), measure(2)
        print(f"{label}: one {one:.2f} s, two {two:.2f} s, {one / two:.2f}x")


def memory(options):
    """Peak memory after a short and a long search that cannot finish. Run this part by itself."""
    for seconds in (2, 10 * options.limit):
        result = solve(*teacher(300, 3, 4, 0.5, 100), 4, time_limit=seconds, certificate=True)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{seconds} s: {result.iterations:,} nodes, gap {result.gap / result.value:.0%}, {peak:.0f} MiB"
        )


def reductions(options):
    """Each reduction on 10,000 samples, beside Adam given the same time."""
    problems = {
        shape: (*teacher(*shape, 0.1, 100), shape[2], False) for shape in [(10_000, 2, 2), (10_000, 8, 1)]
    }
    if options.data:
        from cvxnn.tables import read_table

        table = read_table(Path(options.data, "chiller_singapore.csv"), CHILLER)
        problems["chiller"] = (table.values[:10_000, :-1], table.values[:10_000, -1], 2, True)
    for name, (X, y, neurons, output_bias) in problems.items():
        shared = {"output_bias": output_bias, "time_limit": 2 * options.limit}
        for method in ("ball", "hashing", "kmeans", "subsets"):
            result, seconds = timed(landscape.approximate_optimum, X, y, neurons, method=method, **shared)
            print(
                name, method, f"{seconds:.2f} s, loss {result.value:.6g}, gap {result.gap / result.value:.1%}"
            )
        landscape.gradient_descent(X, y, neurons, starts=1, steps=1)
        runs = landscape.gradient_descent(X, y, neurons, starts=8, steps=10**9, **shared)
        print(
            name,
            f"Adam {runs.seconds:.2f} s, best {runs.values.min():.6g}, median {np.median(runs.values):.6g}",
        )


def read_concrete(folder):
    table = np.loadtxt(Path(folder, "concrete.csv"), delimiter=",", skiprows=1, encoding="utf-8")
    return table[:, :-1], table[:, -1]


def tables(options):
    """How much of the best loss is proven on real tables and a simulated one, with an output bias."""
    from sklearn.datasets import load_diabetes, load_wine

    wine = load_wine().data
    problems = {"diabetes": load_diabetes(return_X_y=True), "wine": (wine[:, 1:9], wine[:, 0])}
    problems["modes"] = switched(1000, 2, 7, 100)[:2]
    if options.data:
        problems["concrete"] = read_concrete(options.data)
    for name, (X, y) in problems.items():
        result = solve(X, y, options.neurons, output_bias=True, time_limit=7.5 * options.limit)
        print(name, f"{result.status}, loss {result.value:.7g}, {result.bound / result.value:.1%} proven")


def growth(options):
    """The nodes that show a given bound: by the inputs for two neurons, and by the bound on concrete."""

    def nodes(problem, signs, goal):
        roots = [Subtree(positives, ROOT) for positives in signs]
        report, seconds = timed(Explorer(problem, 1e-7).run, roots, problem.total, goal, 10**15, False)
        return f"{report.nodes:,} nodes, {seconds:.2f} s"

    for inputs in range(2, 8):
        noise = np.random.default_rng(inputs).normal(size=(6 * inputs + 9, inputs + 1))
        problem = TrainingProblem(noise[:, 1:], noise[:, 0], 2, True, True)
        print(f"two neurons, {inputs} inputs:", nodes(problem, [1], 0.005 * problem.total))
    if options.data:
        X, y = read_concrete(options.data)
        problem, best = (
            TrainingProblem(X, y, 1, True, True),
            solve(X, y, output_bias=True, time_limit=1).value,
        )
        for share in (0.05, 0.1, 0.15, 0.2):
            print(f"concrete, {share:.0%}:", nodes(problem, [0, 1], share * best / problem.scale**2))


def decay(_):
    """Weight decay beside pyscnn, which samples its patterns."""
    landscape.weight_decay_optimum(*teacher(5, 2, 3, 0.1, 0), 0.1)
    peers.pyscnn(*teacher(5, 2, 3, 0.1, 0), 0.1, 5)
    for shape in [(50, 2), (200, 2), (50, 3)]:
        X, y = teacher(*shape, 3, 0.1, 100)
        result, seconds = timed(landscape.weight_decay_optimum, X, y, 0.1)
        print(
            shape, f"{result.status} {result.value:.6f}, gap {result.gap / result.value:.0e}, {seconds:.2f} s"
        )
        for patterns in (100, 1000):
            value, seconds = peers.pyscnn(X, y, 0.1, patterns)
            print(f"  pyscnn, {patterns}: {value:.6f} (+{value / result.value - 1:.1%}), {seconds:.2f} s")


def descent(_):
    """How often Adam reaches the proven optimum."""
    for shape in [(20, 1, 2), (30, 2, 2), (30, 2, 3)]:
        found = landscape.compare_descent(*teacher(*shape, 0.1, 100), shape[2], threads=1)
        assert found.runs.values.min() >= found.optimum.bound
        print(
            shape, f"optimum {found.optimum.value:.4g}", {k: round(v, 4) for k, v in found.to_dict().items()}
        )


def main():
    every = (memory, agreement, mixed_integer, targets, workers, tables, growth, reductions, decay, descent)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument(
        "--limit", type=float, default=2.0, help="seconds for a peer; other limits are multiples"
    )
    parser.add_argument("--data", help="a folder with chiller_singapore.csv and concrete.csv")
    parser.add_argument("--neurons", type=int, default=1, help="for the part on real tables")
    options = parser.parse_args()
    solve(*teacher(10, 2, 2, 0.1, 0), 2)
    for name in options.parts or parts:
        if parts[name] in (reductions, decay, descent):
            import torch

            torch.set_num_threads(1)
        with threadpool_limits(1):
            parts[name](options)


if __name__ == "__main__":
    main()
