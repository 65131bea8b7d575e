"""A trained network as `Dynamics` in the user's units."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.marks import Ranges
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.identification.diagnosis.dead_times import Tap, Taps, delay_lengths
from cvxnn.control.identification.logs import Scaled
from cvxnn.control.identification.networks.network import Parts
from cvxnn.control.identification.networks.training import Fit, filtered
from cvxnn.control.identification.split import RunSplit
from cvxnn.control.observer import Noise
from cvxnn.control.state_space import state_names
from cvxnn.model import ConvexModel, Region


class _Model(NamedTuple):
    """Weights, with the states that they give at each row of the log."""

    weights: Parts
    states: Array


def freeze(fit: Fit, taps: Taps, split: RunSplit, scaled: Scaled) -> Dynamics:
    """For a fit of `split.whole`."""
    log, center, spread, runs = scaled.log, scaled.center, scaled.spread, split.runs(split.whole, taps)
    ny, weights = len(log.output_names), fit.network.weights
    (states, errors), tapped = filtered(fit, runs), np.concatenate(runs)[:, :-ny]
    inner = np.hstack((states - errors @ weights.gain.T, tapped, np.ones((len(tapped), 1)))) @ weights.units.T
    lines = tuple(Tap(drive, k + 1) for drive, length in delay_lengths(taps).items() for k in range(length))
    now = tuple(Tap(drive, 0) for drive in range(len(center) - ny))
    past = np.concatenate(split.runs(split.whole, lines + now))[:, :-ny]
    model = _with_delay_lines(
        _one_way_states(*_switching(_Model(weights, states), inner)), taps, lines, now, past
    )

    (units, update, readout, gain), states = model
    nx, width, named = len(update), units.shape[1], (*log.input_names, *log.disturbance_names)
    direct, hidden = update[:, :width], update[:, width:]
    layers, names = [units, direct] if len(units) else [direct], state_names(nx, named)
    network = ConvexModel(
        tuple(layer[:, :-1] / np.r_[np.ones(nx), spread[:-ny]] for layer in layers),
        (hidden,) if len(units) else (),
        tuple(layer[:, -1] for layer in layers),
        tuple("concave" if row.sum() < 0 else "convex" for row in hidden),
        np.r_[np.zeros(nx), center[:-ny]],
        names + named,
        tuple(f"next {name}" for name in names),
        region=Region.around(np.hstack((states, past[:, len(lines) :] * spread[:-ny] + center[:-ny]))),
    )
    centred, scale, rows = states - states.mean(axis=0), spread[-ny:], np.concatenate(log.runs)
    noise = Noise(
        gain / scale,
        (errors.T @ errors / len(errors) + 1e-10 * np.eye(ny)) * np.outer(scale, scale),
        states.mean(axis=0),
        centred.T @ centred / len(states) + 1e-6 * np.eye(nx),
    )
    return Dynamics(
        network,
        len(log.input_names),
        scale[:, None] * readout[:, :-1],
        center[-ny:] + scale * readout[:, -1],
        log.output_names,
        noise,
        log.step_seconds,
        logged=Ranges(rows.min(axis=0), rows.max(axis=0)),
        same_row=scaled.same_row,
        kinds=log.kinds,
    )


def _switching(model: _Model, inner: Array) -> tuple[_Model, Array]:
    """With the units that never switch in the log folded away, and the values of the others."""
    weights, on = model.weights, inner > 0
    direct, hidden = np.split(weights.update, [weights.units.shape[1]], axis=1)
    always = on.all(axis=0)
    kept = on.any(axis=0) & ~always & hidden.any(axis=0)
    update = np.hstack((direct + hidden[:, always] @ weights.units[always], hidden[:, kept]))
    return model._replace(weights=weights._replace(units=weights.units[kept], update=update)), inner[
        :, kept
    ].clip(0)


def _one_way_states(model: _Model, values: Array) -> _Model:
    """A state whose units have both signs becomes the sum of a convex and a concave one."""
    nx, first = len(model.weights.update), model.weights.units.shape[1]
    hidden = model.weights.update[:, first:]
    both = np.flatnonzero((hidden > 0).any(axis=1) & (hidden < 0).any(axis=1))
    weights, new, down = (
        model.weights.grown(len(both), 0, 0.0),
        nx + np.arange(len(both)),
        hidden[both].clip(None, 0),
    )
    for part in (weights.units, weights.update, weights.readout):
        part[:, new] = part[:, both]
    weights.update[both, first + len(both) :] -= down
    weights.update[new, first + len(both) :] = down
    concave = np.vstack((values[:1], values[:-1])) @ down.T
    states = np.hstack((model.states, concave))
    states[:, both] -= concave
    return _Model(weights, states)


def _with_delay_lines(model: _Model, taps: Taps, lines: Taps, now: Taps, past: Array) -> _Model:
    """On the drives as they are `now`, with a state for each of the earlier values in `lines`."""
    nx, columns = len(model.weights.update), lines + now
    mixing = np.eye(len(columns))[[columns.index(tap) for tap in taps]]
    units, update = (
        np.hstack((part[:, :nx], part[:, nx : nx + len(taps)] @ mixing, part[:, nx + len(taps) :]))
        for part in (model.weights.units, model.weights.update)
    )
    shifts = np.eye(update.shape[1])[[nx + columns.index(Tap(drive, delay - 1)) for drive, delay in lines]]
    readout = np.insert(model.weights.readout, [nx] * len(lines), 0, axis=1)
    weights = Parts(
        units, np.vstack((update, shifts)), readout, np.pad(model.weights.gain, ((0, len(lines)), (0, 0)))
    )
    return _Model(weights, np.hstack((model.states, past[:, : len(lines)])))
