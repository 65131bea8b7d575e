"""Alternating the two closed-form steps down to a stationary point."""

import math
from time import perf_counter
from typing import NamedTuple, TypeAlias

from cvxnn._core.arrays import Array
from cvxnn.cluster.points import Points, State


class Reading(NamedTuple):
    """The objective at a time on `time.perf_counter`."""

    time: float
    objective: float


Trace: TypeAlias = list[Reading]

_SLOW = 0.3
_HOPE = 30.0


class Endpoint(NamedTuple):
    """Where a descent ended. `converged` is false if it ran out of iterations or gave up."""

    state: State
    iterations: int
    converged: bool


def descend(
    points: Points,
    centers: Array,
    gamma: float,
    max_iter: int,
    tol: float,
    *,
    rival: float = math.inf,
    trace: Trace | None = None,
) -> Endpoint:
    """Iterate until the residual is at most `tol`, or rounding hides all progress.

    Where progress is slow, a step goes on past the weighted means (Nesterov's momentum). It is kept only if
    it does as well as the plain step is sure to, so the objective never rises. The descent gives up once it
    is too slow to get below `rival`.
    """
    state = _fill_empty(points, points.sweep(centers, gamma), gamma)
    if trace is not None:
        trace.append(Reading(perf_counter(), state.objective))
    earlier, run = state, 0
    for iteration in range(1, max_iter + 1):
        target = state.means + (run / (run + 2)) * (state.means - earlier.means) if run else state.means
        step = points.sweep(target, gamma)
        # Under a huge γ, progress is lost in the objective's rounding and shows only in the gain.
        stuck = step.objective >= state.objective and step.gain >= state.gain
        if run and (stuck or step.empty > state.empty or step.objective > state.objective - state.gain):
            run, done = 0, False
        elif stuck:
            done = True
        else:
            if step.objective > state.objective:  # by rounding alone, as a plain step cannot rise
                step = step._replace(objective=state.objective)
            earlier, state = state, _fill_empty(points, step, gamma) if step.empty else step
            run = run + 1 if run or state.gain > _SLOW * earlier.gain else 0
            done = state.residual <= tol
        if trace is not None:
            trace.append(Reading(perf_counter(), state.objective))
        if done or state.objective - _HOPE * (earlier.objective - state.objective) > rival:
            return Endpoint(state, iteration, done)
    return Endpoint(state, max_iter, False)


def _fill_empty(points: Points, state: State, gamma: float) -> State:
    """Put each centre that has no members on the costliest point, which can only lower the objective."""
    while state.empty:

        def costliest(block: slice, centers: Array = state.centers) -> tuple[float, int]:
            costs = points.costs(block, centers)
            return costs.max(), block.start + int(costs.argmax())

        cost, row = max(points.map_blocks(costliest))
        centers = state.centers.copy()
        centers[state.masses.argmin()] = points.X[row]
        if not cost or (moved := points.sweep(centers, gamma)).objective >= state.objective:
            break
        state = moved
    return state
