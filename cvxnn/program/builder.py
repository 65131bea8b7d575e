"""Laying variables, networks, limits and squares out as a program, with a handle for each."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cvxnn._compiled.simd import aligned_zeros
from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.model.curves import curve_slope, curve_value, on_curves, require_piecewise_linear
from cvxnn.program.program import ROUNDING_SHARE, Indices, Instance, Program

FAR = 1e30
"""Where an infinite bound is taken to lie for scaling, beyond the other one."""


class Handles(NamedTuple):
    """Where one owner's numbers are. Each table has a row for each time that the owner added something.

    Attributes:
        rows: Its limits, in `Instance.limits`.
        squares: Its squares, in `Instance.targets`.
        tuning: Its networks' factors and biases, or its constants, in `Instance.tuning`.
        weights: The matrices of its linear maps, in `Program.weights`.
        hidden: Its networks' hidden nodes.
        nodes: Its variables, constants, or networks' outputs.
    """

    rows: Indices
    squares: Indices
    tuning: Indices
    weights: Indices
    hidden: Indices
    nodes: Indices


def finite_box(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The box with each infinite end replaced by a distant one."""
    inside = np.minimum(np.maximum(0.0, lower), upper)
    reach = FAR + abs(inside)
    return np.where(lower > -np.inf, lower, inside - reach), np.where(upper < np.inf, upper, inside + reach)


class ProgramBuilder:
    """Collects the parts of a program. Whatever is added under an `owner` is found again by `handles(owner)`.

    Variables come first. A chain is added stage by stage, so that Newton's equations are banded.
    """

    def __init__(self) -> None:
        self._lower = self._upper = np.zeros(0)
        self._integers = np.zeros(0, np.int64)
        self._count = self._weights = self._source_count = 0
        # For each node: middle, radius, size of terms, scale, span and leak.
        self._nodes = np.ones((6, 512))
        self._matrices: dict[Hashable, tuple[int, Array]] = {}
        self._layers: list[list[int]] = []
        self._sources: list[Indices] = []
        self._centers: list[Array] = []
        self._tunings: list[Array] = []
        self._objective: list[tuple[Indices, Array]] = []
        self._rows: list[tuple[Indices, Array]] = []
        self._squares: list[tuple[Indices, Array]] = []
        self._curvatures: list[float] = []
        self._quadratic = np.zeros((0, 0)), np.zeros(0)
        self._curves: list[tuple[Indices, Array]] = []
        self._owned: dict[tuple[Hashable, str], list[range | Indices]] = defaultdict(list)
        self._stages: list[tuple[int, int]] = []
        self.labels: list[tuple[str, int]] = [("the objective", 0)]
        """For each row: what it limits, and in which stage."""

    def add_variables(
        self, owner: Hashable, lower: Array, upper: Array, whole: Mask | bool = False
    ) -> Indices:
        """Variables between bounds, which may be infinite. Those that are `whole` take whole numbers."""
        assert not self._layers, "variables come first"
        self._lower, self._upper = np.concatenate((self._lower, lower)), np.concatenate((self._upper, upper))
        low, high = finite_box(lower, upper)
        radius = (high - low) / 2
        nodes = self._add_nodes(((low + high) / 2, radius, np.maximum(-low, high), 2 * radius, radius), 1.0)
        if whole is not False:
            self._integers = np.concatenate((self._integers, nodes[np.broadcast_to(whole, nodes.shape)]))
        return self._own(owner, "nodes", nodes)

    def add_constants(self, owner: Hashable, middle: Array, radius: Array) -> Indices:
        """Nodes whose values each instance sets in its tuning, usually within `radius` of `middle`."""
        self._add_tuning(owner, middle)
        ranges = middle, radius, abs(middle) + radius, radius, 0 * radius
        return self._own(owner, "nodes", self._add_layer(0, np.zeros(0, np.int64), np.zeros(0), ranges, 1.0))

    def add_network(
        self,
        owner: Hashable,
        model: ConvexModel,
        inputs: Indices,
        usual: tuple[Array, Array] | None = None,
        switch: int | None = None,
    ) -> Indices:
        """Feed nodes to a network, and return its outputs. A model's weights are stored once.

        Args:
            usual: The middle and radius of the outputs in ordinary use. Give it along a chain of networks,
                where intervals would grow without end.
            switch: A 0/1 variable z, for a machine that may be off. The outputs are then the perspective
                `z f(inputs / z)`, and the caller's rows must hold the inputs at 0 where z is 0. Unless the
                model has a context, its biases become weights, and the owner gets no tuning.
        """
        if switch is not None or len(self._integers):
            require_piecewise_linear(model.curves, "A problem with whole numbers or on/off decisions")
        context = np.zeros(0) if model.context_path is None else model.context_path.center
        if switch is None:
            start, nodes = self._count, self._add_layers(owner, model, model.tuning(context), inputs)
        else:
            start = self._count + len(inputs)
            nodes = self._add_perspective(owner, model, model.tuning(context), inputs, switch)
        self._owned[owner, "hidden"].append(range(start, nodes[0]))
        if usual is not None:
            self._set_usual(nodes, *usual)
        elif model.output_scale is not None:
            self._nodes[3, nodes] = model.output_scale
        else:  # with no data to go by, take the spread over some corners and the middle of the box
            points = self._nodes[0, inputs] + self._nodes[1, inputs] * probes(len(inputs))
            spread = np.ptp(model.forward(points, context), axis=0)
            self._nodes[3, nodes] = np.maximum(spread, 1e-3 * self._nodes[1, nodes])
        if usual is None and switch is not None:  # the outputs also fall to zero
            level = model.forward(self._nodes[:1, inputs], context)[0]
            self._nodes[3, nodes] = np.maximum(self._nodes[3, nodes], abs(level))
        return self._own(owner, "nodes", nodes)

    def add_multiples(self, owner: Hashable, node: int, usual: Array) -> Indices:
        """Nodes `factors · node`, whose factors each instance sets in its tuning."""
        count, first = len(usual), self._tuned()
        if ("identity", count) not in self._matrices:
            self._add_matrix(("identity", count), np.eye(count))
        self._owned[owner, "tuning"].append(range(first, first + count))
        self._tunings += [usual, zeros := np.zeros(count)]
        nodes = self._add_sums(("identity", count), np.full(count, node), zeros, usual, zeros, 1.0)
        return self._own(owner, "nodes", nodes)

    def add_linear_map(
        self, owner: Hashable, matrix: Array, inputs: Indices, usual: tuple[Array, Array]
    ) -> Indices:
        """Nodes `matrix @ inputs`, with weights of their own that may be overwritten, transposed."""
        key, (outputs, count) = len(self._matrices), matrix.shape
        self._owned[owner, "weights"].append(range(self._weights, self._weights + matrix.size))
        self._add_matrix(key, matrix.T)
        self._add_tuning(owner, np.concatenate((np.ones(count), np.zeros(outputs))))
        nodes = self._add_sums(key, inputs, np.zeros(count), np.ones(count), np.zeros(outputs), 1.0)
        self._set_usual(nodes, *usual)
        return self._own(owner, "nodes", nodes)

    def add_cost(self, nodes: Indices, weights: Array) -> None:
        """Add `weights · nodes` to the objective."""
        self._objective.append(_used(nodes, weights))

    def add_limits(self, owner: Hashable, nodes: Indices, weights: Array, labels: Sequence[str]) -> None:
        """Add the rows `weights @ nodes ≤ limits`, over distinct variables, constants and outputs."""
        self._owned[owner, "rows"].append(range(len(self.labels), len(self.labels) + len(weights)))
        self._rows += [_used(nodes, row) for row in weights]
        self.labels += [(label, max(len(self._stages) - 1, 0)) for label in labels]

    def add_squares(self, owner: Hashable, nodes: Indices, weights: Array, curvatures: Array) -> None:
        """Add `curvatures · (weights @ nodes − targets)²` to the objective."""
        self._owned[owner, "squares"].append(range(len(self._squares), len(self._squares) + len(weights)))
        self._squares += [_used(nodes, row) for row in weights]
        self._curvatures += curvatures.tolist()

    def declare_quadratic(self, matrix: Array, errors: Array) -> None:
        """Say that all the squares together are `x·matrix·x`, up to `errors · x²`."""
        self._quadratic = np.array(matrix, order="C"), errors

    def begin_stage(self) -> None:
        """What follows belongs to the next step of a horizon. All stages have as many nodes, and rows."""
        self._stages.append((self._count, len(self.labels)))

    def radii(self, nodes: Indices) -> Array:
        """How far some nodes usually move from their middles."""
        return self._nodes[1, nodes]

    def usual_tuning(self) -> Array:
        """The tuning of all that was added so far."""
        return np.concatenate(self._tunings)

    def handles(self, owner: Hashable) -> Handles:
        """Where an owner's numbers are in the program and its instances."""
        tables = (self._owned.get((owner, field), [range(0)]) for field in Handles._fields)
        return Handles(*map(_stacked, tables))

    def successors(self, width: int) -> tuple[Indices, Indices]:
        """For each node and each row, the one a stage later; those of the last stage keep their own. A stage
        has `width` variables."""
        nodes, rows = np.arange(self._count), np.arange(len(self.labels))
        first_node, first_row = self._stages[0]
        for block in (nodes[first_node:], rows[first_row:]):
            block[: len(block) - len(block) // len(self._stages)] += len(block) // len(self._stages)
        nodes[: len(self._lower) - width] += width
        return nodes, rows

    def build(self) -> Program:
        """The program of all that was added."""
        parts = self._objective or [(np.zeros(0, np.int64), np.zeros(0))]
        objective = np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        rows, count = [objective, *self._rows, *self._squares], len(self.labels)
        nodes, weights = map(np.concatenate, zip(*rows, strict=True))
        lengths = [len(row) for row, _ in rows]
        owners, curvatures = np.arange(len(rows)).repeat(lengths), np.array(self._curvatures, dtype=float)
        sizes, scales = self._nodes[2:4, nodes] * abs(weights)
        matrices = (matrix.ravel() for _, matrix in self._matrices.values())
        curves = np.zeros(self._count if self._curves else 0, np.int64)
        for smooth, codes in self._curves:
            curves[smooth] = codes
        return Program(
            np.concatenate([np.zeros(0), *matrices], out=aligned_zeros(self._weights)),
            np.array(self._layers),
            np.concatenate(self._sources),
            np.concatenate(self._centers),
            self._nodes[5, : self._count].copy(),
            np.array([0, *accumulate(lengths)]),
            nodes,
            weights,
            *row_ranges(owners, scales, sizes, count, curvatures),
            curvatures,
            self._lower,
            self._upper,
            self._nodes[:3, : self._count].copy(),
            self._nodes[4, : self._count].copy(),
            self.usual_tuning(),
            *self._quadratic,
            self._integers,
            curves,
        )

    def _add_layers(self, owner: Hashable, model: ConvexModel, tuning: Array, inputs: Indices) -> Indices:
        self._add_tuning(owner, tuning)
        nodes = inputs[:0]
        for k, (scale, gate, bias) in enumerate(model.tuning_slices):
            if (model, k) not in self._matrices:
                self._add_matrix((model, k), _layer_matrix(model, k))
            sources = np.concatenate((inputs, nodes))
            centers, leak = np.zeros(len(sources)), model.leak if k < len(model.hidden) else 1.0
            centers[: len(inputs)] = model.input_center
            factors, curves = (
                tuning[scale.start : gate.stop],
                model.curves[k] if k < len(model.curves) else None,
            )
            nodes = self._add_sums((model, k), sources, centers, factors, tuning[bias], leak, curves)
        return nodes

    def _add_perspective(
        self, owner: Hashable, model: ConvexModel, tuning: Array, inputs: Indices, switch: int
    ) -> Indices:
        """A ReLU is positively homogeneous, so `z f(u / z)` is the same network with no constants:

            v = u − z·input_center,    p[k] = A[k] (scale ∘ v) + z·bias[k] + W[k-1] (gate ∘ nodes[k-1])

        Biases that follow a context are the factors of as many repeats of z, behind an identity block.
        """
        d, tuned = len(inputs), model.context_path is not None
        if (model, "centring") not in self._matrices:
            self._add_matrix((model, "centring"), np.vstack((np.eye(d), -model.input_center)))
        self._tunings += [ones := np.ones(d + 1), np.zeros(d)]
        centred = self._add_sums(
            (model, "centring"), np.append(inputs, switch), 0 * ones, ones, np.zeros(d), 1.0
        )
        repeats = max(map(len, model.biases)) if tuned else 1
        shared, nodes = np.concatenate((centred, np.full(repeats, switch))), inputs[:0]
        places = np.zeros(len(tuning), np.int64)
        for k, (scale, gate, bias) in enumerate(model.tuning_slices):
            key, width = (model, k, "perspective"), len(model.biases[k])
            if key not in self._matrices:
                block = np.eye(repeats, width) if tuned else model.biases[k][None]
                self._add_matrix(key, _layer_matrix(model, k, block))
            sources = np.concatenate((shared, nodes))
            factors, leak = np.ones(len(sources)), model.leak if k < len(model.hidden) else 1.0
            if tuned:
                for part, first in ((scale, 0), (bias, d), (gate, d + repeats)):
                    own = first + np.arange(part.stop - part.start)
                    factors[own], places[part] = tuning[part], self._tuned() + own
            self._tunings += [factors, zeros := np.zeros(width)]
            nodes = self._add_sums(key, sources, 0 * factors, factors, zeros, leak)
        self._owned[owner, "tuning"].append(places if tuned else range(0))
        return nodes

    def _own(self, owner: Hashable, field: str, indices: Indices) -> Indices:
        first = int(indices[0]) if len(indices) else 0
        self._owned[owner, field].append(range(first, first + len(indices)))
        return indices

    def _tuned(self) -> int:
        return self._source_count + self._count - len(self._lower)

    def _add_tuning(self, owner: Hashable, tuning: Array) -> None:
        self._owned[owner, "tuning"].append(range(self._tuned(), self._tuned() + len(tuning)))
        self._tunings.append(tuning)

    def _add_matrix(self, key: Hashable, matrix: Array) -> None:
        self._matrices[key] = self._weights, matrix
        self._weights += matrix.size

    def _set_usual(self, nodes: Indices, middle: Array, radius: Array) -> None:
        self._nodes[:4, nodes] = middle, radius, abs(middle) + radius, radius
        self._nodes[4, nodes] = np.maximum(self._nodes[4, nodes], radius)

    def _add_sums(
        self,
        key: Hashable,
        sources: Indices,
        centers: Array,
        factors: Array,
        biases: Array,
        leak: float,
        curves: Array | None = None,
    ) -> Indices:
        """A layer, with its ranges by interval arithmetic."""
        weight, matrix = self._matrices[key]
        before = self._nodes[:3, sources]
        before[0] -= centers
        before *= factors
        middle, (span, size) = before[0] @ matrix + biases, before[1:] @ abs(matrix)
        size, radius = size + abs(biases), span
        if leak < 1:
            low, high = (np.maximum(end, leak * end) for end in (middle - span, middle + span))
            size = size if leak or curves is not None else size * (high > 0)
            if curves is not None:
                if span.max() > 1e70:
                    raise InputError(
                        "The network's squares overflow within these bounds. Give narrower ones."
                    )
                self._curves.append((self._count + np.arange(len(curves)), curves))
                on_curves(curve_value, curves, middle - span, low)
                on_curves(curve_value, curves, middle + span, high)
                size = size * on_curves(curve_slope, curves, middle + span, np.ones(len(size))) + high * (
                    curves > 0
                )
            middle, radius = (low + high) / 2, (high - low) / 2
        return self._add_layer(weight, sources, centers, (middle, radius, size, radius, span), leak)

    def _add_layer(
        self, weight: int, sources: Indices, centers: Array, ranges: tuple[Array, ...], leak: float
    ) -> Indices:
        self._layers.append(
            [weight, self._source_count, len(sources), self._count, len(ranges[0]), self._tuned()]
        )
        self._sources.append(sources)
        self._centers.append(centers)
        self._source_count += len(sources)
        return self._add_nodes(ranges, leak)

    def _add_nodes(self, ranges: tuple[Array, ...], leak: float) -> Indices:
        first = self._count
        self._count += len(ranges[0])
        if self._count > self._nodes.shape[1]:
            self._nodes = np.hstack((self._nodes, np.empty((6, self._count))))
        self._nodes[:5, first : self._count] = ranges
        self._nodes[5, first : self._count] = leak
        return np.arange(first, self._count)


def blank_instance(program: Program) -> Instance:
    """The usual tuning, with no cost, and limits and targets of zero: for terms to fill."""
    d, rows, squares = len(program.lower), len(program.row_scales), len(program.curvatures)
    return Instance(np.zeros(d), program.usual_tuning.copy(), np.zeros(rows), np.zeros(squares))


def row_ranges(
    owners: Indices, scales: Array, sizes: Array, count: int, curvatures: Array
) -> tuple[Array, Array]:
    """`Program.row_scales` and `row_sizes`, from the scale and size of each entry of the rows."""
    scales, sizes = (
        np.bincount(owners, own, count + len(curvatures)).astype(float) for own in (scales, sizes)
    )
    scales[0] += curvatures @ ((scales[count:] / 2) ** 2 + ROUNDING_SHARE * sizes[count:] ** 2)
    return scales[:count] + ROUNDING_SHARE * sizes[:count], sizes[:count]


def _layer_matrix(model: ConvexModel, k: int, *between: Array) -> Array:
    """The weights on the inputs, then any rows `between`, then those on the layer before."""
    return np.concatenate(
        (model.input_weights[k].T, *between, *([model.hidden_weights[k - 1].T] if k else []))
    )


def _stacked(table: Sequence[range | Indices]) -> Indices:
    starts = [own.start for own in table if isinstance(own, range)]
    if len(starts) < len(table):
        return np.array(table, np.int64)
    return np.array(starts)[:, None] + np.arange(len(table[0]))


def _used(nodes: Indices, weights: Array) -> tuple[Indices, Array]:
    used = weights != 0
    return nodes[used], weights[used]


@cache
def probes(count: int) -> Array:
    """Fixed points of [−1, 1]^count. Checks depend on them, so no random generator's version may."""
    steps = np.outer(np.arange(1, 14), np.arange(1, count + 1) ** 2)
    return np.vstack(
        (np.array([[-1.0], [0.0], [1.0]]).repeat(count, axis=1), steps * 7919 % 1009 % 2 * 2.0 - 1)
    )
