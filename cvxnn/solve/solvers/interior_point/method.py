"""The main loop of the interior-point method, for many inputs and for chains of networks.

One network takes about fifteen steps, and a chain up to fifty.
"""

import numpy as np

from cvxnn._compiled.jit import lean_kernel
from cvxnn._compiled.vectors import add_multiple, copy
from cvxnn._core.arrays import Array
from cvxnn.program.checker.kernel import is_only_squares
from cvxnn.program.checker.tolerances import measure, objective_spread
from cvxnn.program.evaluate import Work, forward
from cvxnn.program.program import Instance, Program
from cvxnn.solve.solvers.interior_point.band import Band
from cvxnn.solve.solvers.interior_point.dense import Dense
from cvxnn.solve.solvers.interior_point.iterate import (
    DUAL,
    DUAL_STEP,
    RESIDUAL,
    SLACK,
    SLACK_STEP,
    STEP,
    WEIGHT,
    Interior,
    begin,
    weigh,
)
from cvxnn.solve.solvers.interior_point.jacobians import Jacobians, set_tuning
from cvxnn.solve.solvers.interior_point.newton import aim, direct, linearise
from cvxnn.solve.solvers.interior_point.warm_start import carry_over

GO_ON, COLD, WARM = range(3)
MOST_STEPS = 120
_INSIDE = 0.99  # of the way to the boundary, for each step


@lean_kernel
def follow_path(
    program: Program,
    instance: Instance,
    state: Interior,
    jacobians: Jacobians,
    band: Band,
    dense: Dense,
    work: Work,
    trial: Work,
    tolerance: float,
    x: Array,
    node_duals: Array,
    row_duals: Array,
    start: int,
    pause: int,
) -> tuple[int, bool, bool]:
    """Write the best point and duals found. Returns the steps taken, whether the point meets the rows, and
    whether the run has ended.

    If the point does not, the duals are the last ones, which tend to a proof that no point does. The `start`
    is COLD, WARM from the last run's end, or to GO_ON with a paused run. It pauses before the step with the
    number `pause`. `trial` is a second workspace, for the checker's scales.
    """
    n, d, pairs = len(program.leaks), len(x), state.pairs
    slacks, duals, weights, residuals = pairs[SLACK], pairs[DUAL], pairs[WEIGHT], pairs[RESIDUAL]
    slack_steps, dual_steps = pairs[SLACK_STEP], pairs[DUAL_STEP]
    scale = objective_spread(program, instance.cost) + 1e-100
    progress = state.progress
    set_tuning(program, instance.tuning, jacobians)
    if start == COLD:
        begin(program, instance, state, scale, work)
    if start == WARM:
        carry_over(program, instance, state, scale, work)
    if start != GO_ON:
        progress[0], progress[1], progress[2] = 0.0, np.inf, 0.0
    step, best, best_step = int(progress[0]), progress[1], int(progress[2])
    measured, only_squares = False, len(instance.targets) > 0 and is_only_squares(program, instance.cost)
    while step < MOST_STEPS:
        weigh(program, instance, state, work)
        products = count = residual = miss = 0.0
        for k in range(len(slacks)):
            products += weights[k] * slacks[k] * duals[k]
            count += weights[k] > 0
        for i in range(d):
            residual += abs(work.adjoints[i] - duals[i] + duals[n + i]) * 2 * program.ranges[1, i]
        for row in range(1, len(row_duals)):
            residual += abs(state.misses[row]) * duals[2 * n + row]
        # The checker's scales cost a pass, so those of the whole box serve until the end is near.
        near_end = products + residual <= 100 * tolerance * scale
        if near_end and not measured:
            forward(program, instance.tuning, work.values[:d], trial)
            copy(trial.adjoints, work.adjoints)
            measure(program, instance, trial)
        # A scale that is not far above the gap still shrinks with it, as where squares tend to zero.
        measured = near_end and trial.scales[0] > 1e3 * (products + residual)
        for row in range(1, len(row_duals)):
            row_scale = trial.scales[row] if near_end else program.row_scales[row]
            miss = max(miss, (state.misses[row] - slacks[2 * n + row]) / (row_scale + 1e-100))
        error = (products + residual) / scale
        goal = tolerance * trial.scales[0] / scale if near_end else 0.0
        if not error < 1e12:
            break
        if (error < best and miss <= tolerance) or best == np.inf:
            best, best_step = error if miss <= tolerance else np.inf, step
            copy(node_duals, work.adjoints)
            copy(row_duals, duals[2 * n :])
            for i in range(d):
                low, high, value = program.lower[i], program.upper[i], work.values[i]
                # A bound is reached if it is close, and the last step covered most of the way to it.
                near = min(0.1 * tolerance * (high - low), abs(slack_steps[i])) if step else 0.0
                x[i] = low if value - low <= near else high if high - value <= near else value
        # Squares that tend to zero have the root of the gap as their error, so they are followed further.
        vanishing = only_squares and trial.scales[0] <= 2e-4 * min(scale, 1.0)
        if best <= (1e-10 if vanishing else 0.02) * goal or step > best_step + (2 if best <= goal else 15):
            break
        if step == pause:
            progress[0], progress[1], progress[2] = step, best, best_step
            return step, best < np.inf, False

        linearise(program, instance, state, jacobians, band, dense)
        for k in range(len(slacks)):
            residuals[k] = -slacks[k] if weights[k] > 0 else 0.0
        primal, dual = direct(program, instance, state, jacobians, band, dense, work)
        inside = max(
            _INSIDE, 1 - 0.1 * aim(program, state, min(primal, 1.0), min(dual, 1.0), products, count)
        )
        primal, dual = direct(program, instance, state, jacobians, band, dense, work)
        share = min(inside * primal, inside * dual, 1.0)
        add_multiple(slacks, share, slack_steps)
        add_multiple(duals, share, dual_steps)
        add_multiple(work.values[:n], share, state.nodes[STEP])
        step += 1
    return step, best < np.inf, True
