"""The LP that bounds a branch, in as few columns as it can have. Every other node is a form in those.

* A variable has a column, scaled to its range.
* An undecided unit with a range l < 0 < h has the triangle (Ehlers, 2017): with on − off = p,

      on ≥ 0,   off ≥ 0,   1 − on/h + off/l ≥ 0,       z = leak·p + (1 − leak)·on.

  One of the three is its column, and two are rows. A unit that a split decided has the row ±p ≥ 0.
* The output of a network that is convex as it is used lies above *cuts*, each a backward pass through that
  network alone, and a square lies above tangents. The first cut's slack is the column, and more are added
  where the LP's point breaks them. They hold on every branch.

Only bounds differ between a branch and those below it, so one tableau can serve them all.
"""

from typing import NamedTuple, cast

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import aligned_zeros, span
from cvxnn._compiled.vectors import add_multiple, clear
from cvxnn._core.arrays import Array
from cvxnn.program.checker.branches import forget_duals, state_at
from cvxnn.program.checker.ranges import Walk
from cvxnn.program.evaluate import row_at
from cvxnn.program.program import Indices, Program
from cvxnn.solve.solvers.branch_bound import simplex
from cvxnn.solve.solvers.branch_bound.simplex import COLUMNS, NO_POINT, ROWS, STRIDE, Tableau

# Not Python ints, for each of which numba would compile callees again.
DUAL, SHIFT, CUT = cast(list[int], np.arange(3))
"""Where a quantity's multiplier goes: to `walk.duals`, to `walk.shifts`, or over a network's units."""
FIRST_CUT, CUT_ROWS, CLOCK = range(3)

_ROUNDED = 1e-13  # of a variable's range


@by_reference
class Relaxation(NamedTuple):
    pulls: Indices
    one_sided: Indices
    """From `find_signs`."""
    blocks: Indices
    """For each layer that ends a network with cuts: its first layer that has no ranges. Otherwise −1."""
    forms: Array
    """One for each node but those networks' units, then for each square."""
    held: Indices
    """Shape (nodes, 2): a variable's, output's or undecided unit's quantity (`on`), and `off`; or 0."""
    origins: Array
    """For each variable: where its quantity is 0."""
    units: Array
    """For each quantity: how much 1 of it is. Its multiplier, times its rate, goes to its owner."""
    kinds: Indices
    owners: Indices
    rates: Array
    last_used: Indices
    cuts: Array
    """For each structural quantity, then each row of cuts: the backward pass of its cut."""
    counts: Indices
    """The quantity of the first row of cuts, how many there may be, and a clock."""
    form: Array
    point: Array
    multipliers: Array


def new_relaxation(
    program: Program, pulls: Indices, one_sided: Indices, units: int
) -> tuple[Relaxation, Tableau]:
    """With space for `units` undecided ones."""
    count, squares, layers = len(program.leaks), len(program.curvatures), program.layers
    curved = program.leaks[layers[:, 3]] < 1
    ends = np.flatnonzero(curved[:-1] & ~curved[1:]) + 1
    starts = np.flatnonzero(curved & ~np.append(False, curved[:-1]))
    functions, widest = layers[ends, 4].sum() + squares, (layers[ends, 3] - layers[starts, 3]).max(initial=0)
    columns = len(program.lower) + functions + units
    spare = (32 + 3 * functions + 2 * len(program.lower)) * bool(functions)
    rows = len(program.row_scales) + 2 * units + spare
    stride, quantities = simplex.stride_for(columns), rows + columns
    relaxation = Relaxation(
        pulls=pulls,
        one_sided=one_sided,
        blocks=np.zeros(len(layers), np.int64),
        forms=aligned_zeros((count + squares) * stride),
        held=np.zeros((count, 2), np.int64),
        origins=np.zeros(len(program.lower)),
        units=np.zeros(quantities),
        kinds=np.zeros(quantities, np.int64),
        owners=np.zeros(quantities, np.int64),
        rates=np.zeros(quantities),
        last_used=np.zeros(quantities, np.int64),
        cuts=np.empty((columns + spare + 1, widest)),
        counts=np.array([0, spare, 0]),
        form=aligned_zeros(stride),
        point=aligned_zeros(stride),
        multipliers=np.zeros(quantities),
    )
    return relaxation, simplex.new_tableau(rows, columns)


@inline_subroutine
def length(form: Array, columns: int) -> float:
    size = 0.0
    for j in range(columns):
        size += form[j] * form[j]
    return np.sqrt(size)


@inline_subroutine
def describe(
    lp: Relaxation, tableau: Tableau, quantity: int, kind: int, owner: int, unit: float, rate: float
) -> None:
    """A quantity from 0 up. `rate` is for the multiplier of what it measures."""
    lp.kinds[quantity], lp.owners[quantity], lp.units[quantity], lp.rates[quantity] = (
        kind,
        owner,
        unit,
        rate / unit,
    )
    tableau.lower[quantity], tableau.upper[quantity] = 0.0, np.inf


@lean_subroutine
def row_form(
    program: Program, row: int, factor: float, constant: float, lp: Relaxation, tableau: Tableau
) -> None:
    """`factor · row + constant`, in `lp.form`."""
    stride = tableau.counts[STRIDE]
    form, (nodes, weights) = span(lp.form, 0, stride), row_at(program, row)
    clear(form)
    for k in range(len(nodes)):
        add_multiple(form, factor * weights[k], span(lp.forms, nodes[k] * stride, stride))
    form[tableau.counts[COLUMNS]] += constant


@inline_subroutine
def cut_slot(lp: Relaxation, tableau: Tableau, quantity: int) -> int:
    columns = tableau.counts[COLUMNS]
    return quantity if quantity <= columns else quantity - lp.counts[FIRST_CUT] + columns + 1


@lean_subroutine
def narrow(program: Program, depth: int, lp: Relaxation, tableau: Tableau, walk: Walk) -> None:
    """Set the bounds to those of the branch at `depth`, which lies within the one that was laid out."""
    low, high = state_at(walk, depth)
    for i in range(len(program.lower)):
        tableau.lower[i + 1] = (low[i] - lp.origins[i]) / lp.units[i + 1]
        tableau.upper[i + 1] = (high[i] - lp.origins[i]) / lp.units[i + 1]
    for node in range(len(program.lower), len(low)):
        on, off = lp.held[node, 0], lp.held[node, 1]
        if off:
            tableau.lower[on], tableau.upper[on] = (
                max(low[node], 0) / lp.units[on],
                max(high[node], 0) / lp.units[on],
            )
            tableau.lower[off], tableau.upper[off] = (
                max(-high[node], 0) / lp.units[off],
                max(-low[node], 0) / lp.units[off],
            )


@lean_subroutine
def read_point(depth: int, lp: Relaxation, tableau: Tableau, walk: Walk, x: Array) -> None:
    """The variables at the LP's point. One that only rounding keeps from a bound or from 0 is put there."""
    low, high = state_at(walk, depth)
    for i in range(len(x)):
        x[i] = lp.origins[i] + tableau.values[i + 1] * lp.units[i + 1]
        for mark in (0.0, low[i], high[i]):
            x[i] = mark if abs(x[i] - mark) <= _ROUNDED * lp.units[i + 1] else x[i]
        x[i] = min(max(x[i], low[i]), high[i])


@lean_subroutine
def read_duals(program: Program, outcome: int, lp: Relaxation, tableau: Tableau, walk: Walk) -> None:
    """Turn the LP's multipliers into the program's, in `walk`."""
    forget_duals(walk)
    count = len(program.leaks)
    for node in range(len(program.lower), count):
        if lp.held[node, 1] or (program.leaks[node] < 1 and not walk.ranged[node]):
            walk.duals[node] = 0.0
    walk.duals[count] = outcome != NO_POINT
    simplex.multipliers(tableau, outcome, lp.multipliers)
    for quantity in range(len(program.lower) + 1, tableau.counts[ROWS] + tableau.counts[COLUMNS]):
        dual, owner = lp.multipliers[quantity] * lp.rates[quantity], lp.owners[quantity]
        if dual == 0:
            continue
        if lp.kinds[quantity] == CUT:
            first, last = program.layers[lp.blocks[owner], 3], program.layers[owner, 3]
            add_multiple(
                span(walk.duals, first, last - first), dual, lp.cuts[cut_slot(lp, tableau, quantity)]
            )
        else:
            (walk.duals if lp.kinds[quantity] == DUAL else walk.shifts)[owner] += dual
