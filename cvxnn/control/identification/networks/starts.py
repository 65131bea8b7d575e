"""First guesses at a linear model, by least squares."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cvxnn._core.arrays import Array
from cvxnn.control.identification.diagnosis.regressions import running_mean
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.state_space import settled_gain


def _regress(features: Array, targets: Array, ridge: float = 1e-6) -> Array:
    gram = features.T @ features
    return np.linalg.solve(gram + ridge * len(features) * np.eye(len(gram)), features.T @ targets).T.astype(
        float
    )


class Subspace:
    """Models of any order from one long ARX model: predictor-based subspace identification (Chiuso, 2007).

    The states are the combinations of the past that say most about the coming outputs. Later inputs are never
    regressed on, so this holds under feedback. It finds oscillations and unstable poles.
    """

    def __init__(self, runs: list[Array], outputs: int) -> None:
        lengths, width = np.array([len(run) for run in runs]), runs[0].shape[1]
        lags = int(
            max(
                1,
                min(20, lengths.sum() // (8 * width), np.median(lengths.repeat(lengths)) // 3, 400 // width),
            )
        )
        windows = [
            sliding_window_view(run, lags + 1, axis=0)[..., ::-1] for run in runs if len(run) > lags + 1
        ]
        stacked = np.concatenate(windows).transpose(0, 2, 1)
        self._now, past = stacked[:, 0], stacked[:, 1:].reshape(len(stacked), -1)
        self._rows = np.setdiff1d(np.arange(len(past)), np.cumsum(list(map(len, windows))) - 1)
        self.outputs, past = outputs, past - past.mean(axis=0)
        weights = _regress(past, self._now[:, -outputs:])
        # Block j: what the past alone adds to the outputs j rows ahead.
        blocks: list[Array] = []
        for j in range(min(lags, 12)):
            block = np.pad(weights[:, j * width :], ((0, 0), (0, j * width)))
            for i, earlier in enumerate(reversed(blocks)):
                block += weights[:, (i + 1) * width - outputs : (i + 1) * width] @ earlier
            blocks.append(block)
        told = past @ np.vstack(blocks).T
        self._states = told @ np.linalg.eigh(told.T @ told)[1][:, ::-1]

    def network(self, order: int) -> Network | None:
        """By regressions of the outputs and the next states on the leading states."""
        if order > self._states.shape[1]:
            return None
        states, ny, rows = self._states[:, :order], self.outputs, self._rows
        states, ones = states / (states.std(axis=0) + 1e-9), np.ones((len(states), 1))
        now, drives, measured = np.hstack((states, ones)), self._now[:, :-ny], self._now[:, -ny:]
        readout = _regress(now, measured)
        errors = measured - now @ readout.T
        sizes = errors.std(axis=0) + 1e-4
        features = np.hstack((states, drives, ones, errors / sizes))
        update, correction = np.split(_regress(features[rows], states[rows + 1]), [-ny], axis=1)
        moves, seen = update[:, :order], readout[:, :order]
        gain = np.linalg.solve(moves.T @ moves + 1e-3 * np.eye(order), moves.T @ correction / sizes).astype(
            float
        )
        if abs(np.linalg.eigvals(moves - moves @ gain @ seen)).max() > 0.98:
            gain = settled_gain(moves, seen, 0.1 * np.eye(order), np.eye(ny))
        return Network.linear(update, readout, gain)


def from_lags(runs: list[Array], outputs: int, order: int, horizon: int) -> Network:
    """Give each output first-order lags with spread time constants. Works where the inputs hardly vary."""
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
            np.hstack([running_mean(np.pad(run[:-1, :drives], ((1, 0), (0, 0))), a) for a in poles[own]])
            for run in runs
        ]
        weights = _regress(np.concatenate(filtered), np.concatenate(runs)[:, drives + o], 1e-2)
        update[own, order:-1] = weights.reshape(len(own), drives) * (1 - poles[own, None])
    return Network.linear(update, readout, 0.2 * readout[:, :-1].T / readout.sum(axis=1).clip(1))
