"""The cutting planes as a `Solver`, which also takes a table of instances at once."""

from collections.abc import Iterator

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.evaluate import new_work
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.solve.solvers.answers import Answers
from cvxnn.solve.solvers.cutting_plane.method import solve_many
from cvxnn.solve.solvers.cutting_plane.pool import new_pool
from cvxnn.solve.solvers.interface import NATIVE, Deadline


class CuttingPlanes:
    """For programs whose squares bear on the variables alone. Cuts are kept while the tuning stays."""

    name, iterations, trouble = NATIVE, 0, ""

    def __init__(self, program: Program, tolerance: float) -> None:
        self._program, self._tolerance, self._work = program, tolerance, new_work(program)
        self._targets = np.zeros(len(program.curvatures))
        self._pool, self._master = new_pool(program, self._targets)
        d, rows = len(program.lower), len(self._pool.sides)
        # The kernel cannot read the clock, so it gets as many queries as the time allows, by a high estimate.
        self._most = 1000 + 200 * d
        self._seconds = 1e-9 * (1000 + 4 * len(program.weights) + d * d * (rows + 4 * d))

    def solve_table(self, costs: Array, tunings: Array, limits: Array, seconds: float) -> Answers:
        """Solve and check instances in turn, each within `seconds`. A table has one row, or one for each."""
        program, budget = self._program, int(max(min(self._most, seconds / self._seconds), 1))
        answers = Answers(program, max(len(costs), len(tunings), len(limits)))
        tables = costs, tunings, limits, self._targets
        solve_many(
            program, self._pool, self._master, self._work, *tables, self._tolerance, budget, answers.table
        )
        return answers

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        cost, tuning, limits, targets = instance
        if (targets != self._targets).any():
            self._targets = targets.copy()
            self._pool, self._master = new_pool(self._program, targets)
        answers = self.solve_table(cost[None], tuning[None], limits[None], deadline.left())
        self.iterations = answers[0].iterations
        yield answers.candidate(0)
