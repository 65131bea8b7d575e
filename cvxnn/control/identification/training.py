"""Levenberg–Marquardt on the error many steps ahead, with the sign rules as bounds.

These networks have a few hundred weights and slow poles, which suits Gauss–Newton steps far better than
gradient descent through time.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.network import Network, Parts
from cvxnn.control.identification.rollout import sweep
from cvxnn.program.program import Indices

_LEADS = 12
_BRANCHES = 6
# Errors below this share of an output's spread count as none.
_FLOOR = 1e-5
_START_RIDGE = 0.3


class Fit(NamedTuple):
    """A network with the first state of each run."""

    network: Network
    starts: Array
    loss: float = np.inf


class Trace(NamedTuple):
    states: Array
    errors: Array
    steps_ahead: Indices
    jacobian: Array


def trace(
    network: Network,
    run: Array,
    start: Array,
    horizon: int,
    blur: float = 0.0,
    free: Indices | None = None,
    stride: int = 0,
) -> Trace:
    """The filtered states and prediction errors along a run; with `free`, also their slopes in `[start, those
    weights]`."""
    # One memory layout, since the kernel is compiled anew for each.
    weights, nx = Parts(*map(np.ascontiguousarray, network.weights)), len(start)
    run, start = np.ascontiguousarray(run), np.ascontiguousarray(start)
    leads = np.unique(np.linspace(0, horizon, _LEADS + 1).round().astype(np.int64))
    leads, stride = leads[leads > 1], stride or max(1, horizon // _BRANCHES)
    size, columns = 0, weights
    if free is not None:
        size = nx + len(free) + 1  # the last column takes the slopes that are not wanted
        places = np.full(sum(part.size for part in weights), size - 1.0)
        places[free] = nx + np.arange(len(free))
        columns = weights.shaped(places)
    most, ny = len(run) + len(leads) * (len(run) // stride + 1), len(weights.readout)
    room = (
        np.empty((len(run), nx)),
        np.empty((most, ny)),
        np.empty(most, np.int64),
        np.empty((most, ny, size)),
    )
    count = sweep(weights, columns, blur, run, start, leads, stride, *room)
    return Trace(room[0], room[1][:count], room[2][:count], room[3][:count])


def train(fit: Fit, runs: list[Array], horizon: int, rounds: int, blur: float = 0.0) -> Fit:
    """Lower `rows × Σ log(mean squared error of an output)` plus the ridge penalties."""
    network, starts = fit.network, fit.starts
    free = np.flatnonzero(~np.isnan(network.signs.flat()))
    signs, ridges, nx = network.signs.flat()[free], network.ridges.flat()[free], starts.shape[1]
    rows = sum(map(len, runs)) / 4  # neighbouring errors are far from independent

    def measure(network: Network, starts: Array) -> tuple[float, Array]:
        traces = [trace(network, run, start, horizon, blur) for run, start in zip(runs, starts, strict=True)]
        errors = np.concatenate([one.errors for one in traces])
        squares = (errors**2).mean(axis=0) + _FLOOR**2
        if not np.isfinite(squares).all():
            return np.inf, squares
        penalty = ridges @ network.weights.flat()[free] ** 2 + _START_RIDGE * (starts**2).sum()
        penalty += (network.slow_poles(horizon)[0] ** 2).sum()
        return rows * np.log(squares).sum() + penalty, np.sqrt(rows / len(errors) / squares)

    with np.errstate(all="ignore"):
        (loss, scales), damping = measure(network, starts), 1e-3
        for _ in range(rounds if loss < np.inf else 0):
            flat = network.weights.flat()
            blocks, pulls = np.empty((len(runs), nx, nx + len(free))), np.empty((len(runs), nx))
            excesses, slopes = network.slow_poles(horizon)
            slopes = slopes[:, free]
            hessian, gradient = np.diag(ridges) + slopes.T @ slopes, ridges * flat[free] + excesses @ slopes
            for k, run in enumerate(runs):
                _, errors, _, jacobian = trace(network, run, starts[k], horizon, blur, free)
                jacobian *= scales[:, None]
                jacobian[..., -1] = errors * scales
                jacobian = jacobian.reshape(errors.size, -1)
                products = jacobian.T @ jacobian
                hessian += products[nx:-1, nx:-1]
                gradient += products[nx:-1, -1]
                blocks[k], pulls[k] = products[:nx, :-1], products[:nx, -1] + _START_RIDGE * starts[k]
            if not (np.isfinite(hessian).all() and np.isfinite(blocks).all()):
                break
            before = loss
            while damping < 1e6:
                trial = flat.copy()
                step, moves = _step(hessian, gradient, blocks, pulls, damping, signs * flat[free], signs)
                trial[free] = np.where(signs * (flat[free] + step) < 0, 0, flat[free] + step)
                candidate = network.with_weights(trial), starts + moves
                found = measure(*candidate)
                if found[0] < loss:
                    (network, starts), (loss, scales), damping = candidate, found, max(damping / 8, 1e-12)
                    break
                damping *= 5
            if before - loss < 1e-4 * rows:
                break
    return Fit(network, starts, loss if loss < np.inf else np.inf)


def _step(
    hessian: Array, gradient: Array, blocks: Array, pulls: Array, damping: float, room: Array, signs: Array
) -> tuple[Array, Array]:
    """A damped step in the weights and in the starts. Each start touches one run only, so it is eliminated
    first."""
    nx = blocks.shape[1]
    own, cross = blocks[..., :nx] * (1 + damping * np.eye(nx)) + _START_RIDGE * np.eye(nx), blocks[..., nx:]
    solved = np.linalg.solve(own, np.concatenate((cross, pulls[..., None]), axis=2))
    taken = cross.reshape(-1, cross.shape[2]).T @ solved.reshape(-1, solved.shape[2])
    diagonal = hessian.diagonal()
    matrix = hessian - taken[:, :-1] + np.diag(damping * (diagonal + 1e-4 * diagonal.mean()) + 1e-9)
    gradient = gradient - taken[:, -1]
    held, step = (room <= 0) & (signs * gradient > 0), np.zeros(len(gradient))
    for _ in range(4):
        step[held] = -(signs * room)[held]
        rest = ~held
        step[rest] = np.linalg.solve(matrix[rest][:, rest], -(gradient + matrix @ (step * held))[rest])
        crossed = rest & (room + signs * step < 0)
        if not crossed.any():
            break
        held |= crossed
    return step, -solved[..., -1] - solved[..., :-1] @ step
