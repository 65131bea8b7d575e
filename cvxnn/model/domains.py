"""The inputs of a problem that are not simply continuous."""

from dataclasses import dataclass

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.model.kinds import METER_ZERO


@dataclass(frozen=True, eq=False)
class Domains:
    """Which values each input may take within its bounds.

    Attributes:
        integers: The inputs that take whole numbers, the 0/1 columns of categories among them.
        switchable: Those that are 0, or else within their running range.
        running: That range's lower and upper ends, shape (2, inputs); both are 0 if it cannot run. For any
            other input, its bounds.
    """

    integers: Mask
    switchable: Mask
    running: Array

    @property
    def box(self) -> Array:
        """The least and the greatest value of each input."""
        low, high = self.running
        return np.where(self.switchable, (np.minimum(low, 0), np.maximum(high, 0)), self.running)

    def off(self, points: Array) -> Mask:
        """For each input of each point, whether it is switched off."""
        return self.switchable & (points == 0)

    def as_logged(self, points: Array) -> Array:
        """Measured settings, with 0 where the meter of a switchable input reads about that."""
        gap = np.maximum(self.running[0], -self.running[1]).clip(0)
        return np.where(self.switchable & (abs(points) <= METER_ZERO * gap), 0.0, points)

    def contains(self, points: Array) -> Mask:
        """For each input of each point, whether it may take that value."""
        inside = (self.running[0] <= points) & (points <= self.running[1])
        return self.off(points) | (inside & (~self.integers | (points == np.round(points))))

    def alike(self, points: Array, others: Array) -> Mask:
        """For each pair of points, whether they make the same discrete choices."""
        differ = (self.integers & (points != others)) | (self.off(points) != self.off(others))
        return ~differ.any(axis=-1)
