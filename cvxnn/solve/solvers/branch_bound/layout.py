"""Writing a branch's relaxation into a tableau, node by node."""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.simd import item, span
from cvxnn._compiled.vectors import add_multiple, clear, copy
from cvxnn._core.arrays import Array
from cvxnn.program.checker.branches import state_at
from cvxnn.program.checker.ranges import Walk, is_dead
from cvxnn.program.evaluate import Work, layer_at
from cvxnn.program.products import add_rows
from cvxnn.program.program import OBJECTIVE, Instance, Program
from cvxnn.solve.solvers.branch_bound import simplex
from cvxnn.solve.solvers.branch_bound.cuts import linear_piece, tangent
from cvxnn.solve.solvers.branch_bound.relaxation import (
    CUT,
    DUAL,
    FIRST_CUT,
    SHIFT,
    Relaxation,
    describe,
    length,
    row_form,
)
from cvxnn.solve.solvers.branch_bound.signs import FALLS
from cvxnn.solve.solvers.branch_bound.simplex import COLUMNS, ROWS, STRIDE, Tableau


@lean_subroutine
def _add_row(
    lp: Relaxation, tableau: Tableau, form: Array, kind: int, owner: int, unit: float, rate: float
) -> int:
    """The row `form ≥ 0`, in a `unit` that may be left at 0 for the form's length. Returns its quantity."""
    row, columns = tableau.counts[ROWS], tableau.counts[COLUMNS]
    unit = unit or length(form, columns) or abs(form[columns]) or 1.0
    simplex.set_row(tableau, row, row + columns, form, 1 / unit)
    describe(lp, tableau, row + columns, kind, owner, unit, rate)
    tableau.counts[ROWS] += 1
    return row + columns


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
            describe(lp, tableau, own, DUAL, node, unit, rates[part])
        else:
            of_on, of_p = (1.0, 1.0, 1 / low - 1 / high)[part], (0.0, -1.0, -1 / low)[part]
            for j in range(len(form)):
                rest[j] = of_on * on[j] + of_p * form[j]
            rest[columns] += part == 2
            quantity = _add_row(lp, tableau, rest, DUAL, node, unit, rates[part])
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
            s = walk.live[k]
            amount = item(tuning, tune + s) * item(program.weights, weight + s * width + j)
            constant -= amount * item(program.centers, source + s)
            walk.amounts[np.uint64(count)] = amount
            walk.picks[np.uint64(count)] = item(program.sources, source + s)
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
        describe(lp, tableau, i + 1, SHIFT, i, width or 1.0, 0.0)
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
                linear_piece(program, tuning, index, node, own, lp, tableau, work)
                copy(form, lp.form)
                side = -1.0 if lp.pulls[node] == FALLS else 1.0
                unit = length(form, columns) or program.ranges[1, node] or 1.0
                form[own - 1] = side * unit
                describe(lp, tableau, own, CUT, index, unit, side)
    for square in range(len(targets)):
        form, own = span(lp.forms, (count + square) * stride, stride), columns - len(targets) + square + 1
        row_form(program, len(limits) + square, 1.0, 0.0, lp, tableau)
        unit = 1e-2 * program.curvatures[square] * length(lp.form, columns) ** 2 or 1.0
        slope = tangent(program, instance, square, lp, tableau, work)
        copy(form, lp.form)
        form[own - 1] = unit
        describe(lp, tableau, own, DUAL, count + len(limits) + square, unit, slope)
    for row in range(1, len(limits)):
        if limits[row] < np.inf:
            row_form(program, row, -1.0, limits[row], lp, tableau)
            _add_row(lp, tableau, lp.form, DUAL, count + row, 0.0, 1.0)
    row_form(program, OBJECTIVE, 1.0, 0.0, lp, tableau)
    form = span(lp.form, 0, stride)
    for i in range(len(cost)):
        form[i] += cost[i] * (high[i] - low[i])
        form[columns] += cost[i] * low[i]
    for square in range(len(targets)):
        add_multiple(form, 1.0, span(lp.forms, (count + square) * stride, stride))
    simplex.set_row(tableau, OBJECTIVE, OBJECTIVE, form, 1.0)
    lp.counts[FIRST_CUT] = tableau.counts[ROWS] + columns
