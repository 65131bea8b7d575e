"""The Kalman gain of a linear network whose only noises are its loads' and its sensors'.

A gain that is trained freely can stand for any noise. Under feedback that freedom blurs the plant's own
poles, since the loads pass through them too. This gain follows from the other weights instead. With A the
states' update, C the readout, R the sensors' variances, and Q nonzero on the last states only:

    P = A (I − K C) P Aᵀ + Q,    S = C P Cᵀ + R,    K = P Cᵀ S⁻¹
"""

import numpy as np
from scipy.linalg import solve_discrete_are

from cvxnn._core.arrays import Array

LOAD_STEP = 0.2
"""The standard deviation of a load's change in a step. It only sets the load's unit."""


def kalman_gain(moves: Array, readout: Array, sensors: Array) -> tuple[Array, Array]:
    """K and P, which are NaN if no filter settles."""
    loads = np.diag(LOAD_STEP**2 * (np.arange(len(moves)) >= len(moves) - len(sensors)))
    try:
        covariance = solve_discrete_are(moves.T, readout.T, loads, np.diag(sensors), balanced=False)
    except ValueError:
        return np.full(readout.T.shape, np.nan), np.full(moves.shape, np.nan)
    shared = readout @ covariance
    return np.linalg.solve(shared @ readout.T + np.diag(sensors), shared).T.astype(float), covariance


def gain_slopes(moves: Array, readout: Array, sensors: Array, d_moves: Array, d_readout: Array) -> Array:
    """dK for each of a stack of changes dA and dC. With F = A (I − K C), and since K minimises P:

    dP = F dP Fᵀ + G + Gᵀ,    G = dA (I − K C) P Aᵀ − A K dC P Fᵀ
    dK = ((I − K C) (dP Cᵀ + P dCᵀ) − K dC P Cᵀ) S⁻¹
    """
    (gain, covariance), nx = kalman_gain(moves, readout, sensors), len(moves)
    kept, shared = np.eye(nx) - gain @ readout, covariance @ readout.T
    loop = moves @ kept
    pushes = d_moves @ kept @ covariance @ moves.T - moves @ gain @ d_readout @ covariance @ loop.T
    sources = (pushes + pushes.swapaxes(1, 2)).reshape(len(pushes), -1)
    d_covariance = np.linalg.solve(np.eye(nx**2) - np.kron(loop, loop), sources.T).T.reshape(pushes.shape)
    d_shared = d_covariance @ readout.T + covariance @ d_readout.swapaxes(1, 2)
    return (kept @ d_shared - gain @ d_readout @ shared) @ np.linalg.inv(readout @ shared + np.diag(sensors))
