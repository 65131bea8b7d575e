"""Hartigan's method: moving single points between hard clusters, which escapes many of Lloyd's optima."""

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import kernel
from cvxnn._compiled.simd import WIDTH, any_less, if_less, item, load, spread, store
from cvxnn._core.arrays import Array

_MOST_ROUNDS = 50


@kernel
def transfer(X: Array, weights: Array, labels: NDArray[np.int32], means: Array, masses: Array) -> int:
    """Move points while that lowers the k-means objective, counting the shift of both means.

    `means` is (D, Z) and `masses` (Z,), with Z made up to a multiple of eight by infinitely far clusters.
    Updates them and `labels`, and returns the number of rounds in which a point moved.
    """
    n, dim = X.shape
    clusters = len(masses)
    rises, numbers = np.empty(clusters), np.empty(clusters)
    for j in range(clusters):
        numbers[j] = j
    for rounds in range(_MOST_ROUNDS):
        moved = False
        for i in range(n):
            old, weight = labels[i], weights[i]
            rest = masses[old] - weight
            if rest <= 1e-9 * weight:
                continue
            square = 0.0
            for d in range(dim):
                square += (X[i, d] - means[d, old]) * (X[i, d] - means[d, old])
            saving = square * masses[old] / rest * (1 - 1e-12)
            least = spread(np.inf)
            for j in range(0, clusters, WIDTH):
                squares = spread(0.0)
                for d in range(dim):
                    difference = load(means, d * clusters + j) - item(X, i * dim + d)
                    squares = squares + difference * difference
                mass, apart = load(masses, j), load(numbers, j) - float(old)
                rise = if_less(spread(0.0), apart * apart, squares * mass / (mass + weight), spread(np.inf))
                store(rises, j, rise)
                least = if_less(rise, least, rise, least)
            if any_less(least, spread(saving)):
                new = 0
                for j in range(clusters):
                    new = j if rises[j] < rises[new] else new
                masses[old], masses[new] = rest, masses[new] + weight
                for d in range(dim):
                    means[d, old] -= (X[i, d] - means[d, old]) * (weight / rest)
                    means[d, new] += (X[i, d] - means[d, new]) * (weight / masses[new])
                labels[i], moved = new, True
        if not moved:
            return rounds
    return _MOST_ROUNDS
