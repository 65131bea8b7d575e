"""A simulated building with a heat pump and time-of-use prices: the worked example."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_count
from cvxnn.control.loop import ClosedLoop, Policy, run_closed_loop
from cvxnn.control.mpc.controller import MPC
from cvxnn.control.mpc.goal import Terms

STEPS_A_DAY = 48
_HOURS = 24 / STEPS_A_DAY
_SUBSTEPS = 6
_MOST_STEPS, _MOST_DAYS = 20_000_000, 10_000


class Building:
    """One heated room, in steps of half an hour. It is simulated, and describes no real building.

    The input is the heat pump's electric `power`, 0 to 6 kW; the output is the `room` temperature in °C, with
    sensor noise. The air and the walls store heat. The pump's efficiency falls with its load and with the
    lift from `outside` to the room, and draughts grow faster than the temperature difference. `sun` is in
    kW/m². The heat of the occupants is not measured.

    Calling it with the inputs and disturbances of a step returns the next measurement.

    >>> building = Building(seed=1)
    >>> building([2.0], [5.0, 0.0]).shape
    (1,)
    """

    input_bounds = (0.0, 6.0)

    def __init__(self, seed: int = 0, noise: float = 0.05) -> None:
        self.noise, self._random = noise, np.random.default_rng(as_count(seed, "seed", 0, 2**63 - 1))
        self.air, self.walls, self.steps = 20.0, 19.0, 0

    def measure(self) -> Array:
        """The room's temperature as the sensor gives it."""
        return np.array([self.air + self.noise * self._random.standard_normal()])

    def __call__(self, inputs: ArrayLike, disturbances: ArrayLike) -> Array:
        power, (outside, sun) = (
            min(max(float(np.ravel(inputs)[0]), 0.0), 6.0),
            map(float, np.ravel(disturbances)),
        )
        hour = self.steps * _HOURS % 24
        people = self._random.uniform(0.1, 0.5) if 7 <= hour < 22 else 0.1
        for _ in range(_SUBSTEPS):
            lift = self.air - outside
            heat = power * min(max(4.9 - 0.06 * lift, 1.5), 5.5) / (1 + 0.13 * power)
            draught = lift * (0.07 + 0.018 * abs(lift) ** 0.5)
            stored = 1.4 * (self.air - self.walls)
            self.air += (heat + people + 3 * sun - draught - stored) / 2.5 * _HOURS / _SUBSTEPS
            self.walls += (stored + 2 * sun - 0.17 * (self.walls - outside)) / 18 * _HOURS / _SUBSTEPS
        self.steps += 1
        return self.measure()

    def weather(self, steps: int) -> dict[str, Array]:
        """Simulated winter weather from midnight: the disturbances `outside` and `sun`."""
        days, knots = _count(steps) / STEPS_A_DAY, np.arange(steps // STEPS_A_DAY + 2)
        fronts = np.interp(days, knots, self._random.normal(3, 3.5, len(knots)))
        clear = np.interp(days, knots, self._random.uniform(0.1, 1, len(knots)))
        return {
            "outside": fronts - (2 + 3 * clear) * np.cos(2 * np.pi * (days - 0.125)),
            "sun": 0.6 * clear * np.maximum(-np.cos(2 * np.pi * days) - 0.3, 0) / 0.7,
        }

    @staticmethod
    def prices(steps: int) -> Array:
        """What 1 kW costs over each step from midnight: 0.12 a kWh at night, 0.45 from 16:00 to 20:00, else
        0.25."""
        hours = _count(steps) * _HOURS % 24
        return _HOURS * np.select([hours < 6, (hours >= 16) & (hours < 20)], [0.12, 0.45], 0.25)

    @staticmethod
    def comfort(steps: int) -> Array:
        """The least temperature just after each step from midnight: 20 °C from 7:00 to 22:00, else 17 °C."""
        hours = (1 + _count(steps)) * _HOURS % 24
        return np.where((hours >= 7) & (hours <= 22), 20.0, 17.0)

    def log(self, days: int = 21) -> dict[str, Array]:
        """Run an experiment: a proportional thermostat with a wandering target and random kicks."""
        steps = as_count(days, "days", 1, _MOST_DAYS) * STEPS_A_DAY
        weather, log = self.weather(steps), np.empty((steps, 2))
        targets = self._random.uniform(17, 23, steps).repeat(12)
        kicks = self._random.normal(0, 1.5, steps).repeat(3)
        room = self.measure()[0]
        for k, row in enumerate(zip(*weather.values(), strict=True)):
            log[k] = np.clip(2 + (targets[k] - room) + kicks[k], *self.input_bounds), room
            room = self(log[k, :1], row)[0]
        return {"time": np.arange(steps) * _HOURS * 3600, "power": log[:, 0], **weather, "room": log[:, 1]}

    def heat(
        self,
        mpc: MPC,
        weather: dict[str, Array],
        days: int,
        log: dict[str, Array],
        policy: Policy | None = None,
        margin: float = 0.2,
    ) -> ClosedLoop:
        """Control a copy of the building on from the end of its `log`, aiming `margin` above the comfort
        limit.

        The result is judged by the limit itself.
        """
        plant, steps = copy.deepcopy(self), days * STEPS_A_DAY
        comfort, recent = (
            self.comfort(steps + mpc.horizon),
            {name: column[-STEPS_A_DAY:] for name, column in log.items()},
        )
        loop = run_closed_loop(
            mpc,
            plant,
            steps,
            plant.measure(),
            weather,
            past_inputs=recent,
            past_outputs=recent,
            past_disturbances=recent,
            policy=policy,
            input_cost=self.prices(len(comfort)),
            soft_limits=(comfort + margin, None),
        )
        return replace(loop, terms=loop.terms._replace(soft_lower=comfort[:steps, None]))


def _count(steps: int) -> Array:
    return np.arange(as_count(steps, "steps", 1, _MOST_STEPS), dtype=float)


def thermostat(
    gain: float = 2.0, reset: float = 0.2, early: int = 8
) -> Callable[[Array, Array, Terms], float]:
    """A PI loop for `run_closed_loop` that aims at the highest lower limit of the next `early` steps."""
    integral = 2.0

    def decide(measured: Array, _: Array, terms: Terms) -> float:
        nonlocal integral
        miss = terms.soft_lower[:early].max() - measured[0]
        if Building.input_bounds[0] < integral + gain * miss < Building.input_bounds[1]:
            integral += reset * miss
        return integral + gain * miss

    return decide
