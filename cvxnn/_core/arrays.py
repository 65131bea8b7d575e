"""Users' arrays, DataFrames and column names, checked and turned into float64 in one place."""

import difflib
import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvxnn._core.errors import InputError

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]


class Frame(Protocol):
    """A pandas or polars DataFrame."""

    @property
    def columns(self) -> Any: ...


Columns: TypeAlias = ArrayLike | Frame | Mapping[str, ArrayLike]
"""Rows of numbers as users give them."""


SWITCHES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
"""Words that stand for numbers."""


def fold_name(name: str) -> str:
    """The form in which two spellings of a column name are the same: letter case and spacing aside."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_name(name: str, names: Sequence[str], what: str = "column") -> int:
    """The position of `name`: spelt exactly, or else but for case and spacing. Suggests near names."""
    folded = [fold_name(known) for known in names]
    wanted = fold_name(name)
    found = [i for i, known in enumerate(names) if known == name]
    found = found or [i for i, known in enumerate(folded) if known == wanted]
    if len(found) == 1:
        return found[0]
    if found:
        places = " and ".join(str(i + 1) for i in found)
        raise InputError(f"More than one {what} is called {name!r} (positions {places}). Rename one of them.")
    near = [known for known in folded if wanted and wanted in known]
    near += difflib.get_close_matches(wanted, folded, n=3)
    if near:
        nearest = " or ".join(repr(names[folded.index(known)]) for known in list(dict.fromkeys(near))[:3])
        raise InputError(f"There is no {what} {name!r}. Did you mean {nearest}?")
    raise InputError(f"There is no {what} {name!r}. Choose from: {list_names(names)}.")


def as_list(given: Any) -> list[Any]:
    """One item or several as a list; None, True and False as an empty one."""
    if given is None or isinstance(given, bool):
        return []
    return [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)


def find_inputs(given: Any, label: str, names: Sequence[str], what: str) -> list[int]:
    """The positions of the inputs that the argument `label` names. `what` is as for `find_name`."""
    chosen = as_list(given)
    if given is True or not all(isinstance(name, str) for name in chosen):
        raise InputError(f"{label} must name inputs, from {list_names(names)}; got {given!r}.")
    return [find_name(name, names, what) for name in chosen]


def list_names(names: Sequence[str], most: int = 20) -> str:
    """Quoted names for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "(none)") + more


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names that a DataFrame, a named Series or a mapping gives its columns, if any."""
    if isinstance(data, Mapping):
        return tuple(map(str, data))
    labels = list(data.columns) if hasattr(data, "columns") else [getattr(data, "name", None)]
    return tuple(map(str, labels)) if any(isinstance(label, str) and label for label in labels) else None


def row_labels(data: Any, label: str) -> Any:
    """The pandas index of a Series or DataFrame, or the one that the Series in a mapping share, or None."""
    if not isinstance(data, Mapping):
        return data.index if hasattr(data, "iloc") else None
    return shared_labels({f"{label} column {name!r}": row_labels(data[name], label) for name in data})


def shared_labels(indexes: Mapping[str, Any]) -> Any:
    """The longest of some pandas indexes. Rows are paired by position, so the others must begin it."""
    given = sorted(
        ((name, own) for name, own in indexes.items() if own is not None), key=lambda p: -len(p[1])
    )
    for name, own in given[1:]:
        if not same_labels(own, given[0][1][: len(own)]):
            raise InputError(
                f"{given[0][0]} and {name} have different indices, so their rows may not belong together. "
                "Join them in one DataFrame, or give arrays to pair them by position."
            )
    return given[0][1] if given else None


def same_labels(one: Any, other: Any) -> bool:
    """Whether two pandas indexes agree. The same instants in two time zones do."""
    zoned = all(getattr(index, "tz", None) for index in (one, other))
    return bool(one.equals(other.tz_convert(one.tz) if zoned else other))


def unmasked(data: Any) -> Any:
    """A masked array, or a list of them, with NaN in its masked cells. Anything else as it is."""
    if isinstance(data, np.ma.MaskedArray):
        gap = np.array("NaT", data.dtype) if data.dtype.kind in "mM" else np.nan
        cells = data.data if data.dtype.kind in "biufcmM" else data.data.astype(object)
        return np.where(np.ma.getmaskarray(data), gap, cells)
    if isinstance(data, list | tuple) and any(
        issubclass(kind, np.ma.MaskedArray) for kind in {*map(type, data)}
    ):
        return [unmasked(item) for item in data]
    return data


def as_array(data: Any, label: str, *, gaps: bool = False) -> Array:
    """Any shape of real numbers as float64, copied only if need be. NaN passes only with `gaps`.

    A masked cell is NaN.
    """
    if hasattr(data, "detach"):
        data = data.detach().cpu().double()
    try:
        raw = data if type(data) is np.ndarray else np.asarray(unmasked(data))
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} must be numbers in rows of equal length ({error}).") from None
    if raw.dtype.kind in "cmM":
        raise InputError(f"{label} holds {raw.dtype} values. Convert them to real numbers first.")
    try:
        values = raw.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        values = _convert_cells(raw, label, column_names(data))
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
    if np.count_nonzero(bad):
        index = tuple(int(i) for i in np.argwhere(bad)[0])
        where = _place(index, column_names(data))
        raise InputError(f"{label} holds {values[index]}{where}. Give a finite number there.")
    return values


def _convert_cells(raw: NDArray[Any], label: str, names: Sequence[str] | None) -> Array:
    values = np.empty(raw.shape)
    for index, cell in np.ndenumerate(raw):
        try:
            text = str(cell).strip()
            values[index] = (
                np.nan if text in ("", "None", "<NA>") else float(SWITCHES.get(text.lower(), cell))
            )
        except (TypeError, ValueError):
            where = _place(index, names)
            raise InputError(f"{label} holds {str(cell)!r}{where}. Give a number there.") from None
    return values


def _place(index: tuple[int, ...], names: Sequence[str] | None) -> str:
    if len(index) == 2:
        return f" at row {index[0]}, column {names[index[1]] if names else index[1]!r} (counting from 0)"
    return f" at index {', '.join(map(str, index))}" if index else ""


def as_matrix(data: Any, label: str, names: Sequence[str] | None = None, *, gaps: bool = False) -> Array:
    """Rows of numbers, shape (n, columns).

    Without `names`, a vector is one column. With `names`, a DataFrame, mapping or labelled Series is
    matched by name and may hold other columns too; a plain vector is one row, unless there is one name.
    """
    if names is not None and hasattr(data, "items") and not hasattr(data, "columns"):
        labelled = isinstance(data, Mapping) or all(isinstance(key, str) for key in data.index)
        data = dict(data.items()) if labelled else data
    own = column_names(data) if isinstance(data, Mapping) or hasattr(data, "columns") else None
    if own is not None and (names is not None or isinstance(data, Mapping)):
        keys = list(data if isinstance(data, Mapping) else data.columns)
        picked = [find_name(name, own, f"{label} column") for name in (own if names is None else names)]
        if isinstance(data, Mapping):
            row_labels({keys[i]: data[keys[i]] for i in picked}, label)
        columns = [as_array(data[keys[i]], f"{label} column {own[i]!r}", gaps=gaps) for i in picked]
        lengths = {len(column) for column in columns if column.ndim}
        if not columns or len(lengths) > 1 or any(column.ndim > 1 for column in columns):
            raise InputError(f"{label} must have columns of one length, with one number in each row.")
        return np.column_stack(np.broadcast_arrays(*columns))
    values = as_array(data, label, gaps=gaps)
    shape = values.shape
    if values.ndim < 2:
        values = values.reshape((-1, 1) if names is None or len(names) == 1 else (1, -1))
    if values.ndim > 2:
        raise InputError(f"{label} has shape {shape}. Give a table of shape (rows, columns).")
    if names is not None and values.shape[1] != len(names):
        raise InputError(
            f"{label} has shape {shape}, but needs {len(names)} values a row: {list_names(names)}."
        )
    return values


def as_count(value: Any, label: str, least: int, most: int) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{label} must be a whole number from {least:,} to {most:,}; got {value!r}.")
    return int(value)


def as_choice(value: Any, label: str, choices: Sequence[str]) -> str:
    """One of a few words."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{label} must be one of {list_names(choices)}; got {value!r}.")
    return value


def probability(log_odds: Array) -> Array:
    """The logistic function, with no overflow and without importing SciPy."""
    return np.exp(-np.logaddexp(0, -log_odds))
