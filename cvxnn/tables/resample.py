"""Readings at uneven times as rows at one step. NaN is a logged gap, and inf means nothing was logged."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from cvxnn._core.arrays import Array
from cvxnn.tables.options import MAX_NUMBERS, MAX_ROWS, check_limit

_NEAR = 0.1  # a reading within this share of a step from a row's time belongs to that row
_ROUND_STEPS = np.outer([1, 60, 3600], [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 24, 30]).ravel()


def find_step(times: Array) -> tuple[float, bool]:
    """The usual time between rows, and whether they keep to it but for jitter and missing rows."""
    steps = np.diff(times)
    if not len(steps) or (steps == steps[0]).all():
        return float(steps[0]) if len(steps) else 1.0, True
    if (steps > 1.25 * np.median(steps)).mean() > 0.05:  # a part may be logged at a slower rate
        window = pd.Series(steps).rolling(8)
        steady = (window.min() > 1.25 * np.median(steps)) & (window.max() < 1.25 * window.min())
        if steady.mean() > 0.05:
            return find_step(np.r_[0, steps[steady].cumsum()])[0], False
    kinds, counts = np.unique(np.log(steps).round(4), return_counts=True)
    exact = counts.max() >= max(2, 0.2 * len(steps))
    step = float(np.median(steps[abs(np.log(steps) - kinds[counts.argmax()]) < 1e-3] if exact else steps))
    ratios = steps / step
    short, off = ratios < 0.6, abs(ratios - ratios.round()) > 0.3
    even = len(steps) < 8 or not ((exact and short.any()) or (short | off).mean() > 0.1)
    nearest = float(_ROUND_STEPS[abs(np.log(_ROUND_STEPS / step)).argmin()])
    return step if exact else nearest if 0.8 < nearest / step < 1.25 else float(f"{step:.1g}"), even


def resample(
    times: Array,
    values: Array,
    inputs: Collection[int],
    outputs: Collection[int],
    text: Collection[int],
    step: float | None,
    max_gap: float | None,
) -> tuple[Array, Array, float]:
    """The times and values of rows one step apart, and that step. docs/tables.md gives the rules."""
    logged = [pd.Series(column, times)[~np.isinf(column)] for column in values.T]
    lead = max([logged[j] for j in outputs] or logged, key=len).index.to_numpy()
    usual = find_step(lead)[0]
    step = step or usual
    grid = _grid(times, lead, step, len(logged))
    outages = np.diff(times) > (max_gap or max(_longest_pause(lead), 1.5 * step))
    ends = pd.Series(times, times).where(np.append(outages, True)).bfill()  # of each row's unbroken stretch
    # A log that writes a value twice running is polled, so its silence does not mean "no change".
    regular = [_is_regular(readings.index.to_numpy()) for readings in logged]
    repeats = [even and (own.diff() == 0).mean() > 0.01 for even, own in zip(regular, logged, strict=True)]
    result = np.full((len(grid), len(logged)), np.nan)
    for j, readings in ((j, own) for j, own in enumerate(logged) if len(own)):
        t, v, measured = readings.index.to_numpy(), readings.to_numpy(), j in outputs
        pace = float(np.median(np.diff(t))) if len(t) > 1 else np.inf
        slow = pace > 1.5 * usual
        polled = regular[j] and (repeats[j] or (any(repeats) and not slow) or len(t) == len(times))
        lasting = not (polled or measured) and (j in inputs or (slow and not regular[j]))
        limit = max_gap or max(1.5 * step, np.inf if lasting else 1.5 * pace if polled else _longest_pause(t))
        # Each reading holds until the next, but not into an outage. A plant that is off may be silent long.
        until = np.minimum(np.append(t[1:], np.inf), ends[t].to_numpy() + _NEAR * step)
        until = np.where((until - t <= limit) | ((v == 0) & (not (polled or measured))), until, t)
        last = readings.index.get_indexer(grid, "pad")
        near = readings.index.get_indexer(grid, "nearest", tolerance=_NEAR * step)
        held = np.where(near >= 0, v[near], np.where((last >= 0) & (grid <= until[last]), v[last], np.nan))
        if measured and (polled or (near >= 0).sum() < 0.9 * len(t)):
            bridged = (last >= 0) & np.append(until[:-1] == t[1:], False)[last]
            between = np.where(bridged, np.interp(grid, t, v), np.nan)
            held = np.where(np.isnan(between) & (near >= 0), held, between)
        elif not measured and j not in text and pace <= step / 2:
            held = _step_means(t, v, until, np.append(grid, grid[-1] + step), held)
        result[:, j] = held
    filled = ~np.isnan(result).all(axis=1)
    return grid[filled], result[filled], step


def _step_means(t: Array, v: Array, until: Array, edges: Array, held: Array) -> Array:
    """The mean over each step of readings that hold from `t` to `until`, or `held` if none comes in it."""
    spans = np.where(np.isnan(v), 0, until - t)[:-1]
    area, time = (
        np.diff(np.interp(edges, t, np.r_[0, x.cumsum()])) for x in (spans * np.nan_to_num(v[:-1]), spans)
    )
    covered = time > (1 - _NEAR) * np.diff(edges.clip(max=t[-1]))
    means = area / np.where(covered, time, np.nan)
    return np.where(np.isclose(means, held, rtol=1e-6, atol=0) | (edges[:-1] >= t[-1]), held, means)


def _grid(times: Array, lead: Array, step: float, width: int) -> Array:
    """Whole steps of the clock, or steps in time with the `lead` readings if those keep another phase."""
    late = np.exp(2j * np.pi * (lead % step) / step).mean()
    phase = float(np.angle(late)) * step / (2 * np.pi)
    if abs(late) > 0.5 and abs(phase) > _NEAR * step / 2:
        phase += float(np.median((lead - phase + step / 2) % step - step / 2))
    else:
        phase = 0.0
    first, last = np.ceil((times[0] - phase) / step - _NEAR), np.floor((times[-1] - phase) / step + _NEAR)
    check_limit(
        f"At a step of {step:g} s, the log", last - first, min(MAX_ROWS, MAX_NUMBERS // width), "rows"
    )
    return phase + step * np.arange(first, max(first, last) + 1)


def _is_regular(times: Array) -> bool:
    steps = np.diff(times)
    return len(steps) > 2 and bool((abs(steps / np.median(steps) - 1) < 2 * _NEAR).mean() >= 0.8)


def _longest_pause(times: Array) -> float:
    """The longest silence that is no outage: three times what nine in ten of the intervals stay under."""
    return 3 * float(np.quantile(np.diff(times), 0.9, method="lower")) if len(times) > 1 else np.inf
