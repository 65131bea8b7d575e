"""Local minima: all of a small problem's, and the share of a large one's cells that hold one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import as_count
from cvxnn._core.limits import as_generator
from cvxnn._core.progress import progress_bar
from cvxnn.landscape.cells.arrangement import Arrangement
from cvxnn.landscape.cells.exhaustive import cell_tuples, sign_choices
from cvxnn.landscape.cells.halfspaces import deepest_minimiser, wall_matrix
from cvxnn.landscape.cells.inside import check_width, free_minimiser, genuine_minimum
from cvxnn.landscape.cells.locality import is_local_minimum
from cvxnn.landscape.cone.closed import design_matrix, fit_closed
from cvxnn.landscape.network import ReluNetwork
from cvxnn.landscape.problem import TrainingProblem, WhitenedNetwork, as_positive

MAX_TUPLES = 50_000


@dataclass(frozen=True, eq=False)
class LocalMinimum:
    """The local minima that share their outputs on the samples, and their kind.

    Attributes:
        value: The sum of squared errors.
        kind: "genuine" if strictly inside a cell, or "boundary" if a kink sits on a sample.
        unique: False for a continuum, beyond rescaling and reordering neurons.
        network: One of them.
    """

    value: float
    kind: str
    unique: bool
    network: ReluNetwork


def local_minima(
    X: ArrayLike,
    y: ArrayLike,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    progress: bool | None = None,
) -> list[LocalMinimum]:
    """Every local minimum of the squared loss, best first, with one entry for each set of outputs.

    >>> [(round(each.value, 9), each.kind) for each in local_minima([0, 1, 2], [-1, 2, 2])][:2]
    [(1.8, 'boundary'), (5.0, 'genuine')]
    """
    problem = TrainingProblem(X, y, neurons, bias, output_bias)
    check_width(problem.neurons)
    samples, found = problem.samples, dict[bytes, LocalMinimum]()
    unseen = problem.inputs.unseen().size > 0
    for pattern in cell_tuples(problem, MAX_TUPLES >> problem.neurons, progress):
        walls = wall_matrix(problem, pattern)
        for signs in sign_choices(problem.neurons):
            theta = fit_closed(samples, pattern, signs, problem.output_bias).theta
            design = design_matrix(samples.rows, pattern, signs, problem.output_bias)
            outputs = (np.round(design @ theta + np.pi, 6)).tobytes()
            known = found.get(outputs)
            if known and known.kind == "genuine" and not known.unique:
                continue
            face = deepest_minimiser(design, walls, theta)
            network = problem.network(WhitenedNetwork(signs, face.theta))
            if not face.interior and not is_local_minimum(problem, network, 1e-9):
                continue
            kind = "genuine" if face.interior else "boundary"
            unique = not face.dimension and not unseen
            minimum = LocalMinimum(network.loss(problem.inputs.X, problem.y), kind, unique, network)
            if known and (known.kind == "genuine" or kind != "genuine"):
                minimum = replace(known, unique=known.unique and unique)
            found[outputs] = minimum
    return sorted(found.values(), key=lambda minimum: minimum.value)


@dataclass(frozen=True)
class GenuineShare:
    """How many of the sampled cells hold a genuine minimum, with the exact (Clopper–Pearson) interval."""

    share: float
    interval: tuple[float, float]
    confidence: float
    genuine: int
    draws: int


def genuine_share(
    X: ArrayLike,
    y: ArrayLike,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    draws: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool | None = None,
) -> GenuineShare:
    """Estimate the share of cells, one drawn uniformly for each neuron, that hold a genuine minimum."""
    from scipy.special import betaincinv

    problem, rng = TrainingProblem(X, y, neurons, bias, output_bias), as_generator(seed)
    check_width(problem.neurons)
    draws, tail = (
        as_count(draws, "draws", 1, 10**7),
        (1 - as_positive(confidence, "confidence", 1 - 1e-9)) / 2,
    )
    arrangement, genuine = Arrangement(problem.inputs, distinct=True), 0
    batch = max(10**7 // (len(problem.samples.rows) * problem.neurons), 1)
    with progress_bar("Sampling cells", draws, progress, "cell") as bar:
        for done in range(0, draws, batch):
            cells = arrangement.sample(min(batch, draws - done) * problem.neurons, rng)
            for pattern in cells.reshape(-1, problem.neurons, cells.shape[1]).transpose(0, 2, 1):
                genuine += genuine_minimum(problem, pattern, free_minimiser(problem, pattern)[1]) is not None
                bar.update()
    low = float(betaincinv(genuine, draws - genuine + 1, tail)) if genuine else 0.0
    high = float(betaincinv(genuine + 1, draws - genuine, 1 - tail)) if genuine < draws else 1.0
    return GenuineShare(genuine / draws, (low, high), confidence, genuine, draws)
