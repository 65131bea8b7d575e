"""What tolerances are relative to.

A row's scale is how much it varies over the box, or how large its terms are at the point, whichever is less.
So a needlessly wide box loosens nothing, except for the rounding that float64 leaves across it.
"""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.simd import span
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import Work, layer_at
from cvxnn.program.products import add_rows
from cvxnn.program.program import OBJECTIVE, ROUNDING_SHARE, Instance, Program


@lean_subroutine
def objective_scale(program: Program, cost: Array) -> tuple[float, float]:
    """How much the objective varies over the box, and how large its terms other than squares are there."""
    scale, size = program.row_scales[0], program.row_sizes[0]
    for i in range(len(cost)):
        term = abs(cost[i]) * max(-program.lower[i], program.upper[i])
        scale += abs(cost[i]) * (program.upper[i] - program.lower[i]) + ROUNDING_SHARE * term
        size += term
    return scale, size


@lean_subroutine
def _row_size(program: Program, row: int, sizes: Array) -> float:
    total = 0
    for k in range(program.row_starts[row], program.row_starts[row + 1]):
        total += abs(program.row_weights[k]) * sizes[program.row_nodes[k]]
    return total


@lean_subroutine
def measure(program: Program, instance: Instance, work: Work) -> float:
    """Fill `work.scales` with each row's scale at `work.values`. Returns the objective's size."""
    cost, tuning, limits = instance
    sizes, amounts, picks = work.sizes, work.amounts, work.picks
    for i in range(len(cost)):
        sizes[i] = abs(work.values[i])
    for index in range(len(program.layers)):
        weight, source, sources, node, width, tune = layer_at(program, index)
        origins, factors = span(program.sources, source, sources), span(tuning, tune, sources)
        out, biases = span(sizes, node, width), span(tuning, tune + sources, width)
        for j in range(width):
            out[j] = abs(biases[j])
        for s in range(sources):
            # Each network starts from its inputs' values, or sizes would pile up along a chain.
            origin = np.uint64(origins[s])
            amount = sizes[origin] if program.leaks[origin] < 1 else abs(work.values[origin])
            amounts[s], picks[s] = abs(factors[s]) * amount, s
        add_rows(out, amounts, span(picks, 0, sources), span(program.weights, weight, sources * width), True)

    for row in range(1, len(limits)):
        here = _row_size(program, row, sizes)
        floor = ROUNDING_SHARE * max(program.row_sizes[row], here)
        work.scales[row] = min(program.row_scales[row], here) + floor
    scale, size = objective_scale(program, cost)
    here = _row_size(program, OBJECTIVE, sizes)
    for i in range(len(cost)):
        here += abs(cost[i]) * sizes[i]
    for k in range(len(program.curvatures)):
        along = _row_size(program, len(limits) + k, sizes)
        here += program.curvatures[k] * along * along
        size += 2 * program.curvatures[k] * along * _row_size(program, len(limits) + k, program.ranges[2])
    size = max(size, here)
    # The last term serves where the objective is only squares, all zero at the optimum.
    work.scales[0] = min(scale, here) + ROUNDING_SHARE * size + ROUNDING_SHARE**3 * scale
    return size
