"""From a convex model to its optimum, with a checked bound."""

from cvxnn.solve.arguments import Limit
from cvxnn.solve.problem import Problem, maximize, minimize
from cvxnn.solve.results import Results

__all__ = ["Limit", "Problem", "Results", "maximize", "minimize"]
