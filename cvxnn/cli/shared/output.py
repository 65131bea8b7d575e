"""What all commands share: results go to standard output, remarks to standard error."""

from __future__ import annotations

import argparse
import glob
import itertools
import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from cvxnn._core.errors import InputError

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def remark(text: str) -> None:
    """Tell the user something that is not the result."""
    print(text, file=sys.stderr, flush=True)


def announce_compiling() -> AbstractContextManager[None]:
    """Within this block, say so if kernels have to be compiled."""
    from cvxnn._compiled.jit import on_compile

    return on_compile(lambda: remark("Compiling the solver for this machine. Later runs start at once."))


def print_json(content: dict[str, Any]) -> None:
    """Print one strict JSON object: NaN and infinities become null."""
    print(json.dumps(_finite(content), indent=2))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_rows(rows: Iterable[Sequence[Any]], indent: str = "  ") -> None:
    """Print aligned columns, with floats to six significant digits."""
    cells = [[f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            (indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip()
        )


def picture(path: str) -> str:
    """The type of a --plot option, so that a name that cannot be drawn to is refused before any work."""
    if os.path.splitext(path)[1].lower() not in ("", ".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps"):
        raise argparse.ArgumentTypeError(
            f"cannot draw a picture as {path}. End the name with .png, .svg or .pdf."
        )
    return path


def unused_name(stem: str, suffix: str = "") -> str:
    """The first of stem, stem-2, stem-3, ... that names no file, so that a default replaces nothing."""
    names = (stem + f"-{number}" * (number > 1) + suffix for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None] = ()) -> None:
    """Before any work: refuse outputs that cannot be written, or would replace an input or one another."""
    from cvxnn._core.files import check_writable, same_file

    taken = [file for path in inputs if path for file in (path, *glob.glob(path))]  # a table may be a pattern
    for path in filter(None, outputs):
        if any(same_file(path, other) for other in taken):
            raise InputError(
                f"Writing {path} would replace a file that this command uses. Choose another name."
            )
        if path != "-":  # standard output
            check_writable(path)
        taken.append(path)
