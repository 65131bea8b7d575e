"""First guesses at a linear model, by least squares."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cvxnn._core.arrays import Array
from cvxnn.control.identification.network import Network


def _regress(features: Array, targets: Array, ridge: float = 1e-6) -> Array:
    gram = features.T @ features
    return np.linalg.solve(gram + ridge * len(features) * np.eye(len(gram)), features.T @ targets).T.astype(
        float
    )


def _stable(matrix: Array) -> Array:
    return matrix * min(1.0, 0.995 / (abs(np.linalg.eigvals(matrix)).max() + 1e-12))


def from_subspace(runs: list[Array], outputs: int, order: int, lags: int) -> Network | None:
    """Take as states the combinations of the past that say most about the future outputs. Finds
    oscillations."""
    windows = [sliding_window_view(run, 2 * lags, axis=0) for run in runs if len(run) > 2 * lags + 1]
    if not windows or lags * outputs < order:
        return None
    stacked, ones = np.concatenate(windows), np.ones((sum(map(len, windows)), 1))
    past, future = (
        part.reshape(len(ones), -1) for part in (stacked[..., :lags], stacked[:, -outputs:, lags:])
    )
    coming = stacked[:, :-outputs, lags:].reshape(len(ones), -1)
    told = past @ _regress(np.hstack((past, coming, ones)), future, 1e-4)[:, : past.shape[1]].T
    told -= told.mean(axis=0)
    states = told @ np.linalg.eigh(told.T @ told)[1][:, -order:]
    states /= states.std(axis=0) + 1e-9
    now, drives, measured = (
        np.hstack((states, ones)),
        stacked[:, :-outputs, lags],
        stacked[:, -outputs:, lags],
    )
    readout = _regress(now, measured)
    rows = np.setdiff1d(np.arange(len(ones)), np.cumsum(list(map(len, windows))) - 1)
    features = np.hstack((states, drives, ones, measured - now @ readout.T))
    update, correction = np.split(_regress(features[rows], states[rows + 1]), [-outputs], axis=1)
    update[:, :order] = moved = _stable(update[:, :order])
    gain = np.linalg.solve(moved.T @ moved + 1e-3 * np.eye(order), moved.T @ correction).astype(float)
    if abs(np.linalg.eigvals(moved - moved @ gain @ readout[:, :order])).max() > 1:
        gain = 0 * gain
    return Network.linear(update, readout, gain)


def from_lags(runs: list[Array], outputs: int, order: int, horizon: int) -> Network:
    """Give each output first-order lags with spread time constants. Works where the inputs hardly vary."""
    from scipy.signal import lfilter

    drives, owners = runs[0].shape[1] - outputs, np.arange(order) % outputs
    poles = np.exp(-1 / (horizon * 4.0 ** -(np.arange(order) // outputs) * (1 + 0.1 * owners / outputs)))
    update, readout = (
        np.hstack((np.diag(poles), np.zeros((order, drives + 1)))),
        np.zeros((outputs, order + 1)),
    )
    readout[owners, np.arange(order)] = 1
    for o in range(min(outputs, order)):
        own = np.flatnonzero(owners == o)
        filtered = [
            np.hstack([lfilter([0, 1 - a], [1, -a], run[:, :drives], axis=0) for a in poles[own]])
            for run in runs
        ]
        weights = _regress(np.concatenate(filtered), np.concatenate(runs)[:, drives + o], 1e-2)
        update[own, order:-1] = weights.reshape(len(own), drives) * (1 - poles[own, None])
    return Network.linear(update, readout, 0.2 * readout[:, :-1].T / readout.sum(axis=1).clip(1))
