"""A bank of offset-free Kalman filters, from calm to quick, weighed by how well each has lately predicted.

Each adds one integrating disturbance for each output to the model (Pannocchia and Rawlings, 2003): loads on
the inputs as far as the outputs can tell them apart, and a bias of the innovations for the rest. A single
filter would either pass noise on or follow a load slowly. Weighing several by their likelihood
(multiple-model adaptive estimation; Magill, 1965) does neither.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.observer import kalman, settled
from cvxnn.control.observer.plant import Layers, Noise, Plant


class Tuning(NamedTuple):
    """A filter follows a load at `speed × offset_gain` a step. It also expects jumps of the state that move
    the outputs by `jumps` standard deviations of their noise, and uses the share `gain` of the noise
    model's own gain."""

    speed: float
    jumps: float
    log_prior: float
    gain: float = 1.0


TUNINGS = (Tuning(0.1, 0, 0), Tuning(1, 0, -2), Tuning(4, 0, -3), Tuning(20, 0, -4), Tuning(0.6, 2, -4))
_AFTER_DISTURBED = (*TUNINGS[:3], Tuning(0.6, 2, 0), Tuning(0.1, 0, 1, 0.15))
"""For a noise model that is quick itself. The quickest filter on top of it would turn a small error of the
dead time into ringing. The last one serves when the plant is less disturbed than it was in its log."""
_MEMORY = 0.9
"""The share of the evidence that is kept at each step."""
_PRIOR_COUNT = 20.0
"""For how many readings the noise model's own variance counts."""
_SETTLING = 300
_NEARLY = 0.1
"""Filters count as settled once the variance of each innovation is within this share of where it ends."""


class Filters(NamedTuple):
    """Where the filters stand. `mean` is their weighted one; `kalman` describes the rest."""

    means: Array
    covariances: Array
    misfits: Array
    weights: Array
    mean: Array


class Bank:
    """The filters' fixed matrices, over z = [x, p]."""

    def __init__(self, plant: Plant, noise: Noise, offset_gain: float) -> None:
        (ny, nx), nu = plant.readout.shape, len(plant.input_names)
        layers, self._noise, self._baseline = Layers.of(plant.model), noise, plant.baseline
        widths = (plant.ranges.upper - plant.ranges.lower)[:-ny]
        usual = np.diag(np.r_[np.zeros(nx), np.nan_to_num(widths / 4, posinf=1) ** 2])
        usual[:nx, :nx] = noise.covariance
        slopes = layers.mean_slopes(np.r_[noise.mean, plant.model.input_center[nx:]], usual)
        self._drive_slopes = np.pad(slopes[:, nx:], ((0, ny), (0, 0)))
        root = np.linalg.cholesky(noise.innovation_covariance).astype(float)
        self.drift, self.shift, signatures = _disturbances(
            slopes[:, : nx + nu], plant.readout, noise.gain, root
        )

        self._units, direct = (
            np.insert(part, [nx] * ny, 0, axis=1) for part in (layers.units, layers.direct)
        )
        direct[:, nx : nx + ny] = self.drift
        self._direct = np.vstack((direct, np.eye(ny, direct.shape[1], nx)))
        self._hidden = np.pad(layers.hidden, ((0, ny), (0, 0)))
        tunings: tuple[Tuning, ...] = TUNINGS if offset_gain else TUNINGS[:1]
        if offset_gain and _can_be_quiet(slopes[:, :nx], plant.readout, noise.gain):
            tunings = _AFTER_DISTURBED
        self.readout, self._whitening = np.hstack((plant.readout, self.shift)), np.linalg.inv(root)
        self._gains = np.array([tuning.gain * np.pad(noise.gain, ((0, ny), (0, 0))) for tuning in tunings])
        self._whitened = self._whitening @ self.readout, self._gains @ root

        shared = noise.covariance @ plant.readout.T
        jump = shared @ np.linalg.solve(plant.readout @ shared + noise.innovation_covariance, root)
        self._process, self._first = np.zeros((2, len(tunings), nx + ny, nx + ny))
        self._first[:, :nx, :nx] = 4 * noise.covariance
        for tuning, process, first in zip(tunings, self._process, self._first, strict=True):
            process[:nx, :nx] = tuning.jumps**2 * jump @ jump.T + 1e-14 * np.diag(noise.covariance.diagonal())
            if offset_gain:
                steps = 1 / (tuning.speed * offset_gain)
                process[nx:, nx:] = np.diag([_variance(one, steps) for one in signatures])
                first[nx:, nx:] = steps * process[nx:, nx:]
        self._count = ny / (1 - _MEMORY)
        self._priors = np.array([(tuning.log_prior, _PRIOR_COUNT, self._count) for tuning in tunings])
        parts = self._direct, self._process, self.readout, self._baseline, self._gains, root
        self._settled = None if len(self._units) else settled.settle(*parts)

    def start(self) -> Filters:
        count, mean = len(self._first), np.r_[self._noise.mean, np.zeros(len(self.shift))]
        misfits = np.tile([self._count, 0.0], (count, 1))
        return Filters(
            np.tile(mean, (count, 1)), self._first.copy(), misfits, np.full(count, 1 / count), mean
        )

    def step(self, now: Filters, drives: Array, measured: Array) -> tuple[Filters, Array] | None:
        """A quick `advance` and `correct` with the outputs that were expected, if the filters
        have settled."""
        fixed = self._settled
        if fixed is None or now.covariances is not fixed.covariances:
            return None
        means, misfits, weights, mean, expected = settled.step(
            fixed.maps,
            fixed.log_variances,
            _MEMORY,
            self._priors,
            now.means,
            now.misfits,
            now.weights,
            drives,
            measured,
        )
        return Filters(means, fixed.covariances, misfits, weights, mean), expected

    def advance(self, now: Filters, drives: Array, deviations: Array | None = None) -> Filters:
        """One step on. `deviations` are the standard deviations of drives that had to be guessed."""
        means, covariances = kalman.predict(
            self._units, self._direct, self._hidden, self._process, drives, now.means, now.covariances
        )
        if deviations is not None:
            covariances += (self._drive_slopes * deviations**2) @ self._drive_slopes.T
        return Filters(means, covariances, now.misfits, now.weights, now.weights.dot(means))

    def expected(self, now: Filters) -> Array:
        return self.readout.dot(now.mean) + self._baseline

    def correct(self, now: Filters, measured: Array, complete: bool, restart: bool) -> Filters:
        """Take in the outputs, using up `now`. With `restart` the state is as uncertain as at first."""
        means, covariances, misfits = now.means, now.covariances, _MEMORY * now.misfits
        if restart:
            covariances += self._first
        if complete:
            whitened = self._whitening.dot(measured - self._baseline)
            kalman.correct(*self._whitened, whitened, means, covariances, misfits)
            if fixed := self._settled:
                excess = misfits[:, 1] - _MEMORY * now.misfits[:, 1] - fixed.log_variances
                covariances = (
                    fixed.covariances if abs(excess).max() < _NEARLY * len(measured) else covariances
                )
        else:
            seen, noise = ~np.isnan(measured), self._noise.innovation_covariance
            root = np.linalg.cholesky(noise[np.ix_(seen, seen)])
            readout, whitened = (
                np.linalg.solve(root, part[seen]).astype(float)
                for part in (self.readout, measured - self._baseline)
            )
            kalman.correct(readout, self._gains[..., seen] @ root, whitened, means, covariances, misfits)
            unused = self._gains[..., ~seen]
            covariances += unused @ noise[np.ix_(~seen, ~seen)] @ unused.swapaxes(1, 2)
            misfits[:, 0] += (~seen).sum()
        return Filters(means, covariances, misfits, *kalman.weigh(misfits, self._priors, means))

    def state(self, now: Filters) -> Array:
        return now.mean[: len(self.drift)]

    def corrections(self, now: Filters) -> tuple[Array, Array]:
        loads = now.mean[len(self.drift) :]
        return self.drift.dot(loads), self.shift.dot(loads)


def _can_be_quiet(moves: Array, readout: Array, gain: Array) -> bool:
    """Whether the noise model's filter passes much noise on, and stays stable with far less of its gain."""
    quiet = moves - _AFTER_DISTURBED[-1].gain * moves @ gain @ readout
    return bool(
        abs(np.linalg.eigvals(readout @ gain)).max() > 0.3 and abs(np.linalg.eigvals(quiet)).max() < 0.995
    )


def _disturbances(slopes: Array, readout: Array, gain: Array, root: Array) -> tuple[Array, Array, Array]:
    """What each disturbance adds to the next state and to the outputs, and the size of the whitened
    innovations that a step in it leaves, step by step."""
    ny, nx = readout.shape
    moves, loads, whitening = slopes[:, :nx], slopes[:, nx:], np.linalg.inv(root)

    def innovations(drift: Array, shift: Array) -> Array:
        miss, rows = np.zeros(drift.shape), []
        for _ in range(_SETTLING):
            rows.append(readout @ miss + shift)
            miss = (moves @ (miss - gain @ rows[-1]) + drift).clip(-1e100, 1e100)
        return whitening @ np.array(rows)

    traces = innovations(loads, np.zeros((ny, loads.shape[1])))
    sizes = np.linalg.norm(traces, axis=1).max(axis=0)
    loads, lasting = loads[:, sizes > 0] / sizes[sizes > 0], traces[-1][:, sizes > 0] / sizes[sizes > 0]
    outputs, strengths, inputs = np.linalg.svd(lasting)
    rank = int((strengths > 0.01).sum())
    if rank < loads.shape[1]:
        loads = loads @ inputs[:rank].T
    biases = root @ outputs[:, rank:]
    drift, shift = np.hstack((loads, moves @ gain @ biases)), np.hstack((np.zeros((ny, rank)), biases))
    return drift, shift, np.linalg.norm(innovations(drift, shift), axis=1).T


def _variance(signature: Array, steps: float) -> float:
    """The variance a step of a random walk whose drift over `steps` just shows within as many, dead time
    aside. A Kalman filter then follows it in about that time."""
    changes = abs(np.diff(signature, prepend=0))
    shown = signature[np.argmax(changes > 0.1 * changes.max()) :][: max(1, round(steps))]
    return float(1 / (steps**2 * np.mean(shown**2)))
