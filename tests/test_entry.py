"""`cvxnn.load` and `cvxnn.check`, for every job."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cvxnn
from cvxnn import cluster, compare, control, invertible, landscape
from cvxnn._core.files import write_archive
from tests.landscape.brute_force import teacher

TESTS = Path(__file__).parent
X, Y = teacher(12, 2, 2, 0.3, 0)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("model/saved/model-1.cvxnn", cvxnn.ConvexModel),
        ("invertible/saved/flow.zip", invertible.InvertibleResNet),
        ("invertible/saved/density.zip", invertible.Density),
        ("invertible/saved/classifier.zip", invertible.InvertibleClassifier),
        ("landscape/saved/inputs-2.proof", landscape.Certificate),
    ],
)
def test_released_files_of_every_kind_open(file, kind):
    assert type(cvxnn.load(TESTS / file)) is kind


def test_dynamics_and_networks_open_and_other_files_say_where_they_belong(tmp_path):
    tank = cvxnn.ConvexModel.from_weights([[[0.5, 1]]], [], [[0]])
    control.Dynamics.from_model(tank, 1, 1).save(tmp_path / "tank")
    assert cvxnn.load(tmp_path / "tank").model.fingerprint == tank.fingerprint
    (tmp_path / "net.json").write_text(json.dumps(landscape.ReluNetwork([[2.0]], [-2.0], [1.0]).to_dict()))
    assert cvxnn.load(tmp_path / "net.json").predict([3]) == 4
    write_archive(tmp_path / "new", "novelty", 1, {}, {})
    for path, remedy in [
        (tmp_path / "new", "Upgrade"),
        (TESTS / "landscape/saved/begun.checkpoint", "search"),
    ]:
        with pytest.raises(cvxnn.InputError, match=remedy):
            cvxnn.load(path)


def test_loading_a_model_imports_no_other_job():
    script = "import sys, cvxnn; cvxnn.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, TESTS / "model/saved/model-1.cvxnn"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True, cwd=TESTS.parent).stdout
    assert not {"torch", "numba", "scipy", "cvxnn.solve", "cvxnn.landscape"} & set(modules.split())


def clustering(gamma):
    points = np.repeat(9 * np.eye(3), 4, axis=0) + X[:, :1]
    return cluster.lower_bound(cluster.SoftKMeans(3, gamma=gamma, random_state=0).fit(points), points)


JOBS = {
    "certificate": (lambda: landscape.global_optimum(X, Y, 2, certificate=True), "optimal"),
    "no certificate": (lambda: landscape.global_optimum(X, Y, 2, output_bias=True), "optimal"),
    "exhaustive": (lambda: landscape.global_optimum(X, Y, method="exhaustive"), "optimal"),
    "approximate": (lambda: landscape.approximate_optimum(X, Y, size=5, time_limit=None), "optimal"),
    "no time": (lambda: landscape.global_optimum(*teacher(60, 2, 3, 1, 0), 3, time_limit=0), "feasible"),
    "decay": (lambda: landscape.weight_decay_optimum(X, Y, 0.1, output_bias=True), "optimal"),
    "wide decay": (lambda: landscape.weight_decay_optimum(*teacher(60, 8, 1, 0, 0), 9.0), "feasible"),
    "hard clusters": (lambda: clustering(0.0), "optimal"),
    "soft clusters": (lambda: clustering(1.0), "feasible"),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_jobs_result_checks_and_no_false_claim_does(job):
    solve, status = JOBS[job]
    found = cvxnn.check(result := solve())
    assert found and found.status == status
    assert (found.value, found.bound) == pytest.approx((result.value, result.bound), rel=1e-6)
    changes = [{"value": 0.99 * result.value}, {"bound": 1.01 * result.value}, {"point": result.x + 0.1}]
    for change in changes + [{"status": cvxnn.Status.OPTIMAL}] * (status != "optimal"):
        assert not cvxnn.check(replace(result, **change))
    with pytest.raises(cvxnn.InputError, match="float64"):
        cvxnn.check(result, exact=True)


@pytest.mark.parametrize("wrong", [-1, float("nan"), True, "1"])
def test_every_job_refuses_the_same_time_limits(wrong):
    model = cluster.SoftKMeans(2, gamma=0.0, random_state=0).fit(X)
    for job, *arguments in [
        (landscape.global_optimum, X, Y),
        (landscape.approximate_optimum, X, Y),
        (landscape.gradient_descent, X, Y),
        (landscape.weight_decay_optimum, X, Y, 1.0),
        (landscape.verify, X, Y, ([[1.0, 1.0]], [1.0])),
        (cluster.lower_bound, model, X),
    ]:
        with pytest.raises(cvxnn.InputError, match="time_limit must be a number of seconds"):
            job(*arguments, time_limit=wrong)


def test_success_has_one_meaning():
    options = {"starts": 30, "steps": 300, "seed": 1}
    close, common = landscape.compare_descent(X, Y, 2, **options), compare.relu_training(X, Y, 2, **options)
    assert 0 < close.success_rate == common.success_rate < 1
    np.testing.assert_array_equal(close.excess, common.excess[-1])
