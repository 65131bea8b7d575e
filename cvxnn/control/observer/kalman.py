"""One step of several extended Kalman filters that differ only in their noise.

A filter's state is z = [x, p]: the model's state, and integrating disturbances.

    next x = f(x + K e, v) + E p + noise,    next p = p + noise,    y = H z + baseline + e,    e ~ N(0, R)

K is the gain of the model's own noise model. Since e = y − H z − baseline, the term K e is a known function
of z once y is in. So a measurement is taken in by an ordinary Kalman update, followed by the affine map
z ← z + K (y − H z − baseline). Row f of `means`, `covariances` and `gains` belongs to filter f.

A step is defined in NumPy, which serves until it is compiled from the loops above it.
"""

from functools import partial

import numpy as np

from cvxnn._compiled.jit import deferred_kernel, lean_subroutine
from cvxnn._core.arrays import Array


@lean_subroutine
def _transform(matrix: Array, covariance: Array, out: Array, work: Array) -> None:
    """`out = matrix covariance matrixᵀ`. Delay lines make the matrix sparse, so zeros are skipped."""
    size = len(matrix)
    for i in range(size):
        for j in range(size):
            work[i, j] = 0.0
        for k in range(size):
            share = matrix[i, k]
            if share != 0:
                for j in range(size):
                    work[i, j] += share * covariance[k, j]
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = 0.0
        for k in range(size):
            share = matrix[i, k]
            if share != 0:
                for j in range(i + 1):
                    out[i, j] += share * work[j, k]
        for j in range(i):
            out[j, i] = out[i, j]


def _predict(
    units: Array,
    direct: Array,
    hidden: Array,
    process: Array,
    drives: Array,
    means: Array,
    covariances: Array,
) -> tuple[Array, Array]:
    size, width = direct.shape
    later, spread = np.empty(means.shape), np.empty(covariances.shape)
    point, slopes, work = np.empty(width), np.empty((size, size)), np.empty((size, size))
    for f in range(len(means)):
        for j in range(width):
            point[j] = means[f, j] if j < size else drives[j - size] if j < width - 1 else 1.0
        for i in range(size):
            total = 0.0
            for j in range(width):
                total += direct[i, j] * point[j]
            later[f, i] = total
            for j in range(size):
                slopes[i, j] = direct[i, j]
        for h in range(len(units)):
            total = 0.0
            for j in range(width):
                total += units[h, j] * point[j]
            for i in range(size if total > 0 else 0):
                later[f, i] += hidden[i, h] * total
                for j in range(size if hidden[i, h] != 0 else 0):
                    slopes[i, j] += hidden[i, h] * units[h, j]
        _transform(slopes, covariances[f], spread[f], work)
        for i in range(size):
            for j in range(size):
                spread[f, i, j] += process[f, i, j]
    return later, spread


@partial(deferred_kernel, body=_predict)
def predict(
    units: Array,
    direct: Array,
    hidden: Array,
    process: Array,
    drives: Array,
    means: Array,
    covariances: Array,
) -> tuple[Array, Array]:
    """next z = direct [z, v, 1] + hidden relu(units [z, v, 1]), with slopes J;  next P = J P Jᵀ + process"""
    count, size = means.shape
    points = np.hstack((means, np.broadcast_to(np.append(drives, 1), (count, len(drives) + 1))))
    sums = points @ units.T
    slopes = direct[:, :size] + hidden * (sums > 0)[:, None] @ units[:, :size]
    spread = slopes @ covariances @ slopes.mT
    return points @ direct.T + np.maximum(sums, 0) @ hidden.T, (spread + spread.mT) / 2 + process


def _correct(
    readout: Array, gains: Array, measured: Array, means: Array, covariances: Array, misfits: Array
) -> None:
    count, size = readout.shape
    shared, errors = np.empty(size), np.empty(count)
    kept, work = np.empty((size, size)), np.empty((size, size))
    for f in range(len(means)):
        mean, covariance, gain = means[f], covariances[f], gains[f]
        for i in range(size):
            for j in range(size):
                kept[i, j] = 1.0 if i == j else 0.0
            for o in range(count):
                for j in range(size):
                    kept[i, j] -= gain[i, o] * readout[o, j]
        for o in range(count):
            innovation, variance = measured[o], 0.0
            for j in range(size):
                shared[j] = 0.0
            for k in range(size):
                share = readout[o, k]
                if share != 0:
                    innovation -= share * mean[k]
                    for j in range(size):
                        shared[j] += share * covariance[k, j]
            for j in range(size):
                variance += readout[o, j] * shared[j]
            variance = max(variance, 0.0) + 1
            for i in range(size):
                share = shared[i] / variance
                mean[i] += share * innovation
                for j in range(size):
                    covariance[i, j] -= share * shared[j]
            misfits[f, 0] += innovation * innovation / variance
            misfits[f, 1] += np.log(variance)
        for o in range(count):
            errors[o] = measured[o]
            for j in range(size):
                errors[o] -= readout[o, j] * mean[j]
        for i in range(size):
            for o in range(count):
                mean[i] += gain[i, o] * errors[o]
        _transform(kept, covariance, covariance, work)


@partial(deferred_kernel, body=_correct)
def correct(
    readout: Array, gains: Array, measured: Array, means: Array, covariances: Array, misfits: Array
) -> None:
    """Take in `measured = readout z + e`, in place, where the entries of e are independent with variance 1.

    One at a time, with ν the innovation and s = h P hᵀ + 1 its variance:

        z += P hᵀ ν / s,    P −= P hᵀ h P / s

    Each filter's Σ ν² / s and Σ log s are added to its row of `misfits`.
    """
    for row, reading in zip(readout, measured, strict=True):
        shared, innovations = row @ covariances, reading - means @ row
        variances = np.maximum(shared @ row, 0) + 1
        shares = shared / variances[:, None]
        means += shares * innovations[:, None]
        covariances -= shares[:, :, None] * shared[:, None]
        misfits[:, 0] += innovations**2 / variances
        misfits[:, 1] += np.log(variances)
    means += (gains @ (measured - means @ readout.T)[..., None])[..., 0]
    kept = np.eye(means.shape[1]) - gains @ readout
    spread = kept @ covariances @ kept.mT
    covariances[:] = (spread + spread.mT) / 2


@deferred_kernel
def weigh(misfits: Array, priors: Array, means: Array) -> tuple[Array, Array]:
    """Each filter's posterior probability, and the mean of `means` under those.

    The noise level is not taken on trust. A row of `priors` holds a log probability, the number n₀ of
    readings for which the noise model's own level counts, and the number n of those in `misfits`:

        log weight = log prior − (Σ log s + (n₀ + n) log(n₀ + Σ ν² / s)) / 2
    """
    weights, mean, best, total = np.empty(len(misfits)), np.zeros(means.shape[1]), -np.inf, 0.0
    for f in range(len(weights)):
        scatter = (priors[f, 1] + priors[f, 2]) * np.log(priors[f, 1] + misfits[f, 0])
        weights[f] = priors[f, 0] - (misfits[f, 1] + scatter) / 2
        best = max(best, weights[f])
    for f in range(len(weights)):
        weights[f] = np.exp(weights[f] - best)
        total += weights[f]
    for f in range(len(weights)):
        weights[f] /= total
        for j in range(len(mean)):
            mean[j] += weights[f] * means[f, j]
    return weights, mean
