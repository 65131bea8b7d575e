"""Two classic constructions: a maximum of affine functions, and a network with no negative weight."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_array, as_matrix
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.model.kinds import Kinds
from cvxnn.model.rules import FREE

if TYPE_CHECKING:
    from cvxnn.model.convex import ConvexModel

MAX_PIECES = 10_000


def max_affine_weights(
    slopes: ArrayLike, intercepts: ArrayLike
) -> tuple[list[Array], list[float], list[Array]]:
    """A maximum of K affine functions as K − 1 nested ReLUs, by `max(a, b) = b + relu(a − b)`."""
    rows, ends = as_matrix(slopes, "slopes"), np.atleast_1d(as_array(intercepts, "intercepts"))
    if ends.shape != (len(rows),) or not 1 <= len(rows) <= MAX_PIECES:
        raise InputError(
            f"Give 1 to {MAX_PIECES:,} pieces, each a row of slopes and one intercept; got slopes of shape "
            f"{rows.shape} and intercepts of shape {ends.shape}."
        )
    return list(-np.diff(rows, axis=0, append=0)), [1.0] * (len(rows) - 1), list(-np.diff(ends, append=0))


def to_nonnegative(model: ConvexModel) -> ConvexModel:
    """Split each input weight into its positive part, on u, and its negative part, on −u."""
    if FREE in model.curvature:
        raise NotConvexError(
            "This network is free, and non-negative weights are always convex. Fit a convex one instead."
        )
    if model.kinds.switch is not None:
        raise NotConvexError(
            f"This model jumps to 0 where {model.kinds.switch!r} is off, and non-negative weights are always "
            "convex. Fit the running rows alone instead."
        )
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
    on_context = {
        name: levels
        for name, levels in model.kinds.categories.items()
        if model.kinds.level_columns(name)[0] in model.context_names
    }
    return replace(
        model,
        input_weights=tuple(np.maximum(np.hstack((A, -A)), 0) + 0.0 for A in model.input_weights),
        input_center=np.concatenate((model.input_center, -model.input_center)),
        input_names=(*model.input_names, *(f"-{name}" for name in model.input_names)),
        context_path=path,
        region=None,
        uncertainty=None,
        kinds=Kinds(categories=on_context),
    )
