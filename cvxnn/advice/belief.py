"""What the models' posteriors expect of the plant, for weighted sums of a problem's columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.posterior import Posterior


class Source(NamedTuple):
    """An uncertain output: its column, its posterior, and where its model's inputs, context and switch
    are."""

    column: int
    posterior: Posterior
    inputs: NDArray[np.intp]
    context: NDArray[np.intp]
    switch: int | None

    def points(self, points: Array, contexts: Array) -> Array:
        return np.concatenate((points[:, self.inputs], contexts[:, self.context]), axis=1)

    def running(self, points: Array) -> Mask:
        return np.ones(len(points), bool) if self.switch is None else points[:, self.switch] != 0

    def level(self, points: Array, contexts: Array) -> tuple[Array, Array]:
        """The mean and variance. A machine that is off surely gives 0."""
        means, variances = self.posterior.level(self.points(points, contexts))
        if self.switch is None:
            return means, variances
        return means * self.running(points), variances * self.running(points)

    def change(self, before: Array, after: Array, contexts: Array) -> tuple[Array, Array, float]:
        """As `Posterior.change`. Where a machine starts or stops, its whole level is the change, and the
        errors of those rows are taken to add up in full."""
        ends = self.points(before, contexts), self.points(after, contexts)
        if self.switch is None:
            return self.posterior.change(*ends)
        was, will, (means, variances) = self.running(before), self.running(after), np.zeros((2, len(before)))
        both, starts, stops = was & will, will & ~was, was & ~will
        means[both], variances[both], total = self.posterior.change(ends[0][both], ends[1][both])
        means[starts], variances[starts] = self.posterior.level(ends[1][starts])
        means[stops], variances[stops] = self.posterior.level(ends[0][stops])
        means[stops] *= -1
        return means, variances, float((np.sqrt(total) + np.sqrt(variances[starts | stops]).sum()) ** 2)


class Level(NamedTuple):
    """Sums at some points: by the networks, and the plant's expected value and its standard deviation."""

    predicted: Array
    mean: Array
    deviation: Array


class Change(NamedTuple):
    """As `Level`, for the change in one sum; with the standard deviation of the total over the rows."""

    predicted: Array
    mean: Array
    deviation: Array
    total_deviation: float

    @property
    def corrected(self) -> Array:
        """A gain that was sought out, less James and Stein's term for the optimism that is left when the
        prior itself was fitted to the log. A loss stays as it is."""
        gain = np.maximum(self.mean, 0)
        return self.mean - np.minimum(gain, 2 * self.deviation**2 / np.where(gain > 0, gain, 1))


def sources(columns: ProblemColumns, terms: Array) -> list[Source]:
    """The uncertain outputs that some row of `terms` uses."""
    found, column, used = [], columns.outputs.start, np.count_nonzero(terms, axis=0)
    parts = zip(columns.models, columns.inputs_of, columns.context_of, columns.switches, strict=True)
    for model, inputs, context, switch in parts:
        for k, posterior in enumerate(model.uncertainty.posteriors if model.uncertainty else ()):
            if used[column + k]:
                found.append(Source(column + k, posterior, inputs, context, switch))
        column += model.n_outputs
    return found


class Belief:
    """About `terms · columns`, for each row of `terms`. The errors of different outputs count as independent,
    and a model with no uncertainty is taken at its word."""

    def __init__(self, columns: ProblemColumns, terms: Array) -> None:
        self.columns, self.terms, self.sources = columns, terms, sources(columns, terms)

    def level(self, points: Array, contexts: Array, tunings: Array | None = None) -> Level:
        """Each of shape (points, sums)."""
        table = self.columns.table(points, contexts, tunings)
        predicted, variances = table @ self.terms.T, np.zeros(table.shape)
        for source in self.sources:
            table[:, source.column], variances[:, source.column] = source.level(points, contexts)
        return Level(predicted, table @ self.terms.T, np.sqrt(variances @ self.terms.T**2))

    def change(self, before: Array, after: Array, contexts: Array) -> Change:
        """In the first sum. Errors that the two points share cancel, so this is far surer than either
        level."""
        table, weights = (
            self.columns.table(after, contexts) - self.columns.table(before, contexts),
            self.terms[0],
        )
        predicted, variances, total = table @ weights, np.zeros(len(table)), 0.0
        for source in self.sources:
            table[:, source.column], own, own_total = source.change(before, after, contexts)
            variances += weights[source.column] ** 2 * own
            total += weights[source.column] ** 2 * own_total
        return Change(predicted, table @ weights, np.sqrt(variances), float(np.sqrt(total)))
