"""Long tables, which have a row for each reading: its tag, its time and its value."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cvxnn._core.arrays import find_name, fold_name, list_names
from cvxnn._core.errors import InputError
from cvxnn.tables.body import Body
from cvxnn.tables.layout import TableLayout
from cvxnn.tables.options import MAX_NUMBERS, check_limit
from cvxnn.tables.table import Table

_TAG = r"_?(tag|entity|variable|point|sensor|signal|channel|field|metric|item|parameter)[ _]?(name|id|path)?"
_VALUE = r"_?(value|val|state|reading|wert|messwert)( ?[(\[].*)?"
QUALITY = "(?i)quality|status"


def long_columns(layout: TableLayout, wanted: Sequence[str], clock: list[int]) -> list[int]:
    """The tag column and the value column of a table that has none of the `wanted` columns, if it is long."""
    free = [i for i in range(len(layout.names)) if i not in clock]
    names, keys = list(map(fold_name, layout.names)), set(map(fold_name, wanted))
    numeric = [i for i in free if i in layout.numeric]
    tags = [i for i in free if keys.intersection(map(fold_name, layout.sample[i]))]
    tags += [i for i in free if re.fullmatch(_TAG, names[i])]
    values = sorted((i for i in free if re.fullmatch(_VALUE, names[i])), key=lambda i: i not in numeric)[:1]
    if wanted:  # their tags may come only far down, so columns of any name will do
        values = values or [i for i in numeric if i not in tags]
        tags += [i for i in free if i not in numeric and i not in values]
    elif any(i not in tags + values and not re.search(QUALITY, names[i]) for i in numeric):
        return []
    return [tags[0], values[0]] if tags and len(values) == 1 and tags[0] != values[0] else []


def pick_tags(
    body: Body, tag: int, columns: Sequence[str] | None, optional: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """For each row, which of the wanted tags it has, or -1; and the names of those."""
    cells, label = body.cells[tag].str.strip(), body.layout.source.label
    counts = cells.value_counts(sort=False)
    # A rare spelling, such as HEAT among heat, is the same tag. T and t may well be two.
    usual = counts.groupby(fold_name).transform("idxmax")
    cells = cells.replace(usual[2 * counts < counts.groupby(fold_name).transform("max")].to_dict())
    known = list(cells.dropna().unique())
    if columns is None:
        share = pd.Series(np.isfinite(body.values[:, 0]), cells.index).groupby(cells).mean()
        names = [name for name in known if share[name] >= 0.5]
    else:
        present = [name for name in optional if fold_name(name) in map(fold_name, known)]
        try:
            names = [known[find_name(name, known, "column or tag")] for name in [*columns, *present]]
        except InputError as error:
            raise InputError(f"{label}: {error} Its columns are {list_names(body.layout.names)}.") from None
    if not names:
        raise InputError(f"{label} has no numbers for the wanted tags. It has {list_names(known)}.")
    return pd.Index(list(dict.fromkeys(names))).get_indexer(cells), names


def pivot(table: Table, codes: np.ndarray) -> Table:
    """A row for each time and a column for each tag, which is infinite where nothing was logged."""
    rows = pd.DataFrame({"time": table.times, "tag": codes, "value": table.values[:, 0], "line": table.lines})
    rows = rows[codes >= 0].dropna(subset="time").drop_duplicates(["time", "tag", "value"], keep="last")
    if (again := rows.duplicated(["time", "tag"], keep="last")).sum() > max(2, 0.2 * len(rows)):
        raise InputError(
            f"{table.place(again.idxmax())}: this tag has several values at one time, as in many other rows. "
            "Give each sensor a tag of its own, or name the right columns with --long TAG VALUE."
        )
    lines, unique = rows.groupby("time").line.min(), list(dict.fromkeys(table.names))
    check_limit(table.label, len(lines) * len(unique), MAX_NUMBERS, "tags × times")
    wide = rows[~again].set_index(["time", "tag"]).value.unstack(fill_value=np.inf)
    values = wide.reindex(columns=list(map(unique.index, table.names))).to_numpy()
    table = table.part(slice(len(lines)), f"{table.label} is read as a long table, a column for each tag.")
    return replace(table, values=values, times=lines.index.values, lines=lines.values, rearranged=True)
