"""Rows that sum up other rows, where only arithmetic tells them from data."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.tables.sources import TableSource

_TOTAL = r"(?:grand |sub-? ?)?totals?|sum|summe|gesamt|somme|totale|totaal|suma|итого|[合总總小][计計]"
_STATISTICS = {
    "sum": _TOTAL,
    "mean": "average|avg|mean|mittelwert|moyenne|平均值?",
    "median": "median",
    "min": "min|minimum",
    "max": "max|maximum",
    "std": r"std|stdev|std\.? dev",
    "count": "count|rows",
}
SUMMARY = rf" *(?:\w+ )?(?:{'|'.join(_STATISTICS.values())})s?(?:\W|$)"


def summary_rows(
    values: Array, lines: np.ndarray, labels: Mapping[int, str], source: TableSource, skip_footer: int | None
) -> list[int]:
    """Of the lines with a label such as "Total" or "max" in a column of text, those that are not data.

    The last rows are summaries if they say "Total" as no row above does, or equal the statistic that they
    name. An earlier row is one if it says "Total" and is the sum of the rows since the previous label.
    """
    rows = {int(np.searchsorted(lines, line)): label for line, label in labels.items()}
    end, start, found, seen = len(values), 0, [], set()
    while end - 1 in rows and skip_footer != 0:
        end -= 1
    for row in sorted(row for row in rows if row < end):
        if re.search(_TOTAL, rows[row], re.I) and _equals(values[row], values[start:row], rows[row]):
            found.append(row)
        else:
            seen.add(rows[row])
        start = row + 1
    last = [row for row in range(end, len(values)) if end and rows[row] not in seen]
    above = np.delete(values[:end], found, axis=0) if last else values
    total = any(re.match(rf"\s*(?:{_TOTAL})(?: *[:(].*|[ .]*)$", rows[row], re.I) for row in last)
    equal = {statistic for row in last if (statistic := _equals(values[row], above, rows[row]))}
    # A plant's own mode "max" can well give the largest values.
    doubt = "/".join(sorted(equal)) if equal <= {"min", "max"} and not total else ""
    if skip_footer is None and (doubt or (not last and _ends_in_sum(values))):
        raise InputError(
            f"{source.place(lines[-1])} is the {doubt or 'sum'} of the rows above it. "
            f"Give --skip-footer {len(last) or 1} if it is a summary, or --skip-footer 0 if it is data."
        )
    return lines[found + (last if total or (equal and not doubt) else [])].tolist()


def _equals(row: Array, above: Array, label: str) -> str:
    """The statistic that the label names, if the row equals it."""
    name = next(name for name, words in _STATISTICS.items() if re.search(rf"(?i)\b({words})s?\b", label))
    shown = np.isfinite(row)
    frame = pd.DataFrame(above[:, shown]).replace([np.inf, -np.inf], np.nan)
    options = [frame.agg(name), *([frame.std(ddof=0)] if name == "std" else [])]
    equal = any(np.allclose(row[shown], option, rtol=5e-3, atol=0) for option in options)
    return name if equal and shown.any() and len(above) > 1 else ""


def _ends_in_sum(values: Array) -> bool:
    """Whether the last row adds up the others in every column, too exactly for chance."""
    terms, largest = 0, False
    for column in np.flatnonzero(np.isfinite(values[-1])):
        last, above = values[-1, column], values[:-1, column][np.isfinite(values[:-1, column])]
        with np.errstate(over="ignore"):
            if not np.isclose(last, above.sum(), rtol=1e-4, atol=0):
                return False
        terms, largest = (
            terms + int(np.count_nonzero(above)),
            largest or abs(last) > abs(above).max(initial=0),
        )
    return bool(largest and len(values) > 3 and terms >= 5)
