"""Which ReLUs are convex as the program uses them, and so need neither a range nor a split."""

import numpy as np

from cvxnn._compiled.jit import deferred_lean_kernel, lean_subroutine
from cvxnn._compiled.simd import span
from cvxnn.program.checker.ranges import range_upstream
from cvxnn.program.evaluate import layer_at, row_at
from cvxnn.program.program import Indices, Instance, Program

RISES, FALLS = 1, 2
"""Bits: the objective or some row may rise with the node, or may fall with it."""
EITHER = RISES | FALLS


@lean_subroutine
def _mark_nonnegative(program: Program, instance: Instance, marks: Indices) -> None:
    """Plain ReLUs, and sums of them with no negative weight or bias."""
    tuning = instance.tuning
    for i in range(len(program.lower)):
        marks[i] = 0
    for index in range(len(program.layers)):
        weight, source, sources, node, width, tune = layer_at(program, index)
        for j in range(width):
            marks[node + j] = program.leaks[node] == 0 or tuning[tune + sources + j] >= 0
        for s in range(sources if program.leaks[node] else 0):
            known = marks[program.sources[source + s]] and program.centers[source + s] == 0
            for j in range(width):
                slope = tuning[tune + s] * program.weights[weight + s * width + j]
                marks[node + j] &= slope == 0 or (known and slope > 0)


@deferred_lean_kernel
def find_signs(
    program: Program, instance: Instance, pulls: Indices, one_sided: Indices, ranged: Indices
) -> None:
    """Fill `pulls` with each node's bits, `one_sided` with the squares whose argument is never negative, and
    `ranged` with the nodes that hold or feed a ReLU with the bit FALLS."""
    limits, nonnegative = instance.limits, ranged
    if len(instance.targets):
        _mark_nonnegative(program, instance, nonnegative)
    for j in range(len(pulls)):
        pulls[j] = 0
    for row in range(len(limits) + len(instance.targets)):
        (nodes, weights), square, both = row_at(program, row), row - len(limits), False
        if square >= 0:
            both = instance.targets[square] > 0
            for k in range(len(nodes)):
                both |= weights[k] < 0 or not nonnegative[nodes[k]]
            one_sided[square] = not both
        for k in range(len(nodes) if square >= 0 or limits[row] < np.inf else 0):
            pulls[nodes[k]] |= EITHER if both else RISES if weights[k] > 0 else FALLS
    for j in range(len(pulls)):
        ranged[j] = 0
    for index in range(len(program.layers) - 1, -1, -1):
        weight, source, sources, node, width, tune = layer_at(program, index)
        own = span(pulls, node, width)
        for j in range(width if program.leaks[node] < 1 else 0):
            ranged[node + j] = own[j] >= FALLS
        for s in range(sources):
            row_weights, factor, bits = (
                span(program.weights, weight + s * width, width),
                instance.tuning[tune + s],
                0,
            )
            for j in range(width):
                slope, mirrored = factor * row_weights[j], (own[j] >> 1) | ((own[j] & 1) << 1)
                bits |= own[j] if slope > 0 else mirrored if slope < 0 else 0
            pulls[program.sources[source + s]] |= bits
    range_upstream(program, ranged)
