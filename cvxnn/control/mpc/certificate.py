"""The proof that comes with a plan."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn._core.files import FilePath
from cvxnn._core.result import Check, Result
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import Layout
from cvxnn.control.mpc.runs import describe_ages
from cvxnn.control.mpc.saving import save_plan
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL, STATUSES
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.checker.verdict import REJECTED, TOLERANCE, Checker, Verdict, as_tolerance
from cvxnn.program.program import Candidate, Instance, dual_zeros
from cvxnn.program.tree import GAP, Tree


class PlanCertificate(NamedTuple):
    """A step's problem, and the multipliers that bound it.

    For a problem that is not convex, the multipliers belong to its `relaxation`, if it has one. After
    branch and bound, the `tree` takes their place.
    """

    layout: Layout
    terms: Terms
    now: Situation
    proof: Candidate
    relaxation: Layout | None = None
    tree: Tree | None = None

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """Hold a plan's claims against its problem, with no solver."""
        searched = self.tree or self.layout.goal.encoding.discrete
        tolerance = GAP if tolerance is None and searched else as_tolerance(tolerance)
        status, *figures = self.verdict(result.point, tolerance, exact)
        return Check.of(result, STATUSES[status], *figures, exact=exact)

    def verdict(self, inputs: Array | None, tolerance: float, exact: bool = False) -> Verdict:
        """What the checker makes of a table of inputs."""
        layout, terms, now, proof, relaxation, tree = self
        if inputs is not None and np.shape(inputs) != layout.goal.lower.shape:
            return REJECTED
        if tree or layout.goal.encoding.discrete:
            point = None if inputs is None else layout.variables(np.asarray(inputs))
            if point is not None and (layout.goal.encoding.inputs(point)[layout.goal.blocks] != inputs).any():
                return REJECTED
            return self.judge(
                Checker(layout.program, TOLERANCE),
                layout.instance(terms, now, exact),
                point,
                tolerance,
                exact,
            )
        own = Candidate(None, *dual_zeros(layout.program)) if relaxation else proof
        if own.ray is None and (inputs is None or layout.gain is None):
            own = own._replace(point=None if inputs is None else layout.variables(np.asarray(inputs)))
        checker = Checker(layout.program, tolerance)
        verdict = checker.check(layout.instance(terms, now, exact), own, exact)
        if inputs is not None and verdict.status in (OPTIMAL, FEASIBLE):
            # The inputs must be those that the variables give, held or fed back.
            nodes, work = layout.input_nodes, checker.work
            made = work.values[nodes].clip(layout.goal.lower, layout.goal.upper)
            leeway = 0.0 if layout.gain is None else 16 * ROUNDING * work.sizes[nodes].max(axis=0)
            verdict = verdict if (abs(made - inputs) <= leeway).all() else REJECTED
        if relaxation is None:
            return verdict
        program, instance = relaxation.program, relaxation.instance(terms, now, exact)
        program = program._replace(weights=program.weights.copy())
        relaxation.set_maps(program, instance, layout.chords(layout.instance(terms, now)))
        floor = Checker(program, tolerance).check(instance, proof, exact)
        if verdict.status == FAILED:
            return Verdict(INFEASIBLE if floor.status == INFEASIBLE else FAILED, np.nan, floor.bound, 0.0)
        bound = min(floor.bound, verdict.value)
        return verdict._replace(
            status=OPTIMAL if verdict.value - bound <= verdict.allowed_gap else FEASIBLE, bound=bound
        )

    def judge(
        self, checker: Checker, instance: Instance, point: Array | None, gap: float, exact: bool = False
    ) -> Verdict:
        """The verdict on variables whose whole numbers are exact: by the tree, or else by the multipliers of
        the continuous relaxation. The limits must hold to the `checker`'s tolerance, whatever the `gap`."""
        if self.tree:
            from cvxnn.program.checker.tree import check_tree

            return check_tree(self.layout.integer_program, instance, point, self.tree, gap, exact)
        verdict = checker.check(instance, self.proof._replace(point=point, ray=None), exact)
        if verdict.status not in (OPTIMAL, FEASIBLE):
            return verdict
        allowed = verdict.allowed_gap * gap / checker.tolerance
        status = OPTIMAL if verdict.value - verdict.bound <= allowed else FEASIBLE
        return verdict._replace(status=status, allowed_gap=allowed)

    def describe(self) -> list[str]:
        """The problem in words: what is planned from where, then a line for each table that bears on it."""
        goal, now = self.layout.goal, self.now
        tables = (
            {"lower bounds": goal.lower, "upper bounds": goal.upper} | self.terms._asdict() | goal.settings
        )
        tables["min run"], tables["min rest"] = tables.pop("minimum_times")
        tables |= {
            "disturbances": now.disturbances,
            "previous input": now.previous,
            "drift": now.drift,
            "shift": now.shift,
        }
        lines = [
            f"Plan {goal.horizon} steps of {list_names(goal.dynamics.input_names)} from the state "
            f"{_brief(now.state)}, with"
        ]
        for name, table in tables.items():
            if (
                table is not None
                and np.isfinite(table).any()
                and (table.any() or "lower" in name or "upper" in name or name == "set_points")
            ):
                same = table.ndim > 1 and (table == table[0]).all()
                lines.append(f"{name.replace('_', ' ')}: {_brief(table[0] if same else table.T)}")
        lines += goal.choices.describe(goal.dynamics.input_names) + describe_ages(goal, now.ages)
        return lines + [f"changes only at the steps {goal.starts.tolist()}"] * (
            len(goal.starts) < goal.horizon
        )

    def conflict(self) -> str:
        """Name the limits that have a share in a proof that there is no plan."""
        layout = self.relaxation or self.layout
        if self.tree:
            limits = "; ".join(dict.fromkeys(label for label, _ in layout.labels[1:]))
            return f"No allowed inputs meet all of these: {limits}. Relax a limit, or use soft_limits."
        checker = Checker(layout.program, 0.0)
        checker.quick(instance := layout.instance(self.terms, self.now), self.proof._replace(point=None))
        sizes = np.minimum(layout.program.row_scales, checker.work.scales + abs(instance.limits))
        shares = np.where(instance.limits < np.inf, self.proof.row_duals * sizes, 0)[1:]
        steps: dict[str, list[int]] = {}
        for row in 1 + np.flatnonzero(shares >= 1e-3 * shares.max()):
            steps.setdefault(layout.labels[row][0], []).append(layout.labels[row][1])
        parts = [
            f"{label} at step {at[0]}" if at[0] == at[-1] else f"{label} in steps {at[0]} to {at[-1]}"
            for label, at in steps.items()
        ]
        return f"No inputs within their bounds meet {' and '.join(parts)}. Relax a limit, or use soft_limits."

    def save_result(self, result: Result, path: FilePath) -> None:
        """Write a plan with its problem and this certificate, but not its dynamics."""
        save_plan(self, result, path)


def _brief(table: Array) -> str:
    return " ".join(np.array2string(table, precision=6, separator=", ", threshold=12).split())
