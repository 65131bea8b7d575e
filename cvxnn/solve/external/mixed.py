"""A program that breaks the sign rules, solved as a mixed-integer LP through cvxpy and HiGHS."""

import time
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.threads import without_warnings
from cvxnn.program.checker import FAILED, check_candidate
from cvxnn.program.intervals import node_ranges
from cvxnn.program.program import Candidate, Instance, Program, layer_parts
from cvxnn.solve.external.epigraph import Epigraph

_OPTIONS = {"mip_rel_gap": 0.0, "mip_feasibility_tolerance": 1e-9, "primal_feasibility_tolerance": 1e-9}


class Search(NamedTuple):
    """The best point that the checker found feasible, and what HiGHS says, which no checker can repeat."""

    point: Array | None
    bound: float
    """Infinite if HiGHS finds that there is no point."""
    finished: bool
    trouble: str = ""


def pressed_upward(program: Program, tuning: Array) -> NDArray[np.bool_]:
    """The nodes that some row would gain by raising. The epigraph would give such a ReLU slack."""
    signs = np.zeros((2, len(program.leaks)), bool)
    linear = np.arange(len(program.row_nodes)) < program.row_starts[len(program.row_scales)]
    signs[0, program.row_nodes[(program.row_weights > 0) | ~linear]] = True
    signs[1, program.row_nodes[(program.row_weights < 0) | ~linear]] = True
    for layer in program.layers[::-1]:
        nodes, matrix, sources, _, factors, _ = layer_parts(program, layer)
        matrix = matrix.T * tuning[factors]
        passed = signs[:, nodes] @ (matrix > 0) | signs[::-1, nodes] @ (matrix < 0)
        for side in (0, 1):
            signs[side, sources[passed[side]]] = True
    return signs[1]


def solve_mixed(program: Program, instance: Instance, tolerance: float, deadline: float) -> Search:
    """Give each such ReLU a binary switch, with big-M values from the ranges of the nodes.

    HiGHS takes no squares beside integers. Each is held from below by tangents, which are added at every
    solution until the value there meets the bound.
    """
    tuned = program._replace(usual_tuning=instance.tuning)
    epigraph = Epigraph(tuned, retuned=False)
    scale = epigraph.set_instance(instance)
    rules = [*epigraph.optimum.constraints, *_switches(epigraph, instance.tuning)]
    objective, squares = epigraph.linear_objective, epigraph.squared
    if squares is not None:
        floors = cp.Variable(squares.size, nonneg=True)
        objective += program.row_scales[0] / scale * cp.sum(floors)
        touch = [np.full(squares.size, sign * 0.5**k) for k in range(12) for sign in (1, -1)]
    d, nothing = len(program.lower), (0 * program.leaks, 0 * program.row_scales)
    constant = instance.cost @ epigraph.middles[:d] + epigraph.offsets[0] * program.row_scales[0]
    best, value, bound = None, np.inf, -np.inf
    while (left := deadline - time.perf_counter()) > 0:
        tangents = (
            [] if squares is None else [floors >= 2 * cp.multiply(at, squares) - at * at for at in touch]
        )
        problem = cp.Problem(cp.Minimize(objective), rules + tangents)
        try:
            with without_warnings:
                problem.solve(
                    solver="HIGHS", ignore_dpp=True, time_limit=left, mip_abs_gap=tolerance / 10, **_OPTIONS
                )
        except cp.SolverError as error:
            return Search(best, bound, False, f"HIGHS raised: {error}")
        if problem.status in cp.settings.INF_OR_UNB:
            return Search(best, np.inf if best is None else bound, best is None)
        solved = problem.status == cp.OPTIMAL
        info: Any = problem.solver_stats.extra_stats
        if epigraph.scaled.value is None or not np.isfinite(info.objective_function_value):
            break
        if problem.is_mixed_integer() or solved:
            slack = info.objective_function_value - info.mip_dual_bound if problem.is_mixed_integer() else 0
            bound = max(bound, (objective.value - slack) * scale + constant)
        verdict = check_candidate(program, instance, Candidate(epigraph.point(), *nothing), tolerance)
        if verdict.status != FAILED and verdict.value < value:
            best, value = epigraph.point(), verdict.value
        if not solved:
            break
        if squares is None or (squares.value**2 - floors.value).sum() <= 10 * tolerance:
            return Search(best, min(bound, value), True)
        touch += [squares.value * share for share in (1, 0.9, 1.1, 0.99, 1.01)]
    return Search(best, min(bound, value), False)


def _switches(epigraph: Epigraph, tuning: Array) -> list[cp.Constraint]:
    program, rules = epigraph.program, []
    pressed, (low, high) = pressed_upward(program, tuning), node_ranges(program, tuning)
    for nodes, leak, (above, *_) in epigraph.layers:
        picks = np.flatnonzero(pressed[nodes] & (leak < 1))
        if len(picks):
            before, after = (side[picks] for side in above.args)
            least, most = (end[nodes][picks] / epigraph.units[nodes][picks] for end in (low, high))
            on = cp.Variable(len(picks), integer=True, bounds=[1.0 * (least > 0), 1.0 * (most > 0)])
            rules.append(after <= before - cp.multiply((1 - leak) * np.minimum(least, 0), 1 - on))
            rules.append(after <= leak * before + cp.multiply((1 - leak) * np.maximum(most, 0), on))
    return rules
