"""One start of a fit, from the first centres to the last. Starts share nothing, so they can run anywhere."""

import math
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.cluster.descent import Trace, descend
from cvxnn.cluster.points import Points
from cvxnn.cluster.search import LocalSearch
from cvxnn.cluster.starts import (
    SEARCH_SWEEPS,
    SEARCH_WORK,
    first_centers,
    is_small,
    kmeans_plus_plus,
    merge_duplicates,
    stand_in,
)

METHODS = ("closed_form", "gradient", "projected_gradient")
MAX_ITER = {"closed_form": 300, "gradient": 1000, "projected_gradient": 1000}


@dataclass(frozen=True)
class ClusterSettings:
    """How to fit, already checked. `search` scales the effort spent on moving centres."""

    gamma: float
    method: str
    init: Array | None
    search: float
    max_iter: int
    tol: float
    threads: int


@dataclass(frozen=True)
class Outcome:
    """The end of one start. `objective` is taken at the best memberships for `centers`."""

    centers: Array
    objective: float
    iterations: int
    converged: bool
    trace: Trace
    memberships: Array | None = None
    """A gradient method's own memberships."""


def prepare(points: Points, search: float) -> Points:
    """The points to fit: small data with its duplicates merged, and large data as it is."""
    return merge_duplicates(points) if is_small(points, search) else points


def _relocated(search: LocalSearch, centers: Array, effort: float) -> Array:
    search.allow(effort * max(SEARCH_WORK, SEARCH_SWEEPS * search.points.sweep_work))
    patience = effort * (4 + math.log2(len(centers)))
    return search.relocate(search.record(search.settle(centers)), patience).centers


def default_gamma(points: Points, threads: int) -> float:
    """The variance per column within the clusters of a quick k-means fit, the same for every random state.

    The spread of all the data would not do: one far cluster would raise γ until the near ones merged.
    """
    rng = np.random.default_rng(0)
    with stand_in(points, 0.0, rng).threaded(threads) as few:
        centers = _relocated(LocalSearch(few, 0.0, 2e-2, rng), kmeans_plus_plus(few, rng), 0.5)
        state = descend(few, centers, 0.0, 10, 1e-2).state
    return state.distortion / (few.mass * points.X.shape[1])


def _searched(points: Points, settings: ClusterSettings, rng: np.random.Generator, trace: Trace) -> Array:
    effort, gamma = settings.search, settings.gamma
    with stand_in(points, effort, rng).threaded(settings.threads) as few:
        centers = kmeans_plus_plus(few, rng) if settings.init is None else settings.init
        if few is not points:
            # Fine detail on a sample is noise: only the coarse layout is worth a search.
            return _relocated(LocalSearch(few, gamma, 1e-2, rng), centers, effort)
        search = LocalSearch(few, gamma, 1e-4, rng)
        centers = _relocated(search, centers, effort)
        search.allow(effort * SEARCH_WORK)
        if few.clusters > 1 and effort * SEARCH_WORK > SEARCH_SWEEPS * few.sweep_work:
            centers = search.evolve(centers, effort * 30 * few.clusters, effort * 10).centers
        best = search.record(descend(few, centers, gamma, 100, 0.0).state)
    trace += [point for point in search.trace if point.objective > best.objective]
    return best.centers


def run_start(points: Points, settings: ClusterSettings, seed: int) -> Outcome:
    """Fit from one start."""
    rng, trace = np.random.default_rng(seed), Trace()
    with points.threaded(settings.threads):
        if settings.search:
            centers = _searched(points, settings, rng, trace)
        else:
            centers = first_centers(points, rng) if settings.init is None else settings.init
        if settings.method == "closed_form":
            end = descend(points, centers, settings.gamma, settings.max_iter, settings.tol, trace=trace)
            return Outcome(end.state.centers, end.state.objective, end.iterations, end.converged, trace)
        from cvxnn.cluster.gradient import descend_by_gradient

        projected = settings.method == "projected_gradient"
        end, memberships = descend_by_gradient(
            points, centers, settings.gamma, settings.max_iter, settings.tol, projected=projected, trace=trace
        )
        return Outcome(
            end.state.centers, end.state.objective, end.iterations, end.converged, trace, memberships
        )


def timed_start(points: Points, settings: ClusterSettings, seed: int) -> tuple[Outcome, Array]:
    """`run_start` with its own count of work, and its trace as rows of (seconds, objective)."""
    began = perf_counter()
    outcome = run_start(Points(points.X, points.weights, points.clusters), settings, seed)
    return outcome, np.array(outcome.trace) - (began, 0.0)
