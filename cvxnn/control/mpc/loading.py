"""Reading controllers and plans (docs/file-formats.md)."""

import math
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, as_array
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive
from cvxnn._core.result import Result
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.certificate import PlanCertificate
from cvxnn.control.mpc.choices import Choices
from cvxnn.control.mpc.controller import MPC, Memory
from cvxnn.control.mpc.goal import Goal, Situation, Terms, read_terms
from cvxnn.control.mpc.layout import LINEARISED, TRUE, Layout
from cvxnn.control.mpc.plan import Plan
from cvxnn.control.mpc.saving import FORMAT_VERSION, fingerprint
from cvxnn.control.mpc.stage import Stage, usual_states
from cvxnn.control.mpc.terms import TERMS
from cvxnn.control.mpc.terms.base import shape_of
from cvxnn.control.observer import Observer
from cvxnn.program.evaluate import node_values
from cvxnn.program.program import Candidate
from cvxnn.program.tree import Tree


def load_controller(path: FilePath) -> MPC:
    """Read what `MPC.save` wrote. No code in the file is ever run."""
    with read_archive(path, "controller", FORMAT_VERSION) as (header, arrays):
        dynamics, mpc = (
            Dynamics.from_archive(header["dynamics"], _within("dynamics/", arrays)),
            MPC.__new__(MPC),
        )
        limit = math.inf if header["time_limit"] is None else header["time_limit"]
        mpc.set_up(*_problem(dynamics, arrays), {"node_limit": None} | header | {"time_limit": limit})
        seen, kept = _within("observer/", arrays), _within("memory/", arrays)
        shapes = {
            "plan": mpc.goal.lower.shape,
            "peak": (1,),
            "ages": (dynamics.n_inputs,),
            "clock": (min(kept["clock"].size, 1),),
            "disturbances": (len(dynamics.disturbance_names) * bool(kept["disturbances"].size),),
        }
        observer = Observer.from_arrays(dynamics, seen, mpc.offset_gain) if seen else None
        flags: dict[str, Any] = {"failed": bool(header["failed"]), "search": str(header.get("search", ""))}
        mpc.memory = Memory(observer, **flags | _checked(kept, shapes))
        return mpc


def load_plan(path: FilePath, dynamics: Dynamics) -> Plan:
    """Read a saved plan, given the dynamics that it was planned with. Only `check` vouches for it."""
    if not isinstance(dynamics, Dynamics):
        raise InputError(f"{path} holds a plan, so its Dynamics are needed; got {type(dynamics).__name__}.")
    with read_archive(path, "plan", FORMAT_VERSION) as (header, arrays):
        if header["dynamics"] == fingerprint(dynamics):
            return _restore_plan(header, arrays, dynamics)
    raise InputError(f"{path} was planned with other dynamics. Give the very ones that it was planned with.")


def _restore_plan(header: dict[str, Any], arrays: dict[str, Array], dynamics: Dynamics) -> Plan:
    (goal, terms), stage, claims = _problem(dynamics, arrays), Stage(dynamics), Result.read_claims(header)
    nx, nu, ny = dynamics.n_states, dynamics.n_inputs, len(dynamics.output_names)
    shapes = (nx,), (goal.horizon, len(dynamics.disturbance_names)), (nu,), (nx,), (ny,), (1,), (nu,)
    absent: dict[str, Any] = {"previous": None}
    now = Situation(
        **absent | _checked(_within("now/", arrays), dict(zip(Situation._fields, shapes, strict=True)))
    )
    if not 1 <= float(header["growth"]) < math.inf:
        raise InputError("growth must be 1 or more.")
    shape = shape_of(goal, terms)._replace(
        has_previous=now.previous is not None, growth=float(header["growth"])
    )
    parts, gain = (goal, shape, stage, usual_states(goal, stage)), arrays.get("gain")
    layout = Layout(
        *parts,
        gain=None if gain is None else _checked({"gain": gain}, {"gain": (len(goal.starts), nu, nx)})["gain"],
    )
    own = {name: as_array(array, name) for name, array in _within("proof/", arrays).items()}
    proof = Candidate(own.get("point"), own["node_duals"], own["row_duals"], own.get("ray"))
    relaxation, rollout = layout.with_chains((TRUE, LINEARISED)) if header["relaxed"] else None, None
    if claims["point"] is not None:
        inputs = _checked({"x": claims["point"]}, {"x": goal.lower.shape})["x"]
        x = (
            layout.variables(inputs)
            if gain is None
            else np.reshape(np.asarray(proof.point), layout.program.lower.shape)
        )
        states = node_values(layout.program, layout.instance(terms, now).tuning, x)[layout.dynamics.nodes]
        rollout = states, states @ dynamics.readout.T + (dynamics.baseline + now.shift)
    return Plan(
        **claims,
        names=dynamics.input_names,
        certificate=PlanCertificate(layout, terms, now, proof, relaxation, Tree.from_arrays(arrays)),
        output_names=dynamics.output_names,
        rollout=rollout,
        method=str(header["method"]),
    )


def _problem(dynamics: Dynamics, arrays: dict[str, Array]) -> tuple[Goal, Terms]:
    """The goal and terms of a file. Each table must have the shape that the default arguments give it."""
    steps, starts = len(arrays["lower"]), arrays["starts"].astype(np.int64)
    if starts[0] != 0 or (np.diff(starts, append=steps) <= 0).any():
        raise InputError("The blocks do not fit the horizon.")
    defaults = dict(MPC.__init__.__kwdefaults__ or {})
    usual = {kind.setting: kind.read(defaults, dynamics, steps) for kind in TERMS if kind.setting}
    settings = usual | _within("settings/", arrays)
    # A table that is empty by default may have any number of rows.
    shapes = {name: (len(table) or len(settings[name]), *table.shape[1:]) for name, table in usual.items()}
    box = _checked(
        {name: arrays[name] for name in ("lower", "upper")},
        dict.fromkeys(("lower", "upper"), (steps, dynamics.n_inputs)),
        True,
    )
    blank = read_terms(dynamics, steps, (None,) * 5)._asdict()
    terms = Terms(
        **_checked(_within("terms/", arrays), {name: table.shape for name, table in blank.items()}, True)
    )
    choices = Choices.none(steps, dynamics.n_inputs)._asdict()
    sizes = {name: table.shape for name, table in choices.items()}
    choices |= _within("choices/", arrays)
    choices = _checked(choices, sizes | {"levels": (len(choices["levels"]), 2)})
    settings = _checked(settings, shapes, True)
    return Goal(dynamics, box["lower"], box["upper"], starts, settings, Choices(**choices)), terms


def _checked(arrays: dict[str, Array], shapes: dict[str, Any], infinite: bool = False) -> dict[str, Any]:
    for name, array in arrays.items():
        if array.shape != shapes[name] or (np.isnan(array) if infinite else ~np.isfinite(array)).any():
            raise InputError(f"{name} does not fit the dynamics and the horizon.")
    return {name: np.array(array, float, order="C") for name, array in arrays.items()}


def _within(folder: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(folder): array for name, array in arrays.items() if name.startswith(folder)}
