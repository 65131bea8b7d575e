"""The master problem of the cutting planes, in the inputs y scaled to [−1, 1] and the epigraph variable t:

    minimise    gradient·p + ½ y·hessian·y                 over p = [y, t]
    subject to  slopes[k]·y − t ≤ sides[k]                 cuts of the objective
                slopes[k]·y     ≤ sides[k]                 cuts of limits, linear rows and the box

It is solved by the dual active-set method of Goldfarb and Idnani (1983), which suits few variables and many
rows, and restarts cheaply when a cut is added. It keeps one *direction* for each variable. An active row's
direction moves that row by 1 and the other active rows by 0. The remaining directions are free: they move no
active row, and are orthonormal under the Hessian and conjugate to all others. For a broken row n, with
rates[j] = n·directions[j], raising its dual by s changes

    duals[j] by −s rates[j] for active j,       p by −s Σ rates[j] directions[j] over free j,

until the row holds or a dual reaches zero. With no Hessian nothing is ever free, and this is the dual simplex
method with an explicit inverse.
"""

from typing import NamedTuple, cast

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.vectors import add_multiple, copy, dot
from cvxnn._core.arrays import Array
from cvxnn.program.program import Indices

SOLVED, NO_POINT, STALLED = range(3)
FREE = cast(int, np.int64(-1))  # not a Python int, for which numba would compile callees again

_PIVOT = 1e-11  # smaller pivots, relative to their direction, are rounding noise
_FLAT = 1e-12  # so are smaller curvatures, relative to the largest
_NEAR_MISS = 1e-10  # a row that no pivot can mend is eased if it misses by less


@by_reference
class Master(NamedTuple):
    normals: Array
    """Shape (variables, capacity); each row has length 1."""
    sides: Array
    gradient: Array
    hessian: Array
    """For all variables but t, or empty."""
    point: Array
    directions: Array
    active: Indices
    """The row of each direction, or FREE. One more entry holds the row that shows infeasibility."""
    duals: Array
    excess: Array
    rates: Array
    scratch: Array


def new_master(normals: Array, hessian: Array) -> Master:
    n, capacity = normals.shape
    return Master(
        normals,
        np.empty(capacity),
        np.empty(n),
        hessian,
        np.empty(n),
        np.empty((n, n)),
        np.empty(n + 1, np.int64),
        np.empty(n + 1),
        np.empty(capacity),
        np.empty(n),
        np.empty((2, n)),
    )


@lean_subroutine
def start(master: Master, cut: int, curvatures: Array) -> None:
    """Solve in closed form over one cut of t and the first rows, which bound the Hessian's axes in pairs."""
    normals, directions, point = master.normals, master.directions, master.point
    d = len(point) - 1
    steep = -1 / normals[d, cut]
    for i in range(d + 1):
        point[i] = directions[d, i] = 0.0
    point[d], directions[d, d] = -steep * master.sides[cut], -steep
    master.active[d], master.duals[d], master.active[d + 1] = cut, steep * master.gradient[d], FREE
    for j in range(d):
        rise = 0.0
        for i in range(d):
            directions[j, i] = normals[i, 2 * j]
            rise += normals[i, cut] * directions[j, i]
        directions[j, d] = rise * steep
        slope, reach = dot(directions[j], master.gradient), master.sides[2 * j]
        if curvatures[j] * reach > abs(slope):
            master.active[j], master.duals[j] = FREE, 0.0
            factor = 1 / np.sqrt(curvatures[j])
            reach = -slope * factor
        else:
            master.active[j], master.duals[j] = 2 * j + (slope > 0), abs(slope) - curvatures[j] * reach
            factor = -1.0 if slope > 0 else 1.0
        for i in range(d + 1):
            directions[j, i] *= factor
        add_multiple(point, reach, directions[j])


@lean_subroutine
def refine_duals(master: Master) -> None:
    """Undo the rounding that pivots have left in the duals, and in the point along free directions."""
    residual, point = master.scratch[0], master.point
    for i in range(len(point)):
        total = master.gradient[i] + (dot(master.hessian[i], point) if i < len(master.hessian) else 0.0)
        for j in range(len(point)):
            if master.active[j] != FREE:
                total += master.duals[j] * master.normals[i, master.active[j]]
        residual[i] = total
    for j in range(len(point)):
        change = dot(residual, master.directions[j])
        if master.active[j] == FREE:
            add_multiple(point, -change, master.directions[j])
        else:
            master.duals[j] = max(master.duals[j] - change, 0.0)


@lean_subroutine
def _measure(master: Master, rows: int) -> None:
    excess, point, normals = master.excess, master.point, master.normals
    for row in range(rows):
        excess[row] = -master.sides[row]
    whole = len(point) - len(point) % 4
    for i in range(0, whole, 4):
        a, b, c, d = point[i], point[i + 1], point[i + 2], point[i + 3]
        row_a, row_b, row_c, row_d = normals[i], normals[i + 1], normals[i + 2], normals[i + 3]
        for row in range(rows):
            excess[row] += a * row_a[row] + b * row_b[row] + c * row_c[row] + d * row_d[row]
    for i in range(whole, len(point)):
        add_multiple(excess[:rows], point[i], normals[i])


@lean_subroutine
def _pivot(master: Master, slot: int, row: int, dual: float) -> None:
    directions, rates = master.directions, master.rates
    pivot, factor = master.scratch[1], 1 / rates[slot]
    for i in range(len(rates)):
        pivot[i] = directions[slot, i] * factor
    for j in range(len(rates)):
        add_multiple(directions[j], -rates[j], pivot)
    copy(directions[slot], pivot)
    master.active[slot], master.duals[slot] = row, dual


@lean_subroutine
def _gather_free(master: Master) -> int:
    """Rotate the free directions until only one of them moves the entering row, and return it."""
    directions, rates, slot = master.directions, master.rates, FREE
    for j in range(len(rates)):
        if master.active[j] != FREE or rates[j] == 0:
            continue
        if slot == FREE:
            slot = j
            continue
        length = np.hypot(rates[slot], rates[j])
        cos, sin = rates[slot] / length, rates[j] / length
        rates[slot], rates[j] = length, 0.0
        for i in range(len(rates)):
            a, b = directions[slot, i], directions[j, i]
            directions[slot, i], directions[j, i] = cos * a + sin * b, cos * b - sin * a
    if slot != FREE and rates[slot] ** 2 <= _PIVOT**2 * dot(directions[slot], directions[slot]):
        return FREE
    return slot


@lean_subroutine
def _release(master: Master, slot: int) -> bool:
    """Free an active row's direction, unless the objective is linear along it."""
    direction, bent, largest = master.directions[slot], master.scratch[1, : len(master.hessian)], 0.0
    for i in range(len(bent)):
        bent[i] = dot(master.hessian[i], direction)
        largest = max(largest, master.hessian[i, i])
    curvature = dot(bent, direction)
    if curvature <= _FLAT * largest * dot(direction, direction):
        return False
    master.active[slot], master.duals[slot] = FREE, 0.0
    for j in range(len(direction)):
        if master.active[j] != FREE:
            add_multiple(master.directions[j], -dot(bent, master.directions[j]) / curvature, direction)
    for i in range(len(direction)):
        direction[i] /= np.sqrt(curvature)
    return True


@lean_subroutine
def _leaving(master: Master, slack: float) -> int:
    """Harris's ratio test: of the duals that reach zero first, give or take `slack`, the best pivot."""
    rates, duals, limit, slot = master.rates, master.duals, np.inf, FREE
    for j in range(len(rates)):
        blocks = master.active[j] != FREE and rates[j] > 0 and duals[j] + slack < limit * rates[j]
        if blocks and rates[j] ** 2 > _PIVOT**2 * dot(master.directions[j], master.directions[j]):
            limit, slot = (duals[j] + slack) / rates[j], j
    for j in range(len(rates)):
        if (
            slot != FREE
            and master.active[j] != FREE
            and rates[j] > rates[slot]
            and duals[j] <= limit * rates[j]
        ):
            slot = j
    return slot


@lean_subroutine
def _enter(master: Master, row: int, slack: float) -> bool:
    """Raise a broken row's dual until the row holds. False when nothing can make it hold."""
    rates, duals, normal = master.rates, master.duals, master.scratch[0]
    for i in range(len(rates)):
        normal[i] = master.normals[i, row]
    excess, dual = master.excess[row], 0.0
    while True:
        for j in range(len(rates)):
            rates[j] = dot(normal, master.directions[j])
        free = _gather_free(master) if len(master.hessian) else FREE
        slot = _leaving(master, slack)
        if free == FREE and slot == FREE:
            return False
        step = np.inf if slot == FREE else duals[slot] / rates[slot]
        arrived = free != FREE and excess <= step * rates[free] ** 2
        if arrived:
            step, slot = excess / rates[free] ** 2, free
        elif free != FREE:
            add_multiple(master.point, -step * rates[free], master.directions[free])
            excess -= step * rates[free] ** 2
        for j in range(len(rates)):
            duals[j] = max(duals[j] - step * rates[j], 0.0)
        dual += step
        if arrived or not (len(master.hessian) and _release(master, slot)):
            add_multiple(master.point, -excess / rates[slot], master.directions[slot])
            _pivot(master, slot, row, dual)
            return True


@lean_subroutine
def solve(master: Master, rows: int, tolerance: float, slack: float) -> int:
    """Pivot from the present state until the first `rows` rows hold to `tolerance`."""
    n, excess, active = len(master.point), master.excess, master.active
    repairs = 0
    for _ in range(100 + 50 * n):
        _measure(master, rows)
        drift = 0.0
        for j in range(n):
            if active[j] != FREE:
                drift += abs(excess[active[j]])
        if not drift <= tolerance:
            for j in range(n):
                if active[j] != FREE:
                    add_multiple(master.point, -excess[active[j]], master.directions[j])
            repairs += 1
            if repairs > 4:
                return STALLED
            continue
        repairs, worst, most = 0, FREE, tolerance
        for row in range(rows):
            if excess[row] > most:
                worst, most = row, excess[row]
        if worst == FREE:
            return SOLVED
        if not _enter(master, worst, slack):
            if most > _NEAR_MISS:
                for j in range(n):
                    master.duals[j] = max(-master.rates[j], 0.0)
                active[n], master.duals[n] = worst, 1.0
                return NO_POINT
            master.sides[worst] += most
    return STALLED
