"""Branch and bound as a controller uses it: from a good plan, and within a budget of nodes."""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.mpc.planners.convex import CUT_SHORT, Request
from cvxnn.program.checker.kernel import FAILED
from cvxnn.program.program import Instance, Program
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.interface import NATIVE, Deadline

_WORK = 1e8
"""A first step's budget, about a second: the tree's nodes, times the program's variables, times its size."""
_SQUARE = 60  # adds to that size as much as this many of the program's nodes
_MOST_NODES = 20_000
_WARM = 0.25
"""The share of it for a step that starts from the last plan."""
_HURRIED, _HURRIED_ALL_WHOLE = 0.05, 0.002
"""The share while proofs are out of reach. With no continuous variables, rounding leaves little to find."""


def node_budget(program: Program, request: Request) -> float:
    """A budget of nodes, unlike one of time, gives the same plan on any machine."""
    if request.node_limit is not None:
        return request.node_limit
    size = len(program.leaks) + _SQUARE * len(program.curvatures)
    usual = min(_WORK / (len(program.lower) * size), _MOST_NODES)
    if request.search != CUT_SHORT:
        return 1 + int(usual * (1 if request.last is None else _WARM))
    if len(program.integers) < len(program.lower):
        return 1 + int(usual * _HURRIED)
    nodes = int(usual * _HURRIED_ALL_WHOLE)
    return nodes if 2 * nodes >= len(program.integers) else 0  # too few to reach a leaf


def is_worth_searching(program: Program, request: Request) -> bool:
    """Even with no nodes, a search holds the start's whole numbers and improves the other variables."""
    general = request.solver not in ("auto", NATIVE)
    return general or len(program.integers) < len(program.lower) or node_budget(program, request) > 0


class TreeSearch:
    """Prepared for one program."""

    def __init__(self, program: Program, gap: float) -> None:
        from cvxnn.solve.solvers.branch_bound.solver import BranchBound

        self.program, self._gap, self._search = program, gap, BranchBound(program, tolerance=gap)

    def solve(self, instance: Instance, request: Request, start: Array | None, insist: bool) -> Answer:
        """With `insist`, the search goes on past its budget until it has a plan. The answer is `late` only if
        something other than that budget ended it."""
        deadline, nodes = request.deadline, node_budget(self.program, request)
        if request.solver not in ("auto", NATIVE):
            from cvxnn.solve.solvers.external.start import general_start

            found, _ = general_start(
                self.program, instance, request.solver, self._gap, Deadline(deadline.left() / 2)
            )
            start = start if found is None else found
        while True:
            answer = self._search.solve(instance, deadline, start=start, nodes=int(min(nodes, 1e15)))
            stopped = self._search.interrupted
            if stopped and (request.last is not None or nodes < np.inf):  # it must end a control loop
                raise KeyboardInterrupt
            late = stopped or deadline.left() <= 0 or (answer.late and answer.iterations < nodes)
            if late or not (insist and answer.late and answer.status == FAILED):
                return answer._replace(late=late and answer.late)
            nodes = 8 * nodes + 64


def shortfall(answer: Answer) -> str:
    """What to say of a search that ended with no proof."""
    if answer.late:
        return answer.shortfall
    if answer.point is None:
        return "No plan that meets the hard limits was found. Relax them, or use soft_limits."
    gap = answer.value - answer.bound
    return (
        "The search ended with no proof"
        + f", so a plan may exist that costs up to {gap:.3g} less" * bool(gap < np.inf)
        + '. To search on, raise --node-limit (node_limit), or give --method global (method="global").'
    )
