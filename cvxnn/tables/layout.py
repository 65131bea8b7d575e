"""Where the table is in a file: the sheet or separator, the header, and the first row of data."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from cvxnn._core.arrays import find_name, fold_name
from cvxnn._core.errors import InputError
from cvxnn.tables import header as headers
from cvxnn.tables.cells import filled, is_number
from cvxnn.tables.header import FirstRows, Header
from cvxnn.tables.options import TableOptions
from cvxnn.tables.sources import NO_SEPARATOR, Parquet, Row, TableSource, open_sources


@dataclass(frozen=True)
class TableLayout:
    """A table's place in a source. A column with no name is called by its position, from 1."""

    source: TableSource
    header: list[str] | None
    names: list[str]
    headings: list[list[str]]  # for each column, its cells in the header and in the rows of units below
    aliases: list[list[str]]  # those, and pairs such as "AHU1 flow" of a group and a name
    first_line: int
    sample: list[list[str]]  # for each column, its filled cells in some typical rows
    numeric: list[int]
    skipped: list[Row]  # titles and units
    overfull: bool  # whether most rows have more cells than there are names

    def rows(self) -> Iterator[Row]:
        """The rows below the header."""
        return self.source.rows(self.first_line)

    def has(self, name: str) -> bool:
        """Whether any column goes by this name."""
        return fold_name(name) in map(fold_name, self.names) or len(self._aliased(name)) == 1

    def _aliased(self, name: str) -> list[int]:
        return [i for i, others in enumerate(self.aliases) if fold_name(name) in map(fold_name, others)]

    def find(self, name: str) -> tuple[int, str]:
        """The position of a column, and its name as the file spells it."""
        try:
            return (i := find_name(name, self.names)), self.names[i]
        except InputError as error:
            if len(found := self._aliased(name)) == 1:
                return found[0], name
            hint = "" if self.header else " No header was found, so columns go by their positions."
            raise InputError(
                f"{self.source.label}: {error}{hint} {self.encoding_doubt(())}".strip()
            ) from None

    def encoding_doubt(self, confirmed: Sequence[str]) -> str:
        """A sentence, if names were read in a code page that none of the user's own names has confirmed."""
        encoding, odd = self.source.encoding or "utf", [name for name in self.names if not name.isascii()]
        if not odd or encoding.lower().startswith("utf") or not "".join(confirmed).isascii():
            return ""
        return f"The text was read as {encoding}; if {odd[0]!r} looks wrong, give --encoding."


def find_layout(path: str, wanted: Sequence[str], options: TableOptions) -> TableLayout:
    """Choose the sheet or separator that shows the `wanted` names above numbers."""
    sources, first = open_sources(path, wanted, options)
    samples = [FirstRows(source, first) for source in sources]
    faults = [sample.fault for sample in samples if sample.fault]
    named = {
        s: None if options.header is False else headers.named_header(s, wanted) for s in samples if s.rows
    }
    if not named:
        raise faults[0] if faults else InputError(f"{path} is empty. Give a file with a table in it.")
    merit = {
        s: (h.matches if h else 0, s.likelihood > 0, s.width > 1, s.likelihood) for s, h in named.items()
    }
    sample = max(named, key=merit.__getitem__)
    if sample.fault or (faults and not sample.likelihood):
        raise sample.fault or faults[0]
    equals = [s.source.label.rpartition(", sheet ")[2] for s in named if merit[s][:3] == merit[sample][:3]]
    if sample.source.separator is None and len(equals) > 1:
        raise InputError(f"{path}: the table could be on any of {', '.join(equals)}. Choose with --sheet.")
    header = Header(0, sample.rows[0][1]) if isinstance(sample.source, Parquet) else named[sample]
    if header is None and options.header is not False:
        header = headers.guessed_header(sample, options.header)
    if _may_be_decimal_commas(sample, header, options):
        if header is None and options.header is not False and (above := headers.first_data_row(sample)):
            header = Header(above - 1, sample.rows[above - 1][1])
        if header is None or header.cells[0].startswith("# "):
            line, cells = next(row for row in sample.rows if len(row[1]) > 1 and any(map(is_number, row[1])))
            raise InputError(
                f"{sample.source.place(line)}: {','.join(cells)!r} could be two numbers or one with a "
                "decimal comma. Give --separator , for two or --decimal , for one."
            )
        sample = next(other for other in samples if other.source.separator == NO_SEPARATOR)
    return _lay_out(sample, header)


def _may_be_decimal_commas(sample: FirstRows, header: Header | None, options: TableOptions) -> bool:
    """Whether lines such as 1,5 have been cut in two with no header to say that this is right."""
    if sample.source.separator != "," or options.separator:
        return False
    if header is not None:
        return len(header.cells) == 1 and sample.width > 1
    lines = [",".join(cells) for cells in sample.body]
    whole = all(re.fullmatch(r"\s*[-+]?\d+(\.\d{3})*(,\d+([eE][-+]?\d+)?)?\s*", line) for line in lines)
    return options.decimal is None and whole and any("," in line for line in lines)


def _or_left(left: str, cell: str) -> str:
    return cell.strip() or left


def _lay_out(sample: FirstRows, header: Header | None) -> TableLayout:
    rows, at = sample.rows, header.at if header else -1
    start = at + 1 if header else headers.first_data_row(sample)
    while (
        header and start < min(len(rows) - 1, at + 6) and headers.is_subheader(rows[start][1], sample.numeric)
    ):
        start += 1
    names = header.cells if header else [""] * max(sample.width, len(rows[start][1]))
    width = len(names)
    heading = [(cells + [""] * width)[:width] for _, cells in rows[max(at - 1, 0) : start if header else 0]]
    # A group's name stands above the first of its columns only.
    pairs = [
        [f"{a} {b}" for a, b in zip(accumulate(upper, _or_left), lower, strict=True)]
        for upper, lower in pairwise(heading)
    ]
    below = {id(cells) for _, cells in rows[start:]}
    body = [cells for cells in sample.body if id(cells) in below]
    return TableLayout(
        source=sample.source,
        header=names if header else None,
        names=[name or str(i) for i, name in enumerate(names, 1)],
        headings=[filled(row[i] for row in heading[at > 0 :]) for i in range(width)],
        aliases=[filled(row[i] for row in heading + pairs) for i in range(width)],
        first_line=rows[start][0] if start < len(rows) else rows[-1][0] + 1,
        sample=[filled(cells[i] for cells in body if i < len(cells)) for i in range(width)],
        numeric=headers.numeric_columns(body, width),
        skipped=[row for i, row in enumerate(rows[:start]) if i != at],
        overfull=sample.width > width,
    )
