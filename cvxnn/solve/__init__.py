"""From a convex model to its optimum, with a checked bound."""

from cvxnn.solve.arguments import Limit
from cvxnn.solve.certificate import Check, check, load_result, save_result
from cvxnn.solve.problem import Problem, maximize, minimize

__all__ = ["Check", "Limit", "Problem", "check", "load_result", "maximize", "minimize", "save_result"]
