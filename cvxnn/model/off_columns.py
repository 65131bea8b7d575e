"""Columns that mark which inputs are off, so that a fit can jump there.

A machine with a fixed cost uses nothing when off, and much at its least load. No convex function of the load
does that, but one of the load and of `off = relu(1 − load / edge)` can, where the edge lies between the two.
"""

from dataclasses import dataclass

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import Indices


@dataclass(frozen=True, eq=False)
class OffColumns:
    """One for each input whose entry of `edges` is positive. They stand between the inputs and the context.

    >>> OffColumns(np.array([0, 10.0])).of(np.array([[3.0, 0], [3, 20]]))
    array([[1.],
           [0.]])
    """

    edges: Array

    def __post_init__(self) -> None:
        if self.edges.ndim != 1 or (self.edges < 0).any():
            raise InputError("The edges between off and on must be one number, 0 or more, for each input.")

    @property
    def inputs(self) -> Indices:
        """The input that each column marks."""
        return np.flatnonzero(self.edges)

    @property
    def places(self) -> slice:
        """Where they lie among `[inputs, off, context]`."""
        return slice(len(self.edges), len(self.edges) + len(self))

    def __len__(self) -> int:
        return int(np.count_nonzero(self.edges))

    def of(self, points: Array) -> Array:
        """The columns, for rows of `[inputs, context]` in the user's units."""
        return np.maximum(1 - points[:, self.inputs] / self.edges[self.inputs], 0)

    def inserted(self, standard: Array, points: Array) -> Array:
        """`standard`, which is `points` rescaled, with the columns in their place."""
        if not len(self):
            return standard
        inputs, context = np.hsplit(standard, [len(self.edges)])
        return np.hstack((inputs, self.of(points), context))
