"""A file seen as rows of text: one sheet of a workbook, or a text file cut at one separator."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeAlias

Row: TypeAlias = tuple[int, list[str]]  # the line on which it starts, and its cells

SPACES = " "
WIDE_SPACES = "  "  # two spaces or more, so that names may hold single ones
NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Source:
    """Rows that can be read again and again, so that none has to be held as text."""

    label: str
    rows: Callable[[], Generator[Row, None, None]]
    separator: str | None = None  # None for a sheet
    encoding: str | None = None

    @property
    def spaced(self) -> bool:
        """Whether cells are parted by spaces, which cannot show an empty cell."""
        return self.separator in (SPACES, WIDE_SPACES)

    def place(self, line: int) -> str:
        """The start of a message about one line."""
        return f"{self.label}, {'line' if self.separator else 'row'} {line}"
