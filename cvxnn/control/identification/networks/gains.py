"""A linear network's step responses with their slopes: for their uncertainty, and to impose their signs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from cvxnn._core.arrays import Array, find_name
from cvxnn._core.errors import InputError
from cvxnn.control.identification.diagnosis.dead_times import Taps
from cvxnn.control.identification.networks.network import Network, Penalties
from cvxnn.control.identification.networks.training import FLOOR, Fit, filtered, trace

Signs: TypeAlias = Mapping[str, Mapping[str, float]]
"""For an output, for an input or disturbance: 1 if more of it raises the output in the end, −1 if
it lowers it."""

_BLOCKS = 30
_LEAST_GAIN, _SIGN_WEIGHT = 0.01, 3e3


def step_response(network: Network, taps: Taps, drive: int, steps: int) -> tuple[Array, Array]:
    """The outputs 0 to `steps` rows after a drive rises by 1, and their slopes in all the weights."""
    weights, used = network.weights.shaped(network.weights.flat()), network.weights.filled(1)
    for parts in (weights, used):
        parts.update[:, -1] = parts.readout[:, -1] = parts.gain[:] = 0
    run, free = np.zeros((steps + 1, len(taps) + len(weights.readout))), np.flatnonzero(used.flat())
    for column, tap in enumerate(taps):
        run[tap.delay :, column] = tap.drive == drive
    nx, own = network.n_states, (free, np.arange(len(free)))
    found = trace(replace(network, weights=weights), run, np.zeros(nx), parameters=own)
    slopes = np.zeros((*found.errors.shape, weights.size))
    slopes[..., free] = found.jacobian[..., nx:-1]
    return found.errors, slopes


def responses(fit: Fit, runs: list[Array], taps: Taps, leads: Sequence[int]) -> tuple[Array, Array]:
    """The step responses, and their standard errors by the delta method: shape (leads, outputs, drives).

    The weights' covariance is H⁻¹ for Gauss–Newton's H. If the model is not quite the plant, its errors are
    neither independent nor even, and H⁻¹ (Σ g gᵀ) H⁻¹ holds instead, over the gradients g of long blocks of
    rows. The larger is taken. A gain also grows faster than linearly as a pole nears 1, so the weights are
    moved by one standard error that way, and the change that results counts if it is larger.
    """
    network, nx = fit.network, fit.network.n_states
    free, errors = network.parameters[0], filtered(fit, runs)[1]
    scales, block = 1 / np.sqrt((errors**2).mean(axis=0) + FLOOR**2), errors.size // _BLOCKS + 1
    hessian, gradients = np.diag(network.ridges.flat()[free] + 1e-6), []
    for run, start in zip(runs, fit.starts, strict=True):
        found = trace(network, run, start, parameters=network.parameters)
        jacobian = (found.jacobian[..., :-1] * scales[:, None]).reshape(found.errors.size, -1)
        first, slopes = np.split(jacobian, [nx], axis=1)
        slopes = slopes - first @ np.linalg.solve(first.T @ first + np.eye(nx), first.T @ slopes)
        hessian += slopes.T @ slopes
        pulls = slopes * (found.errors * scales).reshape(-1, 1)
        gradients.append(np.add.reduceat(pulls, np.arange(0, len(pulls), block)))
    tangent = (
        np.eye(len(free)) if network.sensors is None else network.tangent()[:, : -network.weights.gain.size]
    )
    hessian = tangent.T @ hessian @ tangent
    hessian += 1e-12 * np.diag(hessian.diagonal())
    pulls, values, deviations = np.concatenate(gradients), [], []
    for drive in range(taps[-1].drive + 1):
        response, slopes = (part[list(leads)] for part in step_response(network, taps, drive, max(leads)))
        slopes = slopes[..., free]
        moved = (np.linalg.solve(hessian, (slopes.reshape(-1, len(free)) @ tangent).T).T @ tangent.T).reshape(
            slopes.shape
        )
        own = np.sqrt(np.maximum((moved * slopes).sum(axis=2), ((moved @ pulls.T) ** 2).sum(axis=2)))
        for o, (way, slope) in enumerate(zip(moved[-1], slopes[-1], strict=True)):
            flat = network.weights.flat()
            flat[free] += way * np.copysign(own[-1, o], response[-1, o]) / (way @ slope + 1e-300)
            farther = step_response(
                replace(network, weights=network.weights.shaped(flat)), taps, drive, max(leads)
            )
            own[:, o] = np.fmax(
                own[:, o], np.minimum(abs(farther[0][list(leads)] - response)[:, o], 2 * own[:, o])
            )
        values.append(response)
        deviations.append(own)
    return np.stack(values, axis=2), np.stack(deviations, axis=2)


def read_signs(signs: Signs | None, outputs: Sequence[str], drives: Sequence[str]) -> Array:
    """Shape (outputs, drives), with 0 where no sign is imposed."""
    table = np.zeros((len(outputs), len(drives)))
    wrong = InputError(
        f"signs must be like {{{outputs[0]!r}: {{{drives[0]!r}: 1}}}}, with 1 or -1; got {signs!r}."
    )
    if not isinstance(signs, Mapping | None):
        raise wrong
    for output, own in (signs or {}).items():
        if not isinstance(own, Mapping) or not all(np.ndim(s) == 0 and s in (1, -1) for s in own.values()):
            raise wrong
        for drive, sign in own.items():
            table[
                find_name(str(output), outputs, "output"),
                find_name(str(drive), drives, "input or disturbance"),
            ] = sign
    return table


def sign_rules(signs: Array, taps: Taps, steps: int) -> Callable[[Network], Penalties]:
    """Penalties on step responses that lack their sign after `steps` or after half as many, dead
    time aside."""
    leads = max(tap.delay for tap in taps) + np.array([max(1, steps // 2), steps])

    def rules(network: Network) -> Penalties:
        values, slopes = [np.zeros(0)], [np.zeros((0, network.weights.size))]
        for drive in np.flatnonzero(signs.any(axis=0)):
            response, own = step_response(network, taps, int(drive), int(leads[-1]))
            shortfall = (_LEAST_GAIN - signs[:, drive] * response[leads]) * abs(signs[:, drive])
            values.append(_SIGN_WEIGHT * shortfall[shortfall > 0])
            slopes.append(-_SIGN_WEIGHT * (signs[:, drive, None] * own[leads])[shortfall > 0])
        return Penalties(np.concatenate(values), np.concatenate(slopes))

    return rules
