"""An independent answer for tiny problems, which shares no code or method with the package.

Each closed cell is the span of its extreme rays, so the best network in a tuple of cells is a non-negative
least squares over those rays.
"""

from itertools import combinations, combinations_with_replacement, product

import numpy as np
from scipy.linalg import null_space, orth
from scipy.optimize import lsq_linear, nnls


def ray_features(X, bias):
    """For each cell, the outputs of a neuron on each of its extreme rays."""
    X = np.asarray(X, float).reshape(len(X), -1)
    rows = orth(np.column_stack([X, np.ones(len(X))]) if bias else X, rcond=1e-10)
    rank = rows.shape[1]
    if rank == 0:
        return [np.zeros((len(X), 1))]
    lines = [np.ones((1, 1))] if rank == 1 else []
    for tight in combinations(range(len(rows)), rank - 1) if rank > 1 else ():
        lines.append(null_space(np.round(rows[list(tight)], 14), rcond=1e-9))
    heights = np.hstack([rows @ line for line in lines if line.shape[1] == 1])
    heights[np.abs(heights) < 1e-10] = 0
    heights = np.hstack([heights, -heights])
    heights = heights[:, np.unique(np.sign(heights), axis=1, return_index=True)[1]]
    inside = {
        tuple(np.flatnonzero((np.array(sides)[:, None] * heights >= 0).all(axis=0)))
        for sides in product((-1, 1), repeat=len(rows))
    }
    cells = [list(rays) for rays in inside if rays and np.linalg.matrix_rank(heights[:, rays], 1e-9) == rank]
    return [np.maximum(heights[:, rays], 0) for rays in cells]


def brute_force(X, y, neurons, bias=True, output_bias=False):
    """The least sum of squared errors."""
    y = np.asarray(y, float)
    features = [sign * cell for cell in ray_features(X, bias) for sign in (1, -1)]
    if output_bias:
        y, features = y - y.mean(), [cell - cell.mean(axis=0) for cell in features]
        features = [np.where(np.abs(cell) < 1e-12, 0, cell) for cell in features]
    best = y @ y
    for chosen in combinations_with_replacement(features, neurons):
        design = np.hstack(chosen)
        # Without a trace of ridge, huge weights on rays that cancel would fit the rays' rounding errors.
        stacked, padded = np.vstack([design, 1e-8 * np.eye(design.shape[1])]), np.pad(y, (0, design.shape[1]))
        weights = nnls(stacked, padded, maxiter=1000)[0]
        if (design.T @ (y - design @ weights)).max() > 1e-9:
            weights = lsq_linear(stacked, padded, (0, np.inf), method="bvls", tol=1e-14).x
        best = min(best, np.sum((y - design @ weights) ** 2))
    return best


def tiny_problem(seed):
    """Arguments of a random tiny problem; every third has a grid, duplicates, a line or a zero column."""
    rng = np.random.default_rng(seed)
    shapes = [(8, 1, 1), (8, 1, 2), (6, 1, 3), (8, 2, 1), (7, 2, 2), (8, 3, 1), (8, 5, 1), (6, 2, 2)]
    count, inputs, neurons = shapes[rng.integers(len(shapes))]
    X, y = rng.normal(size=(count, inputs)), rng.normal(size=count)
    if seed % 3 == 0:
        kind = rng.integers(4)
        if kind == 0:
            X, y = rng.integers(-1, 2, X.shape) * 1.0, rng.integers(-2, 3, count) * 1.0
        elif kind == 1:
            X[-2:] = X[:2]
        elif kind == 2:
            X[:4] = X[0] + np.arange(4)[:, None] * X[1]
        else:
            X = rng.integers(0, 4, X.shape) * 1.0
            X[:, 0] = 0
    return X, y, neurons, bool(rng.random() < 0.75), bool(rng.random() < 0.4)


def teacher(count, inputs, neurons, noise, seed):
    """Simulated samples: normal inputs, a random network with output weights of ±1, and normal noise."""
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(count, inputs)), rng.normal(size=(neurons, inputs))
    hidden = np.maximum(X @ weights.T + rng.normal(size=neurons), 0)
    return X, hidden @ rng.choice([-1, 1], neurons) + noise * rng.normal(size=count)


def switched(count, dials, modes, seed):
    """Simulated samples with a few continuous inputs, and a mode as columns of 0 and 1."""
    rng = np.random.default_rng(seed)
    mode = np.arange(count) % modes
    X = np.column_stack([rng.normal(size=(count, dials)), np.eye(modes)[mode, 1:]])
    return X, np.abs(X @ rng.normal(size=X.shape[1])) + rng.normal(size=count), mode
