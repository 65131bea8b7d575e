"""`SoftKMeans` in closed form: its optima, its contract, and awkward input."""

import itertools
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from cvxnn import InputError
from cvxnn.cluster import SoftKMeans, objective

IRIS = load_iris().data


def fit(X, clusters=3, sample_weight=None, **options):
    return SoftKMeans(clusters, **{"random_state": 0, **options}).fit(X, sample_weight=sample_weight)


@pytest.mark.filterwarnings("ignore:X has fewer distinct rows")
def test_scikit_learn_contract():
    results = check_estimator(SoftKMeans(search=0.1), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_iris():
    model = fit(IRIS, gamma=1.0)
    S = model.predict_proba(IRIS)
    assert model.objective_ == pytest.approx(222.06, abs=5e-3)
    assert model.objective_ == pytest.approx(objective(IRIS, model.cluster_centers_, 1.0, S), rel=1e-12)
    assert model.score(IRIS) == -model.objective_
    assert model.converged_ and model.residual_ < 1e-7
    np.testing.assert_allclose(model.cluster_centers_, S.T @ IRIS / S.sum(axis=0)[:, None], atol=1e-7)
    np.testing.assert_array_equal(model.sparse_memberships(IRIS).toarray(), S)
    np.testing.assert_array_equal(model.labels_, S.argmax(axis=1))


@pytest.mark.parametrize("seed", range(10))
def test_zero_gamma_finds_the_brute_force_optimum(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(8, 2)), rng.uniform(0.2, 3, 8)
    S = np.eye(3)[list(itertools.product(range(3), repeat=8))] * weights[:, None]
    explained = (np.einsum("pij,id->pjd", S, X) ** 2).sum(axis=2) / np.maximum(S.sum(axis=1), 1e-300)
    best = weights @ (X**2).sum(axis=1) - explained.sum(axis=1).max()
    assert fit(X, 3, weights, gamma=0.0).objective_ == pytest.approx(best, rel=1e-10)


def test_search_is_no_worse_than_many_restarts():
    X = np.random.default_rng(0).random((200, 2))
    restarts = KMeans(15, n_init=30, random_state=0).fit(X).inertia_
    assert fit(X, 15, gamma=0.0).objective_ <= restarts < fit(X, 15, gamma=0.0, search=0).objective_
    assert fit(X, 15, gamma=0.0, search=0, n_init=20).objective_ < fit(X, 15, gamma=0.0, search=0).objective_


@pytest.mark.parametrize("search", [0, 0.2])
@pytest.mark.parametrize("gamma", [0.0, 0.1, 0.5])
def test_objective_never_rises(gamma, search):
    model = fit(np.random.default_rng(2).normal(size=(600, 3)), 7, gamma=gamma, search=search, tol=0)
    assert len(model.trace_) > 2 and (np.diff(model.trace_[:, 1]) <= 0).all()
    assert model.trace_[-1, 1] == pytest.approx(model.objective_, rel=1e-12)


def test_weights_count_as_repeats():
    weights = np.random.default_rng(0).integers(0, 4, len(IRIS))
    weighted, repeated = fit(IRIS, 5, weights), fit(IRIS.repeat(weights, axis=0)[::-1], 5)
    np.testing.assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.objective_ == pytest.approx(repeated.objective_)


@pytest.mark.parametrize(("scale", "offset"), [(1e-40, 0), (1e40, 0), (1, 1e8)])
def test_units_and_offset_change_nothing(scale, offset):
    plain, moved = fit(IRIS), fit(IRIS * scale + offset, random_state=1)
    assert moved.gamma_ / scale**2 == pytest.approx(plain.gamma_, rel=1e-3)
    assert moved.objective_ / scale**2 == pytest.approx(plain.objective_, rel=1e-3)
    assert adjusted_rand_score(plain.labels_, moved.labels_) == 1
    exact = fit(IRIS * scale + offset, gamma=scale**2)
    assert exact.objective_ / scale**2 == pytest.approx(fit(IRIS, gamma=1).objective_, rel=1e-7)


@pytest.mark.parametrize("gamma", [None, 1e-200])
def test_a_far_cluster_does_not_blur_near_ones(gamma):
    X, truth = make_blobs(90, centers=[[0, 0], [12, 0], [1e9, 1e9]], random_state=0)
    assert adjusted_rand_score(truth, fit(X, gamma=gamma).labels_) == 1


def test_large_data_keeps_small_far_clusters_on_any_threads_and_layout():
    X, truth = make_blobs([20_000] * 3 + [3], 6, center_box=(-40, 40), random_state=0)
    X[truth == 3] += 5000
    one, two = fit(X, 4, threads=1), fit(np.asfortranarray(X), 4, threads=3)
    assert adjusted_rand_score(truth, one.labels_) == 1
    np.testing.assert_array_equal(one.cluster_centers_, two.cluster_centers_)
    np.testing.assert_array_equal(one.labels_, two.predict(X))


@pytest.mark.parametrize("order", "CF")
def test_float32_is_fitted_without_a_copy(order):
    X = np.array(make_blobs(200_000, 8, centers=6, random_state=0)[0], np.float32, order=order)
    fit(X[:50].copy(order))
    tracemalloc.start()
    model = fit(X, 6, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes and model.cluster_centers_.dtype == np.float32
    assert model.objective_ == pytest.approx(objective(X, model.cluster_centers_, model.gamma_), rel=1e-12)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


def test_empty_clusters_are_refilled():
    model = fit(IRIS, init=[IRIS[0], [1e3] * 4, [2e3] * 4], gamma=0.1)
    assert np.bincount(model.labels_, minlength=3).min() > 0 and model.converged_


def test_stopping_early_is_reported():
    model = fit(IRIS, init=IRIS[:3], gamma=0.5, max_iter=1)
    assert not model.converged_ and model.n_iter_ == 1 and model.residual_ > 1e-2
    np.testing.assert_array_equal(model.labels_, model.predict(IRIS))


@pytest.mark.parametrize("repeats", [5, 5000])
def test_fewer_distinct_rows_than_clusters(repeats):
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        model = fit(np.repeat([[0.1, 1.0], [2.0, 3.3]], repeats, axis=0), 4)
    assert model.objective_ == 0 and model.labels_[0] != model.labels_[-1]


@pytest.mark.parametrize("gamma", [50.0, 1e200])
def test_merged_centres_are_reported(gamma):
    with pytest.warns(ConvergenceWarning, match="3 of the 3 centres have merged"):
        model = fit(IRIS, gamma=gamma)
    np.testing.assert_allclose(model.cluster_centers_, [IRIS.mean(axis=0)] * 3, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(IRIS), 1 / 3, atol=1e-4)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[0.0], [np.nan], [1.0]], {}, "NaN at row 1, column 0"),
        ([[0.0], [1.0]], {}, "more clusters than rows"),
        (IRIS * 1e200, {}, "Change the units"),
        (IRIS * 1e-200, {}, "Change the units"),
        (pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")}), {}, "table of numbers"),
        (IRIS, {"gamma": -1}, "gamma must be"),
        (IRIS, {"gamma": np.nan}, "gamma must be"),
        (IRIS, {"method": "newton"}, "method must be"),
        (IRIS, {"init": IRIS[:2]}, "init has 2 centres"),
        (IRIS, {"random_state": -1}, "random_state must be"),
        (IRIS, {"sample_weight": -np.ones(150)}, "negative"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(InputError, match=message):
        fit(X, **options)


def test_closed_form_imports_neither_torch_nor_cvxpy():
    code = (
        "import sys; from cvxnn import cluster; cluster.SoftKMeans(2).fit([[0.], [1.], [5.]]);"
        "print({'torch', 'cvxpy'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).strip() == "set()"
