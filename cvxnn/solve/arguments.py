"""The ways in which users give bounds, costs and limits, turned into a `Statement`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_array, column_names, find_name, fold_name, list_names
from cvxnn._core.categories import Categories, as_columns
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import Bounds, Values
from cvxnn.advice.margins import CONFIDENCE
from cvxnn.model import ConvexModel
from cvxnn.model.columns import ProblemColumns
from cvxnn.solve.ranges import Names, Switchable, input_ranges
from cvxnn.solve.statement import CONVEX, MAX_INPUTS, MAX_MAGNITUDE, Statement

MAX_ROWS = 20_000


@dataclass(frozen=True)
class Limit:
    """A limit on an output, or on a weighted sum of outputs, inputs and context.

        Limit("emissions", at_most=40)
        Limit(model=strength, at_least=35)               # another model of the same inputs
        Limit({"water": 1, "cement": -0.5}, at_most=0)
        Limit({"q1": 1, "q2": 1}, at_least="demand")     # a side that each context gives

    Unless the method is "global", a convex output can only be limited from above, and a concave one from
    below.

    Attributes:
        of: A name, or weights by name. It may be left out for a model with one output.
        at_most, at_least: A number, or a column's name. A name that no model has joins the context.
        model: Whose outputs are meant, if not those of the problem's own models.
        confidence: How sure it must be that the problem's limits hold on the plant, from 0.5 to 0.9999. It
            sets this limit's margin. None limits the bare model, and so does an equality.
    """

    of: str | Mapping[str, float] | None = None
    _: KW_ONLY
    at_most: float | str | None = None
    at_least: float | str | None = None
    model: ConvexModel | None = None
    confidence: float | None = CONFIDENCE


def state(
    model: ConvexModel | Sequence[ConvexModel],
    bounds: Bounds | None,
    objective: str | Values | None,
    limits: Limit | Sequence[Limit],
    inequalities: tuple[Values, ArrayLike] | None,
    equalities: tuple[Values, ArrayLike] | None,
    quadratic_cost: Values | None,
    within_data: bool | None,
    *,
    switchable: Switchable = (),
    integers: Names = (),
    continuous: Names | bool = True,
    method: str = CONVEX,
) -> Statement:
    """Check the arguments of `Problem`. The defaults give a convex problem, or an error."""
    limits = list(limits) if isinstance(limits, Sequence) else [limits]
    if not all(isinstance(limit, Limit) for limit in limits):
        raise InputError("limits must be a list of cvxnn.Limit, such as [cvxnn.Limit('y2', at_most=1)].")
    sides = [end for limit in limits for end in (limit.at_most, limit.at_least) if is_name(end)]
    columns = problem_columns(model, [limit.model for limit in limits if limit.model is not None], sides)
    if within_data and not any(own.region for own in columns.models[: columns.count]):
        raise InputError("within_data needs a model that was fitted to data. Give bounds instead.")
    stay = any(other.region for other in columns.models) if within_data is None else bool(within_data)
    columns, ends, lower, upper, domains = input_ranges(
        columns, bounds, stay, switchable, integers, continuous
    )
    own_rows = [_limit_rows(columns, limit) for limit in limits]
    confidences = [_confidence(limit) for limit, own in zip(limits, own_rows, strict=True) for _ in own]
    rows = [row for own in own_rows for row in own]
    if inequalities is not None:
        rows += _linear_rows(columns, inequalities, "inequalities")
    if equalities is not None:
        both = _linear_rows(columns, equalities, "equalities")
        rows += [(sign * terms, sign * side) for terms, side in both for sign in (1, -1)]
    return Statement(
        columns,
        lower,
        upper,
        _objective(columns, objective),
        _quadratic(columns.input_names, quadratic_cost),
        np.array([terms for terms, _ in rows]).reshape(-1, len(columns.names)),
        np.array([side for _, side in rows], dtype=float),
        stay,
        np.pad(np.array(confidences, dtype=float), (0, len(rows) - len(confidences))),
        ends,
        domains,
        method,
    )


def problem_columns(
    model: ConvexModel | Sequence[ConvexModel], others: Sequence[ConvexModel], sides: Sequence[str]
) -> ProblemColumns:
    """The columns of a problem's own models and those of its limits, if their names fit together."""
    own: list[Any] = list(model) if isinstance(model, list | tuple) and model else [model]
    for given in (*own, *others):
        require_model(given)
    columns = ProblemColumns(
        (*own, *(other for other in dict.fromkeys(others) if other not in own)), len(own), sides=tuple(sides)
    )
    if (count := len(columns.input_names)) > MAX_INPUTS:
        raise InputError(f"The model has {count:,} inputs; the limit is {MAX_INPUTS:,}. Use fewer.")
    taken = dict.fromkeys(map(fold_name, columns.input_names), "an input of another") if len(own) > 1 else {}
    for name in columns.output_names if len(own) > 1 else ():
        if fold_name(name) in taken:
            raise InputError(
                f"{name!r} is an output of one model and {taken[fold_name(name)]}. Columns are matched by "
                "name, so fit each model with output names of its own, such as 'kw1' and 'kw2'."
            )
        taken[fold_name(name)] = "of another"
    return columns


def is_name(side: object) -> TypeGuard[str]:
    """Whether a limit's side is text that is not a number."""
    if not isinstance(side, str):
        return False
    try:
        float(side)
    except ValueError:
        return any(map(str.isalpha, side))
    return False


def require_model(model: object) -> None:
    """Refuse anything but a frozen model."""
    if not isinstance(model, ConvexModel):
        raise InputError(
            f"A ConvexModel is needed; got {type(model).__name__}. Get one from cvxnn.fit, cvxnn.load or "
            "ConvexModel.from_weights."
        )


def as_rows(data: Any, label: str, names: Sequence[str], categories: Categories | None = None) -> Array:
    """`as_columns` into a new array, with a short cut for the plain vector of a control loop."""
    plain = type(data) is np.ndarray and data.shape == (len(names),) and data.dtype == np.float64
    if plain and sum(map(abs, data.tolist())) <= MAX_MAGNITUDE:
        return data[None].copy()
    rows = np.array(as_columns(data, label, names, categories or {}), order="C")
    if abs(rows).max(initial=0) > MAX_MAGNITUDE:
        raise InputError(f"{label} must be numbers within ±{MAX_MAGNITUDE:g}. Rescale them.")
    return rows


def as_weights(data: Any, label: str, names: Sequence[str]) -> Array:
    """Rows with a weight for each name. One number serves all, and names that are left out get 0."""
    if isinstance(data, Mapping):
        given = {
            names[find_name(str(name), names, f"column for {label} called")]: data[name] for name in data
        }
        data = dict.fromkeys(names, 0.0) | given
    elif type(data) is not np.ndarray or not data.ndim:
        data = np.full(len(names), as_array(data, label)) if as_array(data, label).ndim == 0 else data
    return as_rows(data, label, names)


def _one_row(data: Any, label: str, names: Sequence[str]) -> Array:
    rows = as_weights(data, label, names)
    if len(rows) != 1:
        raise InputError(f"{label} needs one number for each of {list_names(names)}; got {len(rows)} rows.")
    return rows[0]


def _confidence(limit: Limit) -> float:
    if limit.confidence is None:
        return 0.0
    if not isinstance(limit.confidence, Real) or not 0.5 <= float(limit.confidence) <= 0.9999:
        raise InputError(
            f"A limit's confidence must be from 0.5 to 0.9999, such as 0.95, or None for the bare model; got "
            f"{limit.confidence!r}."
        )
    return (
        0.0
        if np.array_equal(np.asarray(limit.at_most), np.asarray(limit.at_least))
        else float(limit.confidence)
    )


def _objective(columns: ProblemColumns, objective: Any) -> Array:
    if objective is None and len(columns.output_names) > 1:
        raise InputError(
            f"The {'models have' if columns.count > 1 else 'model has'} several outputs: "
            f"{list_names(columns.output_names)}. Name one as the objective, or give a weight for each."
        )
    weights = {objective: 1} if isinstance(objective, str) else 1 if objective is None else objective
    return _one_row(weights, "objective", columns.output_names)


def _quadratic(names: Sequence[str], cost: Any) -> Array:
    rows = as_weights(0 if cost is None else cost, "quadratic_cost", names)
    if column_names(getattr(cost, "T", None)) and len(rows) > 1:  # a DataFrame's rows have names too
        rows = rows[[find_name(name, list(map(str, cost.index)), "row of quadratic_cost") for name in names]]
    if len(rows) not in (1, len(names)):
        raise InputError(
            f"quadratic_cost must be a number, one for each input, or a square matrix; got {rows.shape}."
        )
    return np.diag(rows[0]) if len(rows) == 1 else rows


def _limit_rows(columns: ProblemColumns, limit: Limit) -> list[tuple[Array, float]]:
    if limit.at_most is None and limit.at_least is None:
        raise InputError("A Limit needs at_most, at_least or both.")
    outputs = columns.output_names if limit.model is None else limit.model.output_names
    if limit.of is None and len(outputs) > 1:
        raise InputError(f"Say which output the Limit is on: {list_names(outputs)}.")
    of, inputs = outputs[0] if limit.of is None else limit.of, columns.outputs.start
    earlier = () if limit.model is None else columns.models[: columns.models.index(limit.model)]
    first = inputs + sum(other.n_outputs for other in earlier)
    places = [
        *range(inputs),
        *range(first, first + len(outputs)),
        *range(columns.outputs.stop, len(columns.names)),
    ]
    terms = np.zeros(len(columns.names))
    terms[places] = _one_row(
        {of: 1} if isinstance(of, str) else of, "a limit", [columns.names[i] for i in places]
    )
    rows = []
    for sign, end, label in ((1, limit.at_most, "at_most"), (-1, limit.at_least, "at_least")):
        if is_name(end):
            rows.append((sign * (terms - (np.arange(len(terms)) == find_name(end, columns.names))), 0.0))
        elif end is not None:
            rows.append((sign * terms, sign * _one_row(end, label, [label])[0]))
    return rows


def _linear_rows(columns: ProblemColumns, pair: Any, label: str) -> list[tuple[Array, float]]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"Give {label} as a pair (matrix, right-hand sides).")
    sides = np.atleast_1d(as_array(pair[1], f"The right-hand side of {label}"))
    if sides.size > MAX_ROWS:
        raise InputError(
            f"There are {sides.size:,} {label}; the limit is {MAX_ROWS:,}. Remove redundant ones."
        )
    given = pair[0].toarray() if hasattr(pair[0], "toarray") else pair[0]
    matrix = as_weights(given, f"The matrix of {label}", columns.input_names)
    if sides.shape != (len(matrix),):
        raise InputError(f"{label} has {len(matrix)} rows, but right-hand sides of shape {sides.shape}.")
    padded = np.pad(matrix, ((0, 0), (0, len(columns.names) - matrix.shape[1])))
    return list(zip(padded, sides, strict=True))
