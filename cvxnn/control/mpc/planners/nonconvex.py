"""Planning where the problem is not convex: by convex programs along a plan, or by branch and bound.

The real-time iteration (Diehl, Bock and Schlöder, 2005) linearises the dynamics along the last plan, moved on
a step, and solves one or two QPs. A step that the true rollout does not confirm is shortened. The
convex–concave procedure (Lipp and Boyd, 2016) linearises only what is pressed from the wrong side, so that no
round can make the plan worse, and goes on until it settles. A quick bound on all plans comes from the
chords of the ReLUs, and a closer one from a tree.
"""

from functools import cached_property

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.curvature import NEITHER
from cvxnn.control.mpc.certificate import PlanCertificate
from cvxnn.control.mpc.goal import Goal, Situation, Terms
from cvxnn.control.mpc.layout import LINEARISED, TRUE, Layout
from cvxnn.control.mpc.planners.convex import CUT_SHORT, Planned, Request
from cvxnn.control.mpc.planners.tree_search import TreeSearch, shortfall
from cvxnn.program.builder import FAR
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, INFEASIBLE
from cvxnn.program.checker.verdict import REJECTED, Checker, Verdict
from cvxnn.program.program import Candidate, Instance, dual_zeros
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.solvers.interface import NATIVE, Deadline

REAL_TIME, CONVEX_CONCAVE, GLOBAL = "real_time", "convex_concave", "global"
_MOST_ROUNDS, _WARM_ROUNDS = 30, 1
_SETTLED = {
    REAL_TIME: 1e-2,
    CONVEX_CONCAVE: 1e-6,
    GLOBAL: 1e-6,
}  # a round's gain, relative to the cost
_LARGE = 10  # times such a gain
SHORTER = (1.0, 0.5, 0.25, 0.1)
_ROUGH = 1e-5  # the tolerance of the real-time iteration's QPs


def is_monotone(goal: Goal) -> bool:
    """Whether every state and output bends one way at most."""
    return NEITHER not in goal.state_bends and NEITHER not in goal.output_bends


class _Convexified:
    """A layout with a linearised chain, and its solvers."""

    def __init__(self, own: Layout, chains: tuple[str, ...], tolerance: float) -> None:
        self.layout = own.with_chains(chains)
        self._dispatcher = Dispatcher(self.layout.program, tolerance, self.layout.successors, fixed=False)

    def solve(
        self, instance: Instance, maps: Array, solver: str, deadline: Deadline, **options: bool
    ) -> Answer:
        self.layout.set_maps(self.layout.program, instance, maps)
        self._dispatcher.forget()
        return self._dispatcher.solve(instance, solver, deadline, **options)  # type: ignore[arg-type]


class NonconvexPlanner:
    """The true layout, with the convex ones that the methods need."""

    def __init__(self, layout: Layout, tolerance: float, gap: float, method: str, reasons: list[str]) -> None:
        self.layout, self.tolerance, self._method, self._reasons = (
            layout,
            tolerance,
            method,
            " ".join(reasons),
        )
        self._checker, self._zeros = Checker(layout.program, tolerance), dual_zeros(layout.program)
        self._finite, self._monotone = (
            (layout.program.upper - layout.program.lower < FAR).all(),
            is_monotone(layout.goal),
        )
        self._gap = gap
        self._last: Array | None = None

    @cached_property
    def _tree_search(self) -> TreeSearch:
        return TreeSearch(self.layout.program, self._gap)

    @cached_property
    def _linear(self) -> _Convexified:
        return _Convexified(self.layout, (LINEARISED,), max(_ROUGH, self.tolerance))

    @cached_property
    def _restricted(self) -> _Convexified:
        return _Convexified(self.layout, (TRUE, LINEARISED), self.tolerance)

    @cached_property
    def _relaxed(self) -> _Convexified:
        return _Convexified(self.layout, (TRUE, LINEARISED), self.tolerance)

    def solve(self, terms: Terms, now: Situation, request: Request) -> Planned:
        """Start from the last plan's inputs, moved on a step."""
        solver, deadline, last, global_bound = request[:4]
        layout, method, instance = self.layout, self._method, self.layout.instance(terms, now)
        search = _Search(self, terms, now, instance, solver, deadline, last is not None)
        certificate = PlanCertificate(layout, terms, now, Candidate(None, *self._zeros))
        starts = [] if last is None else [layout.variables(np.concatenate((last[1:], last[-1:])))]
        if starts and layout.gain is not None:  # the variables are then not the inputs
            moves = (
                np.zeros(layout.gain.shape[:2])
                if self._last is None
                else self._last.reshape(len(layout.gain), -1)
            )
            starts = [np.concatenate((moves[1:], moves[-1:])).ravel()]
        if method == REAL_TIME or not self._monotone:
            search.descend(self._linear, starts, _SETTLED[method], _WARM_ROUNDS)
        thorough, refuted = (method != REAL_TIME or search.point is None) and layout.gain is None, False
        if (thorough or global_bound) and self._monotone and self._finite:
            relaxed = self._relaxed
            floor = relaxed.solve(
                relaxed.layout.instance(terms, now), layout.chords(instance), solver, deadline
            )
            certificate = certificate._replace(proof=floor.proof, relaxation=relaxed.layout)
            search.floor, refuted = floor.bound, floor.status == INFEASIBLE
            starts += [] if floor.point is None else [floor.point]
        if thorough and self._monotone and not refuted:
            method = CONVEX_CONCAVE
            search.descend(self._restricted, starts, _SETTLED[method], _MOST_ROUNDS)
        wanted, found = search.point is None or self._method == GLOBAL or global_bound, None
        if wanted and self._finite and not (refuted or search.is_proven or deadline.left() <= 0):
            found = self._tree_search.solve(instance, request, search.point, search.point is None)
            method, search.rounds = GLOBAL, found.iterations
            if found.point is not None:
                search.offer(found.point)
            if found.bound >= search.floor:
                certificate = certificate._replace(relaxation=None, tree=found.tree)
        if not certificate.relaxation:
            certificate = certificate._replace(proof=Candidate(search.point, *self._zeros))
        self._last, verdict, message, late = search.point, search.verdict, "", deadline.left() <= 0
        if certificate.relaxation or certificate.tree:
            inputs = None if search.values is None else layout.inputs(search.values)
            verdict = certificate.verdict(inputs, self._gap if certificate.tree else self.tolerance)
        cut_short = found is not None and verdict.status in (FEASIBLE, FAILED)
        if found and cut_short:
            message = shortfall(
                found._replace(status=verdict.status, value=verdict.value, bound=verdict.bound)
            )
            late = late or found.late
        if verdict.status == FEASIBLE and not message:
            quality = "locally optimal" if search.settled else "a step towards a locally optimal one"
            message = f"The plan is {quality}. The problem is not convex, so a better one is not ruled out."
            message += f" {self._reasons}"
            message += (
                "" if certificate.relaxation else " For a bound, give --global-bound (global_bound=True)."
            )
        elif verdict.status == FAILED and not (message or late):
            message = "No plan that meets the hard limits was found. Relax them, or use soft_limits."
        proof, late = Candidate(search.point, *self._zeros), late and verdict.status in (FEASIBLE, FAILED)
        answer = Answer(
            verdict.status, verdict.value, verdict.bound, proof, search.solver, search.rounds, late=late
        )
        return Planned(
            answer,
            search.values,
            certificate,
            method,
            "" if late and not cut_short else message,
            CUT_SHORT * cut_short,
        )

    def judge(self, instance: Instance, point: Array) -> tuple[Verdict, Array]:
        """The true cost of some variables, with no bound; and every node's value, until the next call."""
        candidate = Candidate(point, *self._zeros)
        verdict = self._checker.quick(instance, candidate)
        verdict = self._checker.check(instance, candidate) if verdict.status == FAILED else verdict
        return Verdict(
            FAILED if verdict.status == FAILED else FEASIBLE, verdict.value, -np.inf, verdict.allowed_gap
        ), self._checker.work.values


class _Search:
    """One step's search, and the best plan that it has found."""

    def __init__(
        self,
        planner: NonconvexPlanner,
        terms: Terms,
        now: Situation,
        instance: Instance,
        solver: str,
        deadline: Deadline,
        warm: bool,
    ) -> None:
        self._warm = warm
        self._planner, self._step, self._instance, self._how = (
            planner,
            (terms, now),
            instance,
            (solver, deadline),
        )
        self.point: Array | None = None
        self.values: Array | None = None
        self.verdict, self.floor, self.rounds, self.settled, self.solver = REJECTED, -np.inf, 0, False, NATIVE

    @property
    def is_proven(self) -> bool:
        return self.verdict.value - self.floor <= self.verdict.allowed_gap

    def offer(self, point: Array) -> tuple[float, Array]:
        """The true cost, infinite unless the point is feasible; and every node's value."""
        verdict, values = self._planner.judge(self._instance, point)
        if verdict.status == FAILED:
            return np.inf, values
        if not self.verdict.value <= verdict.value:
            self.point, self.values, self.verdict = point, values.copy(), verdict
        return verdict.value, values

    def descend(self, convex: _Convexified, starts: list[Array], settled: float, warm_rounds: int) -> None:
        """From the best start. With no earlier plan, or no feasible one yet, from the middle and corners
        too."""
        layout, instance, warm = self._planner.layout, convex.layout.instance(*self._step), self._warm
        lower, upper = layout.program.lower, layout.program.upper
        starts = [np.minimum(np.maximum(start, lower), upper) for start in starts]
        if len(starts) > 1:
            starts.sort(key=lambda start: self.offer(start)[0])
        if (
            not warm
            or len(starts) > 1
            or self._follow(convex, instance, starts.pop(), settled, warm_rounds) == np.inf
        ):
            wide = upper - lower > 1e12
            ends = [np.where(wide, np.clip(0.0, lower, upper), end) for end in (lower, upper)]
            for k, start in enumerate([*starts, (ends[0] + ends[1]) / 2, *ends]):
                if k and warm and self.point is not None:
                    break
                self._follow(convex, instance, start, settled, _MOST_ROUNDS)

    def _follow(
        self, convex: _Convexified, instance: Instance, point: Array, settled: float, rounds: int
    ) -> float:
        """Rounds of one convex program each; one more after a large gain, and more while a limit is
        broken."""
        layout, (value, values) = self._planner.layout, self.offer(point)
        for done in range(_MOST_ROUNDS):
            if (done >= rounds and value < np.inf) or self.is_proven or self._how[1].left() <= 0:
                break
            maps, before = layout.tangents(self._instance, values), value
            answer = convex.solve(instance, maps, *self._how, shift=not self.rounds, prove=False)
            self.rounds, self.solver = self.rounds + 1, answer.solver
            if answer.point is None:
                break
            least = settled * self.verdict.allowed_gap / self._planner.tolerance
            for share in SHORTER if before - answer.value > least else SHORTER[:1]:
                moved = (
                    answer.point
                    if share == 1
                    else np.clip(
                        point + share * (answer.point - point), layout.program.lower, layout.program.upper
                    )
                )
                found, values = self.offer(moved)
                if found < before or before == np.inf:
                    point, value = moved, found
                    break
            # Where the convex program foretold the cost, linearising again would give the same one.
            if value < np.inf and (before - value <= least or abs(value - answer.value) <= 1e-3 * least):
                self.settled = self.settled or value <= self.verdict.value
                break
            self.settled = self.settled and value > self.verdict.value
            rounds += not done and before - value > _LARGE * least
        return value
