"""The interior-point method as a `Solver`."""

from collections.abc import Iterator

import numpy as np

from cvxnn.program.evaluate import new_work
from cvxnn.program.program import Candidate, Indices, Instance, Program, dual_zeros
from cvxnn.solve.solvers.interface import NATIVE, Deadline
from cvxnn.solve.solvers.interior_point.iterate import new_interior
from cvxnn.solve.solvers.interior_point.method import COLD, GO_ON, MOST_STEPS, WARM, follow_path
from cvxnn.solve.solvers.interior_point.newton import new_equations

_LOOK = 0.05  # seconds between looks at the clock, which also let Ctrl-C through


class InteriorPoint:
    """For any program.

    Attributes:
        successors: For each node and each row, the one whose last value it starts from. None starts cold.
    """

    name, iterations, trouble = NATIVE, 0, ""
    successors: tuple[Indices, Indices] | None = None

    def __init__(self, program: Program, tolerance: float) -> None:
        self._program, self._tolerance, self._warm = program, tolerance, False
        self._state, self._equations = new_interior(program), new_equations(program)
        self._work, self._trial = new_work(program), new_work(program)
        weights = (program.layers[:, 2] * program.layers[:, 4]).sum() + len(program.row_nodes)
        jacobians, band, dense = self._equations
        products = band.reach @ band.reach + len(dense.inverses) * len(jacobians.gradients)
        self._seconds = 2e-10 * float(weights * (10 + jacobians.layout[:, 0].max()) + products)
        """A high estimate of one step's time."""

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        if self._warm and self.successors is not None:
            np.concatenate(self.successors, out=self._state.successors)
            yield from self._follow(instance, WARM, deadline)
            if deadline.left() <= 0:
                return
        yield from self._follow(instance, COLD, deadline)

    def _follow(self, instance: Instance, start: int, deadline: Deadline) -> Iterator[Candidate]:
        program, x, duals = self._program, np.zeros(len(instance.cost)), dual_zeros(self._program)
        spaces, pause, ended, left = (
            (self._state, *self._equations, self._work, self._trial),
            0,
            False,
            deadline.left(),
        )
        while not ended:
            pause += int(min(max(min(left / 2, _LOOK) / (self._seconds + 1e-6), 2), MOST_STEPS))
            self.iterations, self._warm, ended = follow_path(
                program, instance, *spaces, self._tolerance, x, *duals, start, pause
            )
            start, ended = GO_ON, ended or (left := deadline.left()) <= 0
        # A run that was cut short may not have met its smoothed rows, while its point meets the true ones.
        # And a point that was moved onto a bound may miss a row that the last iterate meets.
        yield Candidate(x if self._warm else None, *duals)
        last = np.clip(self._work.values[: len(x)], program.lower, program.upper)
        if (last != x).any() or not self._warm:
            yield Candidate(last, *duals)
