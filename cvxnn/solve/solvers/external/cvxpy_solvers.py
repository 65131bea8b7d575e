"""Any other installed solver, by its name in cvxpy."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnn._core.arrays import Array, list_names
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


def solve_form(form: StandardForm, name: str, deadline: Deadline) -> tuple[Array | None, Array | None, str]:
    """The solver's columns, its multipliers where there are no integers, and why there are no columns."""
    integers = (np.flatnonzero(form.whole),) if form.whole.any() else False
    y, equal = cp.Variable(len(form.lower), bounds=[form.lower, form.upper], integer=integers), form.equal
    objective = form.slopes @ y + (cp.sum_squares(form.squares @ y + form.shifts) if len(form.shifts) else 0)
    rules = [form.matrix[equal] @ y == form.sides[equal]]
    rules += [form.matrix[~equal] @ y <= form.sides[~equal]] if not equal.all() else []
    options = _OPTIONS.get(name, {})
    if deadline.left() < np.inf:
        seconds = max(deadline.left(), 1e-3)
        options = options | ({_TIME_LIMITS[name]: seconds} if name in _TIME_LIMITS else {})
        options |= {"scip_params": {"limits/time": seconds}} if name == "SCIP" else {}
    problem, duals = cp.Problem(cp.Minimize(objective), rules), np.zeros(len(equal))
    try:
        with without_warnings:
            problem.solve(solver=name, **options)
    except Exception as error:  # each solver raises its own types, for licences and size limits too
        return None, None, f"{name} raised: {error}"
    if problem.status not in cp.settings.SOLUTION_PRESENT or y.value is None:
        return None, None, f"{name} ended as {problem.status}."
    if rules[0].dual_value is None:
        return np.asarray(y.value), None, f"{name} ended as {problem.status}, with no multipliers."
    for rows, rule in zip((equal, ~equal), rules, strict=False):
        duals[rows] = rule.dual_value
    return np.asarray(y.value), duals, ""


class ThroughCvxpy:
    iterations, trouble = 0, ""

    def __init__(self, program: Program, name: str) -> None:
        self._matrices, self.name = Matrices(program), name

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        form = StandardForm(self._matrices, instance)
        y, duals, self.trouble = solve_form(form, self.name, deadline)
        if y is not None and duals is not None:
            yield form.candidate(y, duals)
