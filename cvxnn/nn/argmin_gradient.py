"""The argmin layer's backward pass: implicit differentiation on the active set.

Near an optimum, each ReLU stays on, off or on its kink. With every ReLU replaced by its slope (at a kink,
the slope that the duals give) the network is affine, and the optimum solves

    stationarity(x, θ) + Jᵀμ = 0,    held(x, θ) = 0,

where `held` lists the active kinks, rows and bounds, and J is its Jacobian. That system has a few rows for
each input, however wide the network. Autograd carries its solution on to θ.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from cvxnn.arrays import Array
from cvxnn.model import ConvexModel
from cvxnn.nn.argmin_batch import Batch, Live, Optima

_ON_KINK = 1e-6  # the farthest from a kink, relative to the unit's range, that can count as on it
_ON_ROW = 1e-7
_RANK = 1e-9


def with_gradient(batch: Batch, optima: Optima, live: Live) -> Tensor:
    """The optimal points, joined to the graph of `live`."""
    return _Optimum.apply(batch, optima, *live.input_weights, *live.hidden_weights, *live[2:])


class _Optimum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: Batch, optima: Optima, *tensors: Tensor) -> Tensor:
        ctx.problem = batch, optima
        ctx.save_for_backward(*tensors)
        return torch.tensor(optima.points)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        batch, optima = ctx.problem
        model, needed = batch.statement.columns.models[0], ctx.needs_input_grad[2:]
        leaves = [
            tensor.detach().requires_grad_(need)
            for tensor, need in zip(ctx.saved_tensors, needed, strict=True)
        ]
        depth = len(model.biases)
        live = Live(leaves[:depth], leaves[depth : 2 * depth - 1], *leaves[2 * depth - 1 :])
        with torch.enable_grad():
            total = _weighted_conditions(batch, optima, live, incoming.numpy())
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            found = iter(torch.autograd.grad(-total, wanted, materialize_grads=True))
        return None, None, *(next(found) if need else None for need in needed)


def _weighted_conditions(batch: Batch, optima: Optima, live: Live, incoming: Array) -> Tensor:
    """The optimality conditions times the adjoint system's solution. Its gradient is minus the one sought."""
    statement, x = batch.statement, optima.points
    model, d, outputs = statement.columns.models[0], x.shape[1], statement.columns.outputs
    weights = batch.sign * statement.objective + optima.row_duals.clip(0) @ optima.terms[:, outputs]
    slopes, kinks = _slopes(model, optima, weights)
    before = _affine_pass(model, live, torch.tensor(x - model.input_center), slopes, offsets=True)
    contexts, terms = live.contexts.expand(len(x), -1), torch.tensor(optima.terms)
    rows = torch.cat((torch.tensor(x), before[-1], contexts), dim=1) @ terms.T - torch.tensor(optima.sides)
    held = torch.cat((*before[:-1], rows, torch.tensor(x) - live.upper, live.lower - torch.tensor(x)), dim=1)

    radius = optima.program.ranges[1, :d]
    radius = np.where(radius > 0, radius, np.maximum(abs(x).max(axis=0), 1.0))
    reach = _ON_ROW * np.concatenate((optima.row_scales, radius, radius))
    active = np.hstack((kinks, _room(batch, optima) <= reach))
    # Each item's active entries come first, so that one padded array serves the batch.
    picks = np.argsort(~active, axis=1, kind="stable")[:, : max(1, active.sum(axis=1).max())]
    normals = _normals(model, optima, slopes, picks) * np.take_along_axis(active, picks, axis=1)[..., None]
    hessian = 2 * statement.quadratic * np.outer(radius, radius)
    direction, multipliers = _adjoint(hessian, normals * radius, incoming * radius)

    along = torch.tensor(direction * radius)
    change = _affine_pass(model, live, along, slopes, offsets=False)[-1]
    stationarity = (change * torch.tensor(weights)).sum() + (along * live.costs).sum()
    return stationarity + (held.gather(1, torch.tensor(picks)) * torch.tensor(multipliers)).sum()


def _room(batch: Batch, optima: Optima) -> Array:
    """The slack in each row and bound, by the model that was solved: float32 weights would blur a zero."""
    x = optima.points
    contexts = np.broadcast_to(batch.contexts, (len(x), batch.contexts.shape[1]))
    columns = np.hstack((x, batch.statement.columns.models[0].forward(x, contexts), contexts))
    return np.hstack((optima.sides - columns @ optima.terms.T, batch.upper - x, x - batch.lower))


def _slopes(model: ConvexModel, optima: Optima, weights: Array) -> tuple[list[Array], Any]:
    """Each hidden layer's slopes, and which of all hidden units hold the optimum on their kink."""
    tuning, centred, leak = optima.tunings, optima.points - model.input_center, model.leak
    before: list[Array] = []
    for k, (scale, gate, bias) in enumerate(model.tuning_slices[:-1]):
        total = (centred * tuning[:, scale]) @ model.input_weights[k].T + tuning[:, bias]
        if k:
            total += (np.maximum(before[-1], leak * before[-1]) * tuning[:, gate]) @ model.hidden_weights[
                k - 1
            ].T
        before.append(total)
    slopes: list[Array] = []
    kinks = [np.zeros((len(centred), 0), bool)]
    ends = np.cumsum((model.n_inputs, *model.hidden))
    for k in reversed(range(len(before))):
        nodes = slice(ends[k], ends[k + 1])
        most = (weights @ model.hidden_weights[k]) * tuning[:, model.tuning_slices[k + 1][1]]
        share = np.divide(optima.node_duals[:, nodes], most, out=np.ones_like(most), where=most > 0)
        # Of the distance to the kink and the slope's distance from its ends, an optimum makes one zero.
        inside = np.minimum(np.minimum(share - leak, 1 - share) - 1e-12, _ON_KINK)
        _, radius, size = optima.program.ranges[:, nodes]
        kinks.insert(0, abs(before[k]) < inside * (radius + 1e-6 * size))
        slopes.insert(0, np.where(kinks[0], share, np.where(before[k] > 0, 1.0, leak)))
        weights = most * slopes[0]
    return slopes, np.hstack(kinks)


def _affine_pass(
    model: ConvexModel, live: Live, inputs: Tensor, slopes: list[Array], offsets: bool
) -> list[Tensor]:
    """Each layer's p with the slopes held fixed; without `offsets`, its change for a change of inputs."""
    sizes = [part.stop - part.start for parts in model.tuning_slices for part in parts]
    parts = live.tuning.split(sizes, dim=-1)
    before: list[Tensor] = []
    for k, weight in enumerate(live.input_weights):
        scale, gate, bias = parts[3 * k : 3 * k + 3]
        total = (inputs * scale) @ weight.T
        if k:
            total = (
                total + (before[-1] * torch.from_numpy(slopes[k - 1]) * gate) @ live.hidden_weights[k - 1].T
            )
        before.append(total + bias if offsets else total)
    return before


def _normals(model: ConvexModel, optima: Optima, slopes: list[Array], picks: Any) -> Array:
    """The gradients in x of the picked kinks, rows and bounds: (items, picks, inputs)."""
    d, units, tuning = model.n_inputs, sum(model.hidden), optima.tunings[:, None]
    columns = np.eye(d, d + model.n_outputs)
    terms = np.vstack((0 * columns[:1], optima.terms[:, : d + model.n_outputs], columns, -columns))
    normals, adjoints = np.split(terms[np.maximum(picks - units + 1, 0)], [d], axis=-1)
    starts = np.cumsum((0, *model.hidden))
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
