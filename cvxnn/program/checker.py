"""The checker, which alone awards "optimal" and "infeasible". It uses no solver and trusts no multiplier.

The same source runs compiled in float64, and as plain Python in exact fractions.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array
from cvxnn._core.result import Status
from cvxnn.program.evaluate import Work, add_row, backward, forward, new_work, row_value
from cvxnn.program.program import OBJECTIVE, Candidate, Instance, Program
from cvxnn.program.scales import measure

OPTIMAL, FEASIBLE, INFEASIBLE, FAILED = range(4)
STATUSES = (Status.OPTIMAL, Status.FEASIBLE, Status.INFEASIBLE, Status.FAILED)

# Taken off a float bound, relative to its terms, so that huge multipliers cannot gain by cancellation.
ROUNDING = 4 * float(np.finfo(float).eps)


class Verdict(NamedTuple):
    """What the checker found. `status` indexes `STATUSES`."""

    status: int
    value: float
    bound: float
    allowed_gap: float


@lean_subroutine
def _is_feasible(program: Program, limits: Array, x: Array, tolerance: float, work: Work) -> bool:
    feasible = True
    for i in range(len(x)):
        feasible &= program.lower[i] <= x[i] <= program.upper[i]
    for row in range(1, len(limits)):
        feasible &= row_value(program, row, work.values) - limits[row] <= tolerance * work.scales[row]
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
    value = bound = size = 0 * rounding  # a zero of the arithmetic in use
    feasible, only_squares = False, program.row_starts[1] == 0
    if has_point:
        forward(program, tuning, x, work)
        size = measure(program, instance, work)
        feasible = _is_feasible(program, limits, x, tolerance, work)
        value = row_value(program, OBJECTIVE, work.values)
        add_row(program, OBJECTIVE, 1 + 0 * rounding, work.adjoints)
        for i in range(len(x)):
            value += cost[i] * x[i]
            adjoints[i] += cost[i]
            only_squares &= cost[i] == 0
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
    if only_squares:  # or no objective at all, and then any feasible point is optimal
        bound = max(bound, 0 * rounding)
    bound = min(bound, value)
    return OPTIMAL if value - bound <= tolerance * work.scales[0] else FEASIBLE, value, bound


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
        return Verdict(FAILED, np.nan, -np.inf, 0.0)
    run: Any = judge
    allowances: tuple[Any, Any] = tolerance, ROUNDING
    if exact:
        run, allowances = run.py_func, (Fraction(tolerance), 0)
        program, instance = Program(*map(as_fractions, program)), Instance(*map(as_fractions, instance))
        arrays = list(map(as_fractions, arrays))
    work = new_work(program)
    status, value, bound = run(program, instance, point is not None, *arrays, *allowances, work)
    return Verdict(status, float(value), float(bound), tolerance * float(work.scales[0]))
