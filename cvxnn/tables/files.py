"""Several files as one table."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cvxnn._core.arrays import find_name, fold_name, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn.tables.columns import Names, read_file
from cvxnn.tables.options import MAX_NUMBERS, TableOptions, check_limit
from cvxnn.tables.table import Table
from cvxnn.tables.text import TextColumns, is_among, recode

Paths = FilePath | Sequence[FilePath]


def list_files(path: Paths) -> list[str]:
    """The files that names and patterns stand for. Those of a pattern are in natural order: 2 before 10."""
    files = []
    for one in [path] if isinstance(path, str | os.PathLike) else path:
        name = str(os.fspath(one))
        found = [] if os.path.exists(name) else glob.glob(name)
        files += sorted(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file)) or [name]
    if not files:
        raise InputError("The list of files is empty. Give at least one.")
    return list(dict.fromkeys(files))


def read_files(
    path: Paths,
    columns: Names,
    optional: Sequence[str],
    time: Names,
    options: TableOptions,
    text: TextColumns,
) -> Table:
    """The rows of all files, one after another. A column that a file lacks is infinite in its rows."""
    if len(files := list_files(path)) == 1:
        return read_file(files[0], columns, optional, time, options, text)
    wanted, parts = [*(columns or ()), *optional], []
    for file in files:
        parts.append(read_file(file, None if columns is None else (), wanted, time, options, text))
        check_limit(f"{file} with those before it", sum(p.values.size for p in parts), MAX_NUMBERS, "numbers")
    frames = [pd.DataFrame(dict(zip(map(fold_name, p.names), p.values.T, strict=True))) for p in parts]
    worded = [name for part in parts for name in part.levels]
    if any(is_among(name, worded) and name not in part.levels for part in parts for name in part.names):
        return read_files(files, columns, optional, time, options, TextColumns([*text.surely, *worded]))
    levels = _join_levels(parts, frames)
    known = list({fold_name(name): name for part in [*parts, parts[0]] for name in part.names}.values())
    present = [name for name in optional if all(fold_name(name) in frame for frame in frames)]
    names = known if columns is None else [known[find_name(name, known)] for name in [*columns, *present]]
    keys = list(map(fold_name, names))
    lacking = [(file, key) for file, own in zip(files, frames, strict=True) for key in keys if key not in own]
    if lacking and time is not None and not time:  # such files are joined by their times
        return read_files(files, columns, optional, None, options, text)
    if lacking and any(part.times is None for part in parts):
        raise InputError(
            "{} has no column {!r}, and no times by which to join the files.".format(*lacking[0])
        )
    if len({(part.times is None, part.dated, part.zone) for part in parts}) > 1:
        raise InputError(f"{list_names(files)} have no clock or time zone in common. See --time-zone.")
    lengths = [len(frame) for frame in frames]
    return replace(
        parts[0],
        names=tuple(names),
        values=np.concatenate([frame.reindex(columns=keys, fill_value=np.inf) for frame in frames]),
        times=None if parts[0].times is None else np.concatenate([np.asarray(p.times) for p in parts]),
        lines=np.concatenate([part.lines for part in parts]),
        kept=np.ones(sum(lengths), bool),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        origins=tuple(part.origins[0] for part in parts),
        files=np.repeat(np.arange(len(parts), dtype=np.int32), lengths),
        rearranged=bool(lacking) or any(part.rearranged for part in parts),
        levels={name: levels[key] for name, key in zip(names, keys, strict=True) if key in levels},
    )


def _join_levels(parts: Sequence[Table], frames: Sequence[pd.DataFrame]) -> dict[str, tuple[str, ...]]:
    """The levels of all files, by folded name. The frames are changed to count among those."""
    joint = dict[str, tuple[str, ...]]()
    for part, frame in zip(parts, frames, strict=True):
        for name, own in part.levels.items():
            key = fold_name(name)
            joint[key] = tuple(dict.fromkeys((*joint.get(key, ()), *own)))
            frame[key] = recode(frame[key].to_numpy(), own, joint[key])
    return joint
