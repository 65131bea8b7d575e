"""Which solvers take a program, and the one rule for handing over from each to the next.

The solvers are tried in turn until the checker proves a candidate, or time runs out:

1. the fastest ones on the program as it is, and `phase_one` if they find no point;
2. the same on working boxes (`rescaling`), which comes first if the box is vast;
3. with `solver="auto"`, the general ones on working boxes.

Once a feasible point is in hand, the rest get only a short time: a proof is not worth a long wait.

While the fastest solvers are not compiled, the general ones stand in for them (`_compiled/deferral.py`).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from cvxnn._compiled.deferral import deferral
from cvxnn._compiled.jit import is_deferred
from cvxnn._core.arrays import Array
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, OPTIMAL
from cvxnn.program.checker.verdict import PROVEN, Checker
from cvxnn.program.evaluate import forward_pass, new_work
from cvxnn.program.program import Candidate, Indices, Instance, Program, dual_zeros
from cvxnn.solve.solvers import active_set
from cvxnn.solve.solvers.answers import Answer, Answers
from cvxnn.solve.solvers.cutting_plane.method import solve_many
from cvxnn.solve.solvers.cutting_plane.solver import CuttingPlanes
from cvxnn.solve.solvers.interface import NATIVE, Deadline, Solver, with_finite_limits
from cvxnn.solve.solvers.interior_point import dense
from cvxnn.solve.solvers.interior_point.method import follow_path
from cvxnn.solve.solvers.interior_point.solver import InteriorPoint
from cvxnn.solve.solvers.penalties import HUGE, softened
from cvxnn.solve.solvers.phase_one import PhaseOne
from cvxnn.solve.solvers.stand_in import stand_in_first

CUTS, INTERIOR, ACTIVE_SET, HIGHS, CLARABEL = (
    "cutting planes",
    "interior point",
    "active set",
    "HIGHS",
    "CLARABEL",
)
_PHASE_ONE = "phase one of "
_HABIT = 8  # solves for which a need of working boxes is assumed to last
_UNPENALISED = 64  # solves for which a lack of huge penalties is
_WIDE, _VAST = 1e6, 1e13  # widths from which a box may be a mere formality, and mostly is
_PATIENCE, _LEAST_PATIENCE = 4, 0.4  # times the time to the first feasible point; seconds
_KERNELS = {CUTS: solve_many, INTERIOR: follow_path}
_LARGE_TABLE, _LARGE_PROGRAM = 32, 300_000  # rows; weights. From these on, stand-ins would be too slow

Plan: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""The methods to try first, and those in reserve."""


def make_solver(method: str, program: Program, tolerance: float) -> Solver:
    """The general solvers are imported only when they are needed."""
    if method.startswith(_PHASE_ONE):
        return PhaseOne(program, tolerance, partial(make_solver, method.removeprefix(_PHASE_ONE)))
    if len(program.curves) and method != CUTS:
        from cvxnn.solve.solvers.newton import Newton

        return Newton(program, tolerance, partial(make_solver, method))
    if method in (CUTS, INTERIOR, ACTIVE_SET):
        kinds: dict[str, Callable[[Program, float], Solver]]
        kinds = {CUTS: CuttingPlanes, INTERIOR: InteriorPoint, ACTIVE_SET: active_set.ActiveSet}
        return kinds[method](program, tolerance)
    if method == HIGHS and not len(program.curvatures):
        from cvxnn.solve.solvers.external.highs import Highs

        return Highs(program, tolerance)
    if method in (HIGHS, CLARABEL):
        from cvxnn.solve.solvers.external.clarabel import Clarabel

        return Clarabel(program, tolerance)
    from cvxnn.solve.solvers.external.cvxpy_solvers import ThroughCvxpy

    return ThroughCvxpy(program, method)


class Dispatcher:
    """A program with its checker, and with what each solver has prepared. One thread at a time.

    Args:
        successors: For a receding horizon: each node's and each row's counterpart a step later.

    Attributes:
        plans: For each name that users give as `solver`, its plan.
    """

    def __init__(
        self,
        program: Program,
        tolerance: float,
        successors: tuple[Indices, Indices] | None = None,
        fixed: bool = True,
    ) -> None:
        """Unless `fixed`, the program's weights may change between solves, with a call of `forget`."""
        self.program, self.tolerance, self._successors = program, tolerance, successors
        self.checker, self.plans = Checker(program, tolerance), _plans(program, successors is not None, fixed)
        widest = (program.upper - program.lower).max()
        self._widest, self._finite, self._vast = widest, widest < np.inf, widest > _VAST
        self._vast = self._vast or (widest > _WIDE and successors is None and _dwarfs_the_kinks(program))
        self._in_place = np.arange(len(program.leaks)), np.arange(len(program.row_scales))
        self._last: Instance | None = None
        self._solvers: dict[Any, Any] = {}
        self._habit = self._unpenalised = 0
        self._small = len(program.weights) + len(program.row_nodes) < _LARGE_PROGRAM

    def __getstate__(self) -> dict[str, Any]:
        """Another process prepares its own solvers."""
        return vars(self) | {"_solvers": {}}

    def forget(self) -> None:
        """Drop all that was derived from the program's weights."""
        vars(self.checker).pop("matrices", None)
        self._solvers = {INTERIOR: self._solvers[INTERIOR]} if INTERIOR in self._solvers else {}

    def prepare(self) -> None:
        """Set the first method up now, so that the first solve need not."""
        if not self._vast and self.plans["auto"][0][0] in (CUTS, INTERIOR):
            self._solver(self.plans["auto"][0][0])

    def solve_table(
        self, costs: Array, tunings: Array, limits: Array, solver: str, seconds: float
    ) -> Answers:
        """Solve instances with no targets in turn, each within `seconds`. A table of one row serves all."""
        tables, cut = (costs, tunings, limits), self._plan(solver)[0][0] == CUTS and not self._vast
        if self._stand_ins(solver):
            if max(map(len, tables)) >= _LARGE_TABLE:
                deferral.end()
            cut = cut and not deferral.lasts
        if cut:
            answers = self._solver(CUTS).solve_table(*tables, seconds)
        else:
            answers = Answers(self.program, max(map(len, tables)))
        for k, status in enumerate(answers.table[:, 0].tolist()):
            if not (cut and status in PROVEN):
                rows = (table[k % len(table)] for table in tables)
                instance = Instance(*rows, np.zeros(len(self.program.curvatures)))  # type: ignore[call-arg]
                answers[k] = self.solve(
                    instance, solver, Deadline(seconds), tried=answers[k] if cut else None
                )
        return answers

    def solve(
        self,
        instance: Instance,
        solver: str,
        deadline: Deadline,
        *,
        shift: bool = True,
        prove: bool = True,
        reserve: bool = True,
        tried: Answer | None = None,
    ) -> Answer:
        """The first answer that the checker proves, or else the one with the least gap.

        Args:
            shift: Whether the horizon has moved on a step since the last solve.
            prove: Whether to go on when a point is feasible but not proven.
            reserve: Whether to turn to the methods in reserve.
            tried: What the cutting planes have found already.
        """
        (first, later), enough = self._plan(solver), PROVEN if prove else (*PROVEN, FEASIBLE)
        plan, stand_ins = (first, later if reserve else ()), self._stand_ins(solver, tried is not None)
        if stand_ins is None:
            return self._hand_over(instance, plan, deadline, shift, enough, tried)
        seconds = deadline.left()
        self._solver(stand_ins[0][0])  # its imports count against no time limit
        return stand_in_first(
            lambda limit: self._hand_over(instance, stand_ins, limit, shift, enough),
            lambda limit: self._hand_over(instance, plan, limit, shift, enough, tried),
            Deadline(seconds),
            lambda answer: answer.status in enough,
        )

    def _stand_ins(self, solver: str, cuts_tried: bool = False) -> Plan | None:
        """A plan that needs no compiling, if the usual one does and that can wait."""
        if not (deferral.lasts and self._small and solver == "auto"):
            return None
        first = [method for method in self.plans["auto"][0] if not (cuts_tried and method == CUTS)]
        kernel = next((_KERNELS[method] for method in first if method in _KERNELS), None)
        if kernel is None or not is_deferred(kernel):
            return None
        general = _general(self.program)
        return (*(method for method in first if method not in _KERNELS), general[0]), general[1:]

    def _hand_over(
        self,
        instance: Instance,
        plan: Plan,
        deadline: Deadline,
        shift: bool,
        enough: tuple[int, ...],
        tried: Answer | None = None,
    ) -> Answer:
        """Follow a plan until some status is `enough`."""
        (first, reserve), best, limit, checker = plan, None, deadline, self.checker
        finite = with_finite_limits(self.program, instance)
        checker.rational_tries = Checker.rational_tries
        direct = (*first, _PHASE_ONE + _for_phase_one(first)) if self._finite else ()
        step: Any
        for step in (first, *direct, reserve) if self._vast or self._habit else (*direct, first, reserve):
            if not step or (
                step in direct[-1:] and (len(finite.limits) == 1 or (best and best.status != FAILED))
            ):
                continue
            method = self._solver(step)
            if step == INTERIOR:
                method.successors = self._start(instance, shift)
            given = finite if isinstance(step, str) else instance
            for candidate in [tried.proof] if tried and step == CUTS else method.candidates(given, limit):
                verdict = checker.quick(instance, candidate)
                if verdict.status == FEASIBLE and abs(verdict.value) <= verdict.allowed_gap:
                    # Where nothing has to be paid, multipliers of zero show it best.
                    free = Candidate(candidate.point, *dual_zeros(self.program), candidate.ray)
                    if (other := checker.quick(instance, free)).status == OPTIMAL:
                        candidate, verdict = free, other
                if verdict.status not in enough or candidate.ray is not None:
                    verdict = checker.check(instance, candidate)
                answer = Answer(
                    verdict.status, verdict.value, verdict.bound, candidate, method.name, method.iterations
                )
                if (
                    answer.status == OPTIMAL
                    and step in direct
                    and self._is_rough(instance, answer, verdict.allowed_gap)
                ):
                    best = answer
                    break
                if answer.status in enough:
                    # What needed working boxes is likely to need them for the next few solves.
                    self._habit = (self._habit or _HABIT + 1) - 1 if step == first else 0
                    return answer
                if best is None or (best.status != OPTIMAL and answer.beats(best)):
                    best = answer
                if best.status == FEASIBLE and limit.left() <= 0:
                    break
            if best is None or (best.status == FAILED and method.trouble):
                nothing = Candidate(None, *dual_zeros(self.program))
                best = Answer(FAILED, np.nan, -np.inf, nothing, method.name, trouble=method.trouble)
            if best.status != FAILED and limit is deadline:
                limit = Deadline(min(deadline.left(), max(_LEAST_PATIENCE, _PATIENCE * deadline.spent())))
            if (limit.left() <= 0 and step != ACTIVE_SET) or (best.status == OPTIMAL and step == first):
                break
        assert best is not None
        return best._replace(late=best.status != OPTIMAL and deadline.left() <= 0)

    def _start(self, instance: Instance, shift: bool) -> tuple[Indices, Indices] | None:
        """How the interior-point method takes over from its last solve. Unless a horizon recedes, that saves
        steps only if the prices stay and the context drifts."""
        if self._successors is not None:
            return self._successors if shift else self._in_place
        last, self._last = self._last, instance
        if last is None or (last.cost != instance.cost).any():
            return None
        change, offset = instance.tuning - last.tuning, instance.tuning - self.program.usual_tuning
        return self._in_place if 4 * change.dot(change) <= offset.dot(offset) else None

    def _is_rough(self, instance: Instance, answer: Answer, allowed: float) -> bool:
        """Whether a wide box, or a huge penalty that has to be paid, left a proven answer with fewer digits
        than working boxes would give it."""
        program, single = self.program, self._successors is None
        if single and self._widest > 1e4 and answer.value - answer.bound > 1e-3 * allowed:
            return bool(self._widest > 1e4 * abs(np.asarray(answer.point)).max())
        self._unpenalised -= 1
        if (
            self._unpenalised > 0
            or single
            or answer.value < 100 * abs(instance.cost).dot(program.ranges[1, : len(instance.cost)])
        ):
            return False
        if softened(self.checker.matrices, program, instance, self.checker.work.sizes, HUGE) is None:
            self._unpenalised = _UNPENALISED
            return False
        return True

    def _plan(self, solver: str) -> Plan:
        if not (isinstance(solver, str) and solver in self.plans):
            name = HIGHS if solver == "cvxpy" else str(solver).upper()
            if name not in (HIGHS, CLARABEL):
                from cvxnn.solve.solvers.external.cvxpy_solvers import require_installed

                require_installed(str(solver))
            self.plans[solver] = (name,), ()
        return self.plans[solver]

    def _solver(self, method: str | tuple[str, ...]) -> Any:
        """A method on the program as it is, or some methods on working boxes."""
        if method in self._solvers:
            return self._solvers[method]
        if isinstance(method, str):
            self._solvers[method] = make_solver(method, self.program, self.tolerance)
        else:
            from cvxnn.solve.solvers.rescaling import Rescaled

            makers = [partial(make_solver, name) for name in method if name != ACTIVE_SET]
            elastic = partial(make_solver, _for_phase_one(method))
            self._solvers[method] = Rescaled(
                self.checker.matrices,
                self.tolerance,
                makers,
                elastic,
                int(self._successors[0][0]) if self._successors else 0,
            )
        return self._solvers[method]


def _dwarfs_the_kinks(program: Program) -> bool:
    """Whether the first layer's kinks mostly lie in a tiny part of the box, round its point nearest zero."""
    work, (_, _, _, node, width, _) = new_work(program), program.layers[0]
    forward_pass(program, program.usual_tuning, np.clip(0.0, program.lower, program.upper), work)
    distances, spans = abs(work.sums[node : node + width]), program.spans[node : node + width]
    return bool(program.leaks[node] < 1 and np.median(distances - 1e-5 * spans) < 0)


def _for_phase_one(methods: tuple[str, ...]) -> str:
    return next((method for method in methods if method not in (CUTS, ACTIVE_SET)), INTERIOR)


def _general(program: Program) -> tuple[str, ...]:
    return (CLARABEL,) if len(program.curvatures) else (HIGHS, CLARABEL)


def _plans(program: Program, receding: bool, fixed: bool) -> dict[str, Plan]:
    """Order the methods by their speed on a program of this shape."""
    general = _general(program)
    if receding:
        native = (ACTIVE_SET, INTERIOR) if fixed and active_set.suits(program) else (INTERIOR,)
        return {NATIVE: (native, ()), "auto": (native, general)}
    layers, d = program.layers.tolist(), len(program.lower)
    weights = sum(layer[2] * layer[4] for layer in layers)
    native = (CUTS, INTERIOR) if d <= max(8, 2.7 * weights ** (1 / 6)) else (INTERIOR, CUTS)
    if program.row_nodes[program.row_starts[len(program.row_scales)] :].max(initial=0) >= d:
        native = (INTERIOR,)  # the master of the cutting planes holds squares of the variables only
    # Milliseconds, fitted to timings of both. The band form is dense in a network's inputs.
    inputs, entries = min(d, layers[0][2]), weights + len(program.row_nodes)
    newton = inputs**2 * (1e-4 + 2.2e-7 * inputs) + 1e-6 * inputs * entries
    linear = not len(program.curvatures) + len(program.curves)
    if newton > 2.3 + 5e-4 * entries and linear and not dense.suits(program):
        return {NATIVE: (native, ()), "auto": ((HIGHS,), (CLARABEL,))}
    return {NATIVE: (native, ()), "auto": (native if d <= 64 else (INTERIOR,), general)}
