"""The one kind of program that the solvers and the checker work on."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn.arrays import Array
from cvxnn.model import ConvexModel

Indices: TypeAlias = NDArray[np.int64]

OBJECTIVE = np.int64(0)
"""The objective's row."""
# Tolerances never fall below this share of the terms that were added up, or rounding alone would fail them.
ROUNDING_SHARE = 1e-6


class Program(NamedTuple):
    """Networks laid out as one list of *nodes*, with linear *rows* over those nodes.

        minimise    row[0] + cost·x + Σ curvatures[k] (directions[k]·x)²
        subject to  row[r] ≤ limits[r] for r ≥ 1,   lower ≤ x ≤ upper

    The first nodes are the variables `x`. Each layer then fills the next nodes from earlier ones:

        p = matrixᵀ (factors ∘ (nodes[sources] − centers)) + biases,    node = max(p, leak · p)

    Every row must be convex by the sign rules: no path from a ReLU to a row has a negative product of
    weights. `cost`, `limits` and the `tuning` (each layer's factors, then its biases) change between
    solves, so they travel apart, in an `Instance`.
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
    """How much each row varies. Tolerances are relative to it."""
    row_sizes: Array
    """How large the terms of each row are. Rounding errors are relative to it."""
    directions: Array
    curvatures: Array
    lower: Array
    upper: Array
    usual_tuning: Array
    """The tuning at a typical context, by which things are scaled."""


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


class ProgramBuilder:
    """Collects networks and rows. The first row added is the objective."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = np.array(lower), np.array(upper)
        self._leaks = [1.0] * len(lower)
        self._layers: list[list[int]] = []
        self._matrices: list[Array] = []
        self._sources: list[int] = []
        self._centers: list[float] = []
        self._tunings: list[Array] = []
        self._output_scales: list[tuple[Indices, Array, float]] = []
        self._rows: list[tuple[Indices, Array]] = []

    def add_network(self, model: ConvexModel, inputs: Indices) -> Indices:
        """Feed the variables `inputs` to a network, and return the nodes of its outputs."""
        context = np.zeros(0) if model.context_path is None else model.context_path.center
        self._tunings.append(model.tuning(context))
        nodes = inputs[:0]
        for k, weights in enumerate(model.input_weights):
            matrix = np.concatenate((weights.T, model.hidden_weights[k - 1].T)) if k else weights.T
            first, source = len(self._leaks), len(self._sources)
            weight = sum(map(len, self._matrices))
            self._layers.append(
                [weight, source, len(matrix), first, len(weights), source + first - len(self.lower)]
            )
            self._matrices.append(matrix.ravel())
            self._sources += inputs.tolist() + nodes.tolist()
            self._centers += model.input_center.tolist() + [0.0] * len(nodes)
            self._leaks += [model.leak if k < len(model.hidden) else 1.0] * len(weights)
            nodes = np.arange(first, len(self._leaks))
        if model.output_scale is None:
            # With no data to go by, take the spread over some corners and the middle of the box.
            shares = np.random.default_rng(0).integers(0, 2, (16, len(inputs))).astype(float)
            shares[:3] = [[0], [0.5], [1]]
            outputs = model.forward(self.lower[inputs] + (self.upper - self.lower)[inputs] * shares, context)
            self._output_scales.append((nodes, np.ptp(outputs, axis=0), 1e-3))
        else:
            self._output_scales.append((nodes, model.output_scale, 0.0))
        return nodes

    def add_row(self, nodes: Indices, weights: Array) -> None:
        """Add the row `weights · nodes`."""
        used = weights != 0
        self._rows.append((nodes[used], weights[used]))

    def build(self, directions: Array, curvatures: Array) -> Program:
        """The program, with the given quadratic cost."""
        nodes, weights = map(np.concatenate, zip(*self._rows, strict=True))
        lengths = [len(row) for row, _ in self._rows]
        program = Program(
            np.concatenate(self._matrices),
            np.array(self._layers),
            np.array(self._sources),
            np.array(self._centers),
            np.array(self._leaks),
            np.cumsum([0, *lengths]),
            nodes,
            weights,
            np.zeros(len(lengths)),
            np.zeros(len(lengths)),
            np.array(directions, order="C"),
            np.array(curvatures),
            self.lower,
            self.upper,
            np.concatenate(self._tunings),
        )
        _, radii, sizes = node_ranges(program)
        scales, d = 2 * radii, len(self.lower)
        for outputs, scale, share in self._output_scales:
            scales[outputs] = np.maximum(scale, share * radii[outputs])
        rows = np.repeat(np.arange(len(lengths)), lengths)
        np.add.at(program.row_scales, rows, abs(weights) * scales[nodes])
        np.add.at(program.row_sizes, rows, abs(weights) * sizes[nodes])
        reach, size = abs(directions) @ radii[:d], abs(directions) @ sizes[:d]
        program.row_scales[0] += curvatures @ (reach * size)
        program.row_sizes[0] += curvatures @ size**2
        program.row_scales[:] += ROUNDING_SHARE * program.row_sizes
        return program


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


def node_ranges(program: Program) -> Array:
    """At the usual tuning: the middle and radius of an interval around each node, and its terms' size."""
    ranges = np.zeros((3, len(program.leaks)))
    lower, upper, tuning = program.lower, program.upper, program.usual_tuning
    ranges[:, : len(lower)] = (lower + upper) / 2, (upper - lower) / 2, np.maximum(-lower, upper)
    for layer in program.layers:
        nodes, matrix, sources, centers, factors, biases = layer_parts(program, layer)
        middle = (tuning[factors] * (ranges[0, sources] - centers)) @ matrix + tuning[biases]
        radius, size = (tuning[factors] * ranges[1:, sources]) @ abs(matrix)
        low, high = (
            np.maximum(end, program.leaks[nodes] * end) for end in (middle - radius, middle + radius)
        )
        dead = (program.leaks[nodes] == 0) & (high == 0)
        ranges[:, nodes] = (low + high) / 2, (high - low) / 2, np.where(dead, 0, size + abs(tuning[biases]))
    return ranges
