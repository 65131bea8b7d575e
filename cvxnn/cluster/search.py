"""Escaping local optima: move centres from where they are least needed, and cross good solutions."""

import math
from collections.abc import Iterator
from time import perf_counter

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cvxnn._compiled.simd import WIDTH
from cvxnn._core.arrays import Array
from cvxnn.cluster.descent import Reading, Trace, descend
from cvxnn.cluster.points import Points, State
from cvxnn.cluster.starts import kmeans_plus_plus, pick
from cvxnn.cluster.transfers import transfer

_MAX_ITER = 100
_POOL = 8
# Transfers seldom save more than this part of the distortion, so descents that end further behind get none.
_TRANSFER_REACH = 0.03


def neighbours(centers: Array) -> tuple[Array, NDArray[np.intp]]:
    """For each centre, the distance to the nearest other one, and its index."""
    distances, indices = KDTree(centers).query(centers, k=2)
    own = indices[:, 1] == np.arange(len(centers))
    return distances[:, 1], np.where(own, indices[:, 0], indices[:, 1])


class LocalSearch:
    """A search on a few thousand weighted points. Descents stop at a residual of `tol`."""

    def __init__(self, points: Points, gamma: float, tol: float, rng: np.random.Generator) -> None:
        self.points, self.gamma, self.tol, self.rng = points, gamma, tol, rng
        self.weights = points.all_weights()
        self.trace: Trace = []
        """Each improvement on the best objective so far."""
        self._limit = math.inf
        self._transfers = False

    def allow(self, work: float) -> None:
        """Start no more trials once this much further work is done."""
        self._limit = self.points.work + work

    def _open(self, state: State) -> bool:
        return state.distortion > 0 and self.points.work < self._limit

    def record(self, state: State) -> State:
        """Add a solution to the trace, if it is the best so far."""
        if not self.trace or state.objective < self.trace[-1].objective:
            self.trace.append(Reading(perf_counter(), state.objective))
        return state

    def settle(self, centers: Array, rival: float = math.inf) -> State:
        """Descend from `centers`, unless that shows no sign of beating `rival`."""
        points = self.points
        loose = rival * (1 + _TRANSFER_REACH / 3) if self._transfers else rival
        state = descend(points, centers, self.gamma, _MAX_ITER, self.tol, rival=loose).state
        nearly_hard = state.objective - state.distortion >= 0.98 * self.gamma * points.mass
        if self._transfers and nearly_hard and state.objective - _TRANSFER_REACH * state.distortion < rival:
            moved = self._transfer(state)
            if moved is not None:
                other = descend(points, moved, self.gamma, _MAX_ITER, self.tol).state
                return other if other.objective < state.objective else state
        return state

    def _transfer(self, state: State) -> Array | None:
        points, clusters = self.points, self.points.clusters
        labels, before = np.empty(len(points), np.int32), points.work
        hard = points.sweep(state.centers, 0.0, labels)
        padded = -(-clusters // WIDTH) * WIDTH
        means, masses = np.full((points.X.shape[1], padded), np.inf), np.ones(padded)
        means[:, :clusters], masses[:clusters] = hard.means.T, hard.masses
        rounds = transfer(points.rows(slice(None)), self.weights, labels, means, masses)
        points.work += 2 * (rounds + 1) * (points.work - before)
        return means[:, :clusters].T.copy() if rounds else None

    def _better(self, state: State, other: State) -> bool:
        return state.objective < other.objective - self.tol**2 * 10 * other.distortion

    def relocate(self, state: State, patience: float) -> State:
        """Move centres, keeping each move that helps, until `patience` moves in a row have not."""
        if self.points.clusters == 1:
            return state
        count, failures = max(1, self.points.clusters // 8), 0
        moves = _Moves(self.points, state, self.rng)
        while failures < patience and self._open(state):
            trial = self.settle(moves.guided(count, failures), state.objective)
            if self._better(trial, state):
                state, failures, moves = trial, 0, _Moves(self.points, trial, self.rng)
            elif count > 1:
                count //= 2
            else:
                failures += 1
        return state

    def evolve(self, centers: Array, patience: float, agreement: float) -> State:
        """Breed a pool of solutions until `patience` children in a row have not beaten the best.

        Ends early if the first `agreement` fresh starts all lead to the best solution.
        """
        self._transfers = True
        pool, failures = [self.record(self.settle(centers))], 0
        while failures < patience and (len(pool) > 1 or failures < agreement) and self._open(pool[0]):
            if len(pool) == 1 or (len(pool) < _POOL and failures % 2 == 0):
                child = self.relocate(self.settle(kmeans_plus_plus(self.points, self.rng)), 1)
            else:
                child = self.settle(self._breed(pool), pool[-1].objective)
            failures = 0 if self._better(child, pool[0]) else failures + 1
            if all(self._better(child, other) or self._better(other, child) for other in pool):
                pool = sorted([*pool, child], key=lambda state: state.objective)[:_POOL]
                self.record(pool[0])
        return pool[0]

    def _breed(self, pool: list[State]) -> Array:
        """Take one centre of each matched pair from two parents, then move one centre to a random point."""
        rng = self.rng
        mother, father = (pool[int(u * u * len(pool))].centers for u in rng.random(2))
        _, partner = linear_sum_assignment(cdist(mother, father, "sqeuclidean"))
        child = np.where(rng.random((len(mother), 1)) < 0.5, mother, father[partner])
        chances = self.weights
        if rng.random() < 0.5:
            nearest = np.empty(len(self.points))
            self.points.sweep(child, 0.0, nearest=nearest)
            chances = chances * nearest
        child[rng.integers(len(child))] = self.points.X[pick(chances, 1, rng)[0]]
        self.points.work += 2**18 + 200 * len(child) ** 2
        return child


class _Moves:
    """Proposals that merge two close clusters to free a centre, and split a costly cluster with it."""

    def __init__(self, points: Points, state: State, rng: np.random.Generator) -> None:
        self.points, self.state, self.rng = points, state, rng
        self.labels, nearest = np.empty(len(points), np.int32), np.empty(len(points))
        points.sweep(state.centers, 0.0, self.labels, nearest)
        self.costs = nearest * points.all_weights()
        self.costliest = np.argsort(-np.bincount(self.labels, self.costs, points.clusters), kind="stable")
        distances, self.partner = neighbours(state.centers)
        self.masses = state.masses + points.mass * 1e-15
        other = self.masses[self.partner]
        self.cheapest = np.argsort(
            distances**2 * (self.masses / (self.masses + other)) * other, kind="stable"
        )
        points.work += 2**20

    def _shuffled(self, ranking: NDArray[np.intp], noise: float) -> Iterator[int]:
        return iter(ranking[np.argsort(np.arange(len(ranking)) + noise * self.rng.gumbel(size=len(ranking)))])

    def guided(self, count: int, failures: int) -> Array:
        """Centres after `count` moves. With more `failures`, the choice strays further from the ranking."""
        centers, used = self.state.centers.copy(), set()
        targets = self._shuffled(self.costliest, 0.7 * failures)
        for freed in self._shuffled(self.cheapest, 1.4 * failures):
            kept = self.partner[freed]
            if freed in used or kept in used:
                continue
            used |= {freed, kept}
            share = self.masses[freed] / (self.masses[freed] + self.masses[kept])
            centers[kept] += share * (centers[freed] - centers[kept])
            chances = self.costs * (self.labels == next(targets))
            centers[freed] = self.points.X[pick(chances, 1, self.rng)[0]]
            if len(used) == 2 * count:
                break
        self.points.work += 2**18
        return centers
