"""The two building blocks of the networks: a sign-constrained layer and the context path."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cvxnn.arrays import Array
from cvxnn.model import ContextPath

K = dict(wgain=4.0, ogain=4.0, cgain=1.0, a0=1.0, a1=1.0, w0=1.0, wo=0.1, again=1.0, c0=1.0)


def to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().numpy().copy()


def randomize(parameter: Tensor, spread: float, generator: torch.Generator | None) -> None:
    """Fill with normal draws, made on the CPU in float32 so that a seed gives one start everywhere."""
    draws = torch.randn(parameter.shape, generator=generator, dtype=torch.float32, device="cpu")
    with torch.no_grad():
        parameter.copy_(draws * spread)


class ConvexLayer(nn.Module):
    """`A u + W z + bias`, where `A` and `W` are made from free parameters so that their signs always hold.

    Args:
        input_signs: (units, inputs). The sign that each entry of `A` keeps, or 0 for a free entry.
        hidden_factors: (units, units before). `W = hidden_factors ∘ |raw_hidden|`. None for a first layer.
    """

    input_signs: Tensor | None
    hidden_factors: Tensor | None

    def __init__(self, input_signs: Tensor, hidden_factors: Tensor | None) -> None:
        super().__init__()
        self.raw_input = nn.Parameter(torch.zeros_like(input_signs))
        self.bias = nn.Parameter(input_signs.new_zeros(len(input_signs)))
        if hidden_factors is not None:
            self.raw_hidden = nn.Parameter(torch.zeros_like(hidden_factors))
        self.register_buffer("input_signs", input_signs if input_signs.any() else None)
        self.register_buffer("hidden_factors", hidden_factors)

    def input_weight(self) -> Tensor:
        """`A`, of shape (units, inputs)."""
        raw, signs = self.raw_input, self.input_signs
        return raw if signs is None else torch.where(signs == 0, raw, signs * raw.abs())

    def hidden_weight(self) -> Tensor:
        """`W`, of shape (units, units before)."""
        return self.raw_hidden.abs() * self.hidden_factors

    def forward(self, inputs: Tensor, before: Tensor | None, bias: Tensor) -> Tensor:
        total = torch.addmm(bias, inputs, self.input_weight().T)
        return total if before is None else torch.addmm(total, before, self.hidden_weight().T)


class ContextNetwork(nn.Module):
    """The trainable form of `cvxnn.model.ContextPath`. It starts with an output of zero."""

    def __init__(self, contexts: int, hidden: Sequence[int], size: int) -> None:
        super().__init__()
        shapes = [(after, before) for before, after in pairwise((contexts, *hidden))]
        shapes.append((size, contexts + (hidden[-1] if hidden else 0)))
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(shape[0]) for shape in shapes)
        # A step moves every weight of a row at once; this keeps their sum in step with the other layers.
        self.gain = K["cgain"] * shapes[-1][1] ** -0.5

    @torch.no_grad()
    def initialize(self, context: Tensor, generator: torch.Generator | None) -> None:
        features = context
        *layers, last = zip(self.weights, self.biases, strict=True)
        for weight, bias in layers:
            randomize(weight, K["c0"] * weight.shape[1] ** -0.5, generator)
            features = functional.linear(features, weight)
            bias.copy_(kinks_on_rows(features, generator))
            features = (features + bias).relu()
        for parameter in last:
            parameter.zero_()

    def forward(self, context: Tensor, base: Tensor) -> Tensor:
        """`base` plus the change that each row of context makes."""
        features = context
        *layers, (weight, bias) = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        for layer in layers:
            features = functional.linear(features, *layer).relu_()
        if layers:
            features = torch.cat((context, features), dim=1)
        return torch.addmm(base.add(bias, alpha=self.gain), features, weight.T, alpha=self.gain)

    def freeze(self) -> ContextPath:
        weights, biases = list(map(to_numpy, self.weights)), list(map(to_numpy, self.biases))
        weights[-1] *= self.gain
        biases[-1] *= self.gain
        contexts = weights[0].shape[1]
        return ContextPath(np.zeros(contexts), np.ones(contexts), tuple(weights), tuple(biases))


def kinks_on_rows(values: Tensor, generator: torch.Generator | None) -> Tensor:
    """Biases that put each unit's kink on one random row of its `values`, so that no unit starts dead."""
    rows = torch.randint(len(values), (1, values.shape[1]), generator=generator, device="cpu")
    return -values.gather(0, rows.to(values.device))[0]
