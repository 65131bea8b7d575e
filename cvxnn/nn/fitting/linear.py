"""The linear and quadratic fits that a network is set beside."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array, probability
from cvxnn.model import ConvexModel

_MOST_PRODUCTS = 300
_ITERATIONS = 50
_TOLERANCE = 1e-5
# Just enough to keep the slopes finite when a plane separates the classes.
_LOGISTIC_RIDGE = 0.1


def linear_fit(
    points: Array, targets: Array, loss: str, directions: Sequence[int] = (), weights: Array | None = None
) -> Array:
    """Coefficients (columns + 1, outputs), the intercept last, for standardised rows.

    A leading column whose slope would go against its entry of `directions` is left out.
    """
    design = np.column_stack((points, np.ones(len(points))))
    signs = np.pad(np.array(directions, dtype=float), (0, design.shape[1] - len(directions)))
    weights = np.ones(len(points)) if weights is None else weights
    if loss == "squared" and not signs.any():
        weighted = design.T * weights
        return _solve(weighted @ design, weighted @ targets)
    coefficients = np.zeros((design.shape[1], targets.shape[1]))
    for column, target in zip(coefficients.T, targets.T, strict=True):
        kept = np.ones(len(signs), dtype=bool)
        while True:
            column[:] = 0
            column[kept] = _reweighted(design[:, kept], target, weights, loss)
            if not (wrong := column * signs < 0).any():
                break
            kept &= ~wrong
    return coefficients


def with_products(points: Array, training_rows: int) -> Array:
    """The columns of a quadratic fit. It leaves out the cross terms, and then the squares, if they are too
    many."""
    first, second = np.triu_indices(points.shape[1])
    most = min(_MOST_PRODUCTS, training_rows // 2 - points.shape[1])
    kept = (len(first) <= most) | ((first == second) & (points.shape[1] <= most))
    return np.hstack((points, points[:, first[kept]] * points[:, second[kept]]))


def made_linear(model: ConvexModel, coefficients: Array) -> ConvexModel:
    """A network of the same shape that computes a linear fit: no hidden unit reaches an output."""
    inputs, outputs = model.n_inputs, model.n_outputs
    if path := model.context_path:
        weights, biases = np.zeros_like(path.weights[-1]), np.zeros_like(path.biases[-1])
        weights[-outputs:, : model.n_context] = coefficients[inputs:-1].T
        path = replace(path, weights=(*path.weights[:-1], weights), biases=(*path.biases[:-1], biases))
    return replace(
        model,
        input_weights=(*model.input_weights[:-1], coefficients[:inputs].T),
        hidden_weights=(*model.hidden_weights[:-1], *map(np.zeros_like, model.hidden_weights[-1:])),
        biases=(*model.biases[:-1], coefficients[-1]),
        context_path=path,
    )


def _reweighted(design: Array, target: Array, row_weights: Array, loss: str) -> Array:
    """Iteratively reweighted least squares; for the logistic loss that is Newton's method."""
    coefficients = np.zeros(design.shape[1])
    ridge = np.full(design.shape[1], _LOGISTIC_RIDGE if loss == "logistic" else 0.0)
    for iteration in range(_ITERATIONS):
        predicted = design @ coefficients
        if loss == "logistic":
            chance = probability(predicted)
            weights, pull = chance * (1 - chance), target - chance
        else:
            residual = target - predicted
            robust = loss == "absolute" and iteration
            weights = 1 / np.maximum(abs(residual), 1e-6) if robust else np.ones(len(target))
            pull = weights * residual
        weights, pull = weights * row_weights, pull * row_weights
        step = _solve((design.T * weights) @ design + np.diag(ridge), design.T @ pull - ridge * coefficients)
        coefficients += step
        if loss == "squared" or (iteration and abs(step).max() < _TOLERANCE):
            break
    return coefficients


def _solve(gram: Array, moments: Array) -> Array:
    """The shortest solution, so that constant and repeated columns do no harm."""
    return np.linalg.lstsq(gram, moments, rcond=1e-13)[0].astype(np.float64)
