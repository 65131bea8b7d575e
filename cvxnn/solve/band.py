"""Newton's equations for a program, solved in time that grows linearly along a chain of networks.

Hidden units never appear in them. The unknowns are the *joints*: the variables and the networks' outputs,
each variable placed just before its first use. From the last joint to the first, each is written as a
multiple of those before it: an output through its network's Jacobian, a variable by minimising over it.
For one network that is a Cholesky factorisation; for a chain it is a Riccati recursion.
"""

from typing import Any, NamedTuple

import numpy as np

from cvxnn.arrays import Array
from cvxnn.jit import lean_subroutine
from cvxnn.records import by_reference
from cvxnn.solve.program import Indices, Program
from cvxnn.solve.vectors import add_multiple, add_thin_product, clear, dot, multiply

_THIN = 10  # inputs, up to which plain loops beat BLAS


@by_reference
class Band(NamedTuple):
    joints: Indices
    """The node at each place."""
    places: Indices
    """The place of each node that is a joint."""
    reach: Indices
    """How many places before it each joint is coupled with."""
    inputs: Indices
    """For each layer, how many inputs its network has."""
    starts: Indices
    """For each layer, where its Jacobian begins."""
    jacobians: Array
    """For each layer, the slopes of its p in its network's inputs: shape (inputs, nodes)."""
    matrix: Array
    """Row i holds the Hessian's entries for the places just before i; the diagonal is apart."""
    diagonal: Array
    links: Array
    """Row i holds joint i as a multiple of the places just before it."""
    vector: Array
    scratch: Array


def new_band(program: Program) -> Band:
    """Order a program's joints, and make room for their equations."""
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
    for group in groups + np.split(program.row_nodes, program.row_starts[1:-1])[1:]:
        if len(group):
            coupled = places[group]
            first[coupled.max()] = min(first[coupled.max()], coupled.min())
    reach = np.arange(len(joints)) - np.minimum.accumulate(first[::-1])[::-1]
    sizes = np.array(inputs) * program.layers[:, 4]
    shape = len(joints), max(int(reach.max()), 1)
    return Band(
        joints,
        places,
        reach,
        np.array(inputs),
        sizes.cumsum() - sizes,
        np.empty(sizes.sum()),
        np.empty(shape),
        np.empty(len(joints)),
        np.zeros(shape),
        np.empty(len(joints)),
        np.empty((2, max(sizes.max(), max(inputs) ** 2))),
    )


@lean_subroutine
def add_networks(program: Program, tuning: Array, slopes: Array, bends: Array, band: Band) -> None:
    """Start the Hessian afresh as `Σ bends ∇p ∇pᵀ` over the ReLUs, whose outputs move by `slopes` times p."""
    for i in range(len(band.joints)):
        band.diagonal[i] = 0.0
        clear(band.matrix[i])
        clear(band.links[i])
    for index in range(len(program.layers)):
        layer, n = program.layers[index], band.inputs[index]
        weight, source, sources, node, width, tune = (
            layer[0],
            layer[1],
            layer[2],
            layer[3],
            layer[4],
            layer[5],
        )
        before, inputs = sources - n, program.sources[source:]
        flat = band.jacobians[band.starts[index] : band.starts[index] + n * width]
        jacobian = flat.reshape((n, width))
        if before:
            scaled, earlier = (
                band.scratch[0, : n * before].reshape((n, before)),
                band.jacobians[band.starts[index - 1] :],
            )
            gates, passed = tuning[tune + n :], slopes[node - before :]
            for i in range(n):
                row, into = earlier[i * before :], scaled[i]
                for j in range(before):
                    into[j] = row[j] * gates[j] * passed[j]
            hidden = program.weights[weight + n * width : weight + sources * width]
            if n <= _THIN:
                clear(flat)
                add_thin_product(scaled, hidden.reshape((before, width)), jacobian, band.scratch[1])
            else:
                multiply(scaled, hidden.reshape((before, width)), jacobian)
        else:
            clear(flat)
        for i in range(n):
            add_multiple(jacobian[i], tuning[tune + i], program.weights[weight + i * width :])

        if program.leaks[node] == 1:
            for j in range(width):
                place = band.places[node + j]
                for i in range(n):
                    band.links[place, band.links.shape[1] + band.places[inputs[i]] - place] += jacobian[i, j]
            continue
        scaled, own = band.scratch[0, : n * width].reshape((n, width)), bends[node:]
        for i in range(n):
            row, into = jacobian[i], scaled[i]
            for j in range(width):
                into[j] = row[j] * own[j]
        hessian = band.scratch[1, : n * n].reshape((n, n))
        if n <= _THIN:
            for i in range(n):
                for j in range(i + 1):
                    hessian[i, j] = hessian[j, i] = dot(scaled[i], jacobian[j])
        else:
            multiply(scaled, jacobian.T, hessian)
        for i in range(n):
            place, row = band.places[inputs[i]], hessian[i]
            for j in range(n):
                behind = place - band.places[np.uint64(inputs[j])]
                if behind > 0:
                    band.matrix[place, np.uint64(band.matrix.shape[1] - behind)] += row[j]
                elif behind == 0:
                    band.diagonal[place] += row[j]


@lean_subroutine
def add_outer(program: Program, row: int, factor: float, band: Band) -> None:
    """Add a multiple of a row's weights times their transpose to the Hessian."""
    entries, dense, width = (
        range(program.row_starts[row], program.row_starts[row + 1]),
        band.vector,
        band.matrix.shape[1],
    )
    first, last = len(dense), 0
    for k in entries:
        place = band.places[program.row_nodes[k]]
        first, last = min(first, place), max(last, place)
    clear(dense[first : last + 1])
    for k in entries:
        dense[band.places[program.row_nodes[k]]] = program.row_weights[k]
    for i in range(first, last + 1):
        if dense[i] != 0:
            add_multiple(band.matrix[i, width + first - i :], factor * dense[i], dense[first:])
            band.diagonal[i] += factor * dense[i] ** 2


@lean_subroutine
def factorise(variables: int, band: Band) -> None:
    """Eliminate the joints from the last to the first. A variable's diagonal becomes 1 over its pivot."""
    width, original = band.matrix.shape[1], band.vector
    for i in range(len(band.joints)):
        original[i] = band.diagonal[i]
    for i in range(len(band.joints) - 1, -1, -1):
        reach, pivot = band.reach[i], band.diagonal[i]
        row, link = band.matrix[i, width - reach :], band.links[i, width - reach :]
        is_variable = band.joints[i] < variables
        if is_variable:
            # A pivot that is lost in rounding marks a flat direction: do not move along it.
            band.diagonal[i] = 1 / pivot if pivot > 1e-15 * original[i] else 0.0
            for k in range(reach):
                link[k] = -row[k] * band.diagonal[i]
        else:
            add_multiple(row, pivot / 2, link)
        for k in range(reach):
            target = band.matrix[i - reach + k, width - k :]
            if link[k] != 0:
                add_multiple(target, link[k], row)
            if row[k] != 0 and not is_variable:
                add_multiple(target, row[k], link)
            band.diagonal[i - reach + k] += link[k] * row[k] * (1 if is_variable else 2)


@lean_subroutine
def add_newton_step(program: Program, forces: Array, moves: Array, band: Band) -> None:
    """Add to `moves` the step that minimises the Hessian's form plus `forces · step`.

    Both have an entry for each node; a ReLU's entry is for its p.
    """
    vector, width, variables = band.vector, band.links.shape[1], len(program.lower)
    for i in range(len(vector)):
        vector[i] = forces[band.joints[i]]
    for index in range(len(program.layers)):
        node, count, inputs = (
            program.layers[index, 3],
            program.layers[index, 4],
            program.sources[program.layers[index, 1] :],
        )
        for i in range(band.inputs[index] if program.leaks[node] < 1 else 0):
            vector[band.places[inputs[i]]] += dot(
                forces[node : node + count], band.jacobians[band.starts[index] + i * count :]
            )
    for i in range(len(vector) - 1, -1, -1):
        add_multiple(vector[i - band.reach[i] : i], vector[i], band.links[i, width - band.reach[i] :])
    for i in range(len(vector)):
        own = -vector[i] * band.diagonal[i] if band.joints[i] < variables else 0.0
        vector[i] = own + dot(vector[i - band.reach[i] : i], band.links[i, width - band.reach[i] :])
        moves[band.joints[i]] += vector[i]
    for index in range(len(program.layers)):
        node, count, inputs = (
            program.layers[index, 3],
            program.layers[index, 4],
            program.sources[program.layers[index, 1] :],
        )
        for i in range(band.inputs[index] if program.leaks[node] < 1 else 0):
            add_multiple(
                moves[node : node + count],
                vector[band.places[inputs[i]]],
                band.jacobians[band.starts[index] + i * count :],
            )
