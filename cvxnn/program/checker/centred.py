"""The float64 check for wide boxes and large offsets: relative to the point, with repaired multipliers."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn.program.centring import centre
from cvxnn.program.checker.kernel import ERROR, LEVEL, judge
from cvxnn.program.checker.repair import RESOLVED, Repair
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.evaluate import Work, new_work
from cvxnn.program.fractions import EXACT_SPLIT, as_floats, is_semidefinite
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance

_ROUNDS = 3


class Assessment(NamedTuple):
    """What some multipliers show at a point. Without the objective, `value` is 0.

    Attributes:
        gap: `value` less the bound.
        excess: The most by which each row may exceed its limit; entry 0 is not used.
        promising: Whether the gap would close if nothing had to be allowed for rounding.
    """

    value: float
    gap: float
    excess: Array
    promising: bool = False


def loss_over_box(slopes: Array, errors: Array, below: Array, above: Array) -> Array:
    """How far each term `(slope ± error) · Δx` can fall for Δx from −`below` to `above`."""
    down, up = slopes + errors, errors - slopes
    return np.maximum(np.where(down > 0, below, 0) * down, np.where(up > 0, above, 0) * up)


def own_margins(slopes: Array, loose: NDArray[np.bool_], below: Array, above: Array, share: float) -> Array:
    """The slope that each variable can take on: what costs `share` of the gap, or what it leans on a bound
    with."""
    reach = np.maximum(below, above)
    return np.maximum(share / np.maximum(reach, 1e-150), np.where(loose, 0, abs(slopes)))


def constant_floor(matrices: Matrices, instance: Instance) -> Fraction | None:
    """The constant, if the objective is one plus squares and non-negative multiples of ReLUs. It is a
    bound."""
    program, entries = matrices.program, slice(matrices.program.row_starts[1])
    nodes, weights = program.row_nodes[entries], program.row_weights[entries]
    if any(instance.cost) or (nodes < len(instance.cost)).any():
        return None
    parts = np.bincount(nodes, weights, matrices.size)[matrices.nodes] * matrices.entries(
        as_floats(instance.tuning)
    )
    if ((parts < 0) | (parts > 0) & (program.leaks[program.sources[matrices.slots]] > 0)).any():
        return None
    biases = instance.tuning[matrices.biases[nodes - len(instance.cost)]]
    return sum((Fraction(w) * Fraction(b) for w, b in zip(weights, biases, strict=True) if b), Fraction(0))


def assess(
    matrices: Matrices, instance: Instance, candidate: Candidate, x: Array, allowed: float, plain: Work
) -> Assessment:
    """Judge a candidate at `x`. `plain` comes from `judge` there, on the program as it is.

    With no point, any gap below zero will do.
    """
    original, has_point, d, count = (
        matrices.program,
        candidate.point is not None,
        len(x),
        len(instance.limits),
    )
    size, rows, origin = matrices.size, matrices.rows, np.zeros(d)
    # What twice the precision still loses.
    residue, row_residues = ROUNDING * plain.figures[ERROR], ROUNDING**2 * (abs(rows) @ plain.sizes[:size])
    given, (program, instance, constant, rest) = instance, centre(matrices, instance, x)
    below, above, curvatures = -program.lower, program.upper, program.curvatures
    program = program._replace(lower=origin, upper=origin)
    work = new_work(program)
    sides = np.concatenate((instance.limits, instance.targets))
    node_duals, row_duals = candidate.node_duals, np.zeros(len(sides))
    row_duals[1:count] = np.where(np.isfinite(instance.limits), candidate.row_duals.clip(0), 0)[1:]

    def evaluate() -> tuple[float, float, Array]:
        """The value, the gap before the box counts, and the slopes."""
        value = judge(program, instance, has_point, origin, node_duals, row_duals, 0.0, work)[1]
        value = value if has_point else 0.0
        return value, value - work.figures[LEVEL] + work.figures[ERROR] + residue, work.adjoints[:d].copy()

    value, gap, slopes = evaluate()
    misses = rows @ work.values[:size] - sides
    excess = (misses + ROUNDING * (abs(rows) @ work.sizes[:size]) + row_residues)[:count]
    promising = bool(gap - work.figures[ERROR] - residue <= allowed)
    convex = not len(original.quadratic) or _is_definite(original.quadratic, curvatures)
    convex = convex or (d <= EXACT_SPLIT and is_semidefinite(original.quadratic.tobytes(), d))
    best = np.inf
    if has_point and convex and (floor := constant_floor(matrices, given)) is not None:
        # The constant holds the objective at the point as it rounds, and `rest` what that leaves out.
        best = float(Fraction(constant) - floor) + rest + value + work.figures[ERROR] + residue
    if has_point and not convex:
        sag = original.split_errors @ np.where(original.split_errors > 0, np.maximum(below, above), 0) ** 2
        residue, gap = residue + sag, gap + sag
    # Margins hold only for the multipliers as they are, so each round finds them afresh.
    for attempt in range(_ROUNDS):
        if attempt:
            _, gap, slopes = evaluate()
        if not np.isfinite(gap + slopes.sum()):
            break
        allowed = allowed if has_point else min(gap / 2, 0.0)
        budget, shifts = (
            max(allowed - gap, 0.0) / 4,
            row_duals[count:] / np.where(curvatures > 0, 2 * curvatures, 1),
        )
        squares = 2 * curvatures * (misses[count:] + shifts) * has_point
        multipliers = np.concatenate(([has_point], row_duals[1:count], squares))
        repair = Repair(
            matrices,
            instance,
            work.sums[:size],
            misses,
            work.adjoints[:size],
            multipliers,
            budget,
            rounded=True,
        )
        errors = repair.slope_errors()
        losses = loss_over_box(slopes, errors, below, above)
        best, loose = min(best, gap + losses.sum()), losses > budget / d
        if best <= allowed or not (budget > 0 and repair.fits):
            break
        repair.factorise(own_margins(slopes, loose, below, above, budget / d))
        cost, kept = repair.cost_of_removing(np.where(loose, abs(slopes) + errors, 0), shifts)
        left = loss_over_box(np.where(loose, 0, slopes), np.where(loose, 0, errors) + kept, below, above)
        if (best := min(best, gap + cost + left.sum())) <= allowed:
            break
        nodes, changes = repair.change(np.where(loose, slopes, 0))
        node_duals, row_duals = work.adjoints[:size] + nodes, row_duals + changes
        row_duals[:count] = row_duals[:count].clip(0)
    return Assessment(constant + (rest + value), best, excess, promising)


def _is_definite(matrix: Array, curvatures: Array) -> bool:
    """Whether rounding the split is lost in the curvature, in every direction that the matrix bears on."""
    return len(curvatures) == np.count_nonzero(matrix.diagonal()) and curvatures.min() > RESOLVED
