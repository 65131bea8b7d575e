"""Which of a table's first rows names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from cvxnn._core.arrays import SWITCHES, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import TIME_LIKE, filled, is_number, is_text, unguard
from cvxnn.tables.options import MAX_COLUMNS, check_limit
from cvxnn.tables.sources import WIDE_SPACES, Row, TableSource

_UNIT = re.compile(
    r"[(\[].*[)\]]|[^\s]*[/%°℃℉²³µμ€$£¥][^\s]*|[-–1]|deg ?[cfk]?|[kmg]?(wh?|j|pa|hz|v|a|g|m|s|l|n|bar|btu)"
    r"|[cfkht]|m[23]|cm|ft|in|lbs?|psi|rpm|ppm|gpm|cfm|rt|mph|sec|min|hrs?|days?|eur|usd|gbp|units?|ts|rn",
    re.IGNORECASE,
)
_NO_NAME = re.compile(r"\s*[-+]?(\d|inf(inity)?\s*$)|[-=:\s]*$", re.IGNORECASE)  # a spoilt number, a rule


class Header(NamedTuple):
    """A row of names, its position among the sampled rows, and how many of the user's names it holds."""

    at: int
    cells: list[str]
    matches: int = 0


class FirstRows:
    """The first non-empty rows of a source, as text."""

    def __init__(self, source: TableSource, first: int) -> None:
        self.source, size = source, 0
        self.rows: list[Row] = []
        self.fault: InputError | None = None  # counts only if this source is the one chosen
        try:
            for line, cells in islice((row for row in source.rows(first, peek=True) if filled(row[1])), 300):
                check_limit(source.label, len(cells), MAX_COLUMNS, "columns")
                self.rows.append((line, [str(cell)[:1000] for cell in cells]))
                if (size := size + len(cells)) > 50_000 and len(self.rows) > 20:
                    break
        except InputError as fault:
            self.fault = fault
        rows = [cells for _, cells in self.rows if any(map(is_number, cells))]
        rows = [cells for cells in rows if not cells[0].startswith("# ")] or rows
        self.body = rows[-max(5, min(40, len(rows) * 2 // 3)) :]  # all or most of these are below the header
        counts = Counter(map(len, self.body or [cells for _, cells in self.rows]))
        self.width = max(counts, key=lambda width: (counts[width], width), default=0)
        self.numeric = numeric_columns(self.body, self.width)
        self.likelihood = self._likelihood()

    def _likelihood(self) -> float:
        """How well the separator suits: the characters a row that become numbers, weighted.

        Commas and spaces also occur inside cells, so other separators count for more. So does one that
        cuts a row of words into as many cells as the rows of numbers have.
        """
        parted = sum(any(cell.endswith((",", ";")) for cell in cells) for cells in self.body)
        if not self.body or (self.source.spaced and 2 * parted > len(self.body)):
            return 0.0
        cells = filled(cell for cells in self.body for cell in cells)
        weight = 1.0 if self.source.spaced else 1.2 if self.source.separator == "," else 2.0
        headed = any(len(row) == self.width and not any(map(is_number, row)) for _, row in self.rows[:30])
        if self.source.separator == WIDE_SPACES and headed:
            weight = 1.0 if any(" " in cell and is_number(cell.split()[0]) for cell in cells) else 1.5
        return sum(map(len, filter(is_number, cells))) / len(self.body) * weight * (10 if headed else 1)

    def readings(self, cells: list[str]) -> list[list[str]]:
        """A row as names: as it is, and without the mark that NumPy and gnuplot put before a header."""
        first = re.sub(r"^\s*(#+|%|//)\s*", "", cells[0])
        both = [cells, cells[1:] if self.source.spaced and not first else [first, *cells[1:]]]
        # Between spaces, names belong to columns only if there are as many of both.
        both = [row for row in both if not self.source.spaced or len(row) == self.width]
        return [[unguard(c.strip()) if self.source.separator else c.strip() for c in row] for row in both]


def numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """Columns that have numbers, and no more text than numbers."""
    columns = enumerate([cells[i] for cells in rows if i < len(cells)] for i in range(width))
    return [i for i, cells in columns if sum(map(is_number, cells)) >= (sum(map(is_text, cells)) or 1)]


def named_header(sample: FirstRows, wanted: Sequence[str]) -> Header | None:
    """The row that holds most of the wanted names; of equal rows, the last before the numbers begin."""
    keys, best, places = set(map(fold_name, wanted)), None, list[int]()
    words = {key for key in keys if not key.isdigit()}
    for at, (_, cells) in enumerate(sample.rows if words else ()):
        if any(i < len(cells) and is_number(cells[i]) for i in places):
            if best and best.matches == len(keys):
                break
            places = []
        for names in sample.readings(cells):
            folded = [fold_name(name) for name in names]
            matches = len(keys.intersection(folded))
            later = best is not None and bool(places) and best.at < at and matches == best.matches
            # One name beside a time or a number is a tag, in a row of a long table.
            tag = matches == 1 and any(c not in keys and (TIME_LIKE.match(c) or is_number(c)) for c in folded)
            if tag and (
                any(map(TIME_LIKE.match, cells)) or (at and len(sample.rows[at - 1][1]) == len(cells))
            ):
                continue
            if words.intersection(folded) and (best is None or matches > best.matches or later):
                best, places = Header(at, names, matches), [i for i, c in enumerate(folded) if c in keys]
    return best


def guessed_header(sample: FirstRows, stated: bool | None) -> Header | None:
    """The last row of distinct words above the numbers. Without one, the first row must plainly be data."""
    if not sample.numeric:
        return Header(0, sample.rows[0][1])
    found, widest, best = None, 0, (False, 0)
    for at, (_, cells) in enumerate(sample.rows):
        names = next(iter(sample.readings(cells)), None)
        numbers = sum(is_number(cells[i]) for i in sample.numeric if i < len(cells))
        if names and len(filled(names)) > widest and _is_names(names, sample.numeric):
            merit = len(names) == sample.width, len(set(filled(names)))
            if found is None or (merit >= best and not _is_units(names)):
                found, best = Header(at, names), merit
        elif 2 * numbers >= len(sample.numeric) and len(cells) <= sample.width and cells[0][:1] != "#":
            widest = max(widest, len(filled(cells)))
    at = first_data_row(sample)
    line, cells = sample.rows[at]
    if not found and not stated and _may_be_names(cells, sample):
        doubt = f"({', '.join(filled(cells)[:5])}) could be column names or data"
        raise InputError(f"{sample.source.place(line)} {doubt}. Give --header or --no-header.")
    return found or (Header(at, [cell.strip() for cell in cells]) if stated else None)


def first_data_row(sample: FirstRows) -> int:
    """Where a table without a header begins: below any comments and titles."""
    for at, (_, cells) in enumerate(sample.rows):
        words = filled(cells)
        title = all(map(is_text, words)) and not TIME_LIKE.match(words[0])
        title = title and (len(words) < sample.width or not sample.readings(cells))
        if not title and not (cells[0].startswith("#") and is_text(cells[0]) and 0 in sample.numeric):
            return at
    return 0


def is_subheader(cells: list[str], numeric: list[int]) -> bool:
    """Whether a row just below the header holds units or further names."""
    above, words = [cells[i] for i in numeric if i < len(cells)], filled(cells)
    if any(is_number(cell) and cell != "1" for cell in words) or any(map(TIME_LIKE.match, cells)):
        return False
    if set(words) == {"-"} or (len(words) == 1 and re.match("time|date", cells[0], re.IGNORECASE)):
        return len(cells) > 1
    if "1" in words:
        return sum(map(is_text, above)) > 1 and _is_units(list(filter(is_text, above)))
    return _is_units(above) or sum(is_text(cell) and not cell.strip()[0].isdigit() for cell in above) > 1


def _is_units(cells: Sequence[str]) -> bool:
    words = filled(cells)
    return any(map(is_text, words)) and 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) > len(words)


def _is_names(cells: list[str], numeric: list[int]) -> bool:
    """Whether most numeric columns have a word here, and none a number."""
    # A result written beside a table without a header begins 1, 2, ... and goes on with words.
    numbered = next((i for i, cell in enumerate(cells) if cell != str(i + 1)), 0)
    numbered = numbered if numbered > 1 else 0
    numeric = [i for i in numeric if i >= len(cells) or cells[i].lower() not in SWITCHES]
    above = [cells[i] for i in numeric if numbered <= i < len(cells)]
    words = list(filter(is_text, above))
    if any(map(is_number, above)) or any(map(TIME_LIKE.match, cells)) or all(map(_NO_NAME.match, words)):
        return False
    return 2 * (len(words) + numbered) + (not cells[0]) > len(numeric)


def _may_be_names(cells: list[str], sample: FirstRows) -> bool:
    """Words among the numbers, or a run such as 0, 1, 2 or 2023, 2024 above other kinds of number."""
    above = [cells[i].strip() for i in sample.numeric if i < len(cells)]
    run = [int(cell) for cell in above if re.fullmatch(r"\d{1,4}", cell)]
    if len(run) < max(2, len(above)) or run != list(range(run[0], run[0] + len(run))):
        return any(map(is_text, above))
    below = [row[i] for row in sample.body if row is not cells for i in sample.numeric if i < len(row)]
    return 1900 < run[0] < 2100 or (run[0] < 2 and 4 * sum(c.strip().isdigit() for c in below) < len(below))
