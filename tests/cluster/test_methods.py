"""Gradient descent, the lower bound, the comparison and the sweep."""

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_blobs

from cvxnn import InputError
from cvxnn.cluster import SoftKMeans, check_bound, compare, lower_bound, objective, sweep_gamma

IRIS = load_iris().data


@pytest.mark.parametrize("method", ["gradient", "projected_gradient"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_gradient_methods_work_at_any_scale(method, scale, offset):
    X = IRIS * scale + offset
    model = SoftKMeans(3, gamma=scale**2, method=method, max_iter=150, random_state=0).fit(X)
    assert model.objective_ / scale**2 == pytest.approx(222.06, abs=0.02)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_softmax_lets_points_change_cluster():
    options = {"gamma": 0.0, "init": IRIS[[0, 60, 50]]}
    model = SoftKMeans(3, method="gradient", **options).fit(IRIS)
    assert model.trace_[-1, 1] == pytest.approx(SoftKMeans(3, **options).fit(IRIS).objective_, rel=1e-3)


def test_comparison():
    weights = np.random.default_rng(0).integers(0, 3, 150)
    comparison = compare(IRIS, 3, 1.0, sample_weight=weights, steps=200, random_state=0)
    closed, softmax, projected, _ = comparison.runs.values()
    for run in comparison.runs.values():
        assert run.objective == pytest.approx(objective(IRIS, run.centers, 1.0, run.memberships, weights))
        assert (np.diff(run.trace[:, 0]) >= 0).all() and 0 <= run.gap < 1e-3 and run.agreement > 0.99
    assert softmax.sparsity == 0 and closed.sparsity > 0.5 and projected.sparsity > 0.3
    assert (np.diff(projected.trace[:, 1]) < 1e-10).all()
    assert "projected_gradient" in str(comparison)


def test_gradient_refuses_what_it_cannot_store(monkeypatch):
    monkeypatch.setattr("cvxnn.cluster.inputs.MAX_MEMBERSHIPS", 100)
    with pytest.raises(InputError, match="Use the closed form"):
        SoftKMeans(3, method="gradient").fit(IRIS)


@pytest.mark.parametrize("spread", [1.0, 1e-4])
def test_bound_proves_separate_clusters(spread):
    X = make_blobs(30, centers=[[0, 0], [9, 0], [0, 9]], cluster_std=spread, random_state=0)[0] + 1e4
    weights = np.random.default_rng(0).uniform(0.5, 2, 30)
    model = SoftKMeans(3, gamma=0.0, random_state=0).fit(X, sample_weight=weights)
    result = lower_bound(model, X, weights)
    assert result.status == "optimal" and result.value == model.objective_
    assert check_bound(**result.certificate) == result.bound < result.value


@pytest.mark.parametrize("seed", range(4))
def test_bound_holds_for_a_poor_fit_and_any_multipliers(seed):
    rng = np.random.default_rng(seed)
    X, gamma = rng.normal(size=(12, 2)), 0.1 * (seed % 2)
    result = lower_bound(SoftKMeans(3, gamma=gamma, init=X[:3] + 1, max_iter=1).fit(X), X)
    best = SoftKMeans(3, gamma=gamma, random_state=0).fit(X).objective_
    assert 0.6 * best < result.bound <= best and result.status == "feasible"
    for size in 1e-3, 1.0, 1e3:
        multipliers = result.certificate["multipliers"] + size * rng.normal(size=(12, 12))
        assert check_bound(**{**result.certificate, "multipliers": multipliers}) <= best


def test_bound_at_its_limits():
    X = np.random.default_rng(0).normal(size=(501, 2))
    model = SoftKMeans(3, gamma=0.0, search=0, random_state=0).fit(X)
    result = lower_bound(model, X[:60], time_limit=0)
    assert result.status == "limit" and 0 <= result.bound < result.value
    assert lower_bound(SoftKMeans(1, gamma=2.0).fit(X[:20]), X[:20]).status == "optimal"
    with pytest.raises(InputError, match="at most 500"):
        lower_bound(model, X)


def test_sweep_runs_from_hard_to_merged():
    sweep = sweep_gamma(IRIS, 3, random_state=0)
    assert sweep.support[0] < 1.05 and sweep.support[-1] == 3
    assert sweep.confidence[-1] == pytest.approx(1 / 3, abs=1e-3) and (np.diff(sweep.objectives) > 0).all()
    assert sweep_gamma(IRIS, 3, [1, 0], random_state=0).objectives == pytest.approx([78.85, 222.06], abs=5e-3)


def test_limits_are_checked_before_any_fit(monkeypatch):
    monkeypatch.delattr("cvxnn.cluster.estimator.prepare")
    X = np.arange(10_001.0)[:, None]
    for call in (
        lambda: SoftKMeans(5000, method="gradient").fit(X),
        lambda: compare(X, 5000),
    ):
        with pytest.raises(InputError, match="10,001 × 5,000 memberships"):
            call()
    with pytest.raises(InputError, match="Give 1 to 1,000"):
        sweep_gamma(X, 2, np.arange(1001))
