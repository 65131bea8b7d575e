"""Clarabel, a sparse interior-point method, for quadratic programs and as the last resort."""

from collections.abc import Iterator

import clarabel
import numpy as np
from scipy import sparse

from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.program.standard_form import StandardForm
from cvxnn.solve.solvers.interface import Deadline


class Clarabel:
    name, iterations, trouble = "CLARABEL", 0, ""

    def __init__(self, program: Program, tolerance: float) -> None:
        self._matrices, self._settings = Matrices(program), clarabel.DefaultSettings()
        self._settings.verbose, self._settings.max_threads = False, 1
        self._settings.tol_gap_abs = self._settings.tol_gap_rel = self._settings.tol_feas = 1e-13

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        form = StandardForm(self._matrices, instance)
        (hessian, slopes, _), identity = (
            form.quadratic_form(),
            sparse.eye_array(len(form.lower), format="csr"),
        )
        order, low, high = np.argsort(~form.equal, kind="stable"), form.lower > -np.inf, form.upper < np.inf
        matrix = sparse.vstack((form.matrix[order], -identity[low], identity[high]))
        sides, equations = (
            np.concatenate((form.sides[order], -form.lower[low], form.upper[high])),
            form.equal.sum(),
        )
        cones = [clarabel.ZeroConeT(equations), clarabel.NonnegativeConeT(len(sides) - equations)]
        self._settings.time_limit = max(deadline.left(), 1e-3)
        problem = sparse.csc_matrix(sparse.triu(hessian)), slopes, sparse.csc_matrix(matrix), sides, cones
        found = clarabel.DefaultSolver(*problem, self._settings).solve()
        self.iterations, self.trouble = found.iterations, ""
        candidate = form.candidate(np.array(found.x), np.array(found.z)[np.argsort(order)])
        yield candidate._replace(point=None) if "PrimalInfeasible" in str(found.status) else candidate
