"""A frozen model as a torch module again. Only `ConvexModel.to_torch` loads this file, and with it torch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.model.curves import SOFTPLUS, SQUARE, on_curves
from cvxnn.model.rules import FREE

if TYPE_CHECKING:
    from cvxnn.model.convex import ConvexModel


def to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().numpy().copy()


def activate(sums: Tensor, leak: float, curves: Any = None) -> Tensor:
    """The differentiable form of a layer's units."""
    values = functional.leaky_relu(sums, leak)
    return values if curves is None else on_curves(_curve_value, curves, sums, values.clone())


def _curve_value(curve: int, p: Tensor) -> Tensor:
    if curve == SQUARE:
        return p.relu().square()
    return functional.softplus(p, threshold=40) if curve == SOFTPLUS else functional.elu(p) + 1


def path_output(
    context: Tensor, scaling: Tensor, weights: Iterable[Tensor], biases: Iterable[Tensor]
) -> Tensor:
    """The differentiable form of `ContextPath`. `scaling` holds its center and its spread."""
    features = scaled = (context - scaling[0]) / scaling[1]
    *inner, last = zip(weights, biases, strict=True)
    for weight, bias in inner:
        features = functional.linear(features, weight, bias).relu()
    return functional.linear(torch.cat((scaled, features), dim=-1) if inner else scaled, *last)


class TorchModel(nn.Module):
    """What `ConvexModel.to_torch` returns: the same function in float64, with every weight a parameter.

    Hidden weights are used through their absolute values, so training keeps each output's curvature; those
    of a free model may change sign. Categories are given as their 0/1 columns.
    Shapes: inputs (..., n_inputs) and context (..., n_context) to (..., n_outputs).

    >>> from cvxnn import ConvexModel
    >>> absolute = ConvexModel.from_weights([[[1], [-1]], [[0]]], [[[1, 1]]], [[0, 0], [0]])
    >>> absolute.to_torch()(torch.tensor([[-2.0]])).item()
    2.0
    """

    input_center: Tensor
    context_scaling: Tensor
    output_signs: Tensor
    floor: Tensor

    def __init__(self, model: ConvexModel) -> None:
        super().__init__()
        self.model, path = model, model.context_path
        self.input_weights, self.biases = _parameters(model.input_weights), _parameters(model.biases)
        self.free = FREE in model.curvature
        self.hidden_weights = _parameters(W if self.free else abs(W) for W in model.hidden_weights)
        self.context_weights = _parameters(path.weights if path else ())
        self.context_biases = _parameters(path.biases if path else ())
        constants = {
            "input_center": model.input_center,
            "context_scaling": np.array([path.center, path.spread] if path else []),
            "output_signs": np.where(np.array(model.curvature) == "convex", 1.0, -1.0)[:, None],
            "floor": model.tuning_floor,
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.tensor(array))

    def weights(self) -> tuple[list[Tensor], list[Tensor]]:
        """The differentiable forms of `ConvexModel.input_weights` and `hidden_weights`."""
        if self.free:
            return list(self.input_weights), list(self.hidden_weights)
        hidden = [raw.abs() for raw in self.hidden_weights]
        return list(self.input_weights), hidden[:-1] + [last * self.output_signs for last in hidden[-1:]]

    def tuning(self, context: Tensor | None = None) -> Tensor:
        """The differentiable form of `ConvexModel.tuning`."""
        parts = []
        for (scale, gate, _), bias in zip(self.model.tuning_slices, self.biases, strict=True):
            parts += [bias.new_ones(gate.stop - scale.start), bias]
        if context is None and not self.model.n_context:
            return torch.cat(parts)
        rows = self._checked(context, "context", self.model.n_context)
        change = path_output(rows, self.context_scaling, self.context_weights, self.context_biases)
        return torch.maximum(change + torch.cat(parts), self.floor)

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> Tensor:
        values = centred = self._checked(inputs, "inputs", self.model.n_inputs) - self.input_center
        (A, W), tuning = self.weights(), self.tuning(context)
        for k, (scale, gate, bias) in enumerate(self.model.tuning_slices):
            total = functional.linear(centred if context is None else centred * tuning[..., scale], A[k])
            if k:
                active = activate(values, self.model.leak, *self.model.curves[k - 1 : k])
                gated = active if context is None else active * tuning[..., gate]
                total = total + functional.linear(gated, W[k - 1])
            values = total + tuning[..., bias]
        if (switch := self.model.kinds.switch) is not None:
            return values * (inputs[..., [self.model.input_names.index(switch)]] != 0)
        return values

    def _checked(self, rows: Tensor | None, label: str, columns: int) -> Tensor:
        if not isinstance(rows, Tensor) or rows.shape[-1:] != (columns,) or not columns:
            wanted = f"{label} as a tensor of shape (..., {columns})" if columns else f"no {label}"
            got = tuple(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__
            raise InputError(f"This model takes {wanted}; got {got}.")
        return rows.to(self.floor.dtype)

    def freeze(self) -> ConvexModel:
        """The model with the present weights. It keeps its names, region and kinds, but not its report or
        uncertainty."""
        (A, W), path = self.weights(), self.model.context_path
        if path:
            center, spread = to_numpy(self.context_scaling)
            weights, biases = _arrays(self.context_weights), _arrays(self.context_biases)
            path = replace(path, center=center, spread=spread, weights=weights, biases=biases)
        return replace(
            self.model,
            input_center=to_numpy(self.input_center),
            input_weights=_arrays(A),
            hidden_weights=_arrays(W),
            biases=_arrays(self.biases),
            context_path=path,
            report=None,
            uncertainty=None,
        )


def _parameters(arrays: Iterable[Array]) -> nn.ParameterList:
    return nn.ParameterList(torch.tensor(array) for array in arrays)


def _arrays(tensors: Iterable[Tensor]) -> tuple[Array, ...]:
    return tuple(map(to_numpy, tensors))
