"""Soft k-means as a scikit-learn estimator."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, vstack
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from cvxnn._core.arrays import Array, as_choice, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.threads import Workers, spread, thread_count
from cvxnn.cluster.fitting import MAX_ITER, METHODS, ClusterSettings, default_gamma, prepare, timed_start
from cvxnn.cluster.inputs import (
    MAX_CLUSTERS,
    RandomState,
    as_amount,
    as_gamma,
    as_rows,
    as_weights,
    check_memberships,
    check_values,
)
from cvxnn.cluster.points import Points, State
from cvxnn.cluster.search import neighbours


class SoftKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Clusters with sparse soft memberships: minimises Σ w_i (Σ_j s_ij‖x_i − c_j‖² + γ‖s_i‖²).

    Each row s_i lies on the simplex. The problem is convex in the memberships and in the centres but not in
    both, so a fit is a stationary point. `cluster.lower_bound` says how far from the best it can be.

    Args:
        n_clusters: The number of clusters, Z.
        gamma: Softness, in squared units of X. A point has no share in a centre whose squared distance
            exceeds the nearest one's by 2γ. Zero gives k-means, and None the variance per column within
            the clusters of a quick k-means fit.
        method: "closed_form", "gradient" (Adam on softmax logits) or "projected_gradient".
        init: "k-means++", or centres of shape (Z, D).
        n_init: The number of independent starts. The best is kept.
        search: The effort spent on moving centres out of local optima; 0 turns that off. None means 1 for
            the closed form from k-means++, and otherwise 0.
        max_iter: The most iterations after the search. None means 300, or 1,000 for a gradient method.
        tol: The residual at which to stop.
        random_state: A seed, `RandomState` or `Generator`.
        threads: The closed form's threads; all cores by default. Results do not depend on it.

    Attributes:
        cluster_centers_: Shape (Z, D); float32 if X is.
        labels_: The nearest centre of each row, as `predict` gives it.
        objective_: The objective at `cluster_centers_` and `predict_proba(X)`.
        gamma_: The γ that was used.
        residual_: The RMS distance from centres to their weighted means, over the RMS distance from points
            to their centres. Zero at a stationary point.
        n_iter_, converged_: The iterations after the search, and whether they ended before `max_iter`.
        trace_: Rows of (seconds since the start began, the method's own objective), for the best start.

    >>> model = SoftKMeans(2, gamma=1.0, random_state=0).fit([[0.0], [1.0], [9.0], [10.0]])
    >>> model.objective_, model.predict_proba([[5.0]])
    (5.0, array([[0.5, 0.5]]))
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        gamma: float | None = None,
        method: str = "closed_form",
        init: str | ArrayLike = "k-means++",
        n_init: int = 1,
        search: float | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        random_state: RandomState = None,
        threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.gamma = gamma
        self.method = method
        self.init = init
        self.n_init = n_init
        self.search = search
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.threads = threads

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        executor: Workers = None,
    ) -> Self:
        """Find the centres for the rows of X, shape (n, D). A weight of 2 counts a row twice.

        The `n_init` starts run on threads, or on a `concurrent.futures` executor or Dask client.
        """
        if complaint := self._fit(X, sample_weight, executor):
            warnings.warn(complaint, ConvergenceWarning, stacklevel=2)
        return self

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, executor: Workers = None) -> str:
        """Fit, and return what there is to warn of."""
        starts = as_count(self.n_init, "n_init", 1, 1_000_000)
        points, distinct, settings = self._set_up(X, sample_weight)
        # Threads share out the blocks of large data within a start, and the starts of small data.
        apart = executor is not None or (len(distinct.blocks) == 1 and settings.method == "closed_form")
        start = partial(timed_start, distinct, replace(settings, threads=1) if apart else settings)
        outcomes = spread(start, self._seeds(starts), executor, min(settings.threads, starts) if apart else 1)
        best, self.trace_ = min(outcomes, key=lambda pair: pair[0].objective)
        self.gamma_, self.n_iter_, self.converged_ = settings.gamma, best.iterations, best.converged
        self.cluster_centers_: NDArray[Any] = best.centers.astype(
            np.float32 if points.X.dtype == np.float32 else np.float64
        )
        self.labels_ = np.empty(len(points), np.int32)
        state = self._sweep(points, labels=self.labels_)
        self.objective_, self.residual_ = state.objective, state.residual
        self._n_features_out = points.clusters
        return _degeneracy(state, points, distinct, settings.gamma)

    def predict(self, X: ArrayLike) -> NDArray[np.int32]:
        """The nearest centre of each row, which is also its largest membership. Shape (n,)."""
        points = self._new_points(X)
        labels = np.empty(len(points), np.int32)
        self._sweep(points, labels=labels)
        return labels

    def predict_proba(self, X: ArrayLike) -> Array:
        """The best memberships for the fitted centres, shape (n, Z). Rows add up to 1, with exact zeros."""
        points = self._new_points(X)
        memberships = np.zeros((len(points), points.clusters))
        self._sweep(points, memberships=memberships)
        return memberships

    def sparse_memberships(self, X: ArrayLike) -> csr_array:
        """`predict_proba` as a sparse array, in memory that grows only with its non-zeros."""
        points, centers = self._new_points(X), self._centers()

        def part(block: slice) -> csr_array:
            memberships = np.zeros((len(points.X[block]), points.clusters))
            points.sweep_block(block, centers, self.gamma_, memberships=memberships)
            return csr_array(memberships)

        with points.threaded(thread_count(self.threads)):
            return vstack(points.map_blocks(part), format="csr")

    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """The distance from each row to each centre, shape (n, Z)."""
        X = self._new_points(X).X
        return cdist(X, self._centers()).astype(
            np.float32 if X.dtype == np.float32 else np.float64, copy=False
        )

    def score(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the objective of the fitted centres on X."""
        return -self._sweep(self._new_points(X, sample_weight)).objective

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Any, fitting: bool) -> NDArray[Any]:
        try:
            X = validate_data(self, X, reset=fitting, dtype="numeric", ensure_all_finite=False)
            X = X.astype(np.float64) if X.dtype == object else X
        except ValueError as error:
            raise InputError(f"X must be a table of numbers, of shape (rows, columns). {error}") from None
        if X.dtype.kind not in "biuf":
            raise InputError(f"X holds {X.dtype} values. Convert them to real numbers first.")
        check_values(X, fitting=fitting)
        return X

    def _set_up(
        self, X: ArrayLike, sample_weight: ArrayLike | None, descents: int = 0
    ) -> tuple[Points, Points, ClusterSettings]:
        """The rows as given, the rows to fit, and the checked parameters.

        `descents` is how many gradient runs the caller will hold at once.
        """
        clusters = as_count(self.n_clusters, "n_clusters", 1, MAX_CLUSTERS)
        method, threads = as_choice(self.method, "method", METHODS), thread_count(self.threads)
        max_iter = as_count(
            MAX_ITER[method] if self.max_iter is None else self.max_iter, "max_iter", 1, 10**9
        )
        tol = as_amount(self.tol, "tol", 1.0)
        X = self._checked(X, fitting=True)
        if len(X) < clusters:
            raise InputError(
                f"There are more clusters than rows (n_clusters={clusters}, n_samples={len(X)}). "
                "Ask for fewer clusters."
            )
        check_memberships(max(descents, method != "closed_form") * len(X), clusters)
        init = None
        if isinstance(self.init, str):
            as_choice(self.init, "init, unless it is an array of centres,", ["k-means++"])
        elif len(init := as_rows(self.init, "init", X.shape[1])) != clusters:
            raise InputError(f"init has {len(init)} centres, but n_clusters is {clusters}. Make them agree.")
        search = float(method == "closed_form" and init is None)
        search = search if self.search is None else as_amount(self.search, "search", 1e6)
        points = Points(X, as_weights(sample_weight, len(X)), clusters)
        distinct = prepare(points, search)
        gamma = default_gamma(distinct, threads) if self.gamma is None else as_gamma(self.gamma)
        return points, distinct, ClusterSettings(gamma, method, init, search, max_iter, tol, threads)

    def _seeds(self, count: int) -> list[int]:
        state = self.random_state
        try:
            source = state if isinstance(state, np.random.Generator) else check_random_state(state)
        except ValueError:
            raise InputError(
                f"random_state must be a whole number from 0 to 2**32 - 1, a RandomState, a Generator or "
                f"None; got {state!r}."
            ) from None
        return (source.random(count) * 2**53).astype(np.int64).tolist()

    def _centers(self) -> Array:
        return np.array(self.cluster_centers_, np.float64, order="C")

    def _new_points(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Points:
        check_is_fitted(self, "cluster_centers_")
        X = self._checked(X, fitting=False)
        if X.shape[1] != self.cluster_centers_.shape[1]:
            raise InputError("cluster_centers_ and X have different numbers of columns. Fit the model again.")
        return Points(X, as_weights(sample_weight, len(X)), len(self.cluster_centers_))

    def _sweep(self, points: Points, **outputs: Any) -> State:
        with points.threaded(thread_count(self.threads)):
            return points.sweep(self._centers(), self.gamma_, **outputs)


def _degeneracy(state: State, points: Points, distinct: Points, gamma: float) -> str:
    """What to tell the user if the fit has fewer clusters than were asked for."""
    clusters = points.clusters
    if clusters == 1:
        return ""
    merged = (neighbours(state.centers)[0] <= 0.01 * math.sqrt(state.distortion / points.mass)).sum()
    if len(distinct) < clusters or (not state.distortion and (merged or state.empty)):
        return f"X has fewer distinct rows than the {clusters} clusters. Ask for fewer clusters."
    if merged:
        return (
            f"{merged} of the {clusters} centres have merged with another at gamma={gamma:.6g}, so labels "
            "among them mean nothing. Lower gamma, or ask for fewer clusters."
        )
    if state.empty:
        return f"{state.empty} of the {clusters} clusters are empty. Try another start, or fewer clusters."
    return ""
