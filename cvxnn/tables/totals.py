"""Rows that sum up other rows, where only arithmetic tells them from data."""

import re
from collections.abc import Mapping

import numpy as np

from cvxnn._core.arrays import Array

_TOTAL = r"(?:grand |sub-? ?)?totals?|sum|summe|gesamt|somme|totale|totaal|suma|итого|[合总總小][计計]"
_STATISTIC = (
    r"average|avg|mean|median|min|minimum|max|maximum|std|stdev|std\.? dev|count|rows"
    r"|mittelwert|moyenne|平均值?"
)
SUMMARY = re.compile(rf"\n *(?:\w+ )?(?:{_TOTAL}|{_STATISTIC})s?(?!\w)", re.IGNORECASE)
_IS_TOTAL = re.compile(rf"\s*(?:{_TOTAL})(?: *[:(].*|[ .]*)$", re.IGNORECASE)


def summary_rows(values: Array, labels: Mapping[int, str]) -> list[int]:
    """Of the rows that carry a word such as "Total" or "max" in a column of text, those that are not data.

    The last rows are summaries if they say "Total" as no row above does, or equal a statistic of the rows
    above. An earlier row is one if it says "Total" and is the sum of the rows since the previous label.
    """
    end = len(values)
    while end - 1 in labels:
        end -= 1
    found, start, data_labels = [], 0, set()
    for row in sorted(row for row in labels if row < end):
        if re.search(_TOTAL, labels[row], re.IGNORECASE) and _equals_statistic(
            values[row], values[start:row], sums_only=True
        ):
            found.append(row)
        else:
            data_labels.add(labels[row])
        start = row + 1
    last = [row for row in range(end, len(values)) if end and labels[row] not in data_labels]
    above = np.delete(values[:end], found, axis=0) if last else values
    if any(_IS_TOTAL.match(labels[row]) or _equals_statistic(values[row], above) for row in last):
        found += last
    return found


def ends_in_sum(values: Array) -> bool:
    """Whether the last row adds up the others in every column, too exactly for chance."""
    shown = np.flatnonzero(np.isfinite(values[-1]))
    terms, largest = 0, False
    for column in shown:
        last, above = values[-1, column], values[:-1, column]
        above = above[np.isfinite(above)]
        with np.errstate(over="ignore"):
            if not np.isclose(last, above.sum(), rtol=1e-4, atol=0):
                return False
        terms += int(np.count_nonzero(above))
        largest |= abs(last) > np.abs(above).max(initial=0)
    return largest and len(values) > 3 and terms >= 5


def _equals_statistic(row: Array, above: Array, sums_only: bool = False) -> bool:
    shown = np.flatnonzero(np.isfinite(row))
    for column in shown:
        data = above[np.isfinite(above[:, column]), column]
        if len(data) < 2:
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            statistics = [data.sum()]
            if not sums_only:
                statistics += [data.mean(), np.median(data), data.min(), data.max(), len(data)]
                statistics += [data.std(), data.std(ddof=1)]
            if not np.isclose(row[column], statistics, rtol=5e-3, atol=0).any():
                return False
    return len(shown) > 0
