"""Simulated points of two classes in [−1, 1]²."""

from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array


class Sample(NamedTuple):
    points: Array
    labels: Array


def circles(random: np.random.Generator, count: int) -> Sample:
    """Two concentric circles; the inner one is class 0."""
    labels, angles = np.arange(count, dtype=np.float64) % 2, random.uniform(0, 2 * np.pi, count)
    radii = 0.45 + 0.42 * labels
    return _blurred(random, radii * np.cos(angles), radii * np.sin(angles), labels)


def moons(random: np.random.Generator, count: int) -> Sample:
    """Two half circles that reach into each other."""
    labels, angles = np.arange(count, dtype=np.float64) % 2, random.uniform(0, np.pi, count)
    side = 1 - 2 * labels
    return _blurred(random, side * 0.58 * (np.cos(angles) - 0.5), side * (0.8 * np.sin(angles) - 0.2), labels)


def linear(random: np.random.Generator, count: int) -> Sample:
    """Two bands that a straight line parts."""
    labels, along = np.arange(count, dtype=np.float64) % 2, random.uniform(-0.7, 0.7, count)
    across = (2 * labels - 1) * random.uniform(0.12, 0.5, count)
    return _blurred(random, 0.8 * along - 0.6 * across, 0.6 * along + 0.8 * across, labels)


def _blurred(random: np.random.Generator, first: Array, second: Array, labels: Any) -> Sample:
    points = np.column_stack((first, second)) + random.normal(0, 0.045, (len(labels), 2))
    return Sample(points.clip(-1, 1), labels)


def square_grid(side: int, reach: float = 1.0) -> Array:
    """side² points over [−reach, reach]², row by row."""
    axis = np.linspace(-reach, reach, side)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
