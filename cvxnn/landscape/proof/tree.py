"""The tree of cases that covers all networks. The search grows it, and the checker walks it again.

A node confines each neuron to a cone. It branches on one sample: a child for each way to switch on the
neurons whose cones that sample's hyperplane crosses. A sample that crosses no cone is *decided*, and its
squared error, a convex quadratic there, joins the node's factor. Only the path to one node is in memory.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference, record_type
from cvxnn._core.arrays import Array
from cvxnn.landscape.cone.bounds import ZERO, Cuts, absorb_sample
from cvxnn.landscape.problem import Indices, Samples, TrainingProblem
from cvxnn.landscape.proof.kinks import KinkState, kink_arrays, kink_sides, narrow_kinks
from cvxnn.landscape.proof.rays import CROSSES, cut_cone, side_of, whole_space

MAX_NEURONS = 24
MAX_SIZE = 400
_MAX_RAYS = {1: 2, 2: 4, 3: 32, 4: 64, 5: 96}
"""By rank. Saved certificates rely on these, as they settle which samples a node decides."""
PATH_BYTES = 2**27
_NEVER = 2**31 - 1

_LEVEL = record_type(
    [
        (name, np.int64)
        for name in (
            "undecided",  # how many samples are
            "cuts",
            "tied",  # bit j: neuron j has the sign and the cone of neuron j - 1
            "loose",  # bit j: the rays of neuron j, if any, span more than its cone
            "sample",
            "free",  # bit j: the sample crosses the cone of neuron j
            "first",  # the first child's pattern
            "flips",  # the present child's pattern, exclusive-or the first's; -1 before the first
        )
    ]
)


@by_reference
class Tree(NamedTuple):
    """The path from the root to a node. Arrays are indexed by depth, unless they say otherwise."""

    samples: Samples
    signs: Array
    levels: NDArray[Any]
    factors: Array
    cuts: Cuts
    order: Indices
    """Samples, with a node's undecided ones first."""
    swaps: Indices
    """For each place in `order`, where its decided sample came from; then the count of undecided ones."""
    floors: Array
    """By sample: an error that the signs make certain. The factor holds it while the sample is undecided."""
    since: NDArray[np.int32]
    """By sample and neuron: twice the depth that fixed the side, plus the side."""
    cones: Indices
    """By depth and neuron: the depth that holds its rays, their count and the count of lines."""
    rays: Array
    masks: Indices
    heights: Array
    row: Array
    one_input: bool
    kinks: KinkState


@by_reference
class Tape(NamedTuple):
    """The nodes in depth-first order, with their multipliers; the format is in docs/landscape.md."""

    codes: NDArray[np.int32]
    values: Array


def searchable(problem: TrainingProblem) -> bool:
    """Whether the network is small enough for a tree."""
    return problem.neurons <= MAX_NEURONS and problem.size <= MAX_SIZE


def empty_tree(problem: TrainingProblem) -> Tree:
    """Storage for any path, or for as long a one as fits into 128 MiB."""
    (count, rank), neurons, size = problem.samples.rows.shape, problem.neurons, problem.size
    one_input = problem.inputs.bias and rank == 2
    most = 0 if one_input else _MAX_RAYS.get(rank, 0)
    level_bytes = 8 * ((size + 1) ** 2 + neurons * ((most + 1) * (rank + 1) + 6) + 8)
    depths = min(count, PATH_BYTES // level_bytes) + 1
    return Tree(
        problem.samples,
        np.ones(neurons),
        np.empty(depths, _LEVEL),
        np.empty((depths, size + 1, size + 1)),
        Cuts(np.empty((depths * neurons, rank)), np.empty(depths * neurons, np.int64)),
        np.arange(count),
        np.empty(count + 1, np.int64),
        np.zeros(count),
        np.empty((count, neurons), np.int32),
        np.empty((depths, neurons, 3), np.int64),
        np.empty((depths, neurons, most, rank)),
        np.empty((depths, neurons, most), np.int64),
        np.empty(most),
        np.empty(size + 1),
        one_input,
        kink_arrays(problem.samples, depths, neurons, one_input),
    )


def make_root(tree: Tree, problem: TrainingProblem, positives: int) -> None:
    """Make the root for networks whose first `positives` neurons add to the output and the rest subtract."""
    neurons, rank = problem.neurons, problem.rank
    tree.signs[:positives], tree.signs[positives:] = 1.0, -1.0
    everyone = (1 << neurons) - 1
    has_rays = tree.one_input or len(tree.heights) > 0
    tree.levels[0] = (
        len(tree.order),
        0,
        everyone & ~(1 << positives | 1),
        0 if has_rays else everyone,
        0,
        0,
        0,
        0,
    )
    tree.factors[0] = 0.0
    tree.factors[0, -1, -1], tree.floors[:] = problem.scatter, 0.0
    if positives in (0, neurons) and not problem.output_bias and not tree.one_input:
        tree.floors[:] = tree.samples.counts * np.minimum(tree.signs[0] * tree.samples.targets, 0) ** 2
        tree.factors[0, -1, -1] += tree.floors.sum()
    tree.order[:], tree.swaps[-1] = np.arange(len(tree.order)), len(tree.order)
    tree.since[:] = _NEVER
    tree.cones[0] = (0, rank, rank)
    if tree.one_input:
        tree.kinks.intervals[0] = (0, len(tree.order), 0)
    elif has_rays:
        for j in range(neurons):
            whole_space(tree.rays[0, j], tree.masks[0, j])


@lean_subroutine
def start_branch(tree: Tree, depth: int, sample: int, preferred: int) -> None:
    """Branch on an undecided sample, starting with the child nearest to the pattern `preferred`."""
    level, free, on = tree.levels[depth], 0, 0
    if tree.one_input:
        free, on = kink_sides(tree.kinks.intervals[depth], sample)
    else:
        for j in range(len(tree.signs)):
            if tree.since[sample, j] >> 1 > depth:
                free |= 1 << j
            else:
                on |= (tree.since[sample, j] & 1) << j
    level.sample, level.free, level.first, level.flips = sample, free, on | preferred & free, -1


@lean_subroutine
def rule_out(tree: Tree, depth: int, neuron: int, side: int) -> None:
    """Drop the children that put the branching sample on a side shown to be impossible."""
    level = tree.levels[depth]
    level.free &= ~(1 << neuron)
    level.first = level.first & ~(1 << neuron) | (1 - side) << neuron


@lean_subroutine
def next_flips(tied: int, free: int, first: int, flips: int) -> int:
    """The `flips` of a branch's next child, or -1 if there is none."""
    while flips != free:
        flips = 0 if flips < 0 else (flips - free) & free
        pattern = first ^ flips
        # Swapping two tied neurons turns the child (off, on) into its sibling (on, off).
        if not tied & pattern & ~(pattern << 1):
            return flips
    return -1


@lean_subroutine
def next_child(tree: Tree, depth: int, top: int) -> int:
    """Pick the next child of the branch at `depth`, or of an ancestor down to `top`: its depth, or -1."""
    while depth >= top:
        level = tree.levels[depth]
        level.flips = next_flips(level.tied, level.free, level.first, level.flips)
        if level.flips >= 0:
            return depth + 1
        depth -= 1
    return -1


@lean_subroutine
def descend(tree: Tree, depth: int) -> None:
    """Make the child that was picked for the branch at `depth`."""
    parent, child, factor = tree.levels[depth], tree.levels[depth + 1], tree.factors[depth + 1]
    pattern = parent.first ^ parent.flips
    for k in range(len(factor)):
        for column in range(len(factor)):
            factor[k, column] = tree.factors[depth, k, column]
    child.tied, child.loose = parent.tied & ~(pattern ^ pattern << 1), parent.loose
    if tree.one_input:
        child.cuts = 2 * len(tree.signs)
        child.undecided = narrow_kinks(
            tree.kinks, depth, parent.sample, pattern, tree.samples, tree.signs, factor, tree.row, tree.cuts
        )
    else:
        _decide(tree, depth, pattern, _add_cuts(tree, depth, pattern))


@lean_subroutine
def _add_cuts(tree: Tree, depth: int, pattern: int) -> int:
    """Cut the child's cones. Returns the bits of the neurons that have new rays."""
    parent, child, cuts = tree.levels[depth], tree.levels[depth + 1], tree.cuts
    child.cuts, changed = parent.cuts, 0
    for j in range(len(tree.signs)):
        home, count, lines = tree.cones[depth, j, 0], tree.cones[depth, j, 1], tree.cones[depth, j, 2]
        if parent.free >> j & 1:
            normal = cuts.normals[child.cuts]
            for k in range(len(normal)):
                normal[k] = (2 * (pattern >> j & 1) - 1) * tree.samples.normals[parent.sample, k]
            cuts.owners[child.cuts] = j
            child.cuts += 1
            if len(tree.heights):
                new_count, new_lines = cut_cone(
                    tree.rays[home, j],
                    tree.masks[home, j],
                    count,
                    lines,
                    normal,
                    tree.samples.tolerance,
                    tree.rays[depth + 1, j],
                    tree.masks[depth + 1, j],
                    tree.heights,
                )
                if new_count < 0:
                    child.loose |= 1 << j
                else:
                    home, count, lines, changed = depth + 1, new_count, new_lines, changed | 1 << j
        tree.cones[depth + 1, j, 0], tree.cones[depth + 1, j, 1] = home, count
        tree.cones[depth + 1, j, 2] = lines
    return changed


@lean_subroutine
def _decide(tree: Tree, depth: int, pattern: int, changed: int) -> None:
    """Move the samples that cross no cone any more from the undecided ones into the child's factor."""
    parent, samples, cones = tree.levels[depth], tree.samples, tree.cones[depth + 1]
    # With the swaps of earlier children undone, a node depends on its path alone, to the last bit. So the
    # checker, which walks the whole tree, meets the numbers that a task met in its part.
    for back in range(tree.swaps[-1], parent.undecided):
        place = tree.swaps[back]
        tree.order[place], tree.order[back] = tree.order[back], tree.order[place]
    left = parent.undecided
    for place in range(parent.undecided - 1, -1, -1):
        i, on, decided = tree.order[place], ZERO, True
        for j in range(len(tree.signs)):
            if tree.since[i, j] >> 1 > depth:
                side = CROSSES
                if i == parent.sample:
                    side = pattern >> j & 1
                elif changed >> j & 1:
                    rays = tree.rays[depth + 1, j]
                    side = side_of(rays, cones[j, 1], cones[j, 2], samples.normals[i], samples.tolerance)
                tree.since[i, j] = _NEVER if side == CROSSES else 2 * (depth + 1) + side
                decided &= side != CROSSES
            on |= (tree.since[i, j] & 1) << j
        if decided:
            absorb_sample(tree.factors[depth + 1], tree.row, samples, tree.signs, i, on)
            tree.factors[depth + 1, -1, -1] -= tree.floors[i]
            left -= 1
            tree.order[place], tree.order[left], tree.swaps[left] = tree.order[left], i, place
    tree.levels[depth + 1].undecided = tree.swaps[-1] = left
