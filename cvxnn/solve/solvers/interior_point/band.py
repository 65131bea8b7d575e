"""Newton's equations for a program, solved in time that grows linearly along a chain of networks.

Hidden units never appear in them. The unknowns are the *joints*: the variables and the networks' outputs,
each variable placed just before its first use. From the last joint to the first, each is written as a
multiple of those before it: an output through its network's Jacobian, a variable by minimising over it.
For a chain that is a Riccati recursion.
"""

from typing import Any, NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import WIDTH, aligned_zeros, item, load, span, store
from cvxnn._compiled.vectors import add_multiple, clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import add_row, layer_at, row_at, row_value
from cvxnn.program.products import add_rows, dot_rows
from cvxnn.program.program import Indices, Program
from cvxnn.solve.solvers.interior_point.blocks import add_product, pack, stride_for
from cvxnn.solve.solvers.interior_point.jacobians import Jacobians, layout_at


@by_reference
class Band(NamedTuple):
    joints: Indices
    """The node at each place."""
    places: Indices
    """The place of each node that is a joint."""
    feeds: Indices
    """The place of each of the program's sources that is a joint."""
    reach: Indices
    """How many places before it each joint is coupled with."""
    matrix: Array
    """Row i ends in the Hessian's entries for the places just before i; the diagonal is apart. Zeros lead
    each row, and one more row follows, so that whole vector registers can be read."""
    diagonal: Array
    links: Array
    """Row i holds joint i as a multiple of the places just before it."""
    vector: Array
    block: Array
    """Eight rows of one network's Hessian."""


def new_band(program: Program) -> Band:
    """Order a program's joints, and make space for their equations."""
    d, order, groups, inputs = len(program.lower), {}, list[Any](), 0
    feeding = None
    for _, source, sources, node, width, _ in program.layers.tolist():
        feeding = program.sources[source : source + sources].tolist() if feeding is None else feeding
        inputs = max(inputs, len(feeding))
        if program.leaks[node] == 1:
            groups.append([*feeding, *range(node, node + width)])
            order.update(dict.fromkeys(groups[-1]))
            feeding = None
    joints = np.array([*(order | dict.fromkeys(range(d)))], dtype=np.int64)
    places = np.zeros(len(program.leaks), np.int64)
    places[joints] = np.arange(len(joints))
    first = np.arange(len(joints))
    sizes = np.array([*map(len, groups), *np.diff(program.row_starts[1:])], np.int64)
    coupled = places[np.concatenate((*groups, program.row_nodes[program.row_starts[1] :]))]
    starts = (sizes.cumsum() - sizes)[sizes > 0]
    np.minimum.at(first, np.maximum.reduceat(coupled, starts), np.minimum.reduceat(coupled, starts))
    reach = np.arange(len(joints)) - np.minimum.accumulate(first[::-1])[::-1]
    shape = len(joints) + 1, WIDTH * -(-(int(reach.max()) + WIDTH - 1) // WIDTH)
    return Band(
        joints,
        places,
        places[program.sources],
        reach,
        aligned_zeros(*shape),
        np.empty(len(joints)),
        aligned_zeros(*shape),
        aligned_zeros(len(joints) + WIDTH),
        aligned_zeros(WIDTH * stride_for(inputs)),
    )


_NONE, _NO_ROWS = np.zeros(0), np.zeros((0, 0))
NO_BAND = Band(*np.zeros((4, 0), np.int64), _NO_ROWS, _NONE, _NO_ROWS, _NONE, _NONE)  # type: ignore[call-arg]


@lean_subroutine
def factorise(program: Program, curvatures: Array, jacobians: Jacobians, band: Band) -> None:
    """`curvatures` has an entry for each node, and then for each row."""
    clear(band.diagonal)
    clear(span(band.matrix, 0, band.matrix.size))
    clear(span(band.links, 0, band.links.size))
    for index in range(len(program.layers)):
        if item(program.leaks, layer_at(program, index)[3]) == 1:
            _add_network(program, index, curvatures, jacobians, band)
    for i in range(len(program.lower)):
        band.diagonal[band.places[i]] += curvatures[i]
    for row in range(1, len(program.row_starts) - 1):
        _add_outer(program, row, curvatures[len(program.leaks) + row], band)
    _eliminate(len(program.lower), band)


@lean_subroutine
def _add_network(program: Program, index: int, curvatures: Array, jacobians: Jacobians, band: Band) -> None:
    """Link the outputs, layer `index`, to their inputs. Add `Σ curvatures ∇p ∇pᵀ` over the ReLUs."""
    _, source, _, node, width, _ = layer_at(program, index)
    n, across, start, units = layout_at(jacobians, index)
    places, stride, block = span(band.feeds, source, n), band.links.shape[1], band.block
    matrix, links = span(band.matrix, 0, band.matrix.size), span(band.links, 0, band.links.size)
    for j in range(width):
        place, slopes = item(band.places, node + j), jacobians.gradients[start + j * across :]
        for i in range(n):
            links[np.uint64((place + 1) * stride + places[i] - place)] += slopes[i]
    hidden, panel = jacobians.gradients[start - units * across :], span(jacobians.panel, 0, units * WIDTH)
    for first in range(0, n if units else 0, WIDTH):
        rows = min(n - first, WIDTH)
        clear(span(block, 0, rows * across))
        pack(panel, hidden[first:], across, WIDTH, span(curvatures, node - units, units))
        add_product(block, across, rows, first + rows, panel, hidden, across)
        for i in range(first, first + rows):
            row = span(block, (i - first) * across, i + 1)
            for j in range(i + 1):
                early, late = min(places[i], places[j]), max(places[i], places[j])
                if early < late:
                    matrix[np.uint64((late + 1) * stride + early - late)] += row[j]
                else:
                    band.diagonal[np.uint64(late)] += row[j] if i == j else 2 * row[j]


@lean_subroutine
def _add_outer(program: Program, row: int, factor: float, band: Band) -> None:
    """Add a multiple of a row's weights times their transpose to the Hessian."""
    (nodes, weights), dense, stride = row_at(program, row), band.vector, band.matrix.shape[1]
    first, last = len(dense), -1
    for node in nodes:
        first, last = min(first, item(band.places, node)), max(last, item(band.places, node))
    clear(span(dense, first, max(last + 1 - first, 0)))  # a row may be empty
    for k in range(len(nodes)):
        dense[np.uint64(item(band.places, nodes[k]))] = weights[k]
    for node in nodes:
        i = item(band.places, node)
        target = span(band.matrix, (i + 1) * stride + first - i, i - first)
        add_multiple(target, factor * item(dense, i), span(dense, first, i - first))
        band.diagonal[np.uint64(i)] += factor * item(dense, i) ** 2


@lean_subroutine
def _eliminate(variables: int, band: Band) -> None:
    """Eliminate the joints from the last to the first. A variable's diagonal becomes 1 over its pivot."""
    matrix, links, diagonal, original = band.matrix, band.links, band.diagonal, band.vector
    stride = matrix.shape[1]
    copy(span(original, 0, len(diagonal)), diagonal)
    for i in range(len(diagonal) - 1, -1, -1):
        reach, pivot, end = item(band.reach, i), item(diagonal, i), (i + 1) * stride
        is_variable = item(band.joints, i) < variables
        # A pivot that is lost in rounding marks a flat direction: do not move along it.
        inverse = 1 / pivot if pivot > 1e-15 * item(original, i) else 0.0
        for at in range(end - WIDTH, end - WIDTH - reach, -WIDTH):
            if is_variable:
                store(links, at, load(matrix, at) * -inverse)
            else:
                store(matrix, at, load(matrix, at) + pivot / 2 * load(links, at))
        if is_variable:
            diagonal[np.uint64(i)] = inverse
        for back in range(1, reach + 1):
            link, entry = item(links, end - back), item(matrix, end - back)
            mirror = 0.0 if is_variable else entry
            diagonal[np.uint64(i - back)] += link * (entry + mirror)
            for at in range(end - back - WIDTH, end - reach - WIDTH, -WIDTH):
                target = at - back * (stride - 1)
                store(
                    matrix, target, load(matrix, target) + link * load(matrix, at) + mirror * load(links, at)
                )


@lean_subroutine
def add_newton_step(program: Program, terms: Array, moves: Array, jacobians: Jacobians, band: Band) -> None:
    """Add to `moves` the step that minimises the Hessian's form plus `terms · step`.

    Both have an entry for each node, and then for each row; a ReLU's entry is for its p. An output's entry of
    `moves` comes in as its change if its network's inputs stay, and that change counts as part of the step.
    """
    vector, stride, variables, rows_at = (
        band.vector,
        band.links.shape[1],
        len(program.lower),
        len(program.leaks),
    )
    for row in range(1, len(program.row_scales)):
        add_row(program, row, terms[rows_at + row], terms)
    for i in range(len(band.joints)):
        vector[i] = item(terms, band.joints[i])
    for index in range(len(program.layers)):
        _, source, _, node, _, _ = layer_at(program, index)
        n, across, start, units = layout_at(jacobians, index)
        if units and item(program.leaks, node) == 1:
            hidden = span(jacobians.gradients, start - units * across, units * across)
            amounts = span(jacobians.scratch, 0, across)
            clear(amounts)
            add_rows(amounts, terms[node - units :], span(jacobians.counting, 0, units), hidden, False)
            for i in range(n):
                vector[np.uint64(item(band.feeds, source + i))] += amounts[i]
    for i in range(len(band.joints) - 1, -1, -1):
        own, origin = item(moves, item(band.joints, i)), (i + 1) * stride - i
        gradient = item(vector, i) + own * item(band.diagonal, i) / 2
        for at in range((i - item(band.reach, i)) & -WIDTH, i, WIDTH):
            change = gradient * load(band.links, origin + at) + own * load(band.matrix, origin + at)
            store(vector, at, load(vector, at) + change)
    for i in range(len(band.joints)):
        joint, reach = np.uint64(band.joints[i]), band.reach[i]
        move = -vector[i] * band.diagonal[i] if band.joints[i] < variables else moves[joint]
        for k in range(reach):
            move += item(vector, i - reach + k) * item(band.links, (i + 1) * stride - reach + k)
        vector[i] = moves[joint] = move
    for index in range(len(program.layers)):
        _, source, _, node, _, _ = layer_at(program, index)
        n, across, start, units = layout_at(jacobians, index)
        if units and item(program.leaks, node) == 1:
            hidden = span(jacobians.gradients, start - units * across, units * across)
            amounts, changes = span(jacobians.scratch, 0, across), jacobians.scratch[1]
            for i in range(across):
                amounts[i] = item(vector, item(band.feeds, source + i)) if i < n else 0.0
            dot_rows(changes, amounts, span(jacobians.counting, 0, units), hidden)
            add_multiple(span(moves, node - units, units), 1.0, changes)
    for row in range(1, len(program.row_scales)):
        moves[rows_at + row] = row_value(program, row, moves)
