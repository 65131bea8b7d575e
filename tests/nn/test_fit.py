import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import cvxnn
from cvxnn.nn import held_out_rows

QUICK = {"hidden": (16, 16), "steps": 300}
INSTANT = {"hidden": (4,), "steps": 10}


def bowl(rows=400, seed=0):
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    return X, (X**2).sum(axis=1) + X[:, 0]


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2, axis=0))


def notes(model):
    return " ".join(model.report.notes)


def test_report_matches_the_rows_and_least_squares(tmp_path):
    X, y = bowl()
    C = np.random.default_rng(1).normal(size=len(y))
    y += np.cos(C) * X[:, 1] + np.sin(C)
    X[3, 0] = y[5] = C[8] = np.nan
    cvxnn.fit(X, y, C, **QUICK).save(tmp_path / "model")
    model, held = cvxnn.load(tmp_path / "model"), held_out_rows(X, y, C)
    used = np.isfinite(X[:, 0] + y + C)
    report, training, design = model.report, used & ~held, np.c_[X, C, np.ones(len(y))]
    assert (report.rows, report.held_out_rows, report.dropped_rows) == (397, held.sum(), 3)
    for reported, rows in ((report.held_out_error, held), (report.training_error, training)):
        assert reported[0] == pytest.approx(rmse(model.predict(X[rows], C[rows]), y[rows]))
    line = np.linalg.lstsq(design[training], y[training])[0]
    assert report.linear_error[0] == pytest.approx(rmse(design[held] @ line, y[held]))
    assert report.held_out_error[0] < 0.2 * report.linear_error[0]
    assert model.region.contains(design[used, :3]).all()
    assert model.output_scale == pytest.approx(y[used].std())
    assert (model.hidden, report.notes) == ((16, 16), ())


def test_held_out_rows_are_not_trained_on():
    X, y = bowl()
    held = np.arange(len(y)) >= 300
    first, second = (cvxnn.fit(X, y + shift * held, validation=held, steps=1) for shift in (0, 100))
    for a, b in zip(first.input_weights[:-1], second.input_weights[:-1], strict=True):
        np.testing.assert_array_equal(a, b)
    assert second.report.held_out_error[0] > 99


def test_units_do_not_matter():
    X, y = bowl()
    scale, offset = np.array([1e-4, 1e6]), np.array([1e8, -1e8])
    model = cvxnn.fit(X * scale + offset, 1e-4 * y + 1e8, **QUICK)
    fresh_X, fresh_y = bowl(seed=1)
    assert rmse((model.predict(fresh_X * scale + offset) - 1e8) / 1e-4, fresh_y) < 0.04


def test_heavy_tails_leave_the_bulk_well_fitted():
    X = np.random.default_rng(0).lognormal(0, 2, (1000, 2))
    X[0] = 1000
    y = abs(X - 1).sum(axis=1)
    model = cvxnn.fit(X, y, hidden=(16, 16))
    assert np.median(abs(model.predict(X) - y)) < 0.05
    assert "'x1', 'x2', 'y' lie over 30 standard deviations" in notes(model)


def test_auto_picks_each_outputs_curvature():
    X, y = bowl()
    model = cvxnn.fit(X, np.c_[y, -abs(X[:, 1])], curvature="auto", **QUICK)
    assert model.curvature == ("convex", "concave")
    assert (np.divide(model.report.held_out_error, model.report.linear_error) < 0.15).all()


def test_wrong_curvature_is_pointed_out():
    X, y = bowl()
    assert "'y' looks concave" in notes(cvxnn.fit(X, -y, **QUICK))


def test_linear_truth_gives_the_linear_model():
    X, _ = bowl()
    model = cvxnn.fit(X[:, 0], X @ [2.0, -3.0] + 7, X[:, 1], **INSTANT)
    assert model.predict(10, context=20) == pytest.approx(-33)
    assert model.hidden == (4,)
    assert "so the model is linear" in notes(model)


def test_noise_alone_is_not_called_a_gain():
    X, _ = bowl()
    model = cvxnn.fit(X, X[:, 0] + np.random.default_rng(2).normal(size=len(X)), **QUICK)
    assert notes(model).startswith("A linear fit predicts 'y' as well")
    assert "looks" not in notes(model)


@pytest.mark.parametrize("bend", [0, 1])
def test_monotone_holds_against_the_data(bend):
    X, _ = bowl()
    C = np.random.default_rng(1).normal(size=len(X))
    Y = bend * X[:, :1] ** 2 * [1, -1] + X[:, 1:] + (bend * C * X[:, 0] - X[:, 0])[:, None]
    monotone = {"x1": "increasing", 1: "decreasing"}
    model = cvxnn.fit(X, Y, C, curvature=["convex", "concave"], monotone=monotone, hidden=(8, 8), steps=100)
    for step in ([0.5, 0], [0, -0.5]):
        assert (model.predict(5 * X + step, 5 * C) - model.predict(5 * X, 5 * C)).min() > -1e-12


def test_monotone_outputs_of_both_curvatures_fit_well():
    x = np.linspace(0, 1, 200)
    Y = np.c_[x**3, 1 - (1 - x) ** 3]
    model = cvxnn.fit(x, Y, curvature=["convex", "concave"], monotone={0: "increasing"}, leak=0.05, **QUICK)
    assert (rmse(model.predict(x), Y) < 0.02).all()


def test_absolute_loss_shrugs_off_outliers():
    X, y = bowl()
    model = cvxnn.fit(X, y + 10 * (np.arange(len(y)) % 20 == 0), loss="absolute", **QUICK)
    assert model.report.metric == "MAE"
    assert np.median(abs(model.predict(X) - y)) < 0.05


def test_logistic_loss_learns_a_disc():
    X, _ = bowl(1000)
    outside = (X**2).sum(axis=1) > 0.5
    model = cvxnn.fit(X, outside, loss="logistic", **QUICK)
    assert (model.link, model.report.metric) == ("logit", "log loss")
    assert ((model.predict_proba(X) > 0.5) == outside).mean() > 0.97


def test_constant_columns_are_ignored_or_predicted():
    X, y = bowl()
    constant = np.full(len(y), 0.1)
    model = cvxnn.fit(np.c_[X, constant], np.c_[y, constant], constant, **QUICK)
    predicted = model.predict(np.c_[X, constant], constant)
    np.testing.assert_array_equal(model.predict(np.c_[X, constant + 9], constant - 9), predicted)
    np.testing.assert_array_equal(predicted[:, 1], constant)
    assert rmse(predicted[:, 0], y) < 0.04
    assert model.output_scale[1] == 0
    assert "ignored: 'x3', 'c1'" in notes(model)
    assert "that constant: 'y2'" in notes(model)


def test_tables_mappings_and_arrays_agree():
    X, y = bowl(30)
    frame = pd.DataFrame({"flow": X[:, 0], "load": X[:, 1], "cost": y})
    names = {"input_names": ["flow"], "context_names": "load", "output_names": "cost"}
    models = [
        cvxnn.fit(frame[["flow"]], frame["cost"], frame[["load"]], **INSTANT),
        cvxnn.fit({"flow": list(X[:, 0])}, {"cost": y}, {"load": X[:, 1]}, **INSTANT),
        cvxnn.fit(torch.tensor(X[:, 0]), y.tolist(), X[:, 1:], **names, **INSTANT),
    ]
    assert len({model.fingerprint for model in models}) == 1
    assert models[0].input_names + models[0].context_names + models[0].output_names == tuple(frame)


def test_seed_alone_decides_and_torch_is_left_as_found():
    X, y = bowl(50)

    def fingerprint(seed=0):
        return cvxnn.fit(X[:, 0], y, X[:, 1], seed=seed, **INSTANT).fingerprint

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    expected = fingerprint()
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    assert fingerprint(1) != expected
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert fingerprint() == expected
    try:
        torch.set_default_dtype(torch.float64)
        assert fingerprint() == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_fit_is_quiet_and_imports_no_compiler():
    code = (
        "import sys, cvxnn; cvxnn.fit(range(20), range(20), steps=2); print('torch._dynamo' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("False\n", "")


def test_autocast_changes_nothing():
    X, y = bowl(50)
    with torch.autocast("cpu"):
        inside = cvxnn.fit(X[:, 0], y, X[:, 1], **INSTANT)
        assert torch.is_autocast_enabled("cpu")
    assert inside.fingerprint == cvxnn.fit(X[:, 0], y, X[:, 1], **INSTANT).fingerprint


def test_marks_are_gaps():
    X, y = bowl(60)
    marked, blank = np.c_[X, y], np.c_[X, y]
    marked[[4, 9, 30], [0, 1, 2]], blank[[4, 9, 30], [0, 1, 2]] = (-999, 32767, -9999), np.nan
    first, second = (cvxnn.fit(table[:, 0], table[:, 2], table[:, 1], **INSTANT) for table in (marked, blank))
    assert first.fingerprint == second.fingerprint
    assert first.report.dropped_rows == 3
    assert "'c1' holds 1 impossible value, such as 32767" in notes(first)


def test_weights_decide_between_two_meters():
    X, y = bowl()
    good = np.random.default_rng(1).random(len(y)) < 0.5
    weights = np.where(good, 1, 1e-4)
    weights[0] = 0
    model = cvxnn.fit(X, y + ~good, weights=weights, **QUICK)
    assert rmse(model.predict(X), y) < 0.05
    assert abs(model.uncertainty.posteriors[0].mean(X) - y).max() < 0.02
    assert model.report.dropped_rows == 1
    held, design = (
        held_out_rows(X, y + ~good, weights=weights),
        np.c_[X, X**2, X.prod(axis=1), np.ones(len(y))],
    )
    root = np.sqrt(weights * ~held)
    errors = design @ np.linalg.lstsq(design * root[:, None], (y + ~good) * root)[0] - y - ~good
    assert model.report.quadratic_error[0] ** 2 == pytest.approx(
        np.average(errors[held] ** 2, weights=weights[held])
    )


def test_a_drifting_log_reports_its_error_on_later_rows():
    X, y = bowl(750)
    y = y + np.linspace(0, 2, 750) + np.random.default_rng(1).normal(0, 0.1, 750)
    model = cvxnn.fit(X[:600], y[:600], **QUICK)
    assert model.report.later_rows and "time series" in notes(model)
    np.testing.assert_array_equal(held_out_rows(X[:600], y[:600]), np.arange(600) >= 480)
    # The last fifth lies 0.8 above the rest on average; rows drawn at random would show about 0.47.
    assert model.report.held_out_error[0] == pytest.approx(0.8, rel=0.15)
    assert held_out_rows(X[:600], y[:600], time_series=False)[:480].any()


def test_shuffled_and_sorted_rows_are_no_series():
    X, y = bowl()
    for order in (np.arange(len(y)), X[:, 0].argsort(), y.argsort()):
        assert held_out_rows(X[order], y[order])[:200].any()
    assert not held_out_rows(X, y, time_series=True)[:320].any()


def test_a_teacher_that_is_unsure_at_its_optima_teaches_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300, 2))
    y = (X**2).sum(axis=1) + rng.normal(0, 0.05, 300)
    plain = cvxnn.fit(X, y, uncertainty=False, **QUICK).predict(X)
    assert abs(cvxnn.fit(X, y, **QUICK).predict(X) - plain).max() > 1e-3
    monkeypatch.setattr("cvxnn.nn.fitting.focus.distil._UNSURE", 1e-3)
    untaught = cvxnn.fit(X, y, **QUICK)
    np.testing.assert_allclose(untaught.predict(X), plain, atol=1e-9)
    assert untaught.uncertainty is not None
