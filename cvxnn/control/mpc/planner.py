"""The three ways to a plan: one convex program, a run of them, or a mixed-integer one."""

import time
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NotConvexError
from cvxnn.control.curvature import NEITHER
from cvxnn.control.mpc.goal import Situation, Terms, objections
from cvxnn.control.mpc.infeasibility import Refuter
from cvxnn.control.mpc.layout import Layout
from cvxnn.control.mpc.plan import PlanCertificate
from cvxnn.program.checker import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL, Verdict, check_candidate
from cvxnn.program.evaluate import node_values
from cvxnn.program.program import Candidate, Instance
from cvxnn.program.scales import objective_scale
from cvxnn.solve.receding import Receding

METHODS = ("auto", "convex", "convex_concave", "mixed_integer")
MIXED_SECONDS = 60.0
_MOST_ROUNDS = 30


class Outcome(NamedTuple):
    verdict: Verdict
    point: Array | None
    states: Array | None
    certificate: PlanCertificate
    method: str
    solver: str
    iterations: int
    out_of_time: bool
    message: str = ""
    solver_bound: float | None = None


class Planner:
    """A layout with the method that its curvature allows, and what that method keeps between steps."""

    def __init__(self, layout: Layout, terms: Terms, method: str, tolerance: float) -> None:
        self.layout, self.tolerance = layout, tolerance
        deep, mild = objections(layout.goal, terms)
        self.reasons = deep + mild
        self._monotone = (
            not (layout.goal.state_bends == NEITHER).any() and NEITHER not in layout.goal.output_bends
        )
        self.method = "convex" if not self.reasons else "convex_concave" if method == "auto" else method
        able = {"convex": False, "auto": self._monotone and not deep, "convex_concave": self._monotone}
        if self.reasons and not able.get(method, True):
            local = "method='convex_concave' for a good plan with a bound, or " * self._monotone
            raise NotConvexError(
                f"The problem is not convex. {' '.join(self.reasons)} Use dynamics with a curvature that "
                f"suits the goal, or pass {local}method='mixed_integer' for a global search."
            )
        self._last: Array | None = None

    @cached_property
    def _convex(self) -> Receding:
        return Receding(self.layout.program, self.tolerance, self.layout.successors())

    @cached_property
    def _refuter(self) -> Refuter:
        return Refuter(self.layout, self.tolerance)

    @cached_property
    def _twin(self) -> tuple[Layout, Receding, Receding]:
        own = self.layout
        twin = Layout(own.goal, own.shape, own.stage, own.usual, twin=True)
        relaxed, restricted = (Receding(twin.program, self.tolerance, twin.successors()) for _ in range(2))
        return twin, relaxed, restricted

    def solve(self, terms: Terms, now: Situation, solver: str, deadline: float) -> Outcome:
        layout, instance = self.layout, self.layout.instance(terms, now)
        if self.method != "convex":
            return self._search(terms, now, instance, solver, deadline)
        refute = (lambda: self._refuter.proof(terms, now, deadline)) if layout.shape.hard else None
        answer = self._convex.solve(instance, solver, deadline, refute=refute)
        certificate = PlanCertificate(layout, terms, now, Candidate(*answer[3:6]))
        verdict = Verdict(*answer[:3], 0.0)
        if len(layout.absent_rows(terms)):
            verdict = certificate.verdict(answer.point, self.tolerance)
        late = time.perf_counter() > deadline
        values = None if answer.point is None else self._convex.values_at(answer.point)
        states = self._states(instance, answer.point) if values is None else values[layout.state_nodes]
        return Outcome(
            verdict,
            answer.point,
            states,
            certificate,
            "convex",
            answer.solver,
            answer.iterations,
            late,
            answer.trouble,
        )

    def _states(self, instance: Instance, point: Array | None) -> Array | None:
        return (
            None
            if point is None
            else node_values(self.layout.program, instance.tuning, point)[self.layout.state_nodes]
        )

    def _value(self, instance: Instance, point: Array | None) -> float:
        """The true objective; infinite unless the point is feasible."""
        program = self.layout.program
        verdict = check_candidate(
            program, instance, Candidate(point, 0 * program.leaks, 0 * program.row_scales), self.tolerance
        )
        return np.inf if point is None or verdict.status == FAILED else verdict.value

    def _search(
        self, terms: Terms, now: Situation, instance: Instance, solver: str, deadline: float
    ) -> Outcome:
        layout, point, floor, rounds = self.layout, None, -np.inf, 0
        certificate = PlanCertificate(
            layout, terms, now, Candidate(None, 0 * layout.program.leaks, 0 * layout.program.row_scales)
        )
        allowed = 0.1 * self.tolerance * objective_scale(layout.program, instance.cost)[0]
        if self._monotone:
            twin, relaxed, _ = self._twin
            answer = relaxed.solve(twin.instance(terms, now, layout.chords(instance)), solver, deadline)
            certificate = PlanCertificate(layout, terms, now, Candidate(*answer[3:6]), twin)
            floor, used = answer.bound, answer.solver
            if answer.status != INFEASIBLE:
                point, rounds = self._descend(
                    terms, now, instance, answer.point, floor + allowed, solver, deadline
                )
        method, claim, message, late = "convex_concave", None, "", time.perf_counter() > deadline
        value = self._value(instance, point)
        if floor < np.inf and value > floor + allowed and (point is None or self.method == "mixed_integer"):
            from cvxnn.solve.external.mixed import solve_mixed

            end = deadline if deadline < np.inf else time.perf_counter() + MIXED_SECONDS
            search = solve_mixed(layout.program, instance, self.tolerance, end)
            if self._value(instance, search.point) < value:
                point = search.point
            method, used, claim, message = "mixed_integer", "HIGHS", search.bound, search.trouble
            late = not (search.finished or message)
            if search.finished:
                message = (
                    "HiGHS finds that no plan meets the hard limits; no checker can repeat its "
                    "search. Relax them, or use soft_limits."
                    if search.bound == np.inf
                    else (
                        f"HiGHS finished its search with the bound {search.bound:.10g}, which "
                        "no checker can repeat."
                    )
                )
        verdict = certificate.verdict(point, self.tolerance)
        if verdict.status == FEASIBLE and not message:
            message = (
                f"The problem is not convex, so a better plan is not ruled out. {' '.join(self.reasons)}"
            )
        self._last = point if verdict.status in (OPTIMAL, FEASIBLE) else None
        return Outcome(
            verdict,
            self._last,
            self._states(instance, self._last),
            certificate,
            method,
            used,
            rounds,
            late,
            message,
            claim,
        )

    def _descend(
        self,
        terms: Terms,
        now: Situation,
        instance: Instance,
        relaxed: Array | None,
        enough: float,
        solver: str,
        deadline: float,
    ) -> tuple[Array | None, int]:
        """The convex–concave iteration. Tangents overstate every cost, so no round makes the plan worse."""
        layout, (twin, _, restricted) = self.layout, self._twin
        lower, upper, width = layout.program.lower, layout.program.upper, layout.goal.dynamics.n_inputs
        starts = [] if relaxed is None else [relaxed]
        if self._last is not None:
            starts.append(np.clip(np.concatenate((self._last[width:], self._last[-width:])), lower, upper))
        scored = sorted(((self._value(instance, start), k) for k, start in enumerate(starts)))
        value, best = (scored[0][0], starts[scored[0][1]]) if scored else (np.inf, None)
        least = 100 * self.tolerance * objective_scale(layout.program, instance.cost)[0]
        rounds, fresh = 0, self._last is None
        # With no earlier plan to go on, or no feasible one yet, the middle and the corners are tried too.
        for k, point in enumerate([*(starts[k] for _, k in scored), (lower + upper) / 2, lower, upper]):
            if k and value < np.inf and not fresh:
                break
            reached = np.inf
            maps: Array | None = None
            for _ in range(_MOST_ROUNDS):
                before, maps = maps, layout.tangents(instance, point)
                if (
                    value <= enough
                    or time.perf_counter() > deadline
                    or (before is not None and np.allclose(before, maps, 1e-12, 0))
                ):
                    break
                answer = restricted.solve(
                    twin.instance(terms, now, maps), solver, deadline, shift=not rounds, prove=False
                )
                rounds, found = rounds + 1, self._value(instance, answer.point)
                if found < value:
                    best, value = answer.point, found
                if answer.point is None or not found < reached - least:
                    break
                point, reached = answer.point, found
        return best if value < np.inf else None, rounds
