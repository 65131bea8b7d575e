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

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import aligned_zeros, span
from cvxnn._compiled.vectors import add_multiple, clear, copy, dot
from cvxnn._core.arrays import Array
from cvxnn.program.checker.branches import forget_duals, state_at
from cvxnn.program.checker.ranges import Walk, is_dead
from cvxnn.program.evaluate import Work, layer_at, pull_back, push_forward, row_at, row_value
from cvxnn.program.products import add_rows
from cvxnn.program.program import OBJECTIVE, Indices, Instance, Program
from cvxnn.solve.solvers.branch_bound import simplex
from cvxnn.solve.solvers.branch_bound.signs import FALLS
from cvxnn.solve.solvers.branch_bound.simplex import COLUMNS, MISS, NO_POINT, ROWS, STRIDE, Tableau

PLAIN, SHIFT, CUT = np.arange(3)  # not Python ints, for each of which numba would compile callees again
"""Where a quantity's multiplier goes: to `walk.duals`, to `walk.shifts`, or over a network's units."""
FIRST_CUT, CUT_ROWS, CLOCK = range(3)

_TRIAL = OBJECTIVE  # the slot of a cut that may not be kept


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
    gaps: Array
    """For each undecided unit: how far the LP's point puts it above the ReLU."""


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
        pulls,
        one_sided,
        np.zeros(len(layers), np.int64),
        aligned_zeros((count + squares) * stride),
        np.zeros((count, 2), np.int64),
        np.zeros(len(program.lower)),
        np.zeros(quantities),
        *np.zeros((2, quantities), np.int64),
        np.zeros(quantities),
        np.zeros(quantities, np.int64),
        np.empty((columns + spare + 1, widest)),
        np.array([0, spare, 0, 0]),
        *aligned_zeros(2, stride),
        np.zeros(quantities),
        np.zeros(count),
    )
    return relaxation, simplex.new_tableau(rows, columns)


@inline_subroutine
def _length(form: Array, columns: int) -> float:
    size = 0.0
    for j in range(columns):
        size += form[j] * form[j]
    return np.sqrt(size)


@inline_subroutine
def _describe(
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
def _add_row(
    lp: Relaxation, tableau: Tableau, form: Array, kind: int, owner: int, unit: float, rate: float
) -> int:
    """The row `form ≥ 0`, in a `unit` that may be left at 0 for the form's length. Returns its quantity."""
    row, columns = tableau.counts[ROWS], tableau.counts[COLUMNS]
    unit = unit or _length(form, columns) or abs(form[columns]) or 1.0
    simplex.set_row(tableau, row, row + columns, form, 1 / unit)
    _describe(lp, tableau, row + columns, kind, owner, unit, rate)
    tableau.counts[ROWS] += 1
    return row + columns


@lean_subroutine
def _row_form(
    program: Program, row: int, factor: float, constant: float, lp: Relaxation, tableau: Tableau
) -> None:
    """`factor · row + constant`, in `lp.form`."""
    stride = tableau.counts[STRIDE]
    form, (nodes, weights) = span(lp.form, 0, stride), row_at(program, row)
    clear(form)
    for k in range(len(nodes)):
        add_multiple(form, factor * weights[k], span(lp.forms, nodes[k] * stride, stride))
    form[tableau.counts[COLUMNS]] += constant


@lean_subroutine
def _tangent(
    program: Program, instance: Instance, square: int, lp: Relaxation, tableau: Tableau, work: Work
) -> float:
    """A square's tangent at `work.values`, in `lp.form`. Returns its slope."""
    row, curvature, target = (
        len(instance.limits) + square,
        program.curvatures[square],
        instance.targets[square],
    )
    miss = row_value(program, row, work.values) - target
    miss = max(miss, 0.0) if lp.one_sided[square] else miss
    slope = 2 * curvature * miss
    _row_form(program, row, slope, -slope * (target + miss / 2), lp, tableau)
    return slope


@lean_subroutine
def _cut(
    program: Program,
    tuning: Array,
    index: int,
    output: int,
    slot: int,
    lp: Relaxation,
    tableau: Tableau,
    work: Work,
) -> None:
    """An output's linear piece at `work.sums`, in `lp.form`. The backward pass goes to `lp.cuts[slot]`."""
    stride = tableau.counts[STRIDE]
    first, adjoints = program.layers[lp.blocks[index], 3], work.adjoints
    for layer in range(lp.blocks[index], index + 1):
        _, source, sources, node, width, _ = layer_at(program, layer)
        for s in range(source, source + sources):
            adjoints[np.uint64(program.sources[s])] = 0.0
    clear(span(adjoints, node, width))
    adjoints[output], constant = 1.0, 0.0
    for layer in range(index, lp.blocks[index] - 1, -1):
        _, _, _, own, width, _ = layer_at(program, layer)
        out, sums, leak = span(adjoints, own, width), span(work.sums, own, width), program.leaks[own]
        for j in range(width if leak < 1 else 0):
            out[j] = out[j] if sums[j] > 0 else leak * out[j]
        constant += pull_back(
            program, layer, tuning, work.sums[: len(work.sums) * (program.leaks[first - 1] == 1)], work
        )
    copy(lp.cuts[slot, : node - first], span(adjoints, first, node - first))
    form = span(lp.form, 0, stride)
    clear(form)
    for layer in range(lp.blocks[index], index + 1):
        _, source, sources, _, _, _ = layer_at(program, layer)
        for s in range(source, source + sources):
            origin = program.sources[s]
            if origin < first and adjoints[origin] != 0:
                add_multiple(form, adjoints[origin], span(lp.forms, origin * stride, stride))
                adjoints[origin] = 0.0
    form[tableau.counts[COLUMNS]] += constant


@lean_subroutine
def _count_columns(
    program: Program, instance: Instance, low: Array, high: Array, lp: Relaxation, walk: Walk
) -> int:
    """Give a column to each variable, undecided unit and curved output, in the order of the nodes."""
    columns, run = len(program.lower), -1
    for index in range(len(program.layers)):
        weight, source, sources, node, width, tune = layer_at(program, index)
        curved = program.leaks[node] < 1
        lp.blocks[index] = -1 if curved else run
        run = (index if run < 0 else run) if curved and not walk.ranged[node] else -1
        for j in range(width):
            needed = curved and walk.ranged[node] != 0 and low[node + j] < 0 < high[node + j]
            if lp.blocks[index] >= 0 and lp.pulls[node + j]:
                for s in range(sources):
                    inside = program.sources[source + s] >= program.layers[lp.blocks[index], 3]
                    needed |= (
                        inside and instance.tuning[tune + s] * program.weights[weight + s * width + j] != 0
                    )
            columns += needed
            lp.held[node + j, 0], lp.held[node + j, 1] = columns * needed, 0
    return columns + len(instance.targets)


@lean_subroutine
def _relax_unit(
    node: int, leak: float, low: float, high: float, dual: float, lp: Relaxation, tableau: Tableau, walk: Walk
) -> None:
    """Turn a unit's form from p into z, with the column that its multiplier in the last bound suggests."""
    stride = tableau.counts[STRIDE]
    form, columns, own = span(lp.forms, node * stride, stride), tableau.counts[COLUMNS], lp.held[node, 0]
    on, rest = span(lp.form, 0, len(form)), span(lp.point, 0, len(form))
    # With e the column: on = high·e, or p − low·e, or the chord less e·high·low / (low − high).
    chosen = 2 if walk.losses[node] > 0 else 1 if dual != 0 and high > -low else 0
    share = (0.0, 1.0, high / (high - low))[chosen]
    for j in range(len(form)):
        on[j] = share * form[j]
    on[own - 1] = (high, -low, share * low)[chosen]
    on[columns] -= share * low * (chosen == 2)
    rates = leak / (1 - leak), 1 / (1 - leak), (1 / low - leak / high) / (1 - leak)
    for part in range(3):
        unit, quantity = (high, -low, 1.0)[part], own
        if part == chosen:
            _describe(lp, tableau, own, PLAIN, node, unit, rates[part])
        else:
            of_on, of_p = (1.0, 1.0, 1 / low - 1 / high)[part], (0.0, -1.0, -1 / low)[part]
            for j in range(len(form)):
                rest[j] = of_on * on[j] + of_p * form[j]
            rest[columns] += part == 2
            quantity = _add_row(lp, tableau, rest, PLAIN, node, unit, rates[part])
        if part < 2:
            lp.held[node, part] = quantity
        else:
            tableau.upper[quantity] = 1.0
    for j in range(len(form)):
        form[j] = leak * form[j] + (1 - leak) * on[j]


@lean_subroutine
def _layer_forms(
    program: Program,
    tuning: Array,
    index: int,
    low: Array,
    high: Array,
    lp: Relaxation,
    tableau: Tableau,
    walk: Walk,
) -> None:
    """The form of each p in a layer, but for outputs with cuts and units that are off by their range."""
    stride = tableau.counts[STRIDE]
    weight, source, sources, node, width, tune = layer_at(program, index)
    live, columns = 0, tableau.counts[COLUMNS]
    for s in range(sources):
        walk.live[live] = s
        live += program.centers[source + s] != 0 or not is_dead(program, high, program.sources[source + s])
    for j in range(width):
        form, constant, count = span(lp.forms, (node + j) * stride, stride), tuning[tune + sources + j], 0
        clear(form)
        if (program.leaks[node] == 0 and high[node + j] < 0) or (
            lp.blocks[index] >= 0 and (lp.held[node + j, 0] or not lp.pulls[node + j])
        ):
            continue
        for k in range(live):
            s = np.uint64(walk.live[k])
            amount = tuning[np.uint64(tune + s)] * program.weights[np.uint64(weight + s * width + j)]
            constant -= amount * program.centers[np.uint64(source + s)]
            walk.amounts[np.uint64(count)], walk.picks[np.uint64(count)] = (
                amount,
                program.sources[np.uint64(source + s)],
            )
            count += amount != 0
        add_rows(form, walk.amounts, span(walk.picks, 0, count), span(lp.forms, 0, node * len(form)), False)
        form[columns] += constant


@lean_subroutine
def build(
    program: Program, instance: Instance, depth: int, lp: Relaxation, tableau: Tableau, walk: Walk, work: Work
) -> None:
    """Lay out the LP of the branch at `depth`. The first cuts touch at the forward pass in `work`."""
    (low, high), (cost, tuning, limits, targets), count = state_at(walk, depth), instance, len(program.leaks)
    columns = _count_columns(program, instance, low, high, lp, walk)
    simplex.reset(tableau, columns)
    stride = tableau.counts[STRIDE]
    for i in range(len(cost)):
        form, width = span(lp.forms, i * stride, stride), high[i] - low[i]
        clear(form)
        form[i], form[columns], lp.origins[i], lp.held[i, 0] = width, low[i], low[i], i + 1
        _describe(lp, tableau, i + 1, SHIFT, i, width or 1.0, 0.0)
    for index in range(len(program.layers)):
        _, _, _, first, width, _ = layer_at(program, index)
        leak = program.leaks[first]
        if leak < 1 and not walk.ranged[first]:
            continue
        _layer_forms(program, tuning, index, low, high, lp, tableau, walk)
        for node in range(first, first + width):
            form, own = span(lp.forms, node * stride, stride), lp.held[node, 0]
            if leak < 1 and own:
                _relax_unit(node, leak, low[node], high[node], work.adjoints[node], lp, tableau, walk)
            elif leak < 1:
                if low[node] == 0 or high[node] == 0:
                    side = 1.0 if low[node] == 0 else -1.0
                    for j in range(len(form)):
                        lp.form[j] = side * form[j]
                    _add_row(lp, tableau, lp.form, SHIFT, node, 0.0, -side)
                for j in range(len(form) if low[node] < 0 else 0):
                    form[j] *= leak
            elif own:
                _cut(program, tuning, index, node, own, lp, tableau, work)
                copy(form, lp.form)
                side = -1.0 if lp.pulls[node] == FALLS else 1.0
                unit = _length(form, columns) or program.ranges[1, node] or 1.0
                form[own - 1] = side * unit
                _describe(lp, tableau, own, CUT, index, unit, side)
    for square in range(len(targets)):
        form, own = span(lp.forms, (count + square) * stride, stride), columns - len(targets) + square + 1
        _row_form(program, len(limits) + square, 1.0, 0.0, lp, tableau)
        unit = 1e-2 * program.curvatures[square] * _length(lp.form, columns) ** 2 or 1.0
        slope = _tangent(program, instance, square, lp, tableau, work)
        copy(form, lp.form)
        form[own - 1] = unit
        _describe(lp, tableau, own, PLAIN, count + len(limits) + square, unit, slope)
    for row in range(1, len(limits)):
        if limits[row] < np.inf:
            _row_form(program, row, -1.0, limits[row], lp, tableau)
            _add_row(lp, tableau, lp.form, PLAIN, count + row, 0.0, 1.0)
    _row_form(program, OBJECTIVE, 1.0, 0.0, lp, tableau)
    form = span(lp.form, 0, stride)
    for i in range(len(cost)):
        form[i] += cost[i] * (high[i] - low[i])
        form[columns] += cost[i] * low[i]
    for square in range(len(targets)):
        add_multiple(form, 1.0, span(lp.forms, (count + square) * stride, stride))
    simplex.set_row(tableau, OBJECTIVE, OBJECTIVE, form, 1.0)
    lp.counts[FIRST_CUT] = tableau.counts[ROWS] + columns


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
    """The variables at the LP's point, exactly on their bounds where they are so within its tolerance."""
    low, high = state_at(walk, depth)
    for i in range(len(x)):
        value = tableau.values[i + 1]
        inside = min(max(lp.origins[i] + value * lp.units[i + 1], low[i]), high[i])
        x[i] = (
            low[i]
            if value <= tableau.lower[i + 1] + 1e-14
            else high[i]
            if value >= tableau.upper[i + 1] - 1e-14
            else inside
        )


@lean_subroutine
def _free_quantity(lp: Relaxation, tableau: Tableau) -> int:
    """For a new cut: an unused quantity, or else that of the cut that has been slack longest; or 0."""
    first, chosen = lp.counts[FIRST_CUT], 0
    if tableau.counts[ROWS] + tableau.counts[COLUMNS] < first + lp.counts[CUT_ROWS]:
        return tableau.counts[ROWS] + tableau.counts[COLUMNS]
    for quantity in range(first, first + lp.counts[CUT_ROWS]):
        if tableau.places[quantity] > 0 and lp.last_used[quantity] < (
            lp.last_used[chosen] if chosen else lp.counts[CLOCK]
        ):
            chosen = quantity
    return chosen


@lean_subroutine
def _add_cut(
    quantity: int,
    function: int,
    side: float,
    kind: int,
    owner: int,
    rate: float,
    lp: Relaxation,
    tableau: Tableau,
) -> bool:
    """Add `side · (function − lp.form) ≥ 0`, if the LP's point breaks it."""
    stride = tableau.counts[STRIDE]
    own, columns = span(lp.forms, function * stride, stride), tableau.counts[COLUMNS]
    form = span(lp.form, 0, len(own))
    for j in range(len(form)):
        form[j] = side * (own[j] - form[j])
    unit = _length(form, columns)
    if not dot(form, lp.point) < -2 * MISS * unit:
        return False
    fresh = quantity == tableau.counts[ROWS] + columns
    simplex.set_row(
        tableau, tableau.counts[ROWS] if fresh else tableau.places[quantity], quantity, form, 1 / unit
    )
    _describe(lp, tableau, quantity, kind, owner, unit, rate)
    tableau.counts[ROWS] += fresh
    lp.last_used[quantity] = lp.counts[CLOCK]
    return True


@inline_subroutine
def _slot(lp: Relaxation, tableau: Tableau, quantity: int) -> int:
    columns = tableau.counts[COLUMNS]
    return quantity if quantity <= columns else quantity - lp.counts[FIRST_CUT] + columns + 1


@lean_subroutine
def separate(
    program: Program, instance: Instance, x: Array, lp: Relaxation, tableau: Tableau, work: Work
) -> int:
    """Make a forward pass at the LP's point, fill `lp.gaps`, and add the cuts that the point breaks. Returns
    how many."""
    stride = tableau.counts[STRIDE]
    columns, values, added, count = tableau.counts[COLUMNS], work.values, 0, len(program.leaks)
    point = span(lp.point, 0, stride)
    clear(point)
    copy(span(point, 0, columns), span(tableau.values, 1, columns))
    point[columns] = 1.0
    lp.counts[CLOCK] += 1
    for j in range(columns):
        lp.last_used[tableau.nonbasic[j]] = lp.counts[CLOCK]
    copy(span(values, 0, len(x)), x)
    for index in range(len(program.layers)):
        push_forward(program, index, instance.tuning, work)
        _, _, _, first, width, _ = layer_at(program, index)
        out, sums, leak = span(values, first, width), span(work.sums, first, width), program.leaks[first]
        for j in range(width):
            sums[j], out[j] = out[j], max(out[j], leak * out[j])
        for node in range(first, first + width):
            own = lp.held[node, 0]
            if own and leak < 1:
                relaxed = leak * work.sums[node] + (1 - leak) * lp.units[own] * tableau.values[own]
                lp.gaps[node], values[node] = relaxed - values[node], relaxed
            elif own:
                relaxed, side = (
                    dot(span(lp.forms, node * stride, stride), point),
                    -1.0 if lp.pulls[node] == FALLS else 1.0,
                )
                quantity = (
                    _free_quantity(lp, tableau)
                    if side * (values[node] - relaxed) > MISS * lp.units[own]
                    else 0
                )
                if quantity:
                    _cut(program, instance.tuning, index, node, _TRIAL, lp, tableau, work)
                    if _add_cut(quantity, node, side, CUT, index, side, lp, tableau):
                        copy(lp.cuts[_slot(lp, tableau, quantity)], lp.cuts[_TRIAL])
                        added += 1
                values[node] = relaxed
    for square in range(len(instance.targets)):
        row = len(instance.limits) + square
        value = program.curvatures[square] * (row_value(program, row, values) - instance.targets[square]) ** 2
        excess = value - dot(span(lp.forms, (count + square) * stride, stride), point)
        broken = excess > MISS * lp.units[columns - len(instance.targets) + square + 1]
        quantity = _free_quantity(lp, tableau) if broken else 0
        if quantity:
            slope = _tangent(program, instance, square, lp, tableau, work)
            added += _add_cut(quantity, count + square, 1.0, PLAIN, count + row, slope, lp, tableau)
    return added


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
            add_multiple(span(walk.duals, first, last - first), dual, lp.cuts[_slot(lp, tableau, quantity)])
        else:
            (walk.duals if lp.kinds[quantity] == PLAIN else walk.shifts)[owner] += dual
