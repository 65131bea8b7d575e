"""The state-space network that is trained, in standardised units, with its sign rules as bounds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn.control.identification.networks.loads import LOAD_STEP, gain_slopes, kalman_gain

Indices: TypeAlias = NDArray[np.int64]


class Parts(NamedTuple):
    """With v the taps on the inputs and disturbances:

    x̂ = x + gain (y − readout [x, 1]);    z = relu(units [x̂, v, 1]);    next x = update [x̂, v, 1, z]
    """

    units: Array
    update: Array
    readout: Array
    gain: Array

    @property
    def size(self) -> int:
        return sum(part.size for part in self)

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in self])

    def shaped(self, flat: Array) -> "Parts":
        """The reverse of `flat`."""
        pieces, end = [], 0
        for part in self:
            pieces.append(flat[end : (end := end + part.size)].reshape(part.shape))
        return Parts(*pieces)

    def filled(self, value: float) -> "Parts":
        return self.shaped(np.full(self.size, value))

    def grown(self, states: int, units: int, value: float) -> "Parts":
        """With more states and units after the present ones, whose entries are `value`."""
        after = [len(self.update)] * states
        own, update, readout = (
            np.insert(part, after, value, axis=1) for part in (self.units, self.update, self.readout)
        )
        return Parts(
            np.pad(own, ((0, units), (0, 0)), constant_values=value),
            np.pad(update, ((0, states), (0, units)), constant_values=value),
            readout,
            np.pad(self.gain, ((0, states), (0, 0)), constant_values=value),
        )


FREE, FIXED = 0.0, np.nan
MOST_FEEDBACK = 0.999
LINEAR_RIDGE, GAIN_RIDGE = 0.01, 0.3


class Penalties(NamedTuple):
    """Terms whose squares are added to the loss, and their slopes in all the weights."""

    values: Array
    slopes: Array


@dataclass(frozen=True, eq=False)
class Network:
    """Weights, with the sign that each keeps (or FREE, or FIXED) and the ridge penalty on each.

    Attributes:
        ties: Weights with the same number here are one parameter. 0 ties nothing.
        order: How many of the first states are the plant's own. The `drifts`, then curved states, follow.
        stable: Whether poles outside the unit circle are penalised.
        fed_back: The curved states that the units read under the sign rules.
        sensors: If given, the gain is not trained but is Kalman's for these variances; see `loads.py`.
    """

    weights: Parts
    signs: Parts
    ridges: Parts
    ties: Parts
    order: int
    form: str = "linear"
    drifts: int = 0
    stable: bool = False
    fed_back: tuple[int, ...] = ()
    sensors: Array | None = None

    @classmethod
    def linear(cls, update: Array, readout: Array, gain: Array) -> Self:
        weights = Parts(np.zeros((0, update.shape[1])), update, readout, gain)
        ridges = weights.filled(0)
        ridges.gain[:] = GAIN_RIDGE
        ridges.update[:, :-1] = ridges.readout[:, :-1] = LINEAR_RIDGE
        return cls(weights, weights.filled(FREE), ridges, weights.filled(0), len(update))

    @property
    def n_states(self) -> int:
        return len(self.weights.update)

    @property
    def taps(self) -> slice:
        """The columns of `units` and `update` that read the taps. The constant comes next."""
        return slice(self.n_states, self.weights.units.shape[1] - 1)

    @cached_property
    def parameters(self) -> tuple[Indices, Indices]:
        """Which of the flat weights are trained, and the number of the parameter that each of those is."""
        free, ties = np.flatnonzero(~np.isnan(self.signs.flat())), self.ties.flat()
        return free, np.unique(np.where(ties[free] > 0, -ties[free], free), return_inverse=True)[1]

    @property
    def freedom(self) -> int:
        """The number of parameters, less those that a change of the states' basis or a unit's
        scale takes up."""
        basis = self.order**2 + self.drifts * (self.order + 1)
        if self.sensors is not None:
            basis = self.order**2 + self.weights.gain.size
        return int(self.parameters[1].max()) + 1 - basis - len(self.weights.units)

    def grown(self, states: int = 0, units: int = 0) -> Self:
        """With more states and units, whose weights are all fixed at 0."""
        fills = {"weights": 0.0, "signs": FIXED, "ridges": 0.0, "ties": 0.0}
        parts = {name: getattr(self, name).grown(states, units, fill) for name, fill in fills.items()}
        return replace(self, **parts)

    def with_drifts(self) -> Self:
        """With a slow state for each output that only noise moves: a load that nobody logged.

        Free states could do the same, but the inputs would move them too, and so blur the gains.
        """
        nx, ny = self.n_states, len(self.weights.readout)
        more, own = self.grown(ny), np.arange(nx, nx + ny)
        weights, signs, ridges = more.weights, more.signs, more.ridges
        weights.update[own, own], weights.readout[:, own], weights.gain[own] = (
            0.95,
            np.eye(ny),
            0.02 * np.eye(ny),
        )
        signs.update[own, own] = signs.update[:nx, own] = signs.readout[:, own] = signs.gain[own] = FREE
        ridges.update[:nx, own] = ridges.readout[:, own] = LINEAR_RIDGE
        ridges.gain[own] = GAIN_RIDGE
        return replace(more, drifts=ny)

    def quickened(self) -> Self:
        """Another start for a linear network with drifts: the plant four times as quick, with the same gains.

        Training often leaves the plant's states slow, in order to follow a load that the drifts should.
        """
        weights, nx, own = (
            self.weights.shaped(self.weights.flat()),
            self.order,
            slice(self.order, self.n_states),
        )
        moves, identity = weights.update[:nx, :nx].copy(), np.eye(self.drifts)
        weights.update[:nx, own.stop :] = (
            (np.eye(nx) + moves) @ (np.eye(nx) + moves @ moves) @ weights.update[:nx, own.stop :]
        )
        weights.update[:nx, :nx], weights.update[:nx, own] = np.linalg.matrix_power(moves, 4), 0
        weights.update[own, own], weights.readout[:, own] = 0.98 * identity, identity
        weights.gain[:nx], weights.gain[own] = 0, 0.5 * identity
        return replace(self, weights=weights)

    def with_loads(self, on_states: bool, errors: Array) -> Self:
        """A linear network whose drifts are its only noise but the sensors', which is about `errors` in size.

        The drifts push the plant's states, as a load on its inputs does, or else add to its outputs.
        """
        weights, signs, ridges = (one.shaped(one.flat()) for one in (self.weights, self.signs, self.ridges))
        nx, own, size = self.order, slice(self.order, self.n_states), np.diag(errors / LOAD_STEP / 2)
        signs.update[:nx, own] = signs.readout[:, own] = FREE
        weights.update[own, own], ridges.gain[:] = 0.97 * np.eye(self.drifts), 0
        if on_states:
            weights.update[:nx, own] = np.linalg.pinv(weights.readout[:, :nx]) @ size
            weights.readout[:, own], signs.readout[:, own] = 0, FIXED
        else:
            weights.readout[:, own], weights.update[:nx, own], signs.update[:nx, own] = size, 0, FIXED
        return replace(self, signs=signs, ridges=ridges, sensors=errors**2).with_weights(weights.flat())

    def tangent(self) -> Array:
        """With `sensors`: how the trained weights (rows) move with each of them, since the gain follows."""
        assert self.sensors is not None
        (_, update, readout, gain), free, nx = self.weights, self.parameters[0], self.n_states
        changes = np.split(np.eye(self.weights.size)[free], [update.size, -gain.size], axis=1)
        d_update, d_readout = changes[0].reshape(-1, *update.shape), changes[1].reshape(-1, *readout.shape)
        slopes = gain_slopes(
            update[:, :nx], readout[:, :nx], self.sensors, d_update[..., :nx], d_readout[..., :nx]
        )
        return np.vstack((np.eye(len(free))[: -gain.size], slopes.reshape(len(free), -1).T))

    def with_taps(self, mixing: Array) -> Self:
        """A linear network on other taps. Row i of `mixing` says which of those stand in for the
        present tap i."""

        def mixed(parts: Parts, columns: Array) -> Parts:
            update = np.hstack((parts.update[:, : self.n_states], columns, parts.update[:, -1:]))
            return parts._replace(units=np.zeros((0, update.shape[1])), update=update)

        first = [self.n_states] * mixing.shape[1]
        signs, ridges, ties = (
            mixed(old, old.update[:, first]) for old in (self.signs, self.ridges, self.ties)
        )
        weights = mixed(self.weights, self.weights.update[:, self.taps] @ mixing)
        return replace(self, weights=weights, signs=signs, ridges=ridges, ties=ties)

    def radius(self) -> float:
        """The size of the largest pole, with the units off."""
        return float(abs(np.linalg.eigvals(self.weights.update[:, : self.n_states])).max())

    def slow_poles(self, memory: int) -> Penalties:
        """By how much each pole is too slow, in units of 1 / memory.

        A filter that does not forget its start within `memory` steps could carry later rows back through it,
        and so cheat.
        """
        units, update, readout, gain = weights = self.weights
        nx, width = len(update), units.shape[1]
        # The ReLUs that are on far out along each output and each state, none, and all.
        ways = np.vstack((readout[:, :nx], np.eye(nx))) @ units[:, :nx].T
        patterns = np.vstack((ways > 0, ways < 0, np.zeros(len(units)), np.ones(len(units))))
        patterns = patterns if len(units) else patterns[:1]
        moves = update[:, :nx] + (update[:, width:] * patterns[:, None].astype(float)) @ units[:, :nx]
        excesses, slopes = [], []
        for used, most, weight in ((gain, 1 - 3 / memory, 10), (0 * gain, 1, 10))[: 1 + self.stable]:
            kept, most = np.eye(nx) - used @ readout[:, :nx], max(most, 0.9)
            radii = abs(np.linalg.eigvals(moves @ kept)).max(axis=1)
            if radii.max() <= most:
                continue
            moved, on = moves[radii.argmax()], patterns[radii.argmax()].astype(float)
            poles, right = np.linalg.eig(moved @ kept)
            left = np.linalg.pinv(right).astype(complex)
            for k in np.flatnonzero(abs(poles) > most):
                change = np.outer(left[k], right[:, k]) * complex(poles[k]).conjugate() / abs(poles[k])
                change, slope = change.real * weight * memory, weights.filled(0)
                slope.update[:, :nx] = own = change @ kept.T
                slope.update[:, width:] = own @ units[:, :nx].T * on
                slope.units[:, :nx] = on[:, None] * (update[:, width:].T @ own)
                slope.readout[:, :nx] = -(moved @ used).T @ change
                slope.gain[:] = -moved.T @ change @ readout[:, :nx].T * (used is gain)
                excesses.append(weight * memory * (abs(poles[k]) - most))
                slopes.append(slope.flat())
        return Penalties(np.array(excesses), np.array(slopes).reshape(len(excesses), weights.size))

    def with_weights(self, flat: Array) -> Self:
        """New weights, with any feedback among the curved states scaled down until it is a contraction,
        and with Kalman's gain if that is due."""
        weights, curved = self.weights.shaped(flat), list(self.fed_back)
        if self.sensors is not None:
            nx = self.n_states
            weights.gain[:] = kalman_gain(weights.update[:, :nx], weights.readout[:, :nx], self.sensors)[0]
        if curved:
            among = np.ix_(curved, curved)
            through = abs(weights.update[curved, weights.units.shape[1] :]) @ abs(weights.units[:, curved])
            radius = abs(np.linalg.eigvals(abs(weights.update[among]) + through)).max()
            if radius > MOST_FEEDBACK:
                weights.update[among] *= MOST_FEEDBACK / radius
                weights.units[:, curved] *= MOST_FEEDBACK / radius
        return replace(self, weights=weights)
