"""The forward and backward pass over a program.

Compiled, they work in float64. As plain Python they also work on arrays of fractions, so they hold no
float constants. Unsigned indices spare the compiled code a test for negative ones. `forward` and `backward`
take slices, since `span` would have their loops compiled for size, which costs 4%.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import deferred_lean_kernel, inline_subroutine, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import copy, dot
from cvxnn._core.arrays import Array
from cvxnn.program.curves import apply_curves, take_tangents
from cvxnn.program.products import add_rows, dot_rows
from cvxnn.program.program import Indices, Program


@by_reference
class Work(NamedTuple):
    """The workspace of the passes, one entry a node."""

    values: Array
    sums: Array
    """Each node's p."""
    adjoints: Array
    amounts: Array
    picks: Indices
    sizes: Array
    shares: Array
    scales: Array
    """One entry a row."""
    figures: Array
    """What the checker worked out on its way to a verdict."""


def new_work(program: Program) -> Work:
    count = len(program.leaks) + int(program.layers[:, 2].max()) + 1
    values, sums, adjoints, amounts, sizes, shares = np.zeros((6, count), program.leaks.dtype)
    picks, scales = np.empty(count, np.int64), np.zeros(len(program.row_scales))
    return Work(values, sums, adjoints, amounts, picks, sizes, shares, scales, np.zeros(3))


@inline_subroutine
def layer_at(program: Program, index: int) -> tuple[int, int, int, int, int, int]:
    """A row of `program.layers`."""
    layer = span(program.layers, 6 * index, 6)
    return layer[0], layer[1], layer[2], layer[3], layer[4], layer[5]


@inline_subroutine
def row_at(program: Program, row: int) -> tuple[Indices, Array]:
    """A row's nodes and their weights."""
    ends = span(program.row_starts, row, 2)
    count = ends[1] - ends[0]
    return span(program.row_nodes, ends[0], count), span(program.row_weights, ends[0], count)


@lean_subroutine
def push_forward(program: Program, index: int, tuning: Array, work: Work) -> None:
    """Set one layer's `work.values` to its p."""
    weight, source, sources, node, width, tune = layer_at(program, index)
    origins, centers = span(program.sources, source, sources), span(program.centers, source, sources)
    factors, biases = span(tuning, tune, sources), span(tuning, tune + sources, width)
    values, amounts, picks, out = work.values, work.amounts, work.picks, span(work.values, node, width)
    # About half the ReLUs are off, so only the other rows of the matrix are read.
    count = 0
    for s in range(sources):
        amount = factors[s] * (values[np.uint64(origins[s])] - centers[s])
        amounts[np.uint64(count)], picks[np.uint64(count)] = amount, s
        count += amount != 0
    copy(out, biases)
    add_rows(out, amounts, span(picks, 0, count), span(program.weights, weight, sources * width), False)


@lean_subroutine
def pull_back(program: Program, index: int, tuning: Array, needed: Array, work: Work) -> float:
    """Pass one layer's adjoints of p on to its sources, and return the constant that is left.

    Sources that are plain ReLUs are passed over where `needed` is not positive, unless `needed` is empty.
    """
    weight, source, sources, node, width, tune = layer_at(program, index)
    origins, centers = span(program.sources, source, sources), span(program.centers, source, sources)
    factors, biases = span(tuning, tune, sources), span(tuning, tune + sources, width)
    adjoints, totals, picks, out = work.adjoints, work.amounts, work.picks, span(work.adjoints, node, width)
    constant, count = dot(out, biases), 0
    for s in range(sources):
        origin = np.uint64(origins[s])
        picks[np.uint64(count)] = s
        count += (program.leaks[origin] > 0) | (needed[origin] > 0) if len(needed) else True
    dot_rows(totals, out, span(picks, 0, count), span(program.weights, weight, sources * width))
    for k in range(count):
        pick = np.uint64(picks[k])
        slope = totals[k] * factors[pick]
        adjoints[np.uint64(origins[pick])] += slope
        constant -= slope * centers[pick]
    return constant


@lean_subroutine
def forward(program: Program, tuning: Array, x: Array, work: Work) -> None:
    """Fill `work.values` with every node's value at `x`."""
    for i in range(len(x)):
        work.values[i] = x[i]
    for index in range(len(program.layers)):
        push_forward(program, index, tuning, work)
        node = program.layers[index, 3]
        out, sums, leak = work.values[node:], work.sums[node:], program.leaks[node]
        for j in range(program.layers[index, 4]):
            sums[j] = out[j]
            out[j] = out[j] if out[j] > 0 else leak * out[j]
        if len(program.curves):
            apply_curves(program.curves[node : node + program.layers[index, 4]], sums, out)


@deferred_lean_kernel
def forward_pass(program: Program, tuning: Array, x: Array, work: Work) -> None:
    """`forward`, compiled."""
    forward(program, tuning, x, work)


def node_values(program: Program, tuning: Array, x: Array) -> Array:
    """Every node's value at `x`."""
    work = new_work(program)
    forward_pass(program, tuning, x, work)
    return work.values[: len(program.leaks)]


@lean_subroutine
def backward(program: Program, tuning: Array, duals: Array, needed: Array, work: Work) -> float:
    """Turn `work.adjoints · nodes` into an affine function of x that is nowhere above it.

    For λ ≥ 0 and any ν from leak·λ to λ, `λ max(p, leak·p) ≥ ν p`. Each ν is taken from `duals` and
    clipped into that range, so the result is valid whatever `duals` holds. Returns the constant, or −∞ if
    some λ is negative. The slopes are left in the first adjoints, and each node's ν in the others.
    Smooth units take their ν as `curves.py` says.
    """
    constant: float = 0
    broken = 0
    for index in range(len(program.layers) - 1, -1, -1):
        node = program.layers[index, 3]
        out, wanted, leak = work.adjoints[node:], duals[node:], program.leaks[node]
        if leak < 1:
            width = program.layers[index, 4]
            if len(program.curves):
                copy(work.amounts[:width], out)
            for j in range(width):
                most = out[j]
                raised = wanted[j] if wanted[j] > leak * most else leak * most
                out[j] = raised if raised < most else most
                broken += most < 0
            if len(program.curves):
                curves = program.curves[node : node + width]
                constant -= take_tangents(curves, work.sums[node:], work.amounts, wanted, out)
        constant += pull_back(program, index, tuning, needed, work)
    return -np.inf if broken else constant


@inline_subroutine
def row_value(program: Program, row: int, values: Array) -> float:
    """A row's weights times some values of the nodes."""
    (nodes, weights), total = row_at(program, row), 0
    for k in range(len(nodes)):
        total += weights[k] * values[np.uint64(nodes[k])]
    return total


@inline_subroutine
def add_row(program: Program, row: int, multiplier: float, adjoints: Array) -> None:
    """Add a multiple of a row's weights to the nodes' `adjoints`."""
    nodes, weights = row_at(program, row)
    for k in range(len(nodes)):
        adjoints[np.uint64(nodes[k])] += multiplier * weights[k]
