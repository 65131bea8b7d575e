import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from cvxnn import InputError, invertible
from cvxnn._core.files import write_archive
from cvxnn.invertible import Density, InvertibleResNet, fit_classifier, fit_density

SMALL = {"blocks": 3, "hidden": (16,)}


def plant(n, seed=0):
    """Simulated rows far from unit scale, and their true log-density."""
    a, b = np.random.default_rng(seed).normal(size=(2, n))
    rows = pd.DataFrame({"pressure": 1e7 + 50 * a, "leak": 1e-4 * (a**2 + 0.5 * b)})
    return rows, stats.norm.logpdf(a) + stats.norm.logpdf(b) - np.log(50 * 1e-4 * 0.5)


@pytest.fixture(scope="module")
def density():
    return fit_density(plant(8000)[0], steps=200, blocks=6, hidden=(32,))


def test_fit_nears_the_true_density_in_the_users_units(density):
    rows, truth = plant(2000, seed=1)
    assert abs(np.mean(truth - density.log_prob(rows))) < 0.05
    assert np.mean(truth - density.gaussian_log_prob(rows)) > 0.9
    assert density.report.log_likelihood == pytest.approx(truth.mean(), abs=0.15)
    samples = density.sample(2000, seed=0)
    for column, name in enumerate(density.names):
        assert stats.ks_2samp(samples[:, column], rows[name]).statistic < 0.06


def test_columns_are_matched_by_name_and_far_rows_score_lowest(density):
    rows = plant(40)[0]
    assert np.array_equal(
        density.log_prob(rows[["leak", "pressure"]].assign(note="a")), density.log_prob(rows.to_numpy())
    )
    near, far, absurd = density.log_prob([[1e7, 0], [1e7, 1], [1e300, 0]])
    assert near > far > absurd == -np.inf
    with pytest.raises(InputError, match="leak"):
        density.log_prob(rows[["pressure"]])


def test_density_survives_saving(density, tmp_path):
    density.save(tmp_path / "d")
    state = torch.get_rng_state()
    loaded, rows = invertible.load(tmp_path / "d"), plant(50)[0]
    assert torch.equal(state, torch.get_rng_state())
    assert (loaded.names, loaded.report) == (density.names, density.report)
    assert np.array_equal(loaded.log_prob(rows), density.log_prob(rows))
    assert np.array_equal(loaded.sample(9, seed=3), density.sample(9, seed=3))
    assert not np.array_equal(loaded.sample(9), loaded.sample(9))


@pytest.mark.parametrize("kind", ["flow", "density", "classifier"])
def test_files_of_format_1_give_what_they_gave(kind):
    folder = Path(__file__).parent / "saved"
    case = json.loads((folder / "expected.json").read_text())[kind]
    model = invertible.load(folder / f"{kind}.zip")
    with torch.no_grad():
        found = model.predict_proba(case["x"]) if kind == "classifier" else model.log_prob(case["x"])
    np.testing.assert_allclose(found, case["result"], rtol=1e-5)


def test_wrong_and_damaged_files(density, tmp_path):
    path = tmp_path / "file"
    write_archive(path, "model", 1, {}, {})
    with pytest.raises(InputError, match="holds a cvxnn model"):
        invertible.load(path)
    InvertibleResNet(2, 1).save(path)
    with pytest.raises(InputError, match="density is needed"):
        Density.load(path)
    density.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name, array in [
        ("state/layers.0.shift", [np.nan, 0]),
        ("state/layers.0.shift", [0.0]),
        ("factor", np.zeros((2, 2))),
    ]:
        np.save(stream := io.BytesIO(), array)
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in {**members, f"{name}.npy": stream.getvalue()}.items():
                archive.writestr(member, content)
        with pytest.raises(InputError, match="damaged"):
            invertible.load(path)


def test_fit_is_repeatable_drops_gaps_and_leaves_torch_alone():
    rows, state = plant(200)[0], torch.get_rng_state()
    gappy = pd.concat([rows, pd.DataFrame({"pressure": [1e7], "leak": [np.nan]})])
    first, second = (fit_density(data, steps=10, **SMALL) for data in (rows, gappy))
    assert first.report == second.report
    assert torch.equal(state, torch.get_rng_state())


def test_a_gaussian_is_kept_when_the_flow_only_memorises():
    rows = np.random.default_rng(0).normal(size=(40, 6))
    held = np.arange(40) < 10
    fitted = fit_density(rows, validation=held, steps=30, learning_rate=0.1, **SMALL)
    expected = stats.multivariate_normal(rows[~held].mean(0), np.cov(rows[~held].T, bias=True)).logpdf(rows)
    assert fitted.report.best_step == 0
    np.testing.assert_allclose(fitted.log_prob(rows), expected, rtol=1e-5)
    assert fitted.report.log_likelihood == pytest.approx(expected[held].mean())


def test_one_faulty_held_out_row_does_not_choose_the_weights():
    rows, held = plant(600)[0], np.arange(600) < 100
    clean = fit_density(rows, validation=held, steps=25, **SMALL)
    rows.loc[0, "leak"] = -9999
    faulty = fit_density(rows, validation=held, steps=25, **SMALL)
    assert faulty.report.best_step == clean.report.best_step > 0


def test_copies_of_a_row_are_held_out_together():
    report = fit_density(np.tile(np.arange(41.0) ** 2, 7), steps=2, **SMALL).report
    assert report.held_out_rows == 6 * 7


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.assign(valve=1.0), {}, "'valve' has one value"),
        (lambda rows: rows.assign(twice=2 * rows.leak), {}, "'twice' is a linear combination"),
        (lambda rows: rows[:10], {}, "at least 20 different rows"),
        (lambda rows: rows * 1e200, {}, "Change its unit"),
        (lambda rows: np.zeros((5, 257)), {}, "1 to 256 columns"),
        (lambda rows: rows, {"names": ["a", "a"]}, "more than one column"),
        (lambda rows: rows, {"validation": 0.9}, "validation"),
        (lambda rows: rows, {"validation": np.ones(100, bool)}, "validation"),
        (lambda rows: rows, {"device": "abacus"}, "device"),
    ],
)
def test_tables_without_a_density_are_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        fit_density(change(plant(100)[0]), **options)


def test_classifier_learns_what_a_line_cannot_and_inverts(tmp_path):
    points = np.random.default_rng(0).normal(size=(900, 2))
    labels = pd.Series(np.where(points[:, 0] * points[:, 1] > 0, "même", "opposite"))
    rows = pd.DataFrame(300 + 20 * points, columns=["a", "b"])
    fit_classifier(rows[:600], labels[:600], steps=150, blocks=4).save(tmp_path / "c")
    model = invertible.load(tmp_path / "c")
    assert np.mean(model.predict(rows[600:][["b", "a"]]) == labels[600:]) > 0.9
    np.testing.assert_allclose(model.inverse(model.features(rows)).detach(), rows, rtol=1e-5)
    with pytest.raises(InputError, match="not finite"):
        model.predict(torch.full((1, 2), torch.nan))


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((4, 8, 8), [0, 1, 0, 1], "missing axis"),
        ((4, 2), [0, 1, 0], "each of the 4 samples"),
        ((4, 2), [1, 1, 1, 1], "number of classes"),
        ((4, 2), ["a", "b", np.nan, "a"], "gaps"),
    ],
)
def test_bad_classifier_data(shape, labels, message):
    with pytest.raises(InputError, match=message):
        fit_classifier(np.zeros(shape), labels)


def test_samples_take_only_values_that_their_columns_can(tmp_path):
    rng = np.random.default_rng(0)
    on, level = rng.random(1000) < 0.7, rng.normal(80, 20, 1000).clip(max=100)
    columns = [
        100 * on,
        rng.poisson(2, 1000),
        rng.normal(size=1000).round(1),
        rng.exponential(size=1000),
        level,
    ]
    fit_density(np.column_stack(columns), steps=40, **SMALL).save(tmp_path / "d")
    valve, count, tenths, leak, level = invertible.load(tmp_path / "d").sample(2000, seed=0).T
    assert set(valve) == {0, 100} and np.mean(valve == 100) == pytest.approx(0.7, abs=0.1)
    assert np.array_equal(count, count.round()) and count.mean() == pytest.approx(2, abs=0.2)
    assert np.array_equal(tenths, tenths.round(1)) and tenths.min() < -2
    assert min(count.min(), leak.min()) >= 0 and level.max() == 100
    assert len(set(leak)) > 1500 and len(set(level)) > 1500


def test_a_density_of_format_2_samples_what_it_did():
    rows = invertible.load(Path(__file__).parent / "saved" / "density-2.zip").sample(4, seed=3)
    np.testing.assert_allclose(rows, [[1, 0], [1, 0.346016], [0, 0.793043], [0, 0.698541]], atol=1e-5)
