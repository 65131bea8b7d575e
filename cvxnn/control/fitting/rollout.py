"""A network's prediction errors many steps ahead, with their slopes in its weights, in one forward sweep."""

import numpy as np

from cvxnn.arrays import Array
from cvxnn.control.fitting.network import Parts
from cvxnn.jit import kernel, lean_subroutine
from cvxnn.solve.program import Indices
from cvxnn.vectors import add_multiple, clear, copy, dot


@lean_subroutine
def _advance(
    weights: Parts, columns: Parts, blur: float, row: Array, x: Array, slopes: Array, room: Parts
) -> None:
    """Replace `x` and its `slopes` by those of the next state."""
    units, update, nx, width = weights.units, weights.update, len(x), weights.units.shape[1]
    joined, bends, mixed, out = room.units[0], room.units[1], room.update, room.readout
    copy(joined[:nx], x)
    copy(joined[nx : width - 1], row)
    joined[width - 1] = 1.0
    for h in range(len(units)):
        p = dot(units[h], joined)
        size = np.sqrt(p * p + blur * blur)
        joined[width + h], bends[h] = (p + size) / 2, 0.5 + 0.5 * p / (size + 1e-300)
    for i in range(nx):
        x[i] = dot(update[i], joined)
    for i in range(nx if slopes.shape[1] else 0):
        into = out[i]
        clear(into)
        copy(mixed[0], update[i])
        for h in range(len(units)):
            share = update[i, width + h] * bends[h]
            if share != 0:
                add_multiple(mixed[0], share, units[h])
                for j in range(width):
                    into[np.uint64(columns.units[h, j])] += share * joined[j]
        for j in range(nx):
            if mixed[0, j] != 0:
                add_multiple(into, mixed[0, j], slopes[j])
        for j in range(update.shape[1]):
            into[np.uint64(columns.update[i, j])] += joined[j]
    for i in range(nx):
        copy(slopes[i], out[i])


@lean_subroutine
def _miss(
    weights: Parts, columns: Parts, row: Array, x: Array, slopes: Array, errors: Array, jacobian: Array
) -> None:
    """The predicted outputs less the measured ones."""
    readout, nx = weights.readout, len(x)
    for o in range(len(readout)):
        errors[o] = dot(x, readout[o]) + readout[o, nx] - row[len(row) - len(readout) + o]
        if slopes.shape[1]:
            into = jacobian[o]
            clear(into)
            for j in range(nx):
                add_multiple(into, readout[o, j], slopes[j])
                into[np.uint64(columns.readout[o, j])] += x[j]
            into[np.uint64(columns.readout[o, nx])] += 1.0


@kernel
def sweep(
    weights: Parts,
    columns: Parts,
    blur: float,
    run: Array,
    start: Array,
    leads: Indices,
    stride: int,
    states: Array,
    errors: Array,
    steps_ahead: Indices,
    jacobian: Array,
) -> int:
    """Filter along a run from `start`, and at every `stride` rows let a copy run free.

    Writes the error one step ahead at every row and those of the copies at `leads`, and returns their count.
    `columns` says where each weight's slope goes along the last axis of `jacobian`; the first columns are for
    `start`. With no columns there, only errors are found. ReLUs are rounded off over `blur`.
    """
    nx, ny, size = len(start), len(weights.readout), jacobian.shape[2]
    x, ahead = np.empty(nx), np.empty(nx)
    slopes, slopes_ahead = np.zeros((nx, size)), np.zeros((nx, size))
    room = Parts(
        np.empty((2, weights.update.shape[1])), np.empty((1, nx)), np.empty((nx, size)), weights.gain
    )
    copy(x, start)
    for i in range(nx if size else 0):
        slopes[i, i] = 1.0
    count = 0
    for t in range(len(run)):
        copy(states[t], x)
        _miss(weights, columns, run[t], x, slopes, errors[count], jacobian[count])
        for i in range(nx):
            x[i] -= dot(weights.gain[i], errors[count])
            for o in range(ny if size else 0):
                add_multiple(slopes[i], -weights.gain[i, o], jacobian[count, o])
                slopes[i, np.uint64(columns.gain[i, o])] -= errors[count, o]
        steps_ahead[count] = 1
        count += 1
        _advance(weights, columns, blur, run[t], x, slopes, room)
        if t % stride == 0:
            copy(ahead, x)
            for i in range(nx):
                copy(slopes_ahead[i], slopes[i])
            done = 1
            for lead in leads:
                if t + lead < len(run):
                    for k in range(t + done, t + lead):
                        _advance(weights, columns, blur, run[k], ahead, slopes_ahead, room)
                    _miss(
                        weights, columns, run[t + lead], ahead, slopes_ahead, errors[count], jacobian[count]
                    )
                    steps_ahead[count], done = lead, lead
                    count += 1
    return count
