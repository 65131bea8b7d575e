"""HiGHS, for linear programs with or without integers. Its QP method can cycle for minutes past any time
limit, so it gets no squares."""

from collections.abc import Iterator

import highspy
import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array, Mask
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.program.standard_form import StandardForm
from cvxnn.solve.solvers.interface import Deadline

# Its own tolerances are too loose for the checker.
_OPTIONS = {
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}


def new_highs(**options: float) -> highspy.Highs:
    """A quiet solver with tight tolerances."""
    highs = highspy.Highs()
    for name, value in ({"output_flag": False} | _OPTIONS | options).items():
        highs.setOptionValue(name, value)
    return highs


def as_lp(
    cost: Array,
    lower: Array,
    upper: Array,
    matrix: sparse.sparray,
    sides: Array,
    equal: Array,
    whole: Mask | None = None,
) -> highspy.HighsLp:
    """Minimise `cost·y` between bounds, with `matrix y ≤ sides` and equality where `equal`."""
    lp, columns = highspy.HighsLp(), sparse.csc_array(matrix)
    lp.num_row_, lp.num_col_ = matrix.shape
    lp.col_cost_, lp.col_lower_, lp.col_upper_ = cost, lower, upper
    lp.row_lower_, lp.row_upper_ = np.where(equal, sides, -np.inf), sides
    entries = lp.a_matrix_
    entries.start_, entries.index_, entries.value_ = (
        part.tolist() for part in (columns.indptr, columns.indices, columns.data)
    )
    if whole is not None and whole.any():
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        lp.integrality_ = [kinds[own] for own in whole.tolist()]
    return lp


def mixed_optimum(form: StandardForm, gap: float, deadline: Deadline) -> Array | None:
    """The best columns that HiGHS finds for a form with integers, to within `gap` of the objective's scale.

    Each square gets a column that its tangents hold from below. More are added at every solution, until the
    value there meets the bound.
    """
    n, count, best, value = len(form.lower), len(form.shifts), None, np.inf
    blocks, sides = [[form.matrix, sparse.csr_array((len(form.sides), count))]], form.sides
    columns = (
        np.r_[form.slopes, np.ones(count)],
        np.pad(form.lower, (0, count)),
        np.r_[form.upper, [np.inf] * count],
    )
    touches = [np.full(count, sign * 0.5**k) for k in range(12 * bool(count)) for sign in (1, -1)]
    options = {"mip_rel_gap": 0.0, "mip_abs_gap": gap / 10, "mip_feasibility_tolerance": 1e-9}
    while deadline.left() > 0:
        blocks += [[form.squares * (2 * at)[:, None], -sparse.eye_array(count)] for at in touches]
        sides = np.concatenate((sides, *(at * (at - 2 * form.shifts) for at in touches)))
        equal, whole = np.pad(form.equal, (0, len(sides) - len(form.equal))), np.pad(form.whole, (0, count))
        highs = new_highs(time_limit=max(deadline.left(), 1e-3), primal_feasibility_tolerance=1e-9, **options)
        highs.passModel(as_lp(*columns, sparse.block_array(blocks), sides, equal, whole))
        highs.run()
        if highs.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            break
        y, squares = np.split(np.array(highs.getSolution().col_value), [n])
        misses = form.squares @ y + form.shifts
        if form.slopes @ y + misses @ misses < value:
            best, value = y, form.slopes @ y + misses @ misses
        if misses @ misses - squares.sum() <= max(gap, 1e-7):
            break
        touches = [misses * share for share in (1, 0.9, 1.1, 0.99, 1.01)]
    return best


class Highs:
    """The simplex method, started from the last basis."""

    name, iterations, trouble = "HIGHS", 0, ""

    def __init__(self, program: Program, tolerance: float) -> None:
        self._matrices, self._highs = Matrices(program), new_highs()
        self._basis: highspy.HighsBasis | None = None

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        form, highs = StandardForm(self._matrices, instance), self._highs
        highs.passModel(as_lp(form.slopes, form.lower, form.upper, form.matrix, form.sides, form.equal))
        if self._basis is not None:
            highs.setBasis(self._basis)
        highs.setOptionValue("time_limit", highs.getRunTime() + max(deadline.left(), 1e-3))
        highs.run()
        status, solution = highs.getModelStatus(), highs.getSolution()
        self.iterations, self._basis = highs.getInfo().simplex_iteration_count, None
        self.trouble = f"HiGHS ended as {highs.modelStatusToString(status).lower()}."
        if status == highspy.HighsModelStatus.kOptimal:
            self.trouble, self._basis = "", highs.getBasis()
            yield form.candidate(np.array(solution.col_value), -np.array(solution.row_dual))
