"""Input convex networks as torch modules, their training, and `fit`."""

from cvxnn.nn.data import held_out_rows
from cvxnn.nn.fitting import fit
from cvxnn.nn.networks import ICNN, PICNN
from cvxnn.nn.scaling import Scaling
from cvxnn.nn.training import train

__all__ = ["ICNN", "PICNN", "Scaling", "fit", "held_out_rows", "train"]
