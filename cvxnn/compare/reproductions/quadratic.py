"""3·x1² + 4·x2²: an ICNN and a plain MLP by the textbook recipe, beside `cvxnn.fit`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.compare.reproductions.shapes import square_grid
from cvxnn.compare.reproductions.textbook import train_textbook
from cvxnn.nn import fit

RECIPES = (("ICNN", 1e-3), ("ICNN", 1e-2), ("MLP", 1e-3), ("MLP", 1e-2))
GRID = square_grid(61, 5)


@dataclass(frozen=True, eq=False)
class Fitted:
    """One way of fitting: its training error after each of `steps`, and its function over `GRID`."""

    label: str
    steps: Array
    losses: Array
    seconds: float
    new_error: float
    at_two: float
    surface: Array

    def row(self) -> dict[str, Any]:
        return {
            "model": self.label,
            "steps": int(self.steps[-1]),
            "seconds": self.seconds,
            "training MSE": float(self.losses[-1]),
            "least training MSE": float(self.losses.min()),
            "MSE on new points": self.new_error,
            "f(2, 2)": self.at_two,
        }


@dataclass(frozen=True, eq=False)
class Quadratic:
    fits: list[Fitted]
    surface: Array
    """The true function over `GRID`."""

    def rows(self) -> list[dict[str, Any]]:
        return [fitted.row() for fitted in self.fits]


def truth(points: Array) -> Array:
    return points**2 @ np.array([3.0, 4.0])


def _points(seed: int) -> tuple[Array, Array]:
    """1,000 points to train on, and new ones."""
    points = np.random.default_rng(seed).uniform(-5, 5, (11_000, 2))
    return points[:1000], points[1000:]


def _measured(
    label: str, predict: Callable[[Array], Array], steps: Any, losses: Any, seconds: float, seed: int
) -> Fitted:
    new = _points(seed)[1]
    error, at_two = np.mean((predict(new) - truth(new)) ** 2), predict(np.full((1, 2), 2.0))[0]
    return Fitted(
        label, np.array(steps), np.array(losses), seconds, float(error), float(at_two), predict(GRID)
    )


def by_textbook(kind: str, rate: float, steps: int, seed: int) -> Fitted:
    X, began = _points(seed)[0], time.perf_counter()
    network, losses = train_textbook(kind, X, truth(X), rate, steps, seed)
    seconds = time.perf_counter() - began
    return _measured(f"{kind} at {rate:g}", network.predict, range(steps + 1), losses, seconds, seed)


def by_default(steps: int, seed: int) -> Fitted:
    """`fit` plans its steps in advance, so its curve is a separate fit for each budget. The error is over all
    1,000 points, of which `fit` holds some out."""
    X, budgets, losses = _points(seed)[0], [max(1, steps // share) for share in (16, 4, 1)], []
    for budget in budgets:
        began = time.perf_counter()
        model = fit(X, truth(X), steps=budget, seed=seed)
        seconds = time.perf_counter() - began
        losses.append(np.mean((model.predict(X) - truth(X)) ** 2))
    return _measured("cvxnn.fit", model.predict, budgets, losses, seconds, seed)


def run(steps: int = 30_000, seed: int = 0) -> Quadratic:
    """The four textbook runs of `steps` each, then `fit` with as many, up to its default of 2,000."""
    fits = [by_textbook(*recipe, steps, seed) for recipe in RECIPES]
    return Quadratic([*fits, by_default(min(steps, 2000), seed)], truth(GRID))
