"""The one kind of program that the solvers and the checker work on."""

from typing import NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array

Indices: TypeAlias = NDArray[np.int64]

OBJECTIVE = cast(int, np.int64(0))
"""The objective's row."""
ROUNDING_SHARE = 1e-6
"""The least share of a row's terms that solvers take as its scale, so that they do not chase rounding."""


@by_reference
class Program(NamedTuple):
    """Networks laid out as one list of *nodes*, with linear *rows* over those nodes.

        minimise    row[0] + cost·x + Σ curvatures[k] (row[R + k] − targets[k])²
        subject to  row[r] ≤ limits[r] for 0 < r < R,   lower ≤ x ≤ upper

    The first nodes are the variables `x`. Each layer then fills the next nodes from earlier ones:

        p = matrixᵀ (factors ∘ (nodes[sources] − centers)) + biases,    node = max(p, leak · p)

    A network is a run of layers that ends in a linear one. Its inputs are variables, or the outputs of
    earlier networks; each of its layers reads those and then the layer before.

    The sign rules make the program convex: no path from a ReLU to a row has a negative product of weights,
    and none reaches a squared row. Under other signs, or with `integers`, a proof needs a tree
    (`checker/tree.py`).

    `cost`, `limits`, `targets` and the `tuning` (each layer's factors, then its biases) change between
    solves, so they travel apart, in an `Instance`. Bounds and limits may be infinite.
    """

    weights: Array
    """The layers' matrices, each of shape (sources, nodes), end to end."""
    layers: Indices
    """For each layer: first weight, first source, sources, first node, nodes, first entry of the tuning."""
    sources: Indices
    centers: Array
    leaks: Array
    """For each node; 1 where there is no ReLU."""
    row_starts: Indices
    row_nodes: Indices
    row_weights: Array
    row_scales: Array
    """How much each of the first R rows varies over the box."""
    row_sizes: Array
    """How large the terms of those rows are there."""
    curvatures: Array
    lower: Array
    upper: Array
    ranges: Array
    """Each node's usual middle, radius and size of terms, shape (3, nodes). For scaling only."""
    spans: Array
    """How far the terms of each node's p move from their middles, in sum. Rounded slopes act over it."""
    usual_tuning: Array
    quadratic: Array
    """If the squares were split off a matrix Q, and so are `x·Qx` only up to rounding: Q. Otherwise empty."""
    split_errors: Array
    """With Q: weights w such that the squares miss `x·Qx` by at most `Σ w x²`."""
    integers: Indices
    """The variables that must be whole numbers."""
    curves: Indices
    """For each node, the smooth unit that it has in place of a ReLU (`model/curves.py`). Empty if none
    has."""


class Instance(NamedTuple):
    """What changes between the solves of one program. `limits[0]` is 0."""

    cost: Array
    tuning: Array
    limits: Array
    targets: Array


class Candidate(NamedTuple):
    """A solver's answer, not yet checked. With no point, the multipliers claim that there is none."""

    point: Array | None
    node_duals: Array
    row_duals: Array
    ray: Array | None = None
    """A direction from the point along which the objective is claimed to fall without end."""


def dual_zeros(program: Program) -> tuple[Array, Array]:
    """Node and row multipliers that claim nothing."""
    return np.zeros(len(program.leaks)), np.zeros(len(program.row_scales))


def runs(starts: Indices, lengths: Indices) -> Indices:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)


def bias_places(program: Program) -> Indices:
    """For each node after the variables, where its bias is in the tuning."""
    _, _, sources, _, width, tune = program.layers[np.argsort(program.layers[:, 3])].T
    return runs(tune + sources, width)


def row_owners(program: Program) -> Indices:
    """The row of each entry of `row_weights`."""
    return np.arange(len(program.row_starts) - 1).repeat(np.diff(program.row_starts))


def layer_parts(program: Program, layer: Indices) -> tuple[slice, Array, Indices, Array, slice, slice]:
    """A layer's nodes, matrix, sources and centers, and where its factors and biases are in the tuning."""
    weight, source, sources, node, width, tune = layer.tolist()
    return (
        slice(node, node + width),
        program.weights[weight : weight + sources * width].reshape(sources, width),
        program.sources[source : source + sources],
        program.centers[source : source + sources],
        slice(tune, tune + sources),
        slice(tune + sources, tune + sources + width),
    )
