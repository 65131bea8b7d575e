"""A cone in few dimensions as the span of its edges (the double description method).

The first `lines` generators may be scaled by any number, the rest by non-negative ones. Each carries a bit
mask of the cuts on which it lies. Whether a hyperplane crosses the cone is then a few dot products.
"""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._core.arrays import Array
from cvxnn.landscape.problem import Indices

CROSSES = -1


@lean_subroutine
def whole_space(rays: Array, masks: Indices) -> None:
    """Write the cone without cuts: as many lines as dimensions."""
    for r in range(rays.shape[1]):
        masks[r] = 0
        for k in range(rays.shape[1]):
            rays[r, k] = 1.0 if r == k else 0.0


@lean_subroutine
def side_of(rays: Array, count: int, lines: int, normal: Array, tolerance: float) -> int:
    """1 or 0 if the cone lies on the positive or the other side of a hyperplane, or else CROSSES."""
    above = below = False
    for r in range(count):
        height = 0.0
        for k in range(len(normal)):
            height += rays[r, k] * normal[k]
        above |= (abs(height) if r < lines else height) > tolerance
        below |= (abs(height) if r < lines else -height) > tolerance
    return CROSSES if above and below else int(above)


@lean_subroutine
def _combine(out: Array, a: float, first: Array, b: float, second: Array) -> None:
    length = 0.0
    for k in range(len(out)):
        out[k] = a * first[k] + b * second[k]
        length += out[k] * out[k]
    inverse = 1.0 / np.sqrt(length)
    for k in range(len(out)):
        out[k] *= inverse


@lean_subroutine
def cut_cone(
    rays: Array,
    masks: Indices,
    count: int,
    lines: int,
    normal: Array,
    tolerance: float,
    new_rays: Array,
    new_masks: Indices,
    heights: Array,
) -> tuple[int, int]:
    """Keep the part with normal·w ≥ 0. Returns its count, or -1 if that would not fit, and its lines."""
    rank, used, pivot, steepest = len(normal), 0, -1, tolerance
    for r in range(count):
        height = 0.0
        for k in range(rank):
            height += rays[r, k] * normal[k]
        heights[r] = height
        used |= masks[r]
        if r < lines and abs(height) > steepest:
            pivot, steepest = r, abs(height)
    place = 0
    while used >> place & 1:
        place += 1
    if place >= 62:
        return -1, lines
    bit, kept = 1 << place, 0
    if pivot >= 0:
        for r in range(count):
            if r != pivot:
                _combine(new_rays[kept], 1.0, rays[r], -heights[r] / heights[pivot], rays[pivot])
                new_masks[kept] = masks[r] | bit
                kept += 1
        _combine(new_rays[kept], heights[pivot], rays[pivot], 0.0, rays[pivot])
        new_masks[kept] = masks[pivot]
        return count, lines - 1
    for r in range(count):
        if heights[r] >= -tolerance:
            for k in range(rank):
                new_rays[kept, k] = rays[r, k]
            new_masks[kept] = masks[r] | bit if heights[r] <= tolerance else masks[r]
            kept += 1
    for low in range(lines, count):
        if heights[low] >= -tolerance:
            continue
        for high in range(lines, count):
            if heights[high] <= tolerance:
                continue
            # Two edges that span a face share rank - lines - 2 cuts. A pair too many does no harm.
            shared, missing = masks[low] & masks[high], rank - lines - 2
            while shared and missing > 0:
                shared, missing = shared & (shared - 1), missing - 1
            if missing <= 0:
                if kept == len(new_rays):
                    return -1, lines
                _combine(new_rays[kept], heights[high], rays[low], -heights[low], rays[high])
                new_masks[kept] = masks[low] & masks[high] | bit
                kept += 1
    return kept, lines
