"""Margins that make limits on fitted outputs hold on the plant.

A limit `g(x) ≤ side` holds with its confidence where `mean(x) + z · deviation(x) ≤ side`, by the posterior.
That is not convex, so the program keeps the network `ĝ` and tightens the side by a margin:

    ĝ(x) ≤ side − margin,    margin = max(mean(x) + z · deviation(x) − ĝ(x), 0) at the answer x.

The margin depends on the answer, and is found by solving again until the two agree, usually once. It covers
the network's own error at the answer too, however hard the optimiser has sought that out.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask
from cvxnn.advice.belief import Belief, Level
from cvxnn.model.columns import ProblemColumns

CONFIDENCE = 0.95
_ROUNDS, _FREE_ROUNDS = 12, 4
# A margin aims this many deviations above the need, and will do up to this many times as far.
_AIM, _ENOUGH = 0.1, 3.0


class PlantLimits:
    """The user's limits `terms · columns ≤ sides`. `confidences` is 0 for a limit on the bare model.

    Attributes:
        uncertain: Which limits get a margin.
    """

    def __init__(self, columns: ProblemColumns, terms: Array, sides: Array, confidences: Array) -> None:
        self.belief, self.sides, self.confidences = Belief(columns, terms), sides, confidences
        self.uncertain = (confidences > 0) & terms[:, [own.column for own in self.belief.sources]].any(axis=1)
        # The limits must hold together, so they share the risk. Half of it is kept back, since an optimiser
        # favours the points where the posterior happens to be too hopeful.
        risks = (1 - confidences) / (2 * max(self.uncertain.sum(), 1))
        self.scores = np.array([-NormalDist().inv_cdf(risk) for risk in risks]) * self.uncertain

    def cautious(self, level: Level) -> Array:
        """The value of each limited sum that must not pass its side."""
        bound = np.maximum(level.mean + self.scores * level.deviation, level.predicted)
        return np.where(self.uncertain, bound, level.predicted)

    def met(self, values: Array, points: Array, contexts: Array) -> Mask:
        """For each row, whether all its values are within their sides, but for a solver's rounding."""
        terms, outputs = abs(self.belief.terms).T, self.belief.columns.outputs
        sizes = abs(points) @ terms[: outputs.start] + abs(contexts) @ terms[outputs.stop :]
        leeway = 1e-9 * (abs(values) + abs(self.sides)) + 1e-12 * (1 + sizes)
        return np.all(values - self.sides <= leeway, axis=1)

    def hold(self, points: Array, contexts: Array) -> Mask:
        """For each row, whether every limit holds with its confidence."""
        return self.met(self.cautious(self.belief.level(points, contexts)), points, contexts)

    def settle(
        self, solve: Callable[[NDArray[np.intp], Array], Array], contexts: Array, tunings: Array | None
    ) -> Array:
        """The margins for each row of context, shape (rows, limits). One row of `tunings` may serve all.

        `solve` takes some row numbers and their margins, and returns their optima, NaN where there is none.
        Each row is solved last with the margins returned. If none make its limits hold, they leave it
        infeasible.
        """
        count = len(contexts)
        margins = np.zeros((count, len(self.sides)))
        # For each row, the latest margins that gave an answer; an answer that holds; and no answer.
        solvable, safe, blocked = np.full((3, *margins.shape), np.nan)
        rows = np.arange(count)
        for attempt in range(_ROUNDS):
            used, retry = margins[rows], rows[:0]
            points = solve(rows, used)
            if np.count_nonzero(lost := np.isnan(points[:, 0])):
                retry = rows[lost] if attempt else retry
                blocked[retry] = margins[retry]
                margins[retry] = (margins[retry] + solvable[retry]) / 2
                rows, points, used = rows[~lost], points[~lost], used[~lost]
            own = tunings if tunings is None or len(tunings) == 1 else tunings[rows]
            level = self.belief.level(points, contexts[rows], own)
            needed, room = self.cautious(level) - level.predicted, self.sides - level.predicted
            aim = _AIM * level.deviation * self.uncertain
            holds = (needed <= np.maximum(used, room)).all(axis=1)
            again = ~holds
            if 0 < attempt < _FREE_ROUNDS:  # a binding limit's margin may also be too large
                again |= ((room - used <= aim) & (used > needed + _ENOUGH * aim)).any(axis=1)
            if not (np.count_nonzero(again) or len(retry)):
                return margins
            solvable[rows], safe[rows[holds]], wanted = used, used[holds], needed + aim * (needed > 0)
            if attempt >= _FREE_ROUNDS:  # the answer keeps moving, so margins now only grow, ever faster
                wanted = np.maximum(used, wanted + (wanted - used) * 2.0 ** (attempt - _FREE_ROUNDS))
            margins[rows[again]] = wanted[again]
            rows = np.concatenate((rows[again], retry))
        for fallback in (blocked, safe):
            margins[rows] = np.where(np.isnan(fallback[rows]), margins[rows], fallback[rows])
        solve(rows, margins[rows])
        return margins
