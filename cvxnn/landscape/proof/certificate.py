"""A proof of a bound that stands alone: the data, a network, and the tree with its multipliers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.records import record_type
from cvxnn._core.arrays import Array, as_matrix
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn._core.result import Check, Result, Status
from cvxnn.landscape.cone.bounds import ZERO, Multipliers, checked_bound, empty_multipliers, excludes
from cvxnn.landscape.network import NetworkResult, ReluNetwork, as_network
from cvxnn.landscape.problem import TrainingProblem, as_gap, refuse_exact
from cvxnn.landscape.proof.tree import (
    Tape,
    Tree,
    descend,
    empty_tree,
    make_root,
    next_child,
    rule_out,
    searchable,
    start_branch,
)

KIND = "relu certificate"
_VERSION = 1
_FINISHED, _PAUSED, _BROKEN = 0, 1, 2
_CURSOR = record_type([(name, np.int64) for name in ("depth", "code", "value", "nodes")] + [("bound", float)])


@dataclass(frozen=True, eq=False)
class Certificate:
    """Shows that no network shaped like `network` has a loss below `bound` on `X` and `y`.

    Attributes:
        gap: The relative gap within which the network counts as optimal.
        trees: For each count of positive neurons, its tree; none if the bound needs no tree.
    """

    X: Array = field(repr=False)
    y: Array = field(repr=False)
    network: ReluNetwork
    bound: float
    gap: float
    trees: tuple[Tape, ...] = field(repr=False)

    def save(self, path: FilePath) -> None:
        """Write one file, which `cvxnn check` reads."""
        header = {"network": self.network.to_dict(), "bound": self.bound, "gap": self.gap}
        arrays: dict[str, Any] = {"X": self.X, "y": self.y}
        for positives, tape in enumerate(self.trees):
            arrays |= {f"codes_{positives}": tape.codes, f"values_{positives}": tape.values}
        write_archive(path, KIND, _VERSION, header, arrays)

    @classmethod
    def load(cls, path: FilePath) -> Certificate:
        """Read what `save` wrote."""
        with read_archive(path, KIND, _VERSION) as (header, arrays):
            trees = tuple(
                Tape(
                    arrays[f"codes_{k}"].astype(np.int32).ravel(), arrays[f"values_{k}"].astype(float).ravel()
                )
                for k in range(sum(name.startswith("codes_") for name in arrays))
            )
            network, bound, gap = as_network(header["network"]), float(header["bound"]), as_gap(header["gap"])
            X = as_matrix(arrays["X"], "X")
            return cls(X, arrays["y"], network, bound, gap, trees)

    def check(self) -> NetworkResult:
        """Walk the trees without solving anything, and judge the network by the bound that they show.

        The status is optimal if the gap is closed, feasible if the bound holds but leaves a gap, and
        failed if the trees miss a case or do not show the bound.
        """
        problem = TrainingProblem.of(self.X, self.y, self.network)
        try:
            inner, nodes = self._walk(problem)
        except InputError as error:
            inner, nodes, fault = 0.0, 0, str(error)
        else:
            shown = problem.safe_bound(inner)
            holds = problem.proves(shown, self.bound, 1e-9)
            fault = "" if holds else f"The leaves show a bound of {shown:.10g}, not {self.bound:.10g}."
        message = "The bound holds, but is too low to show that the network is optimal."
        result = problem.result(
            self.network,
            problem.safe_bound(inner),
            self.gap,
            Status.FEASIBLE,
            message,
            solver="certificate",
            iterations=nodes,
        )
        return replace(result, status=Status.FAILED, message=f"{fault} Solve again.") if fault else result

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """What `cvxnn.check` calls: `check`, for the network and the claims of a result."""
        refuse_exact(exact)
        gap = self.gap if tolerance is None else as_gap(tolerance)
        found = replace(self, network=self.network.with_parameters(result.x), gap=gap).check()
        allowed = TrainingProblem.of(self.X, self.y, self.network).allowed_gap(found.value, gap)
        fault = found.message if found.status == Status.FAILED else ""
        return Check.of(result, found.status, found.value, found.bound, allowed, fault=fault)

    def _walk(self, problem: TrainingProblem) -> tuple[float, int]:
        if not self.trees:
            return problem.scatter, 0
        if len(self.trees) != problem.neurons + 1 or not searchable(problem):
            raise InputError("The certificate lacks a tree for each count of positive neurons.")
        tree, multipliers = empty_tree(problem), empty_multipliers(problem.size)
        cursor = np.array([(0, 0, 0, 0, np.inf)], _CURSOR)
        for positives, tape in enumerate(self.trees):
            make_root(tree, problem, positives)
            cursor["depth"] = cursor["code"] = cursor["value"] = 0
            while (outcome := _replay(tree, tape, multipliers, cursor)) == _PAUSED:
                pass
            if outcome == _BROKEN or cursor["code"][0] != len(tape.codes):
                raise InputError(f"The tree for {positives} positive neuron(s) does not cover all networks.")
        return float(cursor["bound"][0]), int(cursor["nodes"][0])


@lean_subroutine
def _read(tape: Tape, cursor: Any) -> int:
    """The next code, or past the end one that is valid nowhere."""
    cursor.code += 1
    return tape.codes[cursor.code - 1] if cursor.code <= len(tape.codes) else -(2**40)


@lean_subroutine
def _read_multipliers(tape: Tape, cursor: Any, count: int, cuts: int, multipliers: Multipliers) -> bool:
    if not 0 <= count <= min(len(multipliers.cuts), len(tape.values) - cursor.value):
        return False
    for p in range(count):
        multipliers.cuts[p], multipliers.values[p] = _read(tape, cursor), tape.values[cursor.value]
        cursor.value += 1
        if not (0 <= multipliers.cuts[p] < cuts and 0.0 <= multipliers.values[p] < np.inf):
            return False
    return True


@lean_subroutine
def _read_branch(
    tree: Tree, depth: int, sample: int, tape: Tape, cursor: Any, multipliers: Multipliers
) -> bool:
    if (
        sample >= len(tree.order)
        or depth + 1 == len(tree.levels)
        or (tree.one_input and not depth and sample)
    ):
        return False
    level, undecided = tree.levels[depth], tree.one_input
    for place in range(0 if tree.one_input else level.undecided):
        undecided |= tree.order[place] == sample
    start_branch(tree, depth, sample, _read(tape, cursor))
    while undecided:
        case = _read(tape, cursor)
        if case == -1:
            return True
        count = -1 - _read(tape, cursor)
        if not 0 <= case < 2 * len(tree.signs) or not (level.free & level.loose) >> (case >> 1) & 1:
            break
        if not _read_multipliers(tape, cursor, count, level.cuts, multipliers):
            break
        for p in range(count):
            undecided &= tree.cuts.owners[multipliers.cuts[p]] == case >> 1
        normal, sign = tree.samples.normals[sample], 2.0 * (case & 1) - 1.0
        undecided &= excludes(normal, sign, tree.cuts, multipliers, count, tree.samples.tolerance)
        rule_out(tree, depth, case >> 1, case & 1)
    return False


@lean_kernel
def _replay(tree: Tree, tape: Tape, multipliers: Multipliers, cursors: Any) -> int:
    """Visit every child that the tree's rules demand, and read from the tape what became of it."""
    cursor = cursors[0]
    for _ in range(20_000):
        depth, code = cursor.depth, _read(tape, cursor)
        cursor.nodes += 1
        if code >= 0:
            if not _read_branch(tree, depth, code, tape, cursor, multipliers):
                return _BROKEN
        elif _read_multipliers(tape, cursor, -1 - code, tree.levels[depth].cuts, multipliers):
            bound = checked_bound(
                tree.factors[depth], tree.cuts, multipliers, -1 - code, tree.samples.tolerance
            )
            cursor.bound = min(cursor.bound, bound)
            depth -= 1
        else:
            return _BROKEN
        cursor.depth = next_child(tree, depth, ZERO)
        if cursor.depth < 0:
            return _FINISHED
        descend(tree, cursor.depth - 1)
    return _PAUSED
