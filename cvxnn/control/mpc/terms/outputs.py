"""The costs and limits that bear on states and outputs."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_row, as_schedule
from cvxnn.control.curvature import CONCAVE, CONVEX
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.terms.base import PlanTerm, StageView, Step, read_sizes, side_labels
from cvxnn.program.program import Indices
from cvxnn.program.terms import Cost, Limits, Prices, SoftLimits, Squares


class _Bands:
    """For a term on some sides of the outputs: how far each may rise."""

    _picks: Indices

    def _ends(self, step: Step, upper: Array, lower: Array) -> Array:
        return np.concatenate((upper - step.offset, step.offset - lower), axis=1).take(self._picks, 1)


class StateCost(Cost, PlanTerm):
    """`state_cost` and `terminal_cost`."""

    setting, varies = "state_cost", False

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        costs = as_schedule(given["state_cost"], "state_cost", dynamics.state_names, steps)
        costs[-1] += as_row(given["terminal_cost"], "terminal_cost", dynamics.state_names)
        return costs

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        costs = frame.goal.settings[cls.setting]
        wrong = frame.goal.state_bends == np.where(costs > 0, CONCAVE, CONVEX)
        return (
            cls((costs * ~wrong) @ frame.states[0] + (costs * wrong) @ frame.states[1])
            if costs.any()
            else None
        )


class OutputPrices(Prices, PlanTerm):
    """`output_cost`."""

    _sides: Array

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        sizes = np.tile(frame.shape.prices, 2) @ abs(frame.sides) / 2
        if not len(columns := np.flatnonzero(sizes)) and not any(frame.shape.prices):
            return None
        columns = columns if len(columns) else np.zeros(1, np.int64)
        term = cls(columns, sizes[columns])
        term._sides = frame.sides[:, columns]
        return term

    def numbers(self, step: Step) -> Array:
        prices = step.terms.output_cost
        slopes = np.maximum(np.concatenate((prices, -prices), axis=1), 0).dot(step.lift(self._sides))
        return np.concatenate((slopes, prices.dot(step.offset)[:, None]), axis=1)


def _one_sided(frame: StageView) -> list[int]:
    """The tracked outputs whose two sides are different functions."""
    count = len(frame.sides) // 2
    return [i for i in frame.shape.tracked if (frame.sides[i] != -frame.sides[count + i]).any()]


class Tracking(Squares, PlanTerm):
    """`set_points`, with `tracking_weight` and `terminal_weight`."""

    setting = "tracking"
    _picks: Indices

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        weights = read_sizes(given, "tracking_weight", dynamics.output_names, steps, 1.0)
        weights[-1] += as_row(given["terminal_weight"], "terminal_weight", dynamics.output_names)
        read_sizes(given, "terminal_weight", dynamics.output_names, 1)
        return weights

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = np.array([i for i in frame.shape.tracked if i not in _one_sided(frame)], np.int64)
        term = cls(frame.sides[picks], frame.goal.settings[cls.setting][:, picks])
        term._picks = picks
        return term if len(picks) else None

    def numbers(self, step: Step) -> Array:
        return (step.terms.set_points - step.offset).take(self._picks, 1)


class OneSidedTracking(SoftLimits, PlanTerm, _Bands):
    """A set point on a curved output, as the squares of its excess and of its shortfall."""

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        if not (own := _one_sided(frame)):
            return None
        picks = np.array([*own, *(len(frame.sides) // 2 + i for i in own)])
        term = cls(frame.sides[picks], frame.goal.settings["tracking"][:, own + own], squared=True)
        term._picks = picks
        return term

    def numbers(self, step: Step) -> Array:
        return self._ends(step, step.terms.set_points, step.terms.set_points)


class SoftOutputLimits(SoftLimits, PlanTerm, _Bands):
    """`soft_limits`, with `violation_cost`."""

    setting = "violation_cost"

    @staticmethod
    def read(given: Mapping[str, Any], dynamics: Dynamics, steps: int) -> Array:
        return read_sizes(given, "violation_cost", dynamics.output_names, steps)

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        if not frame.shape.soft:
            return None
        picks, names = np.array(frame.shape.soft), frame.goal.dynamics.output_names
        costs = np.tile(frame.goal.settings[cls.setting], 2)[:, picks]
        if free := list(dict.fromkeys(names[k % len(names)] for k in picks[~costs.any(axis=0)])):
            raise InputError(
                f"Soft limits on {list_names(free)} need a violation_cost: what one unit outside them costs "
                "for one step, in the units of the other costs."
            )
        term = cls(frame.sides[picks], costs)
        term._picks = picks
        return term

    def numbers(self, step: Step) -> Array:
        return self._ends(step, step.terms.soft_upper, step.terms.soft_lower)


class HardOutputLimits(Limits, PlanTerm, _Bands):
    """`output_limits`."""

    @classmethod
    def of(cls, frame: StageView) -> Self | None:
        picks = np.array(frame.shape.hard, np.int64)
        term = cls(
            frame.sides[picks], side_labels(frame.goal.dynamics.output_names, picks, "the {} limit of {!r}")
        )
        term._picks = picks
        return term if len(picks) else None

    def numbers(self, step: Step) -> Array:
        return self._ends(step, step.terms.hard_upper, step.terms.hard_lower)
