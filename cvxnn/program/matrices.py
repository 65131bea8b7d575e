"""A program as sparse matrices over its nodes."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.program.program import Program, bias_places, row_owners, runs

if TYPE_CHECKING:  # SciPy takes long to import, and the entries alone often serve
    from scipy import sparse
    from scipy.sparse.linalg import SuperLU


class Matrices:
    """All layers at once: `p = matrix(tuning) @ nodes + offsets(tuning)`, and the `rows` over the nodes.

    Attributes:
        weights: The weights that are not zero, each with its node in `nodes` and its place among the
            program's sources in `slots`.
        factors: For each of the program's sources, where its factor is in the tuning.
        biases: For each node after the variables, where its bias is.
        owners: The row of each entry of `program.row_weights`.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.size = program, len(program.leaks)
        weight, source, sources, node, width, tune = program.layers.T
        slots, widths = runs(source, sources), width.repeat(sources)
        weights = program.weights[runs(weight, sources * width)]
        used = weights != 0
        self.weights, self.slots = weights[used], slots.repeat(widths)[used]
        self.nodes = runs(node.repeat(sources), widths)[used]
        self.factors = np.empty(len(slots), np.int64)
        self.factors[slots] = runs(tune, sources)
        self.biases, self.owners = bias_places(program), row_owners(program)

    @cached_property
    def rows(self) -> sparse.csr_array:
        """The objective, the limits and the squares."""
        from scipy import sparse

        program = self.program
        entries = program.row_weights, program.row_nodes, program.row_starts
        return sparse.csr_array(entries, shape=(len(program.row_starts) - 1, self.size), copy=True)

    def entries(self, tuning: Array) -> Array:
        """The weights times their factors."""
        return self.weights * tuning[self.factors][self.slots]

    def matrix(self, tuning: Array) -> sparse.csr_array:
        from scipy import sparse

        places = self.nodes, self.program.sources[self.slots]
        return sparse.csr_array((self.entries(tuning), places), shape=(self.size, self.size))

    def passes(self, tuning: Array, slopes: Array, absolute: bool = False) -> SuperLU:
        """The triangular system `(I − matrix · slopes) Δp = Δx`, for nodes that move by `slopes` times their
        p. Solving it is a forward pass, and solving its transpose a backward one."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        every, sources, entries = np.arange(self.size), self.program.sources[self.slots], self.entries(tuning)
        places = np.concatenate((every, self.nodes)), np.concatenate((every, sources))
        entries = np.concatenate(
            (np.ones(self.size), -(abs(entries) if absolute else entries) * slopes[sources])
        )
        return splu(sparse.csc_array((entries, places), (self.size, self.size)), "NATURAL", 0.0)

    def offsets(self, tuning: Array) -> Array:
        shifts = self.entries(tuning) * self.program.centers[self.slots]
        offsets = -np.bincount(self.nodes, shifts, self.size).astype(float)
        offsets[len(self.program.lower) :] += tuning[self.biases]
        return offsets
