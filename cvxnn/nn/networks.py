"""Fully and partially input convex networks, as ordinary torch modules."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cvxnn.arrays import as_count
from cvxnn.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.model.convex import default_names
from cvxnn.nn import options
from cvxnn.nn.layers import ContextNetwork, ConvexLayer, K, kinks_on_rows, randomize, to_numpy
from cvxnn.nn.scaling import Scaling, in_users_units

_SAMPLE_ROWS = 256


class ICNN(nn.Module):
    """A network whose outputs are each convex or concave in the inputs `u`, whatever its parameters hold.

        z[k] = relu(A[k] u + W[k-1] z[k-1] + b[k]);  the last layer has no relu

    `W` is a fixed factor times the absolute value of a free parameter, so any optimiser keeps the network
    convex. The start suits standardised data. Shapes: (..., inputs) to (..., outputs).

    Args:
        curvature: "convex" or "concave", for all outputs or one word for each.
        leak: The slope of the activation left of zero, in [0, 1).
        monotone: Input index to "increasing" or "decreasing". It holds for every output.
        generator: A CPU generator for the starting weights; torch's global one by default.

    >>> network = ICNN(2, hidden=(8, 8), monotone={0: "increasing"})
    >>> network(torch.zeros(5, 2)).shape
    torch.Size([5, 1])
    >>> network.freeze()
    ConvexModel(inputs=['x1', 'x2'], outputs={'y': 'convex'}, hidden=(8, 8))
    """

    n_context = 0
    context_network: ContextNetwork | None

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int] = (64, 64),
        outputs: int = 1,
        *,
        curvature: str | Sequence[str] = "convex",
        leak: float = 0.0,
        monotone: Mapping[Any, str] | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.n_inputs = as_count(inputs, "inputs", 1, options.MAX_COLUMNS)
        self.n_outputs = as_count(outputs, "outputs", 1, options.MAX_COLUMNS)
        self.hidden = options.as_widths(hidden, "hidden")
        options.check_size(self.n_inputs, self.hidden, self.n_outputs)
        self.curvature = options.as_curvatures(curvature, self.n_outputs)
        self.leak = options.as_leak(leak)
        directions = options.as_directions(monotone, default_names("x", self.n_inputs))
        self.layers = nn.ModuleList(_signed_layers(directions, self.hidden, self.curvature))
        self.context_network = None
        self._start(generator)

    def _start(self, generator: torch.Generator | None) -> None:
        sample = self._layers[0].bias.new_empty(_SAMPLE_ROWS, self.n_inputs + self.n_context)
        randomize(sample, 1.0, generator)
        inputs, context = sample.split([self.n_inputs, self.n_context], dim=1)
        self.initialize(inputs, context if self.n_context else None, generator)

    @property
    def _layers(self) -> list[ConvexLayer]:
        return list(self.layers)  # type: ignore[arg-type]

    @torch.no_grad()
    def initialize(
        self, inputs: Tensor, context: Tensor | None = None, generator: torch.Generator | None = None
    ) -> None:
        """Draw new weights, with every unit's kink on one of these rows and outputs of mean zero."""
        before = None
        for k, layer in enumerate(self._layers):
            last = k == len(self.hidden)
            randomize(
                layer.raw_input,
                (0.01 if last else K["a1"] if k else K["a0"]) * self.n_inputs**-0.5,
                generator,
            )
            if k:
                randomize(layer.raw_hidden, K["wo"] / K["ogain"] if last else K["w0"] / K["wgain"], generator)
            values = layer(inputs, before, layer.bias.zero_())
            layer.bias.copy_(-values.mean(dim=0) if last else kinks_on_rows(values, generator))
            before = self.activation(values + layer.bias)
        if self.context_network is not None and context is not None:
            self.context_network.initialize(context, generator)

    def activation(self, values: Tensor) -> Tensor:
        return functional.leaky_relu(values, self.leak) if self.leak else values.relu()

    def weights(self) -> tuple[list[Tensor], list[Tensor]]:
        """The effective `A` and `W`, differentiable, as in `ConvexModel.input_weights` and `hidden_weights`."""
        layers = self._layers
        return [layer.input_weight() for layer in layers], [layer.hidden_weight() for layer in layers[1:]]

    @property
    def tuning_sizes(self) -> list[int]:
        """The lengths of each layer's scales, gates and biases, in the order of the tuning."""
        widths = zip((0, *self.hidden), (*self.hidden, self.n_outputs), strict=True)
        return [size for before, units in widths for size in (self.n_inputs, before, units)]

    def tuning(self, context: Tensor | None = None) -> Tensor:
        """The differentiable form of `ConvexModel.tuning`: (..., contexts) to (..., tuning size), or one
        vector for a network without a context."""
        self._check(context, "context", self.n_context)
        sizes, layers = self.tuning_sizes, self._layers
        parts = [
            (layer.bias.new_ones(sum(sizes[3 * k : 3 * k + 2])), layer.bias) for k, layer in enumerate(layers)
        ]
        base = torch.cat([part for pair in parts for part in pair])
        if self.context_network is None or context is None:
            return base
        pieces = self.context_network(context.reshape(-1, self.n_context), base).split(sizes, dim=1)
        floored = [piece if i % 3 == 2 else piece.relu() for i, piece in enumerate(pieces)]
        return torch.cat(floored, dim=1).reshape(*context.shape[:-1], len(base))

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> Tensor:
        self._check(inputs, "inputs", self.n_inputs)
        self._check(context, "context", self.n_context)
        if inputs.ndim == 2 and (context is None or context.shape[:-1] == inputs.shape[:-1]):
            return self._on_rows(inputs, context)
        if context is not None:
            shape = torch.broadcast_tensors(inputs[..., 0], context[..., 0])[0].shape
            inputs, context = (
                inputs.expand(*shape, -1),
                context.expand(*shape, -1).reshape(-1, self.n_context),
            )
        outputs = self._on_rows(inputs.reshape(-1, self.n_inputs), context)
        return outputs.reshape(*inputs.shape[:-1], self.n_outputs)

    def _on_rows(self, inputs: Tensor, context: Tensor | None) -> Tensor:
        first, *rest = self._layers
        if context is None:
            values = first(inputs, None, first.bias)
            for layer in rest:
                values = layer(inputs, self.activation(values), layer.bias)
            return values
        sizes, layers = self.tuning_sizes, self._layers
        parts = [
            (layer.bias.new_ones(sum(sizes[3 * k : 3 * k + 2])), layer.bias) for k, layer in enumerate(layers)
        ]
        base = torch.cat([part for pair in parts for part in pair])
        pieces = self.context_network(context, base).split(sizes, dim=1)
        values = first(inputs * pieces[0].relu(), None, pieces[2])
        for k, layer in enumerate(rest, 1):
            scale, gate, bias = pieces[3 * k : 3 * k + 3]
            values = layer(inputs * scale.relu(), self.activation(values) * gate.relu(), bias)
        return values

    def _check(self, rows: Tensor | None, label: str, columns: int) -> None:
        shape = None if rows is None else tuple(rows.shape)
        if (shape and shape[-1:]) != ((columns,) if columns else None):
            wanted = f"{label} of shape (..., {columns})" if columns else f"no {label}"
            raise InputError(f"This network takes {wanted}; got {shape}.")

    def freeze(
        self,
        *,
        input_names: Sequence[str] | None = None,
        context_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        input_scaling: Scaling | None = None,
        context_scaling: Scaling | None = None,
        output_scaling: Scaling | None = None,
        link: str = "identity",
    ) -> ConvexModel:
        """A float64 copy to solve and save. If the network was trained on standardised columns, give their
        scalings, and the copy works in the original units."""
        exact = copy.deepcopy(self).cpu().double()
        A, W = exact.weights()
        model = ConvexModel(
            tuple(map(to_numpy, A)),
            tuple(map(to_numpy, W)),
            tuple(to_numpy(layer.bias) for layer in exact._layers),
            curvature=self.curvature,
            input_center=np.zeros(self.n_inputs),
            input_names=options.as_names(input_names, "input_names", default_names("x", self.n_inputs)),
            context_names=options.as_names(
                context_names, "context_names", default_names("c", self.n_context)
            ),
            output_names=options.as_names(output_names, "output_names", default_names("y", self.n_outputs)),
            context_path=None if self.context_network is None else self.context_network.freeze(),
            leak=self.leak,
            link=link,
        )
        return in_users_units(model, input_scaling, context_scaling, output_scaling)

    def extra_repr(self) -> str:
        return f"inputs={self.n_inputs}, hidden={self.hidden}, curvature={self.curvature}, leak={self.leak}"


class PICNN(ICNN):
    """An `ICNN` that is tuned by a context `c`: convex in `u` for every `c`, and free in `c`.

        z[k] = relu(A[k] (scale[k] ∘ u) + W[k-1] (gate[k] ∘ z[k-1]) + bias[k])

    A ReLU network of widths `context_hidden` gives the biases and the non-negative scales and gates.
    The leading dimensions of inputs and context broadcast.

    >>> PICNN(2, contexts=3)(torch.zeros(5, 2), torch.zeros(3)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        inputs: int,
        contexts: int,
        hidden: Sequence[int] = (64, 64),
        outputs: int = 1,
        *,
        context_hidden: Sequence[int] = (32, 32),
        curvature: str | Sequence[str] = "convex",
        leak: float = 0.0,
        monotone: Mapping[Any, str] | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(
            inputs, hidden, outputs, curvature=curvature, leak=leak, monotone=monotone, generator=generator
        )
        self.n_context = as_count(contexts, "contexts", 1, options.MAX_COLUMNS)
        widths = options.as_widths(context_hidden, "context_hidden")
        options.check_size(self.n_inputs, self.hidden, self.n_outputs, self.n_context, widths)
        self.context_network = ContextNetwork(self.n_context, widths, sum(self.tuning_sizes))
        self._start(generator)


def _signed_layers(
    directions: Sequence[int], hidden: Sequence[int], curvature: Sequence[str]
) -> list[ConvexLayer]:
    """Layers whose signs give each output its curvature and each input its direction.

    A concave output rises where its hidden units fall. So when monotone outputs differ in curvature, the
    hidden units are split into two sides that do not mix, one for each curvature.
    """
    dtype = torch.get_default_dtype()
    direction = torch.tensor(directions, dtype=dtype)
    signs = torch.tensor([1 if word == "convex" else -1 for word in curvature], dtype=dtype)
    split = any(directions) and len(set(curvature)) > 1
    if split and min(hidden, default=2) < 2:
        raise InputError("Monotone outputs of both curvatures need at least 2 units in every hidden layer.")
    sides = [
        signs[0] * (1 - 2 * (torch.arange(units) % 2 if split else torch.zeros(units))) for units in hidden
    ]
    layers = []
    for k, side in enumerate([*sides, signs]):
        last = k == len(hidden)
        factors = None
        if k:
            # Non-negative weights add up instead of cancelling, so their steps shrink with the width.
            factors = torch.full((len(side), hidden[k - 1]), K["ogain" if last else "wgain"] / hidden[k - 1])
            if split:
                factors *= 2 * (side[:, None] == sides[k - 1])
            if last:
                factors *= signs[:, None]
        layers.append(ConvexLayer(torch.outer(side.abs() if last else side, direction), factors))
    return layers
