import json

import numpy as np
import pytest

from cvxnn.cli import main
from cvxnn.compare.reproductions import circles, energy, shapes


def reproduce(name, steps, capsys):
    assert main(["reproduce", name, "--steps", str(steps), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    with open(report["plot"], "rb") as picture:
        assert picture.read(4) == b"\x89PNG"
    return report


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_quadratic_reports_five_fits_and_keeps_an_earlier_picture(capsys, tmp_path):
    (tmp_path / "quadratic.png").write_text("mine")
    report = reproduce("quadratic", 20, capsys)
    errors = {row["model"]: row["training MSE"] for row in report["rows"]}
    assert len(errors) == 5 and errors["cvxnn.fit"] < errors["ICNN at 0.001"]
    assert (tmp_path / "quadratic.png").read_text() == "mine"


def test_no_descent_or_grid_point_beats_either_proof(capsys, monkeypatch):
    found = circles.run(steps=30)
    monkeypatch.setattr(circles, "run", lambda **_: found)
    rows = reproduce("circles", 30, capsys)["rows"]
    for search, descent, exact in zip(found.searches, rows[::2], rows[1::2], strict=True):
        assert exact["status"] == "optimal"
        assert search.exact.bound <= min(descent["best score"], search.surface.min()) + 1e-6
    assert exact["best score"] == pytest.approx(descent["best score"], abs=1e-4)


def test_energies_learn_the_linear_set_at_once(capsys):
    rows = reproduce("energy", 40, capsys)["rows"]
    assert [row["accuracy"] > 0.95 for row in rows if row["data"] == "linear"] == [True, True]


def test_the_predicted_label_has_the_least_energy_on_a_fine_grid():
    sample = shapes.moons(np.random.default_rng(0), 50)
    network, labels = energy._trained(sample, True, 30, 0), np.linspace(-1, 1, 201)
    model = network.freeze()
    for point, label in zip(2 * sample.points, 2 * energy.predict(network, sample.points) - 1, strict=True):
        scan = model.predict(np.c_[np.tile(point, (201, 1)), labels])
        assert model.predict([*point, label])[0] <= scan.min() + 1e-6


def test_training_on_decision_cost_lowers_regret(capsys):
    by_error, by_cost = reproduce("decisions", 60, capsys)["rows"]
    assert 0 < by_cost["mean regret"] < by_error["mean regret"]
