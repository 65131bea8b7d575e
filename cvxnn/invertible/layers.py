"""Invertible layers as torch modules, and their conversion to steps."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import TypeAlias

import torch
from torch import Tensor, nn

from cvxnn._core.errors import InputError
from cvxnn.invertible.activations import ACTIVATIONS, ActivationLike, activation_name
from cvxnn.invertible.bijection import Bijection, as_shape
from cvxnn.invertible.spectral import (
    SpectralConv2d,
    SpectralLayer,
    SpectralLinear,
    check_weights,
    normalized_weights,
)
from cvxnn.invertible.steps import Affine, Residual, Shuffle, Step
from cvxnn.nn import options

Shape: TypeAlias = int | Sequence[int]


class ActNorm(Bijection):
    """`exp(log_scale) * x + shift`, by feature or channel. It starts as the identity.

    `shape` is the number of features, or an image's (channels, height, width).
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(as_shape(shape))
        self.log_scale = nn.Parameter(torch.zeros(self.shape[0]))
        self.shift = nn.Parameter(torch.zeros(self.shape[0]))

    @torch.no_grad()
    def initialize(self, x: Tensor) -> None:
        """Give the output mean 0 and variance 1 on these samples. A constant feature is only shifted."""
        values = self.as_batch(x)[0].transpose(0, 1).flatten(1)
        if not values.numel() or not values.isfinite().all():
            raise InputError("Initialising needs at least one sample, and finite numbers only.")
        spread, center = torch.std_mean(values, 1, correction=0)
        spread = torch.where(spread > 1e-6 * center.abs(), spread, 1)
        self.log_scale.copy_(-spread.log())
        self.shift.copy_(-center / spread)

    def steps(self) -> list[Step]:
        return [*affine_steps([self])]


class Squeeze(Bijection):
    """Invertible downsampling of images: (channels, height, width) to (4·channels, height/2, width/2)."""

    def __init__(self, shape: Shape) -> None:
        shape = as_shape(shape)
        if len(shape) != 3 or shape[1] % 2 or shape[2] % 2:
            raise InputError(
                f"Downsampling needs images of even height and width; got shape {shape}. "
                "Pad the images, or use fewer scales."
            )
        super().__init__(shape, (4 * shape[0], shape[1] // 2, shape[2] // 2))

    def steps(self) -> list[Step]:
        return [Shuffle()]


class ResidualBlock(Bijection):
    """`x + g(x)`, where each layer of `g` has norm at most `lipschitz`, so that `g` is a contraction.

    `shape` is the number of features for a dense block, or (channels, height, width) for a convolutional
    one, whose first and last kernels are 3×3 and the rest 1×1. Each hidden unit computes `φ(a·p)/a` with a
    learnt gain `a`, which sets how sharply it bends and leaves its Lipschitz constant at 1.

    >>> block = ResidualBlock(3, hidden=(16,))
    >>> x = torch.randn(5, 3)
    >>> torch.allclose(block.inverse(block(x)), x, atol=1e-5)
    True
    """

    def __init__(
        self,
        shape: Shape,
        hidden: int | Sequence[int] = (64,),
        lipschitz: float | None = 0.97,
        activation: ActivationLike = "sine",
        norm: str = "exact",
    ) -> None:
        super().__init__(as_shape(shape))
        self.activation = activation_name(activation)
        self.hidden = as_widths(hidden)
        check_weights(block_weights(self.shape, self.hidden), "Use fewer or narrower hidden layers.")
        layers: list[SpectralLayer] = []
        for inputs, outputs, kernel in _layer_sizes(self.shape, self.hidden):
            if len(self.shape) == 1:
                layers.append(SpectralLinear(inputs, outputs, lipschitz, norm))
            else:
                size = self.shape[1], self.shape[2]
                layers.append(SpectralConv2d(inputs, outputs, kernel, size, lipschitz, norm))
        self.layers = nn.ModuleList(layers)
        # On unit-scale input, this gain gives each unit's argument a spread near 2.
        gain = 2 * math.sqrt(max(1, self.hidden[0] / layers[0].raw_weight[0].numel()))
        self.log_gains = nn.ParameterList(torch.full((width,), math.log(gain)) for width in self.hidden)
        with torch.no_grad():
            for layer in layers[:-1]:
                layer.bias.uniform_(-math.pi / gain, math.pi / gain)
            layers[-1].raw_weight.mul_(0.5)

    def steps(self) -> list[Step]:
        return [*residual_steps([self])]

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


def _layer_sizes(shape: Sequence[int], hidden: Sequence[int]) -> list[tuple[int, int, int]]:
    """The inputs, outputs and kernel width of each of a block's layers."""
    return [
        (inputs, outputs, 3 if len(shape) == 3 and k in (0, len(hidden)) else 1)
        for k, (inputs, outputs) in enumerate(pairwise((shape[0], *hidden, shape[0])))
    ]


def block_weights(shape: Sequence[int], hidden: Sequence[int]) -> int:
    """How many weights a `ResidualBlock` would have, biases aside."""
    return sum(inputs * outputs * kernel**2 for inputs, outputs, kernel in _layer_sizes(shape, hidden))


def as_widths(hidden: int | Sequence[int]) -> tuple[int, ...]:
    """The checked widths of the hidden layers."""
    widths = options.as_widths(hidden if isinstance(hidden, Iterable) else (hidden,), "hidden")
    if not widths:
        raise InputError("hidden must list at least one width, such as (64,).")
    return widths


def affine_steps(layers: Sequence[ActNorm]) -> list[Affine]:
    """The steps of layers of one shape."""
    shape = (len(layers), -1, 1) if len(layers[0].shape) == 1 else (len(layers), -1, 1, 1)
    scales = torch.stack([layer.log_scale for layer in layers]).exp().view(shape)
    shifts = torch.stack([layer.shift for layer in layers]).view(shape)
    return [Affine(*pair) for pair in zip(scales.unbind(), shifts.unbind(), strict=True)]


def residual_steps(blocks: Sequence[ResidualBlock]) -> list[Residual]:
    """The steps of blocks that were built alike. Stacking them saves most of torch's cost per call."""
    activation, dense = ACTIVATIONS[blocks[0].activation], len(blocks[0].shape) == 1
    gains = [
        torch.stack(group).clamp(-3, 8).exp()
        for group in zip(*(block.log_gains.parameters(recurse=False) for block in blocks), strict=True)
    ]
    weights, biases, norms = [], [], []
    for k, layers in enumerate(zip(*(block.layers for block in blocks), strict=True)):
        weight, norm = normalized_weights(layers)
        bias = torch.stack([layer.bias for layer in layers])
        taps = () if dense else (1, 1)
        if k < len(gains):
            weight, bias = weight * gains[k].view(len(blocks), -1, 1, *taps), bias * gains[k]
        if k:
            weight = weight * (activation.scale / gains[k - 1]).view(len(blocks), 1, -1, *taps)
        weights.append(weight.unbind())
        biases.append((bias[..., None] if dense else bias).unbind())
        norms.append([one.item() for one in norm.cpu()])  # torch 2.5 has no `tolist` under `torch.func`
    each = [gain.detach().unbind() for gain in gains]
    return [
        Residual([w[i] for w in weights], [b[i] for b in biases], [g[i] for g in each], activation, constant)
        for i, constant in enumerate(map(math.prod, zip(*norms, strict=True)))
    ]


def chain_steps(layers: Iterable[nn.Module]) -> list[Step]:
    """The steps of a sequence of layers, with neighbours that were built alike worked out together."""
    layers = list(layers)
    steps: dict[nn.Module, Step] = {}
    for _, norms in groupby((layer for layer in layers if isinstance(layer, ActNorm)), lambda n: n.shape):
        group = list(norms)
        steps.update(zip(group, affine_steps(group), strict=True))
    for _, blocks in groupby((layer for layer in layers if isinstance(layer, ResidualBlock)), _build):
        alike = list(blocks)
        steps.update(zip(alike, residual_steps(alike), strict=True))
    chain: list[Step] = []
    for layer in layers:
        if not isinstance(layer, Bijection):
            raise InputError(f"{type(layer).__name__} is not one of cvxnn's invertible layers. Remove it.")
        chain += [steps[layer]] if layer in steps else layer.steps()
    return chain


def _build(block: ResidualBlock) -> tuple[object, ...]:
    return block.shape, block.hidden, block.activation, [(one.lipschitz, one.norm) for one in block.layers]
