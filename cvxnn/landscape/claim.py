"""Checking a result whose search kept no tree."""

import math
from dataclasses import dataclass, field

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.result import Check, Result, Status
from cvxnn.landscape.branch_bound.scheduler import SLICE
from cvxnn.landscape.branch_bound.search import BranchAndBound
from cvxnn.landscape.branch_bound.subtrees import ROOT, Explorer, Subtree
from cvxnn.landscape.network import ReluNetwork
from cvxnn.landscape.problem import Indices, TrainingProblem, as_gap, refuse_exact


@dataclass(frozen=True, eq=False)
class Claim:
    """The data, and what each tree showed. To check it, the trees are grown again, up to those bounds and no
    further. That takes up to as long as the search did, and the checker closes every leaf.

    Attributes:
        bounds: In inner units, for each count of positive neurons and each block.
        blocks: Disjoint sets of distinct samples, or None for one block of all.
    """

    X: Array = field(repr=False)
    y: Array = field(repr=False)
    network: ReluNetwork
    gap: float
    bounds: Array
    blocks: list[Indices] | None = field(repr=False)

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """What `cvxnn.check` calls."""
        refuse_exact(exact)
        problem = TrainingProblem.of(self.X, self.y, self.network)
        parts = [problem] if self.blocks is None else list(map(problem.subset, self.blocks))
        inner = problem.scatter + min(
            sum(_grow(part, positives, goal) - part.scatter for part, goal in zip(parts, goals, strict=True))
            for positives, goals in enumerate(self.bounds.tolist())
        )
        value, bound = self.network.with_parameters(result.x).loss(self.X, self.y), problem.safe_bound(inner)
        allowed = problem.allowed_gap(value, self.gap if tolerance is None else as_gap(tolerance))
        status = Status.OPTIMAL if value - bound <= allowed else Status.FEASIBLE
        return Check.of(result, status, value, bound, allowed)


def _grow(problem: TrainingProblem, positives: int, goal: float) -> float:
    """The least bound of one tree's leaves, each closed as soon as it reaches the goal."""
    if goal <= problem.scatter:
        return problem.scatter
    explorer, bound, left = Explorer(problem, 0.0), math.inf, [Subtree(positives, ROOT)]
    while left:
        report = explorer.run(left, 2 * problem.total, goal, SLICE, False)
        bound, left = (
            min(bound, report.bound),
            [part for part in report.outcomes[0] if isinstance(part, Subtree)],
        )
    return bound


def claim_of(
    problem: TrainingProblem,
    network: ReluNetwork,
    gap: float,
    bounds: float | Array,
    blocks: list[Indices] | None = None,
) -> Claim:
    """The claim of one bound for all samples, or of the blocks' bounds."""
    table = np.broadcast_to(bounds, (problem.neurons + 1, len(blocks) if blocks else 1))
    return Claim(problem.inputs.X.copy(), problem.y.copy(), network, gap, table, blocks)


def search_claim(search: BranchAndBound, network: ReluNetwork) -> Claim:
    """The claim behind a search's bound."""
    if search.blocks and search.blocks.bound > search.tree_bound:
        return claim_of(search.problem, network, search.gap, search.blocks.shown, search.blocks.blocks)
    return claim_of(search.problem, network, search.gap, search.tree_bound)
