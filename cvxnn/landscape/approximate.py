"""Many samples: solve for a few representatives, refit on all, and bound the loss from below."""

import math
import time
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.limits import as_generator, check_time_limit
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Status
from cvxnn.landscape.branch_bound.search import BranchAndBound, start_clock
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.heuristics.reduction import reduce_samples
from cvxnn.landscape.network import NetworkResult, ReluNetwork
from cvxnn.landscape.problem import GAP, Indices, TrainingProblem, as_gap
from cvxnn.landscape.proof.tree import searchable


def approximate_optimum(
    X: ArrayLike,
    y: ArrayLike,
    neurons: int = 1,
    *,
    method: str = "kmeans",
    size: int | None = None,
    bias: bool = True,
    output_bias: bool = False,
    time_limit: float | None = 10,
    gap: float = GAP,
    seed: int = 0,
    progress: bool | None = None,
) -> NetworkResult:
    """A good network for many samples, with a valid lower bound on the loss of every network.

    Up to a quarter of the time goes to the optimum on `size` representatives. Descent then refits that
    network on all samples; with "subsets", on random subsets four times larger each. The rest of the time
    goes to the bound. The status is "feasible" unless the gap closes.

    Args:
        method: "ball", "hashing", "kmeans" or "subsets"; see `reduce_samples`.
        size: The number of representatives; by default ten for each parameter, from 50 to 500.

    The other arguments are those of `global_optimum`.
    """
    problem, gap, rng = TrainingProblem(X, y, neurons, bias, output_bias), as_gap(gap), as_generator(seed)
    seconds = check_time_limit(time_limit)
    incumbent = Incumbent(problem, rng, start_clock(seconds))
    size = min(max(10 * problem.size, 50), 500) if size is None else size
    few = reduce_samples(problem.inputs.X, problem.y, size, method, seed=seed)
    small = TrainingProblem(few.X, few.y, neurons, bias, output_bias, few.counts)
    bound = problem.safe_bound(problem.scatter)
    with progress_bar("Approximating", 3, progress, "stage") as bar:
        try:
            search = BranchAndBound(Incumbent(small, rng, time.perf_counter() + seconds / 4), 1e-3)
            search.run()
            _pass_on_interrupt(search)
            bar.update()
            network, order = small.network(search.incumbent.best), rng.permutation(len(problem.y))
            while method == "subsets" and (size := 4 * size) < len(order):
                stage = _on_subset(incumbent, order[:size], network, incumbent.deadline)
                network = stage.problem.network(stage.best)
            incumbent.descend(problem.whitened(network))
            incumbent.settle()
            bar.update()
            if searchable(problem):
                for better in _bounds(incumbent, order, gap):
                    bound = max(bound, better)
        except KeyboardInterrupt:
            pass
    message = "The network is not shown to be optimal; the bound holds. More time narrows the gap."
    network = problem.network(incumbent.best)
    return problem.result(network, bound, gap, Status.FEASIBLE, message, solver=f"{method} reduction")


def _pass_on_interrupt(search: BranchAndBound) -> None:
    if search.interrupted:
        raise KeyboardInterrupt


def _on_subset(whole: Incumbent, rows: Indices, network: ReluNetwork, deadline: float) -> Incumbent:
    """The incumbent of some samples' own problem, after descent from a network."""
    part = TrainingProblem.of(whole.problem.inputs.X[rows], whole.problem.y[rows], network)
    incumbent = Incumbent(part, whole.rng, deadline)
    incumbent.descend(part.whitened(network))
    return incumbent


def _solve_block(whole: Incumbent, rows: Indices, network: ReluNetwork, seconds: float) -> float:
    """A lower bound on some samples' least loss, in the user's units."""
    # A block overfits by about this share of its loss, so a finer proof would add little.
    gap = min(whole.problem.size / len(rows), 0.2)
    search = BranchAndBound(_on_subset(whole, rows, network, time.perf_counter() + seconds), gap)
    search.run()
    _pass_on_interrupt(search)
    return search.problem.safe_bound(search.bound)


def _first_split(incumbent: Incumbent, order: Indices, network: ReluNetwork) -> int:
    """The number of blocks that promises the highest bound, after trying one block of each size."""
    problem, budget = incumbent.problem, 0.6 * (incumbent.deadline - time.perf_counter())
    finest = 0 if problem.rank <= 2 else max(math.floor(math.log2(len(order) / (2 * problem.size))), 0)
    promise = {}
    for count in (2**power for power in range(finest, 3, -1)):
        rows, began = order[: len(order) // count], time.perf_counter()
        bound = _solve_block(incumbent, rows, network, budget / count)
        reach = min(budget / count / (time.perf_counter() - began), 1.0)
        promise[count] = reach * bound / (network.loss(problem.inputs.X[rows], problem.y[rows]) or 1.0)
    return max(promise, key=promise.__getitem__, default=2**finest)


def _bounds(incumbent: Incumbent, order: Indices, gap: float) -> Iterator[float]:
    """Ever higher lower bounds, in the user's units.

    The least losses of disjoint blocks of samples add up to a bound. Each round doubles the blocks' size,
    which raises it, for as long as time allows. The last round is the search on all samples.
    """
    network = incumbent.problem.network(incumbent.best)
    blocks = np.array_split(order, _first_split(incumbent, order, network))
    bounds = np.zeros(len(blocks))
    while len(blocks) > 1:
        for index, rows in enumerate(blocks):
            left = incumbent.deadline - time.perf_counter()
            if left <= 0:
                return
            share = 1.5 * left / (len(blocks) - index + 0.5)
            bounds[index] = max(bounds[index], _solve_block(incumbent, rows, network, share))
            yield float(bounds.sum())
        blocks = [np.concatenate(pair) for pair in zip(blocks[::2], blocks[1::2], strict=True)]
        bounds = bounds[::2] + bounds[1::2]
    search = BranchAndBound(incumbent, gap)
    search.run()
    yield incumbent.problem.safe_bound(search.bound)
