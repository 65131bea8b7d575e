"""Planning where the problem is convex: one program, proven at every step."""

from functools import cached_property
from typing import NamedTuple

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.certificate import PlanCertificate
from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import Layout
from cvxnn.control.mpc.planners.feedback import stabilising_gain
from cvxnn.program.checker.kernel import ERROR, FEASIBLE, OPTIMAL
from cvxnn.program.checker.verdict import PROVEN
from cvxnn.program.evaluate import node_values
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.solvers.interface import Deadline

FINISHED, CUT_SHORT = "finished", "cut short"


class Request(NamedTuple):
    """How a step is to be planned.

    Attributes:
        last: The inputs of the last plan, which are to be moved on a step.
        global_bound: Whether a local method is to add a bound on all plans.
        node_limit: For branch and bound. None is a budget that suits the program's size.
        search: How the last step's branch and bound ended, which this one's is likely to repeat: `FINISHED`,
            `CUT_SHORT`, or empty if none was needed.
    """

    solver: str
    deadline: Deadline
    last: Array | None = None
    global_bound: bool = False
    node_limit: float | None = None
    search: str = ""


class Planned(NamedTuple):
    """A checked answer, with every node's value at its point if it has one."""

    answer: Answer
    values: Array | None
    certificate: PlanCertificate
    method: str = "convex"
    message: str = ""
    search: str = ""


class ConvexPlanner:
    """An unstable plant is planned with feedback, and any other with plain inputs. If that gives no proof, as
    when the inputs cannot hold the plant, or along a very long chain of integrators, the other form is
    tried."""

    def __init__(self, layout: Layout, tolerance: float) -> None:
        self.layout, self._tolerance, self._switched = layout, tolerance, False
        self._dispatcher = Dispatcher(layout.program, tolerance, layout.successors)

    @cached_property
    def _other(self) -> "ConvexPlanner | None":
        own = self.layout
        gain = stabilising_gain(own.goal, own.stage, True, least_growth=0.5) if own.gain is None else None
        if gain is None and own.gain is None:
            return None
        return ConvexPlanner(Layout(own.goal, own.shape, own.stage, own.usual, gain=gain), self._tolerance)

    def solve(self, terms: Terms, now: Situation, request: Request) -> Planned:
        """The solvers keep their own start, and there is always a bound. The form that served last goes
        first."""
        solver, deadline = request.solver, request.deadline
        first = self._other if self._switched and self._other else self
        outcome = first._plan(
            terms, now, solver, deadline if self.layout.gain is None else Deadline(deadline.left() / 2)
        )
        if outcome.answer.status in PROVEN or self._other is None or deadline.left() <= 0:
            return outcome
        other = (self._other if first is self else self)._plan(terms, now, solver, deadline)
        self._switched ^= other.answer.status in PROVEN
        return other if other.answer.status in PROVEN or other.answer.beats(outcome.answer) else outcome

    def _plan(self, terms: Terms, now: Situation, solver: str, deadline: Deadline) -> Planned:
        layout, instance = self.layout, self.layout.instance(terms, now)
        answer = self._dispatcher.solve(instance, solver, deadline, reserve=layout.gain is None)
        work, nodes = self._dispatcher.checker.work, layout.dynamics.nodes
        if answer.status == OPTIMAL and work.figures[ERROR] > self._tolerance * work.scales[0]:
            # The checker takes the biases as given, but these sums were rounded before it saw them.
            error = 2e-16 * (abs(work.adjoints[nodes]) * work.sizes[nodes]).sum()
            if error > self._tolerance * work.scales[0] and (
                now.disturbances.size or now.drift.any() or now.shift.any()
            ):
                answer = answer._replace(status=FEASIBLE, bound=answer.bound - error)
        values = (
            work.values
            if answer.status == OPTIMAL and self._dispatcher.checker.point is answer.point
            else None
        )
        if values is None and answer.point is not None:
            values = node_values(layout.program, instance.tuning, answer.point)
        return Planned(answer, values, PlanCertificate(layout, terms, now, answer.proof))
