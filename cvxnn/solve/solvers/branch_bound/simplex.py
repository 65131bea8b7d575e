"""The dual simplex method on a dense tableau, for quantities that lie between two bounds.

Each *basic* quantity has a row, and each *nonbasic* one a column and a value at one of its bounds:

    Δ value[basic[i]] = Σ_j table[i, j] Δ value[nonbasic[j]]

Row 0 is the objective, so it holds the reduced costs. Each nonbasic quantity is at the bound that its cost
prefers, which makes the objective a lower bound after every pivot, and after any change of the bounds.
The leaving row is the steepest edge's, and the ratio test flips the bounds that it can step over (Koberstein,
2005, sections 3.1 and 3.3). A branch changes only bounds, so this restarts more cheaply than the master of
the cutting planes, in which each bound is a row.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import inline_subroutine, lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.simd import WIDTH, aligned_zeros, load, span, spread, store, total
from cvxnn._compiled.vectors import clear
from cvxnn._core.arrays import Array
from cvxnn.program.products import add_rows
from cvxnn.program.program import Indices

SOLVED, CUT_OFF, NO_POINT, STALLED = range(4)
ROWS, COLUMNS, STRIDE, PIVOTS, BLOCKED = range(5)
"""In `Tableau.counts`. After NO_POINT, BLOCKED is the row that cannot reach its bound."""
MISS = 1e-11
"""By which a quantity may pass a bound. Rows and columns are scaled to about 1."""

_PIVOT = 1e-9
_NOISE = 1e-14


@by_reference
class Tableau(NamedTuple):
    """Quantity 0 is the objective, and 1 to COLUMNS are the *structural* ones, in which forms are written.
    A form has their coefficients, then a constant, then zeros up to STRIDE."""

    table: Array
    counts: Indices
    basic: Indices
    nonbasic: Indices
    places: Indices
    """For each quantity: its row, or ~column."""
    lower: Array
    upper: Array
    values: Array
    moves: Array
    """For each column: 1 at its lower bound, −1 at its upper, 0 if they meet."""
    norms: Array
    """For each row: 1 + its squared length, or 0 if that is not known."""
    amounts: Array
    ratios: Array
    picks: Indices


def new_tableau(rows: int, columns: int) -> Tableau:
    stride, count = stride_for(columns), rows + columns
    indices, numbers = np.zeros((3, count), np.int64), np.zeros((7, count + stride))
    table, picks = aligned_zeros(rows * stride), np.zeros(stride, np.int64)
    return Tableau._make((table, np.zeros(5, np.int64), *indices, *numbers, picks))


@inline_subroutine
def stride_for(columns: int) -> int:
    return (columns // WIDTH + 1) * WIDTH


@lean_subroutine
def reset(tableau: Tableau, columns: int) -> None:
    """Start with an empty objective, and all structural quantities nonbasic at 0."""
    counts = tableau.counts
    counts[ROWS], counts[COLUMNS], counts[STRIDE], counts[PIVOTS] = 1, columns, stride_for(columns), 0
    for j in range(columns):
        tableau.nonbasic[j], tableau.places[j + 1], tableau.values[j + 1] = j + 1, ~j, 0.0
        tableau.moves[j] = 1.0


@lean_subroutine
def set_row(tableau: Tableau, row: int, quantity: int, form: Array, factor: float) -> None:
    """Make `factor` times a form the basic quantity of a row."""
    columns, stride = tableau.counts[COLUMNS], tableau.counts[STRIDE]
    out = span(tableau.table, row * stride, stride)
    value, count = form[columns], 0
    for j in range(columns):
        value += form[j] * tableau.values[j + 1]
    if tableau.counts[PIVOTS]:
        clear(out)
        for j in range(columns):
            if form[j] != 0:
                if tableau.places[j + 1] < 0:
                    out[~tableau.places[j + 1]] = factor * form[j]
                else:
                    tableau.amounts[count], tableau.picks[count] = factor * form[j], tableau.places[j + 1]
                    count += 1
        rows = span(tableau.table, 0, tableau.counts[ROWS] * len(out))
        add_rows(out, tableau.amounts, span(tableau.picks, 0, count), rows, False)
    else:
        for j in range(0, len(out), WIDTH):
            store(out, j, factor * load(form, j))
        out[columns] = 0.0
    tableau.basic[row], tableau.places[quantity], tableau.norms[row] = quantity, row, 0.0
    tableau.values[quantity] = factor * value


@lean_subroutine
def _move(tableau: Tableau, column: int, target: float) -> None:
    quantity, stride, values = tableau.nonbasic[column], tableau.counts[STRIDE], tableau.values
    step, values[quantity] = target - values[quantity], target
    for i in range(tableau.counts[ROWS] if step != 0 else 0):
        values[np.uint64(tableau.basic[i])] += step * tableau.table[np.uint64(i * stride + column)]


@lean_subroutine
def settle(tableau: Tableau, slack: float) -> None:
    """After a change of bounds: put each nonbasic quantity at the one that its cost prefers."""
    for j in range(tableau.counts[COLUMNS]):
        quantity, cost = tableau.nonbasic[j], tableau.table[j]
        low, high = tableau.lower[quantity], tableau.upper[quantity]
        at_top = high < np.inf and (cost < -slack or (cost <= slack and tableau.moves[j] < 0))
        tableau.moves[j] = 0.0 if low == high else -1.0 if at_top else 1.0
        _move(tableau, j, high if at_top else low)


@lean_subroutine
def _leaving(tableau: Tableau) -> int:
    """The row whose miss is largest for its length, or 0."""
    chosen, best, stride = 0, 0.0, tableau.counts[STRIDE]
    for i in range(1, tableau.counts[ROWS]):
        quantity = np.uint64(tableau.basic[i])
        value = tableau.values[quantity]
        miss = max(tableau.lower[quantity] - value, value - tableau.upper[quantity])
        if miss > MISS and miss * miss > best:
            if tableau.norms[i] == 0:
                row, sums = span(tableau.table, i * stride, stride), spread(0.0)
                for j in range(0, len(row), WIDTH):
                    sums = sums + load(row, j) * load(row, j)
                tableau.norms[i] = 1 + total(sums)
            if miss * miss > best * tableau.norms[i]:
                chosen, best = i, miss * miss / tableau.norms[i]
    return chosen


@lean_subroutine
def _entering(tableau: Tableau, row: int, need: float, slack: float) -> int:
    """The column that is to raise a row by `need`, after flipping those before it; −1 if all of them cannot.

    Of the costs that reach zero first, give or take `slack`, the largest pivot wins (Harris, 1973).
    """
    entries = span(tableau.table, row * tableau.counts[STRIDE], tableau.counts[COLUMNS])
    rates, ratios, picks = tableau.amounts, tableau.ratios, tableau.picks
    sign, left, count = 1.0 if need > 0 else -1.0, abs(need), 0
    for j in range(tableau.counts[COLUMNS]):
        rates[np.uint64(count)], picks[np.uint64(count)] = sign * entries[j] * tableau.moves[j], j
        ratios[np.uint64(count)] = tableau.table[j] * tableau.moves[j]
        count += rates[np.uint64(count)] > _PIVOT
    for k in range(count):
        ratios[k] = max(ratios[k], 0.0) / rates[k]
    for flipped in range(count):
        first = flipped
        for k in range(flipped + 1, count):
            first = k if ratios[k] < ratios[np.uint64(first)] else first
        quantity = tableau.nonbasic[picks[first]]
        left -= rates[first] * (tableau.upper[quantity] - tableau.lower[quantity])
        if left <= MISS:
            limit = np.inf
            for k in range(flipped, count):
                limit = min(limit, ratios[k] + slack / rates[k])
            for k in range(flipped, count):
                first = k if ratios[k] <= limit and rates[k] > rates[np.uint64(first)] else first
            for k in range(flipped):
                column, quantity = picks[k], tableau.nonbasic[picks[k]]
                tableau.moves[column] = -tableau.moves[column]
                _move(
                    tableau, column, (tableau.lower if tableau.moves[column] > 0 else tableau.upper)[quantity]
                )
            return picks[first]
        picks[first], picks[flipped] = picks[flipped], picks[first]
        rates[first], ratios[first] = rates[flipped], ratios[flipped]
    return -1


@lean_subroutine
def _pivot(tableau: Tableau, row: int, column: int, rising: bool) -> None:
    """Bring a row's quantity to the bound that it missed, and exchange it for a column's."""
    table, values, stride = tableau.table, tableau.values, tableau.counts[STRIDE]
    leaving, entering, pivot = tableau.basic[row], tableau.nonbasic[column], span(table, row * stride, stride)
    target, inverse = (tableau.lower if rising else tableau.upper)[leaving], 1 / pivot[column]
    step = (target - values[leaving]) * inverse
    for j in range(0, stride, WIDTH):
        store(pivot, j, -inverse * load(pivot, j))
    pivot[column] = inverse
    for i in range(tableau.counts[ROWS]):
        at = i * stride
        entry = table[np.uint64(at + column)]
        if i != row and (abs(entry) > _NOISE or not i):
            values[np.uint64(tableau.basic[i])] += entry * step
            for j in range(0, stride, WIDTH):
                store(table, at + j, load(table, at + j) + entry * load(pivot, j))
            table[np.uint64(at + column)], tableau.norms[i] = entry * inverse, 0.0
    values[leaving], values[entering], tableau.norms[row] = target, values[entering] + step, 0.0
    tableau.basic[row], tableau.nonbasic[column] = entering, leaving
    tableau.places[entering], tableau.places[leaving] = row, ~column
    tableau.moves[column] = (
        0.0 if tableau.lower[leaving] == tableau.upper[leaving] else 1.0 if rising else -1.0
    )
    tableau.counts[PIVOTS] += 1


@lean_subroutine
def solve(tableau: Tableau, cutoff: float, slack: float) -> int:
    """Pivot until all quantities are within their bounds, or the objective reaches `cutoff`."""
    for _ in range(100 + 5 * (tableau.counts[ROWS] + tableau.counts[COLUMNS])):
        if tableau.values[0] >= cutoff:
            return CUT_OFF
        row = _leaving(tableau)
        if not row:
            return SOLVED
        quantity = tableau.basic[row]
        value = tableau.values[quantity]
        need = min(max(value, tableau.lower[quantity]), tableau.upper[quantity]) - value
        column = _entering(tableau, row, need, slack)
        if column < 0:
            tableau.counts[BLOCKED] = row
            return NO_POINT
        _pivot(tableau, row, column, need > 0)
    return STALLED


@lean_subroutine
def multipliers(tableau: Tableau, outcome: int, out: Array) -> None:
    """The multiplier of each quantity's bound: the reduced costs, or after NO_POINT a Farkas ray."""
    clear(span(out, 0, tableau.counts[ROWS] + tableau.counts[COLUMNS]))
    row, sign = 0, 1.0
    if outcome == NO_POINT:
        row = tableau.counts[BLOCKED]
        quantity = tableau.basic[row]
        sign = -1.0 if tableau.values[quantity] < tableau.lower[quantity] else 1.0
        out[quantity] = -sign
    entries = span(tableau.table, row * tableau.counts[STRIDE], tableau.counts[COLUMNS])
    for j in range(tableau.counts[COLUMNS]):
        out[tableau.nonbasic[j]] = sign * entries[j]
