"""Which method takes a program, and the handing over from one to the next."""

import time
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.checker import FAILED, check_candidate
from cvxnn.program.evaluate import new_work
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.solve.answers import NATIVE, NO_ANSWER, PROVEN, Answer, Answers
from cvxnn.solve.cutting_plane.method import solve_many
from cvxnn.solve.cutting_plane.pool import new_pool
from cvxnn.solve.interior_point.band import new_band
from cvxnn.solve.interior_point.iterate import new_interior
from cvxnn.solve.interior_point.method import MOST_STEPS, follow_path

CUTS, INTERIOR = "cutting planes", "interior point"


class Routes:
    """A program with what each method has prepared for it. Threads may share it.

    Args:
        retuned: Whether instances may have another tuning than the usual one.
    """

    def __init__(self, program: Program, retuned: bool, tolerance: float) -> None:
        self.program, self.retuned, self.tolerance = program, retuned, tolerance
        self.plans = _plans(program)
        """For each of the package's own solver names, the methods to try in turn."""
        # A solve takes its room out and puts it back, so that no two threads hold the same.
        self._idle: dict[str, list[Any]] = {CUTS: [], INTERIOR: [], "cvxpy": []}

    def __getstate__(self) -> dict[str, Any]:
        """Another process makes its own room."""
        return vars(self) | {"_idle": {method: [] for method in self._idle}}

    def solve(self, costs: Array, tunings: Array, limits: Array, solver: str, warm: bool = True) -> Answers:
        """Solve instances in turn. Each table has one row, or one for each instance.

        Unless `warm`, the answers do not depend on earlier calls.
        """
        plan = self.plans[solver] if solver in ("auto", NATIVE) else [_cvxpy_name(solver)]
        cut = plan[0] == CUTS
        if cut:
            answers = self._cut(costs, tunings, limits, warm)
        else:
            answers = Answers(self.program, max(len(costs), len(tunings), len(limits)))
        for k, status in enumerate(answers.table[:, 0].tolist()):
            if not (cut and status in PROVEN):
                instance = Instance(*(table[k % len(table)] for table in (costs, tunings, limits)))
                answers[k] = self._try_in_turn(plan[cut:], instance, answers[k] if cut else NO_ANSWER, warm)
        return answers

    def hand_over(
        self, instance: Instance, solvers: list[str], best: Answer | None, deadline: float
    ) -> Answer:
        """Try cvxpy's solvers in turn, until a proof or the deadline, on `time.perf_counter`'s clock."""
        return self._try_in_turn(list(map(_cvxpy_name, solvers)), instance, best or NO_ANSWER, True, deadline)

    def _try_in_turn(
        self, plan: list[str], instance: Instance, best: Answer, warm: bool, deadline: float = np.inf
    ) -> Answer:
        """The first answer that the checker proves, or else the one with the least gap."""
        for method in plan:
            if method == CUTS:
                answer = self._cut(instance.cost[None], instance.tuning[None], instance.limits[None], warm)[0]
            elif method == INTERIOR:
                answer = self._follow(instance)
            else:
                answer = self._hand_over(instance, method, warm, deadline)
            if answer.status in PROVEN:
                return answer
            if answer.beats(best):
                best = answer
            if time.perf_counter() > deadline:
                break
        return best

    def prepare(self) -> None:
        """Make the first method's room now, so that the first solve need not."""
        if self.plans["auto"][0] in self._idle:
            method = self.plans["auto"][0]
            self._idle[method].append(self._take(method))

    def _take(self, method: str, warm: bool = True) -> Any:
        try:
            return self._idle[method].pop() if warm else self._make(method)
        except IndexError:
            return self._make(method)

    def _make(self, method: str) -> Any:
        program = self.program
        if method == CUTS:
            return *new_pool(program), new_work(program)
        if method == INTERIOR:
            return new_interior(program), new_band(program), new_work(program)
        from cvxnn.solve.external.epigraph import Epigraph

        return Epigraph(program, self.retuned)

    def _cut(self, costs: Array, tunings: Array, limits: Array, warm: bool) -> Answers:
        program, room = self.program, self._take(CUTS, warm)
        pool, master, work = room
        answers = Answers(program, max(len(costs), len(tunings), len(limits)))
        solve_many(program, pool, master, work, costs, tunings, limits, self.tolerance, answers.table)
        if warm:
            self._idle[CUTS].append(room)
        return answers

    def _follow(self, instance: Instance) -> Answer:
        program, room = self.program, self._take(INTERIOR)
        state, band, work = room
        x, node_duals, row_duals = (
            np.zeros_like(like) for like in (program.lower, program.leaks, program.row_scales)
        )
        steps, has_point, _ = follow_path(
            program, instance, state, band, work, self.tolerance, x, node_duals, row_duals, True, MOST_STEPS
        )
        self._idle[INTERIOR].append(room)
        return self._judge(
            instance, Candidate(x if has_point else None, node_duals, row_duals), NATIVE, steps
        )

    def _hand_over(self, instance: Instance, solver: str, warm: bool, deadline: float) -> Answer:
        epigraph = self._take("cvxpy")
        found = epigraph.solve(instance, solver, warm, deadline)
        self._idle["cvxpy"].append(epigraph)
        if isinstance(found, str):
            return NO_ANSWER._replace(solver=solver, trouble=found)
        return self._judge(instance, found, solver, 0)

    def _judge(self, instance: Instance, candidate: Candidate, solver: str, iterations: int) -> Answer:
        verdict = check_candidate(self.program, instance, candidate, self.tolerance)
        point = None if verdict.status == FAILED else candidate.point
        return Answer(*verdict[:3], point, candidate.node_duals, candidate.row_duals, solver, iterations)


def _cvxpy_name(solver: str) -> str:
    from cvxnn.solve.external.epigraph import solver_name

    return solver_name(solver)


def _plans(program: Program) -> dict[str, list[str]]:
    """Order the methods by their speed on a program of this shape."""
    layers, d = program.layers.tolist(), len(program.lower)
    weights = sum(layer[2] * layer[4] for layer in layers)
    native = [CUTS, INTERIOR] if d <= max(8, 2.7 * weights ** (1 / 6)) else [INTERIOR, CUTS]
    if program.row_nodes[program.row_starts[len(program.row_scales)] :].max(initial=0) >= d:
        native = [INTERIOR]  # the master of the cutting planes holds squares of the variables only
    tried = native if d <= 64 else [INTERIOR]
    if len(program.curvatures):
        return {NATIVE: native, "auto": [*tried, "CLARABEL", "HIGHS"]}
    # Milliseconds, fitted to timings of both. Newton's equations are dense in a network's inputs.
    inputs, entries = min(d, layers[0][2]), weights + len(program.row_nodes)
    newton = inputs**2 * (1e-4 + 2.2e-7 * inputs) + 1e-6 * inputs * entries
    general = ["HIGHS", "CLARABEL"]
    return {NATIVE: native, "auto": [*tried, *general] if newton <= 2.3 + 5e-4 * entries else general}
