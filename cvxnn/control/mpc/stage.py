"""The dynamics as one stage of a horizon, and the sizes that the states usually have."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.mpc.goal import Goal
from cvxnn.model import ConvexModel
from cvxnn.program.builder import finite_box
from cvxnn.program.fractions import as_fractions, exact_tuning


def linearise(model: ConvexModel, tunings: Array, slopes: Array, lifts: Array | None) -> Array:
    """For each row, the affine map in which the hidden units give `slopes·p + lifts`: its matrix, with its
    offset as the last column."""
    start, maps = 0, np.zeros(0)
    for k, (scale, gate, bias) in enumerate(model.tuning_slices):
        own = model.input_weights[k] * tunings[:, None, scale]
        own = np.concatenate((own, (tunings[:, bias] - own @ model.input_center)[..., None]), axis=2)
        if k:
            units = slice(start, start := start + model.hidden[k - 1])
            maps *= slopes[:, units, None]
            if lifts is not None:
                maps[..., -1] += lifts[:, units]
            own += model.hidden_weights[k - 1] @ (tunings[:, gate, None] * maps)
        maps = own
    return maps


class Stage:
    """The dynamics as a network of the state and inputs alone. Disturbances are known, so they join its
    biases."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._full = full = dynamics.model
        free = self._free = dynamics.n_states + dynamics.n_inputs
        self.center = np.concatenate((full.input_center, np.zeros(full.n_context)))
        """The usual state, inputs and disturbances."""
        if full.context_path:
            self.center[full.n_inputs :] = full.context_path.center
        if full.region:
            self.center = full.region.center
        self.usual_disturbances = self.center[free:]
        kept = np.ones(full.base_tuning.size, bool)
        for scale, _, _ in full.tuning_slices:
            kept[scale.start + free : scale.stop] = False
        self._kept = np.flatnonzero(kept)
        self._biases = [
            slice(kept[: bias.start].sum(), kept[: bias.stop].sum()) for _, _, bias in full.tuning_slices
        ]
        self._scales = np.flatnonzero(~kept).reshape(len(self._biases), -1)
        effects = np.zeros((*self._scales.shape, len(self._kept)))
        for effect, weights, bias in zip(effects, full.input_weights, self._biases, strict=True):
            effect[:, bias] = weights[:, free:].T
        self._effects = effects.reshape(-1, len(self._kept))
        """What each layer's scaled copy of each disturbance adds to the tuning."""
        self._affine: tuple[Array, Array] | None = None
        usual = self.tunings(self.usual_disturbances[None], np.zeros(dynamics.n_states))[0]
        if not full.n_context:  # then the tuning is affine in the disturbances
            self._affine = usual, self._effects.reshape(*self._scales.shape, len(usual)).sum(axis=0)
        self.model = ConvexModel(
            tuple(weights[:, :free] for weights in full.input_weights),
            full.hidden_weights,
            tuple(usual[bias] for bias in self._biases),
            full.curvature,
            full.input_center[:free],
            full.input_names[:free],
            full.output_names,
            leak=full.leak,
        )

    def tunings(self, disturbances: Array, drift: Array, exact: bool = False) -> Array:
        """A tuning of `model` for each row of disturbances."""
        if self._affine and not exact:
            tunings = (disturbances - self.usual_disturbances).dot(self._affine[1]) + self._affine[0]
            tunings[:, self._biases[-1]] += drift
            return tunings
        full, free = self._full, self._free
        lift = as_fractions if exact else np.asarray
        count, rows = full.n_inputs - free, lift(disturbances)
        whole = exact_tuning(full, rows[:, count:]) if exact else full.tuning(rows[:, count:])
        scaled = (rows[:, :count] - lift(full.input_center[free:]))[:, None] * whole.take(self._scales, -1)
        tunings = scaled.reshape(len(rows), -1).dot(lift(self._effects)) + whole.take(self._kept, -1)
        tunings[:, self._biases[-1]] += lift(drift)
        return tunings


class Usual(NamedTuple):
    """The middle and radius of the states at the start and after each step. Solvers scale by them."""

    middles: Array
    radii: Array
    pull: Array
    """By how many radii one unit of each disturbance can move a state in a step."""


def usual_states(goal: Goal, stage: Stage) -> Usual:
    """From the log where there is one, and from a few runs at the inputs' bounds."""
    dynamics, steps = goal.dynamics, goal.horizon
    nx, nu, region = dynamics.n_states, dynamics.n_inputs, dynamics.model.region
    picks = np.vstack((np.zeros(nu), np.ones(nu), np.full(nu, 0.5), np.arange(nu) % 2, 1 - np.arange(nu) % 2))
    runs = np.empty((steps + 1, len(picks), nx))
    runs[0] = stage.center[:nx]
    weather = np.tile(stage.usual_disturbances, (len(picks), 1))
    for t, (low, high) in enumerate(zip(*finite_box(goal.lower, goal.upper), strict=True)):
        runs[t + 1] = dynamics.advance(runs[t], low + picks * (high - low), weather).clip(-1e60, 1e60)
    middles = (runs.max(axis=1) + runs.min(axis=1)) / 2
    radii = np.maximum.accumulate(np.ptp(runs, axis=1) / 2)
    radii = np.maximum(radii, radii[min(steps, 4)])
    if region:
        radii = np.maximum(radii, (region.upper - region.lower)[:nx] / 2)
    radii = np.where(radii > 1e-14 * abs(middles), radii, 1e-3 * abs(middles))
    radii = np.where(radii > 0, radii, radii.max() or 1.0)
    model = dynamics.model
    pull = abs(model.input_weights[0][:, nx + nu :])
    for own, hidden in zip(model.input_weights[1:], model.hidden_weights, strict=True):
        pull = abs(own[:, nx + nu :]) + abs(hidden) @ pull
    return Usual(
        middles, radii, np.append((pull / radii[-1, :, None]).max(axis=0), np.zeros(model.n_context))
    )
