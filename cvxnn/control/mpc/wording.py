"""A planner's outcome as the plan that users read: its status, and what to do about it."""

import numpy as np

from cvxnn._core.result import Status
from cvxnn.control.mpc.plan import Plan, PlanCertificate
from cvxnn.control.mpc.planner import Outcome
from cvxnn.program.checker import STATUSES


def as_plan(outcome: Outcome) -> Plan:
    verdict, point, states, certificate = outcome[:4]
    goal, status, message = certificate.layout.goal, STATUSES[verdict.status], outcome.message
    dynamics = goal.dynamics
    if status == Status.OPTIMAL:
        message = ""
    elif status == Status.INFEASIBLE:
        message = _conflict(certificate)
    elif outcome.out_of_time:
        found = (
            "before a feasible plan was found"
            if point is None
            else "with a feasible plan that is not proven best"
        )
        status, message = (
            Status.LIMIT,
            f"The time limit came {found}. Allow more time, or shorten the horizon.",
        )
    elif not message:
        fault = "failed its check" if point is None else "has a gap above the tolerance"
        message = (
            f"The answer of the {outcome.solver} solver {fault}. Try another solver, or better scaled units."
        )
    rollout = None
    if states is not None:
        rollout = states, states @ dynamics.readout.T + (dynamics.baseline + certificate.now.shift)
    return Plan(
        status,
        None if point is None else point.reshape(goal.lower.shape).copy(),
        verdict.value,
        verdict.bound,
        outcome.solver,
        dynamics.input_names,
        message,
        (),
        certificate,
        outcome.iterations,
        dynamics.output_names,
        rollout,
        outcome.method,
        outcome.solver_bound,
    )


def _conflict(certificate: PlanCertificate) -> str:
    """Name the limits that have a share in the proof."""
    layout = certificate.twin or certificate.layout
    shares = certificate.proof.row_duals[1:] * layout.program.row_scales[1:]
    steps: dict[str, list[int]] = {}
    for row in 1 + np.flatnonzero(shares >= 1e-3 * shares.max()):
        label, step = layout.describe_row(int(row))
        steps.setdefault(label, []).append(step)
    parts = [
        f"{label} at step {at[0]}" if at[0] == at[-1] else f"{label} in steps {at[0]} to {at[-1]}"
        for label, at in steps.items()
    ]
    return f"No inputs within their bounds meet {' and '.join(parts)}. Relax a limit, or use soft_limits."
