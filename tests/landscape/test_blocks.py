"""The bound from disjoint blocks of samples."""

import math

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import cvxnn
from cvxnn import landscape
from cvxnn.landscape.branch_bound import blocks, scheduler, search
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.heuristics.partition import balanced_blocks
from cvxnn.landscape.problem import TrainingProblem
from tests.landscape.brute_force import brute_force, teacher


def started(X, y, neurons, bias=True, output_bias=False):
    problem = TrainingProblem(X, y, neurons, bias, output_bias)
    incumbent = Incumbent(problem, np.random.default_rng(0), math.inf)
    for _ in range(20):
        incumbent.restart()
    return incumbent


@pytest.mark.parametrize("seed", range(16))
def test_blocks_bound_the_optimum_and_each_other(seed):
    inputs, neurons = [(1, 2), (2, 1), (3, 1), (2, 2)][seed % 4]
    X, y = teacher(90, inputs, neurons, 0.5, seed)
    X[-9:], shape = X[:9], {"bias": seed % 3 > 0, "output_bias": seed % 5 > 1}
    whole = started(X, y, neurons, **shape)
    bound, problem = blocks.BlockBound(whole), whole.problem
    while not bound.finished:
        bound.advance(10**6, scheduler.Scheduler(), lambda: None)
    optimum = landscape.global_optimum(X, y, neurons, threads=1, **shape)
    assert optimum.status == "optimal"
    assert 0.4 * optimum.value < problem.safe_bound(bound.bound) <= optimum.value
    assert sorted(np.concatenate(bound.blocks)) == list(range(81))


@pytest.mark.parametrize("seed", range(3))
def test_each_blocks_bound_is_below_its_brute_force(seed, monkeypatch):
    monkeypatch.setattr(blocks, "_SAMPLES_PER_UNKNOWN", 2)
    X, y = teacher(14, 2, 1, 1.0, seed)
    whole = started(X, y, 1)
    bound = blocks.BlockBound(whole)
    bound.advance(10**9, scheduler.Scheduler(), lambda: None)
    for block, shown in zip(bound.blocks, bound.shown.min(axis=0), strict=True):
        rows = np.isin(whole.problem.inputs.groups, block)
        assert whole.problem.safe_bound(shown) <= brute_force(X[rows], y[rows], 1)
    assert bound.bound > 0.1 * whole.loss


def test_balanced_blocks_are_overfitted_less_than_random_ones():
    X, y = teacher(160, 3, 1, 0.5, 0)
    whole, rng = started(X, y, 1), np.random.default_rng(0)
    balanced = balanced_blocks(whole.problem, whole.best, 10, rng)
    balanced = [np.isin(whole.problem.inputs.groups, block) for block in balanced]
    losses = [
        sum(landscape.global_optimum(X[rows], y[rows], threads=1).value for rows in partition)
        for partition in (balanced, np.split(rng.permutation(160), 10))
    ]
    assert losses[0] > 1.15 * losses[1]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_search_out_of_reach_gives_the_blocks_bound_which_checks(threads, monkeypatch):
    """Five columns of scikit-learn's diabetes table. The search ends by its bound, and not by the clock."""
    for module in (blocks, scheduler, search):
        monkeypatch.setattr(module, "SLICE", 500_000)
    X, y = load_diabetes(return_X_y=True)
    advance = search.BranchAndBound._bound_by_blocks

    def begun_long_ago(self, *arguments):
        self._began -= 100
        return advance(self, *arguments)

    monkeypatch.setattr(search.BranchAndBound, "_bound_by_blocks", begun_long_ago)
    result = landscape.global_optimum(X[:, :5], y, output_bias=True, gap=0.5, threads=threads)
    assert len(result.claim.blocks) > 1 and result.bound >= 0.5 * result.value
    found = cvxnn.check(result)
    assert found and found.bound == pytest.approx(result.bound, rel=1e-3)
