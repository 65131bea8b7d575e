"""A network of `[inputs, off columns]` as a network of the inputs alone."""

from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model import ConvexModel
from cvxnn.model.off_columns import OffColumns
from cvxnn.model.rules import FREE


def with_own_off_columns(model: ConvexModel, off: OffColumns) -> ConvexModel:
    """A new first layer computes the off columns, and extra units hand them on to each later layer.

    A context's scales for those columns become the gates of these units. A gate also scales what its unit
    hands on, so then there are two copies: one to be used, and one to be handed on. The result is a free
    network, in which only the first layer's units can bend it the other way.
    """
    if not len(off):
        return model
    d, count, leak, depth = len(off.edges), len(off), model.leak, len(model.hidden)
    slopes = -np.eye(d)[off.inputs] / off.edges[off.inputs, None]
    ends, reading = 1 + slopes @ model.input_center[:d], np.eye(count)
    if leak:  # relu(p) = (leaky(p) + leak · leaky(−p)) / (1 − leak²)
        slopes, ends = np.vstack((slopes, -slopes)), np.r_[ends, -ends]
        reading = np.hstack((reading, leak * reading)) / (1 - leak**2)
    copies = [*(2 if model.context_path and k < depth else 1 for k in range(depth + 1)), 0]
    A, W, b = [np.tile(slopes, (copies[0], 1))], [], [np.tile(ends, copies[0])]
    # For each entry of the new tuning, the old one that it follows, or −1.
    entries, follows = np.arange(model.base_tuning.size), [np.full(d + len(b[0]), -1)]
    for k, (scale, gate, bias) in enumerate(model.tuning_slices):
        own, extra, width = model.input_weights[k], copies[k + 1] * count, reading.shape[1]
        before = model.hidden_weights[k - 1] if k else np.zeros((len(own), 0))
        spare = (copies[k] - 1) * width
        used = _widened(np.hstack((before, own[:, d:] @ reading)), 0, spare)
        handed = _widened(np.tile(reading, (copies[k + 1], 1)), before.shape[1] + spare, 0)
        A.append(np.vstack((own[:, :d], np.zeros((extra, d)))))
        W.append(np.vstack((used, handed)))
        b.append(np.r_[model.biases[k], np.zeros(extra)])
        follows += [entries[scale][:d], entries[gate], np.resize(entries[scale][d:], width)]
        follows += [np.full(spare, -1), entries[bias], np.full(extra, -1)]
        reading = np.eye(count)
    if path := model.context_path:
        order = np.concatenate(follows)
        weights, biases = (
            path.weights[-1][order] * (order >= 0)[:, None],
            path.biases[-1][order] * (order >= 0),
        )
        path = replace(path, weights=(*path.weights[:-1], weights), biases=(*path.biases[:-1], biases))
    return replace(
        model,
        input_weights=tuple(A),
        hidden_weights=tuple(W),
        biases=tuple(b),
        curvature=(FREE,) * model.n_outputs,
        input_center=model.input_center[:d],
        input_names=model.input_names[:d],
        context_path=path,
    )


def _widened(matrix: Array, left: int, right: int) -> Array:
    return np.pad(matrix, ((0, 0), (left, right)))
