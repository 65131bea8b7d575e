"""A problem as the plant sees it: what a move would save, and whether it is allowed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.advice.belief import Belief, Change
from cvxnn.advice.margins import PlantLimits
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.domains import Domains

# The posterior's own family of functions may be wrong. So a saving's deviation also holds this share of the
# saving, and this share of its difference from the network's figure.
_OF_SAVING, _OF_DISAGREEMENT = 0.05, 0.5


@dataclass(frozen=True, eq=False)
class Decision:
    """Make `weights · columns + costs · x + x · quadratic · x` small, within the bounds and limits.
    `contexts` and `costs` have a row for each decision."""

    columns: ProblemColumns
    weights: Array
    quadratic: Array
    lower: Array
    upper: Array
    limits: PlantLimits
    contexts: Array
    costs: Array
    domains: Domains | None = None

    @cached_property
    def objective(self) -> Belief:
        return Belief(self.columns, self.weights[None])

    def priced(self, points: Array) -> Array:
        """The part of the objective that is known exactly."""
        return ((self.costs + points @ self.quadratic) * points).sum(axis=1)

    def expected(self, points: Array) -> Array:
        """The objective on the plant."""
        return self.objective.level(points, self.contexts).mean[:, 0] + self.priced(points)

    def saving(self, before: Array, after: Array) -> Change:
        """What moving from one row of settings to the other saves on the plant."""
        change, priced = (
            self.objective.change(after, before, self.contexts),
            self.priced(before) - self.priced(after),
        )
        doubt = np.hypot(_OF_SAVING * change.mean, _OF_DISAGREEMENT * (change.predicted - change.mean))
        doubt *= bool(self.objective.sources)
        deviation, total = np.hypot(change.deviation, doubt), np.hypot(change.total_deviation, doubt.sum())
        return Change(change.predicted + priced, change.mean + priced, deviation, float(total))

    def within_bounds(self, points: Array) -> Mask:
        """For each input of each row, whether it keeps to the user's bounds, and is whole if it must be."""
        if self.domains is None:
            return (points >= self.lower) & (points <= self.upper)
        return replace(self.domains, running=np.array((self.lower, self.upper))).contains(points)

    def alike(self, points: Array, others: Array) -> Mask:
        """For each pair of rows, whether the settings between them are settings too."""
        return np.ones(len(points), bool) if self.domains is None else self.domains.alike(points, others)

    def unused(self, points: Array) -> Mask:
        """For each input of each row, whether only machines that are off read it."""
        columns, d = self.columns, len(self.lower)
        used = (self.costs != 0) | self.quadratic.any(axis=0) | self.limits.belief.terms[:, :d].any(axis=0)
        for running, inputs, switch in zip(
            columns.running(points).T, columns.inputs_of, columns.switches, strict=True
        ):
            used[:, inputs] |= running[:, None] | (inputs == switch)
        return ~used

    def allows(self, points: Array) -> Mask:
        """For each row, whether the bounds hold, and the limits with their confidence."""
        return self.within_bounds(points).all(axis=1) & self.limits.hold(points, self.contexts)

    def rejects(self, points: Array) -> Mask:
        """For each row, whether a bound is broken, or a limit more likely than not."""
        level = self.limits.belief.level(points, self.contexts)
        likely = np.where(self.limits.uncertain, level.mean, level.predicted)
        return ~(self.within_bounds(points).all(axis=1) & self.limits.met(likely, points, self.contexts))

    @cached_property
    def follows_rule(self) -> Mask:
        """For each input, whether the log of some model that matters shows it only as a rule of the
        context."""
        follows, column = np.zeros(len(self.lower), bool), self.columns.outputs.start
        used = (self.weights != 0) | self.limits.belief.terms.any(axis=0)
        for model, inputs in zip(self.columns.models, self.columns.inputs_of, strict=True):
            if model.uncertainty and used[column : column + model.n_outputs].any():
                follows[inputs] |= model.uncertainty.follows_rule
            column += model.n_outputs
        if self.domains is not None:  # a machine's own log holds a plain on/off switch only as a constant
            on_off = self.domains.running[0] == self.domains.running[1]
            follows &= ~(on_off & np.isin(np.arange(len(follows)), np.array(self.columns.switches, float)))
        return follows

    def moves(self, belief: Belief) -> Mask:
        """For each input, whether it clearly changes one of a belief's sums."""
        d, used = len(self.lower), np.any(belief.terms, axis=0)
        moves = used[:d].copy()
        for source in belief.sources:
            moves[source.inputs] |= ~source.posterior.inert | (source.inputs == source.switch)
            used[source.column] = False
        return moves | used[self.columns.outputs].any()  # an output with no posterior may depend on any

    @cached_property
    def pays(self) -> Mask:
        """For each input, whether it clearly changes the objective."""
        return self.moves(self.objective) | self.costs.any(axis=0) | self.quadratic.any(axis=0)
