"""Local search on a smooth function, for the plants' true optima and the peers' own."""

import numpy as np
from scipy.optimize import minimize


def slsqp(function, start, lower, upper):
    """`function` maps rows to `[cost, excesses that must not be positive]`, each scaled to about 1."""
    width, latest = upper - lower, {}

    def at(place):
        if place.tobytes() not in latest:
            values = function(lower + width * (place + 1e-4 * np.eye(len(place) + 1, len(place), -1)))
            latest.clear()
            latest[place.tobytes()] = values[0], (values[1:] - values[0]).T / 1e-4
        return latest[place.tobytes()]

    place = (start - lower) / width
    limits = {"type": "ineq", "fun": lambda z: -at(z)[0][1:], "jac": lambda z: -at(z)[1][1:]}
    found = minimize(
        lambda z: (at(z)[0][0], at(z)[1][0].copy()),
        place,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(width),
        constraints=limits if len(at(place)[0]) > 1 else (),
        options={"ftol": 1e-7, "maxiter": 80},
    )
    return lower + width * found.x


def best_of(function, points, tolerance=1e-4):
    """The point of least cost among those that keep to the limits, or None."""
    values = function(np.array(points))
    costs = np.where((values[:, 1:] <= tolerance).all(axis=1), values[:, 0], np.inf)
    return points[costs.argmin()] if np.isfinite(costs.min()) else None
