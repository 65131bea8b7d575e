"""A planner's outcome as the plan that users read: its status, and what to do about it."""

from cvxnn._core.arrays import Array
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import LOG_MARGIN
from cvxnn.control.mpc.plan import Plan
from cvxnn.control.mpc.planners.convex import Planned
from cvxnn.program.checker.kernel import INFEASIBLE, OPTIMAL, UNBOUNDED


def as_plan(outcome: Planned, own_notes: tuple[str, ...] = (), remark: str = "") -> Plan:
    """`own_notes` are the controller's, and may be empty; `remark` is what the observer has to say."""
    answer, values, certificate, method, message, _ = outcome
    layout, goal, notes = certificate.layout, certificate.layout.goal, tuple(filter(None, own_notes))
    dynamics, inputs, rollout = goal.dynamics, None, None
    if answer.status == OPTIMAL:
        message = ""
    elif answer.status == INFEASIBLE:
        message = certificate.conflict()
    elif answer.status == UNBOUNDED:
        message = "The cost falls without end as the inputs grow. Bound the inputs, or give them a weight."
    if values is not None:
        inputs, states = layout.inputs(values), values[layout.dynamics.nodes]
        rollout = states, states.dot(dynamics.readout.T) + (dynamics.baseline + certificate.now.shift)
        notes += _outside_log(dynamics, rollout[1]) if dynamics.report else ()
    message = message or ("" if answer.status == OPTIMAL else answer.shortfall)
    return Plan(
        answer.shown_status,
        inputs,
        answer.value,
        answer.bound,
        answer.solver,
        dynamics.input_names,
        f"{message} {remark}".strip(),
        notes,
        certificate,
        answer.iterations,
        dynamics.output_names,
        rollout,
        method,
    )


def _outside_log(dynamics: Dynamics, outputs: Array) -> tuple[str, ...]:
    """A note on each output that is planned well beyond its range in the log."""
    notes, (lower, upper) = [], dynamics.output_range
    for name, column, least, most in zip(
        dynamics.output_names, outputs.T.tolist(), lower.tolist(), upper.tolist(), strict=True
    ):
        margin, low, high = LOG_MARGIN * (most - least), min(column), max(column)
        if low < least - margin or high > most + margin:
            notes.append(
                f"The plan takes {name!r} to {high if high > most + margin else low:.4g}, but in the log it "
                f"ran from {least:.4g} to {most:.4g}. The model is only guessing there: limit this output, "
                "or log a test that goes further."
            )
    return tuple(notes)
