"""Newton's method for programs with smooth units. Each step is a ReLU program, which any other method solves.

At the point x, each smooth unit becomes its tangent, held above zero, and its curvature goes to the
objective:

    σ(p) → σ′(p₀) · relu(p − p₀ + σ(p₀) / σ′(p₀)),        objective + ½ Σ λ σ″(p₀) (∇p · (y − x))²

Here p₀ is p at x, and λ is the unit's weight in the Lagrangian. This is sequential quadratic programming with
the kinks and limits kept as they are (Fletcher, Practical Methods of Optimization, section 14.4). A line
search on an exact penalty makes it converge from afar. A step's multipliers serve the smooth program too, and
leave its minorant only a slope that is proportional to y − x.
"""

from collections.abc import Callable, Iterator

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model.curves import RELU, curve_bend, curve_slope, curve_value, on_curves
from cvxnn.program.checker.kernel import FAILED, OPTIMAL, judge
from cvxnn.program.evaluate import new_work
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program, dual_zeros, layer_parts
from cvxnn.solve.solvers.interface import Deadline, Solver

_MOST_STEPS, _MOST_HALVINGS, _MOST_POLISHES = 100, 50, 8
_ROUGH = 1e-4  # the tolerance to which a step must at least be solved
_NOISE = 1e-9  # of the objective's scale: a rise in the merit that still lets a whole step pass


class Newton:
    """A `Solver` for a program with smooth units. It starts from its last point."""

    name, iterations, trouble = "", 0, ""

    def __init__(
        self, program: Program, tolerance: float, method: Callable[[Program, float], Solver]
    ) -> None:
        self._program, self._method, self._tolerance = program, method, tolerance
        self._matrices, self._work, self._smooth = (
            Matrices(program),
            new_work(program),
            program.curves != RELU,
        )
        self._point = np.clip(0.0, program.lower, program.upper)

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        """Any step that the quick check proves, and in the end the one with the least gap."""
        best, least = None, np.inf
        for step in self._steps(instance, deadline):
            if step.point is None:  # tangents lie below the units, so what refutes them refutes the program
                yield step
                continue
            status, value, bound = judge(
                self._program, instance, True, step.point, *step[1:3], self._tolerance, self._work
            )
            if status == OPTIMAL:
                yield step
            elif (gap := np.inf if status == FAILED else value - bound) <= least:
                best, least = step, gap
        yield from [best] if best else []

    def _steps(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        x, (node_duals, row_duals), polishes = self._point, dual_zeros(self._program), 0
        penalties, gain = row_duals.copy(), np.inf
        self._merit(instance, x, penalties)
        node_duals[self._work.sums[: len(node_duals)] > 0] = np.inf
        for iteration in range(1, _MOST_STEPS + 1):
            program, local = self._tangent_program(instance, x, node_duals, row_duals)
            # Far from the optimum, a step need not be solved closely.
            tolerance = max(min(1e-6 * gain, _ROUGH / 10), 1e-3 * self._tolerance, 1e-12)
            solver, self.iterations = self._method(program, tolerance), iteration
            for step in solver.candidates(local, deadline):
                self.name = solver.name
                if step.point is None:
                    yield step
                elif judge(program, local, True, step.point, *step[1:3], _ROUGH, self._work)[0] == OPTIMAL:
                    break
            else:
                self.name, self.trouble = solver.name, solver.trouble
                return
            self._point, node_duals, row_duals = np.asarray(step.point), step.node_duals, step.row_duals
            yield step
            penalties = np.maximum(penalties / 2, 2 * row_duals)
            x, gain = self._line_search(instance, x, self._point, penalties)
            polishes += gain <= _NOISE
            if polishes > _MOST_POLISHES or deadline.left() <= 0:
                return

    def _merit(self, instance: Instance, x: Array, penalties: Array) -> float:
        """The objective, plus the penalties times the rows' excesses."""
        program, work = self._program, self._work
        value = judge(program, instance, True, x, *dual_zeros(program), 0.0, work)[1]
        terms = program.row_weights * work.values[program.row_nodes]
        rows = np.bincount(self._matrices.owners, terms, len(penalties))[: len(penalties)]
        return value + float(penalties[1:] @ np.maximum(rows - instance.limits, 0)[1:])

    def _line_search(self, instance: Instance, x: Array, y: Array, penalties: Array) -> tuple[Array, float]:
        """y, or if that is worse than x, the best of the points ½, ¼, ... of the way there; and the gain,
        over the objective's scale. The merit is convex, so the search ends where it turns."""
        start = self._merit(instance, x, penalties)
        scale, least = self._work.scales[0], self._merit(instance, y, penalties)
        for _ in range(0 if least <= start + _NOISE * scale else _MOST_HALVINGS):
            nearer = self._merit(instance, (x + y) / 2, penalties)
            if nearer >= least and least < np.inf:
                break
            y, least = (x + y) / 2, nearer
        return y, (start - least) / scale

    def _tangent_program(
        self, instance: Instance, x: Array, node_duals: Array, row_duals: Array
    ) -> tuple[Program, Instance]:
        """The step from x. The tangents change only the tuning, and the curvature is new squares."""
        program, matrices, work, d = self._program, self._matrices, self._work, len(x)
        judge(program, instance, True, x, np.where(self._smooth, np.inf, node_duals), row_duals, 0.0, work)
        sums, curves, size = work.sums[: matrices.size], program.curves, matrices.size
        slopes = on_curves(curve_slope, curves, sums, np.where(sums > 0, 1.0, program.leaks))
        values = on_curves(curve_value, curves, sums, np.zeros(size))
        tuning = instance.tuning.copy()
        tuning[matrices.factors] *= np.where(self._smooth, slopes, 1.0)[program.sources]
        reach = np.divide(values, slopes, out=np.zeros(size), where=slopes > 0)
        tuning[matrices.biases] += ((reach - sums) * self._smooth)[d:]

        gradients = np.eye(size, d)
        for layer in program.layers:
            nodes, matrix, sources, _, factors, _ = layer_parts(program, layer)
            gradients[nodes] = matrix.T @ (
                gradients[sources] * (instance.tuning[factors] * slopes[sources])[:, None]
            )
        bends = work.adjoints[:size] * on_curves(curve_bend, curves, sums, np.zeros(size))
        roots = gradients[bends > 0] * np.sqrt(bends[bends > 0] / 2)[:, None]
        axes = np.asarray(np.linalg.qr(roots, mode="r")) if len(roots) > d else roots
        axes = axes[axes.any(axis=1)]
        rows, columns = np.nonzero(axes)
        ends = np.bincount(rows, minlength=len(axes)).cumsum()
        tangent = program._replace(
            row_starts=np.concatenate((program.row_starts, len(program.row_nodes) + ends)),
            row_nodes=np.concatenate((program.row_nodes, columns)),
            row_weights=np.concatenate((program.row_weights, axes[rows, columns])),
            curvatures=np.concatenate((program.curvatures, np.ones(len(axes)))),
            usual_tuning=tuning,
            curves=curves[:0],
        )
        return tangent, instance._replace(tuning=tuning, targets=np.concatenate((instance.targets, axes @ x)))
