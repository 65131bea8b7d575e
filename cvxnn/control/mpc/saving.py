"""Writing controllers and plans (docs/file-formats.md)."""

from __future__ import annotations

import hashlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.files import FilePath, write_archive
from cvxnn._core.result import Result
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import Goal, Terms

if TYPE_CHECKING:
    from cvxnn.control.mpc.certificate import PlanCertificate
    from cvxnn.control.mpc.controller import MPC

FORMAT_VERSION = 1


def save_controller(mpc: MPC, path: FilePath) -> None:
    """Write a controller with its dynamics and its memory."""
    (dynamics, weights), memory = mpc.dynamics.to_archive(), mpc.memory._asdict()
    header = {name: getattr(mpc, name) for name in ("offset_gain", "method", "solver", "note")}
    header |= {name: mpc.options[name] for name in ("tolerance", "node_limit")}
    header |= {"time_limit": mpc.time_limit if mpc.time_limit < math.inf else None}
    arrays = _problem_arrays(mpc.goal, mpc.terms) | _under("dynamics/", weights) | _under("memory/", memory)
    arrays |= _under("observer/", mpc.memory.observer.to_arrays() if mpc.memory.observer else {})
    write_archive(
        path,
        "controller",
        FORMAT_VERSION,
        header | {"dynamics": dynamics, "failed": memory["failed"], "search": memory["search"]},
        arrays,
    )


def save_plan(certificate: PlanCertificate, result: Result, path: FilePath) -> None:
    """Write a plan with its problem and certificate, but not its dynamics."""
    layout, terms, now, proof, relaxation, tree = certificate
    header = result.claims() | {"method": getattr(result, "method", None)}
    header |= {
        "dynamics": fingerprint(layout.goal.dynamics),
        "growth": layout.shape.growth,
        "relaxed": bool(relaxation),
    }
    arrays = (
        _problem_arrays(layout.goal, terms)
        | _under("now/", now._asdict())
        | _under("proof/", proof._asdict())
        | (tree.to_arrays() if tree else {})
    )
    write_archive(path, "plan", FORMAT_VERSION, header, arrays | _under("", {"gain": layout.gain}))


def _problem_arrays(goal: Goal, terms: Terms) -> dict[str, Array]:
    arrays: dict[str, Any] = {"lower": goal.lower, "upper": goal.upper, "starts": goal.starts}
    arrays |= _under("choices/", goal.choices._asdict())
    return arrays | _under("settings/", goal.settings) | _under("terms/", terms._asdict())


def fingerprint(dynamics: Dynamics) -> str:
    """A digest of all that bears on a plan. Saved plans hold it, so it must never change."""
    numbers = np.r_[dynamics.n_inputs, dynamics.readout.ravel(), dynamics.baseline].astype("<f8")
    return hashlib.sha256(dynamics.model.fingerprint.encode() + numbers.tobytes()).hexdigest()


def _under(folder: str, values: dict[str, Any]) -> dict[str, Array]:
    return {folder + name: value for name, value in values.items() if isinstance(value, np.ndarray)}
