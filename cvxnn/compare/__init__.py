"""Each job's exact method beside gradient descent from many starts, in one form (docs/comparing.md)."""

from cvxnn._core.report import Report, table
from cvxnn.compare.examples import example
from cvxnn.compare.fits import clustering, relu_training
from cvxnn.compare.programs import control_input, horizon_plan

__all__ = ["Report", "clustering", "control_input", "example", "horizon_plan", "relu_training", "table"]
