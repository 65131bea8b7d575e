"""The curved forms, each made by adding ReLUs to a trained network so that at first it predicts as before.

`samples` are rows of the `[x, v]` of that network, on which the kinks are placed.
"""

from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.networks.network import FREE, GAIN_RIDGE, Indices, Network

_RIDGE = 0.3


def one_way(
    base: Network, bends: Array, form: str, hidden: int, samples: Array, random: np.random.Generator
) -> Network:
    """Convex or concave states under the sign rules, so that a horizon is a convex problem.

    Args:
        bends: For each output: 1 to make it convex, −1 concave, 0 to leave it affine.
        form: "filter" adds a static network of the affine states and the inputs to each output.
            "recurrent" adds two states with memory, which the hidden units read as well.
    """
    slowest = min(base.radius(), 0.99)
    poles = np.array([0.0] if form == "filter" else [slowest**8, slowest])
    owners = np.flatnonzero(bends).repeat(len(poles))
    own, leak = bends[owners], np.tile(1 - poles, len(owners) // len(poles))[:, None]
    network, new = _with_states(base, owners, hidden)
    weights, signs, ridges, z = network.weights, network.signs, network.ridges, slice(-hidden, None)
    _scatter(network, base, samples, hidden, random)
    weights.update[new, z] = 0.02 * own[:, None] * leak * random.random((len(own), hidden))
    signs.update[new, z], ridges.update[new] = own[:, None], _RIDGE / leak
    ridges.update[new, network.taps.stop] = 0
    if form == "filter":
        return replace(network, form=form)
    weights.update[new, new] = 1 - leak[:, 0]
    signs.update[np.ix_(new, new)], signs.units[:, new] = np.outer(own, own), own
    ridges.update[new, new], ridges.units[:, new] = 0, _RIDGE
    return replace(network, form=form, fed_back=tuple(new.tolist()))


def on_outputs(base: Network, outputs: Indices, hidden: int, samples: Array) -> Network:
    """A curve for each of some outputs, of one combination of the states: a Wiener model, as for pH."""
    network, new = _with_states(base, outputs, hidden * len(outputs))
    read, first = _read(network, base), len(base.weights.units)
    ahead = base.weights.readout[:, : base.order] @ base.weights.update[: base.order, _read(base, base)]
    for k, (state, way) in enumerate(zip(new, ahead[outputs], strict=True)):
        units = first + k * hidden + np.arange(hidden)
        _curve(network, units, read, way, samples[:, _read(base, base)], [state])
        network.signs.units[np.ix_(units, read)] = FREE
        network.ties.units[np.ix_(units, read)] = network.ties.flat().max() + 1 + np.arange(len(read))
    return replace(network, form="general")


def on_inputs(base: Network, taps: Indices, hidden: int, samples: Array) -> Network:
    """A curve for each of some taps, which drives the plant's states: a Hammerstein model, as for a valve."""
    network, first = base.grown(units=hidden * len(taps)), len(base.weights.units)
    for k, column in enumerate(base.n_states + taps):
        units = first + k * hidden + np.arange(hidden)
        _curve(network, units, np.array([column]), np.ones(1), samples[:, [column]], list(range(base.order)))
    return replace(network, form="general")


def on_states(base: Network, hidden: int, samples: Array, random: np.random.Generator) -> Network:
    """A network of the states and taps, with weights of any sign, in the plant's own update: as for tanks."""
    network = base.grown(units=hidden)
    _scatter(network, base, samples, hidden, random)
    network.signs.update[: base.order, -hidden:], network.ridges.update[: base.order, -hidden:] = FREE, _RIDGE
    return replace(network, form="general")


def _read(network: Network, base: Network) -> Indices:
    """The columns of the plant's states and of the taps."""
    return np.r_[: base.order, network.taps]


def _with_states(base: Network, owners: Indices, hidden: int) -> tuple[Network, Indices]:
    """With new units, and new states that are added to the outputs `owners`."""
    network, new = base.grown(len(owners), hidden), base.n_states + np.arange(len(owners))
    read = np.ix_(new, _read(network, base))
    network.weights.readout[owners, new] = 1
    network.signs.update[read] = network.signs.update[new, network.taps.stop] = network.signs.gain[new] = FREE
    network.ridges.update[read], network.ridges.gain[new] = _RIDGE, GAIN_RIDGE
    return network, new


def _curve(
    network: Network, units: Indices, read: Indices, way: Array, samples: Array, states: list[int]
) -> None:
    """Kinks along one direction, between evenly spaced and evenly filled."""
    along, shares = samples @ way, (np.arange(len(units)) + 1) / (len(units) + 1)
    knots = (np.quantile(along, shares) + along.min() + shares * np.ptp(along)) / 2
    spread, into = along.std() + 1e-9, np.ix_(states, network.taps.stop + 1 + units)
    network.weights.units[np.ix_(units, read)], network.weights.units[units, -1] = (
        way / spread,
        -knots / spread,
    )
    network.signs.units[units, -1] = network.signs.update[into] = FREE
    network.ridges.update[into] = _RIDGE


def _scatter(
    network: Network, base: Network, samples: Array, hidden: int, random: np.random.Generator
) -> None:
    """Each of the last units starts along an output's prediction, or one tap, with a little of the rest."""
    readout, read, samples = base.weights.readout, _read(network, base), samples[:, _read(base, base)]
    ways = np.eye(len(readout) + len(read) - base.order, len(read), base.order - len(readout))
    ways[: len(readout)] = np.pad(readout[:, : base.order], ((0, 0), (0, len(read) - base.order)))
    lean = ways[np.arange(hidden) % len(ways)] * random.choice([-1, 1], (hidden, 1))
    lean += 0.5 * random.normal(size=lean.shape) / np.sqrt(lean.shape[1])
    along = samples @ lean.T
    spread, units = along.std(axis=0) + 1e-6, slice(-hidden, None)
    network.weights.units[units, read] = lean / spread[:, None]
    network.weights.units[units, -1] = (
        -along[random.integers(len(samples), size=hidden), np.arange(hidden)] / spread
    )
    network.signs.units[units, read] = network.signs.units[units, -1] = FREE
    network.ridges.units[units, read] = _RIDGE
