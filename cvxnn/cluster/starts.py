"""Where a fit begins: a small weighted stand-in for the data, and k-means++ centres."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from cvxnn._core.arrays import Array
from cvxnn.cluster.points import Points

SEARCH_WORK = 4e9  # about half a second
SEARCH_SWEEPS = 150


def merge_duplicates(points: Points) -> Points:
    """The distinct rows that have weight, in an order that does not depend on the given order or scale.

    The objective is the same, and so repeating a row and raising its weight lead to the same fit.
    """
    X = points.X
    weights = points.all_weights()
    direction = np.cos(np.arange(1, X.shape[1] + 1))
    keys = np.concatenate([(points.rows(block) * direction).sum(axis=1) for block in points.blocks])
    order = np.argsort(keys)
    order = order[weights[order] > 0]
    new = np.ones(len(order), bool)
    tied = np.flatnonzero(np.diff(keys[order]) == 0)
    new[tied + 1] = (X[order[tied]] != X[order[tied + 1]]).any(axis=1)
    firsts = np.flatnonzero(new)
    return Points(X[order[firsts]], np.add.reduceat(weights[order], firsts), points.clusters)


def sample(points: Points, size: int, rng: np.random.Generator) -> Points:
    """About `size` rows, weighted so that their objective estimates that of all the rows.

    Half of the draws go by weight and half by distance from a few rough centres, so that a small far cluster
    is not missed.
    """
    rough = points.rows(rng.integers(len(points), size=8))
    seed = int(rng.integers(2**63))
    distortion = points.sweep(rough, 0.0).distortion

    def draw(block: slice) -> tuple[NDArray[np.intp], Array]:
        chance = points.costs(block, rough)
        weights = np.ones(len(chance)) if points.weights is None else points.weights[block]
        chance *= size / 2 / (distortion or 1.0)
        chance += weights * (size / 2 / points.mass)
        kept = np.flatnonzero(np.random.default_rng([seed, block.start]).random(len(chance)) < chance)
        return block.start + kept, weights[kept] / np.minimum(chance[kept], 1.0)

    rows, weights = map(np.concatenate, zip(*points.map_blocks(draw), strict=True))
    return Points(points.X[rows], weights, points.clusters)


def pick(chances: Array, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """`count` indices, drawn in proportion to `chances`."""
    running = chances.cumsum()
    return running.searchsorted(running[-1] * (1.0 - rng.random(count)))


def kmeans_plus_plus(points: Points, rng: np.random.Generator) -> Array:
    """Greedy k-means++: each centre is the best of a few rows drawn by squared distance from the others."""
    X = np.asarray(points.X, np.float64)
    weights = points.all_weights()
    tries = 2 + int(math.log(points.clusters))
    nearest = np.full(len(X), np.inf)
    chosen: list[int] = []
    for _ in range(points.clusters):
        chances = weights * nearest if chosen else weights
        rows = pick(chances if chances.any() else weights, tries if chosen else 1, rng)
        after = np.minimum(cdist(X[rows], X, "sqeuclidean"), nearest)
        best = np.einsum("ij,j->i", after, weights).argmin()
        nearest = after[best]
        chosen.append(rows[best])
    points.work += 4 * tries * points.clusters * len(X) * (X.shape[1] + 4) + points.clusters * 2**17
    return X[chosen]


def sample_size(points: Points, search: float) -> int:
    return int(max(4096, 64 * points.clusters) * max(search, 1.0))


def is_small(points: Points, search: float) -> bool:
    return len(points) <= 2 * sample_size(points, search)


def stand_in(points: Points, search: float, rng: np.random.Generator) -> Points:
    return points if is_small(points, search) else sample(points, sample_size(points, search), rng)


def first_centers(points: Points, rng: np.random.Generator) -> Array:
    """k-means++ centres, drawn from a sample if the data is large."""
    return kmeans_plus_plus(stand_in(points, 0.0, rng), rng)
