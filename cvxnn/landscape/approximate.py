"""Many samples: solve for a few representatives, refit on all, and bound the loss from below."""

import time
from contextlib import suppress

from numpy.typing import ArrayLike

from cvxnn._core.limits import as_generator, check_time_limit
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Status
from cvxnn.landscape.branch_bound.blocks import BlockBound
from cvxnn.landscape.branch_bound.scheduler import SLICE, Scheduler
from cvxnn.landscape.branch_bound.search import BranchAndBound, start_clock
from cvxnn.landscape.claim import search_claim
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
    search = BranchAndBound(incumbent, gap)

    def out_of_time() -> bool:
        return time.perf_counter() > incumbent.deadline

    with progress_bar("Approximating", 3, progress, "stage") as bar, suppress(KeyboardInterrupt):
        first = BranchAndBound(Incumbent(small, rng, time.perf_counter() + seconds / 4), 1e-3)
        first.run()
        incumbent.offer(problem.whitened(network := small.network(first.incumbent.best)))
        if first.interrupted:
            raise KeyboardInterrupt
        bar.update()
        order = rng.permutation(len(problem.y))
        while method == "subsets" and (size := 4 * size) < len(order):
            network = _refitted(incumbent, order[:size], network)
        incumbent.descend(problem.whitened(network))
        incumbent.settle()
        bar.update()
        if searchable(problem):
            search.blocks = blocks = BlockBound(incumbent)
            while problem.rank > 2 and not (blocks.finished or search.finished or out_of_time()):
                blocks.advance(SLICE, Scheduler(), lambda: None)
            search.run()
    message = "The network is not shown to be optimal; the bound holds. More time narrows the gap."
    network = problem.network(incumbent.best)
    fields = {"solver": f"{method} reduction", "claim": search_claim(search, network)}
    return problem.result(network, problem.safe_bound(search.bound), gap, Status.FEASIBLE, message, **fields)


def _refitted(whole: Incumbent, rows: Indices, network: ReluNetwork) -> ReluNetwork:
    """A network after descent on some samples."""
    part = TrainingProblem.of(whole.problem.inputs.X[rows], whole.problem.y[rows], network)
    incumbent = Incumbent(part, whole.rng, whole.deadline)
    incumbent.descend(part.whitened(network))
    return part.network(incumbent.best)
