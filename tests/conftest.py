import dataclasses

import numpy as np
import pytest

import cvxnn
from cvxnn.model import ContextPath, FitReport, Region
from tests.reference.random_problems import random_weights


@pytest.fixture
def vee():
    """|a − 1| + 2 |b + 2| + 3"""
    return cvxnn.ConvexModel.from_weights(
        [[[1, 0], [-1, 0], [0, 1], [0, -1]], [[0, 0]]],
        [[[1, 1, 2, 2]]],
        [[-1, 1, 2, -2], [3]],
        input_names=["a", "b"],
    )


@pytest.fixture(scope="session")
def plant_rows():
    """Simulated rows of [flow, speed, load, heat]; flow follows load, and heat follows it closely."""
    rng = np.random.default_rng(0)
    load = rng.uniform(-1, 1, 400)
    noise = rng.uniform(-1, 1, (3, 400))
    return np.column_stack((0.7 * load + 0.3 * noise[0], noise[1], load, load + 0.1 * noise[2]))


@pytest.fixture(scope="session")
def plant(plant_rows):
    """An untrained model with all that a fitted one has: context path, region, scales and report."""
    rng = np.random.default_rng(1)
    names = {"input_names": ["flow", "speed"], "output_names": ["cost", "smoke"]}
    plain = cvxnn.ConvexModel.from_weights(*random_weights(rng, 2, (12, 8), 2), **names)
    size = plain.base_tuning.size
    path = ContextPath(
        np.array([0.1, -0.1]),
        np.array([0.6, 0.7]),
        (rng.normal(size=(5, 2)), rng.normal(size=(size, 7)) * 0.2),
        (rng.normal(size=5), np.zeros(size)),
    )
    return dataclasses.replace(
        plain,
        input_center=np.array([0.05, -0.02]),
        context_names=("load", "heat"),
        context_path=path,
        output_scale=np.ones(2),
        region=Region.around(plant_rows),
        report=FitReport("RMSE", (0.1, 0.2), (0.3, 0.4), (0.1, 0.1), 400, 60, 0),
    )
