"""The loss inside one cell, where it is convex."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_choice, as_matrix
from cvxnn._core.errors import InputError
from cvxnn.landscape.cells.exhaustive import sign_choices
from cvxnn.landscape.cells.halfspaces import deepest_minimiser, null_basis, wall_matrix
from cvxnn.landscape.cone.closed import design_matrix, fit_closed, interior_point
from cvxnn.landscape.network import ReluNetwork
from cvxnn.landscape.problem import Mask, TrainingProblem, WhitenedNetwork

MAX_CELL_NEURONS = 10
"""A cell is solved once for each choice of signs."""


@dataclass(frozen=True, eq=False)
class CellFit:
    """The minimum of the loss with each neuron held in one cell.

    With R_j = z_j·(w_j, b_j) for each neuron, and then the output bias, the outputs are A·R. Ignoring the
    cell's walls, the minimisers are R = solution + null_space @ c for any c.

    Attributes:
        genuine: Whether one of those lies strictly inside the cell, and so is a local minimum.
        unique: Whether they are one point rather than a continuum.
        free_value: Their loss, a lower bound on `value`.
        solution: The minimiser of least length; A⁺y for squared loss.
        null_space: Orthonormal columns that span the null space of A.
        value: The least loss over the closed cell.
        network: A network with that loss: inside the cell if genuine, else on its boundary.
        attained: False if the cross-entropy only nears `value` as weights grow without end. Then
            `network` is far out along such a path.
    """

    genuine: bool
    unique: bool
    free_value: float
    solution: Array
    null_space: Array
    value: float
    network: ReluNetwork
    attained: bool = True


def genuine_minimum(problem: TrainingProblem, pattern: Mask, free: Array) -> WhitenedNetwork | None:
    """A minimiser strictly inside the cell, if any, given one `free` of walls and with all signs +1."""
    samples, walls = problem.samples, wall_matrix(problem, pattern)
    for signs in sign_choices(problem.neurons):
        design = design_matrix(samples.rows, pattern, signs, problem.output_bias)
        theta = free * np.append(np.repeat(signs, problem.rank), np.ones(int(problem.output_bias)))
        face = deepest_minimiser(design, walls, theta)
        if face.interior:
            return WhitenedNetwork(signs, face.theta)
    return None


def free_minimiser(problem: TrainingProblem, pattern: Mask) -> tuple[Array, Array]:
    """The design matrix with all signs +1, and the pseudoinverse's least squares solution for it."""
    samples, roots = problem.samples, np.sqrt(problem.samples.counts)
    design = design_matrix(samples.rows, pattern, np.ones(problem.neurons), problem.output_bias)
    solution = np.linalg.lstsq(design * roots[:, None], roots * samples.targets, samples.tolerance)[0]
    return design, solution.astype(float)


def check_width(neurons: int) -> None:
    """Refuse a width whose choices of signs are too many."""
    if neurons > MAX_CELL_NEURONS:
        raise InputError(f"Cells are solved for up to {MAX_CELL_NEURONS} neurons; got {neurons}. Use fewer.")


def _distinct_pattern(problem: TrainingProblem, given: Array) -> Mask:
    samples, groups = problem.samples, problem.inputs.groups
    if len(given) != len(groups) or not np.isin(given, (0, 1)).all():
        raise InputError(
            f"pattern must be True or False, in {len(groups)} rows and a column for each neuron."
        )
    pattern = np.zeros((len(samples.rows), problem.neurons), bool)
    pattern[groups] = given
    real = samples.normals.any(axis=1)
    for j, sides in enumerate(pattern.T):
        inward = np.where(sides, 1.0, -1.0)[real, None] * samples.normals[real]
        if (sides[groups] != given[:, j]).any() or interior_point(inward, samples.tolerance) is None:
            raise InputError(
                f"No weights activate exactly the samples in column {j} of pattern. "
                "Take it from list_cells, sample_cells or network.preactivations(X) > 0."
            )
    return pattern


def _in_user_units(problem: TrainingProblem, design: Array, free: Array) -> tuple[Array, Array]:
    """The least-length solution and the null space, for weights on the samples as given."""
    columns, neurons = problem.inputs.augmented.shape[1], problem.neurons

    def convert(theta: Array) -> Array:
        hidden = problem.inputs.to_original(problem.hidden(theta))
        return np.append(hidden, theta[neurons * problem.rank :])

    unseen = np.kron(np.eye(neurons), problem.inputs.unseen())
    unseen = np.pad(unseen, ((0, neurons * columns + problem.output_bias - len(unseen)), (0, 0)))
    spanning = [convert(column) for column in null_basis(design).T] if problem.samples.rows.any() else []
    basis = np.linalg.qr(np.column_stack([unseen, *spanning]))[0]
    solution = convert(free * problem.scale)
    solution[-1] += problem.offset
    return solution - basis @ (basis.T @ solution), basis


def fit_cell(
    X: ArrayLike,
    y: ArrayLike,
    pattern: ArrayLike,
    *,
    bias: bool = True,
    output_bias: bool = False,
    loss: str = "squared",
) -> CellFit:
    """Minimise the loss over the networks with one activation pattern.

    Args:
        pattern: Shape (n, neurons): whether sample i activates neuron j. A vector is one neuron.
        loss: "squared", or "cross_entropy": Σ log(1 + exp(f)) - y·f for labels y of 0 and 1.

    >>> fit = fit_cell([0, 1, 2], [-1, 2, 2], [False, True, True])
    >>> fit.genuine, round(fit.free_value, 9), round(fit.value, 9)
    (False, 1.0, 1.8)
    """
    given = as_matrix(pattern, "pattern")
    check_width(given.shape[1])
    problem = TrainingProblem(X, y, given.shape[1], bias, output_bias)
    cell, samples = _distinct_pattern(problem, given), problem.samples
    if as_choice(loss, "loss", ("squared", "cross_entropy")) == "squared":
        design, free = free_minimiser(problem, cell)
        errors = design @ free - samples.targets
        free_value = float(problem.scatter + samples.counts @ errors**2) * problem.scale**2
        inner, attained = genuine_minimum(problem, cell, free), True
        closed = (
            WhitenedNetwork(signs, fit_closed(samples, cell, signs, problem.output_bias).theta)
            for signs in sign_choices(problem.neurons)
        )
        network = problem.network(inner or min(closed, key=problem.loss))
        value = network.loss(problem.inputs.X, problem.y)
    else:
        from cvxnn.landscape.cells.entropy import minimise_entropy

        problem.offset, problem.scale = 0.0, 1.0  # the outputs are logits, in no units of y
        design = design_matrix(samples.rows, cell, np.ones(problem.neurons), problem.output_bias)
        free, free_value, bounded = minimise_entropy(problem, design, np.zeros((0, problem.size)))
        inner = genuine_minimum(problem, cell, free) if bounded else None
        best, value, attained = inner, free_value, True
        if best is None:
            walls, fits = wall_matrix(problem, cell), {}
            for signs in sign_choices(problem.neurons):
                signed = design_matrix(samples.rows, cell, signs, problem.output_bias)
                fits[tuple(signs)] = minimise_entropy(problem, signed, walls)
            chosen = min(fits, key=lambda key: fits[key].value - 1e-7 * fits[key].attained)
            theta, value, attained = fits[chosen]
            best = WhitenedNetwork(np.array(chosen), theta)
        network = problem.network(best)
    solution, basis = _in_user_units(problem, design, free)
    return CellFit(inner is not None, not basis.size, free_value, solution, basis, value, network, attained)
