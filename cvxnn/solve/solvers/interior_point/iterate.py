"""Where the interior-point method stands, and where it starts.

Each ReLU's output `on` lies above 0 and above p, with the slack `off = on − p`; its dual is a slope from 0
to 1.

All pairs of a slack and its dual share one table. Pair j is node j's `off` with its slope, and pair
`nodes + j` is its `on` with one less the slope. For a variable they are the distances to its lower and upper
bound instead. The rows' pairs follow. The other pairs stay at 1 and carry no weight.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import WIDTH, item, load_first, store_first
from cvxnn._compiled.vectors import clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import Work, add_row, layer_at, pull_back, push_forward, row_value
from cvxnn.program.program import Indices, Instance, Program

SLACK, DUAL, WEIGHT, RATIO, RESIDUAL, SLACK_STEP, DUAL_STEP = range(7)
SLOPE, CURVATURE, GRADIENT, STEP = range(4)
_BARRIER = 0.15  # of a ReLU's range, over which it is smoothed at the start


@by_reference
class Interior(NamedTuple):
    pairs: Array
    """For each pair: its SLACK s and DUAL y, its WEIGHT in the barrier, the RATIO s / y, the right-hand side
    RESIDUAL of its linearised complementarity `Δs = RESIDUAL − RATIO Δy`, and the steps Δs and Δy."""
    nodes: Array
    """For each node, and then each row: its SLOPE, CURVATURE, GRADIENT and STEP (`newton.py`)."""
    misses: Array
    """By how much each row and its slack exceed its limit."""
    progress: Array
    """The next step's number, the least error so far, and its step. They let a paused run go on."""
    successors: Indices
    """For a warm start: for each node, and then each row, the one whose last value it starts from."""


def new_interior(program: Program) -> Interior:
    nodes, rows = len(program.leaks), len(program.row_scales)
    steps = np.zeros((4, nodes + rows + len(program.curvatures)))
    return Interior(
        np.empty((7, 2 * nodes + rows)), steps, np.zeros(rows), np.zeros(3), np.zeros(nodes + rows, np.int64)
    )


@lean_subroutine
def weigh(program: Program, instance: Instance, state: Interior, work: Work) -> None:
    """A backward pass with the present slopes: the gradient, and each ReLU's adjoint as its pairs' weight."""
    n, rows, adjoints, duals = len(program.leaks), len(instance.limits), work.adjoints, state.pairs[DUAL]
    weights = state.pairs[WEIGHT]
    clear(adjoints)
    copy(adjoints[: len(instance.cost)], instance.cost)
    for row in range(rows + len(program.curvatures)):
        value = row_value(program, row, work.values)
        if row >= rows:
            add_row(
                program,
                row,
                2 * program.curvatures[row - rows] * (value - instance.targets[row - rows]),
                adjoints,
            )
        else:
            add_row(program, row, duals[2 * n + row] if row else 1.0, adjoints)
            state.misses[row] = value + state.pairs[SLACK, 2 * n + row] - instance.limits[row] if row else 0.0
    for index in range(len(program.layers) - 1, -1, -1):
        _, _, _, node, width, _ = layer_at(program, index)
        leak = item(program.leaks, node)
        for j in range(node, node + width if leak < 1 else node, WIDTH):
            left = node + width - j
            adjoint = load_first(adjoints, j, left)
            store_first(weights, j, left, adjoint * (1 - leak))
            store_first(weights, n + j, left, adjoint * (1 - leak))
            store_first(adjoints, j, left, adjoint * (leak + (1 - leak) * load_first(duals, j, left)))
        pull_back(program, index, instance.tuning, adjoints[:0], work)


@lean_subroutine
def smoothed(p: float, barrier: float) -> tuple[float, float]:
    """A ReLU's `off` and `on` on the central path, where each times its dual is `barrier`."""
    small = 2 * barrier * barrier / (np.sqrt(p * p + 4 * barrier * barrier) + abs(p)) + barrier
    return small + max(-p, 0.0), small + max(p, 0.0)


@lean_subroutine
def begin(program: Program, instance: Instance, state: Interior, scale: float, work: Work) -> None:
    """Start in the middle of the box, with every ReLU smoothed over a share of its range."""
    n, d, values = len(program.leaks), len(program.lower), work.values
    slacks, duals, weights = state.pairs[SLACK], state.pairs[DUAL], state.pairs[WEIGHT]
    for k in range(len(slacks)):
        slacks[k], duals[k], weights[k], state.pairs[RESIDUAL, k] = 1.0, 1.0, 0.0, 0.0
    copy(values[:d], program.ranges[0])
    for index in range(len(program.layers)):
        push_forward(program, index, instance.tuning, work)
        node, width = program.layers[index, 3], program.layers[index, 4]
        leak, floor = program.leaks[node], 0.0
        for j in range(node, node + width):
            floor += 0.1 * (program.ranges[1, j] + 1e-9 * abs(values[j])) / width + 1e-100
        for j in range(node, node + width if leak < 1 else node):
            p, barrier = values[j], _BARRIER * max(program.ranges[1, j], floor)
            slacks[j], slacks[n + j] = smoothed(p, barrier)
            duals[j], duals[n + j] = barrier / slacks[j], barrier / slacks[n + j]
            values[j] = leak * p + (1 - leak) * slacks[n + j]
    product = scale / (d + len(instance.limits))
    for row in range(1, len(instance.limits)):
        slack = instance.limits[row] - row_value(program, row, values)
        slacks[2 * n + row] = max(abs(slack), 0.3 * program.row_scales[row], 1e-100)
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
