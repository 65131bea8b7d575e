"""The operators' rule: how the logged settings follow the context."""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model import ContextPath
from cvxnn.nn.modules.scaling import Scaling

_ROWS = 20_000
_MOST_KNOTS, _MOST_HINGES = 16, 96
_RIDGES = 10.0 ** np.arange(-7, 3)
_LEAST_EXPLAINED = 0.1
# A setting only follows its rule if it keeps this near, as a share of its standard deviation, in all but a
# few rows. For Gaussian scatter that is an R² of 0.99.
_ONLY_FOLLOWS, _FEW_ROWS = 0.26, 20


def fit_rule(inputs: Array, context: Array, random: np.random.Generator) -> ContextPath | None:
    """A linear fit plus hinges, whose ridge is chosen for each input by generalised cross-validation. An
    input that the context hardly explains gets a constant. None if every input does."""
    if not context.shape[1]:
        return None
    sample = random.permutation(len(inputs))[:_ROWS]
    inputs, context, rows = inputs[sample], context[sample], len(sample)
    scaling = Scaling.of(context)
    scaled, columns = scaling(context), context.shape[1]
    if rows < 4 * (columns + 1):
        return None
    knots = min(_MOST_KNOTS, _MOST_HINGES // columns)
    slanted = random.normal(size=(_MOST_HINGES // 3 * (columns > 1), columns)) / np.sqrt(columns)
    normals = np.vstack((np.eye(columns).repeat(knots, axis=0), slanted)) * (scaling.spread > 0)
    shares = np.r_[
        np.tile(np.arange(1, knots + 1) / (knots + 1), columns), random.uniform(0.1, 0.9, len(slanted))
    ]
    along = scaled @ normals.T
    offsets = -np.sort(along, axis=0)[(shares * rows).astype(int), np.arange(len(shares))]
    hinges, line = np.maximum(along + offsets, 0), np.column_stack((scaled, np.ones(rows)))

    center = inputs.mean(axis=0)
    inputs = inputs - center
    on_line = np.linalg.lstsq(line, np.hstack((hinges, inputs)), rcond=1e-10)[0]
    bends, left = np.hsplit(np.hstack((hinges, inputs)) - line @ on_line, [len(normals)])
    sizes, axes = np.linalg.eigh(bends.T @ bends)
    pulls, shrinks = axes.T @ (bends.T @ left), 1 / (np.maximum(sizes, 0) + rows * _RIDGES[:, None])
    squares = np.square(left).sum(axis=0) - (2 * shrinks - sizes * shrinks**2) @ pulls**2
    freedom = np.maximum(1 - 1.4 * (shrinks @ sizes + columns + 1) / rows, 1e-3)
    errors = squares / freedom[:, None] ** 2
    follows = errors.min(axis=0) < (1 - _LEAST_EXPLAINED - 3 / rows**0.75) * np.square(inputs).sum(axis=0)
    follows &= np.ptp(inputs, axis=0) > 0
    if not follows.any():
        return None
    on_hinges = axes @ (pulls * shrinks[errors.argmin(axis=0)].T) * follows
    *slopes, intercept = on_line[:, len(normals) :] * follows - on_line[:, : len(normals)] @ on_hinges
    weights = normals, np.vstack((*slopes, on_hinges)).T.copy()
    return ContextPath(
        scaling.center,
        np.where(scaling.spread > 0, scaling.spread, 1.0),
        weights,
        (offsets, intercept + center),
    )


def only_follows(rule: ContextPath | None, inputs: Array, context: Array) -> list[bool]:
    """For each input, whether the log shows it nowhere but on its rule."""
    if rule is None:
        return [False] * inputs.shape[1]
    inputs, context = (part[:: -(-len(inputs) // _ROWS)] for part in (inputs, context))
    departures = np.sort(abs(inputs - rule(context)), axis=0)
    return (departures[-1 - min(_FEW_ROWS, len(inputs) // 100)] < _ONLY_FOLLOWS * inputs.std(axis=0)).tolist()
