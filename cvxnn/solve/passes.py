"""The forward and backward pass over a program.

Compiled, they work in float64. As plain Python they also work on arrays of fractions, so they hold no
float constants. Unsigned indices spare the compiled code a test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from cvxnn.arrays import Array
from cvxnn.jit import lean_kernel, lean_subroutine
from cvxnn.records import by_reference
from cvxnn.solve.program import Indices, Program


@by_reference
class Work(NamedTuple):
    """Room for the passes, one entry a node."""

    values: Array
    adjoints: Array
    amounts: Array
    picks: Indices
    sizes: Array
    scales: Array
    """One entry a row."""


def new_work(program: Program) -> Work:
    count = len(program.leaks) + int(program.layers[:, 2].max()) + 1
    values, adjoints, amounts, sizes = np.zeros((4, count), program.leaks.dtype)
    return Work(
        values, adjoints, amounts, np.empty(count, np.int64), sizes, np.zeros_like(program.row_scales)
    )


@lean_subroutine
def push_forward(
    program: Program, index: int, tuning: Array, offsets: float, values: Array, work: Work
) -> None:
    """Set one layer's `values` to its p. With `offsets` 0 instead of 1, to the change in p for a change
    in its sources."""
    amounts, picks, weights, layer = work.amounts, work.picks, program.weights, program.layers[index]
    weight, source, sources, node, width, tune = layer[0], layer[1], layer[2], layer[3], layer[4], layer[5]
    origins, centers, factors = program.sources[source:], program.centers[source:], tuning[tune:]
    out, biases = values[node:], tuning[tune + sources :]
    # About half the ReLUs are off, so only the other rows of the matrix are read, four at a time.
    count = 0
    for s in range(sources):
        amount = factors[s] * (values[np.uint64(origins[s])] - offsets * centers[s])
        amounts[np.uint64(count)], picks[np.uint64(count)] = amount, weight + s * width
        count += amount != 0
    if width == 1:
        total = offsets * biases[0]
        for k in range(count):
            total += amounts[k] * weights[np.uint64(picks[k])]
        out[0] = total
        return
    for j in range(width):
        out[j] = offsets * biases[j]
    while count % 4:
        amounts[count], picks[count] = 0, weight
        count += 1
    for k in range(0, count, 4):
        a, b, c, d = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
        row_a, row_b = weights[picks[k] :], weights[picks[k + 1] :]
        row_c, row_d = weights[picks[k + 2] :], weights[picks[k + 3] :]
        for j in range(width):
            out[j] += a * row_a[j] + b * row_b[j] + c * row_c[j] + d * row_d[j]


@lean_subroutine
def pull_back(program: Program, index: int, tuning: Array, needed: Array, work: Work) -> float:
    """Pass one layer's adjoints of p on to its sources, and return the constant that is left.

    Sources that are plain ReLUs are passed over where `needed` is not positive, unless `needed` is empty.
    """
    adjoints, totals, picks, weights = work.adjoints, work.amounts, work.picks, program.weights
    layer = program.layers[index]
    weight, source, sources, node, width, tune = layer[0], layer[1], layer[2], layer[3], layer[4], layer[5]
    origins, centers, factors = program.sources[source:], program.centers[source:], tuning[tune:]
    out, biases = adjoints[node:], tuning[tune + sources :]
    constant = count = 0
    for j in range(width):
        constant += out[j] * biases[j]
    for s in range(sources):
        origin = np.uint64(origins[s])
        picks[np.uint64(count)] = s
        count += (program.leaks[origin] > 0) | (needed[origin] > 0) if len(needed) else True
    if width == 1:
        for k in range(count):
            totals[k] = weights[np.uint64(weight + picks[k])] * out[0]
    else:
        picks[count] = picks[count + 1] = picks[count + 2] = 0
        for k in range(0, count, 4):
            row_a, row_b = weights[weight + picks[k] * width :], weights[weight + picks[k + 1] * width :]
            row_c, row_d = weights[weight + picks[k + 2] * width :], weights[weight + picks[k + 3] * width :]
            a = b = c = d = 0
            for j in range(width):
                a += row_a[j] * out[j]
                b += row_b[j] * out[j]
                c += row_c[j] * out[j]
                d += row_d[j] * out[j]
            totals[k], totals[k + 1], totals[k + 2], totals[k + 3] = a, b, c, d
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
    one = 1 + 0 * x[0]
    for index in range(len(program.layers)):
        push_forward(program, index, tuning, one, work.values, work)
        node = program.layers[index, 3]
        out, leak = work.values[node:], program.leaks[node]
        for j in range(program.layers[index, 4]):
            out[j] = out[j] if out[j] > 0 else leak * out[j]


@lean_kernel
def _forward(program: Program, tuning: Array, x: Array, work: Work) -> None:
    forward(program, tuning, x, work)


def node_values(program: Program, tuning: Array, x: Array) -> Array:
    """Every node's value at `x`."""
    work = new_work(program)
    _forward(program, tuning, x, work)
    return work.values


@lean_subroutine
def backward(program: Program, tuning: Array, duals: Array, needed: Array, work: Work) -> float:
    """Turn `work.adjoints · nodes` into an affine function of x that is nowhere above it.

    For λ ≥ 0 and any ν from leak·λ to λ, `λ max(p, leak·p) ≥ ν p`. Each ν is taken from `duals` and
    clipped into that range, so the result is valid whatever `duals` holds. Returns the constant, or −∞ if
    some λ is negative. The slopes are left in the first adjoints, and each node's ν in the others.
    """
    constant: float = 0
    broken = 0
    for index in range(len(program.layers) - 1, -1, -1):
        node = program.layers[index, 3]
        out, wanted, leak = work.adjoints[node:], duals[node:], program.leaks[node]
        if leak < 1:
            for j in range(program.layers[index, 4]):
                most = out[j]
                raised = wanted[j] if wanted[j] > leak * most else leak * most
                out[j] = raised if raised < most else most
                broken += most < 0
        constant += pull_back(program, index, tuning, needed, work)
    return -np.inf if broken else constant


@lean_subroutine
def row_value(program: Program, row: int, values: Array) -> float:
    """A row's weights times some values of the nodes."""
    total = 0
    for k in range(program.row_starts[row], program.row_starts[row + 1]):
        total += program.row_weights[k] * values[program.row_nodes[k]]
    return total


@lean_subroutine
def add_row(program: Program, row: int, multiplier: float, adjoints: Array) -> None:
    """Add a multiple of a row's weights to the nodes' `adjoints`."""
    for k in range(program.row_starts[row], program.row_starts[row + 1]):
        adjoints[program.row_nodes[k]] += multiplier * program.row_weights[k]
