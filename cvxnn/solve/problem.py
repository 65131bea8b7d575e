"""The problem that users build once and solve many times."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath
from cvxnn._core.limits import as_generator, check_time_limit
from cvxnn._core.marks import refuse_marks
from cvxnn._core.result import Result
from cvxnn._core.schedules import Bounds, Values
from cvxnn._core.threads import Workers
from cvxnn.advice import Advice, exploration
from cvxnn.model import ConvexModel
from cvxnn.model.convex import as_contexts
from cvxnn.program.checker.verdict import as_tolerance
from cvxnn.solve.arguments import Limit, as_rows, as_weights, state
from cvxnn.solve.caution import solve_cautiously
from cvxnn.solve.certificate import Certificate
from cvxnn.solve.ranges import Names, Switchable
from cvxnn.solve.results import Results
from cvxnn.solve.route import MAX_BATCH, Route, Sharing
from cvxnn.solve.statement import AUTO, Statement
from cvxnn.solve.trade_off import TradeOff, trade_off

TIME_LIMIT = 60.0


class Problem:
    """Models with their bounds and limits, prepared once and solved for many contexts and costs.

        minimize:   objective·outputs(x, context) + linear_cost·x + x·quadratic_cost·x
        maximize:   objective·outputs(x, context) − linear_cost·x − x·quadratic_cost·x

    Args:
        model: Gives the inputs x and the outputs. Several models share inputs and context by name.
        bounds: `(lower, upper)`, each a number or one for each input; or `{name: (lower, upper)}`, where
            one number fixes an input. An end that is None or left out is the end of the data's range. Ends
            may be infinite, unless there is a global search. A category takes a level, or a list of them.
        objective: Where there are several outputs: the name of one, or weights for them.
        limits: `Limit`s on outputs, on other models, or on sums of named columns.
        inequalities: `(G, h)` for `G x ≤ h`.
        equalities: `(E, f)` for `E x = f`.
        quadratic_cost: A number, one for each input, or a positive semidefinite matrix.
        within_data: Whether to stay inside the region of the training data. By default yes: bounds only
            narrow it.
        switchable: Inputs that are 0, or else within their bounds. A model whose only switchable input is 0
            is off, unless its log shows it running so; its outputs are then 0. To say which models go off,
            give `{input: output}`, with a list of outputs for several models and None for none.
        integers: Inputs that take whole numbers.
        continuous: Inputs to vary freely though `model.kinds` has them whole or switched; True for all.
        method: "auto" runs a global search where there are discrete choices or free networks. "global" also
            takes outputs that bend the wrong way. "convex" refuses all that needs a search.
        tolerance: The largest gap that counts as optimal, relative to the objective's scale: by default
            1e-8, and 1e-5 in a global search.
        time_limit: Seconds for each solve, or each row of a batch; 60 unless given.

    >>> absolute = ConvexModel.from_weights([[[1], [-1]], [[0]]], [[[1, 1]]], [[0, 0], [0]])
    >>> result = Problem(absolute, bounds=(-3, 2)).minimize(linear_cost=-2)
    >>> print(result.status, result.x, result.value)
    optimal [2.] -2.0
    """

    def __init__(
        self,
        model: ConvexModel | Sequence[ConvexModel],
        bounds: Bounds | None = None,
        *,
        objective: str | Values | None = None,
        limits: Limit | Sequence[Limit] = (),
        inequalities: tuple[Values, ArrayLike] | None = None,
        equalities: tuple[Values, ArrayLike] | None = None,
        quadratic_cost: Values | None = None,
        within_data: bool | None = None,
        switchable: Switchable = (),
        integers: Names = (),
        continuous: Names | bool = False,
        method: str = AUTO,
        tolerance: float | None = None,
        time_limit: float | None = None,
    ) -> None:
        given = model, bounds, objective, limits, inequalities, equalities, quadratic_cost, within_data
        self.statement = statement = state(
            *given, switchable=switchable, integers=integers, continuous=continuous, method=method
        )
        columns = statement.columns
        self.models, self.model = columns.models[: columns.count], columns.models[0]
        self.input_names = columns.input_names
        """The inputs of all `models`, in order of appearance."""
        self.context_names = columns.context_names
        """Their context columns, then any that only the limits' models need."""
        self.time_limit = check_time_limit(TIME_LIMIT if time_limit is None else time_limit)
        self._tolerance = None if tolerance is None else as_tolerance(tolerance)
        self._no_cost, self._routes = np.zeros((1, len(self.input_names))), dict[int, Route]()
        self._may_leave_data = not statement.within_data and any(other.region for other in columns.models)
        self._latest: tuple[bytes | None, Array, Array] = None, self._no_cost, self._no_cost
        # A solve takes a solver out and puts it back, so that no two threads hold the same.
        self._idle: dict[int, list[Any]] = {1: [], -1: []}
        signs = [sign for sign in (1, -1) if statement.allows(sign)]
        self.tolerance = as_tolerance(tolerance)
        for sign in sorted(signs, key=statement.needs_tree)[:1]:
            self.tolerance = self._route(sign).tolerance
            self._idle[sign].append(self._route(sign).solver())
            self._idle[sign][0].prepare()

    def minimize(
        self,
        context: Values | None = None,
        linear_cost: Values | None = None,
        solver: str = "auto",
        *,
        threads: int | None = None,
        executor: Workers | None = None,
        progress: bool | None = None,
    ) -> Result:
        """The least value and where it is, with a checked bound. Each solve starts from the one before.

        Args:
            context: A value for each of `context_names`, in order or by name. A category is given as text.
            linear_cost: A price for each input, in order or by name.
            solver: "native" for the package's own methods; a cvxpy name such as "HIGHS"; or "auto", which
                takes the faster and turns to a general solver if the answer fails its check.
            threads, executor, progress: For a long global search, as for a batch. Ctrl-C ends one with the
                best point so far.
        """
        return self._solve_one(1, context, linear_cost, solver, (threads, executor, progress))

    def maximize(
        self,
        context: Values | None = None,
        linear_cost: Values | None = None,
        solver: str = "auto",
        *,
        threads: int | None = None,
        executor: Workers | None = None,
        progress: bool | None = None,
    ) -> Result:
        """As `minimize`, for the greatest value of the outputs less the costs."""
        return self._solve_one(-1, context, linear_cost, solver, (threads, executor, progress))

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
        rows = len(as_rows(current, "current", self.input_names, self.statement.columns.categories))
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
        random = as_generator(seed)
        if not all(model.region and model.uncertainty for model in self.models):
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
        return exploration.explore(results.decision, results.points, random)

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
            weights = self.statement.objective
            words = np.array([word for model in self.models for word in model.curvature])
            concave = np.where(weights > 0, words == "concave", words == "convex")
            maximize = bool(weights.any() and concave[weights != 0].all())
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
        route, switching, margins = self._route(sign), self.statement.switching, None
        if self.statement.cautious:  # they depend on the answer
            margins = self._solve_one(sign, context, linear_cost, "auto").certificate.margins
        nothing = np.zeros(0)
        instance = Certificate(
            self.statement, sign, contexts[0], costs[0], nothing, nothing, margins=margins
        ).instance(route.program)
        names = self.input_names if switching is None else switching.names
        columns = export(route.program, instance, sign, names, path, route.searches)
        return dict(zip(self.input_names, columns, strict=False))

    def _read(self, context: Values | None, cost: Values | None) -> tuple[Array, Array]:
        names, categories = self.context_names, self.statement.columns.categories
        if names and context is not None:
            contexts = as_rows(context, "context", names, categories)
        else:
            contexts = as_contexts(context, names, categories)
        if names and self._may_leave_data:  # inside the data's region, a mark has no solution
            refuse_marks(contexts, names, "Row {} of context".format, self.statement.columns.context_ranges)
        return contexts, self._no_cost if cost is None else as_weights(cost, "linear_cost", self.input_names)

    def _solve_one(
        self,
        sign: int,
        context: Values | None,
        cost: Values | None,
        solver: str,
        workers: Sharing = (None, None, None),
    ) -> Result:
        route, (contexts, costs) = self._route(sign), self._read(context, cost)
        if len(contexts) != 1 or len(costs) != 1:
            raise InputError(
                f"Got {len(contexts)} rows of context and {len(costs)} of linear_cost. Give one of each, or "
                f"use Problem.{'minimize' if sign > 0 else 'maximize'}_batch for many."
            )
        latest, key = self._latest, contexts.tobytes()
        if key != latest[0]:
            self._latest = latest = key, self.statement.tunings(contexts), self.statement.limits(contexts)
        try:
            method = self._idle[sign].pop()
        except IndexError:
            method = route.solver()
        if route.searches:
            method.begin(*workers)
        answers, margins = solve_cautiously(
            self.statement, method, contexts, costs, latest[1], latest[2], solver, self.time_limit
        )
        self._idle[sign].append(method)
        return route.result(contexts[0], costs[0], answers[0], None if margins is None else margins[0])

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
        route = self._route(sign) if statement is None else replace(self._route(sign), statement=statement)
        return route.solve_rows(contexts, costs, solver, self.time_limit, (threads, executor, progress))

    def _route(self, sign: int) -> Route:
        if sign not in self._routes:
            self._routes[sign] = Route.of(self.statement, sign, self._tolerance)
        return self._routes[sign]


def minimize(
    model: ConvexModel | Sequence[ConvexModel],
    bounds: Bounds | None = None,
    *,
    context: Values | None = None,
    linear_cost: Values | None = None,
    solver: str = "auto",
    threads: int | None = None,
    executor: Workers | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Minimise once. The arguments are those of `Problem` and `Problem.minimize`."""
    return Problem(model, bounds, **options).minimize(
        context, linear_cost, solver, threads=threads, executor=executor, progress=progress
    )


def maximize(
    model: ConvexModel | Sequence[ConvexModel],
    bounds: Bounds | None = None,
    *,
    context: Values | None = None,
    linear_cost: Values | None = None,
    solver: str = "auto",
    threads: int | None = None,
    executor: Workers | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Maximise once, less the costs. The arguments are those of `minimize`."""
    return Problem(model, bounds, **options).maximize(
        context, linear_cost, solver, threads=threads, executor=executor, progress=progress
    )
