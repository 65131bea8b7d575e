"""The cells into which the samples' hyperplanes cut one neuron's weight space."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.limits import as_generator
from cvxnn.landscape.cells.walk import CellGraph, walk_cells
from cvxnn.landscape.cone.closed import interior_point
from cvxnn.landscape.problem import Inputs, Mask, unit_rows

MAX_CELLS = 5_000_000
MAX_ENTRIES = 2_000_000_000
"""Cells times samples, in a walk. A list of patterns may have a quarter of that."""
ALTERNATIVES = (
    "global_optimum's default search needs no list of cells, approximate_optimum handles more samples, "
    "and sample_cells and genuine_share work from a sample of cells "
    "(at the command line: landscape solve, solve --reduce and cells --sample)."
)


class Arrangement:
    """The distinct hyperplanes of some samples.

    Attributes:
        normals: One unit normal for each, shape (hyperplanes, rank).
        planes: For each sample, the index of its hyperplane.
        facing: For each sample, 1 or -1 as it points with or against that normal; 0 for a zero sample.
        estimate: The number of cells in general position, which no arrangement exceeds.
    """

    def __init__(self, inputs: Inputs, distinct: bool = False) -> None:
        """For all given samples, duplicates included, or only for the `distinct` ones."""
        normals = inputs.normals if distinct else inputs.normals[inputs.groups]
        self.tolerance, self._rounding = inputs.tolerance, inputs.rounding
        heights = normals @ np.random.default_rng(0).normal(size=normals.shape[1])
        self.facing = np.sign(heights)
        order = np.argsort(np.abs(heights))[np.count_nonzero(heights == 0) :]
        turned = normals[order] * self.facing[order, None]
        new = np.linalg.norm(np.diff(turned, axis=0, prepend=0.0), axis=1) > self.tolerance
        self.normals = np.ascontiguousarray(turned[new])
        self.planes = np.zeros(len(normals), np.int64)
        self.planes[order] = np.cumsum(new) - 1
        self.samples = order[new]
        """For each hyperplane, one sample on it."""
        count, rank = self.normals.shape
        self.estimate = 2 * sum(math.comb(count - 1, k) for k in range(rank)) if count else 1

    @property
    def walkable(self) -> bool:
        """Whether a walk is within the limits."""
        return self.estimate <= MAX_CELLS and self.estimate * len(self.normals) <= MAX_ENTRIES

    def walk(self, progress: bool | None = False) -> CellGraph:
        """Visit every cell, starting from the one on the positive side of all `normals`."""
        if not self.walkable:
            raise InputError(f"{self.describe()}, too many to walk. {ALTERNATIVES}")
        if not len(self.normals):
            nothing = np.zeros(1, np.int32)
            return CellGraph(nothing - 1, nothing, np.zeros(2, np.int64), nothing[:0])
        try:
            # With a quarter of the tolerance, no two distinct hyperplanes count as one.
            return walk_cells(self.normals, self.estimate, self.tolerance / 4, self._rounding, progress)
        except FloatingPointError:
            raise InputError(
                "Some samples are so nearly collinear that their cells cannot be told apart. "
                "Round X to the digits that were measured."
            ) from None

    def describe(self) -> str:
        """The size of the arrangement, to begin a message."""
        count, rank = self.normals.shape
        return f"{count:,} hyperplanes in {rank} dimensions make up to {rough(self.estimate)} cells"

    def patterns(self, progress: bool | None = False) -> Mask:
        """For each cell, the samples that it activates."""
        if self.estimate * len(self.planes) > MAX_ENTRIES // 4:
            raise InputError(f"{self.describe()}, too many to list. {ALTERNATIVES}")
        graph = self.walk(progress)
        sides = np.ones((len(graph.parents), max(len(self.normals), 1)), bool)
        for cell, (parent, door) in enumerate(zip(graph.parents.tolist(), graph.doors.tolist(), strict=True)):
            if cell:
                sides[cell] = sides[parent]
                sides[cell, door >> 1] = door & 1
        return self._spread(sides)

    def _spread(self, sides: Mask) -> Mask:
        patterns = sides[:, self.planes]
        patterns ^= self.facing < 0
        patterns &= self.facing != 0
        return patterns

    def sample(self, count: int, rng: np.random.Generator) -> Mask:
        """The patterns of independent, uniformly random cells."""
        if self.estimate * len(self.planes) <= 1_000_000:
            patterns = self.patterns()
            return patterns[rng.integers(len(patterns), size=count)]
        found: list[Mask] = []
        for tries, sides in enumerate(_generic_cells(self.normals, rng), 1):
            if interior_point(self.normals * np.where(sides, 1.0, -1.0)[:, None], self.tolerance) is not None:
                found.append(sides)
            if len(found) == count:
                break
            if tries > 1000 * (len(found) + 1):
                raise InputError(
                    "The samples are so far from general position that under 1 in 1,000 draws is a cell. "
                    "Use fewer samples or inputs, and list_cells."
                )
        return self._spread(np.array(found))


def _generic_cells(normals: Array, rng: np.random.Generator) -> Iterator[Mask]:
    """Uniform cells of the arrangement, shaken slightly into general position, which only adds cells.

    On one side of the first hyperplane, a cell either has one highest vertex, or is a cell of the
    arrangement at infinity, one dimension down. So cells match the small subsets of the other hyperplanes.
    """
    count, rank = normals.shape
    shaken = unit_rows(normals + 1e-7 * rng.normal(size=normals.shape))
    frame = np.linalg.qr(np.column_stack([shaken[0], rng.normal(size=(rank, rank - 1))]))[0]
    turned = shaken @ frame
    subsets = [math.comb(count - 1, size) for size in range(rank)]
    chances = [each / sum(subsets) for each in subsets]
    while True:
        size = rng.choice(rank, p=chances)
        subset, slab = 1 + rng.choice(count - 1, size, replace=False), turned[:, rank - 1 - size :]
        heights = slab[:, 0] - slab[:, 1:] @ np.linalg.solve(slab[subset, 1:], slab[subset, 0])
        heights[subset] = np.linalg.solve(slab[subset, 1:].T, -np.eye(1, size)[0])
        heights[0] = turned[0, 0]
        yield (heights > 0) ^ (rng.random() < 0.5)


def rough(count: int) -> str:
    """A whole number of any size, for a message."""
    power = int(math.log10(count))
    return f"{count:,}" if power < 12 else f"{count / 10**power:.1f}e{power}"


def estimate_cells(X: ArrayLike, bias: bool = True) -> int:
    """2·Σ_{k<r} C(H - 1, k) for H distinct hyperplanes of rank r: exact in general position, else more."""
    return Arrangement(Inputs(X, bias)).estimate


def count_cells(X: ArrayLike, bias: bool = True, *, progress: bool | None = None) -> int:
    """The number of cells: the ways in which one neuron can split the samples X, shape (n, inputs).

    >>> count_cells([[0, 0], [0, 1], [1, 0], [1, 1]])
    14
    """
    arrangement = Arrangement(Inputs(X, bias))
    count, rank = arrangement.normals.shape
    if rank <= 2 or count == rank:  # always in general position
        return arrangement.estimate
    return len(arrangement.walk(progress).parents)


def list_cells(X: ArrayLike, bias: bool = True, *, progress: bool | None = None) -> Mask:
    """Each cell's activation pattern, shape (cells, n), in the order of a depth-first walk."""
    return Arrangement(Inputs(X, bias)).patterns(progress)


def sample_cells(X: ArrayLike, count: int, bias: bool = True, *, seed: int = 0) -> Mask:
    """The patterns of `count` independent cells, each cell equally likely however small, shape (count, n)."""
    arrangement = Arrangement(Inputs(X, bias))
    count = as_count(count, "count", 1, MAX_ENTRIES // 4 // len(arrangement.planes))
    return arrangement.sample(count, as_generator(seed))
