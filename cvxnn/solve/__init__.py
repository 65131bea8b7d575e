"""From a convex model to its optimum, with a checked bound."""

from cvxnn.solve.arguments import Limit
from cvxnn.solve.caution import LimitState
from cvxnn.solve.problem import Problem, maximize, minimize
from cvxnn.solve.results import Results
from cvxnn.solve.trade_off import TradeOff

__all__ = ["Limit", "LimitState", "Problem", "Results", "TradeOff", "maximize", "minimize"]
