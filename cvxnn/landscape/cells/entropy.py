"""Cross-entropy over a cone, through cvxpy."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn._core.threads import without_warnings
from cvxnn.landscape.cells.halfspaces import most_positive
from cvxnn.landscape.problem import TrainingProblem

_FAR = 40.0
"""A margin whose cross-entropy is below the rounding of the rest."""


class EntropyFit(NamedTuple):
    """A point, the infimum, and whether any point attains it."""

    theta: Array
    value: float
    attained: bool


def minimise_entropy(problem: TrainingProblem, design: Array, walls: Array) -> EntropyFit:
    """Minimise the cross-entropy of the logits design·θ where walls·θ ≥ 0."""
    if not np.isin(problem.y, (0, 1)).all():
        raise InputError("With loss='cross_entropy', y must hold only 0 and 1. Recode the labels.")
    margins = design[problem.inputs.groups] * (2 * problem.y - 1)[:, None]
    # Samples that a direction in the cone separates, harming no other, cost nothing in the limit.
    escape, separated = most_positive(margins, walls)
    theta = np.zeros(problem.size)
    if not separated.all():
        variable = cp.Variable(problem.size)
        objective = cp.Minimize(cp.sum(cp.logistic(-margins[~separated] @ variable)))
        program = cp.Problem(objective, [walls @ variable >= 0] if len(walls) else [])
        try:
            with without_warnings:  # the solution may be inaccurate
                program.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError as error:
            raise NoSolutionError(
                f"Clarabel failed on this cell ({error}). Round X to fewer digits."
            ) from error
        if variable.value is None:
            raise NoSolutionError(f"Clarabel ended with {program.status!r}. Round X to fewer digits.")
        theta = np.asarray(variable.value)
    value = float(np.logaddexp(0, -margins[~separated] @ theta).sum())
    if separated.any():
        theta = theta + max(_FAR - (margins[separated] @ theta).min(), 0.0) * escape
    return EntropyFit(theta, value, not separated.any())
