"""Soft clustering, in closed form and by gradient descent. The closed form needs neither torch nor cvxpy."""

from cvxnn.cluster.bound import check_bound, lower_bound
from cvxnn.cluster.comparison import Comparison, Run, Sweep, compare, sweep_gamma
from cvxnn.cluster.estimator import SoftKMeans
from cvxnn.cluster.exact import best_memberships, objective

__all__ = [
    "Comparison",
    "Run",
    "SoftKMeans",
    "Sweep",
    "best_memberships",
    "check_bound",
    "compare",
    "lower_bound",
    "objective",
    "sweep_gamma",
]
