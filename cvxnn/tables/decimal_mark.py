"""Whether a table writes 1.5 or 1,5, which also decides what 1,234 means."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from cvxnn._core.errors import InputError
from cvxnn.tables.cells import parse_number
from cvxnn.tables.layout import TableLayout


def find_mark(layout: TableLayout, used: Sequence[int]) -> str:
    """The mark of the first cells that can be read in one way only. Used columns count before others."""
    source, wanted, doubt = layout.source, set(used), None
    votes: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for cells in _marked_cells(layout, used):
        for line, i, cell in cells:
            point, comma = parse_number(cell, "."), parse_number(cell, ",")
            if math.isfinite(point) != math.isfinite(comma):
                votes[i in wanted]["." if math.isfinite(point) else ","] += 1
            elif math.isfinite(point) and point != comma and i in wanted:
                # Programs that part cells by commas or spaces do not group thousands by points.
                usual = "." in cell and (source.separator == "," or source.spaced)
                doubt = doubt or (None if usual else (line, i, cell.strip(), point, comma))
        if votes[True]:
            break
    if counted := votes[True] or (votes[False] if doubt or source.separator == ";" else None):
        return counted.most_common(1)[0][0]
    if doubt is None:
        return "."
    line, i, cell, point, comma = doubt
    raise InputError(
        f"{source.place(line)}, column {layout.names[i]!r}: {cell!r} could mean {point:g} or {comma:g}. "
        "Give --decimal . for the first or --decimal , for the second."
    )


def _marked_cells(layout: TableLayout, used: Sequence[int]) -> Iterator[list[tuple[int, int, str]]]:
    """Lines, columns and cells: the text of the first rows, then what is no whole number in each chunk."""
    head = islice(layout.rows(), 20)
    yield [(n, i, c[:99]) for n, cells in head for i, c in enumerate(cells) if isinstance(c, str)]
    for frame in layout.source.frames(layout.first_line, len(layout.names), "\x01", ()):
        texts = frame[sorted(set(used))].select_dtypes(["str", "object"])
        yield [(n, i, c) for i in texts for n, c in texts[i].drop_duplicates().items() if isinstance(c, str)]
