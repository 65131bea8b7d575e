"""HiGHS, for linear programs. Its QP method can cycle for minutes past any time limit, so it gets no
squares."""

from collections.abc import Iterator

import highspy
import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array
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
    cost: Array, lower: Array, upper: Array, matrix: sparse.sparray, sides: Array, equal: Array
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
    return lp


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
