"""The bound that some multipliers give, and the compiled verdict on it."""

import numpy as np

from cvxnn._compiled.jit import deferred_lean_kernel, lean_subroutine
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array
from cvxnn._core.result import Status
from cvxnn.program.checker.tolerances import ROUNDING, measure, rounding_errors, row_size
from cvxnn.program.evaluate import Work, add_row, backward, forward, row_value
from cvxnn.program.program import OBJECTIVE, Instance, Program

OPTIMAL, FEASIBLE, INFEASIBLE, FAILED, UNBOUNDED = range(5)
STATUSES = (Status.OPTIMAL, Status.FEASIBLE, Status.INFEASIBLE, Status.FAILED, Status.UNBOUNDED)
LEVEL, ERROR, BROKEN = range(3)
"""In `work.figures`: the minorant at the point, the rounding error there, and the rows that surely fail."""


@lean_subroutine
def minorant(
    program: Program, instance: Instance, has_point: bool, node_duals: Array, row_duals: Array, work: Work
) -> tuple[float, float]:
    """After a forward pass: the objective, and the level there of an affine function below the Lagrangian

        objective + Σ max(row_duals[r], 0) (row[r] − limits[r]).

    Its slopes stay in `work.adjoints`. With no point the objective is left out. A square c·t² lies above
    m·t − m²/4c for every m. That is its tangent at the point, unless `row_duals` goes on with changes to m.

    As plain Python this also runs on fractions, so it holds no float constants.
    """
    cost, tuning, limits, targets = instance
    values, adjoints = work.values, work.adjoints
    clear(adjoints)
    value = level = 0 * values[0]
    if has_point:
        value = row_value(program, OBJECTIVE, values)
        add_row(program, OBJECTIVE, 1 + level, adjoints)
        for i in range(len(cost)):
            value += cost[i] * values[i]
            adjoints[i] += cost[i]
        for k in range(len(targets)):
            row, curvature = len(limits) + k, program.curvatures[k]
            miss = row_value(program, row, values) - targets[k]
            value += curvature * miss * miss
            if row < len(row_duals) and curvature > 0:
                miss += row_duals[row] / (2 * curvature)
            level -= curvature * miss * (miss + 2 * targets[k])
            add_row(program, row, 2 * curvature * miss, adjoints)
    for row in range(1, len(limits)):
        if row_duals[row] > 0 and limits[row] < np.inf:
            add_row(program, row, row_duals[row], adjoints)
            level -= row_duals[row] * limits[row]
    level += backward(program, tuning, node_duals, node_duals[:0], work)
    for i in range(len(cost)):
        level += adjoints[i] * values[i]
    return value, level


@lean_subroutine
def is_only_squares(program: Program, cost: Array) -> bool:
    """Whether the objective is a sum of squares, or nothing, so that zero bounds it."""
    plain = program.row_starts[1] == 0 and len(program.quadratic) == 0
    for i in range(len(cost)):
        plain &= cost[i] == 0
    return plain


@deferred_lean_kernel
def judge(
    program: Program,
    instance: Instance,
    has_point: bool,
    x: Array,
    node_duals: Array,
    row_duals: Array,
    tolerance: float,
    work: Work,
) -> tuple[int, float, float]:
    """The status, the value at `x`, and a lower bound: the minorant's least value over the box, less
    rounding.

    With no point, `x` only says where to work, and a bound above zero shows that the rows cannot all hold.
    """
    limits = instance.limits
    forward(program, instance.tuning, x, work)
    value, level = minorant(program, instance, has_point, node_duals, row_duals, work)
    measure(program, instance, work)
    near, far = rounding_errors(program, instance, has_point, row_duals, work)
    work.figures[LEVEL], work.figures[ERROR], work.figures[BROKEN] = level, near, 0.0
    bound, feasible = level - near - far, abs(value) < np.inf
    for i in range(len(x)):
        slope, low, high = work.adjoints[i], program.lower[i], program.upper[i]
        feasible &= low <= x[i] <= high
        bound += slope * ((low if slope > 0 else high) - x[i]) if high - low < np.inf else -np.inf
    if not abs(bound) < np.inf:
        bound = -np.inf
    if not has_point:
        return (INFEASIBLE, np.nan, np.inf) if bound > 0 else (FAILED, np.nan, -np.inf)
    for row in range(1, len(limits)):
        # A row that moves far with the variables does so with rounding errors too, as in an unstable chain.
        size = row_size(program, row, work.sizes)
        error = ROUNDING * (size + program.row_scales[row]) if size else 0.0
        excess = row_value(program, row, work.values) - limits[row] - tolerance * work.scales[row]
        feasible &= excess + error <= 0
        work.figures[BROKEN] += excess > 8 * error
    if not feasible:
        return FAILED, value, bound
    if is_only_squares(program, instance.cost):
        bound = max(bound, 0.0)
    bound = min(bound, value)
    return OPTIMAL if value - bound <= tolerance * work.scales[0] else FEASIBLE, value, bound
