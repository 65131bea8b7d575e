"""Model predictive control: from a plant's log to certified plans (docs/control.md). No torch is needed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "Building": "building",
    "ClosedLoop": "loop",
    "Dynamics": "dynamics",
    "DynamicsReport": "report",
    "MPC": "mpc.controller",
    "Plan": "mpc.plan",
    "Response": "response",
    "excite": "excitation",
    "fit_dynamics": "identification.search",
    "load_dynamics": "dynamics",
    "run_closed_loop": "loop",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from cvxnn.control.building import Building as Building
    from cvxnn.control.dynamics import Dynamics as Dynamics
    from cvxnn.control.dynamics import load_dynamics as load_dynamics
    from cvxnn.control.excitation import excite as excite
    from cvxnn.control.identification.search import fit_dynamics as fit_dynamics
    from cvxnn.control.loop import ClosedLoop as ClosedLoop
    from cvxnn.control.loop import run_closed_loop as run_closed_loop
    from cvxnn.control.mpc.controller import MPC as MPC
    from cvxnn.control.mpc.plan import Plan as Plan
    from cvxnn.control.report import DynamicsReport as DynamicsReport
    from cvxnn.control.response import Response as Response
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cvxnn.control' has no attribute {name!r}")
        return getattr(import_module(f"cvxnn.control.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
