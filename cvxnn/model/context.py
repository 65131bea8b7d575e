"""The unconstrained path through which a context sets a convex network's biases and factors."""

from dataclasses import dataclass

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError


@dataclass(frozen=True, eq=False)
class ContextPath:
    """A ReLU network from a context `c` to the change in the convex network's tuning.

        h = s = (c − center) / spread
        h = relu(weights[k] h + biases[k])           for every layer but the last
        change = weights[-1] [s, h] + biases[-1]     ([s] alone when there is one layer)

    `ConvexModel` says how the entries of `change` are laid out and used.
    """

    center: Array
    spread: Array
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __post_init__(self) -> None:
        count = self.center.size
        widths = [count, *(bias.size for bias in self.biases[:-1])]
        if len(widths) > 1:
            widths[-1] += count
        arrays = (self.center, self.spread, *self.weights, *self.biases)
        shapes: list[tuple[int, ...]] = [(count,), (count,)]
        shapes += [(bias.size, width) for bias, width in zip(self.biases, widths, strict=True)]
        shapes += [(bias.size,) for bias in self.biases]
        if [array.shape for array in arrays] != shapes:
            raise InputError("The layers of the context path do not fit together.")
        if not all((abs(array) < np.inf).all() for array in arrays) or not (self.spread > 0).all():
            raise InputError("The context path needs finite weights and positive spreads.")

    def __call__(self, context: Array) -> Array:
        """Shape (..., contexts) to (..., tuning size). Exact when the arrays hold fractions."""
        features = scaled = (context - self.center) / self.spread
        if len(self.weights) > 1:
            for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
                features = np.maximum(features.dot(weight.T) + bias, 0)
            features = np.concatenate((scaled, features), axis=-1)
        return features.dot(self.weights[-1].T) + self.biases[-1]
