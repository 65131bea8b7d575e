"""A model as an expression in the user's own cvxpy problem."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array, find_name, list_names
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.model import ConvexModel
from cvxnn.model.convex import as_contexts
from cvxnn.model.curves import ELU, RELU, SOFTPLUS, SQUARE
from cvxnn.solve.arguments import require_model


def to_cvxpy(model: ConvexModel, u: Any, context: Any = None, output: str | None = None) -> cp.Expression:
    """The model's output at `u`, as an expression that cvxpy knows to be convex or concave.

    Args:
        u: An affine cvxpy expression of shape (n_inputs,), or (n, n_inputs) for n points at once.
        context: Numbers: one row, or one for each point.
        output: The output to take. Needed when the outputs differ in curvature.

    Returns:
        An expression of shape () or (n,), with a further axis when there are several outputs.
    """
    require_model(model)
    if not isinstance(u, cp.Expression):
        raise InputError(
            f"u must be a cvxpy variable or expression; got {type(u).__name__}. For numbers, use predict."
        )
    if u.ndim > 2 or (u.shape[-1:] or (1,)) != (model.n_inputs,):
        raise InputError(
            f"u has shape {u.shape}, but the model's inputs are {list_names(model.input_names)}."
        )
    if not u.is_affine():
        raise NotConvexError(
            "u must be affine: a convex function of a curved expression need not be convex. Use a variable."
        )
    if isinstance(context, cp.Expression):
        raise NotConvexError("The model is not convex in its context. Give the context as numbers.")
    chosen = (
        list(range(model.n_outputs)) if output is None else [find_name(output, model.output_names, "output")]
    )
    if np.isnan(model.bends[chosen]).any():
        raise NotConvexError(
            "This network is free, so cvxpy cannot take it. Use cvxnn.Problem, or its export."
        )
    if np.ptp(model.bends[chosen]) > 1:
        raise NotConvexError("Some outputs are convex and some concave. Take one at a time, with output=.")
    points, contexts = u.size // model.n_inputs, as_contexts(context, model.context_names)
    if len(contexts) not in (1, points):
        raise InputError(
            f"u holds {points} points but context has {len(contexts)} rows. Give one, or as many."
        )

    tuning = np.broadcast_to(model.tuning(contexts), (points, model.base_tuning.size))
    centred = cp.vec(u, order="C") - np.tile(model.input_center, points)

    # Sparse, since cvxpy's bound propagation turns a dense 0 × ∞ into NaN.
    def product(weights: Any, factors: slice, values: cp.Expression) -> cp.Expression:
        return (
            sparse.block_diag([sparse.csr_array(weights * row) for row in tuning[:, factors]], "csr") @ values
        )

    values = centred
    for k, (scale, gate, bias) in enumerate(model.tuning_slices):
        units = chosen if k == len(model.hidden) else slice(None)
        total = product(model.input_weights[k][units], scale, centred) + tuning[:, bias][:, units].ravel()
        if k:
            active = _activate(
                values, model.leak, np.tile(model.curves[k - 1], points) if model.curves else None
            )
            total += product(model.hidden_weights[k - 1][units], gate, active)
        values = total
    shape = (*u.shape[:-1], *([len(chosen)] if len(chosen) > 1 else []))
    return cp.reshape(values, shape, order="C") if shape else values[0]


def _activate(sums: cp.Expression, leak: float, curves: Array | None) -> cp.Expression:
    """A layer's units. Squares become second-order cones, and softplus exponential ones."""
    if curves is None:
        return cp.maximum(sums, leak * sums if leak else 0)
    if ELU in curves:
        raise InputError("cvxpy has no ELU among its atoms. Solve this model with cvxnn.Problem.")
    atoms = {
        RELU: lambda p: _activate(p, leak, None),
        SQUARE: lambda p: cp.square(cp.pos(p)),
        SOFTPLUS: cp.logistic,
    }
    picks = {curve: sparse.eye_array(len(curves), format="csr")[curves == curve] for curve in set(curves)}
    return cp.sum([pick.T @ atoms[curve](pick @ sums) for curve, pick in picks.items()])
