"""A network's prediction errors many steps ahead, with their slopes in its weights, in one forward sweep."""

import numpy as np

from cvxnn._compiled.jit import kernel, lean_subroutine
from cvxnn._compiled.simd import WIDTH, item, load_first, spread, store_first
from cvxnn._compiled.vectors import add_multiple, clear, copy, dot
from cvxnn._core.arrays import Array
from cvxnn.control.identification.networks.network import Indices, Parts


@lean_subroutine
def _combine(out: Array, shares: Array, rows: Array) -> None:
    """`out = shares @ rows`, summed in registers."""
    size = len(out)
    for at in range(0, size, WIDTH):
        total = spread(0.0)
        for j in range(len(rows)):
            total = total + item(shares, j) * load_first(rows, j * size + at, size - at)
        store_first(out, at, size - at, total)


@lean_subroutine
def _advance(
    weights: Parts,
    columns: Parts,
    smoothing: float,
    row: Array,
    x: Array,
    slopes: Array,
    work: tuple[Array, Array, Array, Array],
) -> None:
    """Replace `x` and its `slopes` by those of the next state.

        p = units [x, v, 1],    z = (p + √(p² + smoothing²)) / 2,    next x = update [x, v, 1, z]
        next slopes = (∂ next x / ∂x) slopes + ∂ next x / ∂weights

    The loops are plain, since `vectors` is slow where a few numbers are read straight after being written.
    """
    units, update, nx, width = weights.units, weights.update, len(x), weights.units.shape[1]
    joined, bends, mixed, out = work
    for j in range(nx):
        joined[j] = x[j]
    for j in range(nx, width - 1):
        joined[j] = item(row, j - nx)
    joined[width - 1] = 1.0
    for h in range(len(units)):
        p = 0.0
        for j in range(width):
            p += units[h, j] * joined[j]
        size = np.sqrt(p * p + smoothing * smoothing)
        joined[width + h], bends[h] = (p + size) / 2, 0.5 + 0.5 * p / (size + 1e-300)
    for i in range(nx):
        p = 0.0
        for j in range(update.shape[1]):
            p += update[i, j] * joined[j]
        x[i] = p
    if not slopes.shape[1]:
        return
    for i in range(nx):
        for j in range(nx):
            mixed[i, j] = update[i, j]
        for h in range(len(units)):
            share = update[i, width + h] * bends[h]
            for j in range(nx if share != 0 else 0):
                mixed[i, j] += share * units[h, j]
        _combine(out[i], mixed[i], slopes)
    for i in range(nx):
        into = out[i]
        for h in range(len(units)):
            share = update[i, width + h] * bends[h]
            for j in range(width if share != 0 else 0):
                into[np.uint64(columns.units[h, j])] += share * joined[j]
        for j in range(update.shape[1]):
            into[np.uint64(columns.update[i, j])] += joined[j]
    for i in range(nx):
        for j in range(slopes.shape[1]):
            slopes[i, j] = out[i, j]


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
    smoothing: float,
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
    `start`. With no columns there, only errors are found. ReLUs are rounded off over `smoothing`.
    """
    nx, ny, size = len(start), len(weights.readout), jacobian.shape[2]
    x, ahead = np.empty(nx), np.empty(nx)
    slopes, slopes_ahead = np.zeros((nx, size)), np.zeros((nx, size))
    width = weights.update.shape[1]
    work = np.empty(width), np.empty(width), np.empty((nx, nx)), np.empty((nx, size))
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
        _advance(weights, columns, smoothing, run[t], x, slopes, work)
        if t % stride == 0:
            copy(ahead, x)
            for i in range(nx):
                copy(slopes_ahead[i], slopes[i])
            done = 1
            for lead in leads:
                if t + lead < len(run):
                    for k in range(t + done, t + lead):
                        _advance(weights, columns, smoothing, run[k], ahead, slopes_ahead, work)
                    _miss(
                        weights, columns, run[t + lead], ahead, slopes_ahead, errors[count], jacobian[count]
                    )
                    steps_ahead[count], done = lead, lead
                    count += 1
    return count
