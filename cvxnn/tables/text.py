"""Columns of text, which a table holds as the places of their cells in a list of levels."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cvxnn._core.arrays import Array, fold_name
from cvxnn._core.categories import MAYBE_LEVELS, distinct_cells, is_category
from cvxnn.tables.cells import is_gap, unguard


class TextColumns(NamedTuple):
    """The names of the columns that are text, and of those that are if their cells say so."""

    surely: Sequence[str] = ()
    maybe: Sequence[str] = ()


def is_among(name: str, names: Sequence[str]) -> bool:
    return fold_name(name) in map(fold_name, names)


def holds_text(cells: Sequence[str] | pd.Series, gap_words: Collection[str]) -> bool:
    """Whether these are the cells of a category, and not numbers with some words among them."""
    counts = pd.Series(cells, dtype="str").value_counts()
    counts = counts[~counts.index.str.strip().str.lower().isin([word.lower() for word in gap_words])]
    return is_category(counts.index.tolist(), counts.tolist())


def encode(cells: pd.Series, gap_words: Collection[str]) -> tuple[Array, tuple[str, ...]]:
    """Each cell's place among the different cells, or NaN for a gap; and those cells."""
    codes, found = pd.factorize(cells)
    texts, places = distinct_cells(list(map(unguard, found)))
    levels = dict[str, int]()
    numbers = [
        np.nan if _is_no_level(text, gap_words) else levels.setdefault(text, len(levels)) for text in texts
    ]
    return np.append(np.array(numbers, float)[places], np.nan)[codes], tuple(levels)


def _is_no_level(cell: str, gap_words: Collection[str]) -> bool:
    return is_among(cell, list(gap_words)) if fold_name(cell) in MAYBE_LEVELS else is_gap(cell, gap_words)


def recode(places: Array, levels: Sequence[str], joint: Sequence[str]) -> Array:
    """Places among `levels` as places among the `joint` levels of several files."""
    table = np.append(pd.Index(joint).get_indexer(pd.Index(levels)), np.nan)
    return table[np.where(np.isnan(places), -1, places).astype(np.intp)]
