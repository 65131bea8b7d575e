"""The values that each column of a table can take. A flow alone would give every column the whole line."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cvxnn._core.arrays import Array

_JITTER = 1 / 6  # of a step: levels stay apart, and a value between two of them stays unusual
_MOST_LEVELS = 10**6


@dataclass(frozen=True, eq=False)
class Support:
    """Each column lies between `low` and `high`, and on `origin + k·step` unless its step is 0."""

    origin: Array
    step: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        """As the rows show it. A column ends at a value on which rows pile up, or at a 0 that none passes."""
        least, most = rows.min(axis=0), rows.max(axis=0)
        pile = max(len(rows) / 100, 5)
        low = np.where((rows == least).sum(axis=0) >= pile, least, np.where(least >= 0, 0.0, -np.inf))
        high = np.where((rows == most).sum(axis=0) >= pile, most, np.where(most <= 0, 0.0, np.inf))
        return cls(least, np.array([_step(column) for column in rows.T]), low, high)

    @classmethod
    def everywhere(cls, columns: int) -> Self:
        """Continuous columns with no ends."""
        return cls(np.zeros(columns), np.zeros(columns), np.full(columns, -np.inf), np.full(columns, np.inf))

    def jittered(self, rows: Array, rng: np.random.Generator) -> Array:
        """Rows to train on (dequantisation). On bare levels a flow would grow spikes, and fit little else."""
        return rows + _JITTER * self.step * rng.normal(size=rows.shape)

    def nearest(self, rows: Array) -> Array:
        """The nearest values that the columns can take."""
        rows = rows.copy()
        for column in np.flatnonzero(self.step):
            origin, step = self.origin[column], self.step[column]
            levels = origin + step * np.round((rows[:, column] - origin) / step)
            rows[:, column] = np.round(levels, 9 - int(np.log10(step)))  # 0.3, not 0.30000000000000004
        return rows.clip(self.low, self.high) + 0.0  # no minus zero


def _step(column: Array) -> float:
    """The least distance between values, if all are multiples of it apart; else 1 if they are whole, or 0."""
    values = np.unique(column)
    width = values[-1] - values[0]
    if width and (levels := np.round(width / np.diff(values).min())) <= _MOST_LEVELS:
        places = (values - values[0]) / width * levels
        if np.abs(places - places.round()).max() < 1e-6:
            return float(width / levels)
    return float(np.all(values == values.round()))
