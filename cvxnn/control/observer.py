"""The present state, and the model's lasting error, from the measurements so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cvxnn.arrays import Array
from cvxnn.control.schedules import as_series
from cvxnn.control.slopes import tangent
from cvxnn.errors import InputError

if TYPE_CHECKING:
    from cvxnn.control.dynamics import Dynamics

MOST_HISTORY = 2_000


@dataclass(frozen=True, eq=False)
class Noise:
    """A settled filter's `gain` and the covariance of its `surprise`; the states' `mean` and `spread` in the log."""

    gain: Array
    surprise: Array
    mean: Array
    spread: Array


class Observer:
    """An extended Kalman filter in innovation form. It starts in doubt and settles to the trained gain.

    `offset` is a running mean of the surprises. A prediction that expects it at every step agrees with any
    steady state of the plant, which is what removes a steady miss.
    """

    def __init__(self, dynamics: Dynamics, offset_gain: float = 0.0) -> None:
        self.dynamics, self.offset_gain = dynamics, offset_gain
        noise, self._identity = dynamics.noise, np.eye(dynamics.n_states)
        self.gain = noise.gain if noise else self._identity
        self.state = noise.mean if noise else np.full(dynamics.n_states, np.nan)
        self.offset = np.zeros(len(dynamics.output_names))
        self._doubt = 4 * noise.spread if noise else self._identity

    @classmethod
    def after(cls, dynamics: Dynamics, inputs: Any, outputs: Any, disturbances: Any, offset_gain: float = 0.0) -> Self:
        """The filter once it has seen a history, of which the last `MOST_HISTORY` rows count."""
        seen = as_series(outputs, "past_outputs", dynamics.output_names, gaps=True)
        if len(seen) == 1 and inputs is None:
            moves = weather = np.zeros((0, 0))
        else:
            moves = as_series(inputs, "past_inputs", dynamics.input_names)
            weather = as_series(disturbances, "past_disturbances", dynamics.disturbance_names, len(moves))
        if len(seen) - len(moves) not in (0, 1):
            raise InputError(
                f"past_inputs has {len(moves)} rows and past_outputs {len(seen)}. Give as many of each, or one "
                "more row of outputs for the present measurement."
            )
        observer, first = cls(dynamics, offset_gain), max(0, len(seen) - MOST_HISTORY)
        for k in range(first, len(seen)):
            observer.correct(seen[k])
            if k < len(moves):
                observer.advance(moves[k], weather[k])
        if np.isnan(seen[first:]).all(axis=0).any() or np.isnan(observer.state).any():
            raise InputError("past_outputs must hold a recent measurement of every output. Give more rows.")
        return observer

    def correct(self, measured: Array) -> None:
        """Take in the present outputs. NaN stands for a missing one."""
        dynamics, noise, known = self.dynamics, self.dynamics.noise, ~np.isnan(measured)
        if noise is None:
            surprise = measured - self.state
            self.state = np.where(known, measured, self.state)
            self.offset = np.where(np.isnan(surprise), self.offset, self._blend(surprise))
            return
        readout, settled, gain, doubt = dynamics.readout, noise.surprise, self.gain, self._doubt
        surprise = measured - readout @ self.state - dynamics.baseline
        if not known.all():
            readout, settled, gain = readout[known], settled[np.ix_(known, known)], gain[:, known]
            surprise = surprise[known]
        shared = doubt @ readout.T
        inverse = np.linalg.inv(readout @ shared + settled)
        weighed = inverse @ surprise
        lasting = settled @ weighed  # the part that doubt about the start does not explain
        self.state = self.state + shared @ weighed + gain @ lasting
        kept, learnt = self._identity - gain @ readout, shared @ inverse
        rest = kept - kept @ learnt @ readout
        self._doubt = rest @ doubt @ rest.T + kept @ learnt @ settled @ (kept @ learnt).T
        filled = self.offset.copy()
        filled[known] = lasting
        self.offset = self._blend(filled)

    def _blend(self, surprise: Array) -> Array:
        return self.offset + self.offset_gain * (surprise - self.offset)

    def advance(self, inputs: Array, disturbances: Array) -> None:
        """Move one step on."""
        model, noise = self.dynamics.model, self.dynamics.noise
        if noise is None:
            self.state = self.dynamics.advance(self.state, inputs, disturbances)
            return
        point = np.concatenate((self.state, inputs, disturbances))
        matrix, offset = tangent(model, model.base_tuning, point)
        self.state, moved = matrix @ point + offset, matrix[:, : len(offset)]
        self._doubt = moved @ self._doubt @ moved.T + 1e-14 * noise.spread

    def corrections(self) -> tuple[Array, Array]:
        """What a prediction adds to each next state, and to each output."""
        drift = self.gain @ self.offset
        return drift, self.offset - self.dynamics.readout @ drift
