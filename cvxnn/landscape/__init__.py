"""Global optima of one-hidden-layer ReLU networks under squared loss (docs/landscape.md).

>>> from cvxnn import landscape
>>> result = landscape.global_optimum([0, 1, 2], [-1, 2, 2], neurons=1)
>>> str(result.status), round(result.value, 9)
('optimal', 1.8)
"""

from cvxnn.landscape.approximate import approximate_optimum
from cvxnn.landscape.cells.arrangement import count_cells, estimate_cells, list_cells, sample_cells
from cvxnn.landscape.cells.inside import CellFit, fit_cell
from cvxnn.landscape.cells.minima import GenuineShare, LocalMinimum, genuine_share, local_minima
from cvxnn.landscape.decay.lasso import weight_decay_optimum
from cvxnn.landscape.descent import DescentComparison, DescentRuns, compare_descent, gradient_descent
from cvxnn.landscape.heuristics.reduction import Representatives, reduce_samples
from cvxnn.landscape.network import NetworkResult, ReluNetwork, as_network
from cvxnn.landscape.optimum import global_optimum
from cvxnn.landscape.proof.certificate import Certificate
from cvxnn.landscape.verification import Verification, verify

__all__ = [
    "CellFit",
    "Certificate",
    "DescentComparison",
    "DescentRuns",
    "GenuineShare",
    "LocalMinimum",
    "NetworkResult",
    "ReluNetwork",
    "Representatives",
    "Verification",
    "approximate_optimum",
    "as_network",
    "compare_descent",
    "count_cells",
    "estimate_cells",
    "fit_cell",
    "genuine_share",
    "global_optimum",
    "gradient_descent",
    "list_cells",
    "local_minima",
    "reduce_samples",
    "sample_cells",
    "verify",
    "weight_decay_optimum",
]
