"""The membership and centre steps, against cvxpy, autograd and plain NumPy."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from cvxnn import InputError
from cvxnn.cluster import best_memberships, objective
from cvxnn.cluster.cost import total_cost
from cvxnn.cluster.points import Points


def sorted_projection(squares, gamma):
    if gamma == 0:
        return np.eye(squares.shape[1])[squares.argmin(axis=1)]
    v = (squares.min(axis=1, keepdims=True) - squares) / (2 * gamma)
    levels = (np.sort(v)[:, ::-1].cumsum(axis=1) - 1) / np.arange(1, v.shape[1] + 1)
    return np.maximum(v - levels.max(axis=1, keepdims=True), 0)


@pytest.mark.parametrize("gamma", [0.05, 1.0, 30.0])
def test_membership_step_is_the_quadratic_program(gamma):
    rng = np.random.default_rng(0)
    X, centers = rng.normal(size=(21, 3)), rng.normal(size=(6, 3))
    squares = cdist(X, centers, "sqeuclidean")
    S = cp.Variable(squares.shape, nonneg=True)
    cost = cp.sum(cp.multiply(S, squares)) + gamma * cp.sum_squares(S)
    problem = cp.Problem(cp.Minimize(cost), [cp.sum(S, axis=1) == 1])
    problem.solve(solver="OSQP", eps_abs=1e-11, eps_rel=1e-11, polishing=True, max_iter=100_000)
    assert np.abs(Points(X, None, 6).memberships(centers, gamma) - S.value).max() < 1e-8
    assert np.abs(best_memberships(squares, gamma) - S.value).max() < 1e-8
    assert objective(X, centers, gamma) == pytest.approx(problem.value, rel=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_sweep_equals_numpy_for_any_shape(seed):
    rng = np.random.default_rng(seed)
    n, dim, clusters = rng.integers(1, [70, 20, 38])
    X, centers, weights = rng.normal(size=(n, dim)), rng.normal(size=(clusters, dim)), rng.random(n)
    gamma = rng.choice([0.0, 1e-3, 0.5, 5.0, 1e4])
    squares = cdist(X, centers, "sqeuclidean")
    S = sorted_projection(squares, gamma)
    labels, nearest, memberships = np.empty(n, np.int32), np.empty(n), np.zeros((n, clusters))
    points = Points(np.asfortranarray(X) if seed % 2 else X, weights, clusters)
    state = points.sweep(centers, gamma, labels, nearest, memberships)
    masses = weights @ S
    np.testing.assert_allclose(memberships, S, atol=1e-10)
    np.testing.assert_array_equal(labels, squares.argmin(axis=1))
    np.testing.assert_allclose(nearest, squares.min(axis=1))
    np.testing.assert_allclose(state.means * masses[:, None], (S.T * weights) @ X, atol=1e-9)
    assert state.empty == (masses == 0).sum()
    assert state.objective == pytest.approx(weights @ ((S * squares).sum(1) + gamma * (S**2).sum(1)))
    assert state.objective == pytest.approx(objective(X, centers, gamma, S, weights))


def test_totals_are_the_gradient_in_the_centres():
    rng = np.random.default_rng(1)
    X, centers = rng.normal(size=(40, 3)), rng.normal(size=(4, 3))
    points, C = Points(X, None, 4), torch.tensor(centers, requires_grad=True)
    squares = (torch.tensor(X)[:, None] - C).square().sum(dim=2)
    S = torch.tensor(points.memberships(centers, 0.8))
    total_cost(S, squares, 0.8, torch.ones(40, dtype=torch.float64)).backward()
    np.testing.assert_allclose(-2 * points.sweep(centers, 0.8).totals[:, :-1], C.grad, atol=1e-12)


@pytest.mark.parametrize("gamma", [5e-324, 1e-300, 1e-12])
def test_tiny_gamma_beside_huge_distances(gamma):
    assert best_memberships([[1e180, 1e180, 3e190]], gamma).tolist() == [[0.5, 0.5, 0.0]]


def test_objective_refuses_rows_off_the_simplex():
    with pytest.raises(InputError, match="adding up to 1"):
        objective([[0.0]], [[0.0], [1.0]], 1.0, [[0.5, 0.6]])
