"""The kernel that visits every cell of a central arrangement, from neighbour to neighbour, depth first."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array
from cvxnn._core.progress import progress_bar
from cvxnn.landscape.bounds import ZERO, Cuts, excludes
from cvxnn.landscape.cone import Workspace, aim, solve_cone, workspace
from cvxnn.landscape.problem import Indices, Mask
from cvxnn.landscape.rays import CROSSES, cut_cone, side_of, whole_space

_RAYS, _RAY_RANK = 128, 6


@by_reference
class CellGraph(NamedTuple):
    """Cells in the order of their discovery. A *wall* is 2·hyperplane + the side that the cell is on."""

    parents: NDArray[np.int32]
    doors: NDArray[np.int32]
    """The wall that a cell shares with its parent."""
    starts: Indices
    """Cell c has the walls walls[starts[c]:starts[c + 1]]."""
    walls: NDArray[np.int32]


@by_reference
class _Walker(NamedTuple):
    inward: Array
    """The normals, turned to point into the present cell."""
    sides: Mask
    keys: Indices
    """Random numbers, one a hyperplane. A cell's key is the exclusive-or of those crossed to reach it."""
    seen: Indices
    next_wall: Indices
    position: Indices
    """The present cell, its key, and the count of cells."""
    candidates: Indices
    cuts: Cuts
    rays: Array
    masks: Indices
    heights: Array
    owners: Indices


def walk_cells(normals: Array, most: int, tolerance: float, progress: bool | None) -> CellGraph:
    """All cells, at `most` so many, of distinct unit normals of full rank whose positive sides meet."""
    count, rank = normals.shape
    # A cell has fewer than 2·rank walls on average.
    graph = CellGraph(
        np.full(most + 1, -1, np.int32),
        np.zeros(most + 1, np.int32),
        np.zeros(most + 2, np.int64),
        np.empty(2 * rank * most + count, np.int32),
    )
    walker = _Walker(
        normals.copy(),
        np.ones(count, bool),
        np.random.default_rng(0).integers(np.full(count, 2**62)),
        np.zeros(2 << (most + 1).bit_length(), np.int64),
        np.empty(most + 1, np.int64),
        np.array([0, 2**62, 0]),
        np.empty(count, np.int64),
        Cuts(np.empty((count, rank)), np.empty(count, np.int64)),
        np.empty((2, _RAYS, rank)),
        np.empty((2, _RAYS), np.int64),
        np.empty(_RAYS),
        np.empty(64, np.int64),
    )
    walker.seen[0] = 2**62
    work = workspace(rank, rank)
    with progress_bar("Walking cells", most, progress, "cell") as bar:
        while walker.position[0] >= 0:
            if not _walk(graph, walker, work, tolerance, 2_000_000 // (count * rank) + 1):
                raise FloatingPointError
            bar.update(walker.position[2] - bar.n)
    found = walker.position[2]
    starts = graph.starts[: found + 1]
    return CellGraph(graph.parents[:found], graph.doors[:found], starts, graph.walls[: starts[-1]])


@lean_subroutine
def _list_candidates(graph: CellGraph, walker: _Walker, parent: int, tolerance: float) -> int:
    """The hyperplanes on which enough of the cell's edges lie, or all if it has too many edges."""
    total, rank = walker.inward.shape
    count, lines, now = rank if rank <= _RAY_RANK else -1, rank, 0
    if count > 0:
        whole_space(walker.rays[0], walker.masks[0])
    for place in range(64):
        walker.owners[place] = -1
    # The parent's walls come first, as they nearly enclose the cell.
    first, last = (graph.starts[parent], graph.starts[parent + 1]) if parent >= 0 else (0, 0)
    for step in range(first - last, total):
        h = graph.walls[last + step] >> 1 if step < 0 else step
        rays, masks, normal = walker.rays[now], walker.masks[now], walker.inward[h]
        if count > 0 and side_of(rays, count, lines, normal, tolerance) == CROSSES:
            now = 1 - now
            count, lines, place = cut_cone(
                rays,
                masks,
                count,
                lines,
                normal,
                tolerance,
                walker.rays[now],
                walker.masks[now],
                walker.heights,
            )
            walker.owners[place] = h
    if count < 0:
        for h in range(total):
            walker.candidates[h] = h
        return total
    found = 0
    for place in range(62):
        if walker.owners[place] >= 0:
            edges = 0
            for r in range(count):
                edges += walker.masks[now, r] >> place & 1
            if edges >= rank - 1:
                walker.candidates[found] = walker.owners[place]
                found += 1
    return found


@lean_subroutine
def _is_new(seen: Indices, key: int) -> bool:
    slot = key & (len(seen) - 1)
    while seen[slot] and seen[slot] != key:
        slot = (slot + 1) & (len(seen) - 1)
    new = seen[slot] == 0
    seen[slot] = key
    return new


@lean_kernel
def _walk(graph: CellGraph, walker: _Walker, work: Workspace, tolerance: float, steps: int) -> bool:
    """Discover up to `steps` more cells. Returns False if rounding made more than there can be."""
    cell, key, count, cuts = walker.position[0], walker.position[1], walker.position[2], walker.cuts
    while cell >= 0 and steps:
        if cell == count:
            end = graph.starts[cell]
            total = _list_candidates(graph, walker, graph.parents[cell] + ZERO, tolerance)
            if count + 1 == len(graph.parents) or end + total > len(graph.walls):
                return False
            for c in range(total):
                cuts.owners[c] = 0
                for k in range(cuts.normals.shape[1]):
                    cuts.normals[c, k] = walker.inward[walker.candidates[c], k]
            for c in range(total):
                cuts.owners[c] = 1  # a wall is a cut that the others do not imply
                aim(cuts.normals[c], -1.0, work)
                used = solve_cone(work.distance, cuts, total, ZERO, np.inf, work)
                if not excludes(cuts.normals[c], -1.0, cuts, work.multipliers, used, tolerance):
                    cuts.owners[c] = 0
                    graph.walls[end] = 2 * walker.candidates[c] + walker.sides[walker.candidates[c]]
                    end += 1
            graph.starts[cell + 1], walker.next_wall[cell] = end, graph.starts[cell]
            count, steps = count + 1, steps - 1
        if walker.next_wall[cell] == graph.starts[cell + 1]:
            h, cell = graph.doors[cell] >> 1, graph.parents[cell]
        else:
            wall = graph.walls[walker.next_wall[cell]]
            walker.next_wall[cell] += 1
            if not _is_new(walker.seen, key ^ walker.keys[wall >> 1]):
                continue
            graph.parents[count], graph.doors[count] = cell, wall ^ 1
            h, cell = wall >> 1, count
        key, walker.sides[h] = key ^ walker.keys[h], not walker.sides[h]
        for k in range(cuts.normals.shape[1]):
            walker.inward[h, k] = -walker.inward[h, k]
    walker.position[0], walker.position[1], walker.position[2] = cell, key, count
    return True
