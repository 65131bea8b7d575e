"""A first attempt with no compiled kernels, which costs the real one neither its time nor its answer."""

from collections.abc import Callable

from cvxnn._compiled.deferral import ALLOWANCE, deferral
from cvxnn.solve.solvers.answers import Answer
from cvxnn.solve.solvers.interface import Deadline

Attempt = Callable[[Deadline], Answer]


def stand_in_first(
    stand_in: Attempt, usual: Attempt, deadline: Deadline, suffices: Callable[[Answer], bool]
) -> Answer:
    """The stand-in's answer, if it suffices and comes soon. Otherwise compile, and start the clock again."""
    seconds = deadline.left()
    with deferral.standing_in():
        answer = stand_in(Deadline(min(seconds, ALLOWANCE)))
    if suffices(answer):
        return answer
    deferral.end()
    return usual(Deadline(seconds))
