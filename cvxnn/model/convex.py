"""The frozen input convex network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, as_array, list_names, probability
from cvxnn._core.categories import Categories, as_columns, source_columns
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn.model import constructions, storage
from cvxnn.model.context import ContextPath
from cvxnn.model.curves import curve_value, on_curves
from cvxnn.model.kinds import Kinds
from cvxnn.model.region import Region
from cvxnn.model.report import FitReport
from cvxnn.model.rules import FREE, check_model
from cvxnn.model.uncertainty import Uncertainty

if TYPE_CHECKING:
    from cvxnn.model.trainable import TorchModel

_CHUNK_CELLS = 2**17


@dataclass(frozen=True, eq=False, repr=False)
class ConvexModel:
    """A float64 network, in the user's units, whose outputs are each convex or concave in the inputs `u`.

        p[k] = A[k] (scale[k] ∘ (u − input_center)) + W[k-1] (gate[k] ∘ z[k-1]) + bias[k]
        z[k] = max(p[k], leak · p[k]);  the outputs are the last p

    `A` is `input_weights` and `W` is `hidden_weights`. Every `W` is non-negative, except that a concave
    output's row of the last one is non-positive. The *tuning* is one vector that holds `scale[k]`,
    `gate[k]` (none for k = 0) and `bias[k]`, layer after layer. Without a context, the scales and gates
    are 1 and `bias[k]` is `biases[k]`. A context path adds its output to those, and scales and gates are
    then raised to at least 0.

    Build one with `cvxnn.fit`, `from_weights` or `cvxnn.load`.

    Attributes:
        curvature: "convex" or "concave", for each output; or "free" for all, in an ordinary ReLU network
            whose weights have any signs.
        link: "identity", or "logit" when the outputs are log odds.
        output_scale: The standard deviation of each output in the data; tolerances are relative to it.
        region: Where the training data lay.
        report: What `fit` measured.
        uncertainty: What the log says of the plant, and how surely. Without it, limits carry no margins.
        kinds: The columns that are whole numbers, on or off, or categories.
        curves: For each hidden layer, the code of the smooth unit that each z has in place of a ReLU
            (`curves.py`). Empty in a piecewise linear network.
    """

    input_weights: tuple[Array, ...]
    hidden_weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    curvature: tuple[str, ...]
    input_center: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    context_names: tuple[str, ...] = ()
    context_path: ContextPath | None = None
    leak: float = 0.0
    link: str = "identity"
    output_scale: Array | None = None
    region: Region | None = None
    report: FitReport | None = None
    uncertainty: Uncertainty | None = None
    kinds: Kinds = field(default_factory=Kinds)
    curves: tuple[Array, ...] = ()

    def __post_init__(self) -> None:
        for name in storage.LAYERS:
            layers = tuple(_frozen(array, f"{name}[{k}]") for k, array in enumerate(getattr(self, name)))
            object.__setattr__(self, name, layers)
        for name in ("input_center", "output_scale"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _frozen(getattr(self, name), name))
        check_model(self)

    @classmethod
    def from_weights(
        cls,
        input_weights: Sequence[ArrayLike],
        hidden_weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike],
        *,
        curvature: str | Sequence[str] = "convex",
        leak: float = 0.0,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Self:
        """The network `z0 = relu(A[0] u + b[0])`, `zk = relu(W[k-1] z(k-1) + A[k] u + b[k])`, whose last
        layer has no ReLU.

        >>> absolute = ConvexModel.from_weights([[[1], [-1]], [[0]]], [[[1, 1]]], [[0, 0], [0]])
        >>> absolute.predict([-2, 3])
        array([2., 3.])
        """
        A = tuple(np.atleast_2d(as_array(a, f"input_weights[{k}]")) for k, a in enumerate(input_weights))
        W = tuple(np.atleast_2d(as_array(w, f"hidden_weights[{k}]")) for k, w in enumerate(hidden_weights))
        b = tuple(np.atleast_1d(as_array(bias, f"biases[{k}]")) for k, bias in enumerate(biases))
        inputs, outputs = (A[0].shape[1], len(A[-1])) if A else (0, 0)
        names = default_names("x", inputs) if input_names is None else tuple(input_names)
        return cls(
            A,
            W,
            b,
            curvature=(curvature,) * outputs if isinstance(curvature, str) else tuple(curvature),
            input_center=np.zeros(len(names)),
            input_names=names,
            output_names=default_names("y", outputs) if output_names is None else tuple(output_names),
            leak=float(leak),
        )

    @classmethod
    def from_max_affine(
        cls,
        slopes: ArrayLike,
        intercepts: ArrayLike,
        *,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Self:
        """`max_k (slopes[k]·u + intercepts[k])` as nested ReLUs. `slopes` is (K, inputs), or (K,) for one
        input.

        >>> ConvexModel.from_max_affine([-1, 0, 2], [0, 1, -3]).predict([-2, 0, 3])
        array([2., 1., 3.])
        """
        weights = constructions.max_affine_weights(slopes, intercepts)
        return cls.from_weights(*weights, input_names=input_names, output_names=output_names)

    def to_nonnegative(self) -> ConvexModel:
        """The same function as a model of `[u, −u]` whose input and hidden weights are all non-negative.

        >>> falling = ConvexModel.from_max_affine([-2], [1]).to_nonnegative()
        >>> falling.input_names, falling.input_weights[0], falling.predict([3, -3])
        (('x1', '-x1'), array([[0., 2.]]), array([-5.]))
        """
        return constructions.to_nonnegative(self)

    def to_torch(self) -> TorchModel:
        """The same function as a trainable float64 torch module. Its `freeze` gives a model again."""
        from cvxnn.model.trainable import TorchModel

        return TorchModel(self)

    @property
    def n_inputs(self) -> int:
        return len(self.input_names)

    @property
    def n_context(self) -> int:
        return len(self.context_names)

    @property
    def n_outputs(self) -> int:
        return len(self.output_names)

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        return tuple(bias.size for bias in self.biases[:-1])

    @cached_property
    def bends(self) -> Array:
        """For each output: 1 if it is convex, −1 if concave, 0 if no hidden unit feeds it, NaN if free."""
        if not self.hidden:
            return np.zeros(self.n_outputs)
        last = self.hidden_weights[-1]
        return (
            np.where(last.any(axis=1), np.nan, 0.0) if FREE in self.curvature else np.sign(last.sum(axis=1))
        )

    @cached_property
    def tuning_slices(self) -> tuple[tuple[slice, slice, slice], ...]:
        """Where each layer's scales, gates and biases lie in the tuning."""
        slices, end = [], 0
        for before, bias in zip((0, *self.hidden), self.biases, strict=True):
            gates = end + self.n_inputs
            biases = gates + before
            slices.append((slice(end, gates), slice(gates, biases), slice(biases, biases + bias.size)))
            end = biases + bias.size
        return tuple(slices)

    @cached_property
    def base_tuning(self) -> Array:
        """The tuning before any context changes it."""
        tuning = np.ones(self.tuning_slices[-1][2].stop)
        for (_, _, where), bias in zip(self.tuning_slices, self.biases, strict=True):
            tuning[where] = bias
        return tuning

    @cached_property
    def tuning_floor(self) -> Array:
        """The least value of each entry of the tuning: 0 for scales and gates."""
        floor = np.zeros_like(self.base_tuning)
        for _, _, where in self.tuning_slices:
            floor[where] = -np.inf
        return floor

    def tuning(self, context: Array) -> Array:
        """Contexts of shape (..., n_context) to tunings; one shared vector when the model has no context."""
        if self.context_path is None:
            return self.base_tuning
        return np.maximum(self.context_path(context) + self.base_tuning, self.tuning_floor)

    def forward(self, inputs: Array, context: Array) -> Array:
        """The network's outputs (n, n_outputs) for checked rows of inputs and of context."""
        return self.layer_sums(inputs - self.input_center, self.tuning(context))[-1]

    def layer_sums(self, centred: Array, tuning: Array, slopes: Sequence[Array] | None = None) -> list[Array]:
        """Each layer's p, for inputs less `input_center`. Given each hidden unit's slope, it is instead the
        change in p that a change `centred` in the inputs makes while those slopes hold."""
        sums: list[Array] = []
        for k, (scale, gate, bias) in enumerate(self.tuning_slices):
            total = (centred * tuning[..., scale]) @ self.input_weights[k].T
            if slopes is None:
                total = total + tuning[..., bias]
            if k:
                sent = (
                    np.maximum(sums[-1], self.leak * sums[-1]) if slopes is None else sums[-1] * slopes[k - 1]
                )
                if self.curves and slopes is None:
                    on_curves(curve_value, self.curves[k - 1], sums[-1], sent)
                total += (sent * tuning[..., gate]) @ self.hidden_weights[k - 1].T
            sums.append(total)
        return sums

    def predict(self, X: Columns, context: Columns | None = None) -> Array:
        """The outputs in the user's units: shape (n,) for one output, otherwise (n, n_outputs).

        `X` and `context` are arrays, or DataFrames or mappings matched by column name. One row of either
        serves all rows of the other. A model trained with the logistic loss gives log odds. A category
        is given as text, under its own name. A machine whose `kinds.switch` reads about 0 gives 0.
        """
        inputs = as_columns(X, "X", self.input_names, self.kinds.categories)
        conditions = as_contexts(context, self.context_names, self.kinds.categories)
        rows = len(conditions) if len(inputs) == 1 else len(inputs)
        if len(conditions) not in (1, rows):
            raise InputError(f"X has {rows} rows but context has {len(conditions)}. Give one, or as many.")
        stopped = self.kinds.stopped(inputs, self.input_names)
        outputs = np.where(stopped[:, None], 0.0, self.outputs(inputs, conditions))
        return outputs[:, 0] if self.n_outputs == 1 else outputs

    def outputs(self, inputs: Array, context: Array) -> Array:
        """`forward` in parts that fit the cache, and 0 where the machine is off. One row of either argument
        serves all rows of the other."""
        rows, step = (
            len(context) if len(inputs) == 1 else len(inputs),
            max(1, _CHUNK_CELLS // self.base_tuning.size),
        )
        outputs = np.empty((rows, self.n_outputs))
        for start in range(0, rows, step):
            parts = [part if len(part) == 1 else part[start : start + step] for part in (inputs, context)]
            outputs[start : start + step] = self.forward(*parts)
        if self.kinds.switch is not None:
            return np.where(inputs[:, [self.input_names.index(self.kinds.switch)]] == 0, 0.0, outputs)
        return outputs

    def predict_proba(self, X: Columns, context: Columns | None = None) -> Array:
        """The probability of class 1, for a model trained with the logistic loss."""
        if self.link != "logit":
            raise InputError("Only a model fitted with loss='logistic' gives probabilities. Use predict.")
        return probability(self.predict(X, context))

    def to_archive(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The header and arrays of the model's file, for files that hold a model among other things."""
        return storage.to_archive(self)

    @classmethod
    def from_archive(cls, header: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The reverse of `to_archive`."""
        return cls(**storage.read_parts(header, arrays))

    def save(self, path: FilePath) -> None:
        """Write the model to one file, atomically. `cvxnn.load` reads it back."""
        write_archive(path, "model", storage.FORMAT_VERSION, *self.to_archive())

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the names, weights, region and kinds, by which a result knows its model."""
        return storage.fingerprint(self)

    def __repr__(self) -> str:
        outputs = dict(zip(self.output_names, self.curvature, strict=True))
        context = f", context={list(self.context_names)}" if self.n_context else ""
        return (
            f"ConvexModel(inputs={list(self.input_names)}{context}, outputs={outputs}, hidden={self.hidden})"
        )


def load(path: FilePath) -> ConvexModel:
    """Read a model that `ConvexModel.save` wrote. No code in the file is ever run."""
    with read_archive(path, "model", storage.FORMAT_VERSION) as (header, arrays):
        return ConvexModel.from_archive(header, arrays)


def default_names(stem: str, count: int) -> tuple[str, ...]:
    """Names for unnamed columns: x1, x2, ..., or just y for a single output."""
    return ("y",) if (stem, count) == ("y", 1) else tuple(f"{stem}{i + 1}" for i in range(count))


def as_contexts(context: Columns | None, names: Sequence[str], categories: Categories | None = None) -> Array:
    """Checked rows of context; one empty row for a model that takes none."""
    if names and context is None:
        wanted = list_names(source_columns(names, categories or {}))
        raise InputError(f"This model needs a context: give a value for each of {wanted}.")
    if names:
        return as_columns(context, "context", names, categories or {})
    if context is not None and (len(context) if isinstance(context, Mapping) else np.asarray(context).size):
        raise InputError("This model takes no context. Leave it out, or fit the model with context columns.")
    return np.empty((1, 0))


def _frozen(data: ArrayLike, label: str) -> Array:
    array = np.array(as_array(data, label), order="C")
    array.flags.writeable = False
    return array
