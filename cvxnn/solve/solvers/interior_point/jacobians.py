"""The gradient of each node's p in its network's inputs, with every ReLU at its present slope:

∇p[j] = own[j] + Σ_k W[k, j] gate[k] slope[k] ∇p[k],    own[j] = factors ∘ W[inputs, j]

over the units k of the layer before.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import WIDTH, aligned_zeros, item, load_first, span, store_first
from cvxnn._compiled.vectors import clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import layer_at
from cvxnn.program.program import Indices, Program
from cvxnn.solve.solvers.interior_point.blocks import add_product, pack, stride_for


@by_reference
class Jacobians(NamedTuple):
    layout: Indices
    """For each layer: its network's inputs, the stride, where its rows start, and the units before it."""
    gradients: Array
    """A row for each node after the variables, in the order of the layers, and ending in zeros."""
    own: Array
    panel: Array
    scratch: Array
    """Two rows, each with room for all nodes, or for any network's inputs."""
    counting: Indices
    """0, 1, 2 and so on: picks of every row."""


def new_jacobians(program: Program, spare_rows: int) -> Jacobians:
    """With room for more rows of the last stride."""
    layout, start, units, longest = [], 0, 0, len(program.leaks) + spare_rows
    for _, _, sources, node, width, _ in program.layers.tolist():
        if not units:
            inputs, stride = sources, stride_for(sources)
        layout.append((inputs, stride, start, units))
        start, longest = start + stride * width, max(longest, stride)
        units = units + width if program.leaks[node] < 1 else 0
    return Jacobians(
        np.array(layout),
        aligned_zeros(start + spare_rows * stride),
        aligned_zeros(start),
        aligned_zeros(longest * WIDTH),
        aligned_zeros(2, stride_for(longest)),
        np.arange(longest),
    )


@inline_subroutine
def layout_at(jacobians: Jacobians, index: int) -> tuple[int, int, int, int]:
    """A row of `jacobians.layout`."""
    row = span(jacobians.layout, 4 * index, 4)
    return row[0], row[1], row[2], row[3]


@lean_subroutine
def set_tuning(program: Program, tuning: Array, jacobians: Jacobians) -> None:
    """The part that stays the same throughout a solve."""
    own = jacobians.own
    clear(own)
    for index in range(len(program.layers)):
        weight, _, _, _, width, tune = layer_at(program, index)
        inputs, stride, start, _ = layout_at(jacobians, index)
        for i in range(inputs):
            for j in range(width):
                entry = item(tuning, tune + i) * item(program.weights, weight + i * width + j)
                own[np.uint64(start + j * stride + i)] = entry
    copy(span(jacobians.gradients, 0, len(own)), own)


@lean_subroutine
def set_slopes(program: Program, tuning: Array, slopes: Array, jacobians: Jacobians) -> None:
    """The rest, layer by layer."""
    gradients = jacobians.gradients
    for index in range(len(program.layers)):
        weight, _, sources, node, width, tune = layer_at(program, index)
        inputs, stride, start, _ = layout_at(jacobians, index)
        before = sources - inputs
        if not before:
            continue
        factors, panel = span(jacobians.scratch, 0, before), span(jacobians.panel, 0, before * WIDTH)
        for k in range(0, before, WIDTH):
            gates = load_first(tuning, tune + inputs + k, before - k)
            store_first(factors, k, before - k, gates * load_first(slopes, node - before + k, before - k))
        copy(span(gradients, start, width * stride), jacobians.own[start:])
        earlier = gradients[start - before * stride :]
        for j in range(0, width, WIDTH):
            pack(panel, program.weights[weight + inputs * width + j :], width, width - j, factors)
            add_product(gradients[start + j * stride :], stride, width - j, inputs, panel, earlier, stride)
