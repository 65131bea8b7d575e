"""One way in for every job: loading, saving results and checking them. Each imports only the job that its
argument belongs to."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from zipfile import is_zipfile

from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, archive_kind
from cvxnn._core.result import Check, Result, Verifiable

if TYPE_CHECKING:
    from cvxnn.control import Dynamics
    from cvxnn.model import ConvexModel

_LOADERS = {
    "model": "cvxnn.model:load",
    "dynamics": "cvxnn.control:load_dynamics",
    "controller": "cvxnn.control.mpc.loading:load_controller",
    "density": "cvxnn.invertible:load",
    "flow": "cvxnn.invertible:load",
    "classifier": "cvxnn.invertible:load",
    "relu certificate": "cvxnn.landscape:Certificate.load",
}
_ELSEWHERE = {
    "result": "Read it with cvxnn.load_result, which also takes the models that it was solved with.",
    "plan": "Read it with cvxnn.load_result, which also takes the dynamics that it was planned with.",
    "relu checkpoint": "Give it as `checkpoint` to the search that it belongs to.",
}


def load(path: FilePath) -> Any:
    """Read a saved model, dynamics, controller, density, classifier, network or ReLU certificate. No code in
    the file is ever run."""
    if Path(path).suffix.lower() == ".json" and not is_zipfile(path):
        return resolve_name("cvxnn.landscape.network:read_network")(path)[0]
    kind = archive_kind(path)
    if kind not in _LOADERS:
        remedy = _ELSEWHERE.get(kind, "Upgrade cvxnn to open it.")
        raise InputError(f"{path} holds a cvxnn {kind}, but a cvxnn model is needed here. {remedy}")
    return resolve_name(_LOADERS[kind])(path)


def check(result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
    """Check any job's result against its problem: the status, the value and the bound.

    Args:
        exact: Do every sum and product in rational arithmetic. For the results of a `Problem`, and plans.
        tolerance: The relative gap that counts as optimal; by default, the job's own.
    """
    certificate = getattr(result, "certificate", None) or getattr(result, "claim", None)
    if not isinstance(certificate, Verifiable):
        raise InputError("This is not a result with a certificate. Read a saved one with load_result.")
    return certificate.verify(result, exact=exact, tolerance=tolerance)


def save_result(result: Result, path: FilePath) -> None:
    """Write a result or a plan with its problem and certificate, but not its models, for `check`."""
    save = getattr(getattr(result, "certificate", None), "save_result", None)
    if save is None:
        raise InputError("This is not a result of minimize, maximize or MPC.step.")
    save(result, path)


def load_result(
    path: FilePath, model: "ConvexModel | Sequence[ConvexModel] | Dynamics", *limit_models: "ConvexModel"
) -> Result:
    """Read a saved result or plan, given the models or dynamics behind it. Only `check` vouches for it."""
    plan = archive_kind(path) == "plan"
    loader = "cvxnn.control.mpc.loading:load_plan" if plan else "cvxnn.solve.certificate:load_result"
    own = model if isinstance(model, list | tuple) and not plan else [model]
    return resolve_name(loader)(path, *own, *(() if plan else limit_models))
