"""Bayesian linear regression whose prior variances are chosen by the evidence.

With `y = Φ w + ε`, `ε ~ N(0, σ²)` and `w ~ N(0, diag(v))`, the posterior has

    Σ = (ΦᵀΦ / σ² + diag(1 / v))⁻¹,    m = Σ Φᵀy / σ².

`γ = 1 − diag(Σ) / v` says how far the data decide each weight. The evidence is stationary where each group's
variance is `Σ m² / Σ γ`, and `σ² = ‖y − Φ m‖² / (n − Σ γ)` (MacKay, Bayesian Interpolation, 1992).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, lapack

from cvxnn._core.arrays import Array

LEAST_NOISE = 1e-8
"""As a variance of the standardised output. It keeps the equations solvable on exact data."""
_VARIANCES = (1e-12, 1e2)
_DOUBT, _MOST_WIDENING = 1.5, 3.0


@dataclass(frozen=True, eq=False)
class Moments:
    """All that the regression needs of some weighted rows: `[Φ, y]ᵀ[Φ, y]`, and how many rows they are
    worth."""

    products: Array
    rows: float

    def __add__(self, other: Self) -> Self:
        return type(self)(self.products + other.products, self.rows + other.rows)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        kept = np.append(kept, True)
        return type(self)(self.products[np.ix_(kept, kept)], self.rows)


class Solution(NamedTuple):
    """The posterior `N(mean, root rootᵀ)`, with the variances that gave it."""

    mean: Array
    root: Array
    variances: Array
    noise: float
    decided: Array
    """γ"""
    squares: float
    """The sum of squared residuals."""
    log_evidence: float


def solve(moments: Moments, variances: Array, noise: float) -> Solution:
    """The posterior for given prior and noise variances."""
    gram, pull, total = moments.products[:-1, :-1], moments.products[:-1, -1], moments.products[-1, -1]
    spread = np.sqrt(variances)
    precision = gram * np.outer(spread, spread / noise)
    precision[np.diag_indices_from(precision)] = precision.diagonal() * (1 + 1e-12) + 1
    factor = cholesky(precision.T, overwrite_a=True, check_finite=False)
    root = lapack.dtrtri(factor)[0]
    decided = np.maximum(1 - np.einsum("ij,ij->i", root, root), 1e-12)
    root *= spread[:, None]
    mean = root @ (pull @ root) / noise
    squares = max(total - mean @ (2 * pull - gram @ mean), 0.0)
    misfit = squares / noise + mean @ (mean / variances) + moments.rows * np.log(noise)
    return Solution(
        mean, root, variances, noise, decided, squares, -misfit / 2 - np.log(factor.diagonal()).sum()
    )


def maximise_evidence(
    moments: Moments, groups: NDArray[np.intp], variances: Array, noise: float, rounds: int
) -> Solution:
    """Start from the given variances. Features of one group share theirs; those of group 0 keep their own."""
    solution = solve(moments, variances, noise)
    for _ in range(rounds):
        # Squared weights, and the count of decided ones, in each feature's group.
        squares, decided = (
            np.bincount(groups, part)[groups] for part in (solution.mean**2, solution.decided)
        )
        variances = np.where(groups > 0, np.clip(squares / decided, *_VARIANCES), variances)
        noise = max(solution.squares / max(moments.rows - solution.decided.sum(), 1.0), LEAST_NOISE)
        before, solution = solution.log_evidence, solve(moments, variances, noise)
        if abs(solution.log_evidence - before) < 0.2:
            break
    return solution


def widening(solution: Solution, noise: float, fresh: Moments) -> float:
    """The factor, 1 or more, by which fresh rows show the posterior's deviations to be too small.

    Their mean squared error should be `noise + κ · variance`, with κ = 1. A few rows measure that only
    roughly, so κ is estimated with a Gaussian prior round 1.
    """
    weights, gram = np.append(solution.mean, -1.0), fresh.products[:-1, :-1]
    variance = float((solution.root * (gram @ solution.root)).sum()) / fresh.rows
    excess = float(weights @ fresh.products @ weights) / fresh.rows - noise - variance
    chance, doubt = 2 * (noise + variance) ** 2 / fresh.rows, _DOUBT**2 * variance
    return float(np.sqrt(np.clip(1 + excess * doubt / (doubt * variance + chance), 1, _MOST_WIDENING**2)))
