import numpy as np
import pytest

import cvxnn
from cvxnn import control


@pytest.fixture(scope="session")
def heated():
    """A simulated building at the end of its log, the log, and dynamics fitted to it."""
    building = control.Building(seed=2)
    log = building.log(days=10)
    weather = {name: log[name] for name in ("outside", "sun")}
    options = {"times": log["time"], "curvature": "concave", "order": 2}
    return (
        building,
        log,
        control.fit_dynamics({"power": log["power"]}, {"room": log["room"]}, weather, **options),
    )


@pytest.fixture
def vee_tank():
    """next x = x / 2 + |u − 0.2| + 0.3 u"""
    model = cvxnn.ConvexModel.from_weights([[[0, 1], [0, -1]], [[0.5, 0.3]]], [[[1, 1]]], [[-0.2, 0.2], [0]])
    return control.Dynamics.from_model(model, states=1, inputs=1)


@pytest.fixture
def lag():
    """next x = 0.8 x + 0.2 u"""
    model = cvxnn.ConvexModel.from_weights([np.array([[0.8, 0.2]])], [], [[0]], input_names=["level", "flow"])
    return control.Dynamics.from_model(model, states=1, inputs=1)
