"""A file seen as rows of text: one sheet of a workbook, or a text file cut at one separator."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Row: TypeAlias = tuple[int, list[str]]  # the line on which it starts, and its cells

SPACES = " "
WIDE_SPACES = "  "  # two spaces or more, so that names may hold single ones
NO_SEPARATOR = "\x1f"


class Block(NamedTuple):
    """Rows that follow one another. They are cut into cells only if `rows` is read."""

    rows: Iterable[Row]
    first_line: int = 0
    text: str = ""  # all of the block, if each line is one row and no cell has quotes


@dataclass(frozen=True)
class Source:
    """Rows that can be read again and again, so that none has to be held as text."""

    label: str
    rows: Callable[[], Generator[Row, None, None]]
    separator: str | None = None  # None for a sheet
    encoding: str | None = None
    blocks: Callable[[int], Iterator[Block]] | None = None  # the same rows, about so many at a time

    @property
    def spaced(self) -> bool:
        """Whether cells are parted by spaces, which cannot show an empty cell."""
        return self.separator in (SPACES, WIDE_SPACES)

    def place(self, line: int) -> str:
        """The start of a message about one line."""
        return f"{self.label}, {'line' if self.separator else 'row'} {line}"
