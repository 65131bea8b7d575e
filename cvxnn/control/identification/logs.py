"""Users' logs as unbroken runs of evenly spaced rows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, as_array, as_matrix, column_names, list_names
from cvxnn._core.errors import InputError
from cvxnn.model.convex import default_names

# A step within this share of the usual one is jitter. A longer one is a gap.
_JITTER = 0.5
# Jitter averages out. Over this many rows, the mean step stays within this share of the usual one.
_STRETCH, _DRIFT = 50, 0.15
# A reading that leaves by this many times its column's range and comes straight back is a sensor's fault.
_SPIKE = 10
SHORTEST_RUN, MOST_OUTPUTS = 4, 12


class Log(NamedTuple):
    """Each run has the columns inputs, disturbances, outputs."""

    runs: list[Array]
    input_names: tuple[str, ...]
    disturbance_names: tuple[str, ...]
    output_names: tuple[str, ...]
    step_seconds: float | None
    notes: list[str]


def read_log(inputs: Any, outputs: Any, disturbances: Any, times: Any) -> Log:
    """One run, or lists of runs. A run is cut at gaps in time and at rows with a missing value."""
    several = (
        _is_several(inputs) or _is_several(outputs) or _are_short_runs(inputs, outputs, disturbances, times)
    )
    groups = {"inputs": inputs, "disturbances": disturbances, "outputs": outputs, "times": times}
    for label, data in groups.items():
        if several and data is not None and not (isinstance(data, list | tuple) and len(data) == len(inputs)):
            raise InputError(f"With several runs, {label} must be a list with one entry for each of them.")
        groups[label] = (
            [None] * (len(inputs) if several else 1) if data is None else data if several else [data]
        )
    if inputs is None or outputs is None:
        raise InputError("Both inputs and outputs are needed, with a row for each step.")
    names = [
        ()
        if data[0] is None
        else column_names(data[0]) or default_names(stem, as_matrix(data[0], label, gaps=True).shape[1])
        for stem, (label, data) in zip("udy", groups.items(), strict=False)
    ]
    every = [name for group in names for name in group]
    if len(set(every)) < len(every) or not names[0] or not names[2]:
        raise InputError(
            f"Give at least one input and one output, and each column one role; got {list_names(every)}."
        )
    tables, clocks, skips = [], [], []
    for k, (*parts, clock) in enumerate(zip(*groups.values(), strict=True)):
        where = f" of run {k}" * (len(groups["inputs"]) > 1)
        blocks = {
            label + where: as_matrix(part, label + where, own, gaps=True)
            for label, part, own in zip(groups, parts, names, strict=False)
            if own
        }
        clock = _seconds(_index_of(parts, "Mm") if clock is None else clock, f"times{where}")
        lengths = {
            label: len(block)
            for label, block in (blocks | ({} if clock is None else {"times": clock})).items()
        }
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{label} {count:,}" for label, count in lengths.items())
            raise InputError(f"The rows do not match: {counts}. Give one row for each step in all of them.")
        if clock is not None:
            check_order(clock, lambda row, where=where: f"Row {row}{where} (counting from 0)")  # type: ignore[misc]
        tables.append(np.hstack(list(blocks.values())))
        clocks.append(clock)
        skips.append(clock is None and _skips(_index_of(parts, "iuf")))
    step = usual_step([clock for clock in clocks if clock is not None])
    runs, notes = [], _blank_spikes(tables, every, len(names[0]))
    for table, clock, skipped in zip(tables, clocks, skips, strict=True):
        whole = np.asarray(~np.isnan(table).any(axis=1))
        cuts = (whole[1:] != whole[:-1]) | skipped
        if clock is not None and step:
            cuts |= breaks(clock, step)
        runs += [
            run
            for run in np.split(table, 1 + np.flatnonzero(cuts))
            if len(run) >= SHORTEST_RUN and not np.isnan(run[0]).any()
        ]
    lost = sum(map(len, tables)) - sum(map(len, runs))
    if len(runs) > len(tables):
        notes.append(f"Gaps cut the log into {len(runs):,} runs; nothing was learnt across them.")
    if lost:
        notes.append(f"Left out {lost:,} rows that miss a value or lie in runs of under {SHORTEST_RUN} rows.")
    return Log(runs, names[0], names[1], names[2], step, notes)


def _blank_spikes(tables: list[Array], names: list[str], first: int) -> list[str]:
    """Make marks such as −999 missing, from column `first` on, and say so. One would ruin a least-squares
    fit."""
    notes = []
    for j in range(first, len(names)):
        pooled = np.concatenate([table[:, j] for table in tables])
        known = pooled[~np.isnan(pooled)]
        low, high = np.quantile(known, [0.05, 0.95]) if len(known) else (0, 0)
        if low == high:
            continue
        far, found = _SPIKE * (high - low), []
        for table in tables:
            rows = np.flatnonzero(~np.isnan(table[:, j]))
            new = np.diff(table[rows, j], prepend=np.nan) != 0  # a repeated reading counts once
            levels = table[rows[new], j]
            wild = (levels < low - far) | (levels > high + far)
            sudden = ~(abs(np.diff(levels, prepend=np.nan, append=np.nan)) < far)
            sudden[1:-1] &= wild[:-1] != wild[1:]
            spikes = rows[(wild & sudden[:-1] & sudden[1:])[new.cumsum() - 1]]
            found += table[spikes, j].tolist()
            table[spikes, j] = np.nan
        if found:
            notes.append(f"Spikes in {names[j]!r}, such as {found[0]:g}, were taken as missing values.")
    return notes


def _is_several(data: Any) -> bool:
    """A list of tables, or of vectors that are too long or too unequal to be the rows of one table."""
    if not isinstance(data, list | tuple) or not data:
        return False
    first = data[0]
    if isinstance(first, Mapping) or np.ndim(first) == 2:
        return True
    return np.ndim(first) == 1 and (len(first) > len(data) or len({np.size(run) for run in data}) > 1)


def _are_short_runs(inputs: Any, outputs: Any, disturbances: Any, times: Any) -> bool:
    """Whether lists of many vectors of one length are runs, and not the rows of one table each."""
    lengths = {
        len(data[0]) if isinstance(data, list | tuple) and data and np.ndim(data[0]) == 1 else 0
        for data in (inputs, outputs, disturbances, times)
        if data is not None
    }
    if len(lengths) != 1 or (length := lengths.pop()) < SHORTEST_RUN:
        return False
    if times is None and length <= MOST_OUTPUTS:
        raise InputError(
            f"Lists of vectors of {length} numbers could be runs of {length} rows, or one table of {length} "
            f"columns. Give each run the shape ({length}, 1), or give each table as one NumPy array."
        )
    return True


def _index_of(parts: list[Any], kinds: str) -> Any:
    """The first pandas index whose type is of one of NumPy's `kinds`."""
    indexes = (getattr(part, "index", None) for part in parts)
    return next((one for one in indexes if getattr(getattr(one, "dtype", None), "kind", "?") in kinds), None)


def _skips(index: Any) -> Any:
    """Where a numeric index shows that rows were taken out, as by `dropna`, or that a new table begins."""
    if index is None or len(index) < 2:
        return False
    numbers = np.asarray(index, float)
    step = np.median(np.diff(numbers))
    return step > 0 and breaks(numbers, step)


def _seconds(times: Any, label: str) -> Array | None:
    if times is None:
        return None
    zoned = getattr(getattr(times, "dtype", None), "tz", None)  # pandas gives those as UTC
    raw = np.asarray(times, "datetime64[ns]" if zoned else None)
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


def breaks(times: Array, step: float) -> np.ndarray:
    """For each pair of neighbouring rows, whether they are not one step apart."""
    return ~(abs(np.diff(times) - step) <= _JITTER * step)
