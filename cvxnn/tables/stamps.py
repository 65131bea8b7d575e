"""Time columns for a table that follows on from the user's own."""

from datetime import datetime, timedelta
from typing import Any, TypeAlias

from cvxnn._core.arrays import Array
from cvxnn.tables.table import Table
from cvxnn.tables.times import zone_of
from cvxnn.tables.write import cell_value

Stamps: TypeAlias = list[tuple[str, list[Any]]]


def own_stamps(table: Table, rows: slice) -> Stamps:
    """The named time columns of some rows, as the user wrote them."""
    layout, lines = table.origin.layout, set(table.lines[rows].tolist())
    found = [cells for line, cells in layout.rows() if line in lines]

    def value(cells: list[str], column: int) -> Any:
        cell = cells[column] if column < len(cells) else ""
        typed = cell_value(cell, table.origin.decimal, layout.source.separator is None)
        return int(typed) if isinstance(typed, float) and typed.is_integer() else typed

    return [(table.header[column], [value(cells, column) for cells in found]) for column in table.clock]


def later_stamps(table: Table, seconds: Array, digits: int) -> Stamps:
    """A column for other `seconds` on the table's clock, rounded: dates if it has dates, or else numbers."""
    rounded = [round(value, digits) if digits else round(value) for value in seconds.tolist()]
    if not table.dated:
        return [("time (s)", rounded)]
    zone = zone_of(" ".join(str(column[0]) for _, column in own_stamps(table, slice(-1, None))))
    dates = [datetime(1970, 1, 1) + timedelta(seconds=value) for value in rounded]
    return [("time", [f"{date} {zone}" for date in dates] if zone else dates)]
