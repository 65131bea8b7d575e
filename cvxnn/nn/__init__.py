"""Input convex networks as torch modules, their training, and `fit`."""

from cvxnn.nn.fitting import fit
from cvxnn.nn.holdout import held_out_rows
from cvxnn.nn.networks import ICNN, PICNN
from cvxnn.nn.scaling import Scaling
from cvxnn.nn.training import History, train

__all__ = ["ICNN", "PICNN", "History", "Scaling", "fit", "held_out_rows", "train"]
