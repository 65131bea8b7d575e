"""A simulated plant with a known optimum, and models fitted to its logs."""

import numpy as np
import pytest

import cvxnn


class Plant:
    """The cost is least at (2 + load, 1), which the cap on smoke forbids."""

    bounds, cap = ([0.0, 0.0], [4.0, 4.0]), 4.0

    def outputs(self, X, load):
        cost = 10 + 2 * load + (X[:, 0] - 2 - load) ** 2 + 0.5 * (X[:, 1] - 1) ** 2
        return {"cost": cost, "smoke": X[:, 0] + 0.1 * X[:, 0] ** 2 + 2 - X[:, 1]}

    def rule(self, load):
        return np.c_[0.8 + 1.2 * load**2, 2 + np.sin(2 * load)]

    def least_cost(self, load):
        grid = np.stack(np.meshgrid(*[np.linspace(0, 4, 300)] * 2), axis=-1).reshape(-1, 2)
        grid = grid[self.outputs(grid, 0)["smoke"] <= self.cap]
        return np.array([self.outputs(grid, value)["cost"].min() for value in load])

    def measure(self, X, load, random):
        return {name: y + random.normal(0, 0.1, len(y)) for name, y in self.outputs(X, load).items()}

    def fit(self, X, Y, load):
        return cvxnn.fit(X, Y, {"load": load}, input_names=["gas", "air"], hidden=(32, 16), steps=500)

    def log(self, kind):
        random = np.random.default_rng(0)
        load, anywhere = random.uniform(0, 1, 400), random.uniform(0, 4, (400, 2))
        usual, scatter = self.rule(load), random.normal(size=(400, 2))
        applied, recorded = {
            "randomised": (anywhere, anywhere),
            "operators": (usual + 0.12 * scatter, usual + 0.12 * scatter),
            "rule": (usual, usual + 0.01 * scatter),
            "placebo": (usual, anywhere),
        }[kind]
        return recorded, self.measure(applied, load, random), load

    def problem(self, model, confidence=0.95, **options):
        limit = cvxnn.Limit("smoke", at_most=self.cap, confidence=confidence)
        return cvxnn.Problem(model, **{"bounds": self.bounds, "objective": "cost", "limits": limit} | options)


@pytest.fixture(scope="package")
def boiler():
    return Plant()


@pytest.fixture(scope="package")
def randomised(boiler):
    return boiler.fit(*boiler.log("randomised"))


@pytest.fixture(scope="package")
def operators(boiler):
    return boiler.fit(*boiler.log("operators"))


@pytest.fixture
def load():
    return np.linspace(0.05, 0.95, 20)
