"""Points near the logged ones that the plant could also run at."""

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.holdout import Indices, row_groups
from cvxnn.model import Region
from cvxnn.nn.fitting.data import Rows


class Moves:
    """Moves the inputs of logged `points` within the region. The discrete choices stay as they were logged:
    whole numbers, categories, and which inputs are off."""

    def __init__(self, rows: Rows, points: Array, region: Region, random: np.random.Generator) -> None:
        self.points, self.region, self.random = points, region, random
        self.n_inputs, self._whole, self._least = len(rows.input_names), rows.whole, rows.least_running
        inputs = points[:, : self.n_inputs]
        self._choices = row_groups(np.where(self._whole, inputs, self._held(points)))
        self._order, self._sizes = np.argsort(self._choices, kind="stable"), np.bincount(self._choices)

    def _held(self, rows: Array) -> Mask:
        return self._whole | ((self._least > 0) & (rows[..., : self.n_inputs] < self._least))

    def box(self, rows: Array) -> tuple[Array, Array]:
        """The least and the greatest inputs that each row can move to."""
        d, held = self.n_inputs, self._held(rows)
        lower = np.where(self._least > 0, self._least, self.region.lower[:d])
        return np.where(held, rows[..., :d], lower), np.where(held, rows[..., :d], self.region.upper[:d])

    def draw(self, count: int) -> Indices:
        """The numbers of some random points."""
        return self.random.integers(len(self.points), size=count)

    def with_other_inputs(self, numbers: Indices) -> Array:
        """Points that keep their context, but depart from the rule as another with the same choices did."""
        d, rule, choices = self.n_inputs, self.region.rule, self._choices[numbers]
        places = (self._sizes.cumsum() - self._sizes)[choices] + self.random.integers(self._sizes[choices])
        rows, others = self.points[numbers], self.points[self._order[places]]
        if rule is not None:
            others[:, :d] += rule(rows[:, d:]) - rule(others[:, d:])
        rows[:, :d] = np.clip(others[:, :d], *self.box(rows))
        return rows
