"""Finding kinks: smoothed maxima of affine pieces, grown a piece at a time and fitted by Levenberg–Marquardt.

The model is `trend · b + Σ heights[g] log Σ_k exp(maxima[g, k] · t)`. The trend's coefficients `b` are
projected out. The trend holds every affine function, so each maximum's first piece can be zero. A light ridge
on the others keeps the kinks from growing sharper than the data show.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model.basis import smooth_maxima

_STEPS = 25
_RIDGE = 0.02
_MOST_WEIGHTS = 170
_MOST_PIECES = 10
_TRIES = 3
_PRICE = 1.5  # of a weight, in log likelihood


class Kinks(NamedTuple):
    """Fitted maxima, their mean squared residual, and minus their log likelihood with a price on each
    weight."""

    maxima: Array
    heights: Array
    error: float
    score: float


class KinkSearch:
    """Fits to `targets` at rows `t = [1, s]`. `noise` is the mean squared residual of a smooth fit."""

    def __init__(
        self, t: Array, targets: Array, trend: Array, noise: float, random: np.random.Generator
    ) -> None:
        self.t, self.targets, self.noise, self.random = t, targets, noise, random
        directions, sizes, _ = np.linalg.svd(trend, full_matrices=False)
        self.trend = directions[:, sizes > 1e-8 * sizes[0]]

    def grow(self, sign: float, *, one_maximum: bool) -> Kinks | None:
        """One maximum of many pieces, or else a sum of hinges. None unless it rivals the smooth fit."""
        width, failures = self.t.shape[1], 0
        room = min(min(len(self.t) // 4, _MOST_WEIGHTS) // width, _MOST_PIECES)
        best = Kinks(np.zeros((1, 1, width) if one_maximum else (0, 2, width)), np.zeros(0), np.inf, np.inf)
        while failures < _TRIES and (size := best.maxima[:, 1:].size // width) < room:
            if size >= (4 if one_maximum else 2) and best.error > 6 * self.noise:
                break
            step = self.random.normal(size=width) * 2 / np.sqrt(width)
            if one_maximum:  # split a piece
                piece = best.maxima[:, [self.random.integers(size + 1)]] + step
                start = np.hstack((best.maxima, piece)), best.heights if size else np.array([0.3 * sign])
            else:
                start = np.vstack((best.maxima, [[0 * step, step]])), np.append(best.heights, 0.1 * sign)
            found = self._refine(*start)
            best, failures = (found, 0) if found.score < best.score else (best, failures + 1)
        return best if best.error < 2 * self.noise else None

    def _refine(self, maxima: Array, heights: Array) -> Kinks:
        count, rows = len(heights), len(self.t)
        parameters = np.r_[heights, maxima[:, 1:].ravel()]
        ridge = np.r_[np.full(count, 10.0), np.full(len(parameters) - count, _RIDGE)]

        def evaluate(parameters: Array) -> tuple[Kinks, Array, Array]:
            """The fit, its residuals and their Jacobian."""
            moved = maxima.copy()
            moved[:, 1:] = parameters[count:].reshape(maxima[:, 1:].shape)
            values, gated = smooth_maxima(self.t, moved)
            residuals = self.targets - values @ parameters[:count]
            residuals -= self.trend @ (residuals @ self.trend)
            gated *= parameters[:count].repeat(maxima[0, 1:].size)
            error = float(residuals @ residuals) / rows + 1e-12
            score = (rows * np.log(error) + ridge @ parameters**2) / 2 + _PRICE * len(parameters)
            return Kinks(moved, parameters[:count], error, score), residuals, np.hstack((values, gated))

        (best, residuals, jacobian), damping, stalls = evaluate(parameters), 1.0, 0
        for _ in range(_STEPS):
            jacobian -= self.trend @ (self.trend.T @ jacobian)
            hessian = jacobian.T @ jacobian / best.error + np.diag(ridge)
            hessian[np.diag_indices_from(hessian)] *= 1 + 1e-10
            gradient = residuals @ jacobian / best.error - ridge * parameters
            for _ in range(8):
                moved = parameters + np.linalg.solve(hessian + damping * np.eye(len(ridge)), gradient)
                if (trial := evaluate(moved))[0].score < best.score:
                    break
                damping *= 5
            else:
                break
            stalls = stalls + 1 if best.score - trial[0].score < 1 else 0
            parameters, (best, residuals, jacobian), damping = moved, trial, damping / 4
            if stalls == 2:
                break
        return best
