"""The branch and bound's kernel: depth first, resumable, and closing leaves only through `bounds`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.records import record_type
from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.active_set import ALL_NEURONS, Workspace, aim, solve_cone
from cvxnn.landscape.cone.bounds import ZERO, checked_bound, excludes
from cvxnn.landscape.heuristics.incumbent import forward, total_loss
from cvxnn.landscape.proof.kinks import middle_sample
from cvxnn.landscape.proof.tree import Tape, Tree, descend, next_child, rule_out, start_branch

STATE = record_type(
    [
        ("depth", np.int64),  # of the next node to judge; -1 when the tree is finished
        ("built", np.int64),  # the path's nodes exist down to this depth
        ("top", np.int64),  # branches above this depth belong to other subtrees
        ("nodes", np.int64),
        ("codes", np.int64),  # entries written to the tape
        ("values", np.int64),
        ("bound", np.float64),  # the least checked bound of any leaf
        ("best", np.float64),  # the least loss seen
        ("goal", np.float64),  # a leaf needs no higher bound than this
        ("share", np.float64),  # nor one higher than share·best - rounding·√best - margin
        ("rounding", np.float64),
        ("margin", np.float64),
        ("scatter", np.float64),
    ]
)


@lean_subroutine
def _write(tape: Tape, state: Any, code: int) -> None:
    if len(tape.codes):
        tape.codes[state.codes] = code
        state.codes += 1


@lean_subroutine
def _write_multipliers(tape: Tape, state: Any, work: Workspace, count: int) -> None:
    _write(tape, state, -1 - count)
    for p in range(count if len(tape.codes) else 0):
        _write(tape, state, work.multipliers.cuts[p])
        tape.values[state.values] = work.multipliers.values[p]
        state.values += 1


@lean_subroutine
def _choose(tree: Tree, depth: int, theta: Array) -> tuple[int, float]:
    """The sample to branch on, and what the undecided samples add to the loss of `theta`, if known."""
    undecided, samples = tree.levels[depth].undecided, tree.samples
    if tree.one_input and undecided:
        return middle_sample(tree.kinks.intervals[depth]), np.inf
    sample, worst, total = -1, -1.0, 0.0
    for place in range(undecided):
        i = tree.order[place]
        error = samples.counts[i] * (forward(samples.rows[i], tree.signs, theta) - samples.targets[i]) ** 2
        error -= tree.floors[i]
        total += error
        if len(tree.signs) == 1:
            # Favour a sample that needs the neuron: the child that switches it off is soon closed.
            constant = theta[len(theta) - 1] if len(theta) > samples.rows.shape[1] else 0.0
            error += 10.0 * np.sqrt(abs(error)) * max(tree.signs[0] * (samples.targets[i] - constant), 0.0)
        if error > worst:
            sample, worst = i, error
    return sample, total


@lean_subroutine
def _pattern(normal: Array, neurons: int, theta: Array, heights: Array) -> int:
    """The bits of the neurons that a sample activates. Leaves their preactivations in `heights`."""
    pattern = 0
    for j in range(neurons):
        heights[j] = 0.0
        for k in range(len(normal)):
            heights[j] += normal[k] * theta[j * len(normal) + k]
        pattern |= (heights[j] > 0.0) << j
    return pattern


@lean_subroutine
def _cutoff(state: Any) -> float:
    return min(state.goal, state.share * state.best - state.rounding * np.sqrt(state.best) - state.margin)


@lean_kernel
def explore(tree: Tree, work: Workspace, tape: Tape, states: NDArray[Any], best: Array, effort: int) -> int:
    """Judge nodes until the tree is finished, the tape is full or about `effort` nanoseconds are spent.

    Writes each improved network's theta to `best`. Returns the effort that is left.
    """
    state, n, tolerance = states[0], len(best), tree.samples.tolerance
    capacity = len(tape.codes) - 2 * (n + 2) * (len(tree.signs) + 2)
    while state.depth >= 0 and effort > 0 and (state.codes < capacity or not len(tape.codes)):
        depth = state.depth
        for above in range(state.built, depth):
            descend(tree, above)
        level, factor = tree.levels[depth], tree.factors[depth]
        cutoff = _cutoff(state)
        bound, count, sample, enough = factor[n, n], ZERO, ZERO - 1, cutoff - factor[n, n]
        while bound < cutoff:
            count = solve_cone(factor, tree.cuts, level.cuts, ALL_NEURONS, enough, work)
            bound = checked_bound(factor, tree.cuts, work.multipliers, count, tolerance)
            if bound >= cutoff:
                break
            sample, rest = _choose(tree, depth, work.theta)
            if bound + rest < cutoff:
                loss = state.scatter + total_loss(tree.samples, tree.signs, work.theta)
                effort -= len(tree.order) * n
                if loss < state.best:
                    state.best = loss
                    cutoff = _cutoff(state)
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
            normal = tree.samples.normals[sample]
            preferred = _pattern(normal, len(tree.signs), work.theta, tree.row)
            start_branch(tree, depth, sample, preferred)
            _write(tape, state, sample)
            _write(tape, state, preferred)
            for case in range(2 * len(tree.signs) if level.free & level.loose else 0):
                j, sign = case >> 1, 2.0 * (case & 1) - 1.0
                if (level.free & level.loose) >> j & 1 and sign * tree.row[j] < 1e-6:
                    aim(normal, sign, work)
                    count = solve_cone(work.distance, tree.cuts, level.cuts, j, np.inf, work)
                    if excludes(normal, sign, tree.cuts, work.multipliers, count, tolerance):
                        rule_out(tree, depth, j, case & 1)
                        _write(tape, state, case)
                        _write_multipliers(tape, state, work, count)
            _write(tape, state, ZERO - 1)
        state.depth = next_child(tree, depth, state.top)
        state.built = state.depth - 1
    return effort
