"""A small polytope around the training data, which keeps a search where the log has evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.model.context import ContextPath

_CHUNK = 65_536
# In standard deviations: keeps every training row inside, and flat directions open, despite rounding.
_MARGIN = 1e-6
# Along an axis, data that spreads less than this share of what an evenly filled box would is thin.
_THIN = 0.7


@dataclass(frozen=True, eq=False)
class Region:
    """The points `p = [inputs, context]` with `lower ≤ p ≤ upper` and
    `axis_lower ≤ axes (p − center − [rule(context), 0]) ≤ axis_upper`.

    Attributes:
        axes: Principal axes of the standardised data, in the user's units.
        rule: How the logged inputs follow the context, if they do. The region is then a band round it.
    """

    lower: Array
    upper: Array
    center: Array
    axes: Array
    axis_lower: Array
    axis_upper: Array
    rule: ContextPath | None = None

    def __post_init__(self) -> None:
        (rows, columns), rule = self.axes.shape, self.rule
        arrays = self.lower, self.upper, self.center, self.axis_lower, self.axis_upper
        misfit = rule is not None and rule.center.size + rule.biases[-1].size != columns
        if misfit or [array.shape for array in arrays] != [(columns,)] * 3 + [(rows,)] * 2:
            raise InputError("The arrays of the data region do not fit together.")
        finite = all(np.isfinite(array).all() for array in (*arrays, self.axes))
        if not (finite and (self.lower <= self.upper).all() and (self.axis_lower <= self.axis_upper).all()):
            raise InputError("The data region needs finite ranges, each with its lower end first.")

    @classmethod
    def around(cls, points: Array) -> Self:
        """The range of some rows along each column and each principal axis."""
        return cls._along(points, points, _principal_axes(points), None)

    @classmethod
    def band(
        cls,
        points: Array,
        n_inputs: int,
        rule: ContextPath | None,
        slopes: Array | None = None,
        play: Array | None = None,
    ) -> Self:
        """The range of some rows along each column, of each input about its `rule`, and along those axes of
        the inputs and of the context where the rows are thin. Rows that fill a box give just that box.

        `slopes` are more axes of the inputs: the directions in which an optimiser will push. Without them it
        would find a corner between the others, much further out than any row.

        `play` is how much further each input may depart from the rule. One that moves in steps needs some, or
        a close rule would leave it no step to stand on.
        """
        points_less_rule, axes = _less_rule(points, rule), []
        if rule is not None:
            spread = np.array([column.std() for column in points_less_rule.T[:n_inputs]])
            follows = np.flatnonzero(rule.weights[-1].any(axis=1))
            # Where a rule is exact, rounding alone spreads the rows about it.
            spread = np.maximum(spread, _MARGIN * np.ptp(points[:, :n_inputs], axis=0))
            axes.append(np.eye(points.shape[1])[follows] / spread[follows, None])
        for start, stop in ((0, n_inputs), (n_inputs, points.shape[1])):
            part = points_less_rule[:, start:stop]
            own = _principal_axes(part, _MARGIN * np.ptp(points[:, start:stop], axis=0))
            if slopes is not None and not start:
                own = np.vstack((own, slopes))
            variances = np.einsum("ij,jk,ik->i", own, _covariance(part), own)
            thin = variances < _THIN**2 * own**2 @ np.ptp(part, axis=0) ** 2 / 12
            thin &= np.count_nonzero(own, axis=1) > 1
            axes.append(np.pad(own[thin], ((0, 0), (start, points.shape[1] - stop))))
        region = cls._along(points, points_less_rule, np.vstack(axes), rule)
        if rule is None or play is None:
            return region
        more = abs(region.axes[:, follows]) @ play[follows]
        return replace(region, axis_lower=region.axis_lower - more, axis_upper=region.axis_upper + more)

    @classmethod
    def _along(cls, points: Array, points_less_rule: Array, axes: Array, rule: ContextPath | None) -> Self:
        center = points_less_rule.mean(axis=0)
        low, high = np.full(len(axes), np.inf), np.full(len(axes), -np.inf)
        for chunk in _chunks(points_less_rule):
            along = (chunk - center) @ axes.T
            low, high = np.minimum(low, along.min(axis=0)), np.maximum(high, along.max(axis=0))
        return cls(points.min(axis=0), points.max(axis=0), center, axes, low - _MARGIN, high + _MARGIN, rule)

    @cached_property
    def halfspaces(self) -> tuple[Array, Array]:
        """The region as `normals p ≤ sides + rule_normals rule(context)`: each column's upper end, each lower
        end, then the axes."""
        columns, shift = np.eye(len(self.center)), self.axes @ self.center
        sides = self.upper, -self.lower, self.axis_upper + shift, -self.axis_lower - shift
        return np.vstack((columns, -columns, self.axes, -self.axes)), np.concatenate(sides)

    @cached_property
    def rule_normals(self) -> Array:
        """How the rule moves each halfspace; no columns where there is no rule."""
        normals = self.halfspaces[0][:, : 0 if self.rule is None else self.rule.biases[-1].size].copy()
        normals[: 2 * len(self.center)] = 0
        return normals

    def sides(self, points: Array) -> Array:
        """The halfspaces' sides in the context of each row of `[inputs, context]`."""
        if self.rule is None:
            return self.halfspaces[1]
        return self.halfspaces[1] + self.rule(points[..., -self.rule.center.size :]) @ self.rule_normals.T

    @cached_property
    def widths(self) -> Array:
        """The region's width across each halfspace."""
        return np.concatenate((*[self.upper - self.lower] * 2, *[self.axis_upper - self.axis_lower] * 2))

    def contains(self, points: Array) -> NDArray[np.bool_]:
        """Whether each row of `[inputs, context]` lies inside, allowing for a solver's rounding."""
        excess = points.dot(self.halfspaces[0].T) - self.sides(points)
        return np.logical_and.reduce(excess <= _MARGIN * self.widths, axis=-1)


def _chunks(points: Array) -> list[Array]:
    return [points[start : start + _CHUNK] for start in range(0, len(points), _CHUNK)]


def _less_rule(points: Array, rule: ContextPath | None) -> Array:
    if rule is None:
        return points
    points, n_inputs = points.copy(), rule.biases[-1].size
    for chunk in _chunks(points):
        chunk[:, :n_inputs] -= rule(chunk[:, n_inputs:])
    return points


def _covariance(points: Array) -> Array:
    center, covariance = points.mean(axis=0), np.zeros((points.shape[1],) * 2)
    for chunk in _chunks(points):
        centred = chunk - center
        covariance += centred.T @ centred / len(points)
    return covariance


def _principal_axes(points: Array, least_range: Array | float = 0.0) -> Array:
    """Of the columns that vary, once standardised; widest first."""
    varying = np.ptp(points, axis=0) > least_range
    covariance = _covariance(points)[np.ix_(varying, varying)]
    spread = np.sqrt(covariance.diagonal())
    axes = np.zeros((len(spread), points.shape[1]))
    axes[:, varying] = np.linalg.eigh(covariance / np.outer(spread, spread))[1].T[::-1] / spread
    return axes
