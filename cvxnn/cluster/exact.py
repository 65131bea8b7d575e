"""The objective and the membership step on their own, for centres and distances from anywhere."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from cvxnn._core.arrays import Array, as_matrix
from cvxnn._core.errors import InputError
from cvxnn.cluster import kernels
from cvxnn.cluster.cost import total_cost
from cvxnn.cluster.inputs import as_gamma, as_rows, as_weights
from cvxnn.cluster.points import Points


def best_memberships(squared_distances: ArrayLike, gamma: float) -> Array:
    """For each row d² of shape (Z,), the s on the simplex that minimises s·d² + γ‖s‖².

    That is the projection of −d²/(2γ) onto the simplex. With γ = 0 the first of the nearest takes all.

    >>> best_memberships([[1.0, 2.0, 9.0]], gamma=1.0)
    array([[0.75, 0.25, 0.  ]])
    """
    gamma = as_gamma(gamma)
    costs = as_matrix(squared_distances, "squared_distances")
    if np.ndim(squared_distances) != 2 or not costs.shape[1]:
        raise InputError(
            "squared_distances must have one row for each point and one column for each cluster."
        )
    shares = np.zeros(costs.shape)
    if gamma:
        kernels.project_rows(np.require(costs, requirements=["C", "W"]), gamma, shares)
    else:
        shares[np.arange(len(costs)), costs.argmin(axis=1)] = 1.0
    return shares


def objective(
    X: ArrayLike,
    centers: ArrayLike,
    gamma: float,
    memberships: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Σ_i w_i Σ_j (s_ij‖x_i − c_j‖² + γ·s_ij²), at the given memberships (n, Z) or else at the best ones.

    >>> objective([[0.0], [4.0]], centers=[[1.0], [4.0]], gamma=0.5)
    2.0
    """
    X, gamma = as_rows(X, "X"), as_gamma(gamma)
    centers = as_rows(centers, "centers", X.shape[1])
    points = Points(X, as_weights(sample_weight, len(X)), len(centers))
    if memberships is None:
        return points.sweep(centers, gamma).objective
    shares = as_rows(memberships, "memberships", len(centers))
    if len(shares) != len(X) or shares.min() < -1e-6 or np.abs(shares.sum(axis=1) - 1).max() > 1e-6:
        raise InputError("memberships must have a row for each row of X, non-negative and adding up to 1.")
    return float(total_cost(shares, cdist(X, centers, "sqeuclidean"), gamma, points.all_weights()))
