"""Networks as torch modules, their training, `fit`, and importing. Names are imported on first use."""

from typing import TYPE_CHECKING

from cvxnn._core.lazy import on_first_use

_HOMES = {
    "ICNN": "modules.networks",
    "PICNN": "modules.networks",
    "Argmin": "argmin.layer",
    "History": "training",
    "Scaling": "modules.scaling",
    "UnsolvedItemsError": "argmin.layer",
    "fit": "fitting.fit",
    "from_torch": "importing.torch_modules",
    "held_out_rows": "fitting.split",
    "import_network": "importing.network",
    "train": "training",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from cvxnn.nn.argmin.layer import Argmin as Argmin
    from cvxnn.nn.argmin.layer import UnsolvedItemsError as UnsolvedItemsError
    from cvxnn.nn.fitting.fit import fit as fit
    from cvxnn.nn.fitting.split import held_out_rows as held_out_rows
    from cvxnn.nn.importing.network import import_network as import_network
    from cvxnn.nn.importing.torch_modules import from_torch as from_torch
    from cvxnn.nn.modules.networks import ICNN as ICNN
    from cvxnn.nn.modules.networks import PICNN as PICNN
    from cvxnn.nn.modules.scaling import Scaling as Scaling
    from cvxnn.nn.training import History as History
    from cvxnn.nn.training import train as train
else:  # hidden from type checkers, which would take a misspelt name for Any
    __getattr__, __dir__ = on_first_use(globals(), _HOMES)
