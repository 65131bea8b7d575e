"""The same program in deviations from a point, so that offsets cost no digits.

Each variable and output becomes its difference from its value at the point. All that is large then cancels in
the biases and limits, which are summed in twice the working precision: products by Dekker's splitting (1971),
and sums by the error-free extraction of Rump, Ogita and Oishi (2008).
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import node_values
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Indices, Instance, Program

_Terms: TypeAlias = tuple[Indices, Array, Array | int]
"""Each term's sum, the terms, and their errors."""


class Centred(NamedTuple):
    """The objective is `constant + rest` plus that of this program. Its multipliers serve the original
    too."""

    program: Program
    instance: Instance
    constant: float
    rest: float


def centre(matrices: Matrices, instance: Instance, point: Array) -> Centred:
    """Move the origin to `point`. The ranges and scales are left as they were."""
    program, (cost, tuning, limits, targets), d = matrices.program, instance, len(point)
    origin = np.where(program.leaks == 1, node_values(program, tuning, point), 0.0)
    factors, slots, later = tuning[matrices.factors], matrices.slots, np.arange(d, matrices.size)
    amounts, rest = _two_sum(origin[program.sources], -program.centers)
    amounts, error = _two_product(factors, amounts)
    products, errors = _two_product(matrices.weights, amounts[slots])
    errors += matrices.weights * (error + factors * rest)[slots]
    terms: tuple[_Terms, ...] = (
        (matrices.nodes, products, errors),
        (later, tuning[matrices.biases], 0),
        (later, -origin[d:], 0),
    )
    tuning = tuning.copy()
    tuning[matrices.biases] = _sums(matrices.size, *terms)[0][d:]

    sides, first = np.concatenate((limits, targets)), np.zeros(d, np.int64)
    present = np.isfinite(sides)
    terms = (
        (matrices.owners, *_two_product(program.row_weights, origin[program.row_nodes])),
        (np.arange(len(sides)), -np.where(present, sides, 0.0), 0),
        (first, *_two_product(cost, point)),
    )
    sums, errors = _sums(len(sides), *terms)
    constant, sides = (sums[:1], errors[:1]), np.where(present, -sums, sides)
    sides[0] = 0.0
    if len(program.quadratic):  # the rounded squares stand only for the curvature round the point
        matrix, owners = program.quadratic / 2, np.arange(d).repeat(d)
        halves = ((owners, *_two_product(half.ravel(), np.tile(point, d))) for half in (matrix, matrix.T))
        slopes, rest = _sums(d, *halves)
        products, errors = _two_product(slopes, point)
        constant = _sums(1, (first[:1], *constant), (first, products, errors + rest * point))
        cost, sides[len(limits) :] = (cost + 2 * slopes) + 2 * rest, 0.0
    moved = program._replace(
        centers=np.zeros(len(program.centers)),
        lower=program.lower - point,
        upper=program.upper - point,
        usual_tuning=tuning,
    )
    return Centred(
        moved,
        Instance(cost, tuning, sides[: len(limits)], sides[len(limits) :]),
        *np.concatenate(constant).tolist(),
    )


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """`a + b` as it rounds, and its error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """`a · b` as it rounds, and its error."""
    a_high, b_high = (spread - (spread - x) for x in (a, b) for spread in [x * (2.0**27 + 1)])
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _sums(count: int, *parts: _Terms) -> tuple[Array, Array]:
    """Add up terms and their errors by their owners. Returns the sums as they round, and their errors."""
    owners, terms = (np.concatenate([part[k] for part in parts]) for k in (0, 1))
    errors = np.concatenate([np.broadcast_to(error, own.shape) for own, _, error in parts])
    # Rounded to the last place of a power of two above their sum, the terms add up with no error.
    grid = np.ldexp(2.0, np.frexp(np.bincount(owners, abs(terms), count))[1])[owners]
    coarse = (grid + terms) - grid
    return _two_sum(
        *(np.bincount(owners, part, count).astype(float) for part in (coarse, terms - coarse + errors))
    )
