"""Newton's equations for a program, solved in time that grows linearly along a chain of networks.

Hidden units never appear in them. The unknowns are the *joints*: the variables and the networks' outputs,
each variable placed just before its first use. From the last joint to the first, each is written as a
multiple of those before it: an output through its network's Jacobian, a variable by minimising over it.
For one network that is a Cholesky factorisation; for a chain it is a Riccati recursion.
"""

from typing import Any, NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import WIDTH, aligned_zeros, item, load, load_first, span, store, store_first
from cvxnn._compiled.vectors import add_multiple, clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import layer_at, row_at
from cvxnn.program.products import THIN, add_rows, add_thin_product, blas_product, dot_rows, scale_columns
from cvxnn.program.program import Indices, Program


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
    inputs: Indices
    """For each layer, how many inputs its network has."""
    starts: Indices
    """For each layer, where its Jacobian begins."""
    jacobians: Array
    """For each layer, the slopes of its p in its network's inputs: shape (inputs, nodes)."""
    matrix: Array
    """Row i ends in the Hessian's entries for the places just before i; the diagonal is apart. Zeros lead
    each row, and one more row follows, so that whole vector registers can be read."""
    diagonal: Array
    links: Array
    """Row i holds joint i as a multiple of the places just before it."""
    vector: Array
    scratch: Array
    counting: Indices
    """0, 1, 2 and so on: picks of every row."""


def new_band(program: Program) -> Band:
    """Order a program's joints, and make space for their equations."""
    d, order, groups, inputs = len(program.lower), {}, list[Any](), []
    feeding = None
    for _, source, sources, node, width, _ in program.layers.tolist():
        feeding = program.sources[source : source + sources].tolist() if feeding is None else feeding
        inputs.append(len(feeding))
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
    sizes = np.array(inputs) * program.layers[:, 4]
    shape = len(joints) + 1, WIDTH * -(-(int(reach.max()) + WIDTH - 1) // WIDTH)
    return Band(
        joints,
        places,
        places[program.sources],
        reach,
        np.array(inputs),
        sizes.cumsum() - sizes,
        aligned_zeros(sizes.sum()),
        aligned_zeros(*shape),
        np.empty(len(joints)),
        aligned_zeros(*shape),
        aligned_zeros(len(joints) + WIDTH),
        np.empty((2, max(sizes.max(), max(inputs) ** 2, program.layers[:, 2].max()))),
        np.arange(program.layers[:, 2].max()),
    )


@lean_subroutine
def add_networks(program: Program, tuning: Array, slopes: Array, curvatures: Array, band: Band) -> None:
    """Start the Hessian afresh as `Σ curvatures ∇p ∇pᵀ` over the ReLUs, whose outputs move by `slopes` times
    p."""
    matrix, links, stride = (
        span(band.matrix, 0, band.matrix.size),
        span(band.links, 0, band.links.size),
        band.links.shape[1],
    )
    clear(band.diagonal)
    clear(matrix)
    clear(links)
    scaled, spare = band.scratch[0], band.scratch[1]
    for index in range(len(program.layers)):
        weight, source, sources, node, width, tune = layer_at(program, index)
        n, start, places = band.inputs[index], band.starts[index], span(band.feeds, source, sources)
        before, jacobian = sources - n, span(band.jacobians, start, n * width)
        for j in range(0, width, WIDTH):
            for i in range(n):
                own = load_first(program.weights, weight + i * width + j, width - j)
                store_first(jacobian, i * width + j, width - j, item(tuning, tune + i) * own)
        if before:
            for j in range(0, before, WIDTH):
                gates = load_first(tuning, tune + n + j, before - j)
                store_first(spare, j, before - j, gates * load_first(slopes, node - before + j, before - j))
            scale_columns(
                scaled, span(band.jacobians, start - n * before, n * before), span(spare, 0, before), n
            )
            left, right = (
                span(scaled, 0, n * before),
                span(program.weights, weight + n * width, before * width),
            )
            if n <= THIN:
                add_thin_product(jacobian, left, right, n)
            else:
                blas_product(span(spare, 0, n * width), left, right, n, False)
                add_multiple(jacobian, 1.0, spare)

        if item(program.leaks, node) == 1:
            for j in range(width):
                place = item(band.places, node + j)
                for i in range(n):
                    links[np.uint64((place + 1) * stride + places[i] - place)] += item(
                        jacobian, i * width + j
                    )
            continue
        scale_columns(scaled, jacobian, span(curvatures, node, width), n)
        if n > THIN:
            blas_product(span(spare, 0, n * n), span(scaled, 0, n * width), jacobian, n, True)
        for i in range(n):
            row = span(spare, i * n, n)
            if n <= THIN:
                dot_rows(row, span(scaled, i * width, width), span(band.counting, 0, i + 1), jacobian)
            for j in range(i + 1):
                early, late = min(places[i], places[j]), max(places[i], places[j])
                if early < late:
                    matrix[np.uint64((late + 1) * stride + early - late)] += row[j]
                else:
                    band.diagonal[np.uint64(late)] += row[j] if i == j else 2 * row[j]


@lean_subroutine
def add_outer(program: Program, row: int, factor: float, band: Band) -> None:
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
def factorise(variables: int, band: Band) -> None:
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
def add_newton_step(program: Program, gradients: Array, moves: Array, band: Band) -> None:
    """Add to `moves` the step that minimises the Hessian's form plus `gradients · step`.

    Both have an entry for each node; a ReLU's entry is for its p. An output's entry of `moves` comes in as
    its change if its network's inputs stay, and that change counts as part of the step.
    """
    vector, amounts, stride, variables = band.vector, band.scratch[0], band.links.shape[1], len(program.lower)
    for i in range(len(band.joints)):
        vector[i] = item(gradients, band.joints[i])
    for index in range(len(program.layers)):
        _, source, _, node, width, _ = layer_at(program, index)
        if item(program.leaks, node) < 1:
            n = band.inputs[index]
            jacobian = span(band.jacobians, band.starts[index], n * width)
            dot_rows(amounts, span(gradients, node, width), span(band.counting, 0, n), jacobian)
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
        _, source, _, node, width, _ = layer_at(program, index)
        if item(program.leaks, node) < 1:
            n = band.inputs[index]
            for i in range(n):
                amounts[i] = item(vector, item(band.feeds, source + i))
            jacobian = span(band.jacobians, band.starts[index], n * width)
            add_rows(span(moves, node, width), amounts, span(band.counting, 0, n), jacobian, False)
