"""The observer of dynamics whose outputs are the states."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.observer.plant import Plant


class DirectEstimate(NamedTuple):
    """The state, and a running mean of its prediction errors, with the rate at which that learns next."""

    state: Array
    drift: Array
    learning: Array


class Direct:
    """Takes measurements as they are. A prediction that expects the mean error at every step agrees with any
    steady state of the plant, which removes a steady miss."""

    def __init__(self, plant: Plant, offset_gain: float) -> None:
        self._plant, self._rate = plant, np.full(len(plant.output_names), offset_gain)
        self._none = 0 * self._rate

    def start(self) -> DirectEstimate:
        return DirectEstimate(self._none + np.nan, self._none, self._none)

    def step(self, now: DirectEstimate, drives: Array, measured: Array) -> None:
        """There is no quicker way than `advance` and `correct`."""

    def advance(self, now: DirectEstimate, drives: Array, deviations: Array | None = None) -> DirectEstimate:
        count = len(self._plant.input_names)
        later = self._plant.advance(now.state, drives[:count], drives[count:]) + now.drift
        return DirectEstimate(later, now.drift, self._rate if deviations is None else self._none)

    def expected(self, now: DirectEstimate) -> Array:
        return now.state

    def correct(self, now: DirectEstimate, measured: Array, complete: bool, restart: bool) -> DirectEstimate:
        errors = measured - now.state
        drift = now.drift if restart else now.drift + now.learning * np.where(errors == errors, errors, 0)
        return DirectEstimate(
            measured if complete else np.where(np.isnan(measured), now.state, measured), drift, self._none
        )

    def state(self, now: DirectEstimate) -> Array:
        return now.state

    def corrections(self, now: DirectEstimate) -> tuple[Array, Array]:
        return now.drift, self._none
