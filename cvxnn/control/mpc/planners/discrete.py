"""Planning with inputs that switch or take whole numbers: relax, round, and then branch and bound.

The continuous relaxation gives a bound, and guides `Rounding` to a plan. The search starts from that plan, or
from the last one moved on a step if that is better. Where the relaxation is not convex either, it and the
search work on the dynamics linearised along the best plan; the true rollout then judges what they find.
"""

from functools import cached_property

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.certificate import PlanCertificate
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import LINEARISED, Layout
from cvxnn.control.mpc.planners.convex import Planned, Request
from cvxnn.control.mpc.planners.nonconvex import GLOBAL, REAL_TIME, SHORTER
from cvxnn.control.mpc.planners.rounding import Rounding
from cvxnn.control.mpc.planners.tree_search import TreeSearch, is_worth_searching, shortfall
from cvxnn.control.mpc.terms.switching import MinimumTimes
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL
from cvxnn.program.checker.verdict import REJECTED, TOLERANCE, Checker
from cvxnn.program.evaluate import node_values
from cvxnn.program.program import Candidate, Instance, dual_zeros
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.solvers.interface import NATIVE

_COLD_ROUNDS = 4
_EASE = 1e-3


class _Incumbent:
    """The best plan of a step, by the true dynamics. While none is feasible, `guess` is the latest."""

    def __init__(self, layout: Layout, checker: Checker, instance: Instance) -> None:
        self._layout, self._checker, self._instance = layout, checker, instance
        self.point: Array | None = None
        self.guess, self.verdict = (layout.program.lower + layout.program.upper) / 2, REJECTED

    def offer(self, point: Array) -> bool:
        """Whether it is the best so far. Its whole numbers must be exact."""
        encoding, checker = self._layout.goal.encoding, self._checker
        point = encoding.variables(encoding.inputs(point)).ravel()
        candidate = Candidate(point, *dual_zeros(checker.program))
        verdict = checker.quick(self._instance, candidate)
        verdict = checker.check(self._instance, candidate) if verdict.status == FAILED else verdict
        if better := verdict.status != FAILED and not self.verdict.value <= verdict.value:
            self.point, self.verdict = point, verdict
        self.guess = point if self.point is None else self.point
        return better

    def approach(self, goal: Array, start: Array) -> None:
        """Offer a point; and if that is no better, but has the start's whole numbers, points on the way to
        it."""
        same = (goal == start)[self._layout.integer_program.integers].all()
        for share in SHORTER if same else SHORTER[:1]:
            if self.offer(goal + (1 - share) * (start - goal)):
                return


class DiscretePlanner:
    """`reasons` say why the relaxation is not convex, if it is not."""

    def __init__(self, layout: Layout, gap: float, method: str, reasons: list[str]) -> None:
        self.layout, self._gap, self._method, self._reasons = layout, gap, method, " ".join(reasons)
        self._convex = layout.with_chains((LINEARISED,)) if reasons else layout
        self._relaxation = Dispatcher(
            self._convex.program, gap / 10, self._convex.successors, fixed=not reasons
        )
        self._checker, self._rounding = Checker(layout.program, TOLERANCE), Rounding(layout)

    @cached_property
    def _true_search(self) -> TreeSearch:
        return TreeSearch(self.layout.integer_program, self._gap)

    @cached_property
    def _linear_search(self) -> TreeSearch:
        return TreeSearch(self._convex.integer_program, self._gap)

    def solve(self, terms: Terms, now: Situation, request: Request) -> Planned:
        layout, instance, deadline = self.layout, self.layout.instance(terms, now), request.deadline
        best, zeros = _Incumbent(layout, self._checker, instance), dual_zeros(layout.program)
        certificate, nodes = PlanCertificate(layout, terms, now, Candidate(None, *zeros)), 0
        if request.last is not None:
            best.offer(layout.variables(np.concatenate((request.last[1:], request.last[-1:]))))
        if self._reasons:
            nodes, unfinished = self._search_linearised(certificate, instance, best, request)
            wanted = self._method == GLOBAL or request.global_bound or best.point is None
        else:
            relaxed = self._relax(instance, request)
            certificate = certificate._replace(proof=relaxed.proof)
            if relaxed.status == INFEASIBLE:
                return Planned(relaxed, None, certificate, GLOBAL)
            if relaxed.point is not None:  # as with a battery, it may well be whole already
                best.offer(layout.goal.encoding.nearest(relaxed.point).ravel())
            if wanted := certificate.judge(self._checker, instance, best.point, self._gap).status != OPTIMAL:
                self._round(instance, instance, relaxed, best, now, request)
            unfinished = False
        verdict = certificate.judge(self._checker, instance, best.point, self._gap)
        late, trouble = False, ""
        worthwhile = best.point is None or is_worth_searching(layout.integer_program, request)
        if wanted and worthwhile and verdict.status != OPTIMAL:
            found = self._true_search.solve(instance, request, best.guess, best.point is None)
            if found.point is not None:
                best.offer(found.point)
            if found.bound >= verdict.bound:
                certificate = certificate._replace(proof=Candidate(None, *zeros), tree=found.tree)
            # The search has had its tree checked, but only beside its own point.
            same = best.point is found.point or np.array_equal(best.point, found.point)  # type: ignore[arg-type]
            nodes, late, trouble = nodes + found.iterations, found.late, found.trouble * found.late
            verdict = (
                verdict._replace(status=found.status, value=found.value, bound=found.bound)
                if same and certificate.tree
                else certificate.judge(self._checker, instance, best.point, self._gap)
            )
        unproven = verdict.status in (FEASIBLE, FAILED)
        answer = Answer(
            *verdict[:3],
            Candidate(best.point, *zeros),
            NATIVE,
            nodes,
            trouble,
            unproven and (late or deadline.left() <= 0),
        )
        local = bool(self._reasons) and not wanted
        message = shortfall(answer) if unproven and not local else ""
        if local and unproven and not answer.late:
            message = (
                "The plan comes from a search on the dynamics linearised along it, so a better one is not "
                "ruled "
                f"out. {self._reasons} For a bound, give --global-bound (global_bound=True)."
            )
        values = None if answer.point is None else node_values(layout.program, instance.tuning, answer.point)
        cut_short = unfinished if local else unproven
        return Planned(answer, values, certificate, REAL_TIME if local else GLOBAL, message, cut_short)

    def _relax(self, instance: Instance, request: Request, shift: bool = True) -> Answer:
        """A minimum time that is still owed leaves the relaxation no interior, so those rows are eased a
        little. The multipliers bound the true instance all the same."""
        eased = instance.limits.copy()
        eased[self._convex.rows_of(MinimumTimes)] += _EASE
        instance, solver = instance._replace(limits=eased), NATIVE if request.solver == NATIVE else "auto"
        return self._relaxation.solve(instance, solver, request.deadline, shift=shift, reserve=False)

    def _round(
        self,
        true: Instance,
        convex: Instance,
        relaxed: Answer,
        best: _Incumbent,
        now: Situation,
        request: Request,
    ) -> None:
        """Round the relaxed plan, or failing that the best guess."""
        layout, checker = self.layout, self._relaxation.checker
        values = node_values(
            layout.program, true.tuning, best.guess if relaxed.point is None else relaxed.point
        )
        costates = np.zeros(layout.dynamics.nodes.shape)
        if relaxed.point is not None:
            # A state's adjoint counts its own stage's terms too, so take the next one's back a step.
            checker.quick(convex, relaxed.proof)
            later = checker.work.adjoints[self._convex.state_nodes[1:]]
            costates[:-1] = (later[:, None] @ layout.tangents(true, values)[1:, :, : later.shape[1]])[:, 0]
        best.offer(self._rounding.round(true, values, costates, now.ages, request.deadline))

    def _search_linearised(
        self, problem: PlanCertificate, true: Instance, best: _Incumbent, request: Request
    ) -> tuple[int, bool]:
        """The nodes spent, and whether their budget ended the search."""
        layout, linear, instance = (
            self.layout,
            self._convex,
            self._convex.instance(problem.terms, problem.now),
        )

        def linearise() -> None:
            maps = layout.tangents(true, node_values(layout.program, true.tuning, best.guess))
            linear.set_maps(linear.program, instance, maps)

        nodes, unfinished = 0, False
        for done in range(_COLD_ROUNDS):
            before = best.verdict.value
            linearise()
            self._relaxation.forget()
            relaxed = self._relax(instance, request, shift=not done)
            self._round(true, instance, relaxed, best, problem.now, request)
            hurry, unfinished = request._replace(hurried=request.hurried or unfinished), True
            if is_worth_searching(linear.integer_program, hurry):
                linearise()
                found, start = self._linear_search.solve(instance, hurry, best.guess, False), best.guess
                nodes, unfinished = nodes + found.iterations, found.status in (FEASIBLE, FAILED)
                if found.point is not None:
                    best.approach(found.point, start)
            settled = request.last is not None or best.verdict.value >= before
            if (settled and best.point is not None) or request.deadline.left() <= 0:
                break
        return nodes, unfinished
