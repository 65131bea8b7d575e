"""Weighted rows, swept in blocks by a few threads without ever being copied whole."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn.cluster import kernels

_NO_VALUES, _NO_LABELS, _NO_TABLE = np.empty(0), np.empty(0, np.int32), np.empty((0, 0))
_BLOCK_WORK = 2**23  # about half a millisecond: worth a thread's while, and short enough to share out evenly
_BLOCK_VALUES = 2**17


class State(NamedTuple):
    """Centres with their best memberships, and the centre step that follows from those."""

    centers: Array
    objective: float
    distortion: float
    """The objective without its penalty: Σ w·s·d²."""
    totals: Array
    means: Array
    gain: float
    """What moving the centres to `means` saves, with the memberships held."""
    empty: int

    @property
    def masses(self) -> Array:
        """Each cluster's total weighted membership."""
        return self.totals[:, -1]

    @property
    def residual(self) -> float:
        """The RMS distance from centres to their means over that from points to their centres."""
        return math.sqrt(self.gain / self.distortion) if self.distortion else 0.0


def row_work(dim: int, clusters: int) -> int:
    """The cost of sweeping one row, in multiplications and their equivalent."""
    return (dim + 4) * (clusters + 8)


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    # numba compiles again for read-only arrays, which pandas hands out. So all arrays go in as such.
    view = array.view()
    view.flags.writeable = False
    return view


_NO_WEIGHTS = _frozen(_NO_VALUES)


class Points:
    """Rows `X` (n, D) of any real type and layout, with optional weights, to be put in `clusters` clusters.

    Blocks are fixed by the shape and summed in order, so no result depends on the number of threads.
    """

    def __init__(self, X: NDArray[Any], weights: Array | None, clusters: int) -> None:
        self.X = _frozen(X)
        self.weights = None if weights is None else _frozen(np.ascontiguousarray(weights))
        self.clusters = clusters
        n, dim = X.shape
        self.mass = float(n if weights is None else weights.sum())
        self._dtype = np.float32 if X.dtype == np.float32 else np.float64
        self._ready = X.flags.c_contiguous and X.flags.aligned and X.dtype == self._dtype
        self._step = max(min(_BLOCK_WORK // row_work(dim, clusters), _BLOCK_VALUES // dim), 32 * clusters)
        self.blocks = [slice(first, first + self._step) for first in range(0, n, self._step)]
        self._pool: ThreadPoolExecutor | None = None
        self._helpers = 0
        self.work = 0
        """The cost of all sweeps so far. Budgets count this, not seconds, so that results repeat."""
        self.sweep_work = n * row_work(dim, clusters) + 2**16

    def __len__(self) -> int:
        return len(self.X)

    @contextmanager
    def threaded(self, threads: int) -> Iterator["Points"]:
        """Within this block, sweeps use up to `threads` threads."""
        if self._pool or min(threads, len(self.blocks)) == 1:
            yield self
            return
        self._helpers = min(threads, len(self.blocks)) - 1
        with ThreadPoolExecutor(self._helpers) as self._pool:
            try:
                yield self
            finally:
                self._pool, self._helpers = None, 0

    def map_blocks(self, job: Callable[[slice], Any]) -> list[Any]:
        """`job(block)` for every block, in order."""
        results: list[Any] = [None] * len(self.blocks)
        queue = enumerate(self.blocks)

        def drain() -> None:
            for index, block in queue:
                results[index] = job(block)

        helpers = [self._pool.submit(drain) for _ in range(self._helpers)] if self._pool else []
        drain()
        for helper in helpers:
            helper.result()
        return results

    def rows(self, index: Any) -> Array:
        """A float64 copy of some rows."""
        return np.array(self.X[index], np.float64, order="C")

    def all_weights(self) -> Array:
        """The weights, as ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def sweep_block(
        self,
        block: slice,
        centers: Array,
        gamma: float,
        labels: NDArray[np.int32] = _NO_LABELS,
        nearest: Array = _NO_VALUES,
        memberships: Array = _NO_TABLE,
    ) -> tuple[float, float, Array]:
        """The objective, distortion and totals of one block. Fills the given arrays, as long as it."""
        X = self.X[block] if self._ready else _frozen(np.array(self.X[block], self._dtype, order="C"))
        weights = _NO_WEIGHTS if self.weights is None else self.weights[block]
        totals = np.empty((len(centers), X.shape[1] + 1))
        return *kernels.sweep(X, weights, centers, gamma, totals, labels, nearest, memberships), totals

    def sweep(
        self,
        centers: Array,
        gamma: float,
        labels: NDArray[np.int32] = _NO_LABELS,
        nearest: Array = _NO_VALUES,
        memberships: Array = _NO_TABLE,
    ) -> State:
        """One membership step and one centre step. Fills the given arrays: see `kernels.sweep`."""
        self.work += self.sweep_work
        if len(self.blocks) == 1:
            objective, distortion, totals = self.sweep_block(
                self.blocks[0], centers, gamma, labels, nearest, memberships
            )
        else:
            parts = self.map_blocks(
                lambda at: self.sweep_block(at, centers, gamma, labels[at], nearest[at], memberships[at])
            )
            objective, distortion, totals = (reduce(add, column) for column in zip(*parts, strict=True))
        means = np.empty(centers.shape)
        gain, empty = kernels.recenter(centers, totals, means)
        return State(centers, objective, distortion, totals, means, gain, empty)

    def memberships(self, centers: Array, gamma: float) -> Array:
        """The best memberships for these centres, shape (n, Z)."""
        memberships = np.zeros((len(self), len(centers)))
        self.sweep(centers, gamma, memberships=memberships)
        return memberships

    def costs(self, block: slice, centers: Array) -> Array:
        """Weight times squared distance to the nearest centre, for the rows of a block."""
        nearest = np.empty(len(self.X[block]))
        self.sweep_block(block, centers, 0.0, nearest=nearest)
        return nearest if self.weights is None else nearest * self.weights[block]
