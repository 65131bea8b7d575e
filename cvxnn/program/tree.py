"""The certificate of branch and bound."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.records import by_reference
from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.program.program import Indices

GAP = 1e-5
"""The default tolerance of a global optimum, relative to the objective's scale."""
LEAF = -1


@by_reference
class Tree(NamedTuple):
    """Splits that cover a program's box, and multipliers that bound each part of it. Branch 0 is the root.

    A branch is split at a `level` of one of the program's nodes: a variable, or a ReLU's p. The first child
    has the values up to the level, and the second the rest. The checker derives both children itself, and
    bounds each by the best of its own multipliers and its ancestors'.
    """

    splits: Indices
    """For each branch, the node that it is split on, or LEAF."""
    levels: Array
    children: Indices
    """The first of the two."""
    cutoffs: Array
    """Before the split, the variables' ranges lose their ends where the branch's bound is above this."""
    starts: Indices
    ends: Indices
    """Where each branch's multipliers are, if it has any."""
    places: NDArray[np.int32]
    """What each multiplier belongs to: a node or, counting on, a row or a square."""
    duals: Array
    ranged: Indices
    """For each node, 1 if the checker is to work out its range."""

    def to_arrays(self) -> dict[str, Array]:
        """For a saved file."""
        return {f"tree/{name}": np.asarray(array, float) for name, array in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Tree | None":
        """The tree among a saved file's arrays, if it has one."""
        if "tree/splits" not in arrays:
            return None
        parts = [arrays[f"tree/{name}"] for name in cls._fields]
        for part, kind in zip(parts, TYPES, strict=True):
            if kind is not np.float64 and not (abs(part) < 2**31).all():
                raise InputError("The tree of this result is damaged. Solve the problem again.")
        return cls(*(np.array(part, kind) for part, kind in zip(parts, TYPES, strict=True)))


TYPES = (np.int64, np.float64, np.int64, np.float64, np.int64, np.int64, np.int32, np.float64, np.int64)
"""Of a tree's fields."""
