"""Simulated plants, each with a way to log it, a task, and an oracle: IPOPT on the true
equations and state."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import casadi
import numpy as np

WARM_UP = 40


class View(NamedTuple):
    """What a controller may look at. Only the oracle reads `state`. The last three cover the horizon."""

    state: np.ndarray
    inputs: list
    outputs: list
    past_weather: np.ndarray
    weather: np.ndarray
    set_points: np.ndarray
    prices: np.ndarray


@dataclass(frozen=True)
class Task:
    """A step costs `tracking·(y − set point)² + moves·(change of u)² + violation·(y outside band)
    + price·u`."""

    horizon: int
    set_points: np.ndarray
    tracking: tuple | float = 1.0
    moves: float = 0.0
    band: tuple = (-np.inf, np.inf)
    violation: float = 0.0
    prices: Callable | None = None
    load: tuple | float = 0.0
    """Added to the inputs throughout, and not measured."""


@dataclass(frozen=True)
class Plant:
    """`update(x, u, d)` and `sense(x)` take CasADi symbols.

    While it is logged, `recipe(rows, rng)` gives `decide(k, y, random inputs)`, whose random inputs are held
    for a number of steps within `holds`, and `wander(rows, rng)` is an unlogged load.
    """

    update: Callable
    sense: Callable
    rest: list
    idle: list
    bounds: tuple
    noise: list
    task: Task
    holds: tuple = (3, 30)
    recipe: Callable = field(default=lambda rows, rng: lambda k, y, moves: moves)
    wander: Callable = field(default=lambda rows, rng: np.zeros(rows))
    weather: Callable = field(default=lambda rows, rng: np.zeros((rows, 0)))

    @cached_property
    def functions(self):
        sizes = len(self.rest), len(self.idle), self.weather(2, np.random.default_rng(0)).shape[1]
        x, u, d = (casadi.SX.sym(name, size) for name, size in zip("xud", sizes, strict=True))
        return casadi.Function("f", [x, u, d], [self.update(x, u, d)]), casadi.Function(
            "h", [x], [self.sense(x)]
        )

    def step(self, state, inputs, weather):
        """The next state and its true outputs."""
        state = self.functions[0](state, inputs, weather)
        return state.full()[:, 0], self.functions[1](state).full()[:, 0]

    def log(self, rows, seed):
        """The arguments of `fit_dynamics`."""
        rng = np.random.default_rng(seed)
        weather = self.weather(rows, rng)
        random = np.column_stack([levels(rows, self.bounds, self.holds, rng) for _ in self.idle])
        decide, load = self.recipe(rows, rng), self.wander(rows, rng)
        inputs, outputs = np.empty(random.shape), self.noise * rng.normal(size=(rows, len(self.noise)))
        state, true = self.rest, self.functions[1](self.rest).full()[:, 0]
        for k in range(rows):
            outputs[k] += true
            inputs[k] = np.clip(decide(k, outputs[k], random[k]), *self.bounds)
            state, true = self.step(state, inputs[k] + load[k], weather[k])
        return inputs, outputs, weather if weather.size else None

    def cost(self, controller):
        """That of the task, on the true outputs, with `controller(view)` giving the inputs
        after a warm-up."""
        task, rng = self.task, np.random.default_rng(99)
        steps, ahead = len(task.set_points), task.horizon
        weather, targets = (
            self.weather(WARM_UP + steps + ahead, rng),
            np.pad(task.set_points, ((0, ahead), (0, 0)), "edge"),
        )
        prices = task.prices(steps + ahead) if task.prices else np.zeros((steps + ahead, len(self.idle)))
        state, true = np.array(self.rest, float), self.functions[1](self.rest).full()[:, 0]
        inputs, outputs, total = [], [], 0.0
        for k in range(-WARM_UP, steps):
            outputs.append(true + self.noise * rng.normal(size=len(true)))
            if k < 0:  # a tank that is heated by price would cool without a thermostat
                move = self.idle + (0.3 * (self.rest - state) if task.prices else np.zeros(1))
            else:
                coming = (table[k : k + ahead] for table in (weather[WARM_UP:], targets, prices))
                move = controller(View(state, inputs, outputs, weather[:WARM_UP], *coming))
            inputs.append(np.clip(move, *self.bounds))
            state, true = self.step(state, inputs[-1] + np.multiply(task.load, k >= 0), weather[WARM_UP + k])
            if k >= 0:
                outside = np.maximum(np.maximum(task.band[0] - true, true - task.band[1]), 0)
                total += np.sum(task.tracking * (true - targets[k]) ** 2 + task.violation * outside)
                total += np.sum(task.moves * (inputs[-1] - inputs[-2]) ** 2 + prices[k] * inputs[-1])
        return float(total)

    def under_load(self, load, steps=200):
        """The same plant, to be held at rest against a constant load."""
        return replace(
            self, task=replace(self.task, set_points=np.zeros((steps, len(self.noise))), load=load)
        )


def oracle(plant):
    """A controller by multiple shooting, started from its last answer."""
    task, (update, sense), problem = plant.task, plant.functions, casadi.Opti()
    sizes = len(plant.rest), len(plant.idle), len(plant.noise)
    states, inputs, slacks = (problem.variable(size, task.horizon) for size in sizes)
    first, last = problem.parameter(sizes[0]), problem.parameter(sizes[1])
    weather, targets, prices = (
        problem.parameter(size, task.horizon) for size in (update.size1_in(2), sizes[2], sizes[1])
    )
    outputs, before = sense.map(task.horizon)(states), casadi.horzcat(first, states[:, :-1])
    problem.subject_to(states == update.map(task.horizon)(before, inputs, weather))
    problem.subject_to([problem.bounded(plant.bounds[0], inputs, plant.bounds[1]), casadi.vec(slacks) >= 0])
    for sign, ends in zip((-1, 1), task.band, strict=True):
        for o in np.flatnonzero(np.isfinite(ends := np.broadcast_to(ends, sizes[2]))):
            problem.subject_to(sign * (outputs[o, :] - ends[o]) <= slacks[o, :])
    weights = casadi.diag(np.sqrt(np.ones(sizes[2]) * task.tracking))
    problem.minimize(
        casadi.sumsqr(weights @ (outputs - targets))
        + task.moves * casadi.sumsqr(casadi.diff(casadi.horzcat(last, inputs), 1, 1))
        + (task.violation or 1) * casadi.sum1(casadi.vec(slacks))
        + casadi.dot(prices, inputs)
    )
    problem.solver(
        "ipopt", {"expand": True, "print_time": False}, {"print_level": 0, "sb": "yes", "mu_init": 1e-3}
    )
    solve = problem.to_function(
        "oracle", [states, inputs, first, last, weather, targets, prices], [states, inputs]
    )
    guess = [np.tile(np.c_[usual], task.horizon) for usual in (plant.rest, plant.idle)]

    def controller(view):
        guess[:] = solve(
            *guess, view.state, view.inputs[-1], view.weather.T, view.set_points.T, view.prices.T
        )
        return guess[1].full()[:, 0]

    return controller


def levels(rows, ends, holds, rng):
    """Random levels, each held for a random number of steps."""
    return rng.uniform(*ends, rows).repeat(rng.integers(holds[0], holds[1] + 1, rows))[:rows]


def _stairs(steps, *targets):
    return np.array(targets, float).reshape(len(targets), -1).repeat(steps, axis=0)


def _integrated(rates, seconds, parts=1):
    def update(x, u, d):
        for _ in range(parts):
            slopes = [rates(x, u, d)]
            for share in (0.5, 0.5, 1):
                slopes.append(rates(x + share * seconds / parts * slopes[-1], u, d))
            x = x + seconds / parts * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3]) / 6
        return x

    return update


def _delayed(delay, keep, push):
    """x[0] keeps a share of itself, and is pushed by the input of `delay` steps ago."""
    return lambda x, u, d: casadi.vertcat(keep * x[0] + push * x[-1], u, x[1:delay])


def _lag(delay, task, noise, **logging):
    keep = np.exp(-0.1)
    return Plant(
        _delayed(delay, keep, 2 - 2 * keep),
        lambda x: x[0],
        [0] * (1 + delay),
        [0],
        (-1, 1),
        [noise],
        task,
        **logging,
    )


def reactor():
    """Seborg, Edgar and Mellichamp's stirred tank: concentration by the coolant's temperature,
    under 327 K."""

    def rates(x, u, d):
        reacting = 7.2e10 * x[0] * casadi.exp(-8750 / x[1])
        return casadi.vertcat(1 - x[0] - reacting, 350 - x[1] + 5e4 / 239 * (reacting + (u - x[1]) / 100))

    targets = _stairs(40, *([level, 0] for level in (0.86, 0.92, 0.84, 0.9, 0.87)))
    task = Task(15, targets, (1e4, 0), 0.05, (-np.inf, (np.inf, 327)), 10)
    return Plant(
        _integrated(rates, 0.2, 3),
        lambda x: x,
        [0.877, 324.5],
        [300],
        (295, 302),
        [0.001, 0.1],
        task,
        (2, 20),
    )


def neutralisation():
    """Henson and Seborg's pH tank, at a constant level."""

    def rates(x, u, d):
        streams = ((16.6, (3, 0)), (0.55, (-30, 30)), (u, (-3.05, 0.05)))
        return sum(flow * (casadi.DM(invariants) - x) for flow, invariants in streams) / 2900

    def ph(x):
        low, width = casadi.SX(2), 10.0
        p = casadi.SX.sym("p")
        carbonate = (1 + 2 * 10 ** (p - 10.25)) / (1 + 10 ** (6.35 - p) + 10 ** (p - 10.25))
        charge = 10 ** (p - 14) - 10**-p + (x[0] + x[1] * carbonate) / 1000
        for _ in range(13):
            width /= 2
            low += width * (casadi.substitute(charge, p, low + width) < 0)
        newton = p - charge / casadi.gradient(charge, p)  # also gives the answer its slopes
        return casadi.substitute(newton, p, casadi.substitute(newton, p, low))

    task = Task(15, _stairs(40, 7, 8.5, 6, 9.5, 7.5, 5.5), moves=0.1)
    return Plant(_integrated(rates, 15), ph, [-0.436, 0.528], [15.6], (12, 18), [0.03], task, (3, 25))


def column():
    """Wood and Berry's distillation column: four lags, each with its own dead time."""
    paths = ((0, 12.8, 16.7, 1), (1, -18.9, 21, 3), (0, 6.6, 10.9, 7), (1, -19.4, 14.4, 3))

    def update(x, u, d):
        lines = x[4:11], x[11:]
        lags = [
            x[k] + (1 - np.exp(-1 / constant)) * (gain * lines[source][delay - 1] - x[k])
            for k, (source, gain, constant, delay) in enumerate(paths)
        ]
        return casadi.vertcat(*lags, u[0], lines[0][:-1], u[1], lines[1][:-1])

    task = Task(30, _stairs(50, (0, 0), (1, 0), (1, 1), (-1, 0.5), (0, -1)), moves=10)
    return Plant(update, lambda x: x[0:4:2] + x[1:4:2], [0] * 14, [0, 0], (-0.5, 0.5), [0.05] * 2, task)


def heat_pump():
    """A buffer tank, kept between 38 and 58 °C at least cost. Its pump's efficiency falls with the lift."""

    def rates(x, u, d):
        efficiency = 0.45 * (x + 278) / (x + 10 - d[0])
        return (efficiency * u - d[1] - (x - 18) / 50) / 2.3

    def weather(rows, rng):
        days = np.arange(rows) / 48
        fronts = rng.normal(4, 3, rows // 48 + 2)
        outside = np.interp(days, np.arange(len(fronts)), fronts) + 4 * np.sin(2 * np.pi * (days - 0.375))
        return np.column_stack((outside, ((18 - outside) / 4 + levels(rows, (0, 1.5), (1, 6), rng)).clip(0)))

    def recipe(rows, rng):
        aims = levels(rows, (36, 60), (8, 30), rng)
        return lambda k, y, moves: 0.6 + 0.3 * (aims[k] - y) + moves / 2

    def prices(rows):
        hours = np.arange(rows)[:, None] % 48 / 2
        return np.where(hours < 6, 0.06, np.where((hours >= 16) & (hours <= 21), 0.225, 0.14))

    task = Task(48, np.zeros((240, 1)), 0, band=(38, 58), violation=0.5, prices=prices)
    return Plant(
        _integrated(rates, 0.5),
        lambda x: x,
        [42],
        [1.5],
        (0, 4),
        [0.1],
        task,
        (2, 8),
        recipe,
        weather=weather,
    )


def dead_time(delay=30):
    """A lag of 10 steps with a gain of 2, after a long dead time."""
    return _lag(delay, Task(delay + 25, _stairs(80, 0, 1, -1, 0.5), moves=0.3), 0.03, holds=(3, 40))


def pendulum():
    """Gymnasium's pendulum, upright. It can only be logged while a PD loop holds it there."""

    def update(x, u, d):
        speed = x[1] + 0.75 * casadi.sin(x[0]) + 0.15 * u
        return casadi.vertcat(x[0] + speed / 20, speed)

    def recipe(rows, rng):
        aims = levels(rows, (-0.2, 0.2), (10, 40), rng)
        return lambda k, y, moves: 6 * (aims[k] - y[0]) - 5 * np.sin(y[0]) - 2 * y[1] + moves / 4

    task = Task(20, _stairs(50, (0, 0), (0.15, 0), (-0.15, 0), (0.1, 0)), (100, 1), 0.1)
    return Plant(update, lambda x: x, [0, 0], [0], (-2, 2), [0.005, 0.02], task, (1, 4), recipe)


def under_feedback(moves=0.5):
    """That lag with 2 steps of dead time, logged under PI control against a wandering load. The set point
    moves within ±`moves`."""

    def recipe(rows, rng):
        aims, integral = moves * levels(rows, (-1, 1), (80, 200), rng), np.zeros(1)

        def decide(k, y, _):
            integral[:] = np.clip(integral + 0.08 * (aims[k] - y), -1, 1)
            return 0.8 * (aims[k] - y) + integral

        return decide

    def wander(rows, rng):
        return np.convolve(rng.normal(0, 0.06, rows), 0.98 ** np.arange(1000))[:rows]

    return _lag(2, Task(25, _stairs(50, 0, 0.3, -0.3, 0.2), moves=0.3), 0.02, recipe=recipe, wander=wander)


def level():
    """A level that integrates its inflow, logged under proportional control with no load."""

    def recipe(rows, rng):
        aims = levels(rows, (-1, 1), (30, 80), rng)
        return lambda k, y, moves: aims[k] - y + 0.3 * moves

    task = Task(25, _stairs(50, 0, 0.5, -0.5, 0.3), moves=0.3)
    return Plant(_delayed(2, 1, 0.1), lambda x: x[0], [0] * 3, [0], (-1, 1), [0.02], task, recipe=recipe)
