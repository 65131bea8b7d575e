"""The two closed-form steps, compiled. Memberships exist for eight points at a time and are not stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import kernel, lean_kernel, lean_subroutine
from cvxnn._compiled.simd import WIDTH, any_less, gather, if_less, item, load, prefetch, spread, store, total
from cvxnn._core.arrays import Array
from cvxnn.cluster.cost import entry_cost


@lean_subroutine
def _water_level(costs: Array, count: int, least: Any, band: Any) -> Any:
    """The L with Σ_k max(L − (costs[k] − least), 0) = band, in each lane, by Michelot's method.

    With band = 2γ, those terms over `band` are the s on the simplex that minimises s·costs + γ‖s‖².
    Costs are measured from the least, so that a tiny γ loses no digits beside huge distances.
    """
    zero, one, level = spread(0.0), spread(1.0), band
    while True:
        volume, kept = band, zero
        for k in range(count):
            excess = load(costs, k * WIDTH) - least
            volume = volume + if_less(excess, level, excess, zero)
            kept = kept + if_less(excess, level, one, zero)
        lower = volume / kept
        if not any_less(lower, level):
            return level
        level = if_less(lower, level, lower, level)


@lean_subroutine
def _share(cost: Any, least: Any, level: Any, band: Any) -> Any:
    excess = cost - least
    return if_less(excess, level, (level - excess) / band, spread(0.0))


@lean_subroutine
def _square_distances(
    columns: Array, sites: Array, dim: int, padded: int, rounded: int, squares: Array
) -> None:
    """From eight points to every centre. Four centres at a time keep the arithmetic units busy."""
    for j in range(0, rounded, 4):
        a = b = c = e = spread(0.0)
        for d in range(dim):
            x, at = load(columns, d * WIDTH), j * padded + d
            p, q = x - item(sites, at), x - item(sites, at + padded)
            r, s = x - item(sites, at + 2 * padded), x - item(sites, at + 3 * padded)
            a, b, c, e = a + p * p, b + q * q, c + r * r, e + s * s
        store(squares, j * WIDTH, a)
        store(squares, (j + 1) * WIDTH, b)
        store(squares, (j + 2) * WIDTH, c)
        store(squares, (j + 3) * WIDTH, e)


@kernel
def sweep(
    X: NDArray[Any],
    weights: Array,
    centers: Array,
    gamma: float,
    totals: Array,
    labels: NDArray[np.int32],
    nearest: Array,
    memberships: Array,
) -> tuple[float, float]:
    """Find each row's best memberships; return the objective, and its part Σ w·s·d² (the distortion).

    Sets `totals[:, :D]` to Σ w·s·(x − c) and `totals[:, D]` to Σ w·s. Empty `weights` mean ones. The last
    three arrays are filled unless they are empty, and `memberships` must arrive as zeros.

    Everything is a float64 sum over differences x − c, so that far-off data loses no digits to cancellation.
    """
    n, dim = X.shape
    clusters = len(centers)
    padded = (dim + WIDTH - 1) // WIDTH * WIDTH
    rounded = (clusters + 3) // 4 * 4
    # Eight points as `rows` and as `columns`; centres as `sites` and their sums as `pulls`, `padded` apart.
    rows, columns = np.empty(WIDTH * dim + WIDTH), np.empty(WIDTH * dim)
    sites, pulls = np.empty(rounded * padded), np.empty(clusters * padded)
    squares, masses = np.empty(rounded * WIDTH), np.empty(clusters * WIDTH)
    scratch, found = np.empty(3 * WIDTH), np.empty(clusters)
    zero, band = spread(0.0), spread(2.0 * gamma)
    store(rows, WIDTH * dim, zero)
    for j in range(rounded):
        for d in range(padded):  # centres that only fill the last group of four lie infinitely far away
            sites[j * padded + d] = np.inf if j >= clusters else centers[j, d] if d < dim else 0.0
    for j in range(clusters):
        store(masses, j * WIDTH, zero)
        totals[j, dim] = 0.0
        for d in range(0, padded, WIDTH):
            store(pulls, j * padded + d, zero)

    objective = distortion = zero
    for first in range(0, n, WIDTH):
        size = n - first if n - first < WIDTH else WIDTH
        if size == WIDTH:
            weight = load(weights, first) if len(weights) else spread(1.0)
            for d in range(dim):
                store(rows, d * WIDTH, load(X, first * dim + d * WIDTH))
                prefetch(X, (first + 2 * WIDTH) * dim + d * WIDTH)
        else:  # the last rows are made up to eight with weightless copies
            for t in range(WIDTH):
                scratch[t] = 0.0 if t >= size else weights[first + t] if len(weights) else 1.0
                for d in range(dim):
                    rows[t * dim + d] = X[first + t if t < size else first, d]
            weight = load(scratch, 0)
        for d in range(dim):
            store(columns, d * WIDTH, gather(rows, d, dim))

        _square_distances(columns, sites, dim, padded, rounded, squares)
        least = second = spread(np.inf)
        best = index = zero
        for j in range(clusters):
            square = load(squares, j * WIDTH)
            larger = if_less(least, square, square, least)
            second = if_less(larger, second, larger, second)
            best = if_less(square, least, index, best)
            least, index = if_less(square, least, square, least), index + 1.0
        store(scratch, WIDTH, best)
        store(scratch, 2 * WIDTH, least)
        if len(labels):
            for t in range(size):
                labels[first + t] = scratch[WIDTH + t]
        if len(nearest):
            for t in range(size):
                nearest[first + t] = scratch[2 * WIDTH + t]

        if not any_less(second - least, band):  # each of the eight belongs to one cluster
            objective = objective + weight * entry_cost(1.0, least, gamma)
            distortion = distortion + weight * least
            store(scratch, 0, weight)
            for t in range(size):
                j, amount = int(scratch[WIDTH + t]), scratch[t]
                totals[j, dim] += amount
                for d in range(0, padded, WIDTH):
                    at = j * padded + d
                    store(pulls, at, load(pulls, at) + (load(rows, t * dim + d) - load(sites, at)) * amount)
                if len(memberships):
                    memberships[first + t, j] = 1.0
            continue

        count: Any = np.int64(0)  # a plain 0 would make numba compile the callee twice
        for j in range(clusters):  # only centres within 2γ of the nearest can get a share
            square = load(squares, j * WIDTH)
            store(squares, count * WIDTH, square)
            found[np.uint64(count)] = j
            count += any_less(square - least, band)
        level = _water_level(squares, count, least, band)
        for k in range(count):
            j, square = int(found[k]), load(squares, k * WIDTH)
            share = _share(square, least, level, band)
            mass = weight * share
            objective = objective + weight * entry_cost(share, square, gamma)
            distortion = distortion + mass * square
            store(masses, j * WIDTH, load(masses, j * WIDTH) + mass)
            store(squares, k * WIDTH, mass)
            if len(memberships):
                store(scratch, 0, share)
                for t in range(size):
                    memberships[first + t, j] = scratch[t]
        for k in range(count):
            j = int(found[k])
            for d in range(0, padded, WIDTH):
                at = j * padded + d
                site, pull = load(sites, at), load(pulls, at)
                for t in range(WIDTH):
                    pull = pull + (load(rows, t * dim + d) - site) * item(squares, k * WIDTH + t)
                store(pulls, at, pull)

    for j in range(clusters):
        totals[j, dim] += total(load(masses, j * WIDTH))
        for d in range(dim):
            totals[j, d] = pulls[j * padded + d]
    return total(objective), total(distortion)


@lean_kernel
def recenter(centers: Array, totals: Array, means: Array) -> tuple[float, int]:
    """Set `means` to the weighted means; return what moving there saves, and the count of empty clusters."""
    clusters, dim = centers.shape
    gain, empty = 0.0, 0
    for j in range(clusters):
        mass = totals[j, dim]
        empty += mass == 0.0
        for d in range(dim):
            means[j, d] = centers[j, d] + (totals[j, d] / mass if mass else 0.0)
        for d in range(dim):
            gain += mass * (means[j, d] - centers[j, d]) * (means[j, d] - centers[j, d])
    return gain, empty


@kernel
def project_rows(costs: Array, gamma: float, shares: Array) -> None:
    """Set each row of `shares` to the s on the simplex that minimises s·costs[i] + γ‖s‖², for γ > 0."""
    n, clusters = costs.shape
    tile, band = np.empty(clusters * WIDTH), spread(2.0 * gamma)
    for first in range(0, n, WIDTH):
        size = n - first if n - first < WIDTH else WIDTH
        least = spread(np.inf)
        for j in range(clusters):
            for t in range(WIDTH):
                tile[j * WIDTH + t] = costs[first + t if t < size else first, j]
            cost = load(tile, j * WIDTH)
            least = if_less(cost, least, cost, least)
        level = _water_level(tile, clusters, least, band)
        for j in range(clusters):
            store(tile, j * WIDTH, _share(load(tile, j * WIDTH), least, level, band))
            for t in range(size):
                shares[first + t, j] = tile[j * WIDTH + t]
