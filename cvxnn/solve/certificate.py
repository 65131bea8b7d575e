"""A result's proof: what it holds, saving it, and checking it again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, as_array, as_count, probability
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn._core.result import Check, Result
from cvxnn.model import ConvexModel
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.domains import Domains
from cvxnn.program.checker.kernel import STATUSES
from cvxnn.program.checker.verdict import REJECTED, Checker, as_tolerance
from cvxnn.program.fractions import as_fractions
from cvxnn.program.program import Candidate, Instance, Program
from cvxnn.program.terms import split_quadratic
from cvxnn.program.tree import GAP, Tree
from cvxnn.solve.arguments import require_model
from cvxnn.solve.caution import LimitState, limit_table
from cvxnn.solve.spelling import spell_ranges
from cvxnn.solve.statement import AUTO, Statement

FORMAT_VERSION = 2
_STATEMENT = ("lower", "upper", "objective", "quadratic", "terms", "sides")


class Certificate(NamedTuple):
    """The problem that was solved (`sign` is −1 to maximise), and the multipliers that bound it.

    If it is unbounded, the objective improves for ever from the point `start` along `ray`. The proof is
    of the problem whose limits are tightened by `margins`. After a global search the proof is the `tree`,
    and `row_duals` are only shadow prices.
    """

    statement: Statement
    sign: int
    context: Array
    cost: Array
    node_duals: Array
    row_duals: Array
    start: Array | None = None
    ray: Array | None = None
    margins: Array | None = None
    tree: Tree | None = None

    @property
    def objective_name(self) -> str:
        """The output's name where it alone is the objective."""
        weights, columns = self.statement.objective.tolist(), self.statement.columns
        alone = sorted(weights) == [0] * (len(weights) - 1) + [1]
        if not alone or self.cost.any() or self.statement.quadratic.any():
            return "objective"
        links = [model.link for model in columns.models for _ in model.output_names]
        return columns.output_names[weights.index(1)] + " (log odds)" * (links[weights.index(1)] == "logit")

    def settings(self, point: Array) -> dict[str, float | int | str]:
        """A point by name, with whole numbers as such and each category's level."""
        columns, domains = self.statement.columns, self.statement.domains
        whole = () if domains is None else {columns.names[i] for i in np.flatnonzero(domains.integers)}
        named = columns.by_name(point[None], columns.input_names)
        return {name: int(cell[0]) if name in whole else cell.tolist()[0] for name, cell in named.items()}

    def off(self, point: Array) -> tuple[str, ...]:
        """The switchable inputs that are off at a point."""
        names, domains = self.statement.columns.names, self.statement.domains
        return () if domains is None else tuple(names[i] for i in np.flatnonzero(domains.off(point)))

    def outputs(self, point: Array) -> dict[str, float]:
        """Every model's outputs at a point, in this context; probabilities where they are log odds."""
        columns = self.statement.columns
        values = columns.table(point[None], self.context[None])[0, columns.outputs]
        odds = [model.link == "logit" for model in columns.models for _ in model.output_names]
        values = np.where(odds, probability(values), values)
        return dict(zip(columns.names[columns.outputs], values.tolist(), strict=True))

    def limit_states(self, point: Array) -> tuple[LimitState, ...]:
        """Each of the user's limits at a point, with its margin and shadow price."""
        margins = None if self.margins is None else self.margins[None]
        table = limit_table(self.statement, point[None], self.context[None], margins, self.row_duals[None])
        return table.summaries(self.statement)

    def spell_limit(self, index: int) -> str:
        """One of the user's limits, with its margin."""
        margin = 0.0 if self.margins is None else self.margins[index]
        return self.statement.limit_names[index] + (f" with a margin of {margin:.4g}" if margin else "")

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
        context = columns.by_name(self.context[None], columns.context_names)
        return [
            f"{'Minimise' if self.sign > 0 else 'Maximise'} {columns.spell(terms)}{quadratic} with",
            *(
                f"{name} = {cell[0]:{'' if cell.dtype == object else '.8g'}}"
                for name, cell in context.items()
            ),
            *spell_ranges(statement).values(),
            *map(self.spell_limit, range(len(statement.sides))),
            *["inside the region of the training data"] * statement.within_data,
        ]

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """Hold a result's claims against its problem, with no solver."""
        statement, sign, point = self.statement, self.sign, result.point if self.ray is None else self.start
        program = statement.program(sign)
        instance = self.instance(program, exact)
        if not statement.needs_tree(sign):
            candidate = Candidate(point, self.node_duals, self.row_duals, self.ray)
            verdict = Checker(program, as_tolerance(tolerance)).check(instance, candidate, exact)
        elif (
            self.tree is None
            or (point is not None and np.shape(point) != statement.lower.shape)
            or (point is not None and statement.domains and not statement.domains.contains(point).all())
        ):
            verdict = REJECTED
        else:
            from cvxnn.program.checker.tree import check_tree

            point = statement.switching.lift(point) if statement.switching and point is not None else point
            gap = as_tolerance(GAP if tolerance is None else tolerance)
            verdict = check_tree(program, instance, point, self.tree, gap, exact)
        status, value, bound, allowed = verdict
        return Check.of(result, STATUSES[status], sign * value, sign * bound, allowed, exact=exact, sign=sign)

    def instance(self, program: Program, exact: bool = False) -> Instance:
        """The numbers that the context and cost put into the program; with `exact`, as fractions."""
        statement, targets = self.statement, np.zeros(len(program.curvatures))
        if exact:
            tunings, limits = statement.exact_numbers(self.context)
        else:
            tunings, limits = statement.tunings(self.context[None]), statement.limits(self.context[None])
        if self.margins is not None:
            limits = statement.tightened(
                limits, (as_fractions(self.margins) if exact else self.margins)[None]
            )
        return Instance(statement.padded(self.cost[None])[0], tunings[0], limits[0], targets)

    def save_result(self, result: Result, path: FilePath) -> None:
        """Write a result with its problem and this certificate, but not its models."""
        statement = self.statement
        header = {
            "models": [model.fingerprint for model in statement.columns.models],
            "sense": "minimize" if self.sign > 0 else "maximize",
            "within_data": statement.within_data,
            "own_models": statement.columns.count,
            "switches": statement.columns.switches,
            "named_sides": statement.columns.sides,
            "method": statement.method,
        }
        arrays = {name: getattr(statement, name) for name in _STATEMENT}
        arrays["confidences"] = statement.user_limits.confidences
        arrays |= {name: array for name, array in self._asdict().items() if isinstance(array, np.ndarray)}
        if statement.domains is not None:
            arrays |= {f"domains/{name}": 1.0 * array for name, array in vars(statement.domains).items()}
        if self.tree is not None:
            arrays |= self.tree.to_arrays()
        write_archive(path, "result", FORMAT_VERSION, header | result.claims(), arrays)


def load_result(path: FilePath, *models: ConvexModel) -> Result:
    """Read a saved result, given the models that it was solved with. Only `check` vouches for it."""
    for given in models:
        require_model(given)
    known = {given.fingerprint: given for given in models}
    with read_archive(path, "result", FORMAT_VERSION) as (header, arrays):
        missing = [key for key in header["models"] if key not in known]
        if not missing:
            return _restore(header, arrays, [known[key] for key in header["models"]])
    raise InputError(
        f"{path} was solved with a model that was not given (fingerprint {str(missing[0])[:12]}). Give the "
        "very model that it was solved with, and those of its limits."
    )


def _restore(header: dict[str, Any], arrays: dict[str, Array], models: Sequence[ConvexModel]) -> Result:
    arrays = {name: np.array(array, float, order="C") for name, array in arrays.items()}
    count = as_count(header.get("own_models", 1), "own_models", 1, len(models))
    columns = ProblemColumns(
        tuple(models),
        count,
        tuple(header.get("switches", ())),
        tuple(map(str, header.get("named_sides", ()))),
    )
    statement = Statement(
        columns,
        **{name: arrays[name] for name in _STATEMENT},
        within_data=bool(header["within_data"]),
        confidences=arrays.get("confidences"),
        domains=_read_domains(arrays, columns),
        method=header.get("method", AUTO),
    )
    sign = {"minimize": 1, "maximize": -1}[header["sense"]]
    proof = {name: as_array(arrays[name], name) for name in Certificate._fields[2:-1] if name in arrays}
    certificate = Certificate(statement, sign, **proof, tree=Tree.from_arrays(arrays))
    claims = Result.read_claims(header, sign)
    shapes = (
        certificate.context.shape,
        certificate.cost.shape,
        (certificate.cost if claims["point"] is None else claims["point"]).shape,
    )
    if shapes != ((len(columns.context_names),), statement.lower.shape, statement.lower.shape):
        raise InputError("The point, context or cost does not fit the model.")
    for given in (certificate.margins, statement.confidences):
        if given is not None and (given.shape != statement.sides.shape or not (given >= 0).all()):
            raise InputError("The margins or confidences do not fit the limits.")
    return Result(**claims, names=columns.input_names, certificate=certificate)


def _read_domains(arrays: dict[str, Array], columns: ProblemColumns) -> Domains | None:
    d, domains, fits, switchable = len(columns.input_names), None, True, []
    if "domains/running" in arrays:
        domains = Domains(
            arrays["domains/integers"] != 0, arrays["domains/switchable"] != 0, arrays["domains/running"]
        )
        fits = [own.shape for own in vars(domains).values()] == [(d,), (d,), (2, d)]
        fits = fits and np.array_equal(domains.box, (arrays["lower"], arrays["upper"]))
        switchable = np.flatnonzero(domains.switchable).tolist()
    for switch, inputs in zip(columns.switches, columns.inputs_of, strict=True):
        fits = fits and (
            switch is None or (type(switch) is int and switch in switchable and switch in inputs)
        )
    if not fits:
        raise InputError("The whole numbers and switches do not fit the models and bounds.")
    return domains
