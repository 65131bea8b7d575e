"""Every cell of a central arrangement, as a key: the exclusive-or of the keys of the hyperplanes that it lies
behind.

A *flag* is a chain of r hyperplanes p_1 > p_2 > ... > p_r, each cutting one more dimension off the flat where
the earlier ones meet. Class j holds the hyperplanes that come to contain the flat at step j. Going out along
the flag's last line, then a far shorter way into its plane, and so on, each either way, ends in one of 2^r
cells. The step that leaves flat j settles the sides of class j, all together. Take a cell's highest wall,
then the highest wall of that facet, and so on: this shows that the flags in which each p_j is the lowest of
its class (the bases with no broken circuit) reach every cell.

So the only numerical question is whether a normal lies in the span of some others. Gram–Schmidt answers it,
to a threshold times the residual's sensitivity: how far it moves when each normal moves by 1. No ray or
point of a thin cell is ever computed, and nearly equal samples cost no accuracy beyond their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.records import by_reference, record_type
from cvxnn._core.arrays import Array
from cvxnn.landscape.problem import Indices

FIRST_KEY = 2**62
"""The key of the cell on the positive side of all hyperplanes. No key is 0."""
_STATE = record_type([("level", np.int64), ("found", np.int64), ("tie", np.float64), ("apart", np.float64)])


@by_reference
class CellSet(NamedTuple):
    """A hash table of the cells' keys, with linear probing."""

    keys: Indices
    """Random numbers, one a hyperplane."""
    slots: Indices
    marks: NDArray[np.uint8]
    """A Bloom filter with one hash, which is small enough to stay in the processor's cache."""


@by_reference
class _Flag(NamedTuple):
    """By level: the chain so far."""

    pivots: Indices
    residuals: Array
    """By hyperplane: its normal, less its part in the span of the earlier pivots."""
    sensitivities: Array
    """By hyperplane: squared, and 0 once it is in a class."""
    classes: Indices
    """The exclusive-or of the class's keys."""
    against: Indices
    """That of the hyperplanes which point against their pivot, in this class and the earlier ones."""


def find_cells(
    normals: Array, most: int, tolerance: float, rounding: float, report: Callable[[int], None]
) -> CellSet:
    """The cells, at `most` so many, of distinct unit normals of full rank. Calls `report` with their count.

    Normals within `tolerance` of a degenerate position are taken to be in it, provided that the others lie
    so much further away that no product of two such distances could be the cause. Otherwise the data
    resolves what is that fine, and only those within `rounding` are.
    """
    (count, rank), size = normals.shape, 2 << (most + 1).bit_length()
    keys = np.random.default_rng(0).integers(np.full(count, FIRST_KEY))
    for threshold in (tolerance, rounding):
        cells = CellSet(keys, np.zeros(size, np.int64), np.zeros(size, np.uint8))
        pivots, classes, against = np.zeros((3, rank), np.int64)
        flag = _Flag(pivots, np.tile(normals, (rank, 1, 1)), np.ones((rank, count)), classes, against)
        pivots[0], state = rank - 1, np.array([(0, 0, 0.0, np.inf)], _STATE)
        while state["level"][0] >= 0 and state["found"][0] <= most:
            _add_flags(cells, flag, state, threshold**2, most)
            report(int(state["found"][0]))
        tie, apart = np.sqrt([state["tie"][0], state["apart"][0]])
        if state["found"][0] <= most and (tie <= rounding or apart >= 10 * np.sqrt(tie)):
            return cells
    raise FloatingPointError


@lean_subroutine
def slot_of(cells: CellSet, key: int) -> int:
    """Where a key is, or the empty slot where it would go."""
    slot = key & (len(cells.slots) - 1)
    while cells.slots[slot] and cells.slots[slot] != key:
        slot = (slot + 1) & (len(cells.slots) - 1)
    return slot


@lean_subroutine
def holds(cells: CellSet, key: int) -> bool:
    """Whether there is a cell with this key."""
    marked = cells.marks[key & (len(cells.marks) - 1)] >> (key >> 40 & 7) & 1
    return marked != 0 and cells.slots[slot_of(cells, key)] == key


@lean_subroutine
def _pivot(flag: _Flag, keys: Indices, states: NDArray[np.record], threshold: float) -> bool:
    """Find the class of the level's pivot, and the next level's residuals. False if it is not the lowest."""
    state, rank = states[0], len(flag.pivots)
    level, pivot, last = state.level, flag.pivots[state.level], state.level == rank - 1
    old, new = flag.residuals[level], flag.residuals[min(level + 1, rank - 1)]
    square = 0.0
    for k in range(rank):
        square += old[pivot, k] * old[pivot, k]
    inverse, members, against = 1.0 / square, 0, flag.against[level - 1] if level else 0
    for h in range(len(keys)):
        sensitivity, share, residual = flag.sensitivities[level, h], 0.0, 0.0
        if sensitivity:
            for k in range(rank):
                share += old[h, k] * old[pivot, k]
            share *= inverse
            if not last and h != pivot:
                for k in range(rank):
                    new[h, k] = old[h, k] - share * old[pivot, k]
                    residual += new[h, k] * new[h, k]
            sensitivity += share * share * flag.sensitivities[level, pivot]
            if residual > threshold * sensitivity:
                if residual < state.apart * sensitivity:
                    state.apart = residual / sensitivity
            else:
                if residual > state.tie * sensitivity:
                    state.tie = residual / sensitivity
                if h < pivot:
                    return False
                sensitivity, members, against = 0.0, members ^ keys[h], against ^ keys[h] * (share < 0.0)
        if not last:
            flag.sensitivities[level + 1, h] = sensitivity
    flag.classes[level], flag.against[level] = members, against
    return True


@lean_kernel
def _add_flags(cells: CellSet, flag: _Flag, states: NDArray[np.record], threshold: float, most: int) -> None:
    """Go on through the flags for a moment, or until there are over `most` cells.

    `tie` is the largest squared residual, over its sensitivity, that counted as zero; `apart` is the least
    that did not.
    """
    state, rank, effort = states[0], len(flag.pivots), 5_000_000
    while state.level >= 0 and effort > 0:
        level, effort = state.level, effort - len(cells.keys)
        if flag.pivots[level] >= (flag.pivots[level - 1] if level else len(cells.keys)):
            state.level -= 1
        elif _pivot(flag, cells.keys, states, threshold) and level < rank - 1:
            state.level, flag.pivots[level + 1] = level + 1, rank - 2 - level
            continue
        elif level == rank - 1:  # all that is left is one class, of which hyperplane 0 is the lowest
            key, effort = FIRST_KEY ^ flag.against[level], effort - (1 << rank)
            for step in range(1, (1 << rank) + 1):  # a Gray code: each step crosses one class
                slot, crossed = slot_of(cells, key), 0
                if not cells.slots[slot]:
                    cells.slots[slot], state.found = key, state.found + 1
                    cells.marks[key & (len(cells.marks) - 1)] |= 1 << (key >> 40 & 7)
                    if state.found > most:
                        return
                while crossed < rank - 1 and not step >> crossed & 1:
                    crossed += 1
                key ^= flag.classes[crossed]
            state.level -= 1
        if state.level >= 0:
            flag.pivots[state.level] += 1
