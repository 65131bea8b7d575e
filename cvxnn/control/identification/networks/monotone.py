"""Keeping a curved model's gains from turning round where the log does not say that they do.

Near the end of its range a curve rests on a few noisy rows. If its slope turns there, however slightly, a
controller that follows slopes is stuck at that end for good.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.diagnosis.dead_times import Taps
from cvxnn.control.identification.networks.network import Network, Penalties
from cvxnn.control.identification.networks.training import Criterion, Fit, filtered, train

_LEAST_SHARE = 0.03
"""A local gain should be at least this share of the mean one."""
_WEIGHTS, _MOST_PENALTIES, _MOST_SAMPLES = (15, 100, 300), 40, 3_000


class _Local(NamedTuple):
    """For each pattern of ReLUs that are on, with A and B the slopes there and M = (I − discount A)⁻¹:

    gains = C M B,    left = C M,    right = ∂[x, v] / ∂drives = [discount M B, taps]
    """

    gains: Array
    left: Array
    right: Array


def _patterns(network: Network, samples: Array) -> tuple[Array, Array]:
    """Which ReLUs are on together at some samples, and at what share of them."""
    on, counts = np.unique(samples @ network.weights.units.T > 0, axis=0, return_counts=True)
    return on.astype(float), counts / len(samples)


def _local(network: Network, patterns: Array, taps: Taps, discount: float) -> _Local:
    (units, update, readout, _), nx = network.weights, network.n_states
    tapped = np.eye(taps[-1].drive + 1)[[tap.drive for tap in taps]]
    slopes = (
        update[:, : units.shape[1] - 1] + (update[:, units.shape[1] :] * patterns[:, None]) @ units[:, :-1]
    )
    inverse, drives = np.linalg.inv(np.eye(nx) - discount * slopes[..., :nx]), slopes[..., nx:] @ tapped
    left = readout[:, :nx] @ inverse
    right = np.concatenate((discount * inverse @ drives, np.tile(tapped, (len(patterns), 1, 1))), axis=1)
    return _Local(left @ drives, left, right)


def kept_monotone(
    fit: Fit, runs: list[Array], taps: Taps, inputs: int, signs: Array, criterion: Criterion
) -> Fit:
    """The fit with each input's gains of one sign all over the log, if that costs little, and with the
    imposed `signs` whatever it costs. Gains are discounted a little, so that integrators have one."""
    network, ny, rows = fit.network, len(signs), np.concatenate(runs)
    samples = np.column_stack((filtered(fit, runs)[0], rows[:, :-ny], np.ones(len(rows))))
    samples, discount = (
        samples[:: -(-len(rows) // _MOST_SAMPLES)],
        0.99 if network.stable else 0.8 / max(network.radius(), 1),
    )
    patterns, shares = _patterns(network, samples)
    gains = _local(network, patterns, taps, discount).gains
    mean, size = np.tensordot(shares, gains, 1), np.tensordot(shares, abs(gains), 1)
    mixes = np.random.default_rng(0).random((len(samples), 1))  # a plan also passes between the log's rows
    samples = np.vstack((samples, mixes * samples + (1 - mixes) * samples[::-1]))
    usual = np.sign(mean) * (abs(mean) > np.maximum(0.7 * size, 0.05)) * (np.arange(mean.shape[1]) < inputs)

    def held(directions: Array) -> Fit:
        scales, now = directions / np.maximum(size, 0.05), fit
        for weight in _WEIGHTS:  # the patterns stand still within a stage, or the loss would jump
            rules = partial(_shortfalls, _patterns(now.network, samples)[0], taps, discount, scales, weight)
            if rules(now.network).values.max(initial=0) > weight * _LEAST_SHARE / 2:
                now = train(now, runs, criterion._replace(rules=rules), 10)
        return now

    every = held(np.where(signs != 0, signs, usual))
    return every if every.loss < fit.loss + 15 + 0.1 * ny * len(rows) / criterion.dependence else held(signs)


def _shortfalls(
    patterns: Array, taps: Taps, discount: float, scales: Array, weight: float, network: Network
) -> Penalties:
    """d gain = left · d[A B] · right + dC · M B, where [A B] = direct + hidden diag(on) units."""
    weights, nx, local = network.weights, network.n_states, _local(network, patterns, taps, discount)
    width, shortfalls = weights.units.shape[1], np.where(scales != 0, _LEAST_SHARE - scales * local.gains, 0)
    worst = np.argsort(-shortfalls, axis=None)[: min(_MOST_PENALTIES, np.count_nonzero(shortfalls > 0))]
    slopes = np.zeros((len(worst), weights.size))
    for flat, k, o, j in zip(slopes, *np.unravel_index(worst, shortfalls.shape), strict=True):
        slope, on, left, right = weights.shaped(flat), patterns[k], local.left[k, o], local.right[k, :, j]
        slope.update[:, : width - 1] = np.outer(left, right)
        slope.update[:, width:] = np.outer(left, on * (weights.units[:, :-1] @ right))
        slope.units[:, :-1] = np.outer(on * (left @ weights.update[:, width:]), right)
        slope.readout[o, :nx] = right[:nx] / discount
        flat *= -weight * scales[o, j]
    return Penalties(weight * shortfalls.ravel()[worst], slopes)
