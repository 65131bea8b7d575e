"""A small polytope around the training data, which keeps a search where the model has seen something."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError

_CHUNK = 65_536
# In standard deviations: keeps every training row inside, and flat directions open, despite rounding.
_MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class Region:
    """The points `p = [inputs, context]` with `lower ≤ p ≤ upper` and
    `axis_lower ≤ axes (p − center) ≤ axis_upper`.

    `axes` are the principal axes of the standardised data, widest first, in the user's units.
    """

    lower: Array
    upper: Array
    center: Array
    axes: Array
    axis_lower: Array
    axis_upper: Array

    def __post_init__(self) -> None:
        rows, columns = self.axes.shape
        shapes = [
            array.shape for array in (self.lower, self.upper, self.center, self.axis_lower, self.axis_upper)
        ]
        if shapes != [(columns,)] * 3 + [(rows,)] * 2:
            raise InputError("The arrays of the data region do not fit together.")
        finite = all(np.isfinite(array).all() for array in vars(self).values())
        if not (finite and (self.lower <= self.upper).all() and (self.axis_lower <= self.axis_upper).all()):
            raise InputError("The data region needs finite ranges, each with its lower end first.")

    @classmethod
    def around(cls, points: Array) -> Self:
        """The region of some rows of `[inputs, context]`."""
        lower, upper, center = points.min(axis=0), points.max(axis=0), points.mean(axis=0)
        chunks = [points[start : start + _CHUNK] for start in range(0, len(points), _CHUNK)]
        varying = upper > lower
        covariance = np.zeros((len(center), len(center)))
        for chunk in chunks:
            centred = chunk - center
            covariance += centred.T @ centred / len(points)
        covariance = covariance[np.ix_(varying, varying)]
        spread = np.sqrt(covariance.diagonal())
        axes = np.zeros((len(spread), len(center)))
        axes[:, varying] = np.linalg.eigh(covariance / np.outer(spread, spread))[1].T[::-1] / spread
        low, high = np.full(len(axes), np.inf), np.full(len(axes), -np.inf)
        for chunk in chunks:
            along = (chunk - center) @ axes.T
            low, high = np.minimum(low, along.min(axis=0)), np.maximum(high, along.max(axis=0))
        return cls(lower, upper, center, axes, low - _MARGIN, high + _MARGIN)

    @cached_property
    def halfspaces(self) -> tuple[Array, Array]:
        """The region as `normals p ≤ sides`: each column's upper end, each lower end, then the axes."""
        columns, shift = np.eye(len(self.center)), self.axes @ self.center
        sides = self.upper, -self.lower, self.axis_upper + shift, -self.axis_lower - shift
        return np.vstack((columns, -columns, self.axes, -self.axes)), np.concatenate(sides)

    @cached_property
    def _eased_sides(self) -> Array:
        widths = np.concatenate((*[self.upper - self.lower] * 2, *[self.axis_upper - self.axis_lower] * 2))
        return self.halfspaces[1] + _MARGIN * widths

    def contains(self, points: Array) -> NDArray[np.bool_]:
        """Whether each row of `[inputs, context]` lies inside, allowing for a solver's rounding."""
        return np.logical_and.reduce(points.dot(self.halfspaces[0].T) <= self._eased_sides, axis=-1)
