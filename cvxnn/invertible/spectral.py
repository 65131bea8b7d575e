"""Linear layers whose operator norm is at most `lipschitz` whenever they are called."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from cvxnn._core.arrays import as_choice, as_count
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn.nn.options import MAX_WIDTH

MAX_WEIGHTS = 2**28
_CHUNK_ENTRIES = 2**22  # of a kernel's spectrum at a time

# The last weights that were measured, with their bounds and the bounds' gradients. Copies start afresh.
_MEASURED: WeakKeyDictionary[nn.Module, tuple[Tensor, Tensor, Tensor]] = WeakKeyDictionary()


def check_weights(count: int, remedy: str) -> None:
    """Refuse a module that is too large, before it is built."""
    if count > MAX_WEIGHTS:
        raise InputError(f"This would take {count:,} weights; the limit is {MAX_WEIGHTS:,}. {remedy}")


class SpectralLayer(nn.Module):
    """What the dense and the convolutional layer share: `weight = raw_weight · min(1, lipschitz / σ)`.

    With `norm="exact"`, σ is a true upper bound on the norm of `raw_weight`. With `norm="power"` it is
    an estimate from below, which takes one power iteration whenever `raw_weight` has changed.
    `lipschitz=None` leaves the weight unconstrained.
    """

    vector: Tensor
    iterated: Tensor

    def __init__(self, shape: Sequence[int], size: Sequence[int], lipschitz: float | None, norm: str) -> None:
        super().__init__()
        if lipschitz is not None and not (isinstance(lipschitz, Real) and 0 < lipschitz < 1):
            raise InputError(f"lipschitz must lie strictly between 0 and 1, such as 0.9; got {lipschitz!r}.")
        self.lipschitz = None if lipschitz is None else float(lipschitz)
        self.norm = as_choice(norm, "norm", ("exact", "power"))
        self.size = tuple(size)
        shape = [as_count(width, "A layer's width", 1, MAX_WIDTH) for width in shape]
        check_weights(math.prod(shape), "Use fewer channels or a smaller kernel.")
        self.raw_weight = nn.Parameter(nn.init.orthogonal_(torch.empty(shape), self.lipschitz or 1))
        self.bias = nn.Parameter(torch.zeros(shape[0]))
        if self.norm == "power":
            self.register_buffer("vector", torch.randn(1, shape[1], *size))
            self.register_buffer("iterated", torch.zeros(shape))

    @property
    def weight(self) -> Tensor:
        """The weight that the layer applies."""
        return normalized_weights([self])[0][0]

    @property
    def certified(self) -> bool:
        """Whether the norm is proven to be at most `lipschitz`."""
        return self.lipschitz is not None and self.norm == "exact"

    def extra_repr(self) -> str:
        return f"weight={tuple(self.raw_weight.shape)}, lipschitz={self.lipschitz}, norm={self.norm!r}"


class SpectralLinear(SpectralLayer):
    """`x Wᵀ + b` with `‖W‖₂ ≤ lipschitz`, from (..., in_features) to (..., out_features).

    >>> layer = SpectralLinear(3, 5, lipschitz=0.5)
    >>> bool(torch.linalg.matrix_norm(layer.weight, 2) <= 0.5)
    True
    """

    def __init__(
        self, in_features: int, out_features: int, lipschitz: float | None = 0.9, norm: str = "exact"
    ) -> None:
        super().__init__((out_features, in_features), (), lipschitz, norm)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class SpectralConv2d(SpectralLayer):
    """A zero-padded convolution whose norm on images up to `size` (height, width) is at most `lipschitz`.

    Maps (n, in_channels, height, width) to (n, out_channels, height, width).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        size: tuple[int, int],
        lipschitz: float | None = 0.9,
        norm: str = "exact",
    ) -> None:
        if as_count(kernel_size, "kernel_size", 1, 31) % 2 == 0:
            raise InputError(f"kernel_size must be odd, so that images keep their size; got {kernel_size}.")
        if not isinstance(size, Sequence) or len(size) != 2:
            raise InputError(f"size must be the images' (height, width); got {size!r}.")
        sides = [as_count(side, "An image's side", 1, 1024) for side in size]
        super().__init__((out_channels, in_channels, kernel_size, kernel_size), sides, lipschitz, norm)

    def forward(self, x: Tensor) -> Tensor:
        if any(side > most for side, most in zip(x.shape[-2:], self.size, strict=True)):
            raise InputError(
                f"This layer's bound holds for images up to {self.size}; got {tuple(x.shape[-2:])}. "
                "Build it with a larger size."
            )
        return apply_weight(self.weight, x, self.bias)


def apply_weight(weight: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """A matrix times columns (features, n), or a kernel over images (n, channels, height, width)."""
    if weight.ndim == 4:
        return functional.conv2d(x, weight, bias, padding=weight.shape[-1] // 2)
    return weight.mm(x) if bias is None else torch.addmm(bias, weight, x)


def apply_transpose(weight: Tensor, x: Tensor) -> Tensor:
    """The adjoint of `apply_weight`."""
    if weight.ndim == 4:
        return functional.conv_transpose2d(x, weight, padding=weight.shape[-1] // 2)
    return weight.t().mm(x)


def normalized_weights(layers: Sequence[SpectralLayer]) -> tuple[Tensor, Tensor]:
    """The stacked weights of layers that were built alike, and the bound on each one's norm."""
    first = layers[0]
    raw = torch.stack([layer.raw_weight for layer in layers])
    if first.lipschitz is None:
        return raw, torch.full((len(layers),), math.inf)
    if first.norm == "power":
        norms = torch.stack([_power_estimate(layer) for layer in layers])
    else:
        norms = _bound(first, raw)
    factors = first.lipschitz / norms.clamp(min=first.lipschitz)
    return raw * factors.view(-1, *[1] * (raw.ndim - 1)), norms.detach().clamp(max=first.lipschitz)


def _bound(owner: SpectralLayer, raw: Tensor) -> Tensor:
    values = raw.detach()
    known = _MEASURED.get(owner)
    # Contents are compared because torch's version counters miss writes through `.data`.
    if not (
        known and (known[0].dtype, known[0].device) == (raw.dtype, raw.device) and known[0].equal(values)
    ):
        norms, gradients = operator_norms(values.cpu().double(), owner.size)
        norms *= 1 + 3 * torch.finfo(raw.dtype).eps + 1e-14  # the rounding of the weight, and of the norm
        _MEASURED[owner] = known = values, norms.to(raw), gradients.to(raw)
    # Autograd refuses tensors that were cached under `inference_mode`, but takes their clones.
    return _Norms.apply(raw, known[1], known[2].clone())


class _Norms(torch.autograd.Function):
    """Joins measured norms to their weights, with the gradients that were measured beside them."""

    generate_vmap_rule = True

    @staticmethod
    def forward(raw: Tensor, norms: Tensor, gradients: Tensor) -> Tensor:
        return norms.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], inputs[2])
        ctx.save_for_forward(inputs[0], inputs[2])

    @staticmethod
    def jvp(ctx: Any, change: Tensor, *_: Any) -> Tensor:
        return (change * _Last.apply(*ctx.saved_tensors)).flatten(1).sum(1)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None]:
        raw, gradients = ctx.saved_tensors
        gradients = _Last.apply(raw, gradients) if torch.is_grad_enabled() else gradients
        return incoming.view(-1, *[1] * (raw.ndim - 1)) * gradients, None, None


class _Last(torch.autograd.Function):
    """A norm's gradient. Its own derivative is unbounded where singular values tie, as they often do."""

    generate_vmap_rule = True

    @staticmethod
    def forward(raw: Tensor, gradients: Tensor) -> Tensor:
        return gradients.clone()

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *grad_inputs: Any) -> Any:
        raise InputError(
            "A layer's norm has no second derivative in its weights. Use first-order or Gauss-Newton "
            "methods on raw_weight; derivatives in the inputs can have any order."
        )

    jvp = backward


def operator_norms(weights: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Upper bounds on the norms of stacked matrices or kernels, and the bounds' gradients.

    A matrix gets its largest singular value. A zero-padded convolution is a submatrix of the circular
    one on a grid that is wider by the padding, whose norm is the largest over the kernel's frequencies.
    """
    if not weights.square().sum().isfinite():
        raise NoSolutionError("The network's weights are not finite. Train again with a lower learning rate.")
    if weights.ndim == 3 or weights.shape[-1] == 1:
        norms, outer = _top_singular(weights.flatten(2))
        return norms, outer.reshape(weights.shape)
    width = weights.shape[-1]
    rows, columns = (max(side + width // 2, width) for side in size)
    taps = torch.arange(width, dtype=weights.dtype)
    down = torch.fft.fftfreq(rows, dtype=weights.dtype)[:, None] * taps
    across = torch.fft.rfftfreq(columns, dtype=weights.dtype)[:, None] * taps
    kernels = weights.to(weights.dtype.to_complex())

    def waves(frequencies: Tensor) -> Tensor:
        phases = down[frequencies // len(across), :, None] + across[frequencies % len(across), None, :]
        return torch.exp(-2j * math.pi * phases)

    length = max(1, _CHUNK_ENTRIES // max(weights.shape[:3].numel(), width**2))
    squares = weights.new_empty(len(weights), len(down) * len(across))
    for part in torch.arange(squares.shape[1]).split(length):
        spectra = torch.einsum("boiyx,fyx->bfoi", kernels, waves(part))
        squares[:, part] = torch.linalg.eigvalsh(_gram(spectra))[..., -1]
    peaks = waves(squares.argmax(1))
    norms, outer = _top_singular(torch.einsum("boiyx,byx->boi", kernels, peaks))
    return norms, (outer.conj()[..., None, None] * peaks[:, None, None]).real


def _gram(matrices: Tensor) -> Tensor:
    return matrices.mH @ matrices if matrices.shape[-1] <= matrices.shape[-2] else matrices @ matrices.mH


def _top_singular(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The largest singular value of each matrix, and the outer product of its singular vectors."""
    squares, vectors = torch.linalg.eigh(_gram(matrices))
    norms, top = squares[:, -1].clamp(min=1e-60).sqrt(), vectors[:, :, -1:]
    tall = matrices.shape[-1] <= matrices.shape[-2]
    outer = (matrices @ top) * top.mH if tall else top * (top.mH @ matrices)
    return norms, outer / norms[:, None, None]


def _power_estimate(layer: SpectralLayer) -> Tensor:
    raw = layer.raw_weight

    def operand() -> Tensor:
        return (layer.vector if layer.size else layer.vector.t()).clone()

    if not layer.iterated.equal(raw):
        with torch.no_grad():
            image = apply_transpose(raw, apply_weight(raw, operand()))
            if image.norm() > 0:
                layer.vector.copy_((image / image.norm()).reshape(layer.vector.shape))
            layer.iterated.copy_(raw)
    return apply_weight(raw, operand()).norm()
