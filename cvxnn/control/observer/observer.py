"""The estimate that a controller carries from step to step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from cvxnn._core.arrays import Array, Columns, Mask
from cvxnn._core.errors import InputError
from cvxnn._core.marks import Screen
from cvxnn.control.observer.bank import Bank
from cvxnn.control.observer.direct import Direct
from cvxnn.control.observer.history import read_history
from cvxnn.control.observer.plant import Plant, usual_ranges
from cvxnn.control.schedules import as_series

OFFSET_GAIN = 0.1


@lru_cache(maxsize=8)
def _estimator(plant: Plant, offset_gain: float) -> Bank | Direct:
    return Direct(plant, offset_gain) if plant.noise is None else Bank(plant, plant.noise, offset_gain)


@dataclass(eq=False)
class Observer:
    """The state and the unmeasured loads after the measurements so far. A step gives a new one.

    Attributes:
        last_input: The inputs of the latest step, if there was one.
        message: Which of the latest readings were taken as gaps.
    """

    plant: Plant
    estimator: Bank | Direct
    estimate: Any
    screen: Screen
    last_input: Array | None = None
    message: str = ""

    @classmethod
    def start(cls, plant: Plant, offset_gain: float = OFFSET_GAIN) -> Self:
        """Before any measurement. `offset_gain` is how fast loads are learnt, from 0 (never) to 1."""
        estimator, ny = _estimator(plant, offset_gain), len(plant.output_names)
        deviations = np.sqrt(plant.noise.innovation_covariance.diagonal()) if plant.noise else np.zeros(ny)
        screen = Screen(usual_ranges(plant).part(slice(-ny, None)), deviations)
        return cls(plant, estimator, estimator.start(), screen)

    @classmethod
    def after(
        cls,
        plant: Plant,
        inputs: Columns | None,
        outputs: Columns | None,
        disturbances: Columns | None,
        present: Columns | None = None,
        offset_gain: float = 0.0,
    ) -> Self:
        """Once it has seen a history, and the `present` outputs if they are not its last row."""
        history, observer = (
            read_history(plant, inputs, outputs, disturbances, present),
            cls.start(plant, offset_gain),
        )
        believed = np.zeros(len(plant.output_names), bool)
        for k, measured in enumerate(history.outputs):
            guessed = history.deviations[k - 1] if k and history.deviations[k - 1].any() else None
            if k and guessed is None and believed.all():
                observer._step(history.drives[k - 1], measured)
                continue
            if k:
                observer._advance(history.drives[k - 1], guessed)
            believed |= ~np.isnan(observer._correct(measured, ~believed))
        observer.message = " ".join([*history.notes, observer.message]).strip()
        if not believed.all() or np.isnan(observer.state).any():
            remedy = "A plan needs a recent measurement of every output. Give a history with more rows."
            raise InputError(f"{observer.message} {remedy}".strip())
        return observer

    def next(self, inputs: Array, disturbances: Array, measured: Columns) -> Self:
        """One step and one measurement on."""
        later = type(self)(self.plant, self.estimator, self.estimate, self.screen)
        reading = as_series(measured, "measured", self.plant.output_names, 1, gaps=True)[0]
        later._step(np.concatenate((inputs, disturbances), dtype=float), reading)
        return later

    @property
    def state(self) -> Array:
        return self.estimator.state(self.estimate)

    def corrections(self) -> tuple[Array, Array]:
        """What a prediction adds to each next state, and to each output."""
        return self.estimator.corrections(self.estimate)

    def _step(self, drives: Array, measured: Array) -> None:
        """The quick way stands if every reading turns out to be ordinary."""
        if quick := self.estimator.step(self.estimate, drives, measured.copy()):
            estimate, expected = quick
            screen, believed, leapt = self.screen.after(measured, expected)
            if not (leapt or math.isnan(sum(believed.tolist()))):
                self.estimate, self.screen, self.message = estimate, screen, ""
                self.last_input = drives[: len(self.plant.input_names)]
                return
        self._advance(drives)
        self._correct(measured)

    def _advance(self, drives: Array, deviations: Array | None = None) -> None:
        self.estimate = self.estimator.advance(self.estimate, drives, deviations)
        self.last_input = drives[: len(self.plant.input_names)]

    def _correct(self, measured: Array, unseen: Mask | None = None) -> Array:
        """Returns the readings that were believed. Nothing is expected of outputs that are still `unseen`."""
        expected = self.estimator.expected(self.estimate)
        if unseen is not None:
            expected = np.where(unseen, measured, expected)
        self.screen, believed, leapt = self.screen.after(measured, expected)
        complete = not math.isnan(sum(believed.tolist()))
        self.estimate, self.message = self.estimator.correct(self.estimate, believed, complete, leapt), ""
        if not complete:
            self.message = " ".join(
                f"The reading {value:g} of {name!r} is not believable, and was taken as missing"
                + (f", as were the {count - 1:,} before it." if count > 2 else ".")
                for name, value, count in zip(
                    self.plant.output_names, measured, self.screen.skipped, strict=True
                )
                if count and not np.isnan(value)
            )
        return believed

    def to_arrays(self) -> dict[str, Array]:
        """All that `from_arrays` needs to go on, with the same dynamics and `offset_gain`."""
        screen = np.array([self.screen.lower, self.screen.upper, self.screen.skipped], float)
        last = {} if self.last_input is None else {"last_input": self.last_input}
        return self.estimate._asdict() | {"screen": screen} | last

    @classmethod
    def from_arrays(cls, plant: Plant, arrays: Mapping[str, Array], offset_gain: float = OFFSET_GAIN) -> Self:
        """The reverse of `to_arrays`."""
        observer = cls.start(plant, offset_gain)
        shapes = {name: array.shape for name, array in observer.to_arrays().items()}
        if "last_input" in arrays:
            shapes["last_input"] = (len(plant.input_names),)
        given = {name: np.array(arrays.get(name, np.nan), float, order="C") for name in shapes}
        if any(array.shape != shapes[name] or not np.isfinite(array).all() for name, array in given.items()):
            raise InputError("The saved estimate does not fit these dynamics. Start again from a history.")
        screen, observer.last_input = observer.screen, given.pop("last_input", None)
        screen.lower, screen.upper, skipped = given.pop("screen").tolist()
        screen.skipped, observer.estimate = list(map(int, skipped)), type(observer.estimate)(**given)
        return observer
