"""Cuts for the convex parts of a relaxation: a network's linear pieces, and a square's tangents."""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.simd import span
from cvxnn._compiled.vectors import add_multiple, clear, copy, dot
from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import Work, layer_at, pull_back, push_forward, row_value
from cvxnn.program.program import OBJECTIVE, Instance, Program
from cvxnn.solve.solvers.branch_bound import simplex
from cvxnn.solve.solvers.branch_bound.relaxation import (
    CLOCK,
    CUT,
    CUT_ROWS,
    DUAL,
    FIRST_CUT,
    Relaxation,
    cut_slot,
    describe,
    length,
    row_form,
)
from cvxnn.solve.solvers.branch_bound.signs import FALLS
from cvxnn.solve.solvers.branch_bound.simplex import COLUMNS, MISS, ROWS, STRIDE, Tableau

_TRIAL = OBJECTIVE  # the slot of a cut that may not be kept


@lean_subroutine
def tangent(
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
    row_form(program, row, slope, -slope * (target + miss / 2), lp, tableau)
    return slope


@lean_subroutine
def linear_piece(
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
    unit = length(form, columns)
    if not dot(form, lp.point) < -2 * MISS * unit:
        return False
    fresh = quantity == tableau.counts[ROWS] + columns
    simplex.set_row(
        tableau, tableau.counts[ROWS] if fresh else tableau.places[quantity], quantity, form, 1 / unit
    )
    describe(lp, tableau, quantity, kind, owner, unit, rate)
    tableau.counts[ROWS] += fresh
    lp.last_used[quantity] = lp.counts[CLOCK]
    return True


@lean_subroutine
def separate(
    program: Program, instance: Instance, x: Array, lp: Relaxation, tableau: Tableau, work: Work
) -> int:
    """Make a forward pass at the LP's point, and add the cuts that the point breaks. Returns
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
                values[node] = relaxed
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
                    linear_piece(program, instance.tuning, index, node, _TRIAL, lp, tableau, work)
                    if _add_cut(quantity, node, side, CUT, index, side, lp, tableau):
                        copy(lp.cuts[cut_slot(lp, tableau, quantity)], lp.cuts[_TRIAL])
                        added += 1
                values[node] = relaxed
    for square in range(len(instance.targets)):
        row = len(instance.limits) + square
        value = program.curvatures[square] * (row_value(program, row, values) - instance.targets[square]) ** 2
        excess = value - dot(span(lp.forms, (count + square) * stride, stride), point)
        broken = excess > MISS * lp.units[columns - len(instance.targets) + square + 1]
        quantity = _free_quantity(lp, tableau) if broken else 0
        if quantity:
            slope = tangent(program, instance, square, lp, tableau, work)
            added += _add_cut(quantity, count + square, 1.0, DUAL, count + row, slope, lp, tableau)
    return added
