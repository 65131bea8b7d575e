"""One program solved step after step along a receding horizon, each solve starting from the one before."""

import time
from collections.abc import Callable

import numpy as np

from cvxnn._compiled.jit import lean_kernel
from cvxnn._core.arrays import Array
from cvxnn.program.checker import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL, ROUNDING, check_candidate, judge
from cvxnn.program.evaluate import Work, new_work, push_forward, row_value
from cvxnn.program.program import Candidate, Indices, Instance, Program
from cvxnn.program.scales import objective_scale
from cvxnn.solve.answers import NATIVE, Answer
from cvxnn.solve.dispatch import CUTS, INTERIOR, Routes
from cvxnn.solve.interior_point.band import new_band
from cvxnn.solve.interior_point.iterate import DUAL, SLACK, WEIGHT, Interior, new_interior, smoothed, weigh
from cvxnn.solve.interior_point.method import MOST_STEPS, follow_path

# The last solution lies on the boundary, where an interior method stalls. So it is moved inside.
_EDGE = 0.15  # of a variable's or a row's range
_LEAST_BLUR, _MOST_BLUR = 0.025, 0.15  # of a ReLU's range; the more its layer has moved, the more
_MEMORY = 0.75  # the share of each slope that is carried over


@lean_kernel
def _carry_over(
    program: Program, instance: Instance, state: Interior, nodes: Indices, rows: Indices, work: Work
) -> None:
    """Turn the end of one run into the start of the next. Each node and row takes over from a later one."""
    n, d, values = len(program.leaks), len(program.lower), work.values
    slacks, duals, weights = state.pairs[SLACK], state.pairs[DUAL], state.pairs[WEIGHT]
    for i in range(d):
        edge = _EDGE * program.ranges[1, i]
        values[i] = min(max(values[nodes[i]], program.lower[i] + edge), program.upper[i] - edge)
        if weights[i]:
            slacks[i], slacks[n + i] = values[i] - program.lower[i], program.upper[i] - values[i]
            duals[i], duals[n + i] = duals[nodes[i]], duals[n + nodes[i]]
    for index in range(len(program.layers)):
        push_forward(program, index, instance.tuning, work)
        node, width = program.layers[index, 3], program.layers[index, 4]
        leak, least, moved, later = program.leaks[node], 1e-100, 0.0, nodes[node]
        if leak == 1:
            continue
        out, radii, off, on = values[node:], program.ranges[1, node:], slacks[node:], slacks[n + node :]
        slope, rest, old_slope, old_off, old_on = (
            duals[node:],
            duals[n + node :],
            duals[later:],
            slacks[later:],
            slacks[n + later :],
        )
        for j in range(width):
            least += 0.1 * (radii[j] + 1e-9 * abs(out[j])) / width
            moved += (out[j] - old_on[j] + old_off[j]) ** 2 / width
        moved = 0.2 * np.sqrt(moved)
        for j in range(width):
            p, radius = out[j], max(radii[j], least)
            blur = min(max(_LEAST_BLUR * radius, moved), _MOST_BLUR * radius)
            off[j], on[j] = smoothed(p, blur)
            kept = min(max(old_slope[j], 0.0), 1.0)
            slope[j] = _MEMORY * kept + (1 - _MEMORY) * blur / off[j]
            rest[j] = _MEMORY * (1 - kept) + (1 - _MEMORY) * blur / on[j]
            out[j] = leak * p + (1 - leak) * on[j]
    scale = objective_scale(program, instance.cost)[0] + 1e-100
    for row in range(1, len(rows)):
        room = instance.limits[row] - row_value(program, row, values)
        slacks[2 * n + row] = max(abs(room), _EDGE * program.row_scales[row], 1e-100)
        duals[2 * n + row] = min(duals[2 * n + rows[row]], scale / slacks[2 * n + row])
    weigh(program, instance, state, work)
    total, units = 0.0, 1e-100
    for j in range(d, n):
        total += weights[j] * slacks[j] * duals[j]
        units += weights[j] > 0
    product = 0.5 * max(total / units, 1e-4 * scale / d)
    for k in range(len(slacks)):
        if weights[k] and (k >= 2 * n or k % n < d):
            duals[k] = max(duals[k], product / slacks[k])
    state.progress[0], state.progress[1], state.progress[2] = 0.0, np.inf, 0.0


class Receding:
    """The interior-point method, warm-started and with a deadline, and the hand-over to cvxpy.

    What is carried is the last plan, each ReLU's slope and the multipliers. It only sets where the method
    starts, so no answer rests on it. One thread at a time.

    Args:
        successors: For each node and each row, the one whose place it takes as the horizon moves on.
    """

    def __init__(self, program: Program, tolerance: float, successors: tuple[Indices, Indices]) -> None:
        self.program, self.tolerance, self._routes = program, tolerance, Routes(program, True, tolerance)
        self._orders = {True: successors, False: tuple(np.arange(len(order)) for order in successors)}
        self._room = new_interior(program), new_band(program), new_work(program)
        self._checked, self._warm = new_work(program), False
        self._judged: Array | None = None

    def solve(
        self,
        instance: Instance,
        solver: str,
        deadline: float,
        shift: bool = True,
        prove: bool = True,
        refute: Callable[[], Candidate] | None = None,
    ) -> Answer:
        """The first answer that the checker proves, or the best by the deadline.

        Args:
            deadline: On the clock of `time.perf_counter`.
            shift: Whether the horizon has moved on a step since the last solve.
            prove: Whether to try further methods when the point is feasible but not proven.
            refute: Gives multipliers that may show infeasibility, when no point was found.
        """
        if solver not in ("auto", NATIVE):
            return self._general(instance).hand_over(instance, [solver], None, deadline)
        enough = (OPTIMAL, INFEASIBLE) if prove else (OPTIMAL, INFEASIBLE, FEASIBLE)
        best = None
        for cold in (False, True) if self._warm else (True,):
            if not cold:
                nodes, rows = self._orders[shift]
                _carry_over(self.program, instance, self._room[0], nodes, rows, self._room[2])
            answer = self._follow(instance, cold, deadline)
            self._warm = answer.status in (OPTIMAL, FEASIBLE)
            if answer.status == FAILED and refute and time.perf_counter() <= deadline:
                proof, refute = refute(), None
                if check_candidate(self.program, instance, proof, self.tolerance).status == INFEASIBLE:
                    return Answer(INFEASIBLE, np.nan, np.inf, *proof, NATIVE, answer.iterations)
            if best is None or answer.status in enough or answer.beats(best):
                best = answer
            if best.status in enough or time.perf_counter() > deadline:
                return best
        assert best is not None
        general = [name for name in self._routes.plans[solver] if name not in (CUTS, INTERIOR)]
        return self._general(instance).hand_over(instance, general, best, deadline) if general else best

    def _general(self, instance: Instance) -> Routes:
        """A fresh problem for cvxpy: with a chain's tuning as parameters, it can stall."""
        return Routes(self.program._replace(usual_tuning=instance.tuning), False, self.tolerance)

    def _follow(self, instance: Instance, cold: bool, deadline: float) -> Answer:
        program, (state, band, work), tolerance = self.program, self._room, self.tolerance
        x, node_duals = np.zeros(len(program.lower)), np.zeros(len(program.leaks))
        row_duals = np.zeros(len(instance.limits))
        for pause in (MOST_STEPS,) if deadline == np.inf else range(2, MOST_STEPS + 2, 2):
            steps, has_point, ended = follow_path(
                program, instance, state, band, work, tolerance, x, node_duals, row_duals, cold, pause
            )
            cold = False
            if ended or time.perf_counter() > deadline:
                break
        # A run that was cut short may not have met its smoothed rows, while its point meets the true ones.
        # And a point that was moved onto a bound may miss a row that the last iterate meets.
        last = np.minimum(np.maximum(work.values[: len(x)], program.lower), program.upper)
        for with_point, tried in ((True, x), (True, last)) if has_point else ((False, x), (True, x)):
            status, value, bound = judge(
                program,
                instance,
                with_point,
                tried,
                node_duals,
                row_duals,
                tolerance,
                ROUNDING,
                self._checked,
            )
            if status != FAILED:
                break
        point = tried if status in (OPTIMAL, FEASIBLE) else None
        self._judged = point
        return Answer(status, value, bound, point, node_duals, row_duals, NATIVE, steps)

    def values_at(self, point: Array) -> Array | None:
        """Every node's value from the checker's forward pass, if `point` is the one that it saw last."""
        return self._checked.values if point is self._judged else None
