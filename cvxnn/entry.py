"""One way in for every job: `load` and `check`. Each imports only the job that its argument belongs to."""

from pkgutil import resolve_name
from typing import Any

from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, archive_kind
from cvxnn._core.result import Check, Result, Verifiable

_LOADERS = {
    "model": "cvxnn.model:load",
    "dynamics": "cvxnn.control:load_dynamics",
    "controller": "cvxnn.control.mpc.saving:load_controller",
    "density": "cvxnn.invertible:load",
    "flow": "cvxnn.invertible:load",
    "classifier": "cvxnn.invertible:load",
    "relu certificate": "cvxnn.landscape:Certificate.load",
}
_ELSEWHERE = {
    "result": "Read it with cvxnn.load_result, which also takes the models that it was solved with.",
    "relu checkpoint": "Give it as `checkpoint` to the search that it belongs to.",
}


def load(path: FilePath) -> Any:
    """Read a saved model, dynamics, controller, density, classifier, network or ReLU certificate. No code in
    the file is ever run."""
    kind = archive_kind(path)
    if kind not in _LOADERS:
        remedy = _ELSEWHERE.get(kind, "Upgrade cvxnn to open it.")
        raise InputError(f"{path} holds a cvxnn {kind}, but a cvxnn model is needed here. {remedy}")
    return resolve_name(_LOADERS[kind])(path)


def check(result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
    """Check any job's result against its problem: the status, the value and the bound.

    Args:
        exact: Do every sum and product in rational arithmetic. For convex models and plans.
        tolerance: The relative gap that counts as optimal; by default, the job's own.
    """
    certificate = getattr(result, "certificate", None)
    if isinstance(certificate, Verifiable):
        return certificate.verify(result, exact=exact, tolerance=tolerance)
    from cvxnn.solve import certificate as convex

    return convex.check(result, exact=exact, tolerance=convex.TOLERANCE if tolerance is None else tolerance)  # type: ignore[return-value]
