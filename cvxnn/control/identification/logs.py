"""Users' logs as unbroken runs of evenly spaced rows."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, as_matrix, column_names, list_names, same_labels
from cvxnn._core.errors import InputError
from cvxnn._core.marks import describe_marks, find_marks
from cvxnn._core.switching import running_range
from cvxnn.control.clock import as_seconds, breaks, check_order, holds_times, usual_step
from cvxnn.control.identification.diagnosis.readings import with_column
from cvxnn.model.convex import default_names
from cvxnn.model.kinds import Kinds

SHORTEST_RUN, MOST_OUTPUTS = 4, 12


class Log(NamedTuple):
    """Each run has the columns inputs, disturbances, outputs."""

    runs: list[Array]
    input_names: tuple[str, ...]
    disturbance_names: tuple[str, ...]
    output_names: tuple[str, ...]
    step_seconds: float | None
    notes: list[str]

    @property
    def names(self) -> tuple[str, ...]:
        return self.input_names + self.disturbance_names + self.output_names

    @property
    def kinds(self) -> Kinds:
        """The inputs that are switched on and off. One step or pulse from 0 is a test of a continuous one."""
        running = {}
        for name, column in zip(self.input_names, np.concatenate(self.runs).T, strict=False):
            ends = running_range(column)
            if ends and (ends[0] < ends[1] or np.count_nonzero(np.diff(column >= ends[0])) > 2):
                running[name] = ends
        return Kinds(tuple(name for name, ends in running.items() if ends == (1, 1)), running)


class Scaled(NamedTuple):
    """A log's runs less `center` and over `spread`, with the outputs in `same_row` moved down a row."""

    log: Log
    runs: list[Array]
    center: Array
    spread: Array
    same_row: tuple[str, ...] = ()

    @classmethod
    def of(cls, log: Log) -> "Scaled":
        rows = np.concatenate(log.runs)
        varies = np.ptp(rows, axis=0) > 0
        center, spread = np.where(varies, rows.mean(axis=0), rows[0]), np.where(varies, rows.std(axis=0), 1.0)
        return cls(log, [(run - center) / spread for run in log.runs], center, spread)

    def moved_down(self, outputs: list[int]) -> "Scaled":
        names = self.log.output_names
        moved = np.isin(np.arange(len(self.center)), np.array(outputs) + len(self.center) - len(names))
        runs = [np.where(moved, run[:-1], run[1:]) for run in self.runs]
        return self._replace(runs=runs, same_row=tuple(names[o] for o in outputs))

    def with_command(self, j: int, columns: list[Array], noise: float) -> "Scaled":
        """With input j's reading replaced by the command behind it."""
        note = (
            f"{self.log.names[j]!r} holds noise of about {noise * self.spread[j]:.2g} that the outputs do "
            "not "
            "answer, so it was taken as a meter's and removed. Log the command itself if you can."
        )
        own = [
            np.pad(column, (len(run) - len(column), 0), "edge") * self.spread[j] + self.center[j]
            for column, run in zip(columns, self.log.runs, strict=True)
        ]
        log = self.log._replace(runs=with_column(self.log.runs, j, own), notes=[*self.log.notes, note])
        return self._replace(log=log, runs=with_column(self.runs, j, columns))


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
        (*parts, stamps), index = _aligned([*parts, clock if hasattr(clock, "iloc") else None], where)
        clock = clock if stamps is None else stamps
        blocks = {
            label + where: as_matrix(part, label + where, own, gaps=True)
            for label, part, own in zip(groups, parts, names, strict=False)
            if own
        }
        clock = index if clock is None and holds_times(index) else clock
        clock = None if clock is None else as_seconds(clock, f"times{where}")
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
        skips.append(clock is None and _skips(index))
    step = usual_step([clock for clock in clocks if clock is not None])
    runs, notes = [], _blank_marks(tables, every)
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


def _blank_marks(tables: list[Array], names: list[str]) -> list[str]:
    """Make marks such as −999 missing, and say so. One would ruin a least-squares fit."""
    pooled = np.concatenate(tables)
    marks = find_marks(pooled)
    for table, own in zip(tables, np.split(marks, np.cumsum(list(map(len, tables)))), strict=False):
        table[own] = np.nan
    return describe_marks(pooled, marks, names)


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


def _aligned(parts: list[Any], where: str) -> tuple[list[Any], Any]:
    """The parts with their pandas rows paired by label, and those labels. A label that one lacks is a gap."""
    columns = [one for part in parts for one in (part.values() if isinstance(part, Mapping) else [part])]
    indexes = [column.index for column in columns if hasattr(column, "iloc")]
    if all(same_labels(indexes[0], index) for index in indexes[1:]):
        return parts, indexes[0] if indexes else None
    pairable = all(hasattr(column, "iloc") or column is None for column in columns)
    if pairable and all(
        index.is_unique and holds_times(index) == holds_times(indexes[0]) for index in indexes
    ):
        shared = reduce(lambda one, other: one[one.isin(other)], indexes)
        if 2 * len(shared) >= min(map(len, indexes)):
            shared = shared.sort_values() if any(i.is_monotonic_increasing for i in indexes) else shared
            return [_at(part, shared) for part in parts], shared
    raise InputError(
        f"The columns{where} have different indices, and their rows cannot be paired by them. Join them in "
        "one DataFrame, or give arrays to pair them by position."
    )


def _at(part: Any, labels: Any) -> Any:
    if isinstance(part, Mapping):
        return {name: part[name].reindex(labels) for name in part}
    return None if part is None else part.reindex(labels)


def _skips(index: Any) -> Any:
    """Where a numeric index shows that rows were taken out, as by `dropna`, or that a new table begins."""
    if index is None or len(index) < 2 or index.dtype.kind not in "iuf":
        return False
    numbers = np.asarray(index, float)
    step = np.median(np.diff(numbers))
    return step > 0 and breaks(numbers, step)
