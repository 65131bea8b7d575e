"""The checker, which alone awards "optimal" and "infeasible". It uses no solver and trusts no multiplier.

The same source runs compiled in float64, and as plain Python in exact fractions.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn.arrays import Array
from cvxnn.jit import lean_kernel, lean_subroutine
from cvxnn.result import Status
from cvxnn.solve.passes import Work, add_row, backward, forward, new_work, row_value
from cvxnn.solve.program import OBJECTIVE, ROUNDING_SHARE, Candidate, Instance, Program
from cvxnn.solve.vectors import clear

OPTIMAL, FEASIBLE, INFEASIBLE, FAILED = range(4)
STATUSES = (Status.OPTIMAL, Status.FEASIBLE, Status.INFEASIBLE, Status.FAILED)

# Taken off a float bound, relative to its terms, so that huge multipliers cannot gain by cancellation.
ROUNDING = 4 * float(np.finfo(float).eps)


class Verdict(NamedTuple):
    """What the checker found. `status` indexes `STATUSES`."""

    status: int
    value: float
    bound: float


@lean_subroutine
def objective_scale(program: Program, cost: Array) -> tuple[float, float]:
    """How much the objective varies over the box, and how large its terms are."""
    scale, size = program.row_scales[0], program.row_sizes[0]
    for i in range(len(cost)):
        term = abs(cost[i]) * max(-program.lower[i], program.upper[i])
        scale += abs(cost[i]) * (program.upper[i] - program.lower[i]) + ROUNDING_SHARE * term
        size += term
    return scale, size


@lean_subroutine
def _is_feasible(program: Program, limits: Array, x: Array, tolerance: float, work: Work) -> bool:
    feasible = True
    for i in range(len(x)):
        feasible &= program.lower[i] <= x[i] <= program.upper[i]
    for row in range(1, len(limits)):
        feasible &= row_value(program, row, work.values) - limits[row] <= tolerance * program.row_scales[row]
    return feasible


@lean_kernel
def judge(
    program: Program,
    instance: Instance,
    has_point: bool,
    x: Array,
    node_duals: Array,
    row_duals: Array,
    tolerance: float,
    rounding: float,
    work: Work,
) -> tuple[int, float, float]:
    """The status, the value at `x` by a forward pass, and a lower bound by a backward pass.

    The bound is the least value over the box of an affine function that lies below the objective plus
    the rows times their non-negative multipliers. With no point the objective is left out, and a bound
    above zero then shows that the rows cannot all hold. That function's slopes stay in `work.adjoints`.
    """
    cost, tuning, limits = instance
    adjoints = work.adjoints
    clear(adjoints)
    value = bound = scale = size = 0 * rounding  # a zero of the arithmetic in use
    feasible = False
    if has_point:
        forward(program, tuning, x, work)
        feasible = _is_feasible(program, limits, x, tolerance, work)
        scale, size = objective_scale(program, cost)
        value = row_value(program, OBJECTIVE, work.values)
        add_row(program, OBJECTIVE, 1 + 0 * rounding, work.adjoints)
        for i in range(len(x)):
            value += cost[i] * x[i]
            adjoints[i] += cost[i]
        for k in range(len(program.curvatures)):  # a square lies above its tangent at x
            along = row_value(program, len(limits) + k, work.values)
            value += program.curvatures[k] * along * along
            bound -= program.curvatures[k] * along * along
            add_row(program, len(limits) + k, 2 * program.curvatures[k] * along, adjoints)
    for row in range(1, len(limits)):
        if row_duals[row] > 0:
            add_row(program, row, row_duals[row], work.adjoints)
            bound -= row_duals[row] * limits[row]
            size += row_duals[row] * (program.row_sizes[row] + abs(limits[row]))
    bound += backward(program, tuning, node_duals, node_duals[:0], work) - rounding * size
    for i in range(len(x)):
        bound += adjoints[i] * (program.lower[i] if adjoints[i] > 0 else program.upper[i])

    if not abs(bound) < np.inf:
        bound = -np.inf
    if not has_point:
        return (INFEASIBLE, np.nan, np.inf) if bound > 0 else (FAILED, np.nan, -np.inf)
    if not (feasible and abs(value) < np.inf):
        return FAILED, np.nan, bound
    return OPTIMAL if value - bound <= tolerance * scale or scale == 0 else FEASIBLE, value, min(bound, value)


def as_fractions(array: NDArray[Any]) -> NDArray[Any]:
    """The same numbers as exact fractions; arrays of indices stay as they are."""
    return array if array.dtype.kind == "i" else np.frompyfunc(Fraction, 1, 1)(array)


def check_candidate(
    program: Program, instance: Instance, candidate: Candidate, tolerance: float, exact: bool = False
) -> Verdict:
    """Judge any solver's answer, in float64 or in exact rational arithmetic."""
    point, *duals = candidate
    arrays = [np.array(array, float) for array in (program.lower if point is None else point, *duals)]
    shapes = [program.lower.shape, program.leaks.shape, program.row_scales.shape]
    if [array.shape for array in arrays] != shapes or not all(np.isfinite(array).all() for array in arrays):
        return Verdict(FAILED, np.nan, -np.inf)
    run: Any = judge
    allowances: tuple[Any, Any] = tolerance, ROUNDING
    if exact:
        run, allowances = run.py_func, (Fraction(tolerance), 0)
        program, instance = Program(*map(as_fractions, program)), Instance(*map(as_fractions, instance))
        arrays = list(map(as_fractions, arrays))
    status, value, bound = run(program, instance, point is not None, *arrays, *allowances, new_work(program))
    return Verdict(status, float(value), float(bound))
