"""From a convex model to its optimum, with a checked bound."""

from cvxnn.solve.arguments import Limit
from cvxnn.solve.certificate import Check, check, load_result, save_result
from cvxnn.solve.problem import Problem, maximize, minimize
from cvxnn.solve.results import Results

__all__ = [
    "Check",
    "Limit",
    "Problem",
    "Results",
    "check",
    "load_result",
    "maximize",
    "minimize",
    "save_result",
]
