"""The wanted columns of one file, and its times."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvxnn._core.arrays import list_names
from cvxnn._core.errors import InputError
from cvxnn.tables.body import Body
from cvxnn.tables.cells import filled, is_text
from cvxnn.tables.clock import PLAIN_TIME, find_clock, run_on
from cvxnn.tables.layout import TableLayout, find_layout
from cvxnn.tables.long import QUALITY, long_columns, pick_tags, pivot
from cvxnn.tables.options import TableOptions
from cvxnn.tables.table import Origin, Table, file_stamp, list_lines
from cvxnn.tables.text import TextColumns, encode, holds_text
from cvxnn.tables.times import COMPACT, Times, count_seconds, parse_times

Names = Sequence[str] | None


def read_file(
    path: str, columns: Names, optional: Sequence[str], time: Names, options: TableOptions, text: TextColumns
) -> Table:
    """Every data row, with its gaps. With `time=None` the clock is looked for, as it is for a long table."""
    wanted = [*(columns or ()), *optional]
    layout = find_layout(path, [*wanted, *(time or ()), *(options.long or ())], options)
    stamp, clock = file_stamp(path), [layout.find(name)[0] for name in time or ()]
    long = [layout.find(name)[0] for name in options.long or ()]
    if (long or not any(map(layout.has, wanted))) and (found := clock or find_clock(layout, long)):
        long = long or long_columns(layout, wanted, found)
        clock = found if long or time is None else clock
    elif long:
        raise InputError(f"{layout.source.label}: a long table needs a column of times. Call it 'time'.")
    if long:
        used = [(long[1], "")]
    elif columns is None:
        maybe = [
            i for i, own in enumerate(layout.sample) if i in layout.numeric or not any(map(is_text, own))
        ]
        used = [(i, layout.names[i]) for i in maybe if i not in clock]
    else:
        used = [layout.find(name) for name in [*columns, *filter(layout.has, optional)]]
    places, names, left_out = [i for i, _ in used], [name for _, name in used], []
    clock = find_clock(layout, places) if time is None and not clock else clock
    if not used and (columns is None or optional or not clock):
        raise _no_columns(layout, optional)

    counter = clock if _is_counter(layout, clock) else []
    quality = [i for i, name in enumerate(layout.names) if long and re.search(QUALITY, name)]
    texts = [*(() if counter else clock), *long[:1], *quality]
    body, worded = _read_body(layout, places, counter, texts, options, TextColumns() if long else text)
    values, bad = body.values[:, : len(body.used) - len(counter)], np.isinf(body.values)
    tags: np.ndarray | int = 0
    if long:
        for i in quality:
            poor = body.cells[i].str.match(" *bad", case=False).to_numpy()
            values[poor], bad[poor, 0] = np.nan, False
        tags, names = pick_tags(body, long[0], columns, optional)
        bad[tags < 0] = False
    elif columns is None:
        numeric = _numeric(layout, values, places[0])
        bad[:, np.flatnonzero(~numeric)] = False
        values, names = values if numeric.all() else values[:, numeric], np.array(names)[numeric].tolist()
        others = sorted(set(range(body.width)) - {*np.array(places)[numeric], *clock})
        left_out = [layout.names[i] for i in others if layout.sample[i] or layout.headings[i]]
    body.check_numbers(bad)
    levels = {}
    for j in (j for j, i in enumerate(places) if i in worded):
        codes, levels[names[j]] = encode(body.cells[places[j]], options.gap_words or ())
        values = np.insert(values, j, codes, axis=1)
    times = run_on(_times(body, clock), tags, options.time_zone) if clock else Times(np.empty(0))
    own = layout.header or layout.names
    table = Table(
        names=tuple(names),
        values=values,
        times=times.seconds.copy() if clock else None,
        dated=times.dated,
        clock=tuple(clock),
        lines=body.lines.copy(),
        kept=np.ones(len(values), bool),
        header=tuple(layout.names),
        left_out=tuple(left_out),
        notes=_notes(body, wanted, left_out, [] if time else clock, times),
        origins=(Origin(layout, stamp, body.lines, own + [""] * (body.widest - body.width), body.mark),),
        files=np.zeros(len(values), np.int32),
        zone=times.zone,
        yearless=times.dated and times.period > 0,
        repeated=times.repeated,
        levels=levels,
    )
    return pivot(table, tags) if isinstance(tags, np.ndarray) else table


def _read_body(
    layout: TableLayout,
    places: list[int],
    counter: list[int],
    texts: list[int],
    options: TableOptions,
    text: TextColumns,
) -> tuple[Body, set[int]]:
    """The rows, and which of the `places` are text. The first rows suggest that, and all of them decide."""

    def read(worded: set[int]) -> Body:
        numbers = [i for i in places if i not in worded]
        return Body(layout, numbers + counter, list(dict.fromkeys([*texts, *sorted(worded)])), options)

    surely, maybe = (
        {layout.find(name)[0] for name in names if layout.has(name)} & {*places} for names in text
    )
    gap_words = options.gap_words or ()
    tried = surely | {i for i in maybe if holds_text(layout.sample[i], gap_words)}
    body = read(tried)
    if late := maybe & {i for i, column in zip(body.used, body.values.T, strict=True) if np.inf in column}:
        body = read(tried := tried | late)
    worded = surely | {i for i in tried - surely if holds_text(body.cells[i], gap_words)}
    return body if worded == tried else read(worded), worded


def _no_columns(layout: TableLayout, optional: Sequence[str]) -> InputError:
    wanted = f"none of the columns {list_names(optional)}" if optional else "no column of numbers"
    remedy = f"Its columns are {list_names(layout.names)}; if they are cut wrongly, give --separator."
    return InputError(f"{layout.source.label} has {wanted}. {remedy}")


def _numeric(layout: TableLayout, values: np.ndarray, first: int) -> np.ndarray:
    """The columns in which at least half the rows have numbers, but for the row numbers of pandas and R."""
    numeric = 2 * np.isfinite(values).sum(axis=0) >= len(values)
    if layout.header and not layout.header[0] and first == 0:
        numeric[0] &= not ((values[:, 0] == values[:, 0].round()).all() and pd.Index(values[:, 0]).is_unique)
    if not numeric.any():
        raise _no_columns(layout, ())
    return numeric


def _is_counter(layout: TableLayout, clock: list[int]) -> bool:
    """Whether the clock is one column of numbers, and those are not dates such as 20240131."""
    if len(clock) != 1 or clock[0] not in layout.numeric:
        return False
    return not all(re.match(COMPACT + r"([0-2]\d([0-5]\d){0,2})?$", cell) for cell in layout.sample[clock[0]])


def _times(body: Body, clock: list[int]) -> Times:
    source, name = body.layout.source, " ".join(body.layout.headings[clock[0]])
    column = f"column {body.layout.names[clock[0]]!r}"
    if clock[0] not in body.cells:
        return count_seconds(body.values[:, -1], body.options.time_unit, f"{source.label}, {column}", name)
    cells = body.cells[clock[0]]
    for i in clock[1:]:  # a workbook's dates come with a midnight of their own
        days = cells.astype("str").str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)
        cells = days + " " + body.cells[i].astype("str").fillna("")
    return parse_times(cells, body.options, lambda row: f"{source.place(body.lines[row])}, {column}", name)


def _notes(
    body: Body, wanted: list[str], left_out: list[str], found: list[int], times: Times
) -> tuple[str, ...]:
    layout, label = body.layout, body.layout.source.label
    skipped = [f"{line} ({' '.join(filled(cells))[:30]!r})" for line, cells in sorted(body.skipped.items())]
    named = all(re.fullmatch(PLAIN_TIME, layout.names[i]) for i in found)
    clock = " and ".join(repr(layout.names[i]) if layout.headings[i] else f"column {i + 1}" for i in found)
    notes = [
        (not layout.header, f"{label} has no header, so its columns are called 1, 2, ... by position."),
        (skipped, f"Skipped as not data in {label}: {list_lines(skipped)}."),
        (left_out, f"Left out, as text, mostly empty or row numbers: {list_names(left_out)}."),
        (not named, f"The times are taken from {clock}. See --time."),
        (times.repeated, f"The hour that {label} repeats when summer time ends is taken as two hours."),
        (doubt := layout.encoding_doubt(wanted), doubt),
    ]
    return tuple(note for applies, note in notes if applies)
