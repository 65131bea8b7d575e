"""Soft clustering beside scikit-learn, fuzzy-c-means and NumPy: python -m benchmarks.cluster [PART...]."""

import argparse
import csv
import tracemalloc
import warnings
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from cvxnn import cluster

N, D, Z = 200_000, 16, 32


def timed(job):
    began = perf_counter()
    result = job()
    return perf_counter() - began, result


def noise(n=N):
    return np.random.default_rng(0).normal(size=(n, D))


def blobs(spread, n=N, dim=D, centers=Z):
    return make_blobs(n, dim, centers=centers, cluster_std=spread, random_state=0)[0]


def per_iteration(make, X, iterations=20, repeats=5):
    """Milliseconds, from the difference of a long fit and a short one, so that set-up cancels."""
    sleep(0.3)  # until the last job's threads have stopped spinning
    (short, a), (long, b) = (
        min((timed(lambda k=k: make(k).fit(X)) for _ in range(repeats)), key=lambda pair: pair[0])
        for k in (1, 1 + iterations)
    )
    return 1e3 * (long - short) / (b.n_iter_ - a.n_iter_ if b else iterations)


def ours(start, gamma, threads):
    return lambda k: cluster.SoftKMeans(Z, gamma=gamma, init=start, max_iter=k, tol=0, threads=threads)


def numpy_step(X, norms, centers, gamma):
    v = (2 * X @ centers.T - norms - (centers**2).sum(axis=1)) / (2 * gamma)
    levels = (np.sort(v, axis=1)[:, ::-1].cumsum(axis=1) - 1) / np.arange(1, len(centers) + 1)
    S = np.maximum(v - levels.max(axis=1, keepdims=True), 0)
    return S.T @ X / S.sum(axis=0)[:, None]


def iteration(arguments):
    from fcmeans import FCM

    threads = arguments.threads
    for name, X in ("noise", noise()), ("blobs", blobs(4.0)), ("noise, float32", noise().astype(np.float32)):
        start, norms = X[:Z], (X**2).sum(axis=1, keepdims=True)
        default = cluster.SoftKMeans(Z, search=0, max_iter=1).fit(X).gamma_
        peers = {
            "Lloyd": per_iteration(lambda k, start=start: KMeans(Z, init=start, max_iter=k, tol=0), X),
            "fuzzy": per_iteration(lambda k: FCM(n_clusters=Z, max_iter=k, error=1e-9), X, 2, 2),
            "NumPy": 1e3 * min(timed(lambda: numpy_step(X, norms, start, default))[0] for _ in range(2)),  # noqa: B023
        }
        print(f"{name}, {threads} thread(s), ms:", *(f"{peer} {ms:.1f}" for peer, ms in peers.items()))
        for gamma in 0.0, default, 5 * default:
            ms = per_iteration(ours(start, gamma, threads), X)
            ratios = (f"{peer} {other / ms:.2f}×" for peer, other in peers.items())
            print(f"  γ={gamma:<8.3g}{ms:5.1f} ms; speed against", *ratios)


def equal_time(arguments):
    """A default k-means fit against the best of scikit-learn's restarts, the last of which may overrun."""
    cases = {
        "Iris": (load_iris().data, 10),
        "digits": (load_digits().data, 20),
        "blobs 20,000×2": (blobs(0.25, 20_000, 2, 100), 100),
        "blobs 200,000×16": (blobs(4.0), Z),
        "noise 200,000×16": (noise(), Z),
    }
    for name, (X, clusters) in cases.items():
        rows = []
        for seed in range(3):
            model = cluster.SoftKMeans(clusters, gamma=0.0, random_state=seed, threads=arguments.threads)
            seconds, _ = timed(lambda model=model, X=X: model.fit(X))
            began, found, state = perf_counter(), [], np.random.RandomState(seed)
            while perf_counter() - began < seconds:
                found.append(KMeans(clusters, random_state=state).fit(X).inertia_)
            rows.append((seconds, perf_counter() - began, len(found), min(found) / model.objective_ - 1))
        mine, theirs, restarts, excess = np.mean(rows, axis=0)
        print(f"{name}, Z={clusters}: {mine:.3f} s; {restarts:.1f} restarts in {theirs:.3f} s: {excess:+.3%}")


def scale(arguments):
    for n in N, 10 * N:
        X = noise(n)
        ms = per_iteration(ours(X[:Z], 0.7, arguments.threads), X, 10, 2)
        tracemalloc.start()
        cluster.SoftKMeans(Z, max_iter=3, random_state=0, threads=arguments.threads).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"N={n:,}: {ms:.1f} ms an iteration; peak {peak / 1e6:.1f} MB beside {X.nbytes / 1e6:.1f} MB")


def optima(arguments):
    if arguments.data is None:
        print("Give --data a folder with ruspini.txt and kmeans_optima.csv.")
        return
    X = np.loadtxt(arguments.data / "ruspini.txt", skiprows=1)
    for row in csv.DictReader((arguments.data / "kmeans_optima.csv").read_text().splitlines()):
        k, optimum = int(row["k"]), float(row["objective"])
        fits = [
            timed(lambda s=s, k=k: cluster.SoftKMeans(k, gamma=0, random_state=s).fit(X)) for s in range(10)
        ]
        hits = sum(abs(model.objective_ / optimum - 1) <= 1e-9 for _, model in fits)
        seconds, result = timed(lambda fits=fits: cluster.lower_bound(fits[0][1], X))
        print(
            f"k={k}: {hits} of 10 in {1e3 * np.median([s for s, _ in fits]):.0f} ms each; "
            f"bound {result.bound / optimum - 1:+.1e} ({result.status}) in {seconds:.1f} s"
        )


def methods(arguments):
    print(cluster.compare(load_iris().data, 3, 1.0, random_state=0, threads=arguments.threads))


def main():
    parts = {part.__name__: part for part in (iteration, equal_time, scale, optima, methods)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    cluster.SoftKMeans(3, gamma=0.0).fit(load_iris().data)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(arguments.threads):
        for name in arguments.parts or parts:
            parts[name](arguments)


if __name__ == "__main__":
    main()
