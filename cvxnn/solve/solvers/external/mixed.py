"""A program that breaks the sign rules, solved as a mixed-integer LP by HiGHS."""

from typing import NamedTuple

import highspy
import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array
from cvxnn.program.checker.kernel import FAILED
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.intervals import node_ranges, pressed_upward
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program, dual_zeros
from cvxnn.program.standard_form import StandardForm
from cvxnn.solve.solvers.external.highs import as_lp, new_highs
from cvxnn.solve.solvers.interface import Deadline

_STATUS = highspy.HighsModelStatus


class MixedOutcome(NamedTuple):
    """The best point that the checker found feasible, and what HiGHS says, which no checker can repeat."""

    point: Array | None
    bound: float
    """Infinite if HiGHS finds that there is no point."""
    finished: bool
    trouble: str = ""


def solve_mixed(program: Program, instance: Instance, tolerance: float, deadline: Deadline) -> MixedOutcome:
    """Give each such ReLU a binary switch `on`, with big-M values from the ranges of the nodes:

        z ≤ p − (1 − leak) · least · (1 − on),      z ≤ leak · p + (1 − leak) · most · on

    HiGHS takes no squares beside integers. Each is held from below by tangents, which are added at every
    solution until the value there meets the bound.
    """
    form, checker = StandardForm(Matrices(program), instance), Checker(program, tolerance)
    d, n, count = len(program.lower), len(program.leaks), len(form.shifts)
    picks = np.flatnonzero(pressed_upward(program, instance.tuning) & (program.leaks < 1))
    least, most = (end[picks] / form.units[picks] for end in node_ranges(program, instance.tuning))
    leaks, own, middles = (
        program.leaks[picks],
        sparse.eye_array(n, format="csr")[picks],
        (form.middles / form.units)[picks],
    )
    lacks, sides = form.matrix[picks - d], form.sides[picks - d]  # p − z = lacks y − sides
    down, up = (1 - leaks) * np.minimum(least, 0), (1 - leaks) * np.maximum(most, 0)
    blocks = [
        [form.matrix, None, sparse.csr_array((len(form.sides), count))],
        [-lacks, sparse.diags_array(-down), None],
        [own * (1 - leaks)[:, None] - lacks * leaks[:, None], sparse.diags_array(-up), None],
    ]
    ends = [form.sides, -sides - down, -leaks * sides - (1 - leaks) * middles]
    cost = np.r_[form.slopes, np.zeros(len(picks)), np.ones(count)]
    box = np.r_[form.lower, least > 0, np.zeros(count)], np.r_[form.upper, most > 0, np.full(count, np.inf)]
    kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
    touches = [np.full(count, sign * 0.5**k) for k in range(12 * bool(count)) for sign in (1, -1)]
    best, value, bound = None, np.inf, -np.inf
    while deadline.left() > 0:
        blocks += [[form.squares * (2 * at)[:, None], None, -sparse.eye_array(count)] for at in touches]
        ends += [at * (at - 2 * form.shifts) for at in touches]
        right = np.concatenate(ends)
        lp = as_lp(
            cost,
            *box,
            sparse.block_array(blocks),
            right,
            np.pad(form.equal, (0, len(right) - len(form.equal))),
        )
        lp.integrality_ = [kinds[n <= k < n + len(picks)] for k in range(len(cost))]
        options = {"mip_rel_gap": 0.0, "mip_abs_gap": tolerance / 10, "mip_feasibility_tolerance": 1e-9}
        highs = new_highs(time_limit=deadline.left(), primal_feasibility_tolerance=1e-9, **options)
        highs.passModel(lp)
        highs.run()
        status, info = highs.getModelStatus(), highs.getInfo()
        if status in (_STATUS.kInfeasible, _STATUS.kUnboundedOrInfeasible):
            return MixedOutcome(best, np.inf if best is None else bound, best is None)
        if status not in (_STATUS.kOptimal, _STATUS.kTimeLimit):
            return MixedOutcome(
                best, bound, False, f"HiGHS ended as {highs.modelStatusToString(status).lower()}."
            )
        if not highs.getSolution().value_valid:
            break
        y, solved = np.array(highs.getSolution().col_value), status == _STATUS.kOptimal
        if len(picks) or solved:
            floor = info.mip_dual_bound if len(picks) else info.objective_function_value
            bound = max(bound, (floor + form.constant) * form.scale)
        verdict = checker.check(instance, Candidate(form.point(y), *dual_zeros(program)))
        if verdict.status != FAILED and verdict.value < value:
            best, value = form.point(y), verdict.value
        misses = form.squares @ y[:n] + form.shifts
        if not solved or misses @ misses - y[n + len(picks) :].sum() <= 10 * tolerance:
            return MixedOutcome(best, min(bound, value), solved)
        touches = [misses * share for share in (1, 0.9, 1.1, 0.99, 1.01)]
    return MixedOutcome(best, min(bound, value), False)
