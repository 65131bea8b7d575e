"""The check in rational arithmetic, with the kernels' own source run as plain Python. Nothing is rounded."""

import sys
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn.program.checker.centred import Assessment, constant_floor, loss_over_box, own_margins
from cvxnn.program.checker.kernel import minorant
from cvxnn.program.checker.repair import Repair
from cvxnn.program.evaluate import forward, new_work, row_value
from cvxnn.program.fractions import as_floats, as_fractions, split_exactly
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program

# An infinite bound takes in every number that float64 can hold.
_FARTHEST: Any = Fraction(sys.float_info.max)
_ROUNDS = 60  # a round of repair gains 6 to 15 digits


def assess(
    matrices: Matrices, instance: Instance, candidate: Candidate, x: Array, allowed: float
) -> Assessment:
    """Judge a candidate at `x`. The instance may hold fractions already."""
    has_point, d, count = candidate.point is not None, len(x), len(instance.limits)
    program, floor = matrices.program, constant_floor(matrices, instance) if has_point else None
    program, instance = Program(*map(as_fractions, program)), Instance(*map(as_fractions, instance))
    if len(program.quadratic):
        program = _with_exact_squares(program, count)
        instance = instance._replace(targets=0 * program.curvatures)
    size, work, point, curvatures = len(program.leaks), new_work(program), as_fractions(x), program.curvatures
    below, above = point - np.maximum(program.lower, -_FARTHEST), np.minimum(program.upper, _FARTHEST) - point
    forward(program, instance.tuning, point, work)
    sides = np.concatenate((instance.limits, instance.targets))
    misses = np.array([row_value(program, row, work.values) for row in range(len(sides))], object)
    present = (sides < np.inf).astype(bool)
    misses[present] -= sides[present]
    node_duals, row_duals = as_fractions(candidate.node_duals), as_fractions(np.zeros(len(sides)))
    row_duals[1:count] = as_fractions(np.where(present[:count], candidate.row_duals.clip(0), 0))[1:]
    # A square that bends down lies below its tangent, by at most this over the box.
    reach = np.maximum(below, above)
    sag = sum(
        -c * _reach(program, count + k, reach) ** 2 for k, c in enumerate(curvatures) if c < 0 and has_point
    )

    best: Any = np.inf
    repair, previous = None, np.inf
    for _ in range(_ROUNDS):
        value, level = minorant(program, instance, has_point, node_duals, row_duals, work)
        if not isinstance(level, Fraction):  # the signs are not those of a convex program
            break
        slopes, gap = work.adjoints[:d], value - level + sag
        losses = loss_over_box(slopes, 0 * slopes, below, above)
        best = min(best, gap + losses.sum(), np.inf if floor is None or sag else value - floor)
        goal = Fraction(allowed) if has_point else gap / 2  # with no point, any gap below zero will do
        if best <= goal or gap >= goal:
            break
        share = float(goal - gap) / 4 / d
        loose = (losses > Fraction(share)).astype(bool)
        largest = abs(slopes[loose]).max(initial=0)
        if not 0 < largest < previous:
            break
        if repair is None:
            multipliers = np.concatenate(
                ([has_point], row_duals[1:count], 2 * curvatures * misses[count:] * has_point)
            )
            state = map(as_floats, (work.sums[:size], misses, work.adjoints[:size], multipliers))
            matrices = Matrices(Program(*map(as_floats, program)))
            repair = Repair(matrices, Instance(*map(as_floats, instance)), *state, share * d)
            if not repair.fits:
                break
            repair.factorise(own_margins(as_floats(slopes), loose, as_floats(below), as_floats(above), share))
        unit, previous = (
            Fraction(2) ** (largest.numerator.bit_length() - largest.denominator.bit_length()),
            largest,
        )
        nodes, rows = repair.change(as_floats(np.where(loose, slopes, 0) / unit))
        node_duals = work.adjoints[:size] + unit * as_fractions(nodes)
        row_duals = row_duals + unit * as_fractions(rows)
    excess = np.where(present, as_floats(misses), -np.inf)[:count]
    return Assessment(*as_floats(np.array([value, best], object)).tolist(), excess)  # type: ignore[call-arg]


def _reach(program: Program, row: int, reach: NDArray[Any]) -> Fraction:
    entries = slice(*program.row_starts[row : row + 2])
    return abs(program.row_weights[entries]).dot(reach[program.row_nodes[entries]])


def _with_exact_squares(program: Program, count: int) -> Program:
    """The program with the user's own matrix, split afresh."""
    squares = split_exactly(program.quadratic)
    kept = program.row_starts[count]
    nodes = [np.flatnonzero(direction != 0) for _, direction in squares]
    weights = [direction[own] for (_, direction), own in zip(squares, nodes, strict=True)]
    return program._replace(
        row_starts=np.concatenate(
            (program.row_starts[: count + 1], kept + np.cumsum([*map(len, nodes)], dtype=int))
        ),
        row_nodes=np.concatenate((program.row_nodes[:kept], *nodes)),
        row_weights=np.concatenate((program.row_weights[:kept], *weights)),
        curvatures=np.array([curvature for curvature, _ in squares], object),
    )
