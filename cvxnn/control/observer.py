"""The present state, and the model's lasting error, from the measurements so far."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.control.schedules import as_series
from cvxnn.model import ConvexModel

if TYPE_CHECKING:
    from cvxnn.control.dynamics import Dynamics

MOST_HISTORY = 2_000


@dataclass(frozen=True, eq=False)
class Noise:
    """A settled filter's `gain` and the covariance of its `surprise`; the states' `mean` and `spread` in the
    log."""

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
        self.last_input: Array | None = None
        self._doubt = 4 * noise.spread if noise else self._identity

    @classmethod
    def after(
        cls,
        dynamics: Dynamics,
        inputs: Any,
        outputs: Any,
        disturbances: Any,
        present: Any = None,
        offset_gain: float = 0.0,
    ) -> Self:
        """The filter once it has seen a history, of which the last `MOST_HISTORY` rows count."""
        names = dynamics.output_names
        seen = (
            np.zeros((0, len(names)))
            if outputs is None
            else as_series(outputs, "past_outputs", names, gaps=True)
        )
        if present is not None:
            seen = np.vstack((seen, as_series(present, "measured", names, 1, gaps=True)))
        if len(seen) == 1 and inputs is None:
            moves = weather = np.zeros((0, 0))
        else:
            moves = as_series(inputs, "past_inputs", dynamics.input_names)
            weather = as_series(disturbances, "past_disturbances", dynamics.disturbance_names, len(moves))
        if len(seen) - len(moves) not in (int(present is not None), 1):
            raise InputError(
                f"The history has {len(moves)} rows of inputs and {len(seen)} of outputs. Give "
                "as many of each, "
                "and at most one more row of outputs for the present measurement."
            )
        observer, first = cls(dynamics, offset_gain), max(0, len(seen) - MOST_HISTORY)
        for k in range(first, len(seen)):
            observer.correct(seen[k])
            if k < len(moves):
                observer.advance(moves[k], weather[k])
        if len(seen) == len(moves):
            observer.correct(np.full(len(names), np.nan))
        if np.isnan(seen[first:]).all(axis=0).any() or np.isnan(observer.state).any():
            raise InputError("The history must hold a recent measurement of every output. Give more rows.")
        return observer

    def next(self, inputs: Array, disturbances: Array, measured: Any) -> Self:
        """A new filter, one step and one measurement on."""
        later = copy.copy(self)
        later.advance(inputs, disturbances)
        later.correct(as_series(measured, "measured", self.dynamics.output_names, 1, gaps=True)[0])
        return later

    def correct(self, measured: Array) -> None:
        """Take in the present outputs. NaN stands for a missing one, which is expected to bring the
        usual surprise."""
        dynamics, noise, known = self.dynamics, self.dynamics.noise, ~np.isnan(measured)
        if noise is None:
            surprise = measured - self.state
            self.state = np.where(known, measured, self.state + self.offset)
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
        filled = self.offset.copy()
        filled[known] = lasting
        self.state = self.state + shared @ weighed + self.gain @ filled
        kept, learnt = self._identity - gain @ readout, shared @ inverse
        rest = kept - kept @ learnt @ readout
        self._doubt = rest @ doubt @ rest.T + kept @ learnt @ settled @ (kept @ learnt).T
        self.offset = self._blend(filled)

    def _blend(self, surprise: Array) -> Array:
        return self.offset + self.offset_gain * (surprise - self.offset)

    def advance(self, inputs: Array, disturbances: Array) -> None:
        """Move one step on."""
        model, noise = self.dynamics.model, self.dynamics.noise
        self.last_input = inputs.copy()
        if noise is None:
            self.state = self.dynamics.advance(self.state, inputs, disturbances)
            return
        self.state, moved = _with_slopes(model, np.concatenate((self.state, inputs, disturbances)))
        self._doubt = moved @ self._doubt @ moved.T + 1e-14 * noise.spread

    def corrections(self) -> tuple[Array, Array]:
        """What a prediction adds to each next state, and to each output."""
        drift = self.gain @ self.offset
        return drift, self.offset - self.dynamics.readout @ drift


def _with_slopes(model: ConvexModel, point: Array) -> tuple[Array, Array]:
    """The next state, and its slopes in the state, for a model with no context."""
    centred, count = point - model.input_center, model.n_outputs
    values, slopes = model.input_weights[0] @ centred + model.biases[0], model.input_weights[0][:, :count]
    for own, hidden, bias in zip(
        model.input_weights[1:], model.hidden_weights, model.biases[1:], strict=True
    ):
        passed = hidden * np.where(values > 0, 1, model.leak)
        values, slopes = passed @ values + own @ centred + bias, passed @ slopes + own[:, :count]
    return values, slopes
