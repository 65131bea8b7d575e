"""What a user asks of some models, in plain arrays: its convexity rules, and the program it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxnn.arrays import Array, find_name, fold_name
from cvxnn.errors import InputError, NotConvexError
from cvxnn.model import ConvexModel
from cvxnn.solve.builder import ProgramBuilder
from cvxnn.solve.program import Indices, Program

MAX_INPUTS = 2048
MAX_MAGNITUDE = 1e100


@dataclass(frozen=True, eq=False)
class Columns:
    """The quantities that a limit can name: `[inputs, every model's outputs, context]`.

    The first model gives the inputs. The others take theirs from it by name, and may add to the context.
    """

    models: tuple[ConvexModel, ...]

    @cached_property
    def context_names(self) -> tuple[str, ...]:
        names: dict[str, str] = {}
        inputs = {fold_name(name) for name in self.models[0].input_names}
        for name in (name for model in self.models[1:] for name in model.context_names):
            if fold_name(name) in inputs:
                raise NotConvexError(
                    f"{name!r} is an input of this problem but context of a limit's model, which is not "
                    "convex in its context. Fit that model again with this column as an input."
                )
            names.setdefault(fold_name(name), name)
        for name in self.models[0].context_names:
            names.pop(fold_name(name), None)
        return (*self.models[0].context_names, *names.values())

    @cached_property
    def names(self) -> tuple[str, ...]:
        outputs = [name for model in self.models for name in model.output_names]
        return (*self.models[0].input_names, *outputs, *self.context_names)

    @cached_property
    def outputs(self) -> slice:
        return slice(self.models[0].n_inputs, len(self.names) - len(self.context_names))

    @cached_property
    def inputs_of(self) -> list[Indices]:
        """For each model, where its inputs are among the problem's."""
        return [_places(model.input_names, self.models[0].input_names, "input") for model in self.models]

    @cached_property
    def context_of(self) -> list[Indices]:
        """For each model, where its context is in the problem's."""
        return [_places(model.context_names, self.context_names, "context") for model in self.models]

    def describe(self, terms: Array, side: float) -> str:
        """A row `terms · columns ≤ side` as the user would write it."""
        used = np.flatnonzero(terms)
        sign = -1 if len(used) and terms[used[0]] < 0 else 1
        parts = [
            f"{'+' if sign * terms[i] > 0 else '-'} {'' if abs(terms[i]) == 1 else f'{abs(terms[i]):.8g}*'}"
            + self.names[i]
            for i in used
        ]
        return f"{' '.join(parts).removeprefix('+ ') or 0} {'<=' if sign > 0 else '>='} {sign * side + 0:.8g}"


def _places(names: Sequence[str], among: Sequence[str], what: str) -> Indices:
    if names == among:
        return np.arange(len(names))
    return np.array(
        [find_name(name, among, f"{what} of the problem called") for name in names], dtype=np.int64
    )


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
        if not all((abs(array) <= MAX_MAGNITUDE).all() for array in arrays):
            raise InputError(
                f"Bounds, costs and limits must be numbers within ±{MAX_MAGNITUDE:g}. Rescale them."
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
            reach = np.maximum(slopes * self.lower, slopes * self.upper).sum(axis=1)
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
            return models[0].tuning(contexts).reshape(len(contexts), -1)
        parts = [
            model.tuning(contexts[:, own]) for model, own in zip(models, self.columns.context_of, strict=True)
        ]
        return np.hstack([np.broadcast_to(part, (len(contexts), part.shape[-1])) for part in parts])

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
        builder = ProgramBuilder(self.lower, self.upper)
        outputs = [
            builder.add_network(*pair).nodes for pair in zip(columns.models, columns.inputs_of, strict=True)
        ]
        nodes = np.concatenate((np.arange(model.n_inputs), *outputs))
        builder.add_row(outputs[0], sign * self.objective)
        for terms in self.rows[0]:
            builder.add_row(nodes, terms[: len(nodes)])
        if self.quadratic.any():
            for direction, curvature in zip(*split_quadratic(self.quadratic), strict=True):
                builder.add_square(nodes[: model.n_inputs], direction, curvature)
        return builder.build()


def split_quadratic(matrix: Array) -> tuple[Array, Array]:
    """Directions and positive curvatures with `x·matrix·x = Σ curvatures[k] (directions[k]·x)²`."""
    diagonal = matrix.diagonal()
    curvatures, directions = diagonal, np.eye(len(matrix))
    if np.count_nonzero(matrix) > np.count_nonzero(diagonal):
        # Scaled to a unit diagonal first, so that inputs in very different units lose no digits.
        units = np.sqrt(np.where(diagonal == 0, 1, abs(diagonal)))
        curvatures, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(units, units))
        curvatures[abs(curvatures) < 1e-13 * len(matrix)] = 0
        directions = vectors.T * units
    if (curvatures < 0).any():
        raise NotConvexError(
            "The quadratic cost is negative in some direction, so it is not convex. Give non-negative "
            "weights, or a positive semidefinite matrix."
        )
    return directions[curvatures > 0], curvatures[curvatures > 0]
