"""The certificate of branch and bound."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.program import Indices

GAP = 1e-5
"""The default tolerance of a global optimum, relative to the objective's scale."""


class Tree(NamedTuple):
    """Splits that cover a program's box, and the multipliers that bound each leaf. Entry 0 is the root."""

    splits: Indices

    def to_arrays(self) -> dict[str, Array]:
        """For a saved file."""
        return {f"tree/{name}": np.asarray(array, float) for name, array in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Tree | None":
        """The tree among a saved file's arrays, if it has one."""
        return cls(arrays["tree/splits"].astype(np.int64)) if "tree/splits" in arrays else None
