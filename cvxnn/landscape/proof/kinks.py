"""Nodes for one input with a bias, where a neuron's cone is an interval that holds its kink.

The root branches on the leftmost sample, which tells each neuron whether it is on to the left or to the
right of its kink. Every later branch halves an interval. The samples between intervals enter the loss run
by run through their moments, so a node costs O(log N) however many samples it decides.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.bounds import Cuts, absorb, absorb_sample
from cvxnn.landscape.problem import Indices, Samples

_TINY = 1e-300


@by_reference
class KinkState(NamedTuple):
    """What the search for one input keeps beside the tree."""

    intervals: Indices
    """By depth and neuron: the first undecided sample, one past the last, and the side left of them."""
    moments: Array
    """A binary tree over the samples, of (count, mean x, mean y, Sxx, Sxy, the regression line's loss)."""


def kink_arrays(samples: Samples, depths: int, neurons: int, wanted: bool) -> KinkState:
    """Storage for a path's intervals, and the moments of the samples; both empty unless `wanted`."""
    if not wanted:
        return KinkState(np.empty((0, neurons, 3), np.int64), np.empty((0, 6)))
    # Centred moments, merged pairwise: differences of running sums would lose a short run's digits.
    width = 1 << (len(samples.rows) - 1).bit_length()
    moments = np.zeros((2 * width, 6))
    moments[width : width + len(samples.rows), :3].T[:] = samples.counts, samples.rows[:, 0], samples.targets
    moments[width + len(samples.rows) :, 0] = 1.0
    _merge_upwards(moments)
    return KinkState(np.empty((depths, neurons, 3), np.int64), moments)


@lean_subroutine
def _merge(a: tuple[float, ...], b: Array) -> tuple[float, ...]:
    """The moments of two runs together (Chan, Golub and LeVeque's pairwise update)."""
    count_a, x_a, y_a, xx_a, xy_a, loss_a = a
    count_b, x_b, y_b, xx_b, xy_b, loss_b = b[0], b[1], b[2], b[3], b[4], b[5]
    share, dx, dy = count_b / (count_a + count_b), x_b - x_a, y_b - y_a
    mixed = count_a * share
    xx, xy = xx_a + xx_b + mixed * dx * dx, xy_a + xy_b + mixed * dx * dy
    # The loss as a sum of squares: Syy - Sxy²/Sxx would lose it where the line fits closely.
    slope = xy / (xx + _TINY)
    within = (xy_a - slope * xx_a) ** 2 / (xx_a + _TINY) + (xy_b - slope * xx_b) ** 2 / (xx_b + _TINY)
    loss = loss_a + loss_b + within + mixed * (dy - slope * dx) ** 2
    return count_a + count_b, x_a + share * dx, y_a + share * dy, xx, xy, loss


@lean_kernel
def _merge_upwards(moments: Array) -> None:
    for node in range(len(moments) // 2 - 1, 0, -1):
        left = moments[2 * node]
        merged = _merge((left[0], left[1], left[2], left[3], left[4], left[5]), moments[2 * node + 1])
        for k in range(6):
            moments[node, k] = merged[k]


@lean_subroutine
def _absorb_run(
    moments: Array, start: int, stop: int, pattern: int, signs: Array, factor: Array, row: Array, noise: float
) -> None:
    """Add samples with one pattern as two rows: their mean, and the slope of their regression line."""
    run: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    start, stop, n = start + len(moments) // 2, stop + len(moments) // 2, len(row) - 1
    while start < stop:
        if start & 1:
            run = _merge(run, moments[start])
        if stop & 1:
            run = _merge(run, moments[stop - 1])
        start, stop = (start + 1) >> 1, stop >> 1
    count, mean_x, mean_y, xx, xy, loss = run
    for x, one, y, weight in ((mean_x, 1.0, mean_y, count), (1.0, 0.0, xy / xx, xx)):
        row[n - 1] = one
        for j in range(len(signs)):
            sign = signs[j] * (pattern >> j & 1)
            row[2 * j], row[2 * j + 1] = sign * x, sign * one
        row[n] = y
        absorb(factor, row, weight, noise)
    factor[n, n] += loss


@lean_subroutine
def kink_sides(intervals: Indices, sample: int) -> tuple[int, int]:
    """The bits of the neurons whose intervals hold a sample, and of the others that it activates."""
    free = on = 0
    for j in range(len(intervals)):
        if intervals[j, 0] <= sample < intervals[j, 1]:
            free |= 1 << j
        else:
            on |= (intervals[j, 2] ^ (sample >= intervals[j, 1])) << j
    return free, on


@lean_subroutine
def narrow_kinks(
    kinks: KinkState,
    depth: int,
    sample: int,
    pattern: int,
    samples: Samples,
    signs: Array,
    factor: Array,
    row: Array,
    cuts: Cuts,
) -> int:
    """Make a child's intervals, factor and cuts (two a neuron). Returns the intervals' total length."""
    old, new, count = kinks.intervals[depth], kinks.intervals[depth + 1], len(samples.rows)
    start, stop, length = sample, sample, 0
    for j in range(len(signs)):
        low, high, left = old[j, 0], old[j, 1], old[j, 2] if depth else pattern >> j & 1
        if low <= sample < high:
            start, stop = min(start, low), max(stop, high)
            low, high = (sample + 1, high) if pattern >> j & 1 == left else (low, sample)
        new[j, 0], new[j, 1], new[j, 2] = low, high, left
        length += high - low
        cuts.owners[2 * j] = cuts.owners[2 * j + 1] = j
        for k in range(2):
            cuts.normals[2 * j, k] = (2 * left - 1) * samples.normals[low - 1, k]
            outer = samples.normals[0, k] if high == count else -samples.normals[high, k]
            cuts.normals[2 * j + 1, k] = (2 * left - 1) * outer
    while start < stop:
        end = stop
        for j in range(len(signs)):
            for k in range(2):
                if start < new[j, k] < end:
                    end = new[j, k]
        free, on = kink_sides(new, start)
        if not free and end - start > 2:
            _absorb_run(kinks.moments, start, end, on, signs, factor, row, samples.tolerance)
        elif not free:
            for i in range(start, end):
                absorb_sample(factor, row, samples, signs, i, on)
        start = end
    return length


@lean_subroutine
def middle_sample(intervals: Indices) -> int:
    """The sample that halves the longest interval, or the leftmost one at the root."""
    widest = 0
    for j in range(len(intervals)):
        if intervals[j, 1] - intervals[j, 0] > intervals[widest, 1] - intervals[widest, 0]:
            widest = j
    return (intervals[widest, 0] + intervals[widest, 1]) // 2 if intervals[widest, 0] else 0
