"""The problem that users build once and solve many times."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn._core.limits import as_generator, check_time_limit
from cvxnn._core.marks import refuse_marks
from cvxnn._core.progress import progress_bar
from cvxnn._core.result import Result
from cvxnn._core.schedules import Bounds, Values
from cvxnn._core.threads import Workers, one_blas_thread, spread
from cvxnn.advice import Advice, exploration
from cvxnn.model import ConvexModel
from cvxnn.model.convex import as_contexts
from cvxnn.program.checker.kernel import OPTIMAL, UNBOUNDED
from cvxnn.program.checker.verdict import TOLERANCE, as_tolerance
from cvxnn.program.program import Program
from cvxnn.solve.arguments import Limit, as_rows, as_weights, state
from cvxnn.solve.caution import solve_cautiously
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.messages import explain, outside_data, standing_notes
from cvxnn.solve.results import Results
from cvxnn.solve.solvers.answers import Answer, Answers
from cvxnn.solve.solvers.dispatch import Dispatcher
from cvxnn.solve.statement import Statement
from cvxnn.solve.trade_off import TradeOff, trade_off

TIME_LIMIT = 60.0
MAX_BATCH = 2_000_000
# A batch is cut into runs of at most this length whatever the workers, so that they change no answer.
_RUN = 256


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
        within_data: Whether to stay inside the region of the training data. By default yes: bounds only
            narrow it.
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
        self._notes = standing_notes(self.statement)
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
        return self._solve_rows(1, *self._read(context, linear_cost), solver, threads, executor, progress)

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
        return self._solve_rows(-1, *self._read(context, linear_cost), solver, threads, executor, progress)

    def advise(
        self,
        context: Values | None = None,
        *,
        current: Columns,
        linear_cost: Values | None = None,
        maximize: bool | None = None,
        solver: str = "auto",
        threads: int | None = None,
        executor: Workers | None = None,
        progress: bool | None = None,
    ) -> Advice:
        """For each row of context: the settings to use in place of the `current` ones, and what they will
        save on the plant. Where the log does not support a change, the advice is to keep the current
        settings.

        By default it maximises a concave objective, and otherwise minimises.
        """
        rows = len(as_rows(current, "current", self.model.input_names))
        contexts, costs = self._read(context, linear_cost)
        costs = costs.repeat(rows, axis=0) if len(contexts) == len(costs) == 1 else costs
        results = self._solve_rows(self._sign(maximize), contexts, costs, solver, threads, executor, progress)
        return results.advise(current)

    def explore(
        self,
        context: Values | None = None,
        *,
        rows: int = 1,
        linear_cost: Values | None = None,
        maximize: bool | None = None,
        seed: int = 0,
    ) -> Array:
        """Settings to try next, so that a new fit reaches nearer the plant's optimum: `rows` of them for each
        row of context. They keep to the bounds, and to the limits with their confidence, but may leave the
        data's region by a little. A row is NaN where nothing safe is known."""
        random, region = as_generator(seed), self.model.region
        if region is None or self.model.uncertainty is None:
            raise InputError(
                "Safe trials need a model that knows its uncertainty. Fit it again, with the defaults."
            )
        contexts, costs = self._read(context, linear_cost)
        rows = as_count(rows, "rows", 1, MAX_BATCH // max(len(contexts), len(costs)))
        count = max(len(contexts), len(costs))
        contexts, costs = (
            table.repeat(rows * count if len(table) == 1 else rows, axis=0) for table in (contexts, costs)
        )
        results = self._solve_rows(self._sign(maximize), contexts, costs)
        return exploration.explore(results.decision, results.points, region, random)

    def trade_off(
        self,
        limit: int | str = 0,
        context: Values | None = None,
        linear_cost: Values | None = None,
        *,
        levels: ArrayLike | None = None,
        maximize: bool | None = None,
    ) -> TradeOff:
        """The mean optimum over the rows of context, as one limit is set to each of `levels`, margin
        included.

        `limit` is its place among the limits, or a column that it names. The levels default to a range round
        it.
        """
        sign, (contexts, costs) = self._sign(maximize), self._read(context, linear_cost)

        def optima(statement: Statement) -> Array:
            return self._solve_rows(
                sign, contexts, costs, threads=1, progress=False, statement=statement
            ).values

        return trade_off(self.statement, limit, levels, optima)

    def _sign(self, maximize: bool | None) -> int:
        if maximize is None:
            shapes = self.statement.objective * np.where(np.array(self.model.curvature) == "convex", 1, -1)
            maximize = bool(shapes.any() and shapes.max() <= 0)
        return -1 if maximize else 1

    def export(
        self,
        path: FilePath,
        context: Values | None = None,
        linear_cost: Values | None = None,
        *,
        maximize: bool = False,
    ) -> dict[str, str]:
        """Write the problem as an .lp or .mps file for any other solver. Returns each input's column."""
        from cvxnn.solve.export import export

        sign, (contexts, costs) = -1 if maximize else 1, self._read(context, linear_cost)
        if len(contexts) != 1 or len(costs) != 1:
            raise InputError("A file holds one problem. Give one row of context and one of linear_cost.")
        program, margins = self._program(sign), None
        if self.statement.cautious:  # they depend on the answer
            margins = self._solve_one(sign, context, linear_cost, "auto").certificate.margins
        nothing = np.zeros(0)
        instance = Certificate(
            self.statement, sign, contexts[0], costs[0], nothing, nothing, margins=margins
        ).instance(program)
        return export(program, instance, sign, self.model.input_names, path)

    def _read(self, context: Values | None, cost: Values | None) -> tuple[Array, Array]:
        names = self.context_names
        contexts = (
            as_rows(context, "context", names)
            if names and context is not None
            else as_contexts(context, names)
        )
        if names and self._may_leave_data:  # inside the data's region, a mark has no solution
            refuse_marks(contexts, names, "Row {} of context".format, self.statement.columns.context_ranges)
        return contexts, self._no_cost if cost is None else as_weights(
            cost, "linear_cost", self.model.input_names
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
        answers, margins = solve_cautiously(
            self.statement, dispatcher, contexts, costs, latest[1], latest[2], solver, self.time_limit
        )
        self._idle[sign].append(dispatcher)
        return self._result(sign, contexts[0], costs[0], answers[0], None if margins is None else margins[0])

    def _solve_rows(
        self,
        sign: int,
        contexts: Array,
        costs: Array,
        solver: str = "auto",
        threads: int | None = None,
        executor: Workers | None = None,
        progress: bool | None = None,
        statement: Statement | None = None,
    ) -> Results:
        """`statement` may differ from the problem's own in its sides."""
        program, statement = self._program(sign), statement or self.statement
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
        solved = []
        task = partial(_solve_run, statement, program, self.tolerance, self.time_limit, solver)
        with progress_bar("Solving", count, progress, "row") as bar, one_blas_thread:
            for run in spread(task, runs, executor, threads):
                solved.append(run)
                bar.update(len(run[0]))
        return Results(statement, sign, contexts, costs, solved, partial(self._result, sign))

    def _program(self, sign: int) -> Program:
        if sign not in self._programs:
            self._programs[sign] = self.statement.program(sign)
        return self._programs[sign]

    def _result(
        self, sign: int, context: Array, cost: Array, answer: Answer, margins: Array | None
    ) -> Result:
        (start, node_duals, row_duals, ray), point, notes = answer.proof, answer.point, self._notes
        endless = (start, ray) if answer.status == UNBOUNDED else (None, None)
        certificate = Certificate(
            self.statement, sign, context, cost, node_duals, row_duals, *endless, margins
        )
        message = "" if answer.status == OPTIMAL else explain(self._programs[sign], certificate, answer)
        if self._may_leave_data and point is not None:
            notes += outside_data(self.statement, point, context)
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
) -> tuple[Answers, Array | None]:
    """Part of a batch, from a cold start."""
    contexts, costs = run
    tables = statement.tunings(contexts), statement.limits(contexts)
    return solve_cautiously(
        statement, Dispatcher(program, tolerance), contexts, costs, *tables, solver, seconds
    )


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
