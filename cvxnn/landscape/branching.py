"""The branch and bound's kernel: depth first, resumable, and closing leaves only through `bounds`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn.arrays import Array
from cvxnn.landscape.compiled import lean_kernel, subroutine
from cvxnn.landscape.bounds import checked_bound, excludes
from cvxnn.landscape.cone import Workspace, project, solve_cone
from cvxnn.landscape.kinks import middle_sample
from cvxnn.landscape.local import forward, total_loss
from cvxnn.landscape.tree import Tree, next_node, rule_out, start_branch

STATE = np.dtype(
    [
        ("depth", np.int64),  # of the next node to judge; -1 when the tree is finished
        ("top", np.int64),  # depth of the subtree's root
        ("nodes", np.int64),
        ("codes", np.int64),  # entries written to the tape
        ("values", np.int64),
        ("bound", np.float64),  # the least checked bound of any leaf
        ("best", np.float64),  # the least loss seen
        ("goal", np.float64),  # a leaf needs no higher bound than this
        ("share", np.float64),  # nor one higher than share·best - margin
        ("margin", np.float64),
    ]
)


class Tape(NamedTuple):
    """The nodes in depth-first order, with their multipliers; the format is in docs/landscape.md."""

    codes: NDArray[np.int32]
    values: Array


@subroutine
def _write(tape: Tape, state: Any, code: int) -> None:
    if len(tape.codes):
        tape.codes[state.codes] = code
        state.codes += 1


@subroutine
def _write_multipliers(tape: Tape, state: Any, work: Workspace, count: int) -> None:
    _write(tape, state, -1 - count)
    for p in range(count if len(tape.codes) else 0):
        _write(tape, state, work.multipliers.cuts[p])
        tape.values[state.values] = work.multipliers.values[p]
        state.values += 1


@subroutine
def _choose(tree: Tree, depth: int, theta: Array) -> tuple[int, float]:
    """The sample to branch on, and the loss of the node's network on the undecided samples if known."""
    undecided, samples = tree.levels[depth].undecided, tree.samples
    if tree.one_input and undecided:
        return middle_sample(tree.kinks.intervals[depth]), np.inf
    sample, worst, total = -1, -1.0, 0.0
    for place in range(undecided):
        i = tree.order[place]
        error = samples.counts[i] * (forward(samples.rows[i], tree.signs, theta) - samples.targets[i]) ** 2
        total += error
        if error > worst:
            sample, worst = i, error
    return sample, total


@subroutine
def _branch(tree: Tree, depth: int, sample: int, work: Workspace, tape: Tape, state: Any) -> None:
    level, normal, preferred = tree.levels[depth], tree.samples.normals[sample], 0
    for j in range(len(tree.signs)):
        height = 0.0
        for k in range(len(normal)):
            height += normal[k] * work.theta[j * len(normal) + k]
        preferred |= (height > 0.0) << j
        tree.row[j] = height
    start_branch(tree, depth, sample, preferred)
    _write(tape, state, sample)
    _write(tape, state, preferred)
    for j in range(len(tree.signs) if level.free & level.loose else 0):
        for side in range(2):
            sign = 2.0 * side - 1.0
            if (level.free & level.loose) >> j & 1 and sign * tree.row[j] < 1e-6:
                count = project(normal, sign, tree.cuts, level.cuts, j, work)
                if excludes(normal, sign, tree.cuts, work.multipliers, count, tree.samples.tolerance):
                    rule_out(tree, depth, j, side)
                    _write(tape, state, 2 * j + side)
                    _write_multipliers(tape, state, work, count)
    _write(tape, state, -1)


@lean_kernel
def explore(tree: Tree, work: Workspace, tape: Tape, states: NDArray[Any], best: Array, effort: int) -> int:
    """Judge nodes until the tree is finished, the tape is full or about `effort` nanoseconds are spent.

    Writes each improved network's theta to `best`. Returns the effort that is left.
    """
    state, n, tolerance = states[0], len(best), tree.samples.tolerance
    room = len(tape.codes) - 2 * (n + 2) * (len(tree.signs) + 2)
    while state.depth >= 0 and effort > 0 and (state.codes < room or not len(tape.codes)):
        depth = state.depth
        level, factor = tree.levels[depth], tree.factors[depth]
        cutoff = min(state.goal, state.share * state.best - state.margin)
        bound, count, sample, enough = factor[n, n], 0, -1, cutoff - factor[n, n]
        while bound < cutoff:
            count = solve_cone(factor, tree.cuts, level.cuts, -1, enough, work)
            bound = checked_bound(factor, tree.cuts, work.multipliers, count, tolerance)
            if bound >= cutoff:
                break
            sample, rest = _choose(tree, depth, work.theta)
            if bound + rest < cutoff:
                loss = tree.factors[0, n, n] + total_loss(tree.samples, tree.signs, work.theta)
                effort -= len(tree.order) * n
                if loss < state.best:
                    state.best = loss
                    cutoff = min(state.goal, state.share * loss - state.margin)
                    for k in range(n):
                        best[k] = work.theta[k]
            if sample >= 0 or enough == np.inf:
                break
            enough = np.inf  # the last chance to close this leaf: solve it to the end
        state.nodes += 1
        scanned = tree.levels[max(depth - 1, 0)].undecided if not tree.one_input else 0
        effort -= n * (10 * n + 3 * level.cuts + 5 * scanned) + 100
        if bound >= cutoff or sample < 0 or depth + 1 == len(tree.levels):
            state.bound = min(state.bound, bound)
            _write_multipliers(tape, state, work, count)
            depth -= 1
        else:
            _branch(tree, depth, sample, work, tape, state)
        state.depth = next_node(tree, depth, state.top)
    return effort
