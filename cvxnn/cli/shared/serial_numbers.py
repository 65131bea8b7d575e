"""Columns that only number the rows. Among "all numeric columns" they would swamp the measurements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cvxnn.cli.shared.output import remark

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array

_FEWEST_ROWS = 10


def without_serial_numbers(names: Sequence[str], values: Array) -> tuple[list[str], Array]:
    """The other columns, with a remark; or all, if there are no others."""
    from cvxnn._core.arrays import list_names

    serial = [k for k, column in enumerate(values.T) if _counts_rows(column)]
    if not 0 < len(serial) < len(names):
        return list(names), values
    remark(
        f"Left out, as serial numbers: {list_names([names[k] for k in serial])}. --columns chooses others."
    )
    others = [k for k in range(len(names)) if k not in serial]
    return [names[k] for k in others], values[:, others]


def _counts_rows(column: Array) -> bool:
    """Whole numbers that mostly rise by one: down the rows, where they may start again, or once sorted."""
    import numpy as np

    if len(column) < _FEWEST_ROWS or np.any(column != column.round()):
        return False
    ordered = np.diff(np.sort(column))
    return bool(np.mean(np.diff(column) == 1) >= 0.7 or (ordered.all() and np.mean(ordered == 1) >= 0.7))
