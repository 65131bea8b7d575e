"""Input convex networks as torch modules, their training, and `fit`."""

from typing import TYPE_CHECKING, Any

from cvxnn.nn.fitting.fit import fit
from cvxnn.nn.fitting.split import held_out_rows
from cvxnn.nn.importing.convex import from_torch
from cvxnn.nn.modules.networks import ICNN, PICNN
from cvxnn.nn.modules.scaling import Scaling
from cvxnn.nn.training import History, train

__all__ = [
    "ICNN",
    "PICNN",
    "Argmin",
    "History",
    "Scaling",
    "UnsolvedItemsError",
    "fit",
    "from_torch",
    "held_out_rows",
    "train",
]

if TYPE_CHECKING:
    from cvxnn.nn.argmin.layer import Argmin, UnsolvedItemsError
else:

    def __getattr__(name: str) -> Any:
        """The argmin layer imports the solver, which fitting does not need."""
        if name not in ("Argmin", "UnsolvedItemsError"):
            raise AttributeError(f"module 'cvxnn.nn' has no attribute {name!r}")
        from cvxnn.nn.argmin import layer as argmin

        return getattr(argmin, name)
