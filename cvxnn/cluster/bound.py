"""A proven lower bound on the objective, from the semidefinite relaxation of Peng and Wei.

With q = √w and cluster masses m, put M = diag(q)·S·diag(1/m)·Sᵀ·diag(q). For any memberships S and their
weighted means, the distortion is ⟨C, M⟩ with C_ik = q_i·q_k·‖x_i − x_k‖²/2. For hard S, M is a projection of
rank Z with Mq = q and no negative entry. No soft distortion is below the least hard one, and ‖s_i‖² ≥ 1/Z.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space
from scipy.spatial.distance import cdist

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.limits import check_time_limit
from cvxnn._core.result import Check, Result, Status
from cvxnn._core.threads import without_warnings
from cvxnn.cluster.estimator import SoftKMeans
from cvxnn.cluster.exact import objective
from cvxnn.cluster.inputs import as_amount
from cvxnn.cluster.points import Points
from cvxnn.cluster.starts import merge_duplicates

MAX_BOUND_ROWS = 500


def check_bound(X: Array, weights: Array, clusters: int, multipliers: Array) -> float:
    """A lower bound on the k-means objective, valid for any (n, n) `multipliers`. Uses no solver.

    They are first repaired to a symmetric P ≥ 0, so that ⟨C, M⟩ ≥ ⟨C − P, M⟩. The least of that over all
    projections of rank Z that keep q is a sum of eigenvalues. A margin is taken off for their rounding.
    """
    q = np.sqrt(weights)
    costs = _costs(X, q)
    reduced = costs - np.maximum((multipliers + multipliers.T) / 2, 0.0)
    basis = null_space(q[None])
    eigenvalues = np.linalg.eigvalsh(basis.T @ reduced @ basis)
    bound = q @ reduced @ q / weights.sum() + eigenvalues[: clusters - 1].sum()
    largest = np.abs(reduced).max()
    rounding = 4 * clusters * len(X) * (len(X) * largest + (X.shape[1] + 4) * costs.max() / 4)
    return max(float(bound - np.finfo(float).eps * rounding), 0.0)


class RelaxationCertificate(dict[str, Any]):
    """The arguments of `check_bound`, with the γ and the tolerance of the result."""

    def __init__(self, gamma: float, tol: float, **arguments: Any) -> None:
        super().__init__(arguments)
        self.gamma, self.tol = gamma, tol

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """What `cvxnn.check` calls."""
        if exact:
            raise InputError("A clustering's bound is checked in float64, with a margin. Drop exact.")
        value = objective(self["X"], result.x, self.gamma, sample_weight=self["weights"])
        bound = check_bound(**self) if len(self["X"]) > self["clusters"] else 0.0
        bound += self.gamma * self["weights"].sum() / self["clusters"]
        allowed = (
            max(self.tol if tolerance is None else as_amount(tolerance, "tolerance", 1.0), 1e-12) * value
        )
        status = Status.OPTIMAL if value - bound <= allowed else Status.FEASIBLE
        return Check.of(
            result, status if len(result.x) == self["clusters"] else Status.FAILED, value, bound, allowed
        )


def _costs(X: Array, q: Array) -> Array:
    return np.outer(q, q) * cdist(X, X, "sqeuclidean") / 2


def _multipliers(points: Points, hard: float, accuracy: float, time_limit: float) -> tuple[Array, int, bool]:
    """The relaxation's multipliers of M ≥ 0, the solver's iterations, and whether it finished."""
    import cvxpy as cp

    n, q = len(points), np.sqrt(points.all_weights())
    costs = _costs(points.rows(slice(None)), q)
    # Pairs this costly never share a cluster. Capping them keeps far-apart clusters from swamping the solver.
    capped = np.minimum(costs, 2 * hard * np.maximum(q[:, None] / q, q / q[:, None]))
    unit, q = hard / n, q / np.linalg.norm(q) * math.sqrt(n)
    M = cp.Variable((n, n), PSD=True)
    signs = cp.upper_tri(M) >= 0
    constraints = [signs, M @ q == q, cp.trace(M) == points.clusters]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(capped / unit, M))), constraints)
    try:
        with without_warnings:  # the solution may be inaccurate
            seconds = min(max(time_limit, 1e-3), 1e9)  # SCS takes 0 for no limit
            problem.solve(solver="SCS", eps_abs=accuracy, eps_rel=accuracy, time_limit_secs=seconds)
    except cp.SolverError:
        return np.zeros((n, n)), 0, False
    multipliers = np.zeros((n, n))
    if signs.dual_value is not None:
        multipliers[np.triu_indices(n, 1)] = np.nan_to_num(np.ravel(signs.dual_value)) * unit / 2
    finished = problem.status == cp.OPTIMAL
    return multipliers + multipliers.T + costs - capped, problem.solver_stats.num_iters or 0, finished


def lower_bound(
    model: SoftKMeans,
    X: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    tol: float = 1e-4,
    time_limit: float | None = 60.0,
) -> Result:
    """How far a fitted model's objective on X can be from the global optimum. For at most 500 distinct rows.

    The result holds the centres as `x`, their objective as `value`, and the proven `bound`. Its status is
    "optimal" if the gap is at most `tol` times the value. The bound counts only γ/Z of each point's penalty,
    which may be as much as γ, so it is sharpest for small γ.

    >>> X = [[0.0], [1.0], [9.0], [10.0]]
    >>> print(lower_bound(SoftKMeans(2, gamma=0.0).fit(X), X).status)
    optimal
    """
    tol, time_limit = as_amount(tol, "tol", 1.0), check_time_limit(time_limit)
    given = model._new_points(X, sample_weight)
    points, centers, gamma = merge_duplicates(given), model._centers(), model.gamma_
    if len(points) > MAX_BOUND_ROWS:
        raise InputError(
            f"The lower bound takes at most {MAX_BOUND_ROWS} distinct rows; got {len(points):,}. "
            "Leave the bound out, or use it on a subset."
        )
    value, hard = given.sweep(centers, gamma).objective, points.sweep(centers, 0.0).objective
    rows, weights, clusters = points.rows(slice(None)), points.all_weights(), points.clusters
    multipliers, iterations, finished = np.zeros((len(rows), len(rows))), 0, True
    bound = 0.0
    if len(rows) > clusters and hard:
        if clusters > 1:
            accuracy = min(max(tol / 100, 1e-9), 1e-4)
            multipliers, iterations, finished = _multipliers(points, hard, accuracy, time_limit)
        bound = check_bound(rows, weights, clusters, multipliers)
    bound = min(bound + gamma * points.mass / clusters, value)
    if value - bound <= tol * value:
        status, message = Status.OPTIMAL, f"No clustering is better by more than {tol:g} of the objective."
    elif finished:
        status, message = Status.FEASIBLE, "A gap remains: the relaxation is loose, or a better fit exists."
    else:
        status, message = Status.LIMIT, "The solver stopped early. The bound holds; more time may raise it."
    return Result(
        status,
        centers,
        value,
        bound,
        "SCS",
        names=tuple(getattr(model, "feature_names_in_", ())),
        message=message,
        certificate=RelaxationCertificate(
            gamma, tol, X=rows, weights=weights, clusters=clusters, multipliers=multipliers
        ),
        iterations=iterations,
    )
