"""Laying networks, rows and squares out as a program."""

from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cvxnn._compiled.simd import aligned_zeros
from cvxnn._core.arrays import Array
from cvxnn.model import ConvexModel
from cvxnn.program.program import ROUNDING_SHARE, Indices, Program


class Placed(NamedTuple):
    """Where a network's outputs are among the nodes, and where its tuning is in the program's."""

    nodes: Indices
    tuning: slice


class ProgramBuilder:
    """Collects networks and rows over the variables `0 .. len(lower) − 1`. The first row is the objective."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self._lower, self._upper = np.array(lower), np.array(upper)
        self._count = len(lower)
        # For each node: middle, radius, size of terms, scale and leak.
        self._nodes = np.ones((5, self._count + 512))
        self._nodes[:4, : len(lower)] = (
            (lower + upper) / 2,
            (upper - lower) / 2,
            np.maximum(-lower, upper),
            upper - lower,
        )
        self._matrices: dict[tuple[ConvexModel | None, int], tuple[int, Array]] = {}
        self._weights = self._source_count = 0
        self._layers: list[list[int]] = []
        self._sources: list[Indices] = []
        self._centers: list[Array] = []
        self._tunings: list[Array] = []
        self._rows: list[tuple[Indices, Array]] = []
        self._squares: list[tuple[Indices, Array]] = []
        self._curvatures: list[float] = []

    def add_network(
        self, model: ConvexModel, inputs: Indices, usual: tuple[Array, Array] | None = None
    ) -> Placed:
        """Feed nodes to a network. A model that is added many times stores its weights once.

        `usual` is the middle and radius of the outputs in ordinary use. Give it along a chain of networks,
        where intervals would grow without end and loosen the tolerances with them.
        """
        context = np.zeros(0) if model.context_path is None else model.context_path.center
        tuning, start, nodes = model.tuning(context), self._tuned(), inputs[:0]
        self._tunings.append(tuning)
        for k, (scale, gate, bias) in enumerate(model.tuning_slices):
            if (model, k) not in self._matrices:
                parts = model.input_weights[k].T, *([model.hidden_weights[k - 1].T] if k else [])
                self._matrices[model, k] = self._weights, np.concatenate(parts)
                self._weights += self._matrices[model, k][1].size
            weight, matrix = self._matrices[model, k]
            sources, centers = np.concatenate((inputs, nodes)), np.zeros(len(matrix))
            centers[: len(inputs)] = model.input_center
            before = self._nodes[:3, sources]
            before[0] -= centers
            before *= tuning[scale.start : gate.stop]
            middle, (radius, size) = before[0] @ matrix + tuning[bias], before[1:] @ abs(matrix)
            size += abs(tuning[bias])
            leak = model.leak if k < len(model.hidden) else 1.0
            if leak < 1:
                low, high = (np.maximum(end, leak * end) for end in (middle - radius, middle + radius))
                middle, radius, size = (low + high) / 2, (high - low) / 2, size if leak else size * (high > 0)
            nodes = self._add_layer(weight, sources, centers, (middle, radius, size), leak)

        if usual is not None:
            self._nodes[:4, nodes] = usual[0], usual[1], abs(usual[0]) + usual[1], usual[1]
        elif model.output_scale is not None:
            self._nodes[3, nodes] = model.output_scale
        else:  # with no data to go by, take the spread over some corners and the middle of the box
            outputs = model.forward(
                self._nodes[0, inputs] + self._nodes[1, inputs] * _probes(len(inputs)), context
            )
            self._nodes[3, nodes] = np.maximum(np.ptp(outputs, axis=0), 1e-3 * self._nodes[1, nodes])
        return Placed(nodes, slice(start, self._tuned()))

    def add_constants(self, middle: Array, radius: Array) -> Placed:
        """Nodes whose values each instance sets in its tuning, usually within `radius` of `middle`."""
        start = self._tuned()
        self._tunings.append(middle)
        ranges = middle, radius, abs(middle) + radius
        return Placed(
            self._add_layer(0, np.zeros(0, np.int64), np.zeros(0), ranges, 1.0), slice(start, self._tuned())
        )

    def _tuned(self) -> int:
        return self._source_count + self._count - len(self._lower)

    def _add_layer(
        self, weight: int, sources: Indices, centers: Array, ranges: tuple[Array, Array, Array], leak: float
    ) -> Indices:
        first, width = self._count, len(ranges[0])
        self._layers.append([weight, self._source_count, len(sources), first, width, self._tuned()])
        self._sources.append(sources)
        self._centers.append(centers)
        self._source_count += len(sources)
        self._count += width
        if self._count > self._nodes.shape[1]:
            self._nodes = np.hstack((self._nodes, np.empty((5, self._count))))
        self._nodes[:4, first : self._count] = *ranges, ranges[1]
        self._nodes[4, first : self._count] = leak
        return np.arange(first, self._count)

    def add_row(self, nodes: Indices, weights: Array) -> None:
        """Add the row `weights · nodes`, over distinct variables and outputs."""
        used = weights != 0
        self._rows.append((nodes[used], weights[used]))

    def add_square(self, nodes: Indices, weights: Array, curvature: float) -> None:
        """Add `curvature (weights · nodes)²` to the objective. The nodes must be affine in the variables."""
        used = weights != 0
        self._squares.append((nodes[used], weights[used]))
        self._curvatures.append(curvature)

    def build(self) -> Program:
        """The program of all that was added."""
        rows, count = self._rows + self._squares, len(self._rows)
        nodes, weights = map(np.concatenate, zip(*rows, strict=True))
        lengths = [len(row) for row, _ in rows]
        owners, magnitudes = np.arange(len(rows)).repeat(lengths), abs(weights)
        sizes, scales = (
            np.bincount(owners, magnitudes * measure, len(rows)).astype(float)
            for measure in self._nodes[2:4, nodes]
        )
        curvatures = np.array(self._curvatures, dtype=float)
        scales[0] += curvatures @ ((scales[count:] / 2) ** 2 + ROUNDING_SHARE * sizes[count:] ** 2)
        matrices = (matrix.ravel() for _, matrix in self._matrices.values())
        return Program(
            np.concatenate([np.zeros(0), *matrices], out=aligned_zeros(self._weights)),
            np.array(self._layers),
            np.concatenate(self._sources),
            np.concatenate(self._centers),
            self._nodes[4, : self._count].copy(),
            np.array([0, *accumulate(lengths)]),
            nodes,
            weights,
            scales[:count] + ROUNDING_SHARE * sizes[:count],
            sizes[:count],
            curvatures,
            self._lower,
            self._upper,
            self._nodes[:3, : self._count].copy(),
            np.concatenate(self._tunings),
        )


@cache
def _probes(count: int) -> Array:
    """Fixed points of [−1, 1]^count. Checks depend on them, so no random generator's version may."""
    steps = np.outer(np.arange(1, 14), np.arange(1, count + 1) ** 2)
    return np.vstack(
        (np.array([[-1.0], [0.0], [1.0]]).repeat(count, axis=1), steps * 7919 % 1009 % 2 * 2.0 - 1)
    )
