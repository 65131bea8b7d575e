"""Branch and bound as a controller uses it: from a good plan, and within a budget of nodes."""

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.planners.convex import Request
from cvxnn.program.checker.kernel import FAILED
from cvxnn.program.program import Instance, Program
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.interface import NATIVE, Deadline

_WORK = 2e8
"""A step's usual budget, in nodes of the tree times the program's variables and nodes."""
_MOST_NODES = 20_000
_HURRY = 50
"""By how much the budget shrinks while proofs are out of reach."""


class TreeSearch:
    """Prepared for one program. A budget of nodes, unlike one of time, gives the same plan on any machine."""

    def __init__(self, program: Program, gap: float) -> None:
        from cvxnn.solve.solvers.branch_bound.solver import BranchBound

        self.program, self._gap, self.search = program, gap, BranchBound(program, tolerance=gap)
        self._usual = min(int(_WORK / (len(program.lower) * len(program.leaks))), _MOST_NODES)

    def solve(self, instance: Instance, request: Request, start: Array | None, insist: bool) -> Answer:
        """With `insist`, the search goes on past its budget until it has a plan."""
        deadline, nodes = request.deadline, request.node_limit
        if nodes is None:
            nodes = 1 + self._usual // (_HURRY if request.hurried else 1)
        if request.solver not in ("auto", NATIVE):
            from cvxnn.solve.solvers.external.start import general_start

            found, _ = general_start(
                self.program, instance, request.solver, self._gap, Deadline(deadline.left() / 2)
            )
            start = start if found is None else found
        while True:
            answer = self.search.solve(instance, deadline, start=start, nodes=int(min(nodes, 1e15)))
            if self.search.interrupted:
                raise KeyboardInterrupt
            if not (
                insist and answer.status == FAILED and answer.iterations >= nodes and deadline.left() > 0
            ):
                return answer
            nodes = 8 * nodes + 64


def shortfall(answer: Answer, deadline: Deadline) -> str:
    """What to say of a search that ended with no proof, unless the time limit says it all."""
    if deadline.left() <= 0:
        return ""
    if answer.point is None:
        return "No plan that meets the hard limits was found. Relax them, or use soft_limits."
    return (
        f"The search ended after {answer.iterations:,} nodes, and a plan may exist that costs up to "
        f"{answer.value - answer.bound:.3g} less. To search on, raise --node-limit (node_limit), or give "
        "--method global."
    )
