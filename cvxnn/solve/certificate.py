"""A result's proof: what it holds, saving it, and checking it again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, as_array, probability
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn._core.result import Result, Status
from cvxnn.model import ContextPath, ConvexModel
from cvxnn.program.checker import STATUSES, Verdict, as_fractions, check_candidate
from cvxnn.program.program import Candidate, Instance
from cvxnn.solve.arguments import require_model
from cvxnn.solve.columns import Columns
from cvxnn.solve.statement import Statement, split_quadratic

FORMAT_VERSION = 1
TOLERANCE = 1e-8
_STATEMENT = ("lower", "upper", "objective", "quadratic", "terms", "sides")
_CERTIFICATE = ("context", "cost", "node_duals", "row_duals")


class Certificate(NamedTuple):
    """The problem that was solved (`sign` is −1 to maximise), and the multipliers that bound it."""

    statement: Statement
    sign: int
    context: Array
    cost: Array
    node_duals: Array
    row_duals: Array

    @property
    def objective_name(self) -> str:
        """The output's name where it alone is the objective."""
        weights, model = self.statement.objective.tolist(), self.statement.columns.models[0]
        alone = sorted(weights) == [0] * (len(weights) - 1) + [1]
        if not alone or self.cost.any() or self.statement.quadratic.any():
            return "objective"
        return model.output_names[weights.index(1)] + " (log odds)" * (model.link == "logit")

    def outputs(self, point: Array) -> dict[str, float]:
        """Every model's outputs at a point, in this context; probabilities where they are log odds."""
        columns = self.statement.columns
        values = columns.table(point[None], self.context[None])[0, columns.outputs]
        odds = [model.link == "logit" for model in columns.models for _ in model.output_names]
        values = np.where(odds, probability(values), values)
        return dict(zip(columns.names[columns.outputs], values.tolist(), strict=True))

    def describe(self) -> list[str]:
        """The problem in words: the objective, then a line for each condition."""
        statement, columns = self.statement, self.statement.columns
        terms = np.zeros(len(columns.names))
        terms[: len(self.cost) + len(statement.objective)] = *(self.sign * self.cost), *statement.objective
        squares = zip(*split_quadratic(statement.quadratic), strict=True)
        quadratic = "".join(
            f" {'+' if self.sign > 0 else '-'} {curvature:.8g}*({columns.spell(direction)})^2"
            for direction, curvature in squares
        )
        ranges = zip(statement.lower, columns.names, statement.upper, strict=False)
        return [
            f"{'Minimise' if self.sign > 0 else 'Maximise'} {columns.spell(terms)}{quadratic} with",
            *(
                f"{name} = {value:.8g}"
                for name, value in zip(columns.context_names, self.context, strict=True)
            ),
            *(f"{low:.8g} <= {name} <= {high:.8g}" for low, name, high in ranges),
            *map(columns.describe, statement.terms, statement.sides),
            *["inside the region of the training data"] * statement.within_data,
        ]

    def verdict(self, point: Array | None, tolerance: float, exact: bool = False) -> Verdict:
        """What the checker makes of a point. `check` takes any certificate that has this method."""
        candidate = Candidate(point, self.node_duals, self.row_duals)
        return check_candidate(
            self.statement.program(self.sign), self.instance(exact), candidate, tolerance, exact
        )

    def instance(self, exact: bool = False) -> Instance:
        """The numbers that the context and cost put into the program; with `exact`, as fractions."""
        statement, columns = self.statement, self.statement.columns
        if not exact:
            return Instance(
                self.cost, statement.tunings(self.context[None])[0], statement.limits(self.context[None])[0]
            )
        context = as_fractions(self.context)
        tunings = [
            exact_tuning(model, context[own])
            for model, own in zip(columns.models, columns.context_of, strict=True)
        ]
        terms, sides, _ = statement.rows
        limits = as_fractions(sides) - as_fractions(terms[:, columns.outputs.stop :]).dot(context)
        return Instance(self.cost, np.concatenate(tunings), np.concatenate(([0], limits)))


def exact_tuning(model: ConvexModel, context: Array) -> Array:
    """`model.tuning` in fractions."""
    tuning, path = as_fractions(model.base_tuning), model.context_path
    if path is None:
        return tuning
    layers = (tuple(map(as_fractions, arrays)) for arrays in (path.weights, path.biases))
    path = ContextPath(as_fractions(path.center), as_fractions(path.spread), *layers)
    return as_fractions(np.maximum(path(context) + tuning, model.tuning_floor))


@dataclass(frozen=True)
class Check:
    """What `check` found. It is true when the result's claims hold.

    Attributes:
        status: What the certificate shows, whatever the result claims.
        value: The objective at the result's point, computed afresh.
        bound: The bound that the certificate gives.
        allowed_gap: The tolerance, in the objective's units.
    """

    valid: bool
    status: Status
    value: float
    bound: float
    allowed_gap: float
    exact: bool
    message: str

    def __bool__(self) -> bool:
        return self.valid


def as_tolerance(tolerance: Any) -> float:
    """A relative tolerance that float64 can meet and that still means something."""
    if not isinstance(tolerance, Real) or not 1e-12 <= float(tolerance) <= 1e-3:
        raise InputError(f"tolerance must be a number from 1e-12 to 1e-3; got {tolerance!r}.")
    return float(tolerance)


def _certificate_of(result: Result) -> Certificate:
    if not isinstance(getattr(result, "certificate", None), Certificate):
        raise InputError("This is not a result of minimize or maximize. Read a saved one with load_result.")
    return result.certificate


def check(result: Result, *, exact: bool = False, tolerance: float = TOLERANCE) -> Check:
    """Check a result's status, value and bound against its model, with no solver.

    With `exact`, every sum and product is done in rational arithmetic, the context path included.
    """
    certificate: Any = getattr(result, "certificate", None)
    if not hasattr(certificate, "verdict"):
        raise InputError(
            "This is not a result of minimize, maximize or MPC.step. Read a saved one with load_result."
        )
    verdict, sign = (
        certificate.verdict(result.point, as_tolerance(tolerance), exact),
        getattr(certificate, "sign", 1),
    )
    status, value, bound = STATUSES[verdict.status], sign * verdict.value, sign * verdict.bound
    allowed = verdict.allowed_gap

    fault = ""
    if result.point is None:
        if not result.status == status == Status.INFEASIBLE:
            fault = "The result has no point, and no proof that there is none."
    elif status == Status.FAILED:
        fault = "The point breaks a bound or a limit, or the certificate does not fit the problem."
    elif not abs(result.value - value) <= allowed:
        fault = (
            f"The result gives the value {result.value:.10g}, but at its point the model gives {value:.10g}."
        )
    elif not sign * result.bound <= verdict.bound + allowed:
        fault = (
            f"The result gives the bound {result.bound:.10g}, but its certificate shows only {bound:.10g}."
        )
    elif result.status not in (status, Status.FEASIBLE, Status.LIMIT):
        fault = (
            f"The result says {result.status}, but the certificate shows {status}, with a gap of "
            f"{abs(value - bound):.3g} where {allowed:.3g} is allowed."
        )
    shown = {
        Status.OPTIMAL: f"The point is feasible, and none is better by more than {abs(value - bound):.3g}.",
        Status.FEASIBLE: f"The point is feasible, but may miss the best by {abs(value - bound):.3g}.",
        Status.INFEASIBLE: "No point meets all the bounds and limits.",
    }
    return Check(not fault, status, value, bound, allowed, exact, fault or shown[status])


def save_result(result: Result, path: FilePath) -> None:
    """Write a result with its problem and certificate, but not its models, for `cvxnn check`."""
    certificate = _certificate_of(result)
    statement = certificate.statement
    header = {
        "models": [model.fingerprint for model in statement.columns.models],
        "sense": "minimize" if certificate.sign > 0 else "maximize",
        "within_data": statement.within_data,
        "status": str(result.status),
        "x": None if result.point is None else result.point.tolist(),
        "value": result.value if math.isfinite(result.value) else None,
        "bound": result.bound if math.isfinite(result.bound) else None,
        "solver": result.solver,
        "message": result.message,
        "notes": result.notes,
        "iterations": result.iterations,
    }
    arrays = {name: getattr(statement, name) for name in _STATEMENT}
    arrays |= {name: getattr(certificate, name) for name in _CERTIFICATE}
    write_archive(path, "result", FORMAT_VERSION, header, arrays)


def load_result(path: FilePath, model: ConvexModel, *limit_models: ConvexModel) -> Result:
    """Read a saved result, given the models that it was solved with. Only `check` vouches for it."""
    for given in (model, *limit_models):
        require_model(given)
    known = {given.fingerprint: given for given in (model, *limit_models)}
    with read_archive(path, "result", FORMAT_VERSION) as (header, arrays):
        missing = [key for key in header["models"] if key not in known]
        if not missing:
            return _restore(header, arrays, [known[key] for key in header["models"]])
    raise InputError(
        f"{path} was solved with a model that was not given (fingerprint {str(missing[0])[:12]}). Give the "
        "very model that it was solved with, and those of its limits."
    )


def _restore(header: dict[str, Any], arrays: dict[str, Array], models: Sequence[ConvexModel]) -> Result:
    arrays = {name: np.array(as_array(array, name), order="C") for name, array in arrays.items()}
    columns = Columns(tuple(models))
    statement = Statement(
        columns, **{name: arrays[name] for name in _STATEMENT}, within_data=bool(header["within_data"])
    )
    sign = {"minimize": 1, "maximize": -1}[header["sense"]]
    certificate = Certificate(statement, sign, *(arrays[name] for name in _CERTIFICATE))
    point = None if header["x"] is None else as_array(header["x"], "x")
    shapes = (
        certificate.context.shape,
        certificate.cost.shape,
        (certificate.cost if point is None else point).shape,
    )
    if shapes != ((len(columns.context_names),), statement.lower.shape, statement.lower.shape):
        raise InputError("The point, context or cost does not fit the model.")
    status = Status(header["status"])
    no_bound = sign * (math.inf if status == Status.INFEASIBLE else -math.inf)
    return Result(
        status,
        point,
        math.nan if header["value"] is None else float(header["value"]),
        no_bound if header["bound"] is None else float(header["bound"]),
        str(header["solver"]),
        models[0].input_names,
        str(header["message"]),
        tuple(map(str, header["notes"])),
        certificate,
        int(header["iterations"]),
    )
