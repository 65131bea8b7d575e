"""The argmin layer's backward pass: implicit differentiation on the active set.

Near an optimum, each ReLU stays on, off or on its kink. With every ReLU replaced by its slope (at a kink,
the slope that the duals give) the network is affine, and the optimum solves

    stationarity(x, θ) + Jᵀμ = 0,    held(x, θ) = 0,

where `held` lists the active kinks, rows and bounds, and J is its Jacobian. That system has a few rows for
each input, however wide the network. One sweep back through the network carries its solution on to θ.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cvxnn._core.arrays import Array
from cvxnn.model import ConvexModel
from cvxnn.nn.argmin.batch import Batch, Live, Optima

_ON_KINK = 1e-6  # the farthest from a kink, relative to the unit's range, that can count as on it
_ON_ROW = 1e-7
_RANK = 1e-9


def with_gradient(batch: Batch, optima: Optima, live: Live) -> Tensor:
    """The optimal points, joined to the graph of `live`."""
    return _Optimum.apply(batch, optima, *live.input_weights, *live.hidden_weights, *live[2:])


class _Optimum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Batch, optima: Optima, *_: Tensor) -> Tensor:
        ctx.problem = batch, optima
        return torch.from_numpy(optima.points.copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        """Autograd itself sums the rows of a gradient where one row served the batch."""
        batch, optima = ctx.problem
        pairs = zip(_gradients(batch, optima, incoming.numpy()), ctx.needs_input_grad[2:], strict=True)
        return None, None, *(torch.from_numpy(gradient) if need else None for gradient, need in pairs)


def _gradients(batch: Batch, optima: Optima, incoming: Array) -> list[Array]:
    """For each tensor of `Live`, the gradient of the optimality conditions times the adjoint solution."""
    statement, x = batch.statement, optima.points
    model, (count, d), outputs = statement.columns.models[0], x.shape, statement.columns.outputs
    weights = batch.sign * statement.objective + np.maximum(optima.row_duals, 0) @ optima.terms[:, outputs]
    centred = x - model.input_center
    before = model.layer_sums(centred, optima.tunings)
    slopes, kinks = _slopes(model, optima, before, weights)
    rows = np.hstack((x, before[-1])) @ optima.terms.T
    room = np.hstack((optima.sides - rows, batch.upper - x, x - batch.lower))

    radius = optima.program.ranges[1, :d]
    radius = radius if radius.all() else np.where(radius > 0, radius, np.maximum(abs(x).max(axis=0), 1.0))
    active = np.hstack((*kinks, room <= _ON_ROW * np.concatenate((optima.row_scales, radius, radius))))
    # Each item's active entries come first, so that one padded array serves the batch.
    picks = np.argsort(~active, axis=1, kind="stable")[:, : max(1, active.sum(axis=1).max())]
    picked = np.arange(count)[:, None], picks
    normals = _normals(model, optima, slopes, picks) * active[picked][..., None]
    hessian = 2 * statement.quadratic * radius * radius[:, None]
    direction, multipliers = _adjoint(hessian, normals * radius, incoming * -radius)

    along, held, units = direction * radius, np.zeros(active.shape), sum(model.hidden)
    held[picked] = multipliers
    on_rows = held[:, units : -2 * d]
    changes = model.layer_sums(along, optima.tunings, slopes)
    # One sweep back serves both conditions: `held` by the values, and stationarity by their changes.
    inputs, adjoints = np.array((centred, along)), np.array((on_rows @ optima.terms[:, outputs], weights))
    tuning, to_tuning = optima.tunings, np.empty((count, optima.tunings.shape[1]))
    to_A, to_W = list[Array](), list[Array]()
    for k, (scale, gate, bias) in reversed(list(enumerate(model.tuning_slices))):
        flat = adjoints.reshape(2 * count, -1)
        to_A.insert(0, flat.T @ (inputs * tuning[:, scale]).reshape(2 * count, -1))
        to_tuning[:, scale] = (adjoints @ model.input_weights[k] * inputs).sum(axis=0)
        to_tuning[:, bias] = adjoints[0]
        if k:
            sent = np.array((before[k - 1], changes[k - 1])) * slopes[k - 1]
            to_W.insert(0, flat.T @ (sent * tuning[:, gate]).reshape(2 * count, -1))
            adjoints = adjoints @ model.hidden_weights[k - 1]
            to_tuning[:, gate] = (adjoints * sent).sum(axis=0)
            adjoints *= tuning[:, gate] * slopes[k - 1]
            adjoints[0] += held[:, units - sent.shape[2] : units]
            units -= sent.shape[2]
    return [*to_A, *to_W, to_tuning, -on_rows, along, held[:, -d:], -held[:, -2 * d : -d]]


def _slopes(
    model: ConvexModel, optima: Optima, before: list[Array], weights: Array
) -> tuple[list[Array], list[Any]]:
    """Each hidden layer's slopes, and which of its units hold the optimum on their kink."""
    slopes, kinks, leak = list[Array](), list[Any](), model.leak
    ends = list(accumulate((model.n_inputs, *model.hidden)))
    for k in reversed(range(len(before) - 1)):
        nodes = slice(ends[k], ends[k + 1])
        most = (weights @ model.hidden_weights[k]) * optima.tunings[:, model.tuning_slices[k + 1][1]]
        share = np.divide(optima.node_duals[:, nodes], most, out=np.ones_like(most), where=most > 0)
        # Of the distance to the kink and the slope's distance from its ends, an optimum makes one zero.
        inside = np.minimum(np.minimum(share - leak, 1 - share) - 1e-12, _ON_KINK)
        _, radius, size = optima.program.ranges[:, nodes]
        kinks.insert(0, abs(before[k]) < inside * (radius + 1e-6 * size))
        slopes.insert(0, np.where(kinks[0], share, np.where(before[k] > 0, 1.0, leak)))
        weights = most * slopes[0]
    return slopes, kinks


def _normals(model: ConvexModel, optima: Optima, slopes: list[Array], picks: Any) -> Array:
    """The gradients in x of the picked kinks, rows and bounds: (items, picks, inputs)."""
    d, units, tuning = model.n_inputs, sum(model.hidden), optima.tunings[:, None]
    columns = np.eye(d, d + model.n_outputs)
    terms = np.vstack((0 * columns[:1], optima.terms[:, : d + model.n_outputs], columns, -columns))
    picked = terms[np.maximum(picks - units + 1, 0)]
    normals, adjoints, starts = picked[..., :d], picked[..., d:], [0, *accumulate(model.hidden)]
    for k, (scale, gate, _) in reversed(list(enumerate(model.tuning_slices))):
        flat = adjoints.reshape(picks.size, -1)
        normals += (flat @ model.input_weights[k]).reshape(normals.shape) * tuning[..., scale]
        if k:
            adjoints = (flat @ model.hidden_weights[k - 1]).reshape(*picks.shape, -1)
            adjoints *= tuning[..., gate] * slopes[k - 1][:, None]
            adjoints += picks[..., None] == np.arange(starts[k - 1], starts[k])
    return normals


def _adjoint(hessian: Array, normals: Array, incoming: Array) -> tuple[Array, Array]:
    """Solve `[H Jᵀ; J 0] [v; w] = [incoming; 0]` for each item; by least norm where J repeats itself."""
    lengths = np.linalg.norm(normals, axis=2, keepdims=True)
    unit = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    normals = normals * unit
    inverse = np.linalg.pinv(normals, rcond=_RANK)
    free = np.eye(len(hessian)) - inverse @ normals
    curvatures, axes = np.linalg.eigh(free @ hessian @ free)
    curved = curvatures > 1e-13 * len(hessian) * hessian.max()
    reach = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curved)
    direction = ((incoming[:, None] @ axes) * reach[:, None]) @ axes.mT
    multipliers = (incoming[:, None] - direction @ hessian) @ inverse
    return direction[:, 0], multipliers[:, 0] * unit[..., 0]
