"""Which of a table's first rows names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from cvxnn._core.arrays import fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables.cells import DATE_LIKE, StoredNumber, filled, is_number, is_text, unguard
from cvxnn.tables.options import MAX_COLUMNS, check_limit
from cvxnn.tables.source import WIDE_SPACES, Row, Source

_UNIT = re.compile(
    r"[(\[].*[)\]]|[^\s]*[/%°℃℉²³µμ€$£¥][^\s]*|[-–1]|deg ?[cfk]?|[kmg]?(wh?|j|pa|hz|v|a|g|m|s|l|n|bar|btu)"
    r"|[cfkht]|m[23]|cm|ft|in|lbs?|psi|rpm|ppm|gpm|cfm|rt|mph|sec|min|hrs?|days?|eur|usd|gbp|units?",
    re.IGNORECASE,
)
_NO_NAME = re.compile(r"\s*[-+]?(\d|inf(inity)?\s*$)|[-=:\s]*$", re.IGNORECASE)  # a spoilt number, a rule
_SAMPLE_ROWS = 300
_SAMPLE_CELLS = 50_000


@dataclass(frozen=True)
class Header:
    """A row of names, and its position among the sampled rows."""

    index: int
    cells: list[str]
    matches: int = 0


class Sample:
    """The first non-empty rows of a source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.rows: list[Row] = []
        self.fault: InputError | None = None  # counts only if this source is the one chosen
        size = 0
        try:
            for line, cells in islice((row for row in source.rows() if filled(row[1])), _SAMPLE_ROWS):
                self.rows.append((line, cells))
                size += len(cells)
                if size > _SAMPLE_CELLS and (len(self.rows) > 20 or len(cells) > MAX_COLUMNS):
                    break
        except InputError as fault:
            self.fault = fault

    @cached_property
    def body(self) -> list[list[str]]:
        """Rows that are surely below the header, or most of which are."""
        rows = [cells for _, cells in self.rows if any(map(is_number, cells))]
        rows = [cells for cells in rows if not cells[0].startswith("# ")] or rows
        return rows[-max(5, min(40, len(rows) * 2 // 3)) :]

    @cached_property
    def width(self) -> int:
        """The usual number of cells in a row."""
        counts = Counter(map(len, self.body or [cells for _, cells in self.rows]))
        width = max(counts, key=lambda width: (counts[width], width), default=0)
        check_limit(self.source.label, width, MAX_COLUMNS, "columns")
        return width

    @cached_property
    def likelihood(self) -> float:
        """How well the separator suits: the characters a row that become numbers, weighted.

        Commas and spaces also occur inside cells, so other separators count for more. So does one that
        cuts a row of words into as many cells as the rows of numbers have.
        """
        parted = sum(any(cell.endswith((",", ";")) for cell in cells) for cells in self.body)
        if not self.body or (self.source.spaced and 2 * parted > len(self.body)):
            return 0.0
        digits = sum(len(cell.strip()) for cells in self.body for cell in cells if is_number(cell))
        weight = 1.0 if self.source.spaced else 1.2 if self.source.separator == "," else 2.0
        headed = any(
            len(cells) == self.width and not any(map(is_number, cells)) for _, cells in self.rows[:30]
        )
        if self.source.separator == WIDE_SPACES and headed:
            joined = any(
                " " in cell and is_number(cell.split()[0]) for cells in self.body for cell in filled(cells)
            )
            weight = 1.0 if joined else 1.5
        return digits / len(self.body) * weight * (10 if headed else 1)

    @cached_property
    def numeric(self) -> list[int]:
        """Columns with no more text than numbers."""
        return numeric_columns(self.body, self.width)

    def uncomment(self, cells: list[str]) -> list[str]:
        """A row without the mark that NumPy and gnuplot put before a header."""
        first = re.sub(r"^\s*(#+|%|//)\s*", "", cells[0])
        return cells[1:] if self.source.spaced and not first else [first, *cells[1:]]

    def fits(self, cells: list[str]) -> bool:
        """Between spaces, names belong to columns only if there are as many of both."""
        return not self.source.spaced or len(cells) == self.width


def numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """Columns that have numbers, and no more text than numbers."""
    columns = ([cells[i] for cells in rows if i < len(cells)] for i in range(width))
    return [
        i for i, cells in enumerate(columns) if sum(map(is_number, cells)) >= (sum(map(is_text, cells)) or 1)
    ]


def clean_name(cell: str, source: Source) -> str:
    """A header's cell as a column name."""
    if type(cell) is StoredNumber:
        return cell.removesuffix(".0")
    return cell.strip() if source.separator is None else unguard(cell.strip())


def is_units(cells: Sequence[str]) -> bool:
    """Whether most of the cells are spelt like units."""
    words = filled(cells)
    return any(map(is_text, words)) and 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) > len(words)


def named_header(sample: Sample, wanted: Sequence[str]) -> Header | None:
    """The row that holds most of the wanted names; of equal rows, the last before the numbers begin."""
    keys = set(map(fold_name, wanted))
    words = {key for key in keys if not key.isdigit()}
    best: Header | None = None
    places: list[int] = []
    for index, (_, cells) in enumerate(sample.rows if words else ()):
        numbers_began = any(i < len(cells) and is_number(cells[i]) for i in places)
        if best and numbers_began and best.matches == len(keys):
            break
        places = [] if numbers_began else places
        for names in filter(sample.fits, (cells, sample.uncomment(cells))):
            folded = [fold_name(clean_name(name, sample.source)) for name in names]
            matches = len(keys.intersection(folded))
            later = best is not None and bool(places) and best.index < index and matches == best.matches
            if words.intersection(folded) and (best is None or matches > best.matches or later):
                best = Header(index, names, matches)
                places = [i for i, name in enumerate(folded) if name in keys]
    return best


def guessed_header(sample: Sample, stated: bool | None) -> Header | None:
    """The last row of words above the numbers. Without one, the first row must plainly be data."""
    if not sample.numeric:
        return Header(0, sample.rows[0][1])
    found, widest = None, 0
    for index, (_, cells) in enumerate(sample.rows):
        names = cells if sample.fits(cells) else sample.uncomment(cells)
        if sample.fits(names) and _is_names(names, sample.numeric) and len(filled(names)) > widest:
            if found is None or not (is_units(names) or len(filled(names)) < len(filled(found.cells))):
                found = Header(index, names)
        elif any(map(is_number, cells)) and not cells[0].startswith("#"):
            widest = max(widest, len(filled(cells)))
    if found:
        return found
    index = first_data_row(sample)
    line, cells = sample.rows[index]
    if stated:
        return Header(index, cells)
    if _may_be_names(cells, sample):
        raise InputError(
            f"{sample.source.place(line)} ({', '.join(filled(cells)[:5])}) could be column names or data. "
            "Give --header or --no-header."
        )
    return None


def first_data_row(sample: Sample) -> int:
    """Where a table without a header begins: below any comments and titles."""
    for index, (_, cells) in enumerate(sample.rows):
        words = filled(cells)
        title = all(map(is_text, words)) and not DATE_LIKE.match(words[0])
        title = title and (len(words) < sample.width or not sample.fits(cells))
        if not title and not (cells[0].startswith("#") and is_text(cells[0]) and 0 in sample.numeric):
            return index
    return 0


def _is_names(cells: list[str], numeric: list[int]) -> bool:
    """Whether most numeric columns have a word here, and none a number."""
    # A result written beside a table without a header begins 1, 2, ... and goes on with words.
    numbered = next((i for i, cell in enumerate(cells) if cell != str(i + 1)), 0)
    numbered = numbered if numbered > 1 else 0
    above = [cells[i] for i in numeric if numbered <= i < len(cells)]
    words = [cell for cell in above if is_text(cell)]
    if any(map(is_number, above)) or any(map(DATE_LIKE.match, cells)) or all(map(_NO_NAME.match, words)):
        return False
    unnamed_index = not cells[0].strip()
    return 2 * (len(words) + numbered) + unnamed_index > len(numeric)


def _may_be_names(cells: list[str], sample: Sample) -> bool:
    """Words among the numbers, or a run such as 0, 1, 2 or 2023, 2024 above other kinds of number."""
    above = [cells[i].strip() for i in sample.numeric if i < len(cells)]
    if any(map(is_text, above)):
        return True
    if len(above) < 2 or not all(re.fullmatch(r"\d{1,4}(\.0)?", cell) for cell in above):
        return False
    run = [int(float(cell)) for cell in above]
    if run != list(range(run[0], run[0] + len(run))):
        return False
    below = [row[i] for row in sample.body if row is not cells for i in sample.numeric if i < len(row)]
    whole = sum(cell.strip().isdigit() for cell in below)
    return 1900 < run[0] < 2100 or (run[0] < 2 and above[0].isdigit() and 4 * whole < len(below))
