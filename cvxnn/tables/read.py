"""From files and the names of columns to a `Table`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import list_names
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn.tables.files import read_files
from cvxnn.tables.options import TableOptions
from cvxnn.tables.steps import in_step
from cvxnn.tables.table import Table, list_lines
from cvxnn.tables.text import TextColumns


def read_table(
    path: FilePath | Sequence[FilePath],
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    gaps: bool = False,
    text: Sequence[str] = (),
    maybe_text: Sequence[str] = (),
    options: TableOptions | None = None,
) -> Table:
    """Read `columns`, then those of `optional` that the file has; with None, every numeric column.

    `path` is a file, a pattern such as "2024-*.csv", or a list of them. `time` names a column of seconds or
    dates, or a date column and a clock column. Rows with a gap in any of these are dropped, or with `gaps`
    kept with NaN there. At least one row is returned. Rows stay in the file's order, unless the table is
    long or is to be resampled: then it is read as by `read_log`.

    The columns named in `text` are read as text, and so are those in `maybe_text` that hold mostly words.
    `Table.by_name` gives their cells.
    """
    options = options or TableOptions()
    clock = _listed(time) or (None if options.resample else [])
    table = read_files(path, _listed(columns), optional, clock, options, TextColumns(text, maybe_text))
    if table.rearranged or options.resample:
        table = in_step(table, (), (), None, options)
    blank = np.isnan(table.values)
    blank = blank if table.times is None else np.column_stack([blank, np.isnan(table.times)])
    if gaps or not blank.any():
        return table
    kept = np.asarray(~blank.any(axis=1))
    names = [*table.names, *(table.header[i] for i in table.clock[:1])]
    gappy = list_names([name for name, gap in zip(names, blank.T, strict=True) if gap.any()])
    if not kept.any():
        raise InputError(f"Every row of {table.label} has a gap in {gappy}. Fill them, or use other columns.")
    lines = table.lines[~kept].tolist()
    note = f"Dropped {len(lines):,} of {len(kept):,} rows for gaps in {gappy}: {list_lines(lines)}."
    return replace(table.part(kept, note), kept=kept)


def read_log(
    path: FilePath | Sequence[FilePath],
    columns: Sequence[str] | None = None,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    step: float | None = None,
    options: TableOptions | None = None,
) -> Table:
    """Read a table over time: oldest row first, one row for each step, and NaN for gaps.

    Its columns are `columns`, then any others of `inputs` and `outputs`. The clock is found unless `time`
    names it; with `time=()` none is used. Uneven rows and long tables are resampled, to `step` seconds or to
    their own usual step: inputs are held, outputs are interpolated, and an outage stays a gap.
    """
    options, names = options or TableOptions(), list(_listed(columns) or ())
    names += [name for name in [*inputs, *outputs] if name not in names]
    roles = [[j for j, name in enumerate(names) if name in role] for role in (inputs, outputs)]
    table = read_files(path, names or None, (), _listed(time), options, TextColumns())
    return in_step(table, roles[0], roles[1], step, options)


def _listed(names: str | Sequence[str] | None) -> Sequence[str] | None:
    return [names] if isinstance(names, str) else names
