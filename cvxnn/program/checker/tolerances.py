"""What the checker allows, and what rounding may have cost it.

A row, or the objective, may miss by `tolerance` times its scale at the answer:

    scale = min(terms, spread, strict) + min(resolution, 50 min(terms, spread) + 20) + 1e-4 min(spread, 1)

`terms` adds up what the user sees there: priced inputs, outputs less their constants, and squares. A penalty
that is not incurred adds nothing, and prices and squares that cancel count by their net slope. For the
objective it is at most its own size plus 100. `spread` is how much the quantity varies over the box. Linear
terms may hold an offset, which cannot be told from large units, so `strict` discounts all beyond 100: wholly
for a row, and a thousandfold for the objective. `resolution` is a share of all that was summed on the way,
for what float64 cannot resolve at the answer. The last part serves an optimum of zero.
"""

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import clear, copy
from cvxnn._core.arrays import Array
from cvxnn.model.curves import RELU, curve_slope
from cvxnn.program.evaluate import Work, layer_at, row_at, row_value
from cvxnn.program.products import add_rows
from cvxnn.program.program import OBJECTIVE, ROUNDING_SHARE, Instance, Program

ROUNDING = 4 * float(np.finfo(float).eps)
"""The error of a sum in float64, relative to its terms."""


@lean_subroutine
def objective_spread(program: Program, cost: Array) -> float:
    """How much the objective varies over the box."""
    spread = program.row_scales[0]
    for i in range(len(cost)):
        spread += abs(cost[i]) * (2 * program.ranges[1, i] + ROUNDING_SHARE * program.ranges[2, i])
    return spread


@inline_subroutine
def row_size(program: Program, row: int, sizes: Array) -> float:
    """The absolute values of a row's weights times some sizes of the nodes."""
    (nodes, weights), total = row_at(program, row), 0
    for k in range(len(nodes)):
        total += abs(weights[k]) * sizes[np.uint64(nodes[k])]
    return total


@inline_subroutine
def _scale(terms: float, resolution: float, spread: float, strict: float) -> float:
    terms = min(terms, spread)
    return min(terms, strict) + min(resolution, 50 * terms + 20) + 1e-4 * min(spread + 1e-100, 1.0)


@lean_subroutine
def measure(program: Program, instance: Instance, work: Work) -> None:
    """After both passes, fill `work.scales`, and `work.sizes` with the sum of each node's absolute
    terms."""
    cost, tuning, limits, targets = instance
    sizes, shares, amounts, picks = work.sizes, work.shares, work.amounts, work.picks
    for i in range(len(cost)):
        sizes[i] = shares[i] = abs(work.values[i])
    for index in range(len(program.layers)):
        weight, source, sources, node, width, tune = layer_at(program, index)
        origins, centers = span(program.sources, source, sources), span(program.centers, source, sources)
        factors, biases = span(tuning, tune, sources), span(tuning, tune + sources, width)
        out, own, count, curved = span(sizes, node, width), span(shares, node, width), 0, False
        matrix = span(program.weights, weight, sources * width)
        clear(out)
        for s in range(sources):
            origin = np.uint64(origins[s])
            leak, size = program.leaks[origin], sizes[origin]
            if leak == 1:  # each network starts from its inputs' values, or sizes would pile up along a chain
                size = abs(work.values[origin]) + abs(centers[s])
            elif len(program.curves) and program.curves[origin] != RELU:
                size *= curve_slope(program.curves[origin], work.sums[origin] + 2 * ROUNDING * size)
                size += work.values[origin]
            elif work.sums[origin] < -2 * ROUNDING * size:  # surely off, whatever the rounding
                size *= leak
            amounts[np.uint64(count)], picks[np.uint64(count)] = abs(factors[s]) * size, s
            count, curved = count + (size != 0), curved | (leak < 1)
        add_rows(out, amounts, span(picks, 0, count), matrix, True)
        if program.leaks[node] == 1:
            copy(own, out)
            if curved:
                for k in range(count):
                    s = picks[k]
                    amounts[k] = abs(factors[s] * (work.values[origins[s]] - centers[s]))
                clear(own)
                add_rows(own, amounts, span(picks, 0, count), matrix, True)
            for j in range(width):
                own[j] = min(own[j], abs(work.values[node + j]))
        for j in range(width):
            out[j] += abs(biases[j])

    for row in range(1, len(limits)):
        terms, size = row_size(program, row, shares), row_size(program, row, sizes)
        work.scales[row] = _scale(terms, 2e-7 * size, program.row_scales[row], 100.0)
    linear, squares, size, slopes = row_size(program, OBJECTIVE, shares), 0.0, 0.0, amounts
    for j in range(
        len(cost), len(program.leaks)
    ):  # by its multiplier, a penalty counts as what it holds back
        size += abs(work.adjoints[j]) * sizes[j] if program.leaks[j] < 1 else 0.0
    net = linear
    value = row_value(program, OBJECTIVE, work.values)
    for i in range(len(cost)):
        linear += abs(cost[i]) * sizes[i]
        value += cost[i] * work.values[i]
        slopes[i] = cost[i]
    size += linear
    for k in range(len(targets)):
        row, curvature = len(limits) + k, program.curvatures[k]
        miss, terms = row_value(program, row, work.values) - targets[k], row_size(program, row, sizes)
        (nodes, weights), reach = row_at(program, row), row_size(program, row, program.spans)
        squares += curvature * miss * miss
        size += curvature * terms * (2 * abs(miss) + (reach if reach < 1e3 * terms else 0.0))
        for e in range(len(nodes)):
            if nodes[e] < len(cost):
                slopes[nodes[e]] += 2 * curvature * miss * weights[e]
            else:
                net += curvature * miss * miss
    # Prices and squares of inputs far from zero cancel, as in an expanded (x − a)². Their net slope counts.
    for i in range(len(cost)):
        net += abs(slopes[i]) * sizes[i]
    terms, spread = linear + squares, objective_spread(program, cost)
    if net < 1e-2 * terms:
        terms = linear = max(net, 1e-4 * terms)
    strict = terms - linear + min(linear, 100 + 1e-3 * linear)
    work.scales[0] = _scale(min(terms, abs(value + squares) + 100), 1e-6 * size, spread, strict)


@lean_subroutine
def rounding_errors(
    program: Program, instance: Instance, has_point: bool, row_duals: Array, work: Work
) -> tuple[float, float]:
    """After `measure` and a backward pass: what rounding may have done to the gap at the point, and to the
    bound across the box.

    To first order, an error in a node's p counts times its adjoint. An error in an adjoint counts times how
    far the node can move.
    """
    cost, _, limits, targets = instance
    sizes, spans, near, far = work.sizes, program.spans, 0.0, 0.0
    adjoints, own_sizes, own_spans = work.adjoints[len(cost) :], sizes[len(cost) :], spans[len(cost) :]
    for j in range(len(own_spans)):
        near += abs(adjoints[j]) * own_sizes[j]
        far += abs(adjoints[j]) * own_spans[j]
    for row in range(1, len(limits)):
        if row_duals[row] > 0 and limits[row] < np.inf:
            near += row_duals[row] * (row_size(program, row, sizes) + abs(limits[row]))
            far += row_duals[row] * row_size(program, row, spans)
    if has_point:
        near += row_size(program, OBJECTIVE, sizes)
        for i in range(len(cost)):
            near += abs(cost[i]) * sizes[i]
            far += abs(cost[i]) * spans[i]
        for k in range(len(targets)):
            row, curvature = len(limits) + k, program.curvatures[k]
            slope = 2 * curvature * abs(row_value(program, row, work.values) - targets[k])
            slope += abs(row_duals[row]) if row < len(row_duals) else 0.0
            size, reach = row_size(program, row, sizes) + abs(targets[k]), row_size(program, row, spans)
            near += slope * size
            far += slope * reach
        for i in range(len(program.split_errors)):
            far += program.split_errors[i] / ROUNDING * (sizes[i] + 2 * spans[i]) ** 2
    return ROUNDING * near, ROUNDING * far
