"""Whether a network is a local minimum.

The loss is convex on each closed cell, and its slope in any direction is a sum over the neurons. So a
network is a local minimum exactly when no neuron, moving alone, does better in a cell that touches it.
"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.landscape.cells.arrangement import Arrangement
from cvxnn.landscape.cone.closed import design_matrix, fit_closed
from cvxnn.landscape.network import ReluNetwork
from cvxnn.landscape.problem import Inputs, Mask, TrainingProblem, WhitenedNetwork, unit_rows

_ON_KINK = 1e-6
"""A sample lies on a kink when the cosine between it and the weights is this small: float32 qualifies."""
_MAX_ENTRIES = 2_000_000


def _touching_cells(normals: Array, direction: Array) -> tuple[Mask, bool]:
    """The patterns of the cells whose closures hold `direction`, and whether those are all of them."""
    heights = normals @ direction
    tied = np.abs(heights) <= _ON_KINK
    if not tied.any():
        return (heights > 0)[None], True
    ties = Inputs(normals[tied] - np.outer(heights[tied], direction), bias=False, far_samples=False)
    arrangement, most = Arrangement(ties), max(_MAX_ENTRIES // (len(normals) + 200), 2)
    complete = arrangement.estimate <= most
    if complete:
        sides = arrangement.patterns()
    else:
        sides = np.random.default_rng(0).normal(size=(min(most, 200), len(direction))) @ normals[tied].T > 0
    patterns = np.tile(heights > 0, (len(sides), 1))
    patterns[:, tied] = sides
    return patterns, complete


def is_local_minimum(problem: TrainingProblem, network: ReluNetwork, gap: float) -> bool | None:
    """Whether no touching cell holds a network better by the relative `gap`; None if too many touch."""
    samples, candidate = problem.samples, problem.whitened(network)
    loss, hidden = problem.loss(candidate), problem.hidden(candidate.theta)
    needed = loss - problem.slack(loss, gap)
    if needed <= problem.scatter:
        return True
    directions, outputs = problem.directions(network), problem.predict(candidate)
    vanishes = np.linalg.norm(hidden, axis=1) <= 1e-8
    no_weights = vanishes & (np.linalg.norm(directions, axis=1) <= 1e-6 * min(problem.scale, 1.0))
    no_output = vanishes & (np.abs(network.output_weights) <= 1e-6 * min(problem.scale, 1.0))
    directions = unit_rows(directions) * ~no_weights[:, None]
    certain = True
    for j, direction in enumerate(directions):
        others = outputs - candidate.signs[j] * np.maximum(samples.rows @ hidden[j], 0.0)
        alone = samples._replace(targets=samples.targets - others)
        patterns, complete = _touching_cells(samples.normals, direction)
        certain &= complete
        for signs in np.array([[1.0], [-1.0]]) if no_output[j] else candidate.signs[j : j + 1, None]:
            for pattern in patterns[:, :, None]:
                theta = fit_closed(alone, pattern, signs, problem.output_bias).theta
                errors = (
                    design_matrix(samples.rows, pattern, signs, problem.output_bias) @ theta - alone.targets
                )
                if problem.scatter + samples.counts @ errors**2 < needed:
                    return False
    # Within the tolerance, neurons may gain together what none gains alone.
    if problem.size**2 * (len(samples.rows) + problem.size * problem.neurons) <= 1e9:
        together = fit_closed(samples, samples.rows @ directions.T > 0, candidate.signs, problem.output_bias)
        if problem.loss(WhitenedNetwork(candidate.signs, together.theta)) < needed:
            return False
    return True if certain else None
