"""A few samples that stand for many."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_choice, as_count
from cvxnn._core.limits import as_generator
from cvxnn._core.threads import without_warnings
from cvxnn.landscape.network import as_targets
from cvxnn.landscape.problem import Indices, Inputs, distinct_rows

REDUCTIONS = ("ball", "hashing", "kmeans", "subsets")
MAX_REPRESENTATIVES = 2000
_BALL_POOL = 1000


class Representatives(NamedTuple):
    """Mean inputs (size, inputs) and targets (size,) of groups of samples, and how many each stands for."""

    X: Array
    y: Array
    counts: Array


def reduce_samples(
    X: ArrayLike, y: ArrayLike, size: int, method: str = "kmeans", *, seed: int = 0
) -> Representatives:
    """At most `size` representatives. Distances are measured after whitening, so units do not matter.

    Args:
        method: "ball" takes the ball that covers most of the remaining samples, again and again.
            "hashing" groups by the buckets floor((v·x + b) / width) of random directions v. "kmeans"
            groups by k-means. Radius and width are the least that give `size` groups. "subsets" draws
            samples at random.
    """
    inputs, rng = Inputs(X, bias=True), as_generator(seed)
    y, size = as_targets(y, len(inputs.X)), as_count(size, "size", 1, MAX_REPRESENTATIVES)
    if as_choice(method, "method", REDUCTIONS) == "subsets":
        chosen = rng.permutation(len(y))[:size]
        return Representatives(inputs.X[chosen], y[chosen], np.full(len(chosen), len(y) / len(chosen)))
    groups = inputs.groups
    if len(inputs.rows) > size:
        grouping = {"ball": _densest_balls, "hashing": _buckets, "kmeans": _k_means}[method]
        groups = np.unique(grouping(inputs.rows[groups, :-1], size, rng), return_inverse=True)[1]
    counts = np.bincount(groups).astype(float)
    means = np.column_stack([np.bincount(groups, column) / counts for column in (*inputs.X.T, y)])
    return Representatives(means[:, :-1], means[:, -1], counts)


def _least_scale(points: Array, fits: Callable[[float], bool]) -> float:
    """Nearly the least length that `fits`, by bisection of its logarithm."""
    high = 4 * np.linalg.norm(points, axis=1).max()
    while not fits(high):
        high *= 2
    low = high * 1e-4
    for _ in range(9):
        middle = np.sqrt(low * high)
        low, high = (low, middle) if fits(middle) else (middle, high)
    return float(high)


def _densest_balls(points: Array, size: int, rng: np.random.Generator) -> Indices:
    from scipy.cluster.vq import vq
    from scipy.spatial.distance import cdist

    # Distances among all samples would grow with N², so the balls are placed on a random pool.
    pool = points[rng.permutation(len(points))[: max(_BALL_POOL, 2 * size)]]
    distances = cdist(pool, pool)

    def centres(radius: float) -> list[int]:
        near, left = distances <= radius, np.ones(len(pool), bool)
        covers, chosen = near.sum(axis=1), list[int]()
        while left.any() and len(chosen) <= size:
            chosen.append(int(covers.argmax()))
            taken = near[chosen[-1]] & left
            covers -= near[taken].sum(axis=0)
            left &= ~taken
        return chosen

    return vq(points, pool[centres(_least_scale(points, lambda radius: len(centres(radius)) <= size))])[0]


def _buckets(points: Array, size: int, rng: np.random.Generator) -> Indices:
    # Orthogonal directions, as two nearly parallel ones would leave another direction unseen.
    heights = points @ np.linalg.qr(rng.normal(size=(points.shape[1],) * 2))[0]
    shifts = rng.uniform(0.05, 0.95, points.shape[1])

    def groups(width: float) -> Indices:
        return distinct_rows(np.floor(heights / width + shifts))[1]

    return groups(_least_scale(points, lambda width: groups(width).max() < size))


def _k_means(points: Array, size: int, rng: np.random.Generator) -> Indices:
    from scipy.cluster.vq import kmeans2

    with without_warnings:  # a cluster may be empty
        return kmeans2(points, points[rng.permutation(len(points))[:size]], minit="matrix")[1]
