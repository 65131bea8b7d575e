"""Standardising columns for training, and undoing it in the frozen model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.model import ContextPath, ConvexModel

_TAIL = 0.01
_FARTHEST = 1000.0
_ROUNDING = 8 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Scaling:
    """`standard = (value − center) / spread`, by column. A spread of 0 marks a constant column, which
    standardises to 0.

    >>> Scaling(center=np.array([1.0, 7.0]), spread=np.array([2.0, 0.0]))(np.array([[5.0, 8.0]]))
    array([[2., 0.]])
    """

    center: Array
    spread: Array

    @classmethod
    def of(cls, rows: Array, where: NDArray[np.bool_] | None = None) -> Self:
        """The mean and standard deviation of each column, with its outer 1% tails pulled in so that a few
        far values do not squash the rest. No row ends up more than 1,000 spreads from the center.

        `rows` has shape (n, columns); `where` picks some of them.
        """
        rows = np.asarray(rows, dtype=np.float64)
        center, spread = np.zeros((2, rows.shape[1]))
        for i in range(rows.shape[1]):
            column = rows[:, i].copy() if where is None else rows[:, i][where]
            low, high = column.min(), column.max()
            center[i] = low
            if high - low > _ROUNDING * max(-low, high):
                bulk = column.clip(*np.quantile(column, [_TAIL, 1 - _TAIL]))
                bulk = bulk if np.ptp(bulk) else column
                center[i], spread[i] = bulk.mean(), max(bulk.std(), (high - low) / _FARTHEST)
        return cls(center, spread)

    @classmethod
    def identity(cls, columns: int) -> Self:
        return cls(np.zeros(columns), np.ones(columns))

    @property
    def factor(self) -> Array:
        """1 / spread, or 0 for a constant column."""
        return np.divide(1, self.spread, out=np.zeros(len(self.spread)), where=self.spread > 0)

    def __call__(self, rows: Array) -> Array:
        standard = rows - self.center
        standard *= self.factor
        return standard

    def __getitem__(self, columns: slice) -> Self:
        return type(self)(self.center[columns], self.spread[columns])


def in_users_units(
    model: ConvexModel, inputs: Scaling | None, context: Scaling | None, outputs: Scaling | None
) -> ConvexModel:
    """Fold the scalings into a model that works on standardised columns and has no scaling of its own."""
    inputs = _checked(inputs, "input_scaling", model.n_inputs)
    context = _checked(context, "context_scaling", model.n_context)
    outputs = _checked(outputs, "output_scaling", model.n_outputs)
    A = [weights * inputs.factor for weights in model.input_weights]
    W, b = list(model.hidden_weights), list(model.biases)
    A[-1] = A[-1] * outputs.spread[:, None]
    W[-1:] = [weights * outputs.spread[:, None] for weights in W[-1:]]
    b[-1] = b[-1] * outputs.spread + outputs.center
    if path := model.context_path:
        weights, biases = [array.copy() for array in path.weights], [array.copy() for array in path.biases]
        constant = np.flatnonzero(context.spread == 0)
        weights[0][:, constant] = weights[-1][:, constant] = 0
        weights[-1][-model.n_outputs :] *= outputs.spread[:, None]
        biases[-1][-model.n_outputs :] *= outputs.spread
        spread = np.where(context.spread > 0, context.spread, 1.0)
        path = ContextPath(context.center.copy(), spread, tuple(weights), tuple(biases))
    return replace(
        model,
        input_weights=tuple(A),
        hidden_weights=tuple(W),
        biases=tuple(b),
        input_center=inputs.center,
        context_path=path,
    )


def _checked(scaling: Scaling | None, label: str, columns: int) -> Scaling:
    if scaling is None:
        return Scaling.identity(columns)
    center, spread = np.asarray(scaling.center, np.float64), np.asarray(scaling.spread, np.float64)
    if center.shape != (columns,) or spread.shape != (columns,) or (spread < 0).any():
        raise InputError(f"{label} needs a center and a non-negative spread for each of {columns} columns.")
    return Scaling(center, spread)
