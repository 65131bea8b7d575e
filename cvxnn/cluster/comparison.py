"""The methods side by side from one start, and the closed form over a range of γ."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from cvxnn._core.arrays import Array, as_array, as_count
from cvxnn._core.errors import InputError
from cvxnn.cluster.estimator import SoftKMeans
from cvxnn.cluster.fitting import MAX_ITER, ClusterSettings, run_start, timed_start
from cvxnn.cluster.inputs import MAX_GAMMAS, RandomState, as_gamma
from cvxnn.cluster.points import Points
from cvxnn.cluster.starts import first_centers


@dataclass(frozen=True, eq=False)
class Run:
    """One method's result, judged at its own memberships.

    Attributes:
        centers, memberships: Shapes (Z, D) and (n, Z), with clusters matched to those of the closed form.
        trace: Rows of (seconds, objective).
        gap: The objective's excess over the lowest of all runs, as a part of that.
        same_labels: The weighted part of the rows whose largest membership is the closed form's.
        agreement: The weighted mean of Σ_j min(s_ij, the closed form's s_ij); 1 if all are equal.
        sparsity: The part of the memberships that are exactly zero.
    """

    centers: Array
    memberships: Array
    trace: Array
    objective: float
    seconds: float
    iterations: int
    gap: float
    same_labels: float
    agreement: float
    sparsity: float


_FIGURES = ("objective", "gap", "seconds", "iterations", "same_labels", "agreement", "sparsity")


@dataclass(frozen=True, eq=False)
class Comparison:
    """`runs` has the keys "closed_form", "gradient", "projected_gradient" and "closed_form_search"."""

    gamma: float
    start: Array
    runs: dict[str, Run]

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Each run's figures as plain Python numbers."""
        return {name: {key: getattr(run, key) for key in _FIGURES} for name, run in self.runs.items()}

    def __str__(self) -> str:
        head = "method", "objective", "gap", "seconds", "iterations", "same labels", "agreement", "zeros"
        line = "{:<18}  {:>12}  {:>8}  {:>8}  {:>10}  {:>11}  {:>9}  {:>6}"
        formats = ".8g", ".1e", ".3g", "d", ".1%", ".2%", ".1%"
        rows = [(name, *map(format, run.values(), formats)) for name, run in self.to_dict().items()]
        return "\n".join(line.format(*row) for row in [head, *rows])


def compare(
    X: ArrayLike,
    n_clusters: int,
    gamma: float | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    init: str | ArrayLike = "k-means++",
    steps: int = 1000,
    tol: float = 1e-6,
    random_state: RandomState = None,
    threads: int | None = None,
) -> Comparison:
    """Run every method from the same centres, the gradient methods for at most `steps` steps.

    The last run adds the closed form's search, which may leave the basin that the others stay in. Times leave
    out imports and compilation.
    """
    steps = as_count(steps, "steps", 1, 10**9)
    model = SoftKMeans(
        n_clusters, gamma=gamma, init=init, tol=tol, random_state=random_state, threads=threads
    )
    points, distinct, settings = model._set_up(X, sample_weight, descents=1)
    (seed,) = model._seeds(1)
    start = first_centers(distinct, np.random.default_rng(seed)) if settings.init is None else settings.init
    plain = replace(settings, init=start, search=0.0, max_iter=MAX_ITER["closed_form"])
    plans = {
        "gradient": replace(plain, method="gradient", max_iter=steps),
        "projected_gradient": replace(plain, method="projected_gradient", max_iter=steps),
        "closed_form": plain,
        "closed_form_search": replace(plain, search=1.0),
    }
    ends = {name: _timed(points, plan, seed) for name, plan in plans.items()}
    lowest = min(end.objective for end in ends.values())
    reference, shares = ends["closed_form"].memberships, points.all_weights() / points.mass
    runs = {}
    for name in ("closed_form", "gradient", "projected_gradient", "closed_form_search"):
        end = ends[name]
        _, order = linear_sum_assignment((reference.T * shares) @ end.memberships, maximize=True)
        memberships, objective = end.memberships[:, order], end.objective
        runs[name] = replace(
            end,
            centers=end.centers[order],
            memberships=memberships,
            gap=float((objective - lowest) / lowest if lowest else objective),
            same_labels=float(shares @ (memberships.argmax(axis=1) == reference.argmax(axis=1))),
            agreement=float(shares @ np.minimum(memberships, reference).sum(axis=1)),
        )
    return Comparison(settings.gamma, start, runs)


def _timed(points: Points, settings: ClusterSettings, seed: int) -> Run:
    """A run as it compares with itself, after a small run that pays for imports and compilation."""
    few = Points(points.X[: points.clusters + 8].copy(order="K"), None, points.clusters)
    run_start(few, replace(settings, max_iter=1, search=settings.search / 100), seed)
    end, trace = timed_start(points, settings, seed)
    memberships = (
        points.memberships(end.centers, settings.gamma) if end.memberships is None else end.memberships
    )
    seconds, objective = trace[-1].tolist()
    alone = {"gap": 0.0, "same_labels": 1.0, "agreement": 1.0, "sparsity": float((memberships == 0).mean())}
    return Run(end.centers, memberships, trace, objective, seconds, end.iterations, **alone)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The closed form at each of G values of γ, in rising order.

    Attributes:
        centers: Shape (G, Z, D), with each cluster followed from one γ to the next.
        support: The weighted mean number of clusters that a row has a share in.
        confidence: The weighted mean of a row's largest membership.
    """

    gammas: Array
    centers: Array
    objectives: Array
    support: Array
    confidence: Array


def sweep_gamma(
    X: ArrayLike,
    n_clusters: int,
    gammas: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    random_state: RandomState = None,
    threads: int | None = None,
) -> Sweep:
    """Fit at the least γ, and follow that solution as γ rises.

    By default γ runs from a thirtieth of its default to 2·Z·λmax(Cov X), twice where all centres merge.
    """
    model = SoftKMeans(n_clusters, random_state=random_state, threads=threads)
    if gammas is not None:
        gammas = np.sort(as_array(gammas, "gammas"), axis=None)
        if not 0 < len(gammas) <= MAX_GAMMAS:
            raise InputError(
                f"gammas has {len(gammas):,} values. Give 1 to {MAX_GAMMAS:,}, or None for the default range."
            )
        model.set_params(gamma=as_gamma(gammas[0]))
    points, _, settings = model._set_up(X, sample_weight)
    weights = points.all_weights()
    if gammas is None:
        covariance = np.atleast_2d(np.cov(points.X, rowvar=False, aweights=weights, ddof=0))
        top = 2 * points.clusters * np.linalg.eigvalsh(covariance)[-1] or 1.0
        gammas = np.geomspace(settings.gamma / 30 or top / 1e4, top, 25)
    rows = []
    for gamma in gammas:
        model.set_params(gamma=gamma)._fit(points.X, sample_weight)  # no warning: a sweep is to show merging
        memberships = model.sparse_memberships(points.X)
        support, largest = np.diff(memberships.indptr), memberships.max(axis=1).toarray().ravel()
        means = np.average([support, largest], axis=1, weights=weights)
        rows.append((model.cluster_centers_, model.objective_, *means))
        model.set_params(init=model.cluster_centers_)
    return Sweep(gammas, *map(np.array, zip(*rows, strict=True)))
