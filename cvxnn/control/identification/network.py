"""The state-space network that is trained, in standardised units, with its sign rules as bounds."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array


@by_reference
class Parts(NamedTuple):
    """With v the inputs and disturbances:

    x̂ = x + gain (y − readout [x, 1]);    z = relu(units [x̂, v, 1]);    next x = update [x̂, v, 1, z]
    """

    units: Array
    update: Array
    readout: Array
    gain: Array

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in self])

    def shaped(self, flat: Array) -> "Parts":
        """The reverse of `flat`."""
        pieces = np.split(flat, np.cumsum([part.size for part in self[:-1]]))
        return Parts(*(piece.reshape(part.shape) for piece, part in zip(pieces, self, strict=True)))


FREE, FIXED = 0.0, np.nan
MOST_FEEDBACK = 0.999
_LINEAR_RIDGE, _CURVED_RIDGE, _GAIN_RIDGE = 0.01, 0.3, 1.0


@dataclass(frozen=True, eq=False)
class Network:
    """Weights, with the sign that each keeps (or FREE, or FIXED) and the ridge penalty on each.

    Attributes:
        bends: For each state: 1 if it is convex, −1 if concave, 0 if affine.
    """

    weights: Parts
    signs: Parts
    ridges: Parts
    bends: Array
    form: str = "linear"

    @classmethod
    def linear(cls, update: Array, readout: Array, gain: Array) -> Self:
        weights = Parts(np.zeros((0, update.shape[1])), update, readout, gain)
        signs, ridges = (weights.shaped(np.zeros(weights.flat().size)) for _ in range(2))
        ridges.gain[:] = _GAIN_RIDGE
        ridges.update[:, :-1] = ridges.readout[:, :-1] = _LINEAR_RIDGE
        return cls(weights, signs, ridges, np.zeros(len(update)))

    def curved(
        self, bends: Array, form: str, hidden: int, samples: Array, random: np.random.Generator
    ) -> Self:
        """This linear model with curved states added, which start at about zero.

        Args:
            bends: For each output: 1 to make it convex, −1 concave, 0 to leave it affine.
            form: "filter" adds a static network of the affine states and the inputs to each output.
                "recurrent" adds two states with memory, which the hidden units read as well.
            samples: Rows of `[x, v]`, on which the kinks are placed.
        """
        old, na = self.weights, len(self.bends)
        slowest = min(abs(np.linalg.eigvals(old.update[:, :na])).max(), 0.99)
        poles = [0.0] if form == "filter" else [slowest**8, slowest]
        owners = np.flatnonzero(bends).repeat(len(poles))
        own, poles_now = bends[owners], np.tile(np.array(poles, float), len(owners) // len(poles))
        nx, width = na + len(own), old.update.shape[1] + len(own)
        shapes = (hidden, width), (nx, width + hidden), (len(bends), nx + 1), (nx, len(bends))
        weights, signs, ridges = (
            Parts(*(np.full(shape, fill) for shape in shapes)) for fill in (0.0, FIXED, 0.0)
        )
        kept, new, z = np.r_[:na, nx:width], slice(na, nx), slice(width, None)
        for target, source in zip((weights, signs, ridges), (old, self.signs, self.ridges), strict=True):
            target.update[:na, kept], target.gain[:na] = source.update, source.gain
            target.readout[:, np.r_[:na, nx]] = source.readout

        # Each unit starts along an output's own prediction, or along one input, with a little of the rest.
        ways = np.zeros((len(bends) + width - nx - 1, samples.shape[1]))
        ways[: len(bends), :na], ways[len(bends) :, na:] = old.readout[:, :na], np.eye(width - nx - 1)
        lean = ways[np.arange(hidden) % len(ways)] * random.choice([-1, 1], (hidden, 1))
        lean += 0.5 * random.normal(size=lean.shape) / np.sqrt(lean.shape[1])
        along = samples @ lean.T
        spread = along.std(axis=0) + 1e-6
        weights.units[:, kept[:-1]] = lean / spread[:, None]
        weights.units[:, -1] = -along[random.integers(len(samples), size=hidden), np.arange(hidden)] / spread
        signs.units[:, kept], ridges.units[:, :-1] = FREE, _CURVED_RIDGE

        leak = (1 - poles_now)[:, None]
        weights.update[new, z] = 0.02 * own[:, None] * leak * random.random((len(own), hidden))
        signs.update[new, kept], signs.update[new, z] = FREE, own[:, None]
        ridges.update[new] = _CURVED_RIDGE / leak
        ridges.update[new, width - 1] = 0
        weights.readout[owners, np.arange(na, nx)] = 1
        signs.gain[new], ridges.gain[new] = FREE, _GAIN_RIDGE
        if form == "recurrent":
            weights.update[new, new] = np.diag(poles_now)
            signs.update[new, new], signs.units[:, new] = np.outer(own, own), own
            ridges.update[np.arange(na, nx), np.arange(na, nx)] = 0
        return replace(
            self, weights=weights, signs=signs, ridges=ridges, bends=np.r_[self.bends, own], form=form
        )

    def slow_poles(self, horizon: int) -> tuple[Array, Array]:
        """By how much each pole is too slow, in units of 1 / horizon, and the slopes of that in the weights.

        A filter that does not forget its start could carry later rows back through it, and so cheat. A model
        that grows is only discouraged, since some plants do.
        """
        units, update, readout, gain = weights = self.weights
        nx, width = len(update), units.shape[1]
        # The ReLUs that are on far out along each output and each state, none, and all.
        ways = np.vstack((readout[:, :nx], np.eye(nx))) @ units[:, :nx].T
        patterns = np.vstack((ways > 0, ways < 0, np.zeros(len(units)), np.ones(len(units))))
        patterns = patterns if len(units) else patterns[:1]
        moves = update[:, :nx] + (update[:, width:] * patterns[:, None].astype(float)) @ units[:, :nx]
        excesses, slopes = [], []
        for used, most, weight in ((gain, 1 - 3 / horizon, 10), (0 * gain, 1, 3)):
            kept, most = np.eye(nx) - used @ readout[:, :nx], max(most, 0.9)
            radii = abs(np.linalg.eigvals(moves @ kept)).max(axis=1)
            if radii.max() <= most:
                continue
            moved, on = moves[radii.argmax()], patterns[radii.argmax()].astype(float)
            poles, right = np.linalg.eig(moved @ kept)
            left = np.linalg.pinv(right).astype(complex)
            for k in np.flatnonzero(abs(poles) > most):
                change = np.outer(left[k], right[:, k]) * complex(poles[k]).conjugate() / abs(poles[k])
                change, slope = (
                    change.real * weight * horizon,
                    weights.shaped(np.zeros(sum(part.size for part in weights))),
                )
                slope.update[:, :nx] = own = change @ kept.T
                slope.update[:, width:], slope.units[:, :nx] = (
                    own @ units[:, :nx].T * on,
                    on[:, None] * (update[:, width:].T @ own),
                )
                slope.readout[:, :nx] = -(moved @ used).T @ change
                slope.gain[:] = -moved.T @ change @ readout[:, :nx].T * (used is gain)
                excesses.append(weight * horizon * (abs(poles[k]) - most))
                slopes.append(slope.flat())
        return np.array(excesses), np.array(slopes).reshape(len(excesses), sum(part.size for part in weights))

    def with_weights(self, flat: Array) -> Self:
        """New weights, with any feedback among the curved states scaled down until it is a contraction."""
        weights, curved = self.weights.shaped(flat), np.flatnonzero(self.bends)
        if self.form == "recurrent":
            among = np.ix_(curved, curved)
            through = abs(weights.update[curved, weights.units.shape[1] :]) @ abs(weights.units[:, curved])
            radius = abs(np.linalg.eigvals(abs(weights.update[among]) + through)).max()
            if radius > MOST_FEEDBACK:
                weights.update[among] *= MOST_FEEDBACK / radius
                weights.units[:, curved] *= MOST_FEEDBACK / radius
        return replace(self, weights=weights)
