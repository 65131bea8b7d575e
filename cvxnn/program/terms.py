"""Costs and limits, for single problems and for every stage of a horizon alike.

A term bears on some *quantities*, `weights @ nodes`, over the nodes that a stage shows it. It emits its rows
or networks into a builder, stage by stage, and later fills an instance with its numbers through its handles.
Those numbers have a row for each stage, and may be fractions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NotConvexError
from cvxnn.model import ConvexModel
from cvxnn.program.builder import Handles, ProgramBuilder
from cvxnn.program.program import Indices, Instance

# The objective's spread counts on a miss of this share of a soft limit's range. Counting all of it would
# start the solvers far above the other costs.
_USUAL_MISS = 1e-4


class Term(ABC):
    def begin(self, builder: ProgramBuilder) -> None:  # noqa: B027
        """Add what comes before the first stage, if anything."""

    @abstractmethod
    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        """Add this term for one stage."""

    def fill(self, handles: Handles, instance: Instance, numbers: Array) -> None:
        """Write this term's numbers into an instance."""
        instance.tuning[handles.tuning] = numbers


def affine(matrix: Array) -> ConvexModel:
    """`matrix @ inputs`."""
    return ConvexModel.from_weights([matrix], [], [np.zeros(len(matrix))])


def _hinges(matrix: Array, sums: Array, direct: Array | None = None) -> ConvexModel:
    """`sums @ relu(matrix @ inputs) + direct @ inputs`."""
    direct = np.zeros((len(sums), matrix.shape[1])) if direct is None else direct
    return ConvexModel.from_weights([matrix, direct], [sums], [np.zeros(len(matrix)), np.zeros(len(sums))])


def _narrowed(weights: Array) -> tuple[Indices, Array]:
    """The columns that some quantity reads, or else the first, and the weights on them."""
    columns = np.flatnonzero(weights.any(axis=0)) if weights.any() else np.zeros(1, np.int64)
    return columns, weights[:, columns]


class Cost(Term):
    """`weights[stage] · nodes`, with weights that never change. It has no numbers."""

    def __init__(self, weights: Array) -> None:
        self._weights = weights

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        builder.add_cost(nodes, self._weights[stage])


class Limits(Term):
    """`weights @ nodes ≤ numbers`. An infinite number is no limit. `labels` name the rows in messages."""

    def __init__(self, weights: Array, labels: Sequence[str]) -> None:
        self._weights, self._labels = weights, labels

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        builder.add_limits(self, nodes, self._weights, self._labels)

    def fill(self, handles: Handles, instance: Instance, numbers: Array) -> None:
        instance.limits[handles.rows] = numbers


class Squares(Term):
    """`curvatures[stage] · (weights @ nodes − numbers)²`, for quantities that are affine in the variables."""

    def __init__(self, weights: Array, curvatures: Array) -> None:
        self._weights, self._curvatures = weights, curvatures
        self._present = curvatures > 0

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        builder.add_squares(
            self, nodes, self._weights * self._present[stage, :, None], self._curvatures[stage]
        )

    def fill(self, handles: Handles, instance: Instance, numbers: Array) -> None:
        instance.targets[handles.squares] = numbers


class QuadraticForm(Squares):
    """`x·matrix·x` over the variables, as a sum of squares. It must be the program's only squares."""

    def __init__(self, matrix: Array) -> None:
        directions, curvatures = split_quadratic(matrix)
        super().__init__(directions, curvatures[None])
        self._matrix, self._errors = matrix, np.zeros(0)
        if np.count_nonzero(matrix) > np.count_nonzero(diagonal := matrix.diagonal()):
            # By Gershgorin's theorem on the remainder, scaled to a unit diagonal, plus its own rounding.
            units = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
            rest = ((matrix + matrix.T) / 2 - (directions.T * curvatures) @ directions) / np.outer(
                units, units
            )
            self._errors = diagonal * (abs(rest).sum(axis=1) + 2e-15 * np.sqrt(len(matrix)))

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        super().emit(builder, nodes[: len(self._matrix)])
        if len(self._errors):
            builder.declare_quadratic(self._matrix, self._errors)


class Prices(Term):
    """`numbers[:-1] · nodes[columns] + numbers[-1]`, for prices that change. They are usually `sizes`
    large."""

    def __init__(self, columns: Indices, sizes: Array) -> None:
        self._columns, self._sizes, self._sum = columns, sizes, affine(np.ones((1, len(columns))))

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        priced = nodes[self._columns]
        usual = np.zeros(1), np.array([self._sizes @ builder.radii(priced)])
        builder.add_cost(builder.add_network(self, self._sum, priced, usual), np.ones(1))


class SoftLimits(Term):
    """`costs[stage] · max(weights @ nodes − numbers, 0)`, or with `squared`, the costs times the squares of
    those excesses. An infinite number is no limit."""

    def __init__(self, weights: Array, costs: Array, squared: bool = False) -> None:
        self._columns, self._weights = _narrowed(weights)
        self._costs, self._squared = costs, squared
        self._network = _hinges(self._weights, np.eye(len(weights)) if squared else costs.max(axis=0)[None])
        self._networks = {costs.max(axis=0).tobytes(): self._network}

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        reach = abs(self._weights) @ builder.radii(nodes[self._columns])
        costs, key = self._costs[stage], self._costs[stage].tobytes()
        if key not in self._networks:
            self._networks[key] = self._network if self._squared else _hinges(self._weights, costs[None])
        radius = reach if self._squared else np.array([_USUAL_MISS * costs @ reach])
        excess = builder.add_network(self, self._networks[key], nodes[self._columns], (0 * radius, radius))
        if self._squared:
            builder.add_squares(self, excess, np.diag(1.0 * (costs > 0)), costs)
        else:
            builder.add_cost(excess, np.ones(1))

    def fill(self, handles: Handles, instance: Instance, numbers: Array) -> None:
        (_, _, biases), (_, gates, _) = self._network.tuning_slices
        present = numbers < np.inf  # the hinge of an absent limit is shut by its gate
        instance.tuning[handles.tuning[:, biases]] = np.where(present, -numbers, 0)
        instance.tuning[handles.tuning[:, gates]] = 1 * present


class Peaks(Term):
    """`costs · max(numbers, largest weights @ nodes of any stage)`: a demand charge, where `numbers` are the
    peaks so far. Each stage passes the peak on as `peak + relu(quantity − peak)`, so the work stays
    linear."""

    def __init__(self, weights: Array, costs: Array, stages: int) -> None:
        self._columns, self._weights = _narrowed(weights)
        self._costs, self._stages, identity = costs, stages, np.eye(len(weights))
        self._network = _hinges(
            np.hstack((self._weights, -identity)), identity, np.hstack((0 * self._weights, identity))
        )

    def begin(self, builder: ProgramBuilder) -> None:
        self._peaks = builder.add_constants(self, 0 * self._costs, 0 * self._costs)

    def emit(self, builder: ProgramBuilder, nodes: Indices, stage: int = 0) -> None:
        radius = abs(self._weights) @ builder.radii(nodes[self._columns])
        inputs = np.concatenate((nodes[self._columns], self._peaks))
        self._peaks = builder.add_network((self, "chain"), self._network, inputs, (0 * radius, radius))
        if stage == self._stages - 1:
            builder.add_cost(self._peaks, self._costs)


def split_quadratic(matrix: Array) -> tuple[Array, Array]:
    """Directions and positive curvatures with `x·matrix·x = Σ curvatures[k] (directions[k]·x)²`."""
    diagonal = matrix.diagonal()
    curvatures, directions = diagonal, np.eye(len(matrix))
    if np.count_nonzero(matrix) > np.count_nonzero(diagonal):
        # Only the inputs that the matrix bears on, scaled to a unit diagonal so that none loses digits.
        matrix = (matrix + matrix.T) / 2
        used = np.flatnonzero(matrix.any(axis=0))
        units = np.sqrt(np.where(diagonal == 0, 1, abs(diagonal)))[used]
        curvatures, vectors = np.linalg.eigh(matrix[np.ix_(used, used)] / np.outer(units, units))
        curvatures[(curvatures > -1e-13 * len(used)) & (curvatures < 1e-15 * len(used))] = 0
        curvatures[:1] -= (diagonal[used] == 0).any()
        directions = (vectors.T * units) @ directions[used]
    if (curvatures < 0).any():
        raise NotConvexError(
            "The quadratic cost is negative in some direction, so it is not convex. Give non-negative "
            "weights, or a positive semidefinite matrix."
        )
    return directions[curvatures > 0], curvatures[curvatures > 0]
