"""Saving a search as it runs, and taking it up again. The format is in docs/landscape.md."""

from __future__ import annotations

import hashlib
import math
import os
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import as_count
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn.landscape.branch_bound.passes import Pass
from cvxnn.landscape.branch_bound.search import BranchAndBound, Ladder
from cvxnn.landscape.branch_bound.subtrees import PATH_FIELDS, Closed, Subtree
from cvxnn.landscape.network import as_network
from cvxnn.landscape.problem import as_positive
from cvxnn.landscape.proof.tree import Tape, empty_tree

KIND = "relu checkpoint"
INTERVAL = 5.0
"""Seconds between saves; more where saving would take over a twentieth of the time."""
_VERSION = 1
_PASSES = ("proof", "rung", "shown")


class Checkpoint:
    """Ties a search to a file: resumes from it if it exists, and makes it otherwise.

    Attributes:
        failure: Why the latest save failed; empty if it did not.
    """

    def __init__(self, path: FilePath, search: BranchAndBound) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a file; got {path!r}.")
        self.path, self.search, self.failure = path, search, ""
        problem = search.problem
        data = np.column_stack([problem.inputs.X, problem.y]) + 0.0
        self._settings = {
            "data": f"{len(data)} rows, sha256 {hashlib.sha256(data.astype('<f8').tobytes()).hexdigest()}",
            "neurons": problem.neurons,
            "bias": problem.inputs.bias,
            "output_bias": problem.output_bias,
            "gap": search.gap,
            "certificate": search.record,
        }
        if os.path.exists(path):
            self._resume()
        self._write()
        self._due = time.perf_counter() + INTERVAL

    def save_if_due(self) -> None:
        """Save, if the last save is old enough."""
        if time.perf_counter() >= self._due:
            self.save()

    def save(self) -> None:
        """Save now. A full disk does not end the search, whose result would be lost with it."""
        began = time.perf_counter()
        try:
            self._write()
            self.failure = ""
        except InputError as error:
            self.failure = str(error)
        now = time.perf_counter()
        self._due = now + max(INTERVAL, 20 * (now - began))

    def _write(self) -> None:
        search, arrays = self.search, dict[str, NDArray[Any]]()
        passes = {name: getattr(search, name) for name in _PASSES}
        if search.shown is search.proof:
            passes["shown"] = None
        header = {
            "settings": self._settings,
            "network": search.problem.network(search.incumbent.best).to_dict(),
            "effort": search.effort,
            "ladder": vars(search.ladder),
        } | {name: _pack(name, work, arrays) for name, work in passes.items()}
        write_archive(self.path, KIND, _VERSION, header, arrays)

    def _resume(self) -> None:
        search, problem = self.search, self.search.problem
        with read_archive(self.path, KIND, _VERSION) as (header, arrays):
            saved = {name: header["settings"][name] for name in self._settings}
            if saved == self._settings:
                search.incumbent.offer(problem.whitened(as_network(header["network"])))
                search.effort, ladder = _count(header, "effort"), header["ladder"]
                rise = as_positive(ladder["rise"], "rise")
                search.ladder = Ladder(_count(ladder, "nodes"), _count(ladder, "last"), rise)
                for name in _PASSES:
                    if header[name] is not None:
                        setattr(search, name, self._unpack(name, header[name], arrays))
                if search.shown and not search.shown.finished:
                    raise ValueError("its bound comes from an unfinished pass")
        if changed := [name for name in saved if saved[name] != self._settings[name]]:
            what = ", ".join("other data" if name == "data" else f"{name}={saved[name]}" for name in changed)
            raise InputError(
                f"{self.path} is the checkpoint of a search with {what}. Resume it with the same data and "
                "settings, or name another file."
            )
        # The same seed would only repeat the restarts that were already tried.
        seed = int(search.incumbent.rng.integers(2**63))
        search.incumbent.rng = np.random.default_rng([seed, search.effort])

    def _unpack(self, name: str, entry: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Pass:
        problem, parts = self.search.problem, list[Closed | Subtree]()
        depths = len(empty_tree(problem).levels)
        limits = [len(problem.samples.rows)] + [1 << problem.neurons] * (len(PATH_FIELDS) - 1)
        for place, (positives, top) in enumerate(entry["parts"]):
            stem = f"{name}_{place}"
            if positives not in range(problem.neurons + 1):
                raise ValueError(f"{stem} is in no tree")
            if top is None:
                codes, values = (arrays[f"{stem}_{key}"].ravel() for key in Tape._fields)
                parts.append(
                    Closed(int(positives), Tape(np.asarray(codes, np.int32), np.asarray(values, float)))
                )
                continue
            # Kernels do not check their indices.
            path = arrays[f"{stem}_path"].astype(np.int64).reshape(-1, len(PATH_FIELDS))
            _, _, free, _, flips = path.T
            if (
                not 0 <= top <= len(path) < depths
                or ((path < 0) | (path >= limits)).any()
                or (flips & ~free).any()
            ):
                raise ValueError(f"{stem} is no path in the tree")
            parts.append(Subtree(int(positives), path, int(top)))
        goal, bound = (math.inf if entry[key] is None else float(entry[key]) for key in ("goal", "bound"))
        work = Pass(
            parts, goal, bool(entry["recording"]), bound, _count(entry, "nodes"), _count(entry, "effort")
        )
        if not bound >= 0 or (work.finished and bound > problem.total * (1 + 1e-6)):
            raise ValueError(f"{name} has an impossible bound")
        return work


def _count(entry: dict[str, Any], key: str) -> int:
    return as_count(entry[key], key, 0, 2**63 - 1)


def _pack(name: str, work: Pass | None, arrays: dict[str, NDArray[Any]]) -> dict[str, Any] | None:
    """A pass's entry in the header. Adds its arrays to `arrays`."""
    if work is None:
        return None
    for place, part in enumerate(work.parts):
        own = {"path": part.path} if isinstance(part, Subtree) else part.tape._asdict()
        arrays.update({f"{name}_{place}_{key}": array for key, array in own.items()})
    return {
        "parts": [[part.positives, part.top if isinstance(part, Subtree) else None] for part in work.parts],
        "goal": work.goal if work.goal < math.inf else None,
        "bound": work.bound if work.bound < math.inf else None,
        "recording": work.recording,
        "nodes": work.nodes,
        "effort": work.effort,
    }
