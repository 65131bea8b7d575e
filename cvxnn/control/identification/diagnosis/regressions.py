"""Linear regressions on a log's past, by which its timing and its feedback are judged before any fit."""

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask

MOST_DELAY = 60
_MOST_ROWS, _STRETCHES = 6_000, 6
_FADING = (0.5, 0.8, 0.95)


class Past:
    """Standardised runs end to end, of a long log a few stretches, with each row's earlier rows at hand.

    Attributes:
        table: The columns are the inputs, the disturbances and the outputs.
        age: How many rows of its own run come before each row; `left`, how many come after.
        reach: The longest delay that the runs are long enough to show.
        lags: How many earlier rows of every column a regression can afford.
    """

    def __init__(self, runs: list[Array], inputs: int, outputs: int) -> None:
        pieces = [
            piece for run in runs for piece in np.array_split(run, -(-len(run) * _STRETCHES // _MOST_ROWS))
        ]
        if (rows := sum(map(len, pieces))) > _MOST_ROWS:
            runs = pieces[:: -(-rows // _MOST_ROWS)]
        self.runs, self.table = runs, np.concatenate(runs)
        self.age = np.concatenate([np.arange(len(run)) for run in runs])
        self.left = np.concatenate([np.arange(len(run))[::-1] for run in runs])
        rows, width = self.table.shape
        length = int(np.median(self.age + self.left + 1))
        self.reach, self.lags = min(MOST_DELAY, length // 5), max(1, min(6, length // 4, rows // (8 * width)))
        self.inputs, self.disturbances, self.outputs = np.split(np.arange(width), [inputs, width - outputs])

    def back(self, values: Array, lag: int) -> Array:
        """Each row's values `lag` rows earlier. A run's first row stands in for those before it."""
        return values[np.arange(len(values)) - np.minimum(self.age, lag)]

    def lagged(self, columns: NDArray[np.int64], first: int = 1, last: int | None = None) -> Array:
        """Some columns at each lag from `first` to `last`, side by side."""
        values = self.table[:, columns]
        return np.hstack([self.back(values, lag) for lag in range(first, (last or self.lags) + 1)])

    def faded(self, column: int) -> Array:
        """A column, and its running means over about 2, 5 and 20 rows."""
        own = [run[:, column] for run in self.runs]
        means = [np.concatenate([run[0] + running_mean(run - run[0], a) for run in own]) for a in _FADING]
        return np.column_stack((self.table[:, column], *means))


def running_mean(values: Array, pole: float) -> Array:
    """`mean[k] = pole mean[k − 1] + (1 − pole) values[k]` from 0, by doubling the span summed
    in each pass."""
    means, span = (1 - pole) * values, 1
    while span < len(means) and pole**span > 1e-16:
        means[span:] += pole**span * means[:-span]
        span *= 2
    return means


class LeastSquares:
    """Least squares on some features and a constant, over some rows."""

    def __init__(self, features: Array, rows: Mask) -> None:
        self.rows, self._features = rows, np.column_stack((features[rows], np.ones(rows.sum())))
        count, width = self._features.shape
        self.freedom = max(count - width, 1)
        self._inverse = np.linalg.inv(
            self._features.T @ self._features + 1e-9 * max(count, 1) * np.eye(width)
        )

    def weights(self, targets: Array) -> Array:
        return self._inverse @ (self._features.T @ targets[self.rows])

    def residuals(self, targets: Array) -> Array:
        return targets[self.rows] - self._features @ self.weights(targets)

    def deviation(self, target: Array) -> float:
        """The standard deviation of what the features leave unexplained."""
        return float(np.sqrt((self.residuals(target) ** 2).sum() / self.freedom)) + 1e-6

    def t_values(self, target: Array) -> Array:
        return self.weights(target) / (self.deviation(target) * np.sqrt(abs(self._inverse.diagonal())))


def answers(past: Past, known: LeastSquares, signal: Array) -> Array:
    """Local projections (Jordà, 2005): later outputs on what is new in a signal, given all that was `known`.

    Gives t-values, with a row for each lead from 1 and a column for each output. Since what is new does not
    come from the plant, this holds under feedback too.
    """
    news, rows = known.residuals(signal), np.arange(len(signal))
    outputs, found = past.table[:, past.outputs], []
    for lead in range(1, max(past.reach, 1) + 1):
        later = known.residuals(outputs[rows + np.minimum(past.left, lead)])
        sizes = np.sqrt((news @ news) * (later**2).sum(axis=0) / known.freedom)
        found.append(news @ later / (sizes + 1e-12))
    return np.array(found)
