"""A stabilising feedback to plan with, so that an unstable plant does not magnify rounding.

Planning v in `u = K x + v` allows the very same plans, but the rollout and its adjoint are then those of
`A + B K` (Rossiter, Kouvaritakis and Rice, 1998).
"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.curvature import AFFINE
from cvxnn.control.mpc.goal import Goal
from cvxnn.control.mpc.stage import Stage, linearise

_HARMLESS = 300.0  # the growth over a horizon that plain inputs can bear


def stabilising_gain(goal: Goal, stage: Stage, convex: bool, least_growth: float = _HARMLESS) -> Array | None:
    """K for each block of steps, shape (blocks, inputs, states); or None unless a mode grows by
    `least_growth` over the horizon.

    To keep a `convex` problem so, K reads only affine states. Otherwise it is made for the plant with each
    ReLU half on.
    """
    model, nx = stage.model, goal.dynamics.n_states
    own = np.flatnonzero((goal.state_bends == AFFINE) | (not convex))
    matrix = linearise(model, model.base_tuning[None], np.full((1, sum(model.hidden)), 0.5), None)[0]
    A, B = matrix[np.ix_(own, own)], matrix[own, nx:-1] * (goal.upper > goal.lower).any(axis=0)
    if not len(own) or abs(np.linalg.eigvals(A)).max() <= least_growth ** (1 / goal.horizon):
        return None
    lengths, gains = np.diff(goal.starts, append=goal.horizon), np.zeros((len(goal.starts), B.shape[1], nx))
    step = np.block([[A, B], [np.zeros(B.T.shape), np.eye(B.shape[1])]])
    for length in np.unique(lengths):
        with np.errstate(all="ignore"):
            held = np.linalg.matrix_power(step, length)[: len(own)]
        if abs(held).max() < 1e12:
            gains[np.ix_(lengths == length, np.arange(B.shape[1]), own)] = _riccati(
                *np.hsplit(held, [len(own)])
            )
    return gains


def _riccati(A: Array, B: Array) -> Array:
    """Any weights stabilise. These make a unit of each input worth about a unit of the state."""
    lengths = np.linalg.norm(B, axis=0)
    units = 1 / np.where(lengths > 0, lengths, np.inf)
    B, cost = B * units, np.eye(len(A))
    for _ in range(200):
        K = -np.linalg.lstsq(np.eye(len(units)) + B.T @ cost @ B, B.T @ cost @ A)[0]
        before, cost = cost, np.eye(len(A)) + K.T @ K + (A + B @ K).T @ cost @ (A + B @ K)
        if (
            abs(cost).max() > 1e30 or abs(cost - before).max() < 1e-3 * abs(cost).max()
        ):  # out of reach, or settled
            break
    return units[:, None] * K
