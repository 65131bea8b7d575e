"""Newton's equations for networks that all read all the variables, solved in the smaller of two spaces.

With G the gradients of the nodes and the rows, c their curvatures and γ their first-order terms, and with
D and g those of the variables themselves, the step is

    (D + Gᵀ diag(c) G) Δx = −g − Gᵀγ.

Where G has fewer rows than columns, λ = γ + c ∘ G Δx is found first instead (Woodbury's identity):

    (diag(1/c) + G D⁻¹ Gᵀ) λ = γ/c − G D⁻¹ g,       Δx = −D⁻¹ (g + Gᵀλ).

At a kink c grows without bound, and would magnify the rounding in G Δx. So (λ − γ)/c takes its place.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import WIDTH, aligned_zeros, gather, item, span, store
from cvxnn._compiled.vectors import add_multiple, clear, copy, dot
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import row_at, row_value
from cvxnn.program.products import add_rows, dot_rows
from cvxnn.program.program import Indices, Program
from cvxnn.solve.solvers.interior_point.blocks import cholesky, descend, stride_for
from cvxnn.solve.solvers.interior_point.jacobians import Jacobians

_WIDE = 1.15  # variables for each row of G, from which Woodbury's identity is quicker
_STRAIGHT = 1e-200  # a curvature that counts as none


@by_reference
class Dense(NamedTuple):
    rows: Indices
    """The program's rows that follow the nodes in G."""
    singles: Indices
    """Those that read one variable, and so count in D and g."""
    curvatures: Array
    """c, or nothing if the equations are in band form."""
    diagonal: Array
    """D; with `transposed`, 1/D."""
    transposed: Array
    """Gᵀ, or nothing if Δx is found directly."""
    upper: Array
    inverses: Array
    vectors: Array


def suits(program: Program) -> bool:
    """Whether each network reads just the variables, in their order, and G would not be mostly sparse
    rows."""
    d, first, following = len(program.lower), True, len(program.lower)
    for _, source, sources, node, width, _ in program.layers.tolist():
        if node != following or (
            first and program.sources[source : source + sources].tolist() != [*range(d)]
        ):
            return False
        first, following = program.leaks[node] == 1, node + width
    lengths = np.diff(program.row_starts[1:])
    return bool((lengths > 1).sum() <= 2 * (len(program.leaks) - d) + 4 * lengths.sum() / d)


def new_dense(program: Program) -> Dense:
    d, starts = len(program.lower), program.row_starts
    short = np.flatnonzero(np.diff(starts[1:]) == 1) + 1
    singles = short[program.row_nodes[starts[short]] < d]
    rows = np.delete(np.arange(1, len(starts) - 1), singles - 1)
    count = len(program.leaks) - d + len(rows)
    wide = d > _WIDE * count
    size = count if wide else d
    return Dense(
        rows,
        singles,
        np.empty(count),
        np.empty(d),
        aligned_zeros(wide * d * stride_for(count)),
        aligned_zeros(size * stride_for(size)),
        np.empty(size),
        aligned_zeros(4, stride_for(max(count, d))),
    )


NOT_DENSE = Dense(*np.zeros((2, 0), np.int64), *np.zeros((5, 0)), np.zeros((0, 0)))  # type: ignore[call-arg]


@lean_subroutine
def factorise(program: Program, curvatures: Array, jacobians: Jacobians, dense: Dense) -> None:
    """`curvatures` has an entry for each node, and then for each row."""
    n, d, count, stride = (
        len(program.leaks),
        len(program.lower),
        len(dense.curvatures),
        jacobians.layout[0, 1],
    )
    gradients, diagonal, inverses = jacobians.gradients, dense.diagonal, dense.inverses
    copy(diagonal, curvatures)
    copy(span(dense.curvatures, 0, n - d), curvatures[d:])
    for row in dense.singles:
        nodes, weights = row_at(program, row)
        diagonal[nodes[0]] += curvatures[n + row] * weights[0] ** 2
    for k in range(len(dense.rows)):
        (nodes, weights), out = row_at(program, dense.rows[k]), span(gradients, (n - d + k) * stride, stride)
        dense.curvatures[n - d + k] = curvatures[n + dense.rows[k]]
        clear(out)
        for e in range(len(nodes)):
            if nodes[e] < d:
                out[nodes[e]] += weights[e]
            else:
                add_multiple(out, weights[e], gradients[(nodes[e] - d) * stride :])
    across = len(dense.upper) // len(inverses)
    if not len(dense.transposed):
        copy(inverses, diagonal)
        cholesky(dense.upper, across, inverses, gradients, dense.curvatures, jacobians.panel)
        return
    for k in range(count):
        inverses[k] = 1 / dense.curvatures[k]
    for i in range(d):
        diagonal[i] = 1 / diagonal[i]
    whole = count & -WIDTH
    for k in range(0, whole, WIDTH):
        for i in range(d):
            store(dense.transposed, i * across + k, gather(gradients, k * stride + i, stride))
    for i in range(d):
        for k in range(whole, across):
            dense.transposed[i * across + k] = item(gradients, k * stride + i) if k < count else 0.0
    cholesky(dense.upper, across, inverses, dense.transposed, diagonal, jacobians.panel)


@lean_subroutine
def add_newton_step(
    program: Program, terms: Array, curvatures: Array, moves: Array, jacobians: Jacobians, dense: Dense
) -> None:
    """As in `band.py`."""
    n, d, count = len(program.leaks), len(program.lower), len(dense.curvatures)
    step, gammas, changes = span(dense.vectors, 0, jacobians.layout[0, 1]), dense.vectors[1], dense.vectors[2]
    gradients, picks = span(jacobians.gradients, 0, count * len(step)), span(jacobians.counting, 0, count)
    clear(step)
    copy(span(step, 0, d), terms)
    copy(span(gammas, 0, n - d), terms[d:])
    for row in dense.singles:
        nodes, weights = row_at(program, row)
        step[nodes[0]] += terms[n + row] * weights[0]
    for k in range(len(dense.rows)):
        row = dense.rows[k]
        moves[n + row] = row_value(program, row, moves)
        gammas[n - d + k] = terms[n + row] + curvatures[n + row] * moves[n + row]
    if len(dense.transposed):
        _step_by_woodbury(step, gammas, changes, gradients, picks, dense)
    else:
        add_rows(step, gammas, picks, gradients, False)
        descend(dense.upper, len(step), dense.inverses, step)
        dot_rows(changes, step, picks, gradients)
    copy(span(moves, 0, d), step)
    add_multiple(span(moves, d, n - d), 1.0, changes)
    for row in dense.singles:
        moves[n + row] = row_value(program, row, moves)
    for k in range(len(dense.rows)):
        moves[n + dense.rows[k]] += changes[n - d + k]


@lean_subroutine
def _step_by_woodbury(
    step: Array, gammas: Array, changes: Array, gradients: Array, picks: Indices, dense: Dense
) -> None:
    """Turn `step` from g into Δx, and set `changes` to G Δx. Meanwhile `gammas` holds γ − λ. The second pass
    is iterative refinement."""
    curvatures, pull = dense.curvatures, span(dense.vectors[3], 0, len(step))
    for i in range(len(dense.diagonal)):
        step[i] *= -dense.diagonal[i]
    for _ in range(2):
        clear(changes)
        dot_rows(changes, step, picks, gradients)
        for k in range(len(picks)):
            changes[k] = -changes[k] - gammas[k] / curvatures[k] if curvatures[k] > _STRAIGHT else 0.0
        descend(dense.upper, len(dense.upper) // len(picks), dense.inverses, changes)
        add_multiple(span(gammas, 0, len(picks)), -1.0, changes)
        clear(pull)
        add_rows(pull, changes, picks, gradients, False)
        for i in range(len(dense.diagonal)):
            step[i] -= dense.diagonal[i] * pull[i]
    for k in range(len(picks)):
        curved = curvatures[k] > _STRAIGHT
        changes[k] = -gammas[k] / curvatures[k] if curved else dot(step, gradients[k * len(step) :])
