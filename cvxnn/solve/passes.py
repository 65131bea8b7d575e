"""The forward and backward pass over a program.

Compiled, they work in float64. As plain Python they also work on arrays of fractions, so they hold no
float constants.
"""

from typing import NamedTuple

import numpy as np

from cvxnn.arrays import Array
from cvxnn.jit import lean_subroutine
from cvxnn.solve.program import Indices, Program


class Work(NamedTuple):
    """Room for the passes, one entry a node."""

    values: Array
    adjoints: Array
    amounts: Array
    picks: Indices


def new_work(program: Program) -> Work:
    count, kind = len(program.leaks) + 1, program.leaks.dtype
    return Work(
        np.empty(count, kind), np.empty(count, kind), np.empty(count, kind), np.empty(count, np.int64)
    )


@lean_subroutine
def forward(program: Program, tuning: Array, x: Array, work: Work) -> None:
    """Fill `work.values` with every node's value at `x`."""
    values, amounts, picks, weights = work.values, work.amounts, work.picks, program.weights
    for i in range(len(x)):
        values[i] = x[i]
    for layer in program.layers:
        weight, source, sources, node, width, tune = (
            layer[0],
            layer[1],
            layer[2],
            layer[3],
            layer[4],
            layer[5],
        )
        origins, centers, factors = program.sources[source:], program.centers[source:], tuning[tune:]
        out, biases = values[node:], tuning[tune + sources :]
        # About half the ReLUs are off, so only the other rows of the matrix are read, four at a time.
        count = 0
        for s in range(sources):
            amount = factors[s] * (values[np.uint64(origins[s])] - centers[s])
            amounts[np.uint64(count)], picks[np.uint64(count)] = amount, weight + s * width
            count += amount != 0
        for j in range(width):
            out[j] = biases[j]
        whole = count - count % 4 if width > 1 else 0
        for k in range(0, whole, 4):
            a, b, c, d = amounts[k], amounts[k + 1], amounts[k + 2], amounts[k + 3]
            row_a, row_b = weights[picks[k] :], weights[picks[k + 1] :]
            row_c, row_d = weights[picks[k + 2] :], weights[picks[k + 3] :]
            for j in range(width):
                out[j] += a * row_a[j] + b * row_b[j] + c * row_c[j] + d * row_d[j]
        if width == 1:
            total = out[0]
            for k in range(count):
                total += amounts[k] * weights[np.uint64(picks[k])]
            out[0] = total
        else:
            for k in range(whole, count):
                a, row_a = amounts[k], weights[picks[k] :]
                for j in range(width):
                    out[j] += a * row_a[j]
        leak = program.leaks[node]
        for j in range(width):
            out[j] = out[j] if out[j] > 0 else leak * out[j]


@lean_subroutine
def row_value(program: Program, row: int, work: Work) -> float:
    """A row's value, after `forward`."""
    total = 0
    for k in range(program.row_starts[row], program.row_starts[row + 1]):
        total += program.row_weights[k] * work.values[program.row_nodes[k]]
    return total


@lean_subroutine
def seed(program: Program, row: int, multiplier: float, work: Work) -> None:
    """Add a multiple of a row to `work.adjoints`, ready for `backward`."""
    for k in range(program.row_starts[row], program.row_starts[row + 1]):
        work.adjoints[program.row_nodes[k]] += multiplier * program.row_weights[k]


@lean_subroutine
def backward(program: Program, tuning: Array, duals: Array, work: Work) -> float:
    """Turn `work.adjoints · nodes` into an affine function of x that is nowhere above it.

    For λ ≥ 0 and any ν from leak·λ to λ, `λ max(p, leak·p) ≥ ν p`. Each ν is taken from `duals` and
    clipped into that range, so the result is valid whatever `duals` holds. Returns the constant. The
    slopes are left in the first adjoints, and each node's ν in the others.
    """
    adjoints, picks, weights, leaks = work.adjoints, work.picks, program.weights, program.leaks
    constant = 0
    for index in range(len(program.layers) - 1, -1, -1):
        layer = program.layers[index]
        weight, source, sources, node, width, tune = (
            layer[0],
            layer[1],
            layer[2],
            layer[3],
            layer[4],
            layer[5],
        )
        origins, centers, factors = program.sources[source:], program.centers[source:], tuning[tune:]
        out, wanted, biases, leak = adjoints[node:], duals[node:], tuning[tune + sources :], leaks[node]
        for j in range(width):
            most = out[j]
            raised = wanted[j] if wanted[j] > leak * most else leak * most
            out[j] = raised if raised < most else most
        for j in range(width):
            constant += out[j] * biases[j]
        # A plain ReLU with no dual gets ν = 0 whatever its λ, so its row is not read.
        count = 0
        for s in range(sources):
            origin = np.uint64(origins[s])
            picks[np.uint64(count)] = s
            count += (leaks[origin] > 0) | (duals[origin] > 0)
        totals = work.amounts
        whole = count - count % 4 if width > 1 else 0
        for k in range(0, whole, 4):
            row_a, row_b = weights[weight + picks[k] * width :], weights[weight + picks[k + 1] * width :]
            row_c, row_d = weights[weight + picks[k + 2] * width :], weights[weight + picks[k + 3] * width :]
            a = b = c = d = 0
            for j in range(width):
                a += row_a[j] * out[j]
                b += row_b[j] * out[j]
                c += row_c[j] * out[j]
                d += row_d[j] * out[j]
            totals[k], totals[k + 1], totals[k + 2], totals[k + 3] = a, b, c, d
        if width == 1:
            for k in range(count):
                totals[k] = weights[np.uint64(weight + picks[k])] * out[0]
        else:
            for k in range(whole, count):
                row_a, a = weights[weight + picks[k] * width :], 0
                for j in range(width):
                    a += row_a[j] * out[j]
                totals[k] = a
        for k in range(count):
            pick = np.uint64(picks[k])
            slope = totals[k] * factors[pick]
            adjoints[np.uint64(origins[pick])] += slope
            constant -= slope * centers[pick]
    return constant
