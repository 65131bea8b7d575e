"""Planning with inputs that switch or take whole numbers: relax, round, and then branch and bound.

The continuous relaxation gives a bound, and guides `Rounding` to a plan. The search starts from that plan, or
from the last one moved on a step if that is better. Where the relaxation is not convex either, it and the
search work on the dynamics linearised along the best plan; the true rollout then judges what they find.

After a step whose search finished, the search goes first, and the rest follows only if it fails.
"""

from functools import cached_property

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.certificate import PlanCertificate
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import LINEARISED, Layout
from cvxnn.control.mpc.planners.convex import CUT_SHORT, FINISHED, Planned, Request
from cvxnn.control.mpc.planners.nonconvex import GLOBAL, REAL_TIME, SHORTER
from cvxnn.control.mpc.planners.rounding import Rounding
from cvxnn.control.mpc.planners.tree_search import TreeSearch, is_worth_searching, shortfall
from cvxnn.control.mpc.terms.switching import MinimumTimes
from cvxnn.program.checker.kernel import FAILED, INFEASIBLE, OPTIMAL
from cvxnn.program.checker.verdict import PROVEN, REJECTED, TOLERANCE, Checker
from cvxnn.program.evaluate import node_values
from cvxnn.program.program import Candidate, Instance, dual_zeros
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.solvers.interface import NATIVE, Deadline

_COLD_ROUNDS = 4
_EASE = 1e-3
_LOCAL = (
    "The plan comes from a search on the dynamics linearised along it, so a better one is not ruled out. {} "
    "For a bound, give --global-bound (global_bound=True)."
)


class _Incumbent:
    """The best plan of a step, by the true dynamics. While none is feasible, `guess` is the latest."""

    def __init__(self, layout: Layout, checker: Checker, instance: Instance) -> None:
        self._layout, self._checker, self.instance = layout, checker, instance
        self.point: Array | None = None
        self.guess, self.verdict = (layout.program.lower + layout.program.upper) / 2, REJECTED

    def offer(self, point: Array) -> bool:
        """Whether it is the best so far. Its whole numbers must be exact."""
        encoding, checker = self._layout.goal.encoding, self._checker
        point = encoding.variables(encoding.inputs(point)).ravel()
        candidate = Candidate(point, *dual_zeros(checker.program))
        verdict = checker.quick(self.instance, candidate)
        verdict = checker.check(self.instance, candidate) if verdict.status == FAILED else verdict
        if better := verdict.status != FAILED and not self.verdict.value <= verdict.value:
            self.point, self.verdict = point, verdict
        self.guess = point if self.point is None else self.point
        return better

    def values(self) -> Array | None:
        """Every node's value at the best plan."""
        return (
            None
            if self.point is None
            else node_values(self._layout.program, self.instance.tuning, self.point)
        )

    def approach(self, goal: Array, start: Array) -> bool:
        """Offer a point; and if that is no better, but has the start's whole numbers, points on the way."""
        same = (goal == start)[self._layout.integer_program.integers].all()
        return any(self.offer(goal + (1 - share) * (start - goal)) for share in (SHORTER if same else (1,)))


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
        layout, instance = self.layout, self.layout.instance(terms, now)
        best = _Incumbent(layout, self._checker, instance)
        certificate = PlanCertificate(layout, terms, now, Candidate(None, *dual_zeros(layout.program)))
        if request.last is not None:
            best.offer(layout.variables(np.concatenate((request.last[1:], request.last[-1:]))))
        direct = request.search == FINISHED and best.point is not None
        if self._reasons:
            nodes, ending = self._search_linearised(certificate, best, request, direct)
            if not (self._method == GLOBAL or request.global_bound or best.point is None):
                answer = self._judged(certificate, best, request)._replace(iterations=nodes)
                message = _LOCAL.format(self._reasons) * (not answer.late)
                return Planned(answer, best.values(), certificate, REAL_TIME, message, ending)
            return _outcome(best, *self._search(certificate, best, request))
        if direct:
            answer, certificate = self._search(certificate, best, request)
            if answer.status == OPTIMAL:
                return _outcome(best, answer, certificate)
            request = request._replace(node_limit=0)  # the budget is spent
        relaxed = self._relax(instance, request)
        certificate = certificate if certificate.tree else certificate._replace(proof=relaxed.proof)
        if relaxed.status == INFEASIBLE and not direct:
            return Planned(relaxed, None, certificate, GLOBAL)
        if relaxed.point is not None:  # as with a battery, it may well be whole already
            best.offer(layout.goal.encoding.nearest(relaxed.point).ravel())
        if direct or best.point is None or self._judged(certificate, best, request).status != OPTIMAL:
            self._round(instance, relaxed, best, now, request)
        return _outcome(best, *self._search(certificate, best, request))

    def _judged(self, certificate: PlanCertificate, best: _Incumbent, request: Request) -> Answer:
        status, value, bound, _ = certificate.judge(self._checker, best.instance, best.point, self._gap)
        late = status not in PROVEN and request.deadline.left() <= 0
        return Answer(status, value, bound, certificate.proof._replace(point=best.point), NATIVE, late=late)

    def _search(
        self, certificate: PlanCertificate, best: _Incumbent, request: Request
    ) -> tuple[Answer, PlanCertificate]:
        """On the true program. The tree becomes the certificate, unless the relaxation's bound is better."""
        answer, lost = self._judged(certificate, best, request), best.point is None
        if answer.status == OPTIMAL or not (lost or is_worth_searching(self.layout.integer_program, request)):
            return answer, certificate
        found = self._true_search.solve(best.instance, request, best.guess, lost)
        if found.point is not None:
            best.offer(found.point)
        if found.bound >= answer.bound:
            zeros = Candidate(None, *dual_zeros(self.layout.program))
            certificate = certificate._replace(proof=zeros, tree=found.tree)
            if np.array_equal(np.asarray(found.point), np.asarray(best.point)):  # then it has been checked
                return found, certificate
        answer = self._judged(certificate, best, request)
        late = answer.late or (found.late and answer.status not in PROVEN)
        return answer._replace(
            solver=found.solver, iterations=found.iterations, trouble=found.trouble, late=late
        ), certificate

    def _relax(self, instance: Instance, request: Request, shift: bool = True) -> Answer:
        """A minimum time that is still owed leaves the relaxation no interior, so those rows are eased a
        little. The multipliers bound the true instance all the same."""
        eased = instance.limits.copy()
        eased[self._convex.rows_of(MinimumTimes)] += _EASE
        instance, solver = instance._replace(limits=eased), NATIVE if request.solver == NATIVE else "auto"
        return self._relaxation.solve(
            instance, solver, Deadline(request.deadline.left() / 2), shift=shift, reserve=False
        )

    def _round(
        self,
        convex: Instance,
        relaxed: Answer,
        best: _Incumbent,
        now: Situation,
        request: Request,
    ) -> None:
        """Round the relaxed plan, or failing that the best guess."""
        layout, checker, true = self.layout, self._relaxation.checker, best.instance
        values = node_values(
            layout.program, true.tuning, best.guess if relaxed.point is None else relaxed.point
        )
        costates = np.zeros(layout.dynamics.nodes.shape)
        if relaxed.value - relaxed.bound <= 0.1 * abs(relaxed.value) or relaxed.status == OPTIMAL:
            # A state's adjoint counts its own stage's terms too, so take the next one's back a step.
            checker.quick(convex, relaxed.proof)
            later = checker.work.adjoints[self._convex.state_nodes[1:]]
            costates[:-1] = (later[:, None] @ layout.tangents(true, values)[1:, :, : later.shape[1]])[:, 0]
        best.offer(self._rounding.round(true, values, costates, now.ages, request.deadline))

    def _search_linearised(
        self, problem: PlanCertificate, best: _Incumbent, request: Request, direct: bool
    ) -> tuple[int, str]:
        """The nodes spent, and how the search ended. If `direct`, the first round does no rounding."""
        layout, linear, nodes, ending = self.layout, self._convex, 0, CUT_SHORT
        instance = linear.instance(problem.terms, problem.now)
        if request.node_limit == np.inf:  # that is for the true program
            request = request._replace(node_limit=None)

        def linearise() -> None:
            values = node_values(layout.program, best.instance.tuning, best.guess)
            linear.set_maps(linear.program, instance, layout.tangents(best.instance, values))

        for done in range(_COLD_ROUNDS):
            before, taken = best.verdict.value, False
            if not direct:
                linearise()
                self._relaxation.forget()
                self._round(instance, self._relax(instance, request, not done), best, problem.now, request)
            if is_worth_searching(linear.integer_program, request):
                linearise()
                found, start = self._linear_search.solve(instance, request, best.guess, False), best.guess
                nodes, ending = nodes + found.iterations, FINISHED if found.status in PROVEN else CUT_SHORT
                request = request._replace(search=ending)
                if found.point is not None:
                    taken = best.approach(found.point, start) or np.allclose(found.point, start)
            if direct:
                settled, direct = taken and ending == FINISHED, False
            else:
                settled = request.last is not None or best.verdict.value >= before
            if (settled and best.point is not None) or request.deadline.left() <= 0:
                break
        return nodes, ending


def _outcome(best: _Incumbent, answer: Answer, certificate: PlanCertificate) -> Planned:
    if answer.status in PROVEN:
        return Planned(answer, best.values(), certificate, GLOBAL, "", FINISHED * bool(certificate.tree))
    return Planned(answer, best.values(), certificate, GLOBAL, shortfall(answer), CUT_SHORT)
