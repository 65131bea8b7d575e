"""A bound for problems whose proof is out of reach, from disjoint blocks of samples.

For the networks with k positive neurons, the least losses L[k, b] on the blocks add up to a bound, so

    every loss  ≥  scatter + min_k Σ_b L[k, b].

A block's tree grows with about the fourth power of the bound that it must show, so many small trees show far
more than one large tree. What is lost is each block's overfitting. The blocks are balanced to keep that
small, and when little more can be had from one partition, the next has fewer and larger ones.

A tree also grows exponentially with the rank of its samples, the faster the more neurons there are. Where
that of the whole is too high, the blocks are taken from flats, if the samples have any.
"""

import math
import time
from collections.abc import Callable

import numpy as np

from cvxnn.landscape.branch_bound.passes import Pass
from cvxnn.landscape.branch_bound.scheduler import SLICE, Scheduler
from cvxnn.landscape.branch_bound.subtrees import ROOT, Explorer, Subtree
from cvxnn.landscape.heuristics.flats import find_flats
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.heuristics.partition import balanced_blocks
from cvxnn.landscape.problem import LEAST_FLAT, Indices, TrainingProblem, WhitenedNetwork

_GAP = 1e-3
_SAMPLES_PER_UNKNOWN = 3
_MANY_BLOCKS, _MOST_BLOCKS, _LEAST_SECONDS = 20, 256, 0.03
_EASY, _HOPELESS, _HALVING = 16, 48, 6
"""Values of neurons²·rank: one that needs no flats, the most for a flat, and a rise that halves a bound."""
_HIGHEST_FLAT = 12


class _Term:
    """L[k, b]: it lies between `bound` and the incumbent's loss, and passes with rising goals narrow that."""

    def __init__(self, incumbent: Incumbent, positives: int, goal: float) -> None:
        self.incumbent, self.positives, self.bound, self.settled = incumbent, positives, 0.0, False
        self.effort = 0
        """Of the finished passes."""
        self._last: Pass | None = None
        self.aim(goal)

    def aim(self, goal: float) -> None:
        last = 1.2 * goal >= self.incumbent.loss  # the pass to the very end costs little more
        self.work = Pass([Subtree(self.positives, ROOT)], math.inf if last else goal, False)

    @property
    def headroom(self) -> float:
        """The most by which the bound can still rise."""
        return 0.0 if self.settled else max(self.incumbent.loss * (1 - _GAP) - self.bound, 0.0)

    def raise_goal(self) -> None:
        """Take the finished pass's bound, and begin one that should cost a few times as much."""
        work, self.effort = self.work, self.effort + self.work.effort
        self.bound, self.settled = max(self.bound, work.bound), work.bound < work.goal
        rise, last, self._last = 2 if work.effort < SLICE // 20 else 1.3, self._last, work
        if last and 0 < last.goal < work.goal < math.inf:
            # With several neurons even the lowest goal needs a large tree, which at first grows slowly.
            power = math.log(work.nodes / last.nodes) / math.log(work.goal / last.goal)
            rise = max(rise, 3 ** (1 / max(power + 0.5, 1.0)))
        self.aim(work.bound * rise)


class BlockBound:
    """The bound, and the work that raises it.

    Attributes:
        bound: In inner units.
        blocks, shown: The partition that gave it, and its bounds on L[k, b].
        rank: Of the flats from which the present blocks are taken; the whole counts as one flat.
    """

    def __init__(self, whole: Incumbent, start: float = 0.0) -> None:
        """`start` is a bound that is known already, and so sets the first goals."""
        self._start, self._credit, self._rng = start, 0, np.random.default_rng(0)
        self._explorer: Explorer | None = None
        self._pilot: _Term | None = None
        self.whole, self.bound = whole, whole.problem.scatter
        self.blocks, self.shown = list[Indices](), np.zeros((whole.problem.neurons + 1, 0))
        self._terms: list[list[_Term]] = []
        self._choose_flats(LEAST_FLAT)

    @property
    def finished(self) -> bool:
        """Whether the next partition would be the whole problem, or could add next to nothing."""
        undivided = self._count < 2 and self.rank == self.whole.problem.rank
        return undivided or self.bound >= (1 - 2 * _GAP) * self.whole.loss

    def advance(self, effort: int, scheduler: Scheduler, waiting: Callable[[], None]) -> None:
        """Spend about this much effort on the weakest k, and there on the blocks that have had least."""
        self._credit += effort
        while self._credit > 0 and not self.finished:
            self._terms = self._terms or self._partition()
            weakest = min(self._terms, key=lambda terms: sum(term.bound for term in terms))
            gained = sum(term.bound for term in weakest)
            bound = self.whole.problem.scatter + gained
            if bound > self.bound:
                self.bound, self.blocks = bound, self._blocks
                self.shown = np.array([[term.bound for term in terms] for terms in self._terms])
            if sum(term.headroom for term in weakest) <= 0.1 * np.clip(self.whole.loss - bound, 0.0, gained):
                self._coarsen()
                continue
            unsettled = (term for term in weakest if term.headroom)
            term = self._pilot or min(unsettled, key=lambda term: max(term.effort, term.work.effort // 8))
            if not self._explorer or self._explorer.problem is not term.incumbent.problem:
                self._explorer = Explorer(term.incumbent.problem, _GAP)
            term.work.credit = SLICE
            self._credit += term.work.effort - 200_000
            while term.work.credit > 0 and not term.work.finished:
                scheduler.advance(term.work, self._explorer, term.incumbent, waiting)
            self._credit -= term.work.effort
            if term.work.finished:
                term.raise_goal()
                if term is self._pilot:
                    self._follow(term)

    def _follow(self, pilot: _Term) -> None:
        """Blocks are alike. So one of many climbs as far as all can afford, and the rest start there."""
        others = [term for terms in self._terms for term in terms if term is not pilot]
        affordable = 1e9 * (self.whole.deadline - time.perf_counter()) / len(others)
        if not pilot.headroom or 1.5 * pilot.effort > affordable:
            self._pilot = None
            for term in others:
                term.aim(max(term.work.goal, 0.9 * pilot.bound))

    def _choose_flats(self, lowest: int) -> None:
        """Take the rank that promises most: many samples beyond the unknowns, in small trees."""
        problem, now = self.whole.problem, time.perf_counter()
        seconds, steepness = max(self.whole.deadline - now, 0.0), problem.neurons**2
        everything = [np.arange(len(problem.samples.rows))]

        def promise(rank: int, flats: list[Indices]) -> float:
            surplus = sum(len(flat) - problem.unknowns(rank) for flat in flats)
            return max(surplus, 0) * 0.5 ** (steepness * rank / _HALVING)

        self.rank, self._flats = problem.rank, everything
        highest = min(problem.rank - 1, _HOPELESS // steepness, _HIGHEST_FLAT)
        for rank in range(lowest, highest + 1) if steepness * problem.rank > _EASY else ():
            if promise(rank, everything) <= (best := promise(self.rank, self._flats)):
                break
            flats = find_flats(problem, rank, self._rng, now + min(seconds / 10, 5.0))
            if promise(rank, flats) > best:
                self.rank, self._flats = rank, flats
        wanted = sum(map(len, self._flats)) / _SAMPLES_PER_UNKNOWN / problem.unknowns(self.rank)
        self._count = int(min(wanted, _MOST_BLOCKS, seconds / _LEAST_SECONDS))

    def _divisions(self) -> list[int]:
        """Each flat's share of the blocks."""
        covered = sum(map(len, self._flats))
        return [max(round(self._count * len(flat) / covered), 1) for flat in self._flats]

    def _partition(self) -> list[list[_Term]]:
        whole, best, self._began = self.whole, self.whole.best, time.perf_counter()
        self._blocks = list[Indices]()
        for flat, count in zip(self._flats, self._divisions(), strict=True):
            if count == 1:
                self._blocks.append(flat)
                continue
            seconds = count / self._count * (whole.deadline - self._began)
            pieces = balanced_blocks(*_restricted(whole.problem, best, flat), count, self._rng, seconds)
            self._blocks += [flat[piece] for piece in pieces]
        scatter = whole.problem.scatter
        goal = max(self.bound - scatter, 2 * (self._start - scatter), 0.005 * (whole.loss - scatter)) / len(
            self._blocks
        )
        terms: list[list[_Term]] = [[] for _ in range(whole.problem.neurons + 1)]
        for rows in self._blocks:
            block, start = _restricted(whole.problem, best, rows)
            for positives, row in enumerate(terms):
                incumbent = Incumbent(block, self._rng, whole.deadline)
                if positives == np.sum(best.signs > 0):
                    incumbent.descend(start)
                row.append(_Term(incumbent, positives, goal))
        alike = len(self._flats) == 1 and self._count >= _MANY_BLOCKS
        self._pilot = terms[int(np.sum(best.signs > 0))][0] if alike else None
        return terms

    def _coarsen(self) -> None:
        """Choose blocks whose trees should take most of the time that is left."""
        now, self._terms = time.perf_counter(), []
        if len(self._blocks) <= 1.1 * len(self._flats):
            return self._choose_flats(self.rank + 1)
        rise = min((0.6 * max(self.whole.deadline - now, 0.0) / (now - self._began)) ** 0.25, 3.0)
        # A block's overfitting stays the same as it grows, so all that it gains in samples goes to its bound.
        growth = max(1 + max(self.bound / (self.whole.loss or 1.0), 0.15) * (rise - 1), 1.05)
        self._count = min(round(self._count / growth), self._count - 1)
        while sum(self._divisions()) == len(self._blocks):
            self._count -= 1


def _restricted(
    problem: TrainingProblem, network: WhitenedNetwork, rows: Indices
) -> tuple[TrainingProblem, WhitenedNetwork]:
    """The problem on some samples, and the same network in its coordinates."""
    part, hidden = problem.subset(rows), problem.hidden(network.theta)
    if part.rank < problem.rank:
        heights = problem.samples.rows[rows] @ hidden.T
        hidden = np.linalg.lstsq(part.samples.rows, heights, rcond=1e-8)[0].T.astype(float)
    theta = np.append(hidden, network.theta[problem.neurons * problem.rank :])
    return part, WhitenedNetwork(network.signs, theta)
