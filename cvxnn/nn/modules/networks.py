"""Fully and partially input convex networks, as ordinary torch modules."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cvxnn._core.arrays import as_count
from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.model.convex import default_names
from cvxnn.model.rules import as_leak
from cvxnn.model.trainable import to_numpy
from cvxnn.nn import options
from cvxnn.nn.modules.layers import (
    HIDDEN_GAIN,
    ContextNetwork,
    ConvexLayer,
    kinks_on_data,
    randomize,
    signed_layers,
)
from cvxnn.nn.modules.scaling import Scaling, in_users_units

CONTEXT_HIDDEN = (32, 32)
_SAMPLE_ROWS = 256


class ICNN(nn.Module):
    """A network whose outputs are each convex or concave in the inputs `u`, whatever its parameters hold.

        z[k] = relu(A[k] u + W[k-1] z[k-1] + b[k]);  the last layer has no relu

    `W` is a fixed factor times the absolute value of a free parameter, so any optimiser keeps the network
    convex. The start suits standardised data. Shapes: (..., inputs) to (..., outputs).

    Args:
        curvature: "convex" or "concave", for all outputs or one word for each. "free" lifts the
            constraint, which gives an ordinary ReLU network of the same layout.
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
        monotone: Mapping[int, str] | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        options.check_size(inputs, hidden, outputs)
        self.n_inputs, self.hidden, self.n_outputs = int(inputs), tuple(map(int, hidden)), int(outputs)
        self.curvature = options.as_curvatures(curvature, self.n_outputs)
        self.leak = as_leak(leak)
        directions = options.as_directions(monotone, default_names("x", self.n_inputs))
        self.layers = nn.ModuleList(signed_layers(directions, self.hidden, self.curvature))
        self.context_network = None
        widths = pairwise((0, *self.hidden, self.n_outputs))
        self._tuning_sizes = [size for pair in widths for size in (self.n_inputs, *pair)]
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
        """Draw new weights that suit a sample of rows: every kink lies among them, and outputs average 0."""
        self._check(inputs, context)
        columns, before = inputs.reshape(-1, self.n_inputs).T, None
        for k, layer in enumerate(self._layers):
            last = k == len(self.hidden)
            randomize(layer.raw_input, (0.01 if last else 1.0) * self.n_inputs**-0.5, generator)
            if k:
                spread = (0.1 if last else 1.0) / HIDDEN_GAIN
                randomize(layer.raw_hidden, spread / 4 if layer.free else spread, generator)
            values = layer(columns, before, layer.bias.zero_()[:, None])
            # Units that are active on under half the rows overlap less, and so train faster. Monotone units
            # all face one way, so they need the lower half too.
            lowest = 0.5 if layer.input_signs is None else 0.0
            layer.bias.copy_(-values.mean(dim=1) if last else kinks_on_data(values, lowest, generator))
            before = self.activation(values + layer.bias[:, None])
        if self.context_network is not None and context is not None:
            self.context_network.initialize(context.reshape(-1, self.n_context).T, generator)

    def activation(self, values: Tensor) -> Tensor:
        return functional.leaky_relu(values, self.leak) if self.leak else values.relu()

    def weights(self) -> tuple[list[Tensor], list[Tensor]]:
        """The differentiable forms of `ConvexModel.input_weights` and `hidden_weights`: `A` and `W`."""
        layers = self._layers
        return [layer.input_weight() for layer in layers], [layer.hidden_weight() for layer in layers[1:]]

    def tuning(self, context: Tensor | None = None) -> Tensor:
        """The differentiable form of `ConvexModel.tuning`: (..., contexts) to (..., tuning size), or one
        vector for a network without a context."""
        _check_shape(context, "context", self.n_context)
        if context is None:
            return self._base_tuning()
        tuning = torch.cat(self._tuning_parts(context.reshape(-1, self.n_context)))
        return tuning.T.reshape(*context.shape[:-1], len(tuning))

    def _base_tuning(self) -> Tensor:
        parts = []
        for before, layer in zip((0, *self.hidden), self._layers, strict=True):
            parts += [layer.bias.new_ones(self.n_inputs + before), layer.bias]
        return torch.cat(parts)

    def _tuning_parts(self, context: Tensor) -> list[Tensor]:
        """The scales, gates and biases of each layer in turn, with one column for each row of context."""
        assert self.context_network is not None
        parts = self.context_network(context.T, self._base_tuning()).split(self._tuning_sizes)
        return [part if i % 3 == 2 or not len(part) else part.relu() for i, part in enumerate(parts)]

    def forward(self, inputs: Tensor, context: Tensor | None = None) -> Tensor:
        self._check(inputs, context)
        if inputs.ndim == 2 and (context is None or context.shape[:-1] == inputs.shape[:-1]):
            return self._on_rows(inputs, context)
        if context is not None:
            shape = torch.broadcast_tensors(inputs[..., 0], context[..., 0])[0].shape
            inputs = inputs.expand(*shape, -1)
            context = context.expand(*shape, -1).reshape(-1, self.n_context)
        outputs = self._on_rows(inputs.reshape(-1, self.n_inputs), context)
        return outputs.reshape(*inputs.shape[:-1], self.n_outputs)

    def _on_rows(self, inputs: Tensor, context: Tensor | None) -> Tensor:
        parts = None if context is None else self._tuning_parts(context)
        values = columns = inputs.T.contiguous()
        for k, layer in enumerate(self._layers):
            before = self.activation(values) if k else None
            if parts is None:
                values = layer(columns, before, layer.bias[:, None])
            else:
                scale, gate, bias = parts[3 * k : 3 * k + 3]
                values = layer(columns * scale, None if before is None else before * gate, bias)
        return values.T.contiguous()

    def _check(self, inputs: Tensor, context: Tensor | None) -> None:
        _check_shape(inputs, "inputs", self.n_inputs)
        _check_shape(context, "context", self.n_context)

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
        A, W = self.weights()
        model = ConvexModel(
            tuple(map(to_numpy, A)),
            tuple(map(to_numpy, W)),
            tuple(to_numpy(layer.bias) for layer in self._layers),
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
        scalings = input_scaling, context_scaling, output_scaling
        return model if scalings == (None, None, None) else in_users_units(model, *scalings)

    def extra_repr(self) -> str:
        return f"inputs={self.n_inputs}, hidden={self.hidden}, curvature={self.curvature}, leak={self.leak}"


class PICNN(ICNN):
    """An `ICNN` that is tuned by a context `c`: convex in `u` for every `c`, and free in `c`.

        z[k] = relu(A[k] (scale[k] ∘ u) + W[k-1] (gate[k] ∘ z[k-1]) + bias[k])

    A free network of widths `context_hidden` gives the biases and the non-negative scales and gates.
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
        context_hidden: Sequence[int] = CONTEXT_HIDDEN,
        curvature: str | Sequence[str] = "convex",
        leak: float = 0.0,
        monotone: Mapping[int, str] | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        as_count(contexts, "contexts", 1, options.MAX_COLUMNS)
        options.check_size(inputs, hidden, outputs, contexts, context_hidden)
        super().__init__(
            inputs, hidden, outputs, curvature=curvature, leak=leak, monotone=monotone, generator=generator
        )
        self.n_context = int(contexts)
        self.context_network = ContextNetwork(self.n_context, tuple(context_hidden), sum(self._tuning_sizes))
        self._start(generator)


def _check_shape(rows: Tensor | None, label: str, columns: int) -> None:
    shape = None if rows is None else tuple(rows.shape)
    if (shape and shape[-1:]) != ((columns,) if columns else None):
        wanted = f"{label} of shape (..., {columns})" if columns else f"no {label}"
        raise InputError(f"This network takes {wanted}; got {shape}.")
