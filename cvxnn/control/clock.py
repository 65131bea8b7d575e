"""The times of a log's rows: their order, their usual step and their gaps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, Mask, as_array, unmasked
from cvxnn._core.errors import InputError

# A step within this share of the usual one is jitter. A longer one is a gap.
_JITTER = 0.5
# Jitter averages out. Over this many rows, the mean step stays within this share of the usual one.
_STRETCH, _DRIFT = 50, 0.15


def holds_times(index: Any) -> bool:
    """Whether a pandas index is of dates, periods or durations."""
    return hasattr(index, "to_timestamp") or getattr(getattr(index, "dtype", None), "kind", "?") in "Mm"


def as_seconds(times: Any, label: str) -> Array:
    """Numbers, dates, periods, durations or their text, as seconds. NaN where one is missing."""
    if str(getattr(times, "dtype", "")).startswith("period"):
        times = getattr(times, "dt", times).start_time
    zoned = getattr(getattr(times, "dtype", None), "tz", None)  # pandas gives those as UTC
    raw = np.asarray(unmasked(times), "datetime64[ns]" if zoned else None)
    first = raw.flat[0] if raw.size else 0
    if raw.dtype.kind in "mM":
        zero = np.datetime64(0, "s") if raw.dtype.kind == "M" else np.timedelta64(0, "s")
        raw = (raw - zero) / np.timedelta64(1, "s")
    elif not isinstance(first, int | float | np.number):
        from cvxnn.tables.times import parse_times

        raw = parse_times([str(cell) for cell in raw.ravel()], None, lambda row: f"{label}, row {row}")[0]
    return as_array(raw, label, gaps=True).ravel()


def check_order(times: Array, place: Callable[[int], str]) -> None:
    """Refuse a time that repeats or goes back. `place` names a row."""
    known = np.flatnonzero(~np.isnan(times))
    steps = np.diff(times[known])
    if len(wrong := np.flatnonzero(steps <= 0)):
        first = wrong[0]
        if steps[first] == 0:
            fault = "repeats the time of the row before. Remove or merge repeated rows"
        else:
            fault = (
                f"is {-steps[first]:g} s earlier than the row before. Sort the rows by "
                "time, or give separate runs"
            )
        raise InputError(
            f"{place(int(known[first + 1]))} {fault}. Times in UTC avoid the change from summer time."
        )


def usual_step(clocks: list[Array]) -> float | None:
    """The mean time between rows, gaps aside."""
    steps = np.concatenate([[], *map(np.diff, clocks)])
    steps = steps[~np.isnan(steps)]
    if not len(steps):
        return None
    middle = np.quantile(steps, 0.5, method="lower")
    regular = steps[abs(steps - middle) <= _JITTER * middle]
    if (steps < (1 - _JITTER) * middle).mean() > 0.1:
        raise InputError(
            f"The rows are not evenly spaced: the usual step is {middle:g} s, but many are "
            "under half of that. "
            "Resample the log to one step."
        )
    means = np.array([part.mean() for part in np.array_split(regular, max(1, len(regular) // _STRETCH))])
    if (abs(means / np.quantile(means, 0.5, method="lower") - 1) > _DRIFT).mean() > 0.05:
        raise InputError(
            f"The rows are {means.min():.3g} s apart in one part of the log and {means.max():.3g} s in "
            "another. Resample it to one step."
        )
    return float(regular.mean())


def breaks(times: Array, step: float) -> Mask:
    """For each pair of neighbouring rows, whether they are not one step apart."""
    return ~(abs(np.diff(times) - step) <= _JITTER * step)
