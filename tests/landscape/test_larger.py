import time

import cvxpy as cp
import numpy as np
import pytest

from cvxnn import landscape
from cvxnn.landscape.heuristics import incumbent as local
from cvxnn.landscape.problem import TrainingProblem, WhitenedNetwork
from tests.landscape.brute_force import ray_features, teacher

METHODS = ["ball", "hashing", "kmeans", "subsets"]


@pytest.mark.parametrize("method", METHODS[:3])
def test_representatives_keep_the_means(method):
    X, y = teacher(400, 2, 2, 0.1, 0)
    few = landscape.reduce_samples(X * [1, 1e4], y, 30, method)
    assert 15 <= len(few.y) <= 30
    assert few.counts.sum() == 400
    assert few.counts @ few.y == pytest.approx(y.sum())


@pytest.mark.parametrize(
    ("method", "shape"), list(zip(METHODS, [(300, 1, 2), (200, 2, 2), (150, 6, 1), (300, 6, 1)], strict=True))
)
def test_reductions_enclose_the_optimum(method, shape):
    X, y = teacher(*shape, 0.1, 1)
    optimum = landscape.global_optimum(X, y, shape[2])
    result = landscape.approximate_optimum(X, y, shape[2], method=method, size=40, time_limit=0.4)
    assert result.bound <= optimum.value
    assert optimum.bound <= result.value == result.network.loss(X, y)
    assert (result.status == "optimal") == (result.gap <= 1e-7 * result.value + 1e-11 * y @ y)


@pytest.mark.parametrize(
    ("seed", "bias", "output_bias"), [(0, True, False), (1, True, True), (2, False, False)]
)
def test_weight_decay_equals_the_full_convex_program(seed, bias, output_bias):
    X, y = teacher(7, 2, 2, 0.3, seed)
    X = X.round() if seed else X
    rows = np.column_stack([X, np.ones(7)]) if bias else X
    on = np.array([cell.sum(axis=1) > 0 for cell in ray_features(X, bias)] * 2).T
    v, signs = cp.Variable((rows.shape[1], on.shape[1])), np.repeat([1, -1], on.shape[1] // 2)
    outputs = cp.multiply(on, rows @ v) @ signs + (cp.Variable() if output_bias else 0)
    objective = cp.sum_squares(outputs - y) + 0.2 * cp.sum(cp.norm(v, axis=0))
    expected = cp.Problem(cp.Minimize(objective), [cp.multiply(2 * on - 1, rows @ v) >= 0]).solve("CLARABEL")
    result = landscape.weight_decay_optimum(X, y, 0.1, bias=bias, output_bias=output_bias)
    assert (result.status, result.value) == ("optimal", pytest.approx(expected, rel=1e-6))
    assert result.gap < 1e-7 * result.value


def test_strong_decay_leaves_no_neuron():
    result = landscape.weight_decay_optimum([0, 1, 2], [-1, 2, 2], 100)
    assert (result.status, result.value) == ("optimal", 9)


def test_too_many_cells_give_no_proof():
    result = landscape.weight_decay_optimum(*teacher(60, 8, 2, 0.1, 0), 0.1, time_limit=0.2)
    assert result.status != "optimal"
    assert 0 < result.bound < result.value


@pytest.mark.parametrize("output_bias", [False, True])
def test_a_step_that_would_outlast_the_deadline_gives_way_to_lighter_ones(output_bias, monkeypatch):
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    problem = TrainingProblem(X, 3 * output_bias + abs(X @ [1, 2] + 1), 2, True, output_bias)
    incumbent = local.Incumbent(problem, np.random.default_rng(0), time.perf_counter() + 100)
    incumbent.step_effort = 10**12
    monkeypatch.delattr(local, "_improve")
    incumbent.descend(WhitenedNetwork(np.ones(2), np.array([1.0, 1, 0, -1, -1, 0, 0])[: problem.size]))
    assert problem.loss(incumbent.best) == pytest.approx(incumbent.loss, abs=1e-9)
    assert incumbent.loss < 1e-8 * problem.total
