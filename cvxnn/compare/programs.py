"""The control input and the horizon plan: one program, solved exactly and descended in torch."""

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn._core.report import Report, timed
from cvxnn._core.result import Result
from cvxnn.model import ConvexModel
from cvxnn.model.trainable import activate
from cvxnn.nn.descent import check_batch, descend
from cvxnn.program.checker.tolerances import objective_spread
from cvxnn.program.program import Instance, Program, layer_parts, row_owners
from cvxnn.solve import Problem
from cvxnn.solve.solvers.interface import Deadline, with_finite_limits

if TYPE_CHECKING:
    from cvxnn.control import MPC

_PENALTY = "Gradient descent meets the limits through a penalty, weighted with help from the exact result."
_DISCRETE = (
    "Gradient descent cannot choose whole numbers, levels or what is on. Fix those choices with bounds, or "
    "treat the inputs as continuous."
)
_MOST_RAISES = 8


def control_input(
    problem: Problem | ConvexModel,
    context: ArrayLike | Mapping[str, float] | None = None,
    linear_cost: ArrayLike | Mapping[str, float] | None = None,
    *,
    maximize: bool = False,
    solver: str = "auto",
    starts: int = 64,
    steps: int = 300,
    seed: int = 0,
) -> Report:
    """The proven optimum of a problem, or of a fitted model inside its data, beside projected Adam.

    For an ordinary ReLU network that is the global optimum, by branch and bound.
    """
    problem = problem if isinstance(problem, Problem) else Problem(problem)
    check_batch(starts, steps)

    def solve(problem: Problem) -> Result:
        return (problem.maximize if maximize else problem.minimize)(context, linear_cost, solver)

    cold = copy.deepcopy(problem)  # a copy keeps no cuts
    solve(problem)  # pays for compilation
    exact, seconds = timed(lambda: solve(cold))
    certificate = exact.certificate
    program, sign = certificate.statement.program(certificate.sign), certificate.sign
    posed = program, certificate.instance(program), certificate.row_duals
    job = "global input" if certificate.statement.needs_tree(sign) else "control input"
    return _descended(job, exact, seconds, *posed, sign, starts=starts, steps=steps, seed=seed)


def horizon_plan(mpc: "MPC", *, starts: int = 16, steps: int = 1000, seed: int = 0, **step: Any) -> Report:
    """One step of a controller, with the arguments of `MPC.step`, beside projected Adam on the same rollout.

    Both sides are handed the estimated state, and start cold. The controller is left as it was.
    """
    from cvxnn.control.mpc.planners.convex import Request
    from cvxnn.control.mpc.wording import as_plan

    if not hasattr(mpc, "step"):
        raise InputError(f"A cvxnn.control.MPC is needed; got {type(mpc).__name__}.")
    check_batch(starts, steps)
    if mpc.goal.encoding.discrete:
        raise InputError(
            "Gradient descent cannot plan inputs that switch or take whole numbers. Compare with continuous "
            "ones (--continuous)."
        )
    first = copy.deepcopy(mpc).step(**step)  # estimates the state, and pays for compilation
    layout, terms, now = first.certificate[:3]
    cold, solver = mpc.new_planner(terms, layout.shape), step.get("solver") or mpc.solver
    limit = step.get("time_limit") or mpc.time_limit
    exact, seconds = timed(
        lambda: as_plan(cold.solve(terms, now, Request(solver, Deadline(limit), global_bound=True)))
    )
    # Only a convex problem has multipliers of its own.
    duals = exact.certificate.proof.row_duals * (exact.method == "convex")
    posed = layout.program, layout.instance(terms, now), duals
    return _descended("horizon plan", exact, seconds, *posed, 1, starts=starts, steps=steps, seed=seed)


def _descended(
    job: str,
    exact: Result,
    seconds: float,
    program: Program,
    instance: Instance,
    duals: Array,
    sign: int,
    **run: Any,
) -> Report:
    if exact.point is None:
        raise NoSolutionError(
            f"There is no optimum to compare with (status: {exact.status}). {exact.message}"
        )
    if (program.lower < program.upper)[program.integers].any():
        raise InputError(_DISCRETE)
    if np.isinf(program.upper - program.lower).any():
        raise InputError(
            "Gradient descent draws its starts from a finite box. Give finite bounds, and for an unstable "
            "plant a shorter horizon."
        )
    instance = with_finite_limits(program, instance)
    check_batch(run["starts"], run["steps"], len(program.leaks) + len(program.row_starts))
    # Above its multiplier, a penalty is exact: no point that breaks a limit scores below the optimum.
    scale = objective_spread(program, instance.cost)
    scales = np.where(program.row_scales > 0, program.row_scales, np.inf)
    penalties = (2 * np.maximum(duals, 0) + scale / scales)[1:]
    bare = rollout(program, instance, 0 * penalties)
    # With no multipliers to go by, it is raised until no run gets ahead by breaking a limit.
    for _ in range(_MOST_RAISES + 1):
        runs = descend(rollout(program, instance, penalties), program.lower, program.upper, **run)
        gained, paid = (
            sign * exact.value - runs.values[-1],
            runs.values[-1] - bare(torch.tensor(runs.points)).numpy(),
        )
        if not (np.minimum(gained, paid) > 1e-6 * scale).any():
            break
        penalties = 10 * penalties
    else:
        raise NoSolutionError(
            "No penalty keeps gradient descent within the limits. Compare with soft limits."
        )
    return Report(
        job, exact, seconds, runs.seconds, sign * runs.values, sign, (_PENALTY,) * (len(scales) > 1)
    )


def rollout(program: Program, instance: Instance, penalties: Array) -> Callable[[Tensor], Tensor]:
    """A program's objective, plus `penalties` times each row's excess, for a batch of points in torch."""
    d, rows = len(program.lower), len(program.row_scales)
    # Only variables and networks' outputs are kept; hidden units feed nothing but the next layer.
    joints = np.flatnonzero(program.leaks == 1)
    layers: list[tuple[Any, ...]] = []
    for layer in program.layers:
        nodes, matrix, sources, centers, factors, biases = layer_parts(program, layer)
        matrix, inputs = matrix * instance.tuning[factors, None], int((program.leaks[sources] == 1).sum())
        arrays = (
            joints.searchsorted(sources[:inputs]),
            matrix[:inputs],
            matrix[inputs:],
            instance.tuning[biases] - centers @ matrix,
        )
        curves = program.curves[nodes] if len(program.curves) else None
        layers.append((float(program.leaks[nodes.start]), curves, *map(torch.tensor, arrays)))
    owners = row_owners(program)
    dense = np.zeros((len(joints), len(program.row_starts) - 1))
    dense[joints.searchsorted(program.row_nodes), owners] = program.row_weights
    dense[:d, 0] += instance.cost
    weights, limits, prices, curvatures, targets = map(
        torch.tensor, (dense, instance.limits[1:], penalties, program.curvatures, instance.targets)
    )

    def objective(x: Tensor) -> Tensor:
        known, hidden, inputs = x, None, x
        for leak, curves, places, direct, passed, bias in layers:
            inputs = known.index_select(1, places) if hidden is None else inputs
            total = torch.addmm(bias, inputs, direct)
            total = total if hidden is None else torch.addmm(total, hidden, passed)
            if leak == 1:
                known, hidden = torch.cat((known, total), dim=1), None
            else:
                hidden = activate(total, leak, curves)
        values = known @ weights
        return (
            values[:, 0]
            + (values[:, 1:rows] - limits).relu() @ prices
            + (values[:, rows:] - targets).square() @ curvatures
        )

    return objective
