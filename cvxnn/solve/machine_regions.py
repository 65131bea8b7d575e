"""How the context bears on the data region of a machine that may be off."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.model import ContextPath
from cvxnn.model.columns import ProblemColumns
from cvxnn.program.fractions import as_fractions, exact_path

_EDGE = 1e-9  # of a region's width: how far past it a context may lie by rounding


class MovingSides(NamedTuple):
    """Rows of a region, with the machine's switch z: `normals·w ≤ (sides − shifts·context + moves·rule)·z`.
    Each of `normals` holds weights by variable."""

    normals: list[dict[int, float]]
    sides: Array
    shifts: Array
    moves: Array
    rule: ContextPath | None

    def at(self, contexts: Array, exact: bool = False) -> Array:
        """The factors of z, for rows of the machine's own context."""
        sides, shifts, moves = map(as_fractions, self[1:4]) if exact else self[1:4]
        sides = sides - contexts.dot(shifts.T)
        if self.rule is None:
            return sides
        return sides + (exact_path(self.rule) if exact else self.rule)(contexts).dot(moves.T)


class Availability:
    """The rows of the machines' regions that read only the context. A machine that breaks one stays off.

    Attributes:
        machines: The models that have such rows.
    """

    def __init__(self, columns: ProblemColumns, within_data: bool) -> None:
        self.machines: list[int] = []
        normals, sides = [np.zeros((0, len(columns.context_names)))], [np.zeros(0)]
        for k, (model, switch) in enumerate(zip(columns.models, columns.switches, strict=True)):
            if within_data and switch is not None and model.region and model.n_context:
                slopes, shifts = np.hsplit(model.region.halfspaces[0], [model.n_inputs])
                own = ~slopes.any(axis=1)
                normals.append(shifts[own] @ np.eye(len(columns.context_names))[columns.context_of[k]])
                sides.append((model.region.halfspaces[1] + _EDGE * model.region.widths)[own])
                self.machines.append(k)
        self._normals, self._sides = np.ascontiguousarray(np.vstack(normals).T), np.concatenate(sides)
        self._owners = np.eye(len(self.machines)).repeat([len(own) for own in sides[1:]], axis=0)

    def __call__(self, contexts: Array) -> Mask:
        """For each row of context, whether each of `machines` may run."""
        return (contexts.dot(self._normals) > self._sides).dot(self._owners) == 0

    def barred(self, context: Array) -> list[int]:
        """The models that one context keeps off."""
        return [k for k, may in zip(self.machines, self(context).tolist(), strict=True) if not may]
