"""What a user asks of some models, in plain arrays: its convexity rules, and the program it becomes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask, as_choice, list_names
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.advice.margins import PlantLimits
from cvxnn.model import ContextPath
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.domains import Domains
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.fractions import as_fractions, exact_path, exact_tuning
from cvxnn.program.program import Indices, Program
from cvxnn.program.terms import Cost, Limits, QuadraticForm
from cvxnn.solve.switching import Switching

MAX_INPUTS = 2048
MAX_MAGNITUDE = 1e100
METHODS = AUTO, CONVEX, GLOBAL = "auto", "convex", "global"


class Rule(NamedTuple):
    """A region's rule, where its context is in the problem's, and how it moves the side of each row."""

    path: ContextPath
    context: Indices
    normals: Array


class _Layout(NamedTuple):
    terms: Array
    sides: Array
    labels: list[str | None]
    order: Indices
    rules: list[Rule]


@dataclass(frozen=True, eq=False)
class Statement:
    """Optimise `objective · outputs` of its own models, less or plus the costs of the inputs x, subject to
    `lower ≤ x ≤ upper`, `terms · columns ≤ sides` and, with `within_data`, each model's data region.

    Attributes:
        confidences: With which each limit is to hold on the plant; 0 for a limit on the bare model.
        bounds: The user's own lower and upper ends, NaN where open. The box is what the data leaves of them.
        domains: The whole numbers and the switchable inputs, if there are any.
        method: What becomes of an output that bends the wrong way: only "global" takes it. "convex" also
            refuses free networks and discrete inputs.
    """

    columns: ProblemColumns
    lower: Array
    upper: Array
    objective: Array
    quadratic: Array
    terms: Array
    sides: Array
    within_data: bool
    confidences: Array | None = None
    bounds: Array | None = None
    domains: Domains | None = None
    method: str = AUTO

    def __post_init__(self) -> None:
        columns, d = self.columns, len(self.columns.input_names)
        arrays = self.lower, self.upper, self.objective, self.quadratic, self.terms, self.sides
        shapes = [(d,), (d,), (len(columns.output_names),), (d, d), (self.sides.size, len(columns.names))]
        if [array.shape for array in arrays] != [*shapes, (self.sides.size,)]:
            raise InputError("The bounds, objective and limits do not fit the model.")
        as_choice(self.method, "method", METHODS)
        ends = self.lower[self.lower != -np.inf], self.upper[self.upper != np.inf]
        if not all((abs(array) <= MAX_MAGNITUDE).all() for array in (*ends, *arrays[2:])):
            raise InputError(
                f"Bounds, costs and limits must be numbers within ±{MAX_MAGNITUDE:g}. Rescale them, or give "
                "an infinite bound."
            )
        for i in np.flatnonzero(self.lower > self.upper):
            raise InputError(
                f"The bounds of {columns.input_names[i]!r} cross: the lower, {self.lower[i]:g}, is above the "
                f"upper, {self.upper[i]:g}. Give bounds as (lower, upper)."
            )
        for row, output in self._wrong_limits if self.method != GLOBAL else ():
            shape, other = _shapes(columns.bends[output])
            raise NotConvexError(
                f"The limit {columns.describe(self.terms[row], self.sides[row])} is not convex: "
                f"{columns.names[d + output]!r} is {shape}, and a {shape} output can only have "
                f"{'an upper' if shape == 'convex' else 'a lower'} limit. Drop this limit, or fit that "
                "output "
                f"as {other}.{self._try_global}"
            )

    @cached_property
    def _wrong_limits(self) -> list[list[int]]:
        """Each limit and output where that bends the wrong way."""
        if not len(self.sides):
            return []
        return np.argwhere(self.terms[:, self.columns.outputs] * self.columns.bends < 0).tolist()

    @cached_property
    def _bends(self) -> list[float]:
        return self.columns.bends.tolist()

    def _wrong_outputs(self, sign: int) -> list[int]:
        return [k for k, weight in enumerate(self.objective.tolist()) if sign * weight * self._bends[k] < 0]

    @property
    def _try_global(self) -> str:
        return ' Or search for the global optimum, with method="global" (--method global).' * (
            self.method == AUTO
        )

    @cached_property
    def switching(self) -> Switching | None:
        """The variables and rows of the discrete choices, if any are left open."""
        return None if self.domains is None else Switching.of(self.columns, self.domains, self.within_data)

    def is_convex(self, sign: int) -> bool:
        """Whether the networks, as they are weighed and limited, keep to the sign rules."""
        free = any(map(math.isnan, self._bends))
        return not (free or self._wrong_limits or self._wrong_outputs(sign))

    def needs_tree(self, sign: int) -> bool:
        """Whether it takes branch and bound to minimise (`sign` 1) or maximise (−1)."""
        return self.switching is not None or not self.is_convex(sign)

    def allows(self, sign: int) -> bool:
        """Whether the objective may be minimised (`sign` 1) or maximised (−1)."""
        return self.method == GLOBAL or not self._wrong_outputs(sign)

    @cached_property
    def user_limits(self) -> PlantLimits:
        confidences = np.zeros(len(self.sides)) if self.confidences is None else self.confidences
        return PlantLimits(self.columns, self.terms, self.sides, confidences)

    @cached_property
    def cautious(self) -> PlantLimits | None:
        """The user's limits, if some need a margin."""
        asked = self.confidences is not None and self.confidences.any()
        return self.user_limits if asked and self.user_limits.uncertain.any() else None

    @cached_property
    def limit_names(self) -> list[str]:
        return list(map(self.columns.describe, self.terms, self.sides))

    @cached_property
    def senses(self) -> Array:
        """For each of the user's limits: 1 if it is spelt with <=, and −1 with >=."""
        return np.where(
            self.terms[np.arange(len(self.terms)), np.argmax(self.terms != 0, axis=1)] < 0, -1.0, 1.0
        )

    @property
    def given_bounds(self) -> Array:
        return np.array((self.lower, self.upper)) if self.bounds is None else self.bounds

    @cached_property
    def _layout(self) -> _Layout:
        columns, terms, sides = self.columns, [self.terms], [self.sides]
        labels: list[str | None] = [None] * len(self.sides)
        rules = []
        parts = zip(columns.models, columns.inputs_of, columns.context_of, columns.switches, strict=True)
        for model, inputs, context, switch in parts:
            if not self.within_data or model.region is None or switch is not None:
                continue
            (normals, ends), moves = model.region.halfspaces, model.region.rule_normals
            placed = np.zeros((len(ends), len(columns.names)))
            placed[:, np.concatenate((inputs, columns.outputs.stop + context))] = normals
            slopes = placed[:, : len(self.lower)]
            reach = (slopes * np.where(slopes > 0, self.upper, np.where(slopes < 0, self.lower, 0))).sum(
                axis=1
            )
            needed = (reach > ends) | placed[:, columns.outputs.stop :].any(axis=1) | moves.any(axis=1)
            if model.region.rule is not None:
                rules.append((len(labels), Rule(model.region.rule, context, moves[needed])))
            terms.append(placed[needed])
            sides.append(ends[needed])
            labels += ["the region of the training data"] * int(needed.sum())
        stacked = np.vstack(terms)
        order = np.argsort(stacked[:, columns.outputs].any(axis=1), kind="stable")
        padded = [
            rule._replace(
                normals=np.pad(rule.normals, ((first, len(labels) - first - len(rule.normals)), (0, 0)))[
                    order
                ]
            )
            for first, rule in rules
        ]
        return _Layout(
            stacked[order], np.concatenate(sides)[order], [labels[row] for row in order], order, padded
        )

    @property
    def rows(self) -> tuple[Array, Array, list[str | None]]:
        """All rows but those of `switching`, the linear ones first: terms, sides, and a label where the terms
        would not do."""
        return self._layout[:3]

    @property
    def rules(self) -> list[Rule]:
        """The regions' rules, which move the sides of `rows` with the context."""
        return self._layout.rules

    @cached_property
    def user_rows(self) -> Indices:
        """Where the user's limits are among the program's rows, the first of which is the objective."""
        return 1 + np.argsort(self._layout.order)[: len(self.sides)]

    @cached_property
    def _limit_map(self) -> tuple[Array, Array]:
        terms, sides, _ = self.rows
        shifts = np.vstack(
            (np.zeros(len(self.columns.context_names)), -terms[:, self.columns.outputs.stop :])
        )
        return np.concatenate(([0.0], sides))[None], np.ascontiguousarray(shifts.T)

    def limits(self, contexts: Array) -> Array:
        """The program's limits for rows of context; one shared row where there is nothing to shift."""
        limits = self._row_limits(contexts)
        return limits if self.switching is None else self.switching.extend_limits(limits, contexts)

    def _row_limits(self, contexts: Array) -> Array:
        sides, shifts = self._limit_map
        limits = sides + contexts.dot(shifts) if shifts.size > len(shifts) else sides
        for path, own, normals in self._layout.rules:
            limits[:, 1:] += path(contexts[:, own]).dot(normals.T)
        return limits

    def tightened(self, limits: Array, margins: Array) -> Array:
        """Rows of the program's limits, less a row of margins for each. One row of limits serves all."""
        limits = limits.repeat(len(margins) // len(limits), axis=0)
        limits[:, self.user_rows] -= margins
        return limits

    def tunings(self, contexts: Array) -> Array:
        """The program's tunings for rows of context."""
        if self.switching is not None:
            return self.switching.tunings(contexts)
        models = self.columns.models
        if len(models) == 1 and not self.columns.sides:
            return models[0].tuning(contexts[0])[None] if len(contexts) == 1 else models[0].tuning(contexts)
        parts = [
            model.tuning(contexts[:, own]) for model, own in zip(models, self.columns.context_of, strict=True)
        ]
        return np.hstack([np.broadcast_to(part, (len(contexts), part.shape[-1])) for part in parts])

    def exact_numbers(self, context: Array) -> tuple[Array, Array]:
        """One row each of `tunings` and `limits`, in fractions."""
        exact, columns, (terms, sides, _) = as_fractions(context), self.columns, self.rows
        sides = as_fractions(sides) - as_fractions(terms[:, columns.outputs.stop :]).dot(exact)
        for path, own, normals in self.rules:
            sides += as_fractions(normals).dot(exact_path(path)(exact[own]))
        limits, switching = np.concatenate(([0], sides))[None], self.switching
        if switching is not None:
            limits = as_fractions(switching.extend_limits(limits, context[None]))
            return switching.tunings(exact[None], exact=True), limits
        parts = zip(columns.models, columns.context_of, strict=True)
        return np.concatenate([exact_tuning(model, exact[own]) for model, own in parts])[None], limits

    def padded(self, costs: Array) -> Array:
        """Prices on the inputs as prices on all of the program's variables."""
        return costs if self.switching is None else self.switching.padded(costs)

    def evaluate(
        self, sign: int, points: Array, contexts: Array, cost: Array, margins: Array | None = None
    ) -> tuple[Array, Mask]:
        """The objective at rows of inputs, and whether each meets the rows. `contexts` has a row for each."""
        table, stop, limits = (
            self.columns.table(points, contexts),
            self.columns.outputs.stop,
            self._row_limits(contexts),
        )
        limits = limits if margins is None else self.tightened(limits, np.tile(margins, (len(limits), 1)))
        excess = table[:, :stop] @ self.rows[0][:, :stop].T - limits[:, 1:]
        costs = points @ cost + ((points @ self.quadratic) * points).sum(axis=1)
        value = table[:, len(cost) : len(cost) + len(self.objective)] @ self.objective + sign * costs
        allowed = np.all(excess <= 1e-8 * abs(table) @ abs(self.rows[0]).T, axis=1)
        return value, allowed if self.switching is None else allowed & self.switching.allows(points, contexts)

    def program(self, sign: int) -> Program:
        """The program that minimises (`sign` 1) or maximises (−1) the objective."""
        self._require_solvable(sign)
        columns, builder = self.columns, ProgramBuilder()
        x = np.arange(len(self.lower))
        if self.switching is None:
            builder.add_variables("inputs", self.lower, self.upper)
            pairs = zip(columns.models, columns.inputs_of, strict=True)
            outputs = [builder.add_network(k, *pair) for k, pair in enumerate(pairs)]
        else:
            outputs = self.switching.add_networks(builder)
        nodes, objective = np.concatenate((x, *outputs)), np.zeros((1, columns.outputs.stop))
        objective[0, len(x) : len(x) + len(self.objective)] = sign * self.objective
        # Messages spell the rows out from `rows`, and only when they are needed.
        weights = self.rows[0][:, : columns.outputs.stop]
        for term in (Cost(objective), Limits(weights, [""] * len(weights))):
            term.emit(builder, nodes)
        if self.quadratic.any():
            quadratic = self.padded(self.padded(self.quadratic).T).T
            QuadraticForm(quadratic).emit(builder, np.arange(len(quadratic)))
        if self.switching is not None:
            self.switching.add_rows(builder)
        return builder.build()

    def _require_solvable(self, sign: int) -> None:
        columns = self.columns
        for output in self._wrong_outputs(sign) if self.method != GLOBAL else ():
            shape, other = _shapes(columns.bends[output])
            asked, allowed = ("maximise", "minimise") if shape == "convex" else ("minimise", "maximise")
            raise NotConvexError(
                f"Cannot {asked} {columns.output_names[output]!r} exactly: it is {shape}, and a convex "
                "program "
                f"can only {allowed} a {shape} function. Either {allowed} it, or fit it again with "
                f"curvature {other!r}.{self._try_global}"
            )
        if not self.needs_tree(sign):
            return
        cause = "it has discrete choices" if self.switching else "it is not convex"
        if self.method == CONVEX:
            raise NotConvexError(
                f"The convex solvers cannot take this problem: {cause}. Give it to cvxnn.Problem with the "
                "default method, or use convex models of continuous inputs."
            )
        if endless := [columns.names[i] for i in np.flatnonzero(np.isinf(self.upper - self.lower))]:
            raise InputError(
                f"This problem needs a global search, since {cause}, and that needs finite bounds. Give them "
                f"for {list_names(endless)}."
            )


def _shapes(bend: float) -> tuple[str, str]:
    return ("convex", "concave") if bend > 0 else ("concave", "convex")
