"""A stabilising feedback to plan with, so that an unstable plant does not magnify rounding.

Planning v in `u = K x + v` allows the very same plans, but the rollout and its adjoint are then those of
`A + B K` (Rossiter, Kouvaritakis and Rice, 1998). K reads only affine states, so convexity is kept.
"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.curvature import AFFINE
from cvxnn.control.mpc.goal import Goal
from cvxnn.control.mpc.stage import Stage

_HARMLESS = 300.0  # the growth over a horizon that plain inputs can bear


def stabilising_gain(goal: Goal, stage: Stage) -> Array | None:
    """K of shape (inputs, states), by the Riccati recursion; or None where the plant needs none."""
    own, nx, matrix = (
        np.flatnonzero(goal.state_bends == AFFINE),
        goal.dynamics.n_states,
        stage.model.input_weights[-1],
    )
    A, B = matrix[np.ix_(own, own)], matrix[own, nx:]
    if (
        not len(own)
        or len(goal.starts) < goal.horizon
        or abs(np.linalg.eigvals(A)).max() <= _HARMLESS ** (1 / goal.horizon)
    ):
        return None
    # Any weights stabilise. These make a unit of each input that can move worth about a unit of the state.
    lengths = np.linalg.norm(B, axis=0)
    units = (goal.upper > goal.lower).any(axis=0) / np.where(lengths > 0, lengths, np.inf)
    B, cost, gain = B * units, np.eye(len(own)), np.zeros((len(units), nx))
    for _ in range(min(goal.horizon, 200)):
        K = -np.linalg.lstsq(np.eye(len(units)) + B.T @ cost @ B, B.T @ cost @ A)[0]
        cost = np.eye(len(own)) + K.T @ K + (A + B @ K).T @ cost @ (A + B @ K)
        if abs(cost).max() > 1e30:  # a mode that no input reaches
            break
    gain[:, own] = units[:, None] * K
    return gain
