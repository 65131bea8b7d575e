"""Which solver takes a program, and the handing over from one to the next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvxnn.arrays import Array
from cvxnn.solve.checker import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL, Verdict, check_candidate
from cvxnn.solve.cutting import solve_many
from cvxnn.solve.passes import new_work
from cvxnn.solve.pool import Pool, new_pool
from cvxnn.solve.program import Candidate, Instance, Program

if TYPE_CHECKING:
    from cvxnn.solve.epigraph import Epigraph

NATIVE = "native"
KNOBS = np.array([0.3, 1.0, 1.0, 0.1, 1.0])


class Answer(NamedTuple):
    """A candidate, what the checker made of it, and where it came from."""

    verdict: Verdict
    candidate: Candidate
    solver: str
    iterations: int = 0
    trouble: str = ""


class Routes:
    """A program with what each route has prepared for it. Threads may share it."""

    def __init__(self, program: Program, retuned: bool, tolerance: float) -> None:
        self.program, self.retuned, self.tolerance = program, retuned, tolerance
        d = len(program.lower)
        self._prefer_native = d <= 64
        self._budget = 1000 + 200 * d
        # A solve takes one out and puts it back, so that no two threads hold the same one.
        self._pools: list[Pool] = []
        self._epigraphs: list[Epigraph] = []

    def solve(
        self, costs: Array, tunings: Array, limits: Array, solver: str, warm: bool = True
    ) -> list[Answer]:
        """Solve instances in turn. Each table has one row, or one for each instance."""
        count = max(len(costs), len(tunings), len(limits))
        answers: list[Answer | None] = [None] * count
        if solver == NATIVE or (solver == "auto" and self._prefer_native):
            answers[:] = self._solve_native(costs, tunings, limits, warm)
        settled = []
        for k, answer in enumerate(answers):
            if answer is None or (solver != NATIVE and answer.verdict.status not in (OPTIMAL, INFEASIBLE)):
                instance = Instance(*(table[k % len(table)] for table in (costs, tunings, limits)))
                answer = self._hand_over(instance, solver, answer)
            settled.append(answer)
        return settled

    def _solve_native(self, costs: Array, tunings: Array, limits: Array, warm: bool) -> Iterator[Answer]:
        program = self.program
        try:
            pool = self._pools.pop() if warm else (*new_pool(program), new_work(program))
        except IndexError:
            pool = (*new_pool(program), new_work(program))
        table = np.empty(
            (
                max(len(costs), len(tunings), len(limits)),
                4 + len(program.lower) + len(program.row_scales) + len(program.leaks),
            )
        )
        solve_many(
            program,
            pool[0],
            costs,
            tunings,
            limits,
            self.tolerance,
            self._budget,
            KNOBS,
            pool[1],
            pool[2],
            table,
        )
        if warm:
            self._pools.append(pool)
        rows_at = 4 + len(program.lower)
        nodes_at = rows_at + len(program.row_scales)
        for k, (status, value, bound, queries) in enumerate(table[:, :4].tolist()):
            point = table[k, 4:rows_at] if status in (OPTIMAL, FEASIBLE) else None
            candidate = Candidate(point, table[k, nodes_at:], table[k, rows_at:nodes_at])
            yield Answer(Verdict(int(status), value, bound), candidate, NATIVE, int(queries))

    def _hand_over(self, instance: Instance, solver: str, earlier: Answer | None) -> Answer:
        """Try cvxpy's solvers until one passes the check, and keep the best answer."""
        from cvxnn.solve.epigraph import Epigraph, solver_name

        names = ["CLARABEL", "HIGHS"] if len(self.program.curvatures) else ["HIGHS", "CLARABEL"]
        names = names if solver == "auto" else [solver_name(solver)]
        try:
            epigraph = self._epigraphs.pop()
        except IndexError:
            epigraph = Epigraph(self.program, self.retuned)
        answers = [] if earlier is None else [earlier]
        for name in names:
            found = epigraph.solve(instance, name)
            if isinstance(found, str):
                nothing = Candidate(None, np.zeros(0), np.zeros(0))
                answers.append(Answer(Verdict(FAILED, np.nan, -np.inf), nothing, name, trouble=found))
                continue
            verdict = check_candidate(self.program, instance, found, self.tolerance)
            answers.append(
                Answer(verdict, found._replace(point=None) if verdict.status == FAILED else found, name)
            )
            if verdict.status in (OPTIMAL, INFEASIBLE):
                answers = answers[-1:]
                break
        self._epigraphs.append(epigraph)
        return min(
            answers[::-1],
            key=lambda answer: np.nan_to_num(answer.verdict.value - answer.verdict.bound, nan=np.inf),
        )
