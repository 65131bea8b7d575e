"""A log's rows in order of time, one for each step. In their values, inf means that nothing was logged."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from cvxnn._core.errors import InputError
from cvxnn._core.marks import describe_marks, find_marks
from cvxnn.tables.options import TableOptions, duration
from cvxnn.tables.resample import find_step, resample
from cvxnn.tables.table import Table


def in_step(
    table: Table, inputs: Collection[int], outputs: Collection[int], step: float | None, options: TableOptions
) -> Table:
    """The rows in order, and resampled if they are uneven, or were pivoted or joined, or `options` say so."""
    joined = table.rearranged
    if table.times is None or np.isnan(table.times).all():
        if options.resample or joined:
            raise InputError(f"{table.label} has no times to resample by. Call its time column 'time'.")
        return table
    table = _in_order(table)
    times = np.asarray(table.times)
    known = np.flatnonzero(~np.isnan(times))
    even, sparse = find_step(times[known])[1], _sparse(table.values) & (not joined)
    if even and not (joined or options.resample or np.delete(sparse, list(outputs)).any()):
        return table
    times, values, step = times[known], table.values[known], duration(options.resample) or step
    values[np.isnan(values) & (sparse | (sparse.any() and not even))] = np.inf
    marks = find_marks(values)  # once blended with its neighbours, a mark such as −9999 would pass for data
    text = [j for j, name in enumerate(table.names) if name in table.levels]
    marks[:, text] = False
    table = replace(table, notes=(*table.notes, *describe_marks(values, marks, table.names)))
    values[marks] = np.nan
    grid, values, step = resample(times, values, inputs, outputs, text, step, duration(options.max_gap))
    if not len(grid):
        raise InputError(
            f"{table.label} has no values at a step of {step:g} s. See --resample and --max-gap."
        )
    gaps = round((grid[-1] - grid[0]) / step) + 1 - np.isfinite(values).all(axis=1).sum()
    ending = f"; {gaps:,} steps have a gap. See --resample and --max-gap." if gaps else ". See --resample."
    nearest = known[pd.Index(times).get_indexer(grid, "nearest")]
    table = table.part(nearest, f"Resampled {table.label} to a step of {step:g} s{ending}")
    return replace(table, times=grid, values=values, rearranged=True)


def _sparse(values: np.ndarray) -> np.ndarray:
    """The columns whose values stand alone among blanks, so that a blank means "nothing new"."""
    blank = np.isnan(values)
    if 2 * np.count_nonzero(blank) < len(blank):
        return np.zeros(blank.shape[1], bool)
    alone, count = (~blank[:-1] & blank[1:]).sum(axis=0), (~blank).sum(axis=0)
    return (alone > 4) & (alone > count / 2) & (count < 0.6 * len(blank))


def _in_order(table: Table) -> Table:
    """Oldest first. Of rows at one time, as a simulator writes before and after an event, the last counts."""
    times = pd.Series(table.times).dropna()
    steps = np.diff(times)
    instant = 1e-3 * np.quantile(abs(steps), 0.9, method="lower") if len(steps) > 20 else 0
    if (steps > instant).all():
        return table
    times = times.mask(times.diff().abs() <= instant).ffill()
    files = table.files[times.index]
    steps = times.groupby(files).diff()
    direction = np.where(np.sign(steps).groupby(files).transform("sum") < 0, -1, 1)
    wrong = direction * steps < 0
    times = times.iloc[np.lexsort((direction * times.index, files, times))]
    values = pd.DataFrame(table.values[times.index], times)
    logged = values.replace(np.inf, np.nan).groupby(level=0)
    merged = logged.last().mask(np.isinf(values).groupby(level=0).all(), np.inf)
    clashes = (logged.max() > logged.min()).sum()
    # Sorting is safe only where it gives one evenly spaced log.
    if wrong.any() and (clashes.any() or not table.dated or not find_step(merged.index.to_numpy())[1]):
        raise InputError(
            f"{table.place(wrong.idxmax())} is {abs(steps[wrong].iloc[0]):g} s out of order with the row "
            "before. Sort the rows by time, or give separate runs. If the clocks changed, give --time-zone."
        )
    # At a simulator's event some columns jump. Where many rows disagree otherwise, they are of several runs.
    if (clashes.max() if table.dated or len(table.origins) > 1 else clashes.min()) > max(2, len(merged) / 5):
        raise InputError(
            f"{table.place(times.duplicated().idxmax())} repeats an earlier time with other values, as many "
            "rows do. Give each run or site as a separate log, or export the times with more digits."
        )
    count = 0 if table.rearranged else len(times) - len(merged)
    note = f"Merged {count:,} rows of {table.label} with a later one of the same time." if count else ""
    table = table.part(times.drop_duplicates(keep="last").index.to_numpy(), note)
    return replace(
        table, times=merged.index.to_numpy(copy=True), values=merged.to_numpy(copy=True), rearranged=True
    )
