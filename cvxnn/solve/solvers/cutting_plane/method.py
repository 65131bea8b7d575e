"""Kelley's cutting planes (1960) with the in-out step of Ben-Ameur and Neto (2007), in the space of the
inputs. They solve the same LP as the epigraph.

One forward and one backward pass at a query give a cut. The master's optimum bounds the program from
below, and the next query lies part of the way from the best point to it. There are finitely many cuts,
so the search ends. The master's duals, times each cut's backward pass, are the duals of the whole LP.
"""

import numpy as np

from cvxnn._compiled.jit import lean_kernel, lean_subroutine
from cvxnn._compiled.vectors import add_multiple, clear, copy, dot
from cvxnn._core.arrays import Array
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, judge
from cvxnn.program.checker.tolerances import ROUNDING, objective_spread
from cvxnn.program.evaluate import Work, add_row, backward, forward, row_value
from cvxnn.program.program import OBJECTIVE, Instance, Program
from cvxnn.solve.solvers.cutting_plane import master as simplex
from cvxnn.solve.solvers.cutting_plane.master import FREE, NO_POINT, SOLVED, Master
from cvxnn.solve.solvers.cutting_plane.pool import CUTS, FIXED, LINEAR, Pool, add_cut

_EXACT = 1e-12  # relative to a row's scale: where the search stops, far inside the checker's tolerance


@lean_subroutine
def _to_inputs(program: Program, unit_point: Array, x: Array) -> None:
    for i in range(len(x)):
        low, high, place = program.lower[i], program.upper[i], unit_point[i]
        inside = min(max((low + high) / 2 + (high - low) / 2 * place, low), high)
        x[i] = low if place <= -1 + 1e-14 else high if place >= 1 - 1e-14 else inside


@lean_subroutine
def _objective(master: Master, point: Array) -> float:
    total = dot(master.gradient, point)
    for i in range(len(master.hessian)):
        total += point[i] * dot(master.hessian[i], point) / 2
    return total


@lean_subroutine
def search(
    program: Program,
    instance: Instance,
    pool: Pool,
    master: Master,
    work: Work,
    budget: int,
    x: Array,
) -> tuple[int, int]:
    """Leave the best point in `x` and its duals in `master`. Returns the outcome and the queries made."""
    cost, tuning, limits, _ = instance
    d, counts, best = len(x), pool.counts, pool.best
    query, active_nodes = pool.query, pool.active_nodes
    for k in range(len(tuning)):
        if tuning[k] != pool.tuning[k]:
            pool.tuning[k], counts[CUTS] = tuning[k], 0
    warm = counts[CUTS] > 0

    scale = objective_spread(program, cost)
    unit = program.row_scales[0] if program.row_scales[0] > 0 else scale if scale > 0 else 1.0
    for i in range(d):
        master.gradient[i] = cost[i] * (program.upper[i] - program.lower[i]) / 2 / unit + pool.tilt[i]
        query[i] = best[i]
    master.gradient[d] = 1.0
    slack = 0.1 * _EXACT * scale / unit

    best_value, best_miss, origin, step, restarts = np.inf, np.inf, 0.0, 1.0, 0
    for queries in range(1, budget + 1):
        _to_inputs(program, query, x)
        forward(program, tuning, x, work)
        if queries == 1:
            origin = row_value(program, OBJECTIVE, work.values)
            for k in range(counts[FIXED] + counts[CUTS]):
                row = pool.owners[k]
                master.sides[k] = pool.sides[k] + pool.factors[k] * (limits[row] if row else origin)
        query[d] = (row_value(program, OBJECTIVE, work.values) - origin) / unit
        for node in range(len(active_nodes)):
            active_nodes[node] = np.inf if work.values[node] > 0 else 0.0

        miss, separated, newest = 0.0, False, FREE
        for row in range(len(limits)):
            row_scale = program.row_scales[row] if row and program.row_scales[row] > 0 else unit
            noise = _EXACT + ROUNDING * program.row_sizes[row] / row_scale
            if row:
                excess = (row_value(program, row, work.values) - limits[row]) / row_scale
                if excess <= 10 * noise:
                    continue
                if row <= counts[LINEAR]:  # the master holds these, so only the first query can break them
                    miss = np.inf if queries == 1 else miss
                    continue
                miss = max(miss, excess)
            elif queries > 1 and step == 1 and query[d] - master.point[d] <= noise:
                continue
            clear(work.adjoints[: len(active_nodes)])
            add_row(program, row, 1.0, work.adjoints)
            constant = backward(program, tuning, active_nodes, active_nodes, work)
            limit = limits[row] if row else origin
            cut = add_cut(program, pool, master, row, row_scale, limit, constant, work.adjoints, queries == 1)
            separated |= cut != FREE
            newest = newest if row else cut

        value = _objective(master, query)
        improved = miss < best_miss or (miss == best_miss and value < best_value)
        finished = queries > 1 and step == 1 and not separated
        if improved or finished:
            best_value, best_miss = value, miss
            copy(best, query)
        if finished:
            return SOLVED, queries

        if separated:
            if queries == 1:
                simplex.start(master, newest, pool.curvatures)
            outcome = simplex.solve(master, counts[FIXED] + counts[CUTS], _EXACT, slack)
            while outcome == simplex.STALLED and restarts < 20:
                restarts += 1
                newest = counts[FIXED] + restarts * 7919 % counts[CUTS]
                if pool.owners[newest] == 0:
                    simplex.start(master, newest, pool.curvatures)
                    outcome = simplex.solve(master, counts[FIXED] + counts[CUTS], _EXACT, slack)
            if outcome != SOLVED:
                return outcome, queries
            if len(master.hessian) or queries % 16 == 0:
                simplex.refine_duals(master)
        # A quadratic's bound is its tangent at the answer, so there the answer must be the master's point.
        gap = best_value - _objective(master, master.point)
        if best_miss == 0 and not len(master.hessian) and gap <= _EXACT * scale / unit:
            _to_inputs(program, best, x)
            return SOLVED, queries

        if not separated or best_miss == np.inf or (warm and queries == 1):
            step = 1.0
        elif step == 1:
            step = 0.2
        else:
            step = min(step * 1.3, 0.9) if improved else max(step * 0.85, 0.02)
        for i in range(d):
            query[i] = master.point[i] if step == 1 else best[i] + step * (master.point[i] - best[i])
    _to_inputs(program, best, x)
    return simplex.STALLED, budget


@lean_subroutine
def _collect_duals(
    program: Program, pool: Pool, master: Master, has_point: bool, node_duals: Array, row_duals: Array
) -> None:
    clear(node_duals)
    clear(row_duals)
    # The duals on t add up to one, which sets the unit of them all.
    total = 0.0
    for j in range(len(master.active)):
        k = master.active[j]
        if k != FREE and pool.owners[k] == 0:
            total += master.duals[j] * pool.factors[k]
    for j in range(len(master.active)):
        k = master.active[j]
        if k != FREE and (has_point or pool.owners[k]):
            weight = master.duals[j] * pool.factors[k] / (total if has_point else 1.0)
            row_duals[pool.owners[k]] += weight
            if k >= pool.counts[FIXED]:
                add_multiple(node_duals, weight, pool.node_duals[k - pool.counts[FIXED]])


@lean_kernel
def solve_many(
    program: Program,
    pool: Pool,
    master: Master,
    work: Work,
    costs: Array,
    tunings: Array,
    limits: Array,
    targets: Array,
    tolerance: float,
    budget: int,
    answers: Array,
) -> None:
    """Solve and check instances one after another. Each of the three tables has one row, or one for each.

    Fills a row of `answers` for each, laid out as in `Answers`. Each gets `budget` queries at most.
    """
    rows_at = 4 + len(program.lower)
    nodes_at = rows_at + len(program.row_scales)
    for k in range(len(answers)):
        instance = Instance(
            costs[k % len(costs)], tunings[k % len(tunings)], limits[k % len(limits)], targets
        )
        answer = answers[k]
        x, row_duals, node_duals = answer[4:rows_at], answer[rows_at:nodes_at], answer[nodes_at:]
        spent = 0
        for _ in range(3):  # a fresh factorisation of the same cuts mends most failed checks
            outcome, queries = search(program, instance, pool, master, work, budget - spent, x)
            has_point = outcome != NO_POINT
            if has_point:
                simplex.refine_duals(master)
            _collect_duals(program, pool, master, has_point, node_duals, row_duals)
            status, value, bound = judge(
                program, instance, has_point, x, node_duals, row_duals, tolerance, work
            )
            spent += queries
            answer[0], answer[1], answer[2], answer[3] = status, value, bound, spent if has_point else -spent
            if spent >= budget or (status != FAILED and status != FEASIBLE):
                break
