"""Time columns for a table that follows on from the user's own."""

from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeAlias

from cvxnn._core.arrays import Array
from cvxnn.tables.table import Table

Stamps: TypeAlias = list[tuple[str, list[Any]]]


def own_stamps(table: Table, count: int) -> Stamps:
    """The time columns of the first rows of a table with no row dropped, as the user wrote them."""
    if table.times is not None and (table.rearranged or len(table.origins) > 1):
        return later_stamps(table, table.times[:count], 6)
    rows = list(islice(table.origins[0].rows(typed=True), count))
    whole = [[int(c) if isinstance(c, float) and c.is_integer() else c for c in row] for row in rows]
    return [(table.header[i], [row[i] for row in whole]) for i in table.clock]


def later_stamps(table: Table, seconds: Array, digits: int) -> Stamps:
    """A column for other `seconds` on the table's clock, rounded: dates if it has dates, or else numbers."""
    rounded = [round(value, digits) if digits else round(value) for value in seconds.tolist()]
    if not table.dated:
        return [("time (s)", rounded)]
    dates = [datetime(1970, 1, 1) + timedelta(seconds=value) for value in rounded]
    if table.yearless:
        return [("time", [f"{date:%m/%d %H:%M:%S}" for date in dates])]
    return [("time", [f"{date} {table.zone}" for date in dates] if table.zone else dates)]
