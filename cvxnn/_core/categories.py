"""Columns of text, such as a mode or a supplier. A model has a 0/1 column "name=level" for each level."""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import SWITCHES, Array, as_matrix, column_names, find_name, fold_name, list_names
from cvxnn._core.errors import InputError

Categories: TypeAlias = Mapping[str, Sequence[str]]
"""The levels of each text column, by its name."""

_GAPS = (
    "|-|--|---|.|?|–|—|na|n/a|n.a.|n.a|<na>|nan|+nan|-nan|nat|null|none|missing|\\n"
    "|#n/a|#na|#div/0!|#value!|#ref!|#name?|#num!|#null!|#spill!|#calc!|#nv|#n/d|#n/b|#wert!|#valeur!"
    "|unavailable|unknown|bad|bad input|no data|i/o timeout|comm fail|calc failed|scan off|pt created"
)
GAP_WORDS = frozenset(_GAPS.split("|"))
MAYBE_LEVELS = frozenset(("none", "bad"))
"""Gaps among numbers, but in a column of text they can name a level."""
MAX_LEVELS = 32
_READING = re.compile(r"[-+−<>~(€$£¥ ]*[.,]?\d")


def level_columns(name: str, levels: Sequence[str]) -> tuple[str, ...]:
    """The 0/1 columns of a text column. Exactly one of them is 1."""
    return tuple(f"{name}={level}" for level in levels)


def source_columns(names: Sequence[str], categories: Categories) -> tuple[str, ...]:
    """The names as the user's table has them, with each text column in place of its 0/1 columns."""
    source = {own: name for name, levels in categories.items() for own in level_columns(name, levels)}
    return tuple(dict.fromkeys(source.get(name, name) for name in names))


def fold_level(cell: str) -> str:
    """The form in which two spellings of a level are the same: case, spacing and a full stop aside."""
    return fold_name(cell).removesuffix(".")


def distinct_cells(column: Any) -> tuple[list[str], NDArray[np.intp]]:
    """A column's different cells as text, in order of appearance, and which of them each row holds.

    A blank, None or NaN is "", and so is not the word "none".
    """
    cells: NDArray[Any] = np.ma.filled(np.ma.asarray(column, dtype=object), np.nan)
    seen = dict[str, int]()
    codes = [seen.setdefault(cell if type(cell) is str else _as_text(cell), len(seen)) for cell in cells.flat]
    texts = [re.sub(r"^(-?\d+)\.0*$", r"\1", cell.strip()) for cell in seen]
    return texts, np.array(codes, np.intp).reshape(cells.shape)


def _as_text(cell: object) -> str:
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return "" if math.isnan(cell) else f"{float(cell):.15g}"
    if cell is None:
        return ""
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def is_category(cells: Sequence[str], counts: Sequence[int]) -> bool:
    """Whether words outnumber readings, both in rows and in kinds. Dates and numbers with a unit are
    readings.

    >>> is_category(["wet", "dry", "NA"], [5, 3, 9]), is_category(["1.5", "1.7", "Shutdown"], [1, 1, 9])
    (True, False)
    """
    filled = [(key, n) for key, n in zip(map(fold_name, cells), counts, strict=True) if key not in GAP_WORDS]
    words = [(key, n) for key, n in filled if not _READING.match(key) and key not in SWITCHES]
    readings = [(key, n) for key, n in filled if _READING.match(key)]
    units = {re.sub(r"[\W\d_]|e(?=[-+]?\d)", "", key) for key, _ in readings} - {""}
    if len(units) > 1 and len(readings) <= MAX_LEVELS:  # labels such as 1A and 1B
        labels = [(key, n) for key, n in readings if re.search("[a-df-z]", key)]
        words, readings = words + labels, [pair for pair in readings if pair not in labels]
    return len(words) >= len(readings) and sum(n for _, n in words) > sum(n for _, n in readings)


def find_levels(cells: Sequence[str], label: str) -> tuple[str, ...]:
    """The levels among a text column's `distinct_cells`, in alphabetical order and as first spelt."""
    spelt = {fold_level(cell): cell for cell in reversed(cells)}
    gaps = GAP_WORDS - (MAYBE_LEVELS if "good" in spelt else {"none"})
    levels = tuple(spelt[key] for key in sorted(spelt.keys() - gaps))
    if not 0 < len(levels) <= MAX_LEVELS:
        raise InputError(
            f"{label} is a category with {len(levels):,} levels ({list_names(levels, 3)}), and fit takes 1 "
            f"to {MAX_LEVELS}. Merge rare levels, or leave the column out."
        )
    return levels


def one_hot(column: Any, levels: Sequence[str], label: str, *, gaps: bool = False) -> Array:
    """Shape (..., levels). With `gaps`, a gap gives a row of NaN.

    >>> one_hot(["wet", "Dry "], ("dry", "wet"), "mode")
    array([[0., 1.],
           [1., 0.]])
    """
    cells, codes = distinct_cells(column)
    places = {fold_level(level): k for k, level in enumerate(levels)}
    rows = np.zeros((len(cells), len(levels)))
    for row, cell in zip(rows, cells, strict=True):
        if (key := fold_level(cell)) in places:
            row[places[key]] = 1
        elif gaps and key in GAP_WORDS:
            row[:] = np.nan
        else:
            raise InputError(
                f"{label} holds {cell[:60]!r}, but the model knows only {list_names(levels)}. Give one of "
                "those, or fit a log that has this level."
            )
    return rows[codes]


def with_levels(data: Any, categories: Categories, label: str, *, gaps: bool = False) -> Any:
    """A DataFrame, mapping or labelled Series as a dict with 0/1 columns in place of the text columns.

    Data that names none of the `categories` is returned as it is.

    >>> with_levels({"load": 4, "mode": "wet"}, {"mode": ("dry", "wet")}, "context")
    {'load': 4, 'mode=dry': array(0.), 'mode=wet': array(1.)}
    """
    columns = (named_columns(data) if categories else None) or {}
    given = set(map(fold_name, columns))
    if not (named := [name for name in categories if fold_name(name) in given]):
        return data
    for name in named:
        column = columns.pop(list(columns)[find_name(name, list(columns), f"{label} column")])
        encoded = one_hot(column, categories[name], f"{label} column {name!r}", gaps=gaps)
        for k, own in enumerate(level_columns(name, categories[name])):
            columns[own] = encoded[..., k]
    return columns


def as_columns(
    data: Any, label: str, names: Sequence[str], categories: Categories, *, gaps: bool = False
) -> Array:
    """`as_matrix` for a model's columns, some of which may be given as text: by name, or by position among
    the `source_columns`."""
    own = {name: levels for name, levels in categories.items() if f"{name}={levels[0]}" in names}
    if not own:
        return as_matrix(data, label, names, gaps=gaps)
    columns = named_columns(data) or _by_position(data, label, source_columns(names, own))
    if columns is not None:
        data = with_levels(columns, own, label, gaps=gaps)
        for name, levels in own.items():
            if fold_name(f"{name}={levels[0]}") not in map(fold_name, data):
                raise InputError(f"{label} has no column {name!r}. Give it as one of {list_names(levels)}.")
    return as_matrix(data, label, names, gaps=gaps)


def named_columns(data: Any) -> dict[str, Any] | None:
    """The columns of a DataFrame or mapping, or the cells of a Series that is labelled by names."""
    if isinstance(data, Mapping) or (hasattr(data, "columns") and column_names(data)):
        return {str(key): data[key] for key in (data if isinstance(data, Mapping) else data.columns)}
    labelled = hasattr(data, "items") and not hasattr(data, "columns")
    return dict(data.items()) if labelled and all(isinstance(key, str) for key in data.index) else None


def _by_position(data: Any, label: str, names: Sequence[str]) -> dict[str, Any] | None:
    """The columns of an array or list that holds some text."""
    if hasattr(data, "detach") or (isinstance(data, np.ndarray) and data.dtype.kind not in "OUST"):
        return None
    cells = np.asarray(data, dtype=object)
    if not any(isinstance(cell, str | bytes) for cell in cells.flat):
        return None
    cells = cells.reshape((-1, 1) if len(names) == 1 else (1, -1)) if cells.ndim < 2 else cells
    if cells.shape[1:] != (len(names),):
        raise InputError(
            f"{label} has shape {cells.shape}, but needs {len(names)} values a row: {list_names(names)}."
        )
    return dict(zip(names, cells.T, strict=True))
