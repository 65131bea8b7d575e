"""A proof that the limits cannot be met, from the point that misses them least."""

from collections.abc import Callable, Iterator

from cvxnn._core.arrays import Array
from cvxnn.program.derived import Elastic
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.solve.solvers.interface import Deadline, Solver


class PhaseOne:
    """A `Solver` for where others find no point, and may stall. It solves the elastic program instead.

    Attributes:
        closest: The point that missed the limits least, last time.
    """

    iterations, trouble = 0, ""
    closest: Array | None = None

    def __init__(
        self, program: Program, tolerance: float, method: Callable[[Program, float], Solver]
    ) -> None:
        self._elastic = Elastic(program)
        self._solver = method(self._elastic.program, tolerance)
        self.name = self._solver.name

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        for candidate in self._solver.candidates(self._elastic.instance(instance), deadline):
            self.closest, self.iterations, self.name = (
                candidate.point,
                self._solver.iterations,
                self._solver.name,
            )
            yield self._elastic.refutation(candidate.node_duals)
            return
