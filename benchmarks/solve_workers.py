"""A batch of solves on one worker and on two: threads, and a Dask cluster on loopback."""

import argparse
import time

import numpy as np

import cvxnn
from benchmarks.loopback import dask_client
from benchmarks.solve_speed import trained_model


def timed(problem, contexts, **workers):
    """The median of three runs, after one that loads the kernels in each worker."""
    seconds = []
    for rows in (contexts[:1000], contexts, contexts, contexts):
        start = time.perf_counter()
        results = problem.minimize_batch(rows, progress=False, **workers)
        seconds.append(time.perf_counter() - start)
        assert set(results.statuses) == {"optimal"}
    return np.median(seconds[1:])


def on_dask(problem, contexts, count):
    with dask_client(count) as client:
        return timed(problem, contexts, executor=client)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["8:128x128x128", "32:64x64"], help="inputs:hidden")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--cache", help="a folder that keeps the trained models")
    arguments = parser.parse_args()
    contexts = np.random.default_rng(2).uniform(-1, 1, (arguments.rows, 3))
    for shape in arguments.shapes:
        problem = cvxnn.Problem(trained_model(shape, arguments.cache), (-1, 1), within_data=False)
        threads = [timed(problem, contexts, threads=count) for count in (1, 2)]
        dask = [on_dask(problem, contexts, count) for count in (1, 2)]
        for name, (one, two) in (("threads", threads), ("Dask", dask)):
            print(f"{shape}, {name}: {one:.2f} s on one, {two:.2f} s on two, {one / two:.2f}×", flush=True)


if __name__ == "__main__":
    main()
