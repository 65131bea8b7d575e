"""What a log says about one output of the plant, and how surely."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.model.basis import Basis
from cvxnn.model.off_columns import OffColumns

_CHUNK = 512
_CLEAR = 3.0  # standard deviations


@dataclass(frozen=True, eq=False)
class Posterior:
    """A Gaussian belief about an output's true value, meter noise aside, at points `p = [inputs, context]`:

        value(p) = basis((p − center) ∘ factor) · (weights + root ξ) + level_error ξ₀,    ξ standard normal

    Attributes:
        level_error: What the basis cannot tell: drift soon after the log's end, and its own misfit.
        effects: For each input, how many standard deviations its effect lies from none.
        off: Further arguments of the basis, with which the value can jump where an input is off.
    """

    center: Array
    factor: Array
    basis: Basis
    weights: Array
    root: Array
    level_error: float
    effects: Array
    off: OffColumns

    def __post_init__(self) -> None:
        columns, size = self.basis.maxima.shape[2] - 1 - len(self.off), self.basis.size
        shapes = self.center.shape, self.factor.shape, self.weights.shape, self.root.shape[:-1]
        fits = shapes == ((columns,), (columns,), (size,), (size,))
        if not (fits and self.level_error >= 0 and self.off.edges.shape == self.effects.shape):
            raise InputError("The arrays of the model's uncertainty do not fit together.")

    @property
    def inert(self) -> NDArray[np.bool_]:
        """For each input, whether chance could explain its effect."""
        return self.effects < _CLEAR

    def _arguments(self, points: Array) -> Array:
        return self.off.inserted((points - self.center) * self.factor, points)

    def _features(self, points: Array) -> Iterator[Array]:
        for start in range(0, len(points) or 1, _CHUNK):
            yield self.basis(self._arguments(points[start : start + _CHUNK]))

    def mean(self, points: Array) -> Array:
        """The expected value at each row."""
        return np.concatenate([features @ self.weights for features in self._features(points)])

    def mean_and_gradient(self, points: Array) -> tuple[Array, Array]:
        value, gradient = self.basis.value_and_gradient(self._arguments(points), self.weights)
        return value, np.delete(gradient, self.off.places, axis=1) * self.factor

    def level(self, points: Array) -> tuple[Array, Array]:
        """The mean and the variance of the value at each row."""
        parts = list(map(self._moments, self._features(points)))
        means, variances = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return means, variances + self.level_error**2

    def change(self, before: Array, after: Array) -> tuple[Array, Array, float]:
        """The mean and variance of `value(after) − value(before)` for each row, and the variance of its
        sum."""
        moments, total = [], np.zeros(len(self.weights))
        for old, new in zip(self._features(before), self._features(after), strict=True):
            new -= old
            moments.append(self._moments(new))
            total += new.sum(axis=0)
        means, variances = np.concatenate(moments, axis=1)
        return means, variances, float(np.square(total @ self.root).sum())

    def _moments(self, features: Array) -> tuple[Array, Array]:
        loadings = features @ self.root
        return features @ self.weights, np.vecdot(loadings, loadings)
