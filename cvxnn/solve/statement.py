"""What a user asks of some models, in plain arrays: its convexity rules, and the program it becomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.advice.margins import PlantLimits
from cvxnn.model import ContextPath
from cvxnn.model.columns import ProblemColumns
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.program import Indices, Program
from cvxnn.program.terms import Cost, Limits, QuadraticForm, Term

MAX_INPUTS = 2048
MAX_MAGNITUDE = 1e100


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
    """Optimise `objective · outputs` of the first model, less or plus the costs of the inputs x, subject to
    `lower ≤ x ≤ upper`, `terms · columns ≤ sides` and, with `within_data`, each model's data region.

    Attributes:
        confidences: With which each limit is to hold on the plant; 0 for a limit on the bare model.
        bounds: The user's own lower and upper ends, NaN where open. The box is what the data leaves of them.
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

    def __post_init__(self) -> None:
        model, d = self.columns.models[0], self.columns.models[0].n_inputs
        arrays = self.lower, self.upper, self.objective, self.quadratic, self.terms, self.sides
        shapes = [(d,), (d,), (model.n_outputs,), (d, d), (self.sides.size, len(self.columns.names))]
        if [array.shape for array in arrays] != [*shapes, (self.sides.size,)]:
            raise InputError("The bounds, objective and limits do not fit the model.")
        ends = self.lower[self.lower != -np.inf], self.upper[self.upper != np.inf]
        if not all((abs(array) <= MAX_MAGNITUDE).all() for array in (*ends, *arrays[2:])):
            raise InputError(
                f"Bounds, costs and limits must be numbers within ±{MAX_MAGNITUDE:g}. Rescale them, or give "
                "an infinite bound."
            )
        for i in np.flatnonzero(self.lower > self.upper):
            raise InputError(
                f"The bounds of {model.input_names[i]!r} cross: the lower, {self.lower[i]:g}, is above the "
                f"upper, {self.upper[i]:g}. Give bounds as (lower, upper)."
            )
        bends = np.concatenate([model.bends for model in self.columns.models])
        for row, output in np.argwhere(self.terms[:, self.columns.outputs] * bends < 0):
            shape, side, other = (
                ("convex", "an upper", "concave") if bends[output] > 0 else ("concave", "a lower", "convex")
            )
            raise NotConvexError(
                f"The limit {self.columns.describe(self.terms[row], self.sides[row])} is not convex: "
                f"{self.columns.names[d + output]!r} is {shape}, and a {shape} output can only have {side} "
                f"limit. Drop this limit, or fit that output as {other}."
            )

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
        for model, inputs, context in zip(columns.models, columns.inputs_of, columns.context_of, strict=True):
            if not self.within_data or model.region is None:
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
        """All rows, the linear ones first: terms, sides, and a label where the terms would not do."""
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
        models = self.columns.models
        if len(models) == 1:
            return models[0].tuning(contexts[0])[None] if len(contexts) == 1 else models[0].tuning(contexts)
        parts = [
            model.tuning(contexts[:, own]) for model, own in zip(models, self.columns.context_of, strict=True)
        ]
        return np.hstack([np.broadcast_to(part, (len(contexts), part.shape[-1])) for part in parts])

    def evaluate(
        self, sign: int, points: Array, contexts: Array, cost: Array, margins: Array | None = None
    ) -> tuple[Array, Mask]:
        """The objective at rows of inputs, and whether each meets the rows. `contexts` has a row for each."""
        table, stop, limits = (
            self.columns.table(points, contexts),
            self.columns.outputs.stop,
            self.limits(contexts),
        )
        limits = limits if margins is None else self.tightened(limits, np.tile(margins, (len(limits), 1)))
        excess = table[:, :stop] @ self.rows[0][:, :stop].T - limits[:, 1:]
        costs = points @ cost + ((points @ self.quadratic) * points).sum(axis=1)
        value = table[:, len(cost) : len(cost) + len(self.objective)] @ self.objective + sign * costs
        return value, np.all(excess <= 1e-8 * abs(table) @ abs(self.rows[0]).T, axis=1)

    def program(self, sign: int) -> Program:
        """The program that minimises (`sign` 1) or maximises (−1) the objective."""
        columns, model = self.columns, self.columns.models[0]
        for output in np.flatnonzero(sign * self.objective * model.bends < 0):
            shape, other = ("convex", "concave") if model.bends[output] > 0 else ("concave", "convex")
            asked, allowed = ("maximise", "minimise") if shape == "convex" else ("minimise", "maximise")
            raise NotConvexError(
                f"Cannot {asked} {model.output_names[output]!r} exactly: it is {shape}, and a convex program "
                f"can only {allowed} a {shape} function. Either {allowed} it, or fit it again with "
                f"curvature {other!r}."
            )
        builder, weights = ProgramBuilder(), self.rows[0][:, : columns.outputs.stop]
        x = builder.add_variables("inputs", self.lower, self.upper)
        outputs = [
            builder.add_network(k, *pair)
            for k, pair in enumerate(zip(columns.models, columns.inputs_of, strict=True))
        ]
        nodes, objective = np.concatenate((x, *outputs)), np.zeros((1, columns.outputs.stop))
        objective[0, len(x) : len(x) + len(self.objective)] = sign * self.objective
        # Messages spell the rows out from `rows`, and only when they are needed.
        terms: list[Term] = [Cost(objective), Limits(weights, [""] * len(weights))]
        for term in terms + ([QuadraticForm(self.quadratic)] if self.quadratic.any() else []):
            term.emit(builder, nodes)
        return builder.build()
