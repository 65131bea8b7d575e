"""A private float64 copy of a user's module, and all the layers and tensors that it holds."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cvxnn._core.errors import InputError

T = TypeVar("T")


def named_parts(value: Any, kind: type[T], name: str = "") -> Iterator[tuple[str, T]]:
    """Whatever is of one kind in nested lists, tuples and dictionaries, with the path to it."""
    if isinstance(value, kind):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            hidden = key in ("_modules", "_parameters", "_buffers")
            yield from named_parts(item, kind, name if hidden else f"{name}.{key}".lstrip("."))


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in nested lists, tuples and dictionaries."""
    return [tensor for _, tensor in named_parts(value, Tensor)]


def named_layers(module: nn.Module) -> dict[str, nn.Module]:
    """As `named_modules`, with the layers in plain lists and dictionaries, which torch does not see."""
    found, seen = [("", module)], {id(module)}
    for path, parent in found:
        for name, layer in named_parts(vars(parent), nn.Module, path):
            if id(layer) not in seen:
                found.append((name, layer))
                seen.add(id(layer))
    return dict(found)


def named_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    """Every tensor that one of `named_layers` holds."""
    layers = named_layers(module).items()
    return [pair for name, layer in layers for pair in named_parts(vars(layer), Tensor, name)]


def double_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU in evaluation mode, whose tensors are float64 and need no gradient."""
    copies: dict[int, Any] = {}  # a deep copy would refuse derived weights, which hold a graph
    for name, tensor in named_tensors(module):
        plain = widened(tensor.detach().cpu()).clone()
        if isinstance(tensor, nn.Parameter):
            if plain.isnan().any():
                raise InputError(f"{name!r} holds NaN, so the module's training has failed. Train it again.")
            plain = nn.Parameter(plain, requires_grad=False)
        copies[id(tensor)] = plain
    duplicate = copy.deepcopy(module, copies)
    for layer in named_layers(duplicate).values():
        layer.eval()
    return duplicate


class InDouble(TorchFunctionMode):
    """Keeps a forward pass in float64, whatever types the module asks for."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.float:
            return args[0].double()
        if function is nn.functional.softplus:
            return self._softplus(*widened(args), **widened(kwargs or {}))
        return widened(self.run(function, widened(args), widened(kwargs or {})))

    def run(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def _softplus(self, input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Any:
        """Past its threshold torch's softplus is linear. At 20 that is exact in float32, and at 40 in
        float64."""
        return self.run(nn.functional.softplus, (input, beta, threshold if threshold < 20 else 40.0), {})


def widened(value: Any) -> Any:
    """The same, with float64 in place of every floating-point tensor or type."""
    if isinstance(value, Tensor):
        return value.double() if value.is_floating_point() else value
    if type(value) in (list, tuple):
        return type(value)(map(widened, value))
    if type(value) is dict:
        return {key: widened(item) for key, item in value.items()}
    kind = value.dtype if isinstance(value, type(torch.FloatTensor)) else value
    return torch.float64 if isinstance(kind, torch.dtype) and kind.is_floating_point else value
