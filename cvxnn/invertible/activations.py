"""The activations that are known to be 1-Lipschitz, each with its slope in closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

from cvxnn._core.arrays import list_names
from cvxnn._core.errors import InputError
from cvxnn.invertible.sine import sin_and_cos, sin_in_place

ActivationLike: TypeAlias = str | nn.Module | type[nn.Module]


@dataclass(frozen=True)
class Activation:
    """The 1-Lipschitz function `scale * value(p)`. The scale is folded into the next layer's weight."""

    value: Callable[[Tensor], Tensor]
    overwrite: Callable[[Tensor], Tensor]  # `value` outside autograd; may reuse its argument's memory
    with_slope: Callable[[Tensor], tuple[Tensor, Tensor]]
    curvature: float  # the largest second derivative
    scale: float = 1.0


def readable(x: Tensor) -> bool:
    """Whether a compiled kernel can read this tensor: on the CPU, and outside `torch.func` transforms."""
    return x.is_cpu and not torch._C._are_functorch_transforms_active()


def _compiled(p: Tensor) -> bool:
    return readable(p) and p.dtype == torch.float32 and p.is_contiguous()


def _sin_in_place(p: Tensor) -> Tensor:
    if not _compiled(p):
        return p.sin_()
    sin_in_place(p.numpy().ravel())
    return p


def _sin_and_cos(p: Tensor) -> tuple[Tensor, Tensor]:
    if not _compiled(p):
        return p.sin(), p.cos()
    sines, cosines = torch.empty_like(p), torch.empty_like(p)
    sin_and_cos(p.detach().numpy().ravel(), sines.numpy().ravel(), cosines.numpy().ravel())
    return sines, cosines


class _SinAndCos(torch.autograd.Function):
    """Each output is the other's derivative, so the backward pass evaluates neither again."""

    @staticmethod
    def forward(ctx: Any, p: Tensor) -> tuple[Tensor, Tensor]:
        pair = _sin_and_cos(p)
        ctx.save_for_backward(*pair)
        return pair

    @staticmethod
    def backward(ctx: Any, by_sine: Tensor, by_cosine: Tensor) -> Tensor:
        sines, cosines = ctx.saved_tensors
        return (cosines * by_sine).addcmul_(sines, by_cosine, value=-1)


def _sine(p: Tensor) -> tuple[Tensor, Tensor]:
    return _SinAndCos.apply(p) if p.requires_grad and readable(p) else _sin_and_cos(p)


def _swish(p: Tensor) -> tuple[Tensor, Tensor]:
    gate = p.sigmoid()
    value = p * gate
    return value, (gate + value).addcmul_(gate, value, value=-1)


def _elu(p: Tensor) -> tuple[Tensor, Tensor]:
    value = functional.elu(p)
    return value, value.clamp(max=0) + 1


def _tanh(p: Tensor) -> tuple[Tensor, Tensor]:
    value = p.tanh()
    return value, 1 - value * value


def _softplus(p: Tensor) -> Tensor:
    return functional.softplus(p, threshold=40)  # torch's default of 20 leaves a jump of 2e-9


ACTIVATIONS = {
    "sine": Activation(torch.sin, _sin_in_place, _sine, 1.0),
    "lipswish": Activation(functional.silu, lambda p: functional.silu(p, inplace=True), _swish, 0.5, 1 / 1.1),
    "elu": Activation(functional.elu, functional.elu_, _elu, 1.0),
    "tanh": Activation(torch.tanh, torch.tanh_, _tanh, 0.77),
    "softplus": Activation(_softplus, _softplus, lambda p: (_softplus(p), p.sigmoid()), 0.25),
    "relu": Activation(torch.relu, torch.relu_, lambda p: (p.relu(), (p > 0).to(p.dtype)), math.inf),
}
_STEEPEST = {"silu": 1.1, "swish": 1.1, "gelu": 1.13, "mish": 1.09, "selu": 1.76, "hardswish": 1.5}


def activation_name(activation: ActivationLike) -> str:
    """The key in `ACTIVATIONS` for a name or a torch module. Anything else is refused."""
    kind = activation if isinstance(activation, type) else type(activation)
    name = activation.lower() if isinstance(activation, str) else ""
    if kind.__module__ == nn.ReLU.__module__:
        usual = getattr(activation, "alpha", 1) == getattr(activation, "beta", 1) == 1
        name = kind.__name__.lower() if usual else ""
    if name in ACTIVATIONS:
        return name
    fault = "is not known to be 1-Lipschitz"
    if name in _STEEPEST:
        fault = f"is not 1-Lipschitz (its slope reaches {_STEEPEST[name]})"
    raise InputError(
        f"The activation {activation!r} {fault}, so the network might have no inverse. "
        f"Choose from {list_names(list(ACTIVATIONS))}."
    )
