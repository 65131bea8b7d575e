"""The numbers that a step puts into a layout's program."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.program.checker import as_fractions
from cvxnn.program.program import Instance

if TYPE_CHECKING:
    from cvxnn.control.mpc.layout import Layout

# A hard limit that is absent at some steps lies this many scales away there, and gets no multiplier.
_FAR = 1e6


class Template:
    """What follows from the limits, set points and output prices, which seldom change between steps."""

    def __init__(self, layout: Layout, terms: Terms, exact: bool) -> None:
        self._layout, self.terms, self._exact = layout, terms, exact
        self._lift: Callable[[Any], Array] = as_fractions if exact else np.asarray
        lift, goal, parts, width = self._lift, layout.goal, layout.parts, layout.sides.shape[1]
        self._tuning = lift(layout.program.usual_tuning.copy())
        self._limits = lift(np.zeros(len(layout.program.row_scales)))
        stages, rows = self._by_step(self._tuning, self._limits)
        self._offsets: list[tuple[slice, Array]] = []
        """Biases of each stage, and their slopes in the outputs' constant offset."""

        if "price" in parts:
            price, part = lift(terms.output_cost), parts["price"]
            stages[:, part][:, :-1] = np.maximum(np.hstack((price, -price)), 0).dot(lift(layout.sides))
            self._offsets.append((slice(part.stop - 1, part.stop), price[:, None]))
        for name, upper, lower, picks in (
            ("soft", terms.soft_upper, terms.soft_lower, layout.soft),
            ("excess", terms.set_points, terms.set_points, layout.bent),
            ("miss", terms.set_points, terms.set_points, layout.straight),
        ):
            if name in parts:
                ends, slopes, present = self._ends(upper, lower, picks)
                biases = slice(parts[name].start + width, parts[name].start + width + len(picks))
                stages[:, biases] = -ends
                self._offsets.append((biases, slopes))
                if name != "miss":  # the hinge of an absent limit is shut by its gate
                    stages[:, biases.stop + width :][:, : len(picks)] = lift(present * 1.0)
        if count := len(layout.hard):
            ends, self._hard_slopes, present = self._ends(terms.hard_upper, terms.hard_lower, layout.hard)
            far = _FAR * layout.program.row_sizes[1:].reshape(goal.horizon, -1)[:, :count] + 1
            rows[:, :count] = np.where(present, ends, lift(far))
        rates = lift(goal.rates[layout.rated])
        rows[:, count:] = np.concatenate((rates, rates))

    def instance(self, terms: Terms, now: Situation, maps: Array | None) -> Instance:
        layout, lift = self._layout, self._lift
        goal, parts, tuning, limits = layout.goal, layout.parts, self._tuning.copy(), self._limits.copy()
        stages, rows = self._by_step(tuning, limits)
        tuning[: len(now.state)] = lift(now.state)
        if "move" in parts:
            first = tuning[parts["move"]].reshape(2, -1)
            first[0], first[1] = (0, 0) if now.previous is None else (1, -lift(now.previous))
        stages[:, parts["dynamics"]] = layout.stage.tunings(now.disturbances, now.drift, self._exact)
        if maps is not None:
            stages[:, parts["twin"]] = lift(maps)
        offset, count = lift(goal.dynamics.baseline) + lift(now.shift), len(layout.hard)
        for biases, slopes in self._offsets:
            stages[:, biases] += slopes @ offset
        if count:
            rows[:, :count] -= self._hard_slopes @ offset
        if len(layout.rated):
            lowest, highest = goal.lower[0], goal.upper[0]
            if now.previous is not None:
                # An input that is out of its bounds counts as being on them, or no plan could exist.
                lowest = highest = np.minimum(np.maximum(now.previous, lowest), highest)
            rows[0, count:] += lift(np.concatenate((highest[layout.rated], -lowest[layout.rated])))
        return Instance(lift(terms.input_cost.ravel()), tuning, limits)

    def _by_step(self, tuning: Array, limits: Array) -> tuple[Array, Array]:
        steps = self._layout.goal.horizon
        return tuning[self._layout.head :].reshape(steps, -1), limits[1:].reshape(steps, -1)

    def _ends(self, upper: Array, lower: Array, picks: list[int]) -> tuple[Array, Array, np.ndarray]:
        """How far each picked side may rise, its slopes in the offset, and where it is limited at all."""
        ends, signs = np.concatenate((upper, -lower), axis=1)[:, picks], np.eye(upper.shape[1])
        present = np.isfinite(ends)
        slopes = present[..., None] * np.concatenate((signs, -signs))[picks]
        return self._lift(np.where(present, ends, 0)), self._lift(slopes), present
