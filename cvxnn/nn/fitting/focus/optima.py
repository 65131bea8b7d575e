"""Where decisions will be made: the Bayesian fits' optima, and clouds of points round them that they label.

`fit` is told neither the objective nor the limits. So each optimum is that of a random problem: one output is
the objective, and each other may be limited to a random level. Together they trace the trade-off surface.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model.posterior import Posterior
from cvxnn.nn.fitting.focus.moves import Moves

_STARTS = 16
_STEPS = 60
_LIMITED = 0.6
_DOUBTED = 512
_PENALTY = 30.0
_CLOUDS, CLOUD_SIZE = 8, 8
_RADII = (0.08, 1.2)  # in standard deviations of the inputs about their rule


class Clouds(NamedTuple):
    """Points that share a context, (clouds, size, columns); and their outputs, (clouds, size, outputs)."""

    points: Array
    labels: Array
    doubts: Array
    """The variance of the labels' shape under the posteriors, for the first clouds: (clouds, outputs)."""


def clouds_round_optima(posteriors: Sequence[Posterior], signs: Array, moves: Moves, count: int) -> Clouds:
    """Round `count` optima. `signs` is 1 for each output to minimise, −1 to maximise, and 0 for either."""
    d, points, random = moves.n_inputs, moves.points, moves.random
    starts = moves.with_other_inputs(moves.draw(count).repeat(_STARTS)).reshape(count, _STARTS, -1)
    spread = np.sqrt(starts[..., :d].var(axis=1).mean(axis=0))
    signs = np.tile(signs, (count, 1))
    signs[signs == 0] = random.choice([-1, 1], np.count_nonzero(signs == 0))
    optima = _descend(posteriors, signs, starts, spread, moves)

    clouds = optima[:, None].repeat(_CLOUDS * CLOUD_SIZE, axis=1).reshape(-1, CLOUD_SIZE, points.shape[1])
    radii = _RADII[0] * (_RADII[1] / _RADII[0]) ** random.random((len(clouds), 1, 1))
    steps = random.normal(size=(len(clouds), CLOUD_SIZE, d)) * radii * spread
    steps[:, 0] = 0
    clouds[..., :d] = np.clip(clouds[..., :d] + steps, *moves.box(clouds))
    clouds = random.permutation(clouds)
    pair = clouds[:_DOUBTED, 1], clouds[:_DOUBTED, 2]
    doubts = np.column_stack([posterior.change(*pair)[1] / 2 for posterior in posteriors])
    return Clouds(clouds, posterior_means(posteriors, clouds), doubts)


def posterior_means(posteriors: Sequence[Posterior], points: Array) -> Array:
    flat = points.reshape(-1, points.shape[-1])
    return np.column_stack([posterior.mean(flat) for posterior in posteriors]).reshape(*points.shape[:-1], -1)


def _descend(
    posteriors: Sequence[Posterior],
    signs: Array,
    starts: Array,
    spread: Array,
    moves: Moves,
) -> Array:
    """Adam from each problem's best start, with quadratic penalties for its limits and for leaving the
    region."""
    region, random, outputs = moves.region, moves.random, len(posteriors)
    values, d, count = posterior_means(posteriors, starts) * signs[:, None], len(spread), len(starts)
    low, high = values.min(axis=1), values.max(axis=1)
    unit = np.where((high > low).any(axis=0), (high - low).mean(axis=0), 1.0)
    first = random.random(count) < 0.5  # users list the objective first more often than not
    objective = np.eye(outputs)[np.where(first, 0, random.integers(outputs, size=count))]
    caps = low + (high - low) * random.uniform(-0.2, 0.8, low.shape)
    caps[(random.random(low.shape) > _LIMITED) | (objective > 0)] = np.inf

    merits = (
        values / unit * objective[:, None]
        + _PENALTY / 2 * (np.maximum(values - caps[:, None], 0) / unit) ** 2
    )
    rows = starts[np.arange(count), merits.sum(axis=2).argmin(axis=1)]
    sides, normals, (lower, upper) = region.sides(rows), region.halfspaces[0], moves.box(rows)
    stiffness = np.divide(
        10 * _PENALTY, region.widths**2, out=np.zeros(len(normals)), where=region.widths > 1e-4
    )
    momentum, square = np.zeros((count, d)), np.zeros((count, 1))
    for step in range(1, _STEPS + 1):
        gradient = (np.maximum(rows @ normals.T - sides, 0) * stiffness) @ normals[:, :d]
        for k, posterior in enumerate(posteriors):
            value, slope = posterior.mean_and_gradient(rows)
            weight = objective[:, k] + _PENALTY * np.maximum(signs[:, k] * value - caps[:, k], 0) / unit[k]
            gradient += (signs[:, k] * weight / unit[k])[:, None] * slope[:, :d]
        blocked = np.where(gradient > 0, rows[:, :d] <= lower, rows[:, :d] >= upper)
        gradient = np.where(blocked, 0, gradient * spread)
        momentum += 0.2 * (gradient - momentum)
        square += max(0.2, 1 / step) * (np.square(gradient).mean(axis=1, keepdims=True) - square)
        moved = rows[:, :d] - 0.6 * (1 - step / (_STEPS + 1)) * spread * momentum / np.sqrt(square + 1e-20)
        rows[:, :d] = np.clip(moved, lower, upper)
    return rows
