"""A built-in problem for each job. All but the clustering's are simulated."""

from typing import Any

import numpy as np

from cvxnn._core.arrays import as_choice
from cvxnn._core.report import Report
from cvxnn.compare.fits import clustering, relu_training
from cvxnn.compare.programs import control_input, horizon_plan


def example(job: str, **run: Any) -> Report:
    """The report on the built-in problem for "input", "plan", "relu", "cluster" or "global".

    `starts`, `steps` and `seed` set the gradient runs; the problem stays the same.
    """
    examples = {"input": _plant, "plan": _building, "relu": _teacher, "cluster": _iris, "global": _hills}
    return examples[as_choice(job, "job", list(examples))](**run)


def _plant(**run: Any) -> Report:
    """Eight settings whose cost is a skewed bowl, searched inside the data."""
    from cvxnn.nn import fit

    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 8))
    mixed = (X - 0.3) @ (np.eye(8) + 0.3 * rng.normal(size=(8, 8)))
    return control_input(fit(X, 1 + (mixed**2).sum(axis=1) + rng.normal(0, 0.05, len(X))), **run)


def _hills(**run: Any) -> Report:
    """An ordinary network fitted to four settings, each with two wells of which one is deeper."""
    from cvxnn.nn import fit

    rng = np.random.default_rng(0)
    X = rng.uniform(-1.5, 1.5, (3000, 4))
    cost = 2 + ((X**2 - 1) ** 2 + 0.3 * X).sum(axis=1) + rng.normal(0, 0.05, len(X))
    return control_input(fit(X, cost, curvature="free"), **run)


def _building(**run: Any) -> Report:
    """A day's heating at time-of-use prices."""
    from cvxnn.control import MPC, Building, fit_dynamics

    building = Building()
    log, weather = building.log(), building.weather(48)
    past: list[Any] = [{name: log[name] for name in names} for names in (["power"], ["room"], weather)]
    goal: dict[str, Any] = {
        "input_cost": building.prices(48),
        "soft_limits": (building.comfort(48), None),
        "violation_cost": 2,
    }
    mpc = MPC(fit_dynamics(past[0], past[1], past[2], curvature="concave"), 48, building.input_bounds, **goal)
    history: dict[str, Any] = dict(
        zip(("past_inputs", "past_outputs", "past_disturbances"), past, strict=True)
    )
    return horizon_plan(mpc, disturbances=weather, **history, **run)


def _teacher(**run: Any) -> Report:
    """Forty noisy samples of a network with two inputs and two neurons."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    y = np.maximum(X @ rng.normal(size=(2, 2)) + rng.normal(size=2), 0) @ [1, -1] + rng.normal(0, 0.1, 40)
    return relu_training(X, y, 2, **run)


def _iris(**run: Any) -> Report:
    """Fisher's Iris data in three soft clusters."""
    from sklearn.datasets import load_iris

    return clustering(load_iris().data, 3, 1.0, **run)
