"""Levenberg–Marquardt on the prediction error, with the sign rules as bounds.

These networks have a few hundred weights and slow poles, which suits Gauss–Newton steps far better than
gradient descent through time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.networks.network import Indices, Network, Parts, Penalties
from cvxnn.control.identification.networks.rollout import sweep

_LEADS = 12
# Errors below this share of an output's spread count as none.
FLOOR = 1e-5
_START_RIDGE, _START_PRICE = 0.3, 3.0


class Criterion(NamedTuple):
    """What is trained on.

    Attributes:
        horizon: 1 for the errors one step ahead, whose minimum is the right model under feedback too (the
            direct method; Ljung, System Identification, 1999). More adds those of free runs up to that long.
        memory: The steps within which the filter must forget its start.
        smoothing: The width over which ReLUs are rounded off.
        rules: Further penalties.
    """

    horizon: int
    memory: int
    smoothing: float = 0.0
    rules: Callable[[Network], Penalties] | None = None

    @property
    def dependence(self) -> int:
        """How many rows count as one, since the errors of free runs are far from independent."""
        return 1 if self.horizon == 1 else 4

    def penalties(self, network: Network) -> Penalties:
        parts = [network.slow_poles(self.memory), *([self.rules(network)] if self.rules else [])]
        return Penalties(*map(np.concatenate, zip(*parts, strict=True)))


class Fit(NamedTuple):
    """A network with the first state of each run. `loss` is −2 log likelihood, but for a constant."""

    network: Network
    starts: Array
    loss: float = np.inf

    def cost(self, price: float) -> float:
        """The loss with a `price` on each parameter. First states count too, since many short
        runs have many."""
        return self.loss + price * self.network.freedom + _START_PRICE * self.starts.size


class Trace(NamedTuple):
    """A row for each row of the run in `states`, and for each prediction in the others."""

    states: Array
    errors: Array
    steps_ahead: Indices
    jacobian: Array


def trace(
    network: Network,
    run: Array,
    start: Array,
    horizon: int = 1,
    smoothing: float = 0.0,
    parameters: tuple[Indices, Indices] | None = None,
    stride: int = 0,
) -> Trace:
    """The filtered states and prediction errors along a run, with a free run from every `stride`-th row.

    With `parameters`, as `Network.parameters` gives them, also the errors' slopes in `[start, those]`, and
    then a column that is of no use.
    """
    # One memory layout, since the kernel is compiled anew for each.
    weights, nx = Parts(*map(np.ascontiguousarray, network.weights)), len(start)
    run, start = np.ascontiguousarray(run), np.ascontiguousarray(start)
    leads = (
        np.unique(np.linspace(0, horizon, _LEADS + 1).round().astype(np.int64))
        if horizon > 1
        else np.arange(0)
    )
    leads, stride = leads[leads > 1], stride or max(1, horizon // (6 if len(run) < 500 else 3))
    size, columns = 0, weights
    if parameters is not None:
        free, numbers = parameters
        size = nx + numbers.max(initial=-1) + 2
        places = np.full(weights.size, size - 1.0)
        places[free] = nx + numbers
        columns = weights.shaped(places)
    most, ny = len(run) + len(leads) * (len(run) // stride + 1), len(weights.readout)
    out = Trace(
        np.empty((len(run), nx)), np.empty((most, ny)), np.empty(most, np.int64), np.empty((most, ny, size))
    )
    count = sweep(weights, columns, smoothing, run, start, leads, stride, *out)
    return Trace(out.states, out.errors[:count], out.steps_ahead[:count], out.jacobian[:count])


def filtered(fit: Fit, runs: list[Array]) -> tuple[Array, Array]:
    """The states and the errors one step ahead, over all rows."""
    traces = [trace(fit.network, run, start) for run, start in zip(runs, fit.starts, strict=True)]
    return np.concatenate([one.states for one in traces]), np.concatenate([one.errors for one in traces])


def first_state(network: Network, run: Array) -> Array:
    """The one that best explains the rows."""
    nx, none = network.n_states, np.arange(0)
    start = np.zeros(nx)
    with np.errstate(all="ignore"):
        for _ in range(3 if len(network.weights.units) else 1):
            found = trace(network, run, start, parameters=(none, none))
            slopes, errors = found.jacobian[..., :nx].reshape(-1, nx), found.errors.ravel()
            if not (abs(slopes).max() < 1e6 and abs(errors).max() < 1e6):
                break
            start = start - np.linalg.solve(
                slopes.T @ slopes + 1e-3 * np.eye(nx), slopes.T @ errors + 1e-3 * start
            )
    return start


def started(network: Network, runs: list[Array], rows: int = 50) -> Fit:
    """A network with the first states that best explain the first rows of each run."""
    return Fit(network, np.array([first_state(network, run[:rows]) for run in runs]))


def train(fit: Fit, runs: list[Array], criterion: Criterion, rounds: int, tolerance: float = 2e-4) -> Fit:
    """Lower `rows × Σ log(mean squared error of an output)` plus the penalties, until a round gains less than
    `tolerance` a row."""
    network, starts, horizon, smoothing = fit.network, fit.starts, criterion.horizon, criterion.smoothing
    (free, numbers), nx = network.parameters, network.n_states
    parameters, own = network.parameters, free[np.unique(numbers, return_index=True)[1]]
    signs, ridges = network.signs.flat()[own], np.bincount(numbers, network.ridges.flat()[free])
    rows = sum(map(len, runs)) / criterion.dependence

    def measure(network: Network, starts: Array) -> tuple[float, Array, Penalties | None]:
        pairs = zip(runs, starts, strict=True)
        errors = np.concatenate(
            [trace(network, run, start, horizon, smoothing).errors for run, start in pairs]
        )
        squares = np.einsum("ij,ij->j", errors, errors) / len(errors) + FLOOR**2
        if not np.isfinite(squares).all():
            return np.inf, squares, None
        penalties = criterion.penalties(network)
        penalty = ridges @ network.weights.flat()[own] ** 2 + _START_RIDGE * (starts**2).sum()
        loss = rows * np.log(squares).sum() + penalty + penalties.values @ penalties.values
        return loss, np.sqrt(rows / len(errors) / squares), penalties

    with np.errstate(all="ignore"):
        (loss, scales, penalties), damping = measure(network, starts), 1e-3
        for _ in range(rounds):
            if penalties is None:
                break
            flat = network.weights.flat()
            values, slopes = flat[own], np.zeros((len(own), len(penalties.values)))
            np.add.at(slopes, numbers, penalties.slopes.T[free])
            hessian, gradient = (
                np.diag(ridges) + slopes @ slopes.T,
                ridges * values + slopes @ penalties.values,
            )
            blocks, pulls = np.empty((len(runs), nx, nx + len(own))), np.empty((len(runs), nx))
            for k, run in enumerate(runs):
                found = trace(network, run, starts[k], horizon, smoothing, parameters)
                found.jacobian[..., -1] = found.errors
                products = np.zeros((found.jacobian.shape[2],) * 2)
                for scale, block in zip(scales, found.jacobian.transpose(1, 0, 2), strict=True):
                    products += scale**2 * (block.T @ block)
                hessian += products[nx:-1, nx:-1]
                gradient += products[nx:-1, -1]
                blocks[k], pulls[k] = products[:nx, :-1], products[:nx, -1] + _START_RIDGE * starts[k]
            if not (np.isfinite(hessian).all() and np.isfinite(blocks).all()):
                break
            if network.sensors is not None:
                tangent = network.tangent()
                hessian, gradient = tangent.T @ hessian @ tangent, gradient @ tangent
                blocks[..., nx:] = blocks[..., nx:] @ tangent
            before, first_try = loss, damping
            while damping < 1e6:
                step, moves = _step(hessian, gradient, blocks, pulls, damping, signs * values, signs)
                trial = flat.copy()
                trial[free] = np.where(signs * (values + step) < 0, 0, values + step)[numbers]
                candidate = network.with_weights(trial), starts + moves
                if (tried := measure(*candidate))[0] < loss:
                    (network, starts), (loss, scales, penalties) = candidate, tried
                    damping = max(damping / 8, 1e-12)
                    break
                damping *= 5
            # A small gain proves little while the damping alone keeps the steps short.
            if before - loss < tolerance * rows and (damping >= first_try or damping < 1e-5):
                break
    return Fit(network, starts, loss if loss < np.inf else np.inf)


def _step(
    hessian: Array, gradient: Array, blocks: Array, pulls: Array, damping: float, slack: Array, signs: Array
) -> tuple[Array, Array]:
    """A damped step in the weights and in the starts. Each start touches one run only, so it is eliminated
    first.

    Solves `(JᵀJ + damping diag(JᵀJ)) step = −gradient`, holding at 0 the weights whose `slack`
    to it runs out.
    """
    nx = blocks.shape[1]
    own, cross = blocks[..., :nx] * (1 + damping * np.eye(nx)) + _START_RIDGE * np.eye(nx), blocks[..., nx:]
    solved = np.linalg.solve(own, np.concatenate((cross, pulls[..., None]), axis=2))
    taken = cross.reshape(-1, cross.shape[2]).T @ solved.reshape(-1, solved.shape[2])
    diagonal = hessian.diagonal()
    matrix = hessian - taken[:, :-1] + np.diag(damping * (diagonal + 1e-4 * diagonal.mean()) + 1e-9)
    gradient = gradient - taken[:, -1]
    held, step = (slack <= 0) & (signs * gradient > 0), np.zeros(len(gradient))
    for _ in range(4):
        step[held] = -(signs * slack)[held]
        rest = ~held
        step[rest] = np.linalg.solve(matrix[rest][:, rest], -(gradient + matrix @ (step * held))[rest])
        crossed = rest & (slack + signs * step < 0)
        if not crossed.any():
            break
        held |= crossed
    return step, -solved[..., -1] - solved[..., :-1] @ step
