"""Blocks of samples that each look like the whole to a network, so that none can be overfitted by much.

A change d in the outputs changes a block's loss by Σ 2·r·d + Σ d², for the residuals r of the best known
network. Blocks are given nearly equal shares of both sums (anticlustering), for every d that moves the
weights a little, and for a random choice of those that move a kink or add a neuron.
"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.closed import design_matrix
from cvxnn.landscape.problem import Indices, TrainingProblem, WhitenedNetwork

_DRAWS = 150
_MOST_ENTRIES, _MOST_PRODUCTS, _MOST_WAVES = 10**7, 5 * 10**8, 2000


def balanced_blocks(
    problem: TrainingProblem,
    network: WhitenedNetwork,
    count: int,
    rng: np.random.Generator,
    seconds: float = np.inf,
) -> list[Indices]:
    """`count` blocks of the distinct samples, each in rising order.

    Where balancing them would take over a quarter of `seconds`, or too much memory, they are dealt at random.
    """
    total = len(problem.samples.rows)
    owners, entries = rng.permutation(total) % count, total * (problem.size + 3 * _DRAWS)
    if entries <= min(_MOST_ENTRIES, 2e6 * seconds):
        sweeps = min(_MOST_PRODUCTS // (entries * count), _MOST_WAVES * count // total, 40)
        _exchange(_terms(problem, network, rng), owners, count, max(sweeps, 1), rng)
    return [np.flatnonzero(owners == block) for block in range(count)]


def _terms(problem: TrainingProblem, network: WhitenedNetwork, rng: np.random.Generator) -> Array:
    """Each sample's terms of the sums, centred, with a weight for each kind of change."""
    samples, hidden = problem.samples, problem.hidden(network.theta)
    roots = np.sqrt(samples.counts)[:, None]
    residuals = roots * (problem.predict(network) - samples.targets)[:, None]
    design = design_matrix(samples.rows, samples.rows @ hidden.T > 0, network.signs, problem.output_bias)
    small = np.linalg.qr(roots * design)[0]
    near = hidden[rng.integers(len(hidden), size=_DRAWS)]
    near = near + 0.25 * np.linalg.norm(near, axis=1, keepdims=True) * rng.normal(size=near.shape)
    kinds = [(1.0, residuals * small), (0.4, (small @ rng.normal(size=(small.shape[1], _DRAWS))) ** 2)]
    for weights in (near, rng.normal(size=near.shape)):
        change = roots * np.maximum(samples.rows @ weights.T, 0.0)
        change -= small @ (small.T @ change)
        kinds.append((0.7, residuals * change / (np.linalg.norm(change, axis=0) + 1e-9)))
    centred = [(weight, terms - terms.mean(axis=0)) for weight, terms in kinds]
    return np.hstack([weight * terms / (np.linalg.norm(terms) or 1.0) for weight, terms in centred])


def _exchange(terms: Array, owners: Indices, count: int, sweeps: int, rng: np.random.Generator) -> None:
    """Lower Σ_b ‖the sum of block b's terms‖²: take one sample out of each block, and assign those anew."""
    from scipy.optimize import linear_sum_assignment

    sums, sizes = np.zeros((count, terms.shape[1])), np.linalg.norm(terms, axis=1)
    np.add.at(sums, owners, terms)
    for sweep in range(sweeps):
        # In turn, samples of about one size meet, and samples at random.
        ranks = (
            -sizes * np.exp(0.3 * rng.normal(size=len(sizes))) if sweep % 2 == 0 else rng.random(len(sizes))
        )
        members = np.split(np.lexsort((ranks, owners)), np.cumsum(np.bincount(owners))[:-1])
        for wave in map(np.array, zip(*members, strict=False)):
            sums -= terms[wave]
            owners[wave] = linear_sum_assignment(terms[wave] @ sums.T)[1]
            sums[owners[wave]] += terms[wave]
