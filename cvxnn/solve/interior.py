"""The fast route for many inputs and for chains of networks: a primal-dual interior-point method.

Each ReLU's output `on` lies above 0 and above p, with the slack `off = on − p`; its dual is a slope from 0
to 1. Holding each ReLU's adjoint fixed during a step leaves equations in the variables and outputs alone
(`band.py`). Steps follow Mehrotra's predictor and corrector. One network takes about fifteen steps, and a
chain up to fifty.

All pairs of a slack and its dual share one table. Pair j is node j's `off` with its slope, and pair
`nodes + j` is its `on` with one less the slope. For a variable they are the distances to its lower and upper
bound instead. The rows' pairs follow. The other pairs stay at 1 and carry no weight.
"""

from typing import NamedTuple

import numpy as np

from cvxnn.arrays import Array
from cvxnn.jit import lean_kernel, lean_subroutine
from cvxnn.records import by_reference
from cvxnn.solve.band import Band, add_networks, add_newton_step, add_outer, factorise
from cvxnn.solve.passes import Work, add_row, pull_back, push_forward, row_value
from cvxnn.solve.program import Instance, Program
from cvxnn.solve.scales import measure, objective_scale
from cvxnn.solve.vectors import add_multiple, clear, copy

SLACK, DUAL, WEIGHT, RATIO, PULL, SLACK_STEP, DUAL_STEP = range(7)
SLOPE, BEND, FORCE, MOVE, OUTPUT_MOVE = range(5)
MOST_STEPS = 120
_BLUR = 0.15  # of a ReLU's range, over which it is smoothed at the start
_INSIDE = 0.99  # of the way to the boundary, for each step


@by_reference
class Interior(NamedTuple):
    pairs: Array
    """Rows SLACK to DUAL_STEP. A step obeys `slack step = PULL − RATIO × dual step`."""
    nodes: Array
    """Rows SLOPE to OUTPUT_MOVE."""
    misses: Array
    """By how much each row and its slack exceed its limit."""
    progress: Array
    """The next step's number, the least error so far, and its step. They let a paused run go on."""


def new_interior(program: Program) -> Interior:
    nodes, rows = len(program.leaks), len(program.row_scales)
    return Interior(np.empty((7, 2 * nodes + rows)), np.zeros((5, nodes)), np.zeros(rows), np.zeros(3))


@lean_subroutine
def weigh(program: Program, instance: Instance, state: Interior, work: Work) -> None:
    """A backward pass with the present slopes: the gradient, and each ReLU's adjoint as its pairs' weight."""
    n, rows, adjoints, duals = len(program.leaks), len(instance.limits), work.adjoints, state.pairs[DUAL]
    clear(adjoints)
    copy(adjoints[: len(instance.cost)], instance.cost)
    for row in range(rows + len(program.curvatures)):
        value = row_value(program, row, work.values)
        if row >= rows:
            add_row(program, row, 2 * program.curvatures[row - rows] * value, adjoints)
        else:
            add_row(program, row, duals[2 * n + row] if row else 1.0, adjoints)
            state.misses[row] = value + state.pairs[SLACK, 2 * n + row] - instance.limits[row] if row else 0.0
    for index in range(len(program.layers) - 1, -1, -1):
        node = program.layers[index, 3]
        leak, out, slopes = program.leaks[node], adjoints[node:], duals[node:]
        off_weights, on_weights = state.pairs[WEIGHT, node:], state.pairs[WEIGHT, n + node :]
        for j in range(program.layers[index, 4] if leak < 1 else 0):
            off_weights[j] = on_weights[j] = out[j] * (1 - leak)
            out[j] *= leak + (1 - leak) * slopes[j]
        pull_back(program, index, instance.tuning, adjoints[:0], work)


@lean_subroutine
def smoothed(p: float, blur: float) -> tuple[float, float]:
    """A ReLU's `off` and `on` on the central path, where each times its dual is `blur`."""
    small = 2 * blur * blur / (np.sqrt(p * p + 4 * blur * blur) + abs(p)) + blur
    return small + max(-p, 0.0), small + max(p, 0.0)


@lean_subroutine
def _begin(program: Program, instance: Instance, state: Interior, scale: float, work: Work) -> None:
    """Start in the middle of the box, with every ReLU smoothed over a share of its range."""
    n, d, values = len(program.leaks), len(program.lower), work.values
    slacks, duals, weights = state.pairs[SLACK], state.pairs[DUAL], state.pairs[WEIGHT]
    for k in range(len(slacks)):
        slacks[k], duals[k], weights[k], state.pairs[PULL, k] = 1.0, 1.0, 0.0, 0.0
    copy(values[:d], program.ranges[0])
    for index in range(len(program.layers)):
        push_forward(program, index, instance.tuning, 1.0, values, work)
        node, width = program.layers[index, 3], program.layers[index, 4]
        leak, least = program.leaks[node], 0.0
        for j in range(node, node + width):
            least += 0.1 * (program.ranges[1, j] + 1e-9 * abs(values[j])) / width + 1e-100
        for j in range(node, node + width if leak < 1 else node):
            p, blur = values[j], _BLUR * max(program.ranges[1, j], least)
            slacks[j], slacks[n + j] = smoothed(p, blur)
            duals[j], duals[n + j] = blur / slacks[j], blur / slacks[n + j]
            values[j] = leak * p + (1 - leak) * slacks[n + j]
    product = scale / (d + len(instance.limits))
    for row in range(1, len(instance.limits)):
        room = instance.limits[row] - row_value(program, row, values)
        slacks[2 * n + row] = max(abs(room), 0.3 * program.row_scales[row], 1e-100)
        duals[2 * n + row], weights[2 * n + row] = product / slacks[2 * n + row], 1.0
    weigh(program, instance, state, work)
    product = 0.0
    for i in range(d):
        product += 0.3 * abs(work.adjoints[i]) * program.ranges[1, i] / d
    total, units = 0.0, 1e-100
    for j in range(d, n):
        total += weights[j] * slacks[j] * duals[j]
        units += weights[j] > 0
    product = max(product, total / units, 1e-3 * scale / d)
    for i in range(d):
        radius, slope = program.ranges[1, i], work.adjoints[i]
        if radius > 0:
            slacks[i], slacks[n + i], weights[i], weights[n + i] = radius, radius, 1.0, 1.0
            duals[i], duals[n + i] = max(slope, 0.0) + product / radius, max(-slope, 0.0) + product / radius


@lean_subroutine
def _linearise(program: Program, instance: Instance, state: Interior, band: Band) -> None:
    n, d, rows = len(program.leaks), len(program.lower), len(instance.limits)
    slacks, duals, weights, ratios = (
        state.pairs[SLACK],
        state.pairs[DUAL],
        state.pairs[WEIGHT],
        state.pairs[RATIO],
    )
    for k in range(len(slacks)):
        ratios[k] = slacks[k] / duals[k]
    slopes, bends, on_ratios, leaks = state.nodes[SLOPE], state.nodes[BEND], ratios[n:], program.leaks
    for j in range(n):
        stiffness = 1 / (ratios[j] + on_ratios[j])
        slopes[j], bends[j] = leaks[j] + (1 - leaks[j]) * on_ratios[j] * stiffness, weights[j] * stiffness
    add_networks(program, instance.tuning, slopes, bends, band)
    for i in range(d):
        band.diagonal[band.places[i]] += 1 / ratios[i] + 1 / on_ratios[i] if weights[i] else np.inf
    for row in range(1, rows + len(program.curvatures)):
        add_outer(
            program, row, 1 / ratios[2 * n + row] if row < rows else 2 * program.curvatures[row - rows], band
        )
    factorise(d, band)


@lean_subroutine
def _direct(
    program: Program, instance: Instance, state: Interior, band: Band, work: Work
) -> tuple[float, float]:
    """The steps that follow from PULL, and how much of the primal and of the dual one stays inside."""
    n, d, pairs, nodes = len(program.leaks), len(program.lower), state.pairs, state.nodes
    ratios, pulls, slack_steps, dual_steps = pairs[RATIO], pairs[PULL], pairs[SLACK_STEP], pairs[DUAL_STEP]
    forces, moves, output_moves = nodes[FORCE], nodes[MOVE], nodes[OUTPUT_MOVE]
    # First how everything moves if x stays.
    clear(output_moves[:d])
    clear(moves[:d])
    for index in range(len(program.layers)):
        push_forward(program, index, instance.tuning, 0.0, output_moves, work)
        node = program.layers[index, 3]
        leak, out, move, force = program.leaks[node], output_moves[node:], moves[node:], forces[node:]
        slope, bend, off_pull, on_pull = (
            nodes[SLOPE, node:],
            nodes[BEND, node:],
            pulls[node:],
            pulls[n + node :],
        )
        for j in range(program.layers[index, 4]):
            move[j] = out[j]
            force[j] = bend[j] * (out[j] + off_pull[j] - on_pull[j])
            out[j] = slope[j] * out[j] + (slope[j] - leak) * off_pull[j] + (1 - slope[j]) * on_pull[j]
    for i in range(d):
        low, high = pairs[DUAL, i] + pulls[i] / ratios[i], pairs[DUAL, n + i] + pulls[n + i] / ratios[n + i]
        forces[i] = work.adjoints[i] - low + high
    for row in range(1, len(instance.limits)):
        k = 2 * n + row
        add_row(
            program, row, (pulls[k] + state.misses[row] + row_value(program, row, moves)) / ratios[k], forces
        )
    for k in range(len(program.curvatures)):
        row = len(instance.limits) + k
        add_row(program, row, 2 * program.curvatures[k] * row_value(program, row, moves), forces)
    add_newton_step(program, forces, moves, band)

    on_ratios, on_pulls, on_slacks, on_duals = ratios[n:], pulls[n:], slack_steps[n:], dual_steps[n:]
    for j in range(n):
        change = (
            (moves[j] + pulls[j] - on_pulls[j]) / (ratios[j] + on_ratios[j]) if program.leaks[j] < 1 else 0.0
        )
        dual_steps[j], on_duals[j] = change, -change
    for j in range(n):
        is_relu = program.leaks[j] < 1
        slack_steps[j] = pulls[j] - ratios[j] * dual_steps[j] if is_relu else 0.0
        on_slacks[j] = on_pulls[j] + on_ratios[j] * dual_steps[j] if is_relu else 0.0
    for i in range(d):
        if pairs[WEIGHT, i]:
            slack_steps[i], on_slacks[i] = moves[i], -moves[i]
            dual_steps[i], on_duals[i] = (
                (pulls[i] - moves[i]) / ratios[i],
                (on_pulls[i] + moves[i]) / on_ratios[i],
            )
    for row in range(len(instance.limits)):
        k = 2 * n + row
        slack_steps[k] = -state.misses[row] - row_value(program, row, moves) if row else 0.0
        dual_steps[k] = (pulls[k] - slack_steps[k]) / ratios[k] if row else 0.0

    primal = dual = 1e-3
    slacks, duals = pairs[SLACK], pairs[DUAL]
    for k in range(len(slacks)):
        if (slack_steps[k] < -primal * slacks[k]) | (dual_steps[k] < -dual * duals[k]):
            primal, dual = max(primal, -slack_steps[k] / slacks[k]), max(dual, -dual_steps[k] / duals[k])
    return 1 / primal, 1 / dual


@lean_subroutine
def _aim(
    program: Program, state: Interior, primal: float, dual: float, products: float, count: float
) -> float:
    """Set PULL for the corrector, given how far the predictor could go. Returns the share of the gap it
    left."""
    n, d, pairs = len(program.leaks), len(program.lower), state.pairs
    slacks, duals, weights, pulls = pairs[SLACK], pairs[DUAL], pairs[WEIGHT], pairs[PULL]
    slack_steps, dual_steps = pairs[SLACK_STEP], pairs[DUAL_STEP]
    predicted = 0.0
    for k in range(len(slacks)):
        predicted += weights[k] * (slacks[k] + primal * slack_steps[k]) * (duals[k] + dual * dual_steps[k])
        pulls[k] = np.inf
    target, trust = products / count * (predicted / products) ** 3, min(1.0, 2 * primal, 2 * dual)
    # A ReLU that hardly matters is left as smooth as it is, and not smoothed further.
    for j in range(d, n):
        pulls[j] = pulls[n + j] = (slacks[j] * duals[j] + slacks[n + j] * duals[n + j]) / 2
    for k in range(len(slacks)):
        wanted = target / weights[k] if target < pulls[k] * weights[k] else pulls[k]
        pull = (wanted - trust * slack_steps[k] * dual_steps[k]) / duals[k] - slacks[k]
        pulls[k] = pull if weights[k] > 0 else 0.0
    return max(predicted / products, 1e-4)


@lean_kernel
def follow_path(
    program: Program,
    instance: Instance,
    state: Interior,
    band: Band,
    work: Work,
    tolerance: float,
    x: Array,
    node_duals: Array,
    row_duals: Array,
    cold: bool,
    pause: int,
) -> tuple[int, bool, bool]:
    """Write the best point and duals found. Returns the steps taken, whether the point meets the rows, and
    whether the run has ended.

    If the point does not, the duals are the last ones, which tend to a proof that no point does. Unless
    `cold`, the run goes on from `state`. It pauses before the step with the number `pause`.
    """
    n, d, pairs = len(program.leaks), len(x), state.pairs
    slacks, duals, weights, pulls = pairs[SLACK], pairs[DUAL], pairs[WEIGHT], pairs[PULL]
    slack_steps, dual_steps = pairs[SLACK_STEP], pairs[DUAL_STEP]
    scale = objective_scale(program, instance.cost)[0] + 1e-100
    progress = state.progress
    if cold:
        _begin(program, instance, state, scale, work)
        progress[0], progress[1], progress[2] = 0.0, np.inf, 0.0
    step, best, best_step = int(progress[0]), progress[1], int(progress[2])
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
        if near_end:
            measure(program, instance, work)
        for row in range(1, len(row_duals)):
            row_scale = work.scales[row] if near_end else program.row_scales[row]
            miss = max(miss, (state.misses[row] - slacks[2 * n + row]) / (row_scale + 1e-100))
        error = (products + residual) / scale
        goal = tolerance * work.scales[0] / scale if near_end else 0.0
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
        if best <= 0.02 * goal or step > best_step + (2 if best <= goal else 15):
            break
        if step == pause:
            progress[0], progress[1], progress[2] = step, best, best_step
            return step, best < np.inf, False

        _linearise(program, instance, state, band)
        for k in range(len(slacks)):
            pulls[k] = -slacks[k] if weights[k] > 0 else 0.0
        primal, dual = _direct(program, instance, state, band, work)
        inside = max(
            _INSIDE, 1 - 0.1 * _aim(program, state, min(primal, 1.0), min(dual, 1.0), products, count)
        )
        primal, dual = _direct(program, instance, state, band, work)
        share = min(inside * primal, inside * dual, 1.0)
        add_multiple(slacks, share, slack_steps)
        add_multiple(duals, share, dual_steps)
        add_multiple(work.values[:n], share, state.nodes[MOVE])
        step += 1
    return step, best < np.inf, True
