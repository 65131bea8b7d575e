"""The first and last rows of a table, which can be judged only once all the others are known."""

import numpy as np

from cvxnn._core.errors import InputError
from cvxnn.tables.body import Body
from cvxnn.tables.cells import filled
from cvxnn.tables.options import TableOptions
from cvxnn.tables.totals import ends_in_sum, summary_rows


def trim(body: Body, options: TableOptions) -> None:
    """Take out footers and totals, and stop at a first or last row that may not be data."""
    source, lines = body.layout.source, body.lines
    end = len(lines)
    while end and int(lines[end - 1]) in body.wordy:
        end -= 1
    end = end or len(lines)
    for line in lines[:end][np.isin(lines[:end], list(body.wordy))].tolist():
        body.check_width(line, body.wordy[line])
    labels = {int(np.searchsorted(lines, line)): label for line, label in body.labels.items()}
    extra = summary_rows(body.values[:end], {row: label for row, label in labels.items() if row < end})
    body.skipped += [(int(lines[row]), [labels[row]]) for row in extra]
    body.skipped += [(line, body.wordy[line]) for line in lines[end:].tolist()]
    if extra := [*extra, *range(end, len(lines))]:
        body.values, body.lines = np.delete(body.values, extra, axis=0), np.delete(lines, extra)
        body.clock_cells = np.delete(np.array(body.clock_cells, object), extra).tolist() if body.clock else []
    values, lines = body.values, body.lines
    if not len(lines):
        raise InputError(f"{source.label} has no rows of data. Give a table with numbers below its header.")
    if options.skip_footer is None and not any(body.clock_cells[-1:]) and ends_in_sum(values):
        raise InputError(
            f"{source.place(lines[-1])} is the sum of the rows above it. "
            "Give --skip-footer 1 if it is a total, or --skip-footer 0 if it is data."
        )
    if options.skip_rows is None and body.layout.header is None and body.width == 2:
        first = next(cells for _, cells in body.layout.rows() if filled(cells))
        if filled(first) == [str(len(lines) - 1), "2"]:
            raise InputError(
                f"{source.place(lines[0])} ({' '.join(first)}) is the count of rows and columns below it. "
                f"Give --skip-rows {lines[0]} to leave it out, or --skip-rows 0 if it is data."
            )
