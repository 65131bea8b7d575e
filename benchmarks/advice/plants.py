"""What a benchmark plant is, the logs that it keeps, and four plants given by their equations."""

import numpy as np

from benchmarks.advice.search import best_of, slsqp


class Plant:
    """`outputs(X, C)` gives a cost to minimise, then the outputs that must stay at or under `caps`."""

    lower = upper = conditions = np.zeros(0)
    caps = np.zeros(0)

    def outputs(self, X, C):
        raise NotImplementedError

    def rule(self, C):
        """Today's settings."""
        raise NotImplementedError

    def past_outputs(self, X, C, age):
        """The outputs when the log was written. `age` runs from 1, at its start, to 0, which is now."""
        return self.outputs(X, C)

    def noise(self, Y):
        return 0.01 * abs(Y)

    def draw_contexts(self, rows, random, inset=0.0):
        low, high = self.conditions
        return low + (high - low) * random.uniform(inset, 1 - inset, (rows, len(low)))

    def measure(self, X, C, random, age=0.0):
        Y = self.past_outputs(X, C, age)
        return Y + self.noise(Y) * random.normal(size=Y.shape)

    def log(self, kind, rows, random):
        """Settings, measured outputs and contexts.

        A "randomised" log covers the bounds. An "operators" log scatters round the rule by 3% of each range.
        A "rule" log follows it exactly, and only the meters of the settings scatter, by 0.5%. A "placebo"
        log follows it too, but records random numbers as its settings.
        """
        C, age = self.draw_contexts(rows, random), np.linspace(1, 0, rows)
        usual, anywhere = self.rule(C), random.uniform(self.lower, self.upper, (rows, len(self.lower)))
        scatter = (self.upper - self.lower) * random.normal(size=usual.shape)
        varied = np.clip(usual + 0.03 * scatter, self.lower, self.upper)
        applied, recorded = {
            "randomised": (anywhere, anywhere),
            "operators": (varied, varied),
            "rule": (usual, usual + 0.005 * scatter),
            "placebo": (usual, anywhere),
        }[kind]
        return recorded, self.measure(applied, C, random, age), C

    def least_cost(self, context):
        """The true optimum in one context, by SLSQP from today's settings. It starts again, to get past
        kinks."""
        points = [self.rule(context[None])[0]]
        today = abs(self.outputs(points[0][None], context[None])[0])

        def scaled(X):
            return 10 * (self.outputs(X, np.tile(context, (len(X), 1))) - np.r_[0, self.caps]) / today

        for _ in range(3):
            points.append(slsqp(scaled, points[-1], self.lower, self.upper))
        return self.outputs(best_of(scaled, points, 1e-3)[None], context[None])[0, 0]


class Furnace(Plant):
    """Many inputs: fuel by the air ratios of twelve burners, given load and air temperature, under a cap on
    NOx.

    Excess air carries heat up the stack, too little leaves fuel unburnt, and neighbours share some air.
    """

    lower, upper, caps = np.full(12, 1.02), np.full(12, 1.4), np.array([88.0])
    conditions = np.array([[0.6, 0.0], [1.0, 30.0]])

    def outputs(self, X, C):
        load, warmth = C[:, :1], C[:, 1:]
        bias = 0.05 * np.sin(1.7 * np.arange(12)) * (1.6 - load)
        air = 0.8 * X + 0.1 * (np.roll(X, 1, axis=1) + np.roll(X, -1, axis=1)) + bias - 1
        loss = (0.55 - 0.004 * warmth) * air + 0.16 * np.exp(-air / (0.14 - 0.04 * load))
        nox = (50 + 0.2 * warmth + 10 * load) * (1 + 2.6 * air + 2 * air**2)
        return np.c_[100 * load[:, 0] * (1 + loss.mean(axis=1)), nox.mean(axis=1) - 2]

    def rule(self, C):
        return np.tile(1.075 + 0.05 * (1 - C[:, :1]), 12) + 0.03 * np.cos(np.arange(12))

    def noise(self, Y):
        return abs(Y) * [0.002, 0.01]


class Compressors(Plant):
    """Kinks: cost by four compressors' loads. A shortfall is bought in dearly, a surplus is blown off, and
    the hottest machine must stay under 92 °C."""

    lower, upper, caps = np.full(4, 0.3), np.full(4, 1.0), np.array([92.0])
    conditions = np.array([[2.2, 10.0], [2.9, 30.0]])

    def outputs(self, X, C):
        demand, warmth = C[:, 0], C[:, 1:]
        power = (X * [60, 75, 50, 85] + X**2 * [40, 15, 60, 20]) * (1 + 0.003 * warmth)
        cost = power.sum(axis=1) + 220 * np.maximum(demand - X.sum(axis=1), 0)
        return np.c_[cost, (40 + 0.6 * warmth + X * [45, 52, 40, 48]).max(axis=1)]

    def rule(self, C):
        return np.tile(0.05 + C[:, :1] / 4, 4) * [1, 0.86, 1.1, 0.96]

    def noise(self, Y):
        return abs(Y) * [0.01, 0.005]


class Exchanger(Plant):
    """A drifting log: power by a cooler's pump, fan and spray, given duty and air temperature, with the
    outlet under 47 °C. The cooler fouls while the log is kept, and advice is judged at its end."""

    lower, upper, caps = np.array([0.5, 0.5, 0.0]), np.array([1.3, 1.3, 1.0]), np.array([47.0])
    conditions = np.array([[0.7, 15.0], [1.1, 28.0]])

    def past_outputs(self, X, C, age):
        (pump, fan, spray), (duty, warmth) = X.T, C.T
        resistance = 6 / pump**0.8 + 9 / fan**0.6 + 5 - 3 * age
        outlet = warmth + duty * resistance + 4 * np.exp(-2.5 * spray)
        power = 14 * pump**3 + 20 * fan**3 + 9 * spray + 1.6 * duty * outlet
        return np.c_[power, outlet]

    def outputs(self, X, C):
        return self.past_outputs(X, C, 0.0)

    def rule(self, C):
        return np.array([0.95, 1.0, 0.6]) + 0.4 * (C[:, :1] - 0.9) + 0.01 * (C[:, 1:] - 21)


class Reactor(Plant):
    """Not convex: minus the profit of a stirred tank with A → B → C, by temperature, feed rate and catalyst,
    given the feed's strength and the price of heat. The by-product C must stay under 0.12 mol/L."""

    lower, upper, caps = np.array([330.0, 0.5, 0.5]), np.array([370.0, 2.0, 1.5]), np.array([0.12])
    conditions = np.array([[0.9, 0.6], [1.2, 1.4]])

    def outputs(self, X, C):
        (kelvin, feed, catalyst), (strength, price) = X.T, C.T
        first = 3 * catalyst * np.exp(5000 * (1 / 350 - 1 / kelvin)) / feed
        second = 0.25 * np.exp(8000 * (1 / 350 - 1 / kelvin)) / feed
        product = strength * first / (1 + first) / (1 + second)
        costs = feed * (38 * strength + 0.2 * price * (kelvin - 320)) + 9 * catalyst**2
        return np.c_[costs - 100 * feed * product - 40, product * second]

    def rule(self, C):
        return np.array([342.0, 1.0, 0.9]) + (C[:, :1] - 1.05) * [-15, 0.8, 0.5]

    def noise(self, Y):
        return np.tile([0.4, 0.003], (len(Y), 1))
