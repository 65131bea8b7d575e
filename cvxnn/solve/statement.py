"""What a user asks of some models, in plain arrays: its convexity rules, and the program it becomes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError, NotConvexError
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.program import Program
from cvxnn.program.terms import Cost, Limits, QuadraticForm, Term
from cvxnn.solve.columns import Columns

MAX_INPUTS = 2048
MAX_MAGNITUDE = 1e100


@dataclass(frozen=True, eq=False)
class Statement:
    """Optimise `objective · outputs` of the first model, less or plus the costs of the inputs x, subject to
    `lower ≤ x ≤ upper`, `terms · columns ≤ sides` and, with `within_data`, each model's data region."""

    columns: Columns
    lower: Array
    upper: Array
    objective: Array
    quadratic: Array
    terms: Array
    sides: Array
    within_data: bool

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
    def rows(self) -> tuple[Array, Array, list[str | None]]:
        """All rows, the linear ones first: terms, sides, and a label where the terms would not do."""
        columns, terms, sides = self.columns, [self.terms], [self.sides]
        labels: list[str | None] = [None] * len(self.sides)
        for model, inputs, context in zip(columns.models, columns.inputs_of, columns.context_of, strict=True):
            if not self.within_data or model.region is None:
                continue
            normals, ends = model.region.halfspaces
            placed = np.zeros((len(ends), len(columns.names)))
            placed[:, np.concatenate((inputs, columns.outputs.stop + context))] = normals
            slopes = placed[:, : len(self.lower)]
            reach = (slopes * np.where(slopes > 0, self.upper, np.where(slopes < 0, self.lower, 0))).sum(
                axis=1
            )
            needed = (reach > ends) | placed[:, columns.outputs.stop :].any(axis=1)
            terms.append(placed[needed])
            sides.append(ends[needed])
            labels += ["the region of the training data"] * int(needed.sum())
        stacked = np.vstack(terms)
        order = np.argsort(stacked[:, columns.outputs].any(axis=1), kind="stable")
        return stacked[order], np.concatenate(sides)[order], [labels[row] for row in order]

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
        return sides + contexts.dot(shifts) if shifts.size > len(shifts) else sides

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
        self, sign: int, points: Array, contexts: Array, cost: Array
    ) -> tuple[Array, NDArray[np.bool_]]:
        """The objective at rows of inputs, and whether each meets the rows. `contexts` has a row for each."""
        table, (terms, sides, _) = self.columns.table(points, contexts), self.rows
        costs = points @ cost + ((points @ self.quadratic) * points).sum(axis=1)
        value = table[:, len(cost) : len(cost) + len(self.objective)] @ self.objective + sign * costs
        return value, np.asarray((table @ terms.T - sides <= 1e-8 * abs(table) @ abs(terms).T).all(axis=1))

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
