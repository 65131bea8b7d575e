"""Two classic constructions: a maximum of affine functions, and a network with no negative weight."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import as_array, as_matrix
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.model.convex import ConvexModel

MAX_PIECES = 10_000


def from_max_affine(
    slopes: ArrayLike,
    intercepts: ArrayLike,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> ConvexModel:
    """`max_k (slopes[k]·u + intercepts[k])` as K − 1 nested ReLUs, by `max(a, b) = b + relu(a − b)`.

    `slopes` has shape (K, inputs), or (K,) for one input.

    >>> from_max_affine([-1, 0, 2], [0, 1, -3]).predict([-2, 0, 3])
    array([2., 1., 3.])
    """
    rows, ends = as_matrix(slopes, "slopes"), np.atleast_1d(as_array(intercepts, "intercepts"))
    if ends.shape != (len(rows),) or not 1 <= len(rows) <= MAX_PIECES:
        raise InputError(
            f"Give 1 to {MAX_PIECES:,} pieces, each a row of slopes and one intercept; got slopes of shape "
            f"{rows.shape} and intercepts of shape {ends.shape}."
        )
    return ConvexModel.from_weights(
        list(-np.diff(rows, axis=0, append=0)),
        [1.0] * (len(rows) - 1),
        list(-np.diff(ends, append=0)),
        input_names=input_names,
        output_names=output_names,
    )


def to_nonnegative(model: ConvexModel) -> ConvexModel:
    """The same function as a model of `[u, −u]` whose input and hidden weights are all non-negative.

    >>> falling = to_nonnegative(from_max_affine([-2], [1]))
    >>> falling.input_names, falling.input_weights[0], falling.predict([3, -3])
    (('x1', '-x1'), array([[0., 2.]]), array([-5.]))
    """
    for output in np.flatnonzero(model.bends < 0):
        raise NotConvexError(
            f"{model.output_names[output]!r} is concave, and non-negative weights are always convex. "
            "Fit its negative as convex instead."
        )
    path = model.context_path
    if path is not None:  # u and −u share their scales
        entries = np.arange(model.base_tuning.size)
        order = np.r_[*(entries[part] for parts in model.tuning_slices for part in (parts[0], *parts))]
        weights, biases = (
            (*path.weights[:-1], path.weights[-1][order]),
            (*path.biases[:-1], path.biases[-1][order]),
        )
        path = replace(path, weights=weights, biases=biases)
    return replace(
        model,
        input_weights=tuple(np.maximum(np.hstack((A, -A)), 0) + 0.0 for A in model.input_weights),
        input_center=np.concatenate((model.input_center, -model.input_center)),
        input_names=(*model.input_names, *(f"-{name}" for name in model.input_names)),
        context_path=path,
        region=None,
    )
