"""What a controller's step returns, and the proof that comes with it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NoSolutionError
from cvxnn._core.result import Result
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import Layout
from cvxnn.program.checker import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL, Verdict, check_candidate
from cvxnn.program.program import Candidate


class PlanCertificate(NamedTuple):
    """A step's problem, and the multipliers that bound it. `cvxnn.check` judges a plan by it.

    For a problem that is not convex, the multipliers belong to its relaxation `twin`, if it has one.
    """

    layout: Layout
    terms: Terms
    now: Situation
    proof: Candidate
    twin: Layout | None = None

    def verdict(self, point: Array | None, tolerance: float, exact: bool = False) -> Verdict:
        """What the checker makes of a plan."""
        layout, terms, now, proof, twin = self
        program, instance = layout.program, layout.instance(terms, now, exact=exact)
        flat = None if point is None else np.ravel(point)
        duals = proof[1:] if twin is None else (0 * program.leaks, 0 * program.row_scales)
        own = check_candidate(program, instance, _vetted(layout, terms, flat, *duals), tolerance, exact)
        if twin is None:
            return own
        relaxed = twin.instance(terms, now, layout.chords(layout.instance(terms, now)), exact)
        floor = check_candidate(twin.program, relaxed, _vetted(twin, terms, *proof), tolerance, exact)
        if own.status == FAILED:
            return Verdict(INFEASIBLE if floor.status == INFEASIBLE else FAILED, np.nan, floor.bound, 0.0)
        bound = min(floor.bound, own.value)
        return own._replace(status=OPTIMAL if own.value - bound <= own.allowed_gap else FEASIBLE, bound=bound)


def _vetted(
    layout: Layout, terms: Terms, point: Array | None, node_duals: Array, row_duals: Array
) -> Candidate:
    """A proof may not lean on a limit that is not there."""
    if row_duals.shape == layout.program.row_scales.shape:
        row_duals = row_duals.copy()
        row_duals[layout.absent_rows(terms)] = 0
    return Candidate(point, node_duals, row_duals)


@dataclass(frozen=True, eq=False)
class Plan(Result):
    """A `Result` whose `x` has a row of inputs for each step. Apply `x[0]`, then plan again.

    Attributes:
        outputs: Row t is the prediction just after `x[t]`, from a rollout of the model. So is `states`.
        method: "convex", "convex_concave" or "mixed_integer".
        solver_bound: The bound that the mixed-integer solver claims. Unlike `bound`, no checker vouches for
            it.
    """

    output_names: tuple[str, ...] = ()
    rollout: tuple[Array, Array] | None = field(default=None, repr=False)
    method: str = "convex"
    solver_bound: float | None = None

    @property
    def states(self) -> Array:
        return self._predicted()[0]

    @property
    def outputs(self) -> Array:
        return self._predicted()[1]

    def _predicted(self) -> tuple[Array, Array]:
        if self.rollout is None:
            raise NoSolutionError(f"There is no plan to predict from (status: {self.status}). {self.message}")
        return self.rollout

    def to_dict(self) -> dict[str, Any]:
        """As `Result.to_dict`, with the predicted outputs by name."""
        outputs = self.rollout and dict(zip(self.output_names, self.outputs.T.tolist(), strict=True))
        return super().to_dict() | {
            "outputs": outputs,
            "method": self.method,
            "solver_bound": self.solver_bound,
        }
