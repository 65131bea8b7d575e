"""The cvxpy route: a program as its epigraph LP or QP, compiled once and solved by a named solver."""

import time
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.errors import InputError
from cvxnn._core.threads import without_warnings
from cvxnn.program.program import Candidate, Instance, Program, layer_parts
from cvxnn.program.scales import objective_scale

# The solvers' own tolerances are too loose for the checker.
_OPTIONS: dict[str, dict[str, Any]] = {
    "HIGHS": {
        "primal_feasibility_tolerance": 1e-10,
        "dual_feasibility_tolerance": 1e-10,
        "small_matrix_value": 1e-12,
        "qp_regularization_value": 1e-12,
        "qp_iteration_limit": 100_000,
    },
    "CLARABEL": {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12},
    "GUROBI": {"FeasibilityTol": 1e-9, "OptimalityTol": 1e-9, "BarConvTol": 1e-12},
    "OSQP": {"eps_abs": 1e-10, "eps_rel": 1e-10, "polishing": True},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10},
}
_TIME_LIMITS = {"GUROBI": "TimeLimit", "SCS": "time_limit_secs"} | dict.fromkeys(
    ("HIGHS", "CLARABEL", "OSQP"), "time_limit"
)


def solver_name(name: Any) -> str:
    """cvxpy's spelling of an installed solver."""
    wanted = "HIGHS" if name == "cvxpy" else str(name).upper()
    if wanted not in ("HIGHS", "CLARABEL") and wanted not in cp.installed_solvers():
        choices = list_names(["auto", "native", *cp.installed_solvers()], most=50)
        raise InputError(f"solver must be one of {choices}; got {name!r}. Install it, or choose another.")
    return wanted


class Epigraph:
    """Each ReLU `z = max(p, leak·p)` relaxed to `z ≥ p` and `z ≥ leak·p`. The sign rules make that exact.

    Every node, row and the objective is scaled to about 1, since solvers' tolerances are absolute. The
    instance enters through parameters, so cvxpy compiles the problem only once.
    """

    def __init__(self, program: Program, retuned: bool) -> None:
        """Unless `retuned`, every instance must have the usual tuning."""
        self.program = program
        d = len(program.lower)
        self.middles, radii, sizes = program.ranges.copy()
        self.units = np.where(radii > 0, radii, np.where(sizes > 0, sizes, 1.0))
        self.units[:d] = radii[:d]
        plain = program.leaks == 0
        self.middles[plain] = 0
        self.units[plain] = np.maximum(self.units[plain], 1e-3 * sizes[plain])
        lowest, highest = np.where(plain, 0, -np.inf), np.full(len(plain), np.inf)
        lowest[:d], highest[:d] = -1, 1
        self.scaled = scaled = cp.Variable(len(plain), bounds=[lowest, highest])

        self.tuning = cp.Parameter(len(program.usual_tuning)) if retuned else None
        tuning = program.usual_tuning if self.tuning is None else self.tuning
        self.layers: list[tuple[slice, float, list[cp.Constraint]]] = []
        for layer in program.layers:
            nodes, matrix, sources, centers, factors, biases = layer_parts(program, layer)
            leak, units = program.leaks[nodes.start], self.units[nodes]
            matrix = matrix.T / units[:, None]
            before = tuning[biases] / units
            if len(sources):
                slopes = sparse.csr_array(matrix * self.units[sources])
                before = slopes @ cp.multiply(tuning[factors], scaled[sources]) + before
                before += (matrix * (self.middles[sources] - centers)) @ tuning[factors]
            after = scaled[nodes] + self.middles[nodes] / units
            rules = [after == before] if leak == 1 else [after >= before]
            self.layers.append((nodes, leak, rules + ([after >= leak * before] if 0 < leak < 1 else [])))

        entries, count = (program.row_weights, program.row_nodes, program.row_starts), len(program.row_scales)
        rows = sparse.csr_array(entries, shape=(len(program.row_starts) - 1, len(plain)))
        self.row_units = np.where(program.row_scales > 0, program.row_scales, 1.0)
        shrink = np.concatenate((1 / self.row_units, np.sqrt(program.curvatures / self.row_units[0])))
        self.offsets = shrink * (rows @ self.middles)
        rows = sparse.diags_array(shrink) @ rows @ sparse.diags_array(self.units)
        self.cost, self.share, self.sides = cp.Parameter(d), cp.Parameter(nonneg=True), cp.Parameter(count)
        objective = (rows[[0]] @ scaled)[0]
        self.linear_objective, self.squared = self.share * objective + self.cost @ scaled[:d], None
        if len(program.curvatures):
            self.squared = rows[count:] @ scaled + self.offsets[count:]
            objective = objective + cp.sum_squares(self.squared)
        network = [rule for _, _, rules in self.layers for rule in rules]
        self.optimum = cp.Problem(cp.Minimize(self.share * objective + self.cost @ scaled[:d]), network)
        self.least_miss = None
        if len(self.row_units) > 1:
            excess, miss = rows[1:count] @ scaled - self.sides[1:], cp.Variable()
            self.optimum = cp.Problem(self.optimum.objective, [*network, excess <= 0])
            self.least_miss = cp.Problem(cp.Minimize(miss), [*network, excess <= miss])

    def set_instance(self, instance: Instance) -> float:
        """Fill the parameters. Returns the unit of the objective."""
        program, d = self.program, len(self.program.lower)
        scale = objective_scale(program, instance.cost)[0] or 1.0
        self.share.value = program.row_scales[0] / scale
        self.cost.value = instance.cost * self.units[:d] / scale
        self.sides.value = instance.limits / self.row_units - self.offsets[: len(self.row_units)]
        if self.tuning is not None:
            self.tuning.value = instance.tuning
        return scale

    def point(self) -> Array:
        """The variables of the last solve, in their own units."""
        program, d = self.program, len(self.program.lower)
        point = self.middles[:d] + self.units[:d] * np.asarray(self.scaled.value)[:d]
        return np.clip(point, program.lower, program.upper)

    def solve(self, instance: Instance, solver: str, warm: bool, deadline: float = np.inf) -> Candidate | str:
        """The optimum, or multipliers which show that there is no point; failing both, what went wrong."""
        scale = self.set_instance(instance)
        trouble = _run(self.optimum, solver, warm, deadline)
        if not trouble:
            return Candidate(self.point(), *self._duals(self.optimum, scale))
        if (
            self.least_miss is not None
            and not _run(self.least_miss, solver, warm, deadline)
            and np.asarray(self.least_miss.value) > 0
        ):
            return Candidate(None, *self._duals(self.least_miss, 1.0))
        return trouble

    def _duals(self, problem: cp.Problem, scale: float) -> tuple[Array, Array]:
        node_duals, row_duals = np.zeros(len(self.units)), np.zeros(len(self.row_units))
        for nodes, leak, rules in self.layers:
            if leak < 1:
                duals = rules[0].dual_value + (leak * rules[1].dual_value if leak else 0)
                node_duals[nodes] = scale * duals / self.units[nodes]
        if self.least_miss is not None:
            row_duals[1:] = scale * problem.constraints[-1].dual_value / self.row_units[1:]
        return node_duals, row_duals


def _run(problem: cp.Problem, solver: str, warm: bool, deadline: float) -> str:
    """Solve, and return what went wrong, if anything. The checker judges accuracy, not the solver."""
    options = _OPTIONS.get(solver, {})
    if deadline < np.inf and solver in _TIME_LIMITS:
        options = options | {_TIME_LIMITS[solver]: max(deadline - time.perf_counter(), 1e-3)}
    try:
        with without_warnings:
            problem.solve(solver=solver, warm_start=warm, **options)
    except Exception as error:  # each solver raises its own types, for licences and size limits too
        return f"{solver} raised: {error}"
    whole = problem.status in cp.settings.SOLUTION_PRESENT and problem.constraints[0].dual_value is not None
    return "" if whole else f"{solver} ended as {problem.status}."
