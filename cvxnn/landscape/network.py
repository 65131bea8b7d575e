"""The one-hidden-layer ReLU network, and its conversions."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_array, as_matrix
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn._core.result import Result, Verifiable

if TYPE_CHECKING:
    import torch
    from sklearn.neural_network import MLPRegressor

NetworkLike: TypeAlias = "ReluNetwork | torch.nn.Module | MLPRegressor | Mapping[str, Any] | Sequence[Any]"

_FIELDS = ("weights", "biases", "output_weights", "output_bias")
_ACCEPTED = (
    "Give a ReluNetwork, a torch Sequential(Linear, ReLU, Linear), a fitted MLPRegressor, "
    "or (weights, biases, output_weights, output_bias), with None for a bias that the network lacks."
)


@dataclass(frozen=True, eq=False)
class ReluNetwork:
    """f(x) = output_weights · relu(weights x + biases) + output_bias.

    Attributes:
        weights: Shape (neurons, inputs), as torch lays them out.
        biases: Shape (neurons,), or None for a network without hidden biases.
        output_weights: Shape (neurons,).
        output_bias: A number, or None for a network without one.

    >>> ReluNetwork([[2.0]], [-2.0], [1.0]).loss([0, 1, 2], [-1, 2, 2])
    5.0
    """

    weights: Array
    biases: Array | None
    output_weights: Array
    output_bias: float | None = None

    def __post_init__(self) -> None:
        weights = np.array(as_matrix(self.weights, "weights"))
        if not weights.size:
            raise InputError(f"weights has shape {weights.shape}. Give at least one neuron and one input.")
        object.__setattr__(self, "weights", weights)
        for name, count in zip(_FIELDS[1:], (len(weights), len(weights), 1), strict=True):
            if getattr(self, name) is None and name != "output_weights":
                continue
            values = as_array(getattr(self, name), name)
            if values.size != count:
                raise InputError(
                    f"{name} has shape {values.shape}, but needs {count} value(s): weights has shape "
                    f"{weights.shape}, read as (neurons, inputs), and the network must have one output."
                )
            object.__setattr__(self, name, values.item() if name == "output_bias" else values.flatten())

    @property
    def neurons(self) -> int:
        """The width of the hidden layer."""
        return len(self.weights)

    @property
    def hidden(self) -> Array:
        """One row a neuron: its weights, then its bias if there is one."""
        return self.weights if self.biases is None else np.column_stack([self.weights, self.biases])

    @property
    def parameters(self) -> Array:
        """Every parameter in one vector, in the order of the torch module's `parameters()`."""
        parts = (getattr(self, name) for name in _FIELDS)
        return np.concatenate([np.ravel(part) for part in parts if part is not None])

    def with_parameters(self, parameters: Array) -> ReluNetwork:
        """The network of this shape whose `parameters` are the given ones."""
        parts = {name: getattr(self, name) for name in _FIELDS if getattr(self, name) is not None}
        if np.shape(parameters) != self.parameters.shape:
            raise InputError(
                f"The network has {self.parameters.size} parameters; got shape {np.shape(parameters)}."
            )
        pieces = np.split(parameters, np.cumsum([np.size(part) for part in parts.values()])[:-1])
        pieces[0] = pieces[0].reshape(self.weights.shape)
        return replace(self, **dict[str, Any](zip(parts, pieces, strict=True)))

    def preactivations(self, X: ArrayLike) -> Array:
        """What enters each ReLU, shape (n, neurons)."""
        rows = as_matrix(X, "X")
        if rows.shape[1] != self.weights.shape[1]:
            raise InputError(
                f"X has {rows.shape[1]} column(s), but the network takes {self.weights.shape[1]} input(s). "
                "Give one row a sample, with the columns that it was trained on."
            )
        return rows @ self.weights.T + (0.0 if self.biases is None else self.biases)

    def predict(self, X: ArrayLike) -> Array:
        """The outputs, shape (n,)."""
        return np.maximum(self.preactivations(X), 0.0) @ self.output_weights + (self.output_bias or 0.0)

    def loss(self, X: ArrayLike, y: ArrayLike) -> float:
        """The sum of squared errors."""
        predicted = self.predict(X)
        return float(np.sum((predicted - as_targets(y, len(predicted))) ** 2))

    def to_torch(self) -> torch.nn.Sequential:
        """The same function as a float64 `Sequential(Linear, ReLU, Linear)`."""
        import torch

        neurons, inputs = self.weights.shape
        with torch.random.fork_rng(devices=[]):
            module = torch.nn.Sequential(
                torch.nn.Linear(inputs, neurons, self.biases is not None, dtype=torch.float64),
                torch.nn.ReLU(),
                torch.nn.Linear(neurons, 1, self.output_bias is not None, dtype=torch.float64),
            )
        torch.nn.utils.vector_to_parameters(torch.from_numpy(self.parameters), module.parameters())
        return module

    def to_dict(self) -> dict[str, Any]:
        """The four attributes as plain Python values, which `as_network` takes back."""
        return {name: np.asarray(getattr(self, name)).tolist() for name in _FIELDS}


@dataclass(frozen=True, eq=False)
class NetworkResult(Result):
    """A `Result` whose point is a network: `x` is `network.parameters`.

    Attributes:
        claim: What `cvxnn.check` goes by where there is no certificate.
    """

    network: ReluNetwork = field(kw_only=True)
    claim: Verifiable | None = field(default=None, kw_only=True, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain Python values, with the network by its attributes."""
        return {**super().to_dict(), "network": self.network.to_dict()}


def from_hidden(hidden: Array, output_weights: Array, bias: bool, output_bias: float | None) -> ReluNetwork:
    """A network from rows laid out as in `ReluNetwork.hidden`."""
    weights, biases = (hidden[:, :-1], hidden[:, -1]) if bias else (hidden, None)
    return ReluNetwork(weights, biases, output_weights, output_bias)


def as_targets(y: ArrayLike, count: int) -> Array:
    """One target for each of `count` samples."""
    targets = as_matrix(y, "y")
    if targets.shape != (count, 1):
        raise InputError(
            f"y has {len(targets)} row(s) of {targets.shape[1]} value(s), but X has {count} row(s). "
            "Give one target for each row of X."
        )
    return targets[:, 0]


def as_network(network: NetworkLike) -> ReluNetwork:
    """Read weights, a torch Linear–ReLU–Linear module or a scikit-learn `MLPRegressor`."""
    if isinstance(network, ReluNetwork):
        return network
    if hasattr(network, "named_modules"):
        return _from_torch(network)
    if hasattr(network, "hidden_layer_sizes"):
        return _from_scikit_learn(network)
    if isinstance(network, Mapping) and {"weights", "output_weights"} <= set(network) <= set(_FIELDS):
        network = [network.get(name) for name in _FIELDS]
    if isinstance(network, tuple | list) and len(network) == 2:
        network = (network[0], None, network[1])
    if isinstance(network, tuple | list) and len(network) in (3, 4):
        return ReluNetwork(*network)
    raise InputError(f"Cannot read this {type(network).__name__} as a network. {_ACCEPTED}")


def read_network(path: FilePath) -> tuple[ReluNetwork, list[str] | None]:
    """The network in a JSON file, and the names of its inputs if the file has them."""
    try:
        content = json.loads(Path(path).read_bytes())
        inputs = content.get("inputs")
        names, fields = None if inputs is None else list(map(str, inputs)), content.get("network", content)
        fields.pop("inputs", None)
    except (OSError, ValueError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(
            f"Cannot read {path} as a network ({error}). Give a JSON object with weights, biases, "
            "output_weights and output_bias; in Python, landscape.as_network(model).to_dict() makes one."
        ) from error
    return as_network(fields), names


def _from_scikit_learn(model: Any) -> ReluNetwork:
    if not hasattr(model, "coefs_"):
        raise InputError(f"The {type(model).__name__} has not been fitted. Call its fit() first.")
    if model.activation != "relu" or len(model.coefs_) != 2 or model.out_activation_ != "identity":
        raise InputError(
            f"The model has {len(model.coefs_) - 1} hidden layer(s), activation {model.activation!r} and "
            f"output {model.out_activation_!r}. Give an MLPRegressor with one hidden layer and 'relu'."
        )
    return ReluNetwork(model.coefs_[0].T, model.intercepts_[0], model.coefs_[1], model.intercepts_[1])


def _from_torch(module: Any) -> ReluNetwork:
    import torch

    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    own = {id(parameter) for layer in layers for parameter in layer.parameters()}
    if len(layers) != 2 or any(id(parameter) not in own for parameter in module.parameters()):
        raise InputError(f"The module needs two Linear layers and no other parameters. {_ACCEPTED}")
    first, last = layers
    network = as_network((first.weight, first.bias, last.weight, last.bias))
    # A forward() may do anything, so compare the two functions on both sides of every kink.
    probes = np.random.default_rng(0).normal(size=(96, first.in_features))
    reach = 1 + np.abs(network.hidden).max() / max(np.abs(network.weights).max(), 1e-6)
    inputs = torch.as_tensor(probes * reach * np.geomspace(0.01, 100, 96)[:, None]).to(first.weight)
    modes = {layer: layer.training for layer in module.modules()}
    try:
        with torch.no_grad():
            outputs = module.eval()(inputs)
            expected = last(torch.relu(first(inputs))).ravel()
    except RuntimeError as error:
        raise InputError(f"The module does not run on a table of samples ({error}). {_ACCEPTED}") from error
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    if outputs.numel() != len(probes) or not torch.allclose(outputs.ravel(), expected, 1e-4, 1e-6):
        raise InputError(f"The module does not compute Linear, ReLU, Linear. {_ACCEPTED}")
    return network
