"""What an engineer might use instead: a quadratic response surface, or a Gaussian process.

Both use every row, search the same region from several starts, and hold each limit by the same number of
their own standard errors.
"""

import warnings

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.preprocessing import PolynomialFeatures

from benchmarks.advice.search import best_of, slsqp

KERNEL_ROWS, CENTERS = 500, 600


class Surface:
    """A linear model on features of standardised rows, with the standard error of its mean."""

    def __init__(self, features, rows, targets, noise=None):
        """With a `noise` variance, the weights have a standard normal prior."""
        design = features(rows)
        gram = design.T @ design + (noise or 1e-9) * np.eye(design.shape[1])
        root = solve_triangular(cholesky(gram), np.eye(len(gram)))
        self.features, self.weights = features, root @ (targets @ design @ root)
        left = targets - design @ self.weights
        self.root = root * np.sqrt(noise or left @ left / (len(rows) - len(gram)))

    def upper_end(self, rows, score):
        design = self.features(rows)
        return design @ self.weights + (score and score * np.linalg.norm(design @ self.root, axis=1))


def quadratic(rows, targets):
    powers = PolynomialFeatures(2).fit(rows).powers_
    return Surface(lambda rows: (rows[:, None] ** powers).prod(axis=2), rows, targets)


def gaussian_process(rows, targets):
    """scikit-learn chooses the length scales on some rows. All rows then count, through inducing points."""
    kernel = ConstantKernel(1.0, (1e-2, 1e4)) * RBF(np.full(rows.shape[1], 3.0), (0.1, 300)) + WhiteKernel(
        0.01
    )
    with warnings.catch_warnings(action="ignore"):
        fitted = GaussianProcessRegressor(kernel).fit(rows[-KERNEL_ROWS:], targets[-KERNEL_ROWS:]).kernel_
    centers = rows[-CENTERS:]
    sizes, axes = np.linalg.eigh(fitted.k1(centers))
    kept = sizes > 1e-13 * sizes.max()
    whitening = axes[:, kept] / np.sqrt(sizes[kept])
    return Surface(lambda rows: fitted.k1(rows, centers) @ whitening, rows, targets, fitted.k2.noise_level)


PEERS = {"quadratic": quadratic, "Gaussian process": gaussian_process}


def optima(fit, problem, caps, log, contexts):
    """A peer's best settings in each context, or NaN, within the region and margins of a cvxnn `problem`."""
    X, Y, C = log
    points, statement, region = np.hstack((X, C)), problem.statement, problem.model.region
    center, spread, d = points.mean(axis=0), points.std(axis=0), X.shape[1]
    surfaces = [fit((points - center) / spread, (y - y.mean()) / y.std()) for y in Y.T]
    scores, sides = (
        [0, *statement.user_limits.scores],
        (np.r_[Y[:, 0].mean(), caps] - Y.mean(axis=0)) / Y.std(axis=0),
    )
    axes = slice(2 * points.shape[1], None)

    def solve(context):
        def function(settings):
            rows = np.hstack((settings, np.tile(context, (len(settings), 1))))
            ends = [
                own.upper_end((rows - center) / spread, score)
                for own, score in zip(surfaces, scores, strict=True)
            ]
            outside = (rows @ region.halfspaces[0].T - region.sides(rows))[:, axes]
            return np.hstack((5 * (np.column_stack(ends) - sides), outside))

        values = function(X[:300])
        starts = X[np.argsort(values[:, 0] + 10 * values[:, 1:].clip(0).sum(axis=1))[:3]]
        best = best_of(
            function, [slsqp(function, start, statement.lower, statement.upper) for start in starts]
        )
        return np.full(d, np.nan) if best is None else best

    return np.array([solve(context) for context in contexts])
