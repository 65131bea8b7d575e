"""Whether to leave today's settings for the optimum, and what that will save.

The network's own figure is too hopeful, since the optimiser picks the point where its error looks best. The
saving here is the posterior's expectation instead. That is given the whole log, and so is not changed by the
fact that the point was chosen from the same log (Smith and Winkler, The Optimizer's Curse, 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask
from cvxnn.advice.decision import Decision
from cvxnn.model.columns import ProblemColumns

COVERAGE = 0.9
_SCORE = NormalDist().inv_cdf((1 + COVERAGE) / 2)
_ROUNDING = 1e-12  # of the objective: a smaller saving is none
_SHARES = (1.0, 0.75, 0.5, 0.25)  # of the way to the optimum

OPTIMUM = "Move to the optimum."
PART_WAY = "Move part of the way to the optimum: the log supports no more."
BROKEN = "Move: today's settings break a bound or a limit."
NO_OPTIMUM = "Keep today's settings: the problem has no solution in this context."
RULE = "Keep today's settings: in the log they only follow a rule, so it cannot show what a change would do."
NO_EFFECT = "Keep today's settings: the log shows no clear effect of them."
TOO_SMALL = "Keep today's settings: the log does not show that a change saves anything."
UNSAFE = "Keep today's settings: the log does not show that the limits would hold after a change."

UNCONFIRMED = (
    "The saving is unconfirmed: a log cannot rule out a cause that nobody logged. A randomised trial can "
    "(cvxnn schedule, then cvxnn trial)."
)
NO_INTERVAL = (
    "The model carries no uncertainty, so the saving is the network's own figure, which tends to be too "
    "hopeful, and has no interval."
)


class Saving(NamedTuple):
    """An expected saving and its 90% interval."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Advice:
    """What to do in each context. A saving is in the objective's units, and positive when the plant does
    better.

    Attributes:
        names: The inputs.
        points: The settings to use, shape (rows, inputs): the current ones wherever no change is supported.
        savings: Expected on the plant. `low` and `high` are the ends of its 90% interval.
        reasons: For each row, what to do and why.
        today: The objective expected at the current settings.
        total: The saving summed over the rows.
    """

    names: tuple[str, ...]
    current: Array
    points: Array
    savings: Array
    low: Array
    high: Array
    reasons: tuple[str, ...]
    today: Array
    total: Saving
    notes: tuple[str, ...]
    columns: ProblemColumns

    @property
    def settings(self) -> dict[str, NDArray[Any]]:
        """`points` as named columns, with each category as text."""
        return self.columns.by_name(self.points, self.names)

    @property
    def changed(self) -> Mask:
        """For each row, whether the advice is to change anything."""
        return (self.points != self.current).any(axis=1)

    @property
    def summary(self) -> str:
        """The saving in a sentence."""
        rows, (expected, low, high) = len(self.points), self.total
        if not self.changed.any():
            return "No saving is claimed: keep today's settings."
        text = f"Expected saving: {expected:.4g}"
        if high > low:
            text += f" (90% interval {low:.4g} to {high:.4g})"
        if (self.today > 0).all() or (self.today < 0).all():
            text += f", or {expected / abs(self.today.sum()):.1%}"
        return text + (
            f", in total, by changing {self.changed.sum():,} of {rows:,} rows." if rows > 1 else "."
        )

    @classmethod
    def joined(cls, parts: Sequence["Advice"]) -> "Advice":
        """Advice on several batches as one. They share a model, so their errors are taken to add up in
        full."""
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("current", "points", "savings", "low", "high", "today")
        }
        return cls(
            names=parts[0].names,
            columns=parts[0].columns,
            reasons=tuple(reason for part in parts for reason in part.reasons),
            total=Saving(*map(sum, zip(*(part.total for part in parts), strict=True))),
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
            **arrays,
        )

    def __repr__(self) -> str:
        return f"<Advice. {self.summary}>"


def advise(decision: Decision, current: Array, optima: Array, sign: int, notes: tuple[str, ...]) -> Advice:
    """`optima` is NaN where there is none. `sign` is −1 if the user's objective is a gain."""
    solved, follows = ~np.isnan(optima[:, 0]), decision.follows_rule
    optima = np.where(solved[:, None], optima, current)
    # An input stays where it is if the log cannot speak for it, or if it changes nothing.
    idle = ~(decision.pays | decision.moves(decision.limits.belief))
    unused = decision.unused(optima)
    kept = (follows | idle | unused) & decision.within_bounds(current)
    for places in decision.columns.choices.values():
        kept[:, places] = kept[:, places].all(axis=1, keepdims=True)
    targets = np.where(kept, current, optima)
    gradual = decision.alike(current, targets)  # there is no part of the way to another staging

    points, best, today = current.copy(), np.zeros(len(current)), decision.expected(current)
    reasons, safe = np.full(len(current), TOO_SMALL, dtype=object), np.zeros(len(current), bool)
    if not (decision.pays & ~follows).any():
        reasons[:] = RULE if follows.any() else NO_EFFECT
    else:
        for share in _SHARES:
            trial = targets if share == 1 else current + share * (targets - current)
            saving, allowed = decision.saving(current, trial), decision.allows(trial)
            if share == 1:  # the solver has checked the optimum, to its own tolerance
                allowed |= ((trial == optima) | unused).all(axis=1) & solved
            else:
                allowed &= gradual
            # A shorter step must beat the optimum by more than their errors could explain.
            worth = saving.mean - (share < 1) * (best > 0) * saving.deviation
            better = (
                allowed & (saving.mean > _SCORE * saving.deviation + _ROUNDING * abs(today)) & (worth > best)
            )
            points[better], best[better] = trial[better], saving.mean[better]
            reasons[better], safe = OPTIMUM if share == 1 else PART_WAY, safe | allowed
        reasons[~safe] = UNSAFE
    forced = decision.rejects(current) & solved & (best == 0) & ~follows.all()
    if forced.any():
        points[forced] = np.where(decision.allows(targets)[:, None], targets, optima)[forced]
        reasons[forced] = BROKEN
    reasons[~solved] = NO_OPTIMUM

    saving, columns = decision.saving(current, points), decision.columns
    reach, total_reach = _SCORE * saving.deviation, _SCORE * saving.total_deviation
    fitted = (
        any(model.report for model in columns.models[: columns.count])
        and decision.weights[columns.outputs].any()
    )
    if fitted and not decision.objective.sources:
        reach, total_reach, notes = np.full(len(reach), np.nan), np.nan, (*notes, NO_INTERVAL)
    if fitted and (points != current).any():
        notes = (*notes, UNCONFIRMED)
    savings, optimism = saving.corrected, saving.mean - saving.corrected
    # The optimism may be as large again. But a change that was chosen for its saving has shown one above
    # zero.
    low = np.maximum(savings - optimism - reach, np.where(best > 0, 0, -np.inf))
    expected = float(savings.sum())
    total = Saving(
        expected,
        max(expected - float(optimism.sum()) - total_reach, float(low.sum())),
        expected + total_reach,
    )
    return Advice(
        columns.input_names,
        current,
        points,
        savings,
        low,
        savings + reach,
        tuple(reasons),
        sign * today,
        total,
        notes,
        columns,
    )
