"""The bound from disjoint blocks of samples."""

import math

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import cvxnn
from cvxnn import landscape
from cvxnn._core.result import Status
from cvxnn.landscape.branch_bound import blocks, scheduler, search
from cvxnn.landscape.branch_bound.subtrees import ROOT, Explorer, Subtree
from cvxnn.landscape.claim import claim_of
from cvxnn.landscape.heuristics.flats import find_flats
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.heuristics.partition import balanced_blocks
from cvxnn.landscape.problem import TrainingProblem
from tests.landscape.brute_force import brute_force, switched, teacher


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


@pytest.mark.parametrize("seed", range(8))
def test_a_subset_in_its_own_span_keeps_its_least_loss(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(20, 6)), rng.normal(size=20)
    bias, neurons = seed % 4 > 0, 1 + seed % 2
    X[:7] = bias * X[7] + rng.normal(size=(7, 1 + (seed < 6))) @ X[8 : 9 + (seed < 6)]
    problem = TrainingProblem(X, y, neurons, bias, True)
    part = problem.subset(np.sort(problem.inputs.groups[:7]))
    roots = [Subtree(positives, ROOT) for positives in range(neurons + 1)]
    report = Explorer(part, 1e-9).run(roots, part.total, math.inf, 10**10, False)
    assert (problem.rank, part.rank) == (6 + bias, 3)
    expected = brute_force(X[:7], y[:7], neurons, bias, True)
    assert report.bound * problem.scale**2 == pytest.approx(expected, abs=1e-7)


def test_flats_are_found_where_samples_have_them_and_nowhere_else():
    (X, y, mode), rng = switched(120, 2, 6, 0), np.random.default_rng(0)
    problem = TrainingProblem(X, y, 2, True, True)
    found = [mode[problem.inputs.first[flat]].tolist() for flat in find_flats(problem, 3, rng, math.inf)]
    assert sorted(found) == [[each] * 20 for each in range(6)]
    jittered = TrainingProblem(X + 1e-6 * rng.normal(size=X.shape), y, 2, True, True)
    assert not find_flats(jittered, 3, rng, math.inf)
    assert jittered.subset(np.sort(jittered.inputs.groups[mode == 0])).rank == 8


def test_flats_bound_two_neurons_on_many_inputs_and_the_bound_checks():
    X, y, mode = switched(120, 2, 6, 1)
    whole = started(X, y, 2, output_bias=True)
    bound, problem = blocks.BlockBound(whole), whole.problem
    while bound.rank == 3:
        bound.advance(10**6, scheduler.Scheduler(), lambda: None)
    shown, network = problem.safe_bound(bound.bound), problem.network(whole.best)
    assert 0.4 * network.loss(X, y) < shown < network.loss(X, y)
    for block, least in zip(bound.blocks, bound.shown.min(axis=0), strict=True):
        rows = problem.inputs.first[block]
        alone = landscape.global_optimum(X[rows, :2], y[rows], 2, output_bias=True, threads=1)
        assert len(set(mode[rows])) == 1 and problem.safe_bound(least) <= alone.value
    claim = claim_of(problem, network, 1e-7, bound.shown, bound.blocks)
    found = cvxnn.check(problem.result(network, shown, 1e-7, Status.LIMIT, "", solver="blocks", claim=claim))
    assert found and found.bound == pytest.approx(shown, rel=1e-3)
