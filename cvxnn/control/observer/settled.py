"""The filters of `kalman` for an affine model, once their covariances have settled. A step is then
one matrix."""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import deferred_kernel
from cvxnn._compiled.vectors import dot
from cvxnn._core.arrays import Array
from cvxnn.control.observer.kalman import weigh

_DOUBLINGS = 14


class Settled(NamedTuple):
    """For each filter:

    Attributes:
        maps: From `[z, v, 1, y]` to the next corrected z, the standardised innovations and the predicted y.
        log_variances: Σ log s.
        covariances: Just after a correction.
    """

    maps: Array
    log_variances: Array
    covariances: Array


def settle(
    direct: Array, process: Array, readout: Array, baseline: Array, gains: Array, root: Array
) -> Settled:
    """`root` is the Cholesky factor of R.

    With F = J (I − K H), the covariance before a correction solves P = F (P⁻¹ + Hᵀ R⁻¹ H)⁻¹ Fᵀ + Q. Each
    pass of the doubling algorithm (Anderson and Moore, Optimal Filtering, 1979) doubles the steps of
    that recursion.
    """
    (ny, size), whitening = readout.shape, np.linalg.inv(root)
    identity, seen = np.eye(size), whitening @ readout
    kept = identity - gains @ readout
    moves, information, covariances = (direct[:, :size] @ kept).swapaxes(1, 2), seen.T @ seen, process
    for _ in range(_DOUBLINGS):
        inverse = np.linalg.inv(identity + information @ covariances)
        moves, information, covariances = (
            moves @ inverse @ moves,
            information + moves @ inverse @ information @ moves.swapaxes(-1, -2),
            covariances + moves.swapaxes(-1, -2) @ covariances @ inverse @ moves,
        )
    predicted = np.pad(direct, ((0, 0), (0, ny)))
    outputs = readout @ predicted
    outputs[:, -ny - 1] += baseline
    misses = np.eye(ny, outputs.shape[1], direct.shape[1]) - outputs
    factors = np.linalg.cholesky(seen @ covariances @ seen.T + np.eye(ny))
    innovations = np.linalg.solve(factors, (whitening @ misses)[None])
    pulls = np.linalg.solve(factors, seen @ covariances).swapaxes(1, 2)
    corrected = predicted + gains @ misses + kept @ pulls @ innovations
    return Settled(
        np.concatenate((corrected, innovations, np.tile(outputs, (len(process), 1, 1))), axis=1).copy(),
        2 * np.log(factors.diagonal(0, 1, 2)).sum(axis=1),
        kept @ (covariances - pulls @ pulls.swapaxes(1, 2)) @ kept.swapaxes(1, 2),
    )


@deferred_kernel
def step(
    maps: Array,
    log_variances: Array,
    memory: float,
    priors: Array,
    means: Array,
    misfits: Array,
    weights: Array,
    drives: Array,
    measured: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """The next means, misfits, weights and weighted mean, and the outputs that were expected."""
    size, ny, width = means.shape[1], len(measured), maps.shape[2]
    later, sums, expected, point = (
        np.empty(means.shape),
        np.empty(misfits.shape),
        np.zeros(ny),
        np.ones(width),
    )
    for j in range(len(drives)):
        point[size + j] = drives[j]
    for o in range(ny):
        point[width - ny + o] = measured[o]
    for f in range(len(means)):
        for j in range(size):
            point[j] = means[f, j]
        sums[f, 0], sums[f, 1] = memory * misfits[f, 0], memory * misfits[f, 1] + log_variances[f]
        for i in range(size + 2 * ny):
            total = dot(point, maps[f, i])
            if i < size:
                later[f, i] = total
            elif i < size + ny:
                sums[f, 0] += total * total
            else:
                expected[i - size - ny] += weights[f] * total
    weights, mean = weigh(sums, priors, later)
    return later, sums, weights, mean, expected
