"""The frozen float64 network, with its names, data region and fit report. NumPy only."""

from cvxnn.model.context import ContextPath
from cvxnn.model.convex import ConvexModel, load
from cvxnn.model.kinds import Kinds
from cvxnn.model.region import Region
from cvxnn.model.report import FitReport

__all__ = ["ContextPath", "ConvexModel", "FitReport", "Kinds", "Region", "load"]
