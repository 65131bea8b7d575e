"""Whether a table writes 1.5 or 1,5, which also decides what 1,234 means."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from cvxnn._core.errors import InputError
from cvxnn.tables.cells import StoredNumber, parse_number
from cvxnn.tables.layout import Layout


def has_marks(cells: Iterable[str]) -> bool:
    """Whether any cell could depend on the decimal mark."""
    joined = "".join([cell for cell in cells if type(cell) is not StoredNumber])
    return any(mark in joined for mark in ".,．，")


def find_mark(layout: Layout, used: Sequence[int]) -> str:
    """The mark of the first cells that can be read in one way only. Used columns count before others."""
    votes: Counter[str] = Counter()
    other_votes: Counter[str] = Counter()
    doubt = None
    rows = layout.rows()
    wanted = set(used)
    while not votes and (chunk := list(islice(rows, 20))):
        for line, cells in chunk:
            for i, cell in enumerate(cells):
                if type(cell) is StoredNumber or cell.isdigit() or (other_votes and i not in wanted):
                    continue
                point, comma = parse_number(cell, "."), parse_number(cell, ",")
                if math.isfinite(point) != math.isfinite(comma):
                    (votes if i in wanted else other_votes)["." if math.isfinite(point) else ","] += 1
                elif math.isfinite(point) and point != comma and i in wanted and doubt is None:
                    # Programs that part cells by commas or spaces do not group thousands by points.
                    usual = "." in cell and (layout.source.separator == "," or layout.source.spaced)
                    doubt = None if usual else (line, i, cell.strip(), point, comma)
    if votes:
        return votes.most_common(1)[0][0]
    if doubt is None:
        return "."
    if other_votes:
        return other_votes.most_common(1)[0][0]
    line, i, cell, point, comma = doubt
    raise InputError(
        f"{layout.source.place(line)}, column {layout.names[i]!r}: {cell!r} could mean {point:g} or "
        f"{comma:g}. Give --decimal . for the first or --decimal , for the second."
    )
