"""A training problem, checked and put into the coordinates in which all the geometry is done."""

from __future__ import annotations

import copy
import math
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array, as_count, as_matrix
from cvxnn._core.errors import InputError
from cvxnn._core.result import Status
from cvxnn.landscape.network import NetworkResult, ReluNetwork, as_targets, from_hidden
from cvxnn.landscape.outliers import pull_weights

Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

MAX_PARAMETERS = 4000
GAP = 1e-7
"""The default relative gap at which a loss counts as optimal."""
LEAST_FLAT = 3
"""The least rank to which a subset is reduced. Rank 2 stands for one input, which must come sorted."""
_EPS = float(np.finfo(float).eps)


@by_reference
class Samples(NamedTuple):
    """The distinct samples as kernels read them."""

    rows: Array
    normals: Array
    """The rows at unit length; a zero row stays zero."""
    targets: Array
    counts: Array
    tolerance: float


class WhitenedNetwork(NamedTuple):
    """A network in whitened coordinates: f(x) = Σ signs[j] relu(w[j]·x) + c, and theta = (w, c)."""

    signs: Array
    theta: Array


class Inputs:
    """The inputs, whitened, with duplicates merged and directions without spread removed.

    Attributes:
        rows: The distinct samples, shape (distinct, rank). With `bias` the last column is 1, and one
            input comes sorted.
        groups: For each given sample, its row in `rows`.
        first: For each row in `rows`, one of its given samples.
        tolerance: Samples this close to a degenerate position count as being in it.
        rounding: How far rounding alone may have moved a normal.
    """

    def __init__(self, X: ArrayLike, bias: bool, far_samples: bool = True) -> None:
        self.X, self.bias = as_matrix(X, "X"), bool(bias)
        if not self.X.size:
            raise InputError(f"X has shape {self.X.shape}. Give at least one sample and one input.")
        _check_size(self.X, "X")
        weights = pull_weights(self.X, self.bias) if far_samples else np.ones((len(self.X), 1))
        self.centre = (weights * self.X).sum(axis=0) / weights.sum() * self.bias
        centred = weights * (self.X - self.centre)
        size, spread = np.abs(weights * self.X).max(axis=0), np.abs(centred).max(axis=0)
        varies = (np.ptp(self.X, axis=0) if bias else size) > 4 * _EPS * size
        self._scale = scale = np.divide(1.0, spread, out=np.zeros_like(spread), where=varies)
        # Data far from its origin carries fewer digits, and so does a direction with little spread.
        noise = 16 * _EPS * max((size * scale).max(), 1.0)
        _, values, axes = np.linalg.svd(centred * scale, full_matrices=False)
        kept = values > max(1e-10, noise) * values[0]
        stretch = values[0] / values[kept].min() if kept.any() else 1.0
        self.tolerance = float(np.clip(noise * stretch, 1e-10, 1e-6))
        self.rounding = min(noise * stretch, self.tolerance / 4)
        axes = axes[kept] * np.sign(axes[kept] @ np.sqrt(np.arange(2.0, len(scale) + 2)))[:, None]
        self.whiten = (axes * scale).T * (math.sqrt(len(self.X)) / values[kept])
        if not bias and not kept.any():
            self.whiten = np.zeros((len(scale), 1))
        first, self.groups = distinct_rows(self.X[:, varies])
        rows = (self.X[first] - self.centre) @ self.whiten
        if self.bias and rows.shape[1] == 1:
            order = np.argsort(rows[:, 0])
            new = np.append(True, np.diff(rows[order, 0]) > self.tolerance)
            self.groups = (np.cumsum(new) - 1)[np.argsort(order)][self.groups]
            rows, first = rows[order[new]], first[order[new]]
        self.first = first
        self.rows = np.column_stack([rows, np.ones(len(rows))]) if bias else rows
        self.normals = unit_rows(self.rows)

    @property
    def augmented(self) -> Array:
        """The samples as given, with a 1 appended for the bias."""
        return np.column_stack([self.X, np.ones(len(self.X))]) if self.bias else self.X

    def unseen(self) -> Array:
        """Columns that span the weights on `augmented` that no sample responds to."""
        rank = self.whiten.shape[1] * self.whiten.any()
        scale = np.where(self._scale > 0, self._scale, 1.0)[:, None]
        weights = np.linalg.svd(self.whiten / scale)[0][:, rank:] * scale
        return np.vstack([weights, -self.centre @ weights]) if self.bias else weights

    def to_original(self, hidden: Array) -> Array:
        """Rows of whitened weights as rows of weights on `augmented`."""
        weights = hidden[:, : self.whiten.shape[1]] @ self.whiten.T
        return np.column_stack([weights, hidden[:, -1] - weights @ self.centre]) if self.bias else weights


class TrainingProblem:
    """Inputs, targets and an architecture. Inside, targets have mean square 1 and losses follow suit."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        neurons: int,
        bias: bool,
        output_bias: bool,
        counts: Array | None = None,
    ) -> None:
        self.inputs = inputs = Inputs(X, bias)
        self.y = as_targets(y, len(inputs.X))
        _check_size(self.y, "y")
        self.neurons = as_count(neurons, "neurons", 1, MAX_PARAMETERS)
        self.output_bias = bool(output_bias)
        self.rank = inputs.rows.shape[1]
        self.size = self.unknowns(self.rank)
        if self.size > MAX_PARAMETERS:
            raise InputError(
                f"The network has {self.size:,} free parameters, and the limit is {MAX_PARAMETERS:,}. "
                "Use fewer neurons or inputs."
            )
        self.counts = np.ones(len(self.y)) if counts is None else counts
        self.offset = float(self.y.mean()) if output_bias else 0.0
        self.scale = float(np.sqrt(np.mean((self.y - self.offset) ** 2))) or 1.0
        scaled = (self.y - self.offset) / self.scale
        merged = np.bincount(inputs.groups, self.counts).astype(float)
        targets = np.bincount(inputs.groups, self.counts * scaled) / merged
        self.scatter = float(self.counts @ (scaled - targets[inputs.groups]) ** 2)
        """The loss among samples with equal inputs, which no network removes."""
        self.total = float(self.counts @ scaled**2)
        self._length = math.sqrt(self.counts @ (self.y / self.scale) ** 2)
        # Measured around the mean: beside a large offset, even a poor fit would look exact.
        self._negligible = 1e-16 * float(self.counts @ (scaled - scaled.mean()) ** 2)
        self.samples = Samples(inputs.rows, inputs.normals, targets, merged, inputs.tolerance)

    @classmethod
    def of(cls, X: ArrayLike, y: ArrayLike, network: ReluNetwork) -> TrainingProblem:
        """The problem of training a network of this one's shape."""
        return cls(X, y, network.neurons, network.biases is not None, network.output_bias is not None)

    def unknowns(self, rank: int) -> int:
        """A network's free parameters on samples of this rank."""
        return self.neurons * rank + self.output_bias

    def subset(self, rows: Indices) -> TrainingProblem:
        """For a search on some distinct samples, in rising order: in the same units, with no scatter.

        Samples that span fewer dimensions than the whole get coordinates in their span. A weight vector
        acts on them as its projection does, so the least loss stays the same.
        """
        part, whole = copy.copy(self), self.samples
        points, normals = whole.rows[rows], whole.normals[rows]
        axes = np.linalg.svd(normals, full_matrices=len(rows) < self.rank)[2].T
        remainders = np.sqrt(np.cumsum((normals @ axes[:, ::-1]) ** 2, axis=1)).max(axis=0)
        rank = max(int(np.sum(remainders > whole.tolerance)), LEAST_FLAT)
        if rank < self.rank:
            points, normals = points @ axes[:, :rank], normals @ axes[:, :rank]
            part.rank, part.size = rank, self.unknowns(rank)
        part.samples = Samples(points, normals, whole.targets[rows], whole.counts[rows], whole.tolerance)
        part.scatter, part.total = 0.0, float(part.samples.counts @ part.samples.targets**2)
        return part

    def hidden(self, theta: Array) -> Array:
        """The neurons' weights in `theta`, shape (neurons, rank)."""
        return theta[: self.neurons * self.rank].reshape(self.neurons, self.rank)

    def predict(self, candidate: WhitenedNetwork) -> Array:
        """A candidate's outputs on the distinct samples."""
        active = np.maximum(self.samples.rows @ self.hidden(candidate.theta).T, 0.0)
        return active @ candidate.signs + (candidate.theta[-1] if self.output_bias else 0.0)

    def loss(self, candidate: WhitenedNetwork) -> float:
        """A candidate's loss, in inner units."""
        return self.scatter + float(
            self.samples.counts @ (self.predict(candidate) - self.samples.targets) ** 2
        )

    def zero(self) -> WhitenedNetwork:
        """The network whose neurons are all zero."""
        return WhitenedNetwork(np.ones(self.neurons), np.zeros(self.size))

    def network(self, candidate: WhitenedNetwork) -> ReluNetwork:
        """A candidate in the user's units, with output weights of ±1."""
        hidden = self.inputs.to_original(self.hidden(candidate.theta) * self.scale)
        constant = self.offset + self.scale * candidate.theta[-1] if self.output_bias else None
        return from_hidden(hidden, candidate.signs, self.inputs.bias, constant)

    def directions(self, network: ReluNetwork) -> Array:
        """The whitened weights that give a network's preactivations, shape (neurons, rank)."""
        rows = self.samples.rows[self.inputs.groups]
        return np.linalg.lstsq(rows, network.preactivations(self.inputs.X))[0].T.astype(float)

    def whitened(self, network: ReluNetwork) -> WhitenedNetwork:
        """The inverse of `network`."""
        hidden = self.directions(network) * np.abs(network.output_weights)[:, None]
        constant = [(network.output_bias or 0.0) - self.offset] if self.output_bias else []
        return WhitenedNetwork(
            np.where(network.output_weights < 0, -1.0, 1.0), np.append(hidden, constant) / self.scale
        )

    def rounding(self, loss: float) -> float:
        """The change in a loss if every residual moves by some tens of its target's last digit."""
        return 1e-14 * math.sqrt(max(loss, 0.0)) * self._length

    def slack(self, loss: float, gap: float) -> float:
        """How far below `loss` a bound may lie and still prove it optimal, in inner units."""
        return gap * loss + 10 * self.rounding(loss) + self._negligible

    def allowed_gap(self, value: float, gap: float) -> float:
        """`slack` in the user's units."""
        return self.slack(value / self.scale**2, gap) * self.scale**2

    def proves(self, bound: float, value: float, gap: float) -> bool:
        """Whether a bound is within tolerance of a loss, both in the user's units."""
        return value - bound <= self.allowed_gap(value, gap)

    def safe_bound(self, bound: float) -> float:
        """An inner bound in the user's units, lowered by an allowance for rounding."""
        return max(bound * (1 - 1e-11) - self.rounding(bound), 0.0) * self.scale**2

    def result(
        self, network: ReluNetwork, bound: float, gap: float, short: Status, message: str, **fields: Any
    ) -> NetworkResult:
        """Judge a network against a checked bound in the user's units.

        The status is optimal if the gap is closed; otherwise it is `short`, for the reason in `message`.
        """
        value = network.loss(self.inputs.X, self.y)
        closed = self.proves(bound, value, gap)
        status, message = (Status.OPTIMAL, "") if closed else (short, message)
        return NetworkResult(
            status, network.parameters, value, min(bound, value), message=message, network=network, **fields
        )


def distinct_rows(table: NDArray[Any]) -> tuple[Indices, Indices]:
    """One index for each distinct row, and for each row the position of its equal among those."""
    order = np.lexsort(table.T) if table.shape[1] else np.arange(len(table))
    new = np.append(True, (table[order[1:]] != table[order[:-1]]).any(axis=1))
    groups = np.empty(len(table), np.int64)
    groups[order] = np.cumsum(new) - 1
    return order[new], groups


def unit_rows(rows: Array) -> Array:
    """Each row divided by its length; zero rows stay zero."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.ascontiguousarray(rows / np.where(lengths > 0, lengths, 1.0))


def as_positive(value: Any, label: str, most: float = math.inf) -> float:
    """A number above zero and at most `most`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= most:
        limit = "" if most == math.inf else f" and at most {most:g}"
        raise InputError(f"{label} must be a number above 0{limit}; got {value!r}.")
    return float(value)


def as_gap(gap: Any) -> float:
    """A relative gap."""
    return as_positive(gap, "gap", 0.5)


def refuse_exact(exact: bool) -> None:
    """There is no rational checker for ReLU networks."""
    if exact:
        raise InputError(
            "A ReLU certificate is checked in float64, to a tolerance. Drop --exact (or exact=True)."
        )


def _check_size(values: Array, label: str) -> None:
    largest = np.abs(values).max(axis=0)
    if np.any((largest > 1e100) | ((largest > 0) & (largest < 1e-100))):
        raise InputError(f"{label} has a column whose size is outside 1e-100 to 1e100. Rescale it.")
