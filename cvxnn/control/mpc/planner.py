"""Planning where the problem is convex: one program, proven at every step."""

from functools import cached_property
from typing import NamedTuple

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.certificate import PlanCertificate
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import Layout
from cvxnn.program.checker.kernel import OPTIMAL
from cvxnn.program.checker.verdict import PROVEN
from cvxnn.program.evaluate import node_values
from cvxnn.solve.answers import Answer
from cvxnn.solve.dispatch import Dispatcher
from cvxnn.solve.interface import Deadline


class Outcome(NamedTuple):
    """A checked answer, with every node's value at its point if it has one."""

    answer: Answer
    values: Array | None
    certificate: PlanCertificate
    method: str = "convex"
    message: str = ""
    solver_bound: float | None = None


class ConvexPlanner:
    """An unstable plant is planned with feedback. If that gives no proof, as when the inputs cannot hold the
    plant and stay on their bounds, plain inputs are tried."""

    def __init__(self, layout: Layout, tolerance: float) -> None:
        self.layout, self._tolerance = layout, tolerance
        self._dispatcher = Dispatcher(layout.program, tolerance, layout.successors)

    @cached_property
    def _plain(self) -> "ConvexPlanner":
        own = self.layout
        return ConvexPlanner(Layout(own.goal, own.shape, own.stage, own.usual), self._tolerance)

    def solve(
        self,
        terms: Terms,
        now: Situation,
        solver: str,
        deadline: Deadline,
        last: Array | None = None,
        global_bound: bool = False,
    ) -> Outcome:
        """The solvers keep their own start, and there is always a bound."""
        layout, instance = self.layout, self.layout.instance(terms, now)
        answer = self._dispatcher.solve(instance, solver, deadline)
        if answer.status not in PROVEN and layout.gain is not None and not answer.late:
            other = self._plain.solve(terms, now, solver, deadline)
            if other.answer.status in PROVEN or other.answer.beats(answer):
                return other
        values = self._dispatcher.checker.work.values if answer.status == OPTIMAL else None
        if values is None and answer.point is not None:
            values = node_values(layout.program, instance.tuning, answer.point)
        return Outcome(answer, values, PlanCertificate(layout, terms, now, answer.proof))
