"""A trained network as `Dynamics` in the user's units."""

from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.marks import Ranges
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.identification.logs import Log
from cvxnn.control.identification.network import Parts
from cvxnn.control.identification.training import Fit, trace
from cvxnn.control.observer import Noise
from cvxnn.model import ConvexModel, Region


def filtered(fit: Fit, runs: list[Array]) -> tuple[Array, Array]:
    """The states and the errors one step ahead, over all rows."""
    traces = [trace(fit.network, run, start, 1) for run, start in zip(runs, fit.starts, strict=True)]
    return np.concatenate([one.states for one in traces]), np.concatenate([one.errors for one in traces])


def whitened(fit: Fit, runs: list[Array]) -> Fit:
    """The same linear model with states that are uncorrelated and of size about 1, as the penalties
    assume."""
    states, (units, update, readout, gain) = filtered(fit, runs)[0], fit.network.weights
    nx = states.shape[1]
    sizes, axes = np.linalg.eigh(states.T @ states / len(states))
    back = axes * np.sqrt(np.maximum(sizes, 1e-2 * sizes.max() + 1e-12))
    forth = np.linalg.inv(back)
    update, readout = (np.hstack((part[:, :nx] @ back, part[:, nx:])) for part in (forth @ update, readout))
    return Fit(
        replace(fit.network, weights=Parts(units, update, readout, forth @ gain)),
        fit.starts @ forth.T,
        fit.loss,
    )


def freeze(fit: Fit, runs: list[Array], log: Log, center: Array, spread: Array) -> Dynamics:
    """`runs` are standardised by `center` and `spread`. Units that never switch on them are folded away."""
    (units, update, readout, gain), bends = fit.network.weights, fit.network.bends
    (states, errors), rows = filtered(fit, runs), np.concatenate(runs)
    nx, ny, width = len(bends), len(readout), units.shape[1]
    on = np.hstack((states - errors @ gain.T, rows[:, :-ny], np.ones((len(rows), 1)))) @ units.T > 0
    always = on.all(axis=0)
    kept = on.any(axis=0) & ~always & update[:, width:].any(axis=0)
    direct = update[:, :width] + update[:, width:][:, always] @ units[always]
    layers = [units[kept], direct] if kept.any() else [direct]
    named = (*log.input_names, *log.disturbance_names)
    stem = "state"
    while any(name.startswith((stem, "next " + stem)) for name in named):
        stem = "_" + stem
    names = tuple(f"{stem} {i + 1}" for i in range(nx))
    model = ConvexModel(
        tuple(layer[:, :-1] / np.r_[np.ones(nx), spread[:-ny]] for layer in layers),
        (update[:, width:][:, kept],) if kept.any() else (),
        tuple(layer[:, -1] for layer in layers),
        tuple("concave" if bend < 0 else "convex" for bend in bends),
        np.r_[np.zeros(nx), center[:-ny]],
        names + named,
        tuple(f"next {name}" for name in names),
        region=Region.around(np.hstack((states, rows[:, :-ny] * spread[:-ny] + center[:-ny]))),
    )
    centred, scale = states - states.mean(axis=0), spread[-ny:]
    noise = Noise(
        gain / scale,
        (errors.T @ errors / len(errors) + 1e-10 * np.eye(ny)) * np.outer(scale, scale),
        states.mean(axis=0),
        centred.T @ centred / len(states) + 1e-6 * np.eye(nx),
    )
    return Dynamics(
        model,
        len(log.input_names),
        scale[:, None] * readout[:, :-1],
        center[-ny:] + scale * readout[:, -1],
        log.output_names,
        noise,
        log.step_seconds,
        logged=Ranges(*(extreme(np.concatenate(log.runs), axis=0) for extreme in (np.min, np.max))),
    )
