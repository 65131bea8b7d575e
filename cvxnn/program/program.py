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
"""A scale is at least this share of the terms that were added up, or rounding alone would fail a check."""


@by_reference
class Program(NamedTuple):
    """Networks laid out as one list of *nodes*, with linear *rows* over those nodes.

        minimise    row[0] + cost·x + Σ curvatures[k] row[R + k]²
        subject to  row[r] ≤ limits[r] for 0 < r < R,   lower ≤ x ≤ upper

    The first nodes are the variables `x`. Each layer then fills the next nodes from earlier ones:

        p = matrixᵀ (factors ∘ (nodes[sources] − centers)) + biases,    node = max(p, leak · p)

    A network is a run of layers that ends in a linear one. Its inputs are variables, or the outputs of
    earlier networks; each of its layers reads those and then the layer before.

    The sign rules make the program convex: no path from a ReLU to a row has a negative product of weights,
    and none reaches a squared row. Under other signs the checker finds no bound.

    `cost`, `limits` and the `tuning` (each layer's factors, then its biases) change between solves, so
    they travel apart, in an `Instance`.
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
    """How much each of the first R rows varies. Tolerances are relative to it."""
    row_sizes: Array
    """How large the terms of those rows are. Rounding errors are relative to it."""
    curvatures: Array
    lower: Array
    upper: Array
    ranges: Array
    """Each node's usual middle, radius and size of terms, shape (3, nodes). For scaling only."""
    usual_tuning: Array


class Instance(NamedTuple):
    """What changes between the solves of one program. `limits[0]` is 0."""

    cost: Array
    tuning: Array
    limits: Array


class Candidate(NamedTuple):
    """A solver's answer, not yet checked. With no point, the multipliers claim that there is none."""

    point: Array | None
    node_duals: Array
    row_duals: Array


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
