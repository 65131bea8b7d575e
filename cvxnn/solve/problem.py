"""The problem that users build once and solve many times."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn._core.limits import check_time_limit
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Result
from cvxnn._core.schedules import Bounds, Values
from cvxnn._core.threads import Workers, one_blas_thread, spread
from cvxnn.model import ConvexModel
from cvxnn.model.convex import as_contexts
from cvxnn.program.checker.kernel import OPTIMAL, UNBOUNDED
from cvxnn.program.checker.verdict import TOLERANCE, as_tolerance
from cvxnn.program.program import Instance, Program
from cvxnn.solve.answers import Answer, Answers
from cvxnn.solve.arguments import Limit, as_rows, as_weights, state
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.dispatch import Dispatcher
from cvxnn.solve.messages import explain, outside_data
from cvxnn.solve.results import Results
from cvxnn.solve.statement import Statement

TIME_LIMIT = 60.0
MAX_BATCH = 2_000_000
# A batch is cut into runs of at most this length whatever the workers, so that they change no answer.
_RUN = 256
_PARTLY_BOUNDED = (
    "Not every input has both bounds, so the search also stayed inside the region of the training data. "
    "To search all of your bounds, bound every input, or use --no-within-data (within_data=False)."
)


class Problem:
    """A model with its bounds and limits, prepared once and solved for many contexts and costs.

        minimize:   objective·outputs(x, context) + linear_cost·x + x·quadratic_cost·x
        maximize:   objective·outputs(x, context) − linear_cost·x − x·quadratic_cost·x

    Args:
        model: Gives the inputs x and the outputs.
        bounds: `(lower, upper)`, each a number or one for each input; or `{name: (lower, upper)}`, where
            one number fixes an input. An end that is None or left out is the end of the data's range. Ends
            may be infinite.
        objective: For a model with several outputs: the name of one, or weights for them.
        limits: `Limit`s on outputs, on other models, or on sums of named columns.
        inequalities: `(G, h)` for `G x ≤ h`.
        equalities: `(E, f)` for `E x = f`.
        quadratic_cost: A number, one for each input, or a positive semidefinite matrix.
        within_data: Whether to stay inside the region of the training data. By default yes, unless every
            input has both bounds or some bound lies wholly outside the data.
        tolerance: The largest gap that counts as optimal, relative to the objective's scale.
        time_limit: Seconds for each solve, or each row of a batch; 60 unless given.

    >>> absolute = ConvexModel.from_weights([[[1], [-1]], [[0]]], [[[1, 1]]], [[0, 0], [0]])
    >>> result = Problem(absolute, bounds=(-3, 2)).minimize(linear_cost=-2)
    >>> print(result.status, result.x, result.value)
    optimal [2.] -2.0
    """

    def __init__(
        self,
        model: ConvexModel,
        bounds: Bounds | None = None,
        *,
        objective: str | Values | None = None,
        limits: Limit | Sequence[Limit] = (),
        inequalities: tuple[Values, ArrayLike] | None = None,
        equalities: tuple[Values, ArrayLike] | None = None,
        quadratic_cost: Values | None = None,
        within_data: bool | None = None,
        tolerance: float = TOLERANCE,
        time_limit: float | None = None,
    ) -> None:
        self.statement = state(
            model, bounds, objective, limits, inequalities, equalities, quadratic_cost, within_data
        )
        self.model, self.tolerance = model, as_tolerance(tolerance)
        self.time_limit = check_time_limit(TIME_LIMIT if time_limit is None else time_limit)
        self.context_names = self.statement.columns.context_names
        """The model's context columns, then any that only the limits' models need."""
        partly = bounds is not None and within_data is None and self.statement.within_data
        self._notes: tuple[str, ...] = (_PARTLY_BOUNDED,) if partly else ()
        self._may_leave_data = not self.statement.within_data and any(
            other.region for other in self.statement.columns.models
        )
        self._no_cost = np.zeros((1, model.n_inputs))
        self._latest: tuple[bytes | None, Array, Array] = None, self._no_cost, self._no_cost
        self._programs: dict[int, Program] = {}
        # A solve takes a dispatcher out and puts it back, so that no two threads hold the same.
        self._idle: dict[int, list[Dispatcher]] = {1: [], -1: []}
        bends = (self.statement.objective * model.bends).tolist()
        if min(bends) >= 0 or max(bends) <= 0:
            sign = 1 if min(bends) >= 0 else -1
            self._idle[sign].append(Dispatcher(self._program(sign), self.tolerance))
            self._idle[sign][0].prepare()

    def minimize(
        self, context: Values | None = None, linear_cost: Values | None = None, solver: str = "auto"
    ) -> Result:
        """The least value and where it is, with a checked bound. Each solve starts from the one before.

        Args:
            context: A value for each of `context_names`, in order or by name.
            linear_cost: A price for each input, in order or by name.
            solver: "native" for the package's own methods; a cvxpy name such as "HIGHS"; or "auto", which
                takes the faster and turns to a general solver if the answer fails its check.
        """
        return self._solve_one(1, context, linear_cost, solver)

    def maximize(
        self, context: Values | None = None, linear_cost: Values | None = None, solver: str = "auto"
    ) -> Result:
        """As `minimize`, for the greatest value of a concave model less the costs."""
        return self._solve_one(-1, context, linear_cost, solver)

    def minimize_batch(
        self,
        context: Values | None = None,
        linear_cost: Values | None = None,
        solver: str = "auto",
        *,
        threads: int | None = None,
        executor: Workers | None = None,
        progress: bool | None = None,
    ) -> Results:
        """A result for each row of `context` and `linear_cost`; one row of either serves all.

        The rows run on `threads` (default: all cores), or on a `concurrent.futures` executor or Dask client.
        """
        return self._solve_batch(1, context, linear_cost, solver, threads, executor, progress)

    def maximize_batch(
        self,
        context: Values | None = None,
        linear_cost: Values | None = None,
        solver: str = "auto",
        *,
        threads: int | None = None,
        executor: Workers | None = None,
        progress: bool | None = None,
    ) -> Results:
        """As `minimize_batch`, for the greatest values."""
        return self._solve_batch(-1, context, linear_cost, solver, threads, executor, progress)

    def export(
        self,
        path: FilePath,
        context: Values | None = None,
        linear_cost: Values | None = None,
        *,
        maximize: bool = False,
    ) -> dict[str, str]:
        """Write the problem as an .lp or .mps file for any other solver. Returns each input's column."""
        from cvxnn.solve.external.export import export

        sign, (contexts, costs) = -1 if maximize else 1, self._read(context, linear_cost)
        if len(contexts) != 1 or len(costs) != 1:
            raise InputError("A file holds one problem. Give one row of context and one of linear_cost.")
        program, statement = self._program(sign), self.statement
        instance = Instance(
            costs[0], statement.tunings(contexts)[0], statement.limits(contexts)[0], 0 * program.curvatures
        )
        return export(program, instance, sign, self.model.input_names, path)

    def _read(self, context: Values | None, cost: Values | None) -> tuple[Array, Array]:
        names = self.context_names
        return (
            as_rows(context, "context", names)
            if names and context is not None
            else as_contexts(context, names),
            self._no_cost if cost is None else as_weights(cost, "linear_cost", self.model.input_names),
        )

    def _solve_one(self, sign: int, context: Values | None, cost: Values | None, solver: str) -> Result:
        program, (contexts, costs) = self._program(sign), self._read(context, cost)
        if len(contexts) != 1 or len(costs) != 1:
            raise InputError(
                f"Got {len(contexts)} rows of context and {len(costs)} of linear_cost. Give one of each, or "
                f"use Problem.{'minimize' if sign > 0 else 'maximize'}_batch for many."
            )
        latest, key = self._latest, contexts.tobytes()
        if key != latest[0]:
            self._latest = latest = key, self.statement.tunings(contexts), self.statement.limits(contexts)
        try:
            dispatcher = self._idle[sign].pop()
        except IndexError:
            dispatcher = Dispatcher(program, self.tolerance)
        answer = dispatcher.solve_table(costs, latest[1], latest[2], solver, self.time_limit)[0]
        self._idle[sign].append(dispatcher)
        return self._result(sign, contexts[0], costs[0], answer)

    def _solve_batch(
        self,
        sign: int,
        context: Values | None,
        cost: Values | None,
        solver: str,
        threads: int | None,
        executor: Workers | None,
        progress: bool | None,
    ) -> Results:
        program, (contexts, costs) = self._program(sign), self._read(context, cost)
        count = len(costs) if len(contexts) == 1 else len(contexts)
        if len(costs) not in (1, count):
            raise InputError(
                f"context has {count} rows but linear_cost has {len(costs)}. Give one, or as many."
            )
        if count > MAX_BATCH:
            raise InputError(f"The batch has {count:,} rows; the limit is {MAX_BATCH:,}. Solve it in parts.")
        length = min(_RUN, -(-count // 8)) or 1
        runs = [
            [table if len(table) == 1 else table[start : start + length] for table in (contexts, costs)]
            for start in range(0, count, length)
        ]
        solved, task = (
            [],
            partial(_solve_run, self.statement, program, self.tolerance, self.time_limit, solver),
        )
        with progress_bar("Solving", count, progress, "row") as bar, one_blas_thread:
            for answers in spread(task, runs, executor, threads):
                solved.append(answers)
                bar.update(len(answers))
        return Results(solved, sign, self.model.n_inputs, partial(self._row_result, sign, contexts, costs))

    def _row_result(self, sign: int, contexts: Array, costs: Array, row: int, answer: Answer) -> Result:
        return self._result(sign, contexts[row % len(contexts)], costs[row % len(costs)], answer)

    def _program(self, sign: int) -> Program:
        if sign not in self._programs:
            self._programs[sign] = self.statement.program(sign)
        return self._programs[sign]

    def _result(self, sign: int, context: Array, cost: Array, answer: Answer) -> Result:
        (start, node_duals, row_duals, ray), point, notes = answer.proof, answer.point, self._notes
        endless = (start, ray) if answer.status == UNBOUNDED else ()
        certificate = Certificate(self.statement, sign, context, cost, node_duals, row_duals, *endless)
        message = "" if answer.status == OPTIMAL else explain(self._programs[sign], certificate, answer)
        if self._may_leave_data and point is not None:
            notes = outside_data(self.statement, point, context)
        figures, names = (sign * answer.value + 0.0, sign * answer.bound + 0.0), self.model.input_names
        return Result(
            answer.shown_status,
            point,
            *figures,
            answer.solver,
            names,
            message,
            notes,
            certificate,
            answer.iterations,
        )


def _solve_run(
    statement: Statement, program: Program, tolerance: float, seconds: float, solver: str, run: list[Array]
) -> Answers:
    """Part of a batch, from a cold start."""
    contexts, costs = run
    tables = costs, statement.tunings(contexts), statement.limits(contexts)
    return Dispatcher(program, tolerance).solve_table(*tables, solver, seconds)


def minimize(
    model: ConvexModel,
    bounds: Bounds | None = None,
    *,
    context: Values | None = None,
    linear_cost: Values | None = None,
    solver: str = "auto",
    **options: Any,
) -> Result:
    """Minimise a convex model once. The arguments are those of `Problem` and `Problem.minimize`."""
    return Problem(model, bounds, **options).minimize(context, linear_cost, solver)


def maximize(
    model: ConvexModel,
    bounds: Bounds | None = None,
    *,
    context: Values | None = None,
    linear_cost: Values | None = None,
    solver: str = "auto",
    **options: Any,
) -> Result:
    """Maximise a concave model, less the costs. The arguments are those of `minimize`."""
    return Problem(model, bounds, **options).maximize(context, linear_cost, solver)
