"""The building blocks of the networks: sign-constrained layers and the context path.

Values flow through them with one column for each row of data. A slice of the tuning is then contiguous.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from cvxnn._core.errors import InputError
from cvxnn.model import ContextPath
from cvxnn.model.rules import FREE
from cvxnn.model.trainable import to_numpy

# An optimiser's step moves every weight of a unit at once. These fixed factors shrink the steps of units with
# many like-signed inputs, so that one learning rate suits every parameter.
HIDDEN_GAIN = 4.0
_FREE_GAIN = 8.0  # weights of both signs cancel, so their steps can be longer
_INNER_GAIN = 0.25
_TUNING_GAIN = 2.0


def randomize(parameter: Tensor, spread: float, generator: torch.Generator | None) -> None:
    """Fill with normal draws, made on the CPU in float32 so that a seed gives one start everywhere."""
    draws = torch.randn(parameter.shape, generator=generator, dtype=torch.float32, device="cpu")
    parameter.detach().copy_(draws * spread)


def kinks_on_data(values: Tensor, lowest: float, generator: torch.Generator | None) -> Tensor:
    """Biases that put each unit's kink at a random quantile, from `lowest` up, of its row of `values`."""
    count = values.shape[1]
    first = int(lowest * (count - 1))
    shape = (len(values), 1)
    ranks = torch.randint(first, max(first + 1, count - 1), shape, generator=generator, device="cpu")
    return -values.sort(dim=1).values.gather(1, ranks.to(values.device))[:, 0]


class ConvexLayer(nn.Module):
    """`A u + W z + bias`, where `A` and `W` are made from free parameters so that their signs always hold.

    Args:
        input_signs: (units, inputs). The sign that each entry of `A` keeps, or 0 for a free entry.
        hidden_factors: (units, units before). `W = hidden_factors ∘ |raw_hidden|`. None for a first layer.
        free: Whether to leave out that absolute value, as in an ordinary network.
    """

    input_signs: Tensor | None
    hidden_factors: Tensor

    def __init__(self, input_signs: Tensor, hidden_factors: Tensor | None, free: bool = False) -> None:
        super().__init__()
        self.free = free
        self.raw_input = nn.Parameter(torch.zeros_like(input_signs))
        self.bias = nn.Parameter(input_signs.new_zeros(len(input_signs)))
        if hidden_factors is not None:
            self.raw_hidden = nn.Parameter(torch.zeros_like(hidden_factors))
        # The signs follow from the constructor's arguments; no loaded state may change them.
        self.register_buffer("input_signs", input_signs if input_signs.any() else None, persistent=False)
        self.register_buffer("hidden_factors", hidden_factors, persistent=False)

    def input_weight(self) -> Tensor:
        """`A`, of shape (units, inputs)."""
        raw, signs = self.raw_input, self.input_signs
        return raw if signs is None else torch.where(signs == 0, raw, signs * raw.abs())

    def hidden_weight(self) -> Tensor:
        """`W`, of shape (units, units before)."""
        return (self.raw_hidden if self.free else self.raw_hidden.abs()) * self.hidden_factors

    def forward(self, inputs: Tensor, before: Tensor | None, bias: Tensor) -> Tensor:
        total = torch.addmm(bias, self.input_weight(), inputs)
        return total if before is None else torch.addmm(total, self.hidden_weight(), before)


def signed_layers(
    directions: Sequence[int], hidden: Sequence[int], curvature: Sequence[str]
) -> list[ConvexLayer]:
    """Layers whose signs give each output its curvature and each input its direction (1, −1, or 0 for free).

    A concave output rises where its hidden units fall. So when monotone outputs differ in curvature, the
    hidden units are split into two sides that do not mix, one for each curvature.
    """
    direction = torch.tensor(directions, dtype=torch.get_default_dtype())
    signs, free = (
        direction.new_tensor([-1 if word == "concave" else 1 for word in curvature]),
        FREE in curvature,
    )
    if free and any(directions):
        raise InputError(
            "A free network cannot be held monotone. Drop monotone, or fit it as convex or concave."
        )
    split = any(directions) and len(set(curvature)) > 1
    if split and min(hidden, default=2) < 2:
        raise InputError("Monotone outputs of both curvatures need at least 2 units in every hidden layer.")
    sides = [signs[0].repeat(units) for units in hidden]
    for side in sides if split else ():
        side[1::2] *= -1
    layers = []
    for k, side in enumerate([*sides, signs]):
        last = k == len(hidden)
        factors = None
        if k:
            gain = _FREE_GAIN * hidden[k - 1] ** -0.5 if free else HIDDEN_GAIN / hidden[k - 1]
            factors = direction.new_full((len(side), hidden[k - 1]), gain)
            if split:
                factors *= 2 * (side[:, None] == sides[k - 1])
            if last:
                factors *= signs[:, None]
        layers.append(ConvexLayer(torch.outer(side.abs() if last else side, direction), factors, free))
    return layers


class ContextNetwork(nn.Module):
    """The trainable form of `cvxnn.model.ContextPath`. It starts with an output of zero.

    Its activation is `|x|`, whose units cannot die. Each freezes into two ReLUs, `relu(x) + relu(−x)`.
    Units are centred on their starting means, or the first steps would move all gates one way and shut them.
    """

    means: Tensor

    def __init__(self, contexts: int, hidden: Sequence[int], size: int) -> None:
        super().__init__()
        shapes = [(after, before) for before, after in pairwise((contexts, *hidden))]
        shapes.append((size, contexts + sum(hidden[-1:])))
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(shape[0]) for shape in shapes)
        self.hidden = list(hidden)
        self.register_buffer("means", torch.zeros(sum(hidden)))
        self.gains = [_INNER_GAIN if k else 1.0 for k in range(len(hidden))]
        self.gains.append(_TUNING_GAIN * shapes[-1][1] ** -0.5)

    def _layers(self) -> list[tuple[Tensor, Tensor, float]]:
        return list(zip(self.weights, self.biases, self.gains, strict=True))

    @torch.no_grad()
    def initialize(self, context: Tensor, generator: torch.Generator | None) -> None:
        features = context
        for (weight, bias, gain), mean in zip(self._layers(), self.means.split(self.hidden), strict=False):
            randomize(weight, weight.shape[1] ** -0.5 / gain, generator)
            features = gain * weight @ features
            bias.copy_(kinks_on_data(features, 0.0, generator))
            features = (features + bias[:, None]).abs()
            features -= mean.copy_(features.mean(dim=1))[:, None]
        self.weights[-1].zero_()
        self.biases[-1].zero_()

    def forward(self, context: Tensor, base: Tensor) -> Tensor:
        """`base` (size,) plus the change that each column of `context` makes: (size, rows)."""
        features = context
        *inner, last = self._layers()
        for (weight, bias, gain), mean in zip(inner, self.means[:, None].split(self.hidden), strict=True):
            features = torch.addmm(bias[:, None], weight, features, alpha=gain).abs() - mean
        if inner:
            features = torch.cat((context, features))
        weight, bias, gain = last
        return torch.addmm(base.add(bias, alpha=gain)[:, None], weight, features, alpha=gain)

    def freeze(self) -> ContextPath:
        weights = [gain * to_numpy(weight) for weight, _, gain in self._layers()]
        biases = list(map(to_numpy, self.biases))
        biases[-1] *= self.gains[-1]
        for k, mean in enumerate(map(to_numpy, self.means.split(self.hidden))):
            outgoing = weights[k + 1][:, -len(mean) :]
            weights[k], biases[k] = np.vstack((weights[k], -weights[k])), np.hstack((biases[k], -biases[k]))
            weights[k + 1] = np.hstack((weights[k + 1], outgoing))
            biases[k + 1] -= outgoing @ mean
        contexts = weights[0].shape[1]
        return ContextPath(np.zeros(contexts), np.ones(contexts), tuple(weights), tuple(biases))
