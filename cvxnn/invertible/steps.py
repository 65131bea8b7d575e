"""A network's layers with their weights worked out, as one call uses them many times over.

Between steps, vectors are the columns of a (features, n) matrix, which is several times quicker than
rows when there are few features. Images keep torch's layout, (n, channels, height, width).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from cvxnn.invertible.activations import Activation
from cvxnn.invertible.spectral import apply_transpose, apply_weight

_MOST_PATHS = 2**19  # entries of the matrix that gives a dense Jacobian in one product


def swap_layout(x: Tensor) -> Tensor:
    """From the user's layout to the steps', or back."""
    return x.t().contiguous() if x.ndim == 2 else x


def as_columns(x: Tensor) -> Tensor:
    """A view of shape (entries, n)."""
    return x if x.ndim == 2 else x.flatten(1).t()


def from_columns(columns: Tensor, like: Tensor) -> Tensor:
    """The reverse of `as_columns`, for any number of samples."""
    return columns if like.ndim == 2 else columns.t().reshape(-1, *like.shape[1:])


def lengths(columns: Tensor) -> Tensor:
    """The Euclidean length of each column."""
    return (columns * columns).sum(0).sqrt()


@dataclass
class Affine:
    """`scale * x + shift`, by feature or channel."""

    scale: Tensor
    shift: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)

    def inverse(self, y: Tensor) -> Tensor:
        return (y - self.shift) / self.scale


class Shuffle:
    """Each 2×2 patch of pixels becomes four channels."""

    def forward(self, x: Tensor) -> Tensor:
        n, channels, height, width = x.shape
        # torch hands an empty batch back in its old shape.
        return functional.pixel_unshuffle(x, 2).reshape(n, 4 * channels, height // 2, width // 2)

    def inverse(self, y: Tensor) -> Tensor:
        return functional.pixel_shuffle(y, 2)


@dataclass
class Residual:
    """`x + g(x)`, where the branch `g` alternates weights and activations and has Jacobian `J`.

    The activations' gains are folded into `weights` and `biases`. `slopes` below are the activations'
    derivatives at some `x`: with them, a product with `J` needs no autograd graph and no activation.
    """

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    gains: Sequence[Tensor]
    activation: Activation
    lipschitz: float

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)

    def branch(self, x: Tensor, *, scratch: bool = False) -> Tensor:
        """`g(x)`. With `scratch` it is quicker, and must run outside autograd."""
        activate = self.activation.overwrite if scratch else self.activation.value
        for k, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = apply_weight(weight, activate(x) if k else x, bias)
        return x

    def branch_with_slopes(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        slopes = []
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            x, slope = self.activation.with_slope(apply_weight(weight, x, bias))
            slopes.append(slope)
        return apply_weight(self.weights[-1], x, self.biases[-1]), slopes

    def push(self, slopes: Sequence[Tensor], v: Tensor) -> Tensor:
        """`J v`."""
        for weight, slope in zip(self.weights, slopes, strict=False):
            v = apply_weight(weight, v) * slope
        return apply_weight(self.weights[-1], v)

    def pull(self, slopes: Sequence[Tensor], v: Tensor) -> Tensor:
        """`Jᵀ v`, outside autograd."""
        for weight, slope in zip(self.weights[::-1], slopes[::-1], strict=False):
            v = apply_transpose(weight, v).mul_(slope)
        return apply_transpose(self.weights[0], v)

    @cached_property
    def _paths(self) -> Tensor:
        """The first two layers' Jacobian is linear in the first slopes; this is that map's matrix."""
        return (self.weights[0].t()[:, None, :] * self.weights[1]).flatten(0, 1)

    def jacobian(self, slopes: Sequence[Tensor], x: Tensor) -> Tensor:
        """`Jᵀ` for each sample, shape (entries, entries, n)."""
        size, n = as_columns(x).shape
        if x.ndim == 4:
            basis = torch.eye(size, dtype=x.dtype, device=x.device).view(size, 1, *x.shape[1:])
            images = apply_weight(self.weights[0], basis[:, 0])[:, None]
            for weight, slope in zip(self.weights[1:], slopes, strict=True):
                images = apply_weight(weight, (images * slope).flatten(0, 1)).unflatten(0, (size, n))
            return images.flatten(2).transpose(1, 2)
        if size * self.weights[1].numel() > _MOST_PATHS:
            product = self.weights[0].t()
            for weight, slope in zip(self.weights[1:], slopes, strict=True):
                product = (product * slope.t().contiguous()[:, None]) @ weight.t()
            return product.permute(1, 2, 0)
        product = self._paths.mm(slopes[0]).view(size, len(self.weights[1]), n)
        for weight, slope in zip(self.weights[2:], slopes[1:], strict=True):
            product = product * slope if product.requires_grad else product.mul_(slope)
            product = weight.expand(size, -1, -1).bmm(product)
        return product

    def trace(self, slopes: Sequence[Tensor]) -> Tensor | None:
        """`tr J` for each sample, where it costs less than one product with `J`."""
        first, last = self.weights[0], self.weights[-1]
        if first.ndim == 4 or len(slopes) > 2:
            return None
        if len(slopes) == 1:
            return (first * last.t()).sum(1) @ slopes[0]
        return ((self.weights[1] * first.mm(last).t()).mm(slopes[0]) * slopes[1]).sum(0)


Step: TypeAlias = Affine | Shuffle | Residual
