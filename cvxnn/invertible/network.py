"""The invertible residual network, and the density that it defines."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from cvxnn._core.arrays import as_count
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn.invertible.activations import ActivationLike, activation_name
from cvxnn.invertible.bijection import MAX_DRAWS, Bijection, as_shape
from cvxnn.invertible.layers import (
    ActNorm,
    ResidualBlock,
    Shape,
    Squeeze,
    as_widths,
    block_weights,
    chain_steps,
)
from cvxnn.invertible.logdet import Estimate
from cvxnn.invertible.saving import FORMAT_VERSION, restore, state_arrays
from cvxnn.invertible.spectral import check_weights
from cvxnn.invertible.steps import Step

MAX_BLOCKS = 1000


class InvertibleResNet(Bijection):
    """Residual blocks with activation normalisation between them, invertible by construction.

    `flow(x)` maps data to features `z`, and `log p(x) = log N(z; 0, I) + log |det ∂z/∂x|`.

    `dim` is the number of features, or (channels, height, width) for a convolutional network. For images,
    `blocks` may list a count for each scale, with a `Squeeze` between scales. `lipschitz` bounds the norm
    of each layer, so a block's constant is `lipschitz ** (len(hidden) + 1)`; `None` gives an ordinary
    ResNet, which has no inverse. `norm="power"` swaps the true bound for power iteration's estimate.

    >>> flow = InvertibleResNet(2, blocks=8, hidden=(64, 64), lipschitz=0.9)
    >>> x = torch.randn(5, 2)
    >>> torch.allclose(flow.inverse(flow(x)), x, atol=1e-5)
    True
    >>> flow.log_prob(x).shape, flow.sample(3).shape
    (torch.Size([5]), torch.Size([3, 2]))
    """

    def __init__(
        self,
        dim: Shape,
        blocks: int | Sequence[int] = 8,
        hidden: int | Sequence[int] = (64,),
        lipschitz: float | None = 0.97,
        activation: ActivationLike = "sine",
        norm: str = "exact",
    ) -> None:
        super().__init__(as_shape(dim))
        scales = tuple(blocks) if isinstance(blocks, Iterable) else (blocks,)
        counts = [as_count(count, "blocks", int(len(scales) == 1), MAX_BLOCKS) for count in scales]
        widths = as_widths(hidden)
        as_count(sum(counts), "The number of blocks", 1, MAX_BLOCKS)
        shapes = [self.shape]
        for _ in counts[1:]:
            shapes.append(Squeeze(shapes[-1]).output_shape)
        self.output_shape = shapes[-1]
        weights = sum(
            count * block_weights(shape, widths) for count, shape in zip(counts, shapes, strict=True)
        )
        check_weights(weights, "Use fewer or narrower blocks.")
        layers: list[Bijection] = []
        for scale, (count, shape) in enumerate(zip(counts, shapes, strict=True)):
            if scale:
                layers.append(Squeeze(shapes[scale - 1]))
            for _ in range(count):
                layers += [ActNorm(shape), ResidualBlock(shape, widths, lipschitz, activation, norm)]
        self.layers = nn.ModuleList([*layers, ActNorm(self.output_shape)])
        self.settings: dict[str, Any] = {
            "dim": list(self.shape),
            "blocks": counts,
            "hidden": list(widths),
            "lipschitz": None if lipschitz is None else float(lipschitz),
            "activation": activation_name(activation),
            "norm": norm,
        }

    def steps(self) -> list[Step]:
        return chain_steps(self.layers)

    @torch.no_grad()
    def initialize(self, x: Tensor) -> None:
        """Set each activation normalisation so that its output is standardised on these samples."""
        for layer in self.layers:
            if isinstance(layer, ActNorm):
                layer.initialize(x)
            x = layer(x)

    def log_prob(
        self,
        x: Tensor,
        *,
        method: str = "auto",
        terms: int | None = None,
        probes: int = 1,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """The log-density of each sample in nats. The options are those of `forward_with_log_det`."""
        return self.estimate_log_prob(x, method=method, terms=terms, probes=probes, generator=generator).value

    def estimate_log_prob(self, x: Tensor, **options: Any) -> Estimate:
        """`log_prob` with its standard error and bias bound, by default from 8 probes."""
        z, volume = self.forward_with_log_det(x, **options)
        squares = z.square().flatten(-len(self.shape)).sum(-1)
        constant = math.prod(self.shape) * math.log(2 * math.pi)
        return replace(volume, value=volume.value - (squares + constant) / 2)

    @torch.no_grad()
    def sample(self, n: int, *, generator: torch.Generator | None = None) -> Tensor:
        """Draw `n` samples, shape (n, *shape). For samples with gradients, pass noise to `inverse`."""
        like = next(self.parameters())
        shape = as_count(n, "n", 0, MAX_DRAWS // math.prod(self.shape)), *self.output_shape
        return self.inverse(torch.randn(shape, generator=generator, dtype=like.dtype, device=like.device))

    def save(self, path: FilePath) -> None:
        """Write the network to one file, atomically."""
        write_archive(path, "flow", FORMAT_VERSION, {"settings": self.settings}, state_arrays(self))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote."""
        with read_archive(path, "flow", FORMAT_VERSION) as (header, arrays):
            return restore(lambda: cls(**header["settings"]), arrays)
