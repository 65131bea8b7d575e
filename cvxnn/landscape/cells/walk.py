"""The walk through every cell of an arrangement, from neighbour to neighbour, depth first."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_kernel
from cvxnn._compiled.records import by_reference, record_type
from cvxnn._core.arrays import Array
from cvxnn._core.progress import progress_bar
from cvxnn.landscape.cells.flags import FIRST_KEY, CellSet, find_cells, holds, slot_of
from cvxnn.landscape.problem import Indices, Mask

_POSITION = record_type([("cell", np.int64), ("key", np.int64), ("count", np.int64)])


@by_reference
class CellGraph(NamedTuple):
    """Cells in the order of their discovery. A *wall* is 2·hyperplane + the side that the cell is on."""

    parents: NDArray[np.int32]
    doors: NDArray[np.int32]
    """The wall that a cell shares with its parent."""
    starts: Indices
    """Cell c has the walls walls[starts[c]:starts[c + 1]]."""
    walls: NDArray[np.int32]


def walk_cells(
    normals: Array, most: int, tolerance: float, rounding: float, progress: bool | None
) -> CellGraph:
    """The cells of `find_cells`, from the one on the positive side of all normals."""
    count, rank = normals.shape
    with progress_bar("Finding cells", most, progress, "cell") as bar:
        cells = find_cells(normals, most, tolerance, rounding, lambda found: bar.update(found - bar.n))
    most = int(np.count_nonzero(cells.slots))
    # A cell has fewer than 2·rank walls on average.
    graph = CellGraph(
        np.full(most + 1, -1, np.int32),
        np.zeros(most + 1, np.int32),
        np.zeros(most + 2, np.int64),
        np.empty(2 * rank * most + count, np.int32),
    )
    sides, seen, next_wall = np.ones(count, bool), cells.slots == FIRST_KEY, np.empty(most + 1, np.int64)
    position = np.array([(0, FIRST_KEY, 0)], _POSITION)
    with progress_bar("Walking cells", most, progress, "cell") as bar:
        while position["cell"][0] >= 0:
            if not _walk(graph, cells, sides, seen, next_wall, position):
                raise FloatingPointError
            bar.update(position["count"][0] - bar.n)
    found = position["count"][0]
    starts = graph.starts[: found + 1]
    return CellGraph(graph.parents[:found], graph.doors[:found], starts, graph.walls[: starts[-1]])


@lean_kernel
def _walk(
    graph: CellGraph,
    cells: CellSet,
    sides: Mask,
    seen: Mask,
    next_wall: Indices,
    positions: NDArray[np.record],
) -> bool:
    """Go on for a moment. A hyperplane is a wall if crossing it alone leads to a cell.

    Returns False if rounding made more cells or walls than there can be.
    """
    at, steps = positions[0], 5_000_000 // len(sides) + 1
    while at.cell >= 0 and steps:
        cell = at.cell
        if cell == at.count:
            end = next_wall[cell] = graph.starts[cell]
            if cell + 1 == len(graph.parents) or end + len(sides) > len(graph.walls):
                return False
            for h in range(len(sides)):
                if holds(cells, at.key ^ cells.keys[h]):
                    graph.walls[end], end = 2 * h + sides[h], end + 1
            graph.starts[cell + 1], at.count, steps = end, cell + 1, steps - 1
        if next_wall[cell] == graph.starts[cell + 1]:
            h, at.cell = graph.doors[cell] >> 1, graph.parents[cell]
        else:
            wall = graph.walls[next_wall[cell]]
            next_wall[cell] += 1
            slot = slot_of(cells, at.key ^ cells.keys[wall >> 1])
            if seen[slot]:
                continue
            seen[slot], graph.parents[at.count], graph.doors[at.count] = True, cell, wall ^ 1
            h, at.cell = wall >> 1, at.count
        at.key, sides[h] = at.key ^ cells.keys[h], not sides[h]
    return True
