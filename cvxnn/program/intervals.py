"""Where each node of a program can lie, given the bounds of the variables, and which way it is pressed."""

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.model.curves import require_piecewise_linear
from cvxnn.program.program import Program, layer_parts

# Ranges are widened by this share of their terms, which is far more than rounding can narrow them.
_PAD = 1e-12


def node_ranges(program: Program, tuning: Array) -> tuple[Array, Array]:
    """The least and greatest p of every node, over the whole box.

    Intervals alone grow without end along a chain whose weights have mixed signs, even a stable one. So each
    node is also kept as `middle + spans · e` with `|e| ≤ 1`, where the variables and the ReLUs that can
    switch have one e each. The tighter of the two ranges counts.
    """
    require_piecewise_linear(program.curves, "A global search")
    count, d = len(program.leaks), len(program.lower)
    ranges, outputs, middles = np.zeros((2, count)), np.zeros((2, count)), np.zeros(count)
    ranges[:, :d] = outputs[:, :d] = program.lower, program.upper
    middles[:d] = (program.lower + program.upper) / 2
    spans = dict(enumerate(np.diag((program.upper - program.lower) / 2)))
    last_use = np.zeros(count, np.int64)
    np.maximum.at(last_use, program.sources, np.arange(len(program.layers)).repeat(program.layers[:, 2]))
    for index, layer in enumerate(program.layers):
        nodes, matrix, sources, centers, factors, biases = layer_parts(program, layer)
        matrix, rows = matrix.T * tuning[factors], np.zeros((len(sources), d))
        for row, source in zip(rows, sources.tolist(), strict=True):
            row[: len(spans[source])] = spans[source]
        for source in sources[last_use[sources] == index].tolist():
            spans.pop(source, None)
        rows, middle = matrix @ rows, matrix @ (middles[sources] - centers) + tuning[biases]
        low, high = outputs[:, sources] - centers
        box, width = matrix @ (low + high) / 2 + tuning[biases], abs(matrix) @ (high - low) / 2
        radius = abs(rows).sum(axis=1)
        pad = _PAD * (abs(matrix) @ (abs(low) + abs(high) + abs(centers)) + abs(tuning[biases]))
        low, high = (
            np.maximum(middle - radius, box - width) - pad,
            np.minimum(middle + radius, box + width) + pad,
        )
        ranges[:, nodes], leak = (low, high), program.leaks[nodes.start]
        outputs[:, nodes] = np.maximum(ranges[:, nodes], leak * ranges[:, nodes])
        if leak < 1:
            slopes, lifts = chord_of_relu(low, high, leak)
            middle, rows = (
                slopes * middle + lifts / 2,
                np.hstack((slopes[:, None] * rows, np.diag(lifts / 2)[:, lifts > 0])),
            )
            d = rows.shape[1]
        middles[nodes] = middle
        spans.update((node, row) for node, row in enumerate(rows, nodes.start) if last_use[node])
    return ranges[0], ranges[1]


def chord_of_relu(low: Array, high: Array, leak: float) -> tuple[Array, Array]:
    """Slopes and lifts with `slope·p ≤ max(p, leak·p) ≤ slope·p + lift` from `low` to `high`."""
    both = (low < 0) & (high > 0)
    share = np.where(both, high / np.where(both, high - low, 1), low >= 0)
    return leak + (1 - leak) * share, np.where(both, (leak - 1) * share * low, 0)


def pressed_upward(program: Program, tuning: Array) -> Mask:
    """The nodes that some row would gain by raising. The epigraph would give such a ReLU slack."""
    signs = np.zeros((2, len(program.leaks)), bool)
    linear = np.arange(len(program.row_nodes)) < program.row_starts[len(program.row_scales)]
    signs[0, program.row_nodes[(program.row_weights > 0) | ~linear]] = True
    signs[1, program.row_nodes[(program.row_weights < 0) | ~linear]] = True
    for layer in program.layers[::-1]:
        nodes, matrix, sources, _, factors, _ = layer_parts(program, layer)
        matrix = matrix.T * tuning[factors]
        passed = signs[:, nodes] @ (matrix > 0) | signs[::-1, nodes] @ (matrix < 0)
        for side in (0, 1):
            signs[side, sources[passed[side]]] = True
    return signs[1]
