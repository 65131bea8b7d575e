"""Any other installed solver, by its name in cvxpy."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnn._core.arrays import list_names
from cvxnn._core.errors import InputError
from cvxnn._core.threads import without_warnings
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.program.standard_form import StandardForm
from cvxnn.solve.solvers.interface import Deadline

# The solvers' own tolerances are too loose for the checker.
_OPTIONS: dict[str, dict[str, Any]] = {
    "GUROBI": {"FeasibilityTol": 1e-9, "OptimalityTol": 1e-9, "BarConvTol": 1e-12},
    "OSQP": {"eps_abs": 1e-10, "eps_rel": 1e-10, "polishing": True},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10},
}
_TIME_LIMITS = {"GUROBI": "TimeLimit", "OSQP": "time_limit", "SCS": "time_limit_secs"}


def require_installed(name: str) -> None:
    if name.upper() not in cp.installed_solvers():
        choices = list_names(["auto", "native", *cp.installed_solvers()], most=50)
        raise InputError(f"solver must be one of {choices}; got {name!r}. Install it, or choose another.")


class ThroughCvxpy:
    iterations, trouble = 0, ""

    def __init__(self, program: Program, name: str) -> None:
        self._matrices, self.name = Matrices(program), name

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        form, options = StandardForm(self._matrices, instance), _OPTIONS.get(self.name, {})
        y, equal = cp.Variable(len(form.lower), bounds=[form.lower, form.upper]), form.equal
        objective = form.slopes @ y + (
            cp.sum_squares(form.squares @ y + form.shifts) if len(form.shifts) else 0
        )
        rules = [form.matrix[equal] @ y == form.sides[equal]]
        rules += [form.matrix[~equal] @ y <= form.sides[~equal]] if not equal.all() else []
        if self.name in _TIME_LIMITS and deadline.left() < np.inf:
            options = options | {_TIME_LIMITS[self.name]: max(deadline.left(), 1e-3)}
        problem, duals = cp.Problem(cp.Minimize(objective), rules), np.zeros(len(equal))
        try:
            with without_warnings:
                problem.solve(solver=self.name, **options)
        except Exception as error:  # each solver raises its own types, for licences and size limits too
            self.trouble = f"{self.name} raised: {error}"
            return
        whole = problem.status in cp.settings.SOLUTION_PRESENT and rules[0].dual_value is not None
        self.trouble = "" if whole else f"{self.name} ended as {problem.status}."
        if whole:
            for rows, rule in zip((equal, ~equal), rules, strict=False):
                duals[rows] = rule.dual_value
            yield form.candidate(np.asarray(y.value), duals)
