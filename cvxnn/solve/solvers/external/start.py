"""A general solver's answer to a program that needs a tree. It proves nothing, and starts the search."""

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Instance, Program
from cvxnn.program.standard_form import StandardForm
from cvxnn.solve.solvers.interface import Deadline, with_finite_limits


def general_start(
    program: Program, instance: Instance, solver: str, gap: float, deadline: Deadline
) -> tuple[Array | None, str]:
    """The variables that HiGHS, or another of cvxpy's solvers, finds best; or None, and why."""
    name = "HIGHS" if solver == "cvxpy" else str(solver).upper()
    form = StandardForm(Matrices(program), with_finite_limits(program, instance), mixed=True)
    if name == "HIGHS":
        from cvxnn.solve.solvers.external.highs import mixed_optimum

        y, trouble = mixed_optimum(form, gap, deadline), "HiGHS found no point."
    else:
        from cvxpy.reductions.solvers.defines import MI_SOLVERS

        from cvxnn.solve.solvers.external.cvxpy_solvers import require_installed, solve_form

        require_installed(str(solver))
        if name not in MI_SOLVERS:
            raise InputError(
                f"This problem needs a solver that takes integers, and {name} does not. Leave the solver "
                "out, or give one such as 'HIGHS'."
            )
        y, _, trouble = solve_form(form, name, deadline)
    return (None, trouble) if y is None else (form.point(y), "")
