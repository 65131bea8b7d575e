"""From a file and the names of columns to a `Table`."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, find_name, fold_name, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn.tables.body import Body
from cvxnn.tables.cells import filled, is_number, is_text, parse_column
from cvxnn.tables.decimal_mark import find_mark, has_marks
from cvxnn.tables.header import numeric_columns
from cvxnn.tables.layout import Layout, find_layout
from cvxnn.tables.options import TableOptions
from cvxnn.tables.table import Origin, Table, file_stamp
from cvxnn.tables.times import is_compact_dates, numbers_as_seconds, parse_times
from cvxnn.tables.trim import trim


def read_table(
    path: FilePath,
    columns: Sequence[str] | None = None,
    *,
    optional: Sequence[str] = (),
    time: str | Sequence[str] | None = None,
    gaps: bool = False,
    options: TableOptions | None = None,
) -> Table:
    """Read `columns`, then those of `optional` that the file has; with None, every numeric column.

    `time` names a column of seconds or dates, or a date column and a clock column. Rows with a gap in any
    of these are dropped, or with `gaps` kept with NaN there. At least one row is returned.
    """
    path, options = os.fspath(path), options or TableOptions()
    columns = [columns] if isinstance(columns, str) else columns
    clock_names = [time] if isinstance(time, str) else list(time or ())
    try:
        layout = find_layout(path, [*(columns or ()), *optional, *clock_names], options)
        stamp = file_stamp(path)
        clock = [_position(name, layout) for name in clock_names]
        if columns is None:
            used = [i for i in _maybe_numeric(layout) if i not in clock]
        else:
            known = set(map(fold_name, layout.names))
            present = [name for name in optional if fold_name(name) in known]
            used = [_position(name, layout) for name in [*columns, *present]]
        if not used and not clock:
            raise _no_columns(layout, optional)
        body = Body(layout, used, clock, options.decimal)
        trim(body, options)
        values = body.values
        if columns is None:
            values, used = _numeric_part(body)
        _check_numbers(values, used, body)
        times, dated = _times(body, options) if clock else (None, False)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file's permissions.") from error
    blank = np.isnan(values) if times is None else np.column_stack([np.isnan(values), np.isnan(times)])
    kept = np.ones(len(values), bool) if gaps else np.asarray(~blank.any(axis=1))
    gappy = [layout.names[i] for j, i in enumerate(used + clock[:1]) if blank[:, j].any()]
    if not kept.any():
        raise InputError(
            f"Every row of {layout.source.label} has a gap in {list_names(gappy)}. "
            "Fill the gaps, or use other columns."
        )
    others = [] if columns is not None else sorted(set(range(body.width)) - {*used, *clock})
    left_out = [layout.names[i] for i in others if _has_content(layout, i)]
    return Table(
        names=tuple(layout.names[i] for i in used),
        values=values if kept.all() else values[kept],
        times=None if times is None else times[kept],
        dated=dated,
        clock=tuple(clock),
        lines=body.lines[kept],
        kept=kept,
        header=tuple(layout.names),
        left_out=tuple(left_out),
        notes=_notes(body, kept, gappy, left_out),
        origin=Origin(path, stamp, layout, body.lines, body.widest, body.mark or _sample_mark(layout)),
    )


def _position(name: str, layout: Layout) -> int:
    try:
        return find_name(name, layout.names)
    except InputError as error:
        hint = ""
        if layout.header is None:
            hint = " No header was found, so columns go by their positions."
        elif not (layout.source.encoding or "utf").lower().startswith(("utf", "ascii")):
            hint = f" The text was read as {layout.source.encoding}; if names look wrong, give --encoding."
        raise InputError(f"{layout.source.label}: {error}{hint}") from None


def _cells(layout: Layout, column: int) -> list[str]:
    return [cells[column] for cells in layout.sample if column < len(cells)]


def _has_content(layout: Layout, column: int) -> bool:
    return bool((layout.header and layout.header[column]) or filled(_cells(layout, column)))


def _maybe_numeric(layout: Layout) -> list[int]:
    numeric = set(numeric_columns(layout.sample, len(layout.names)))
    return [i for i in range(len(layout.names)) if i in numeric or not any(map(is_text, _cells(layout, i)))]


def _no_columns(layout: Layout, optional: Sequence[str]) -> InputError:
    wanted = f"none of the columns {list_names(optional)}" if optional else "no column of numbers"
    return InputError(
        f"{layout.source.label} has {wanted}. Its columns are {list_names(layout.names)}; "
        "if they are cut wrongly, give --separator."
    )


def _sample_mark(layout: Layout) -> str:
    """The decimal mark for results, where the used columns did not show it."""
    marked = [cell for cells in layout.sample for cell in cells if is_number(cell) and has_marks([cell])]
    return "," if marked and layout.source.separator == ";" and all("," in cell for cell in marked) else "."


def _numeric_part(body: Body) -> tuple[Array, list[int]]:
    """The columns in which at least half the rows have numbers, but for the row numbers of pandas and R."""
    numeric = 2 * np.isfinite(body.values).sum(axis=0) >= len(body.values)
    if body.layout.header and not body.layout.header[0] and body.used[:1] == [0]:
        first = body.values[:, 0]
        numeric[0] &= not (np.array_equal(first, first.round()) and len(np.unique(first)) == len(first))
    if not numeric.any():
        raise _no_columns(body.layout, ())
    used = [i for i, stays in zip(body.used, numeric, strict=True) if stays]
    return body.values if numeric.all() else body.values[:, numeric], used


def _check_numbers(values: Array, used: Sequence[int], body: Body) -> None:
    bad = np.isinf(values)
    if not bad.any():
        return
    row, j = divmod(int(bad.argmax()), len(used))
    layout, line = body.layout, int(body.lines[row])
    cell = next(cells for number, cells in layout.rows() if number == line)[used[j]].strip()
    cause = "is not a number. Correct it, or leave the cell empty to drop the row."
    if is_number(cell):
        mark = body.mark or "."
        cause = (
            f"does not go with the table's decimal mark {mark!r}. Use one mark, and name it with --decimal."
        )
    elif cell.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        cause = "is not finite. Give a number, or leave the cell empty to drop the row."
    raise InputError(f"{layout.source.place(line)}, column {layout.names[used[j]]!r}: {cell[:60]!r} {cause}")


def _times(body: Body, options: TableOptions) -> tuple[Array, bool]:
    layout, cells = body.layout, body.clock_cells
    name = layout.names[body.clock[0]]
    if len(body.clock) == 1 and body.clock[0] in body.numeric and not is_compact_dates(cells):
        stored = layout.source.separator is None and not has_marks(_cells(layout, body.clock[0]))
        if body.mark is None and not stored and has_marks(cells):
            body.mark = find_mark(layout, body.clock)
        seconds = parse_column(cells, "." if stored else body.mark or ".")
        _check_numbers(seconds[:, None], body.clock, body)
        return numbers_as_seconds(
            seconds, options.time_unit, f"{layout.source.label}, column {name!r}"
        ), False
    return parse_times(
        cells, options.day_first, lambda row: f"{layout.source.place(body.lines[row])}, column {name!r}"
    )


def _notes(body: Body, kept: NDArray[np.bool_], gappy: list[str], left_out: list[str]) -> tuple[str, ...]:
    label, notes = body.layout.source.label, []
    if body.layout.header is None:
        notes.append(f"{label} has no header, so its columns are called 1, 2, ... by position.")
    if skipped := sorted(body.layout.skipped + body.skipped):
        shown = [f"{line} ({' '.join(filled(cells))[:30]!r})" for line, cells in skipped[:4]]
        notes.append(f"Skipped as not data in {label}: {_lines(shown, len(skipped))}.")
    if left_out:
        notes.append(f"Left out, as text, mostly empty or row numbers: {list_names(left_out)}.")
    if len(dropped := body.lines[~kept]):
        notes.append(
            f"Dropped {len(dropped):,} of {len(kept):,} rows for gaps in {list_names(gappy)}: "
            f"{_lines(list(map(str, dropped[:4])), len(dropped))}."
        )
    return tuple(notes)


def _lines(shown: list[str], count: int) -> str:
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return f"line{'s' * (count > 1)} {', '.join(shown)}{more}"
