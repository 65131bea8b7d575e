"""`cvxnn cluster` and the pictures."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from cvxnn.cli import main
from cvxnn.cluster import SoftKMeans
from cvxnn.plots.cluster import plot_clusters

ROWS = "site;$x^$;y;w\na;0,5;1;1\nb;1,5;1;3\nc;;2;1\nd;10;9;1\ne;11;9;1\n"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS)
    return str(tmp_path / "rows.csv")


def test_memberships_are_written_beside_the_rows(tmp_path, capsys):
    frame = load_iris(as_frame=True).data.assign(name="iris")
    frame.to_csv(tmp_path / "iris.csv", index=False)
    options = ["--clusters", "3", "--gamma", "1", "--out", str(tmp_path / "out.csv")]
    assert main(["cluster", str(tmp_path / "iris.csv"), *options]) == 0
    assert "222.063" in capsys.readouterr().out
    written = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(written[frame.columns], frame)
    model = SoftKMeans(3, gamma=1, random_state=0).fit(frame.iloc[:, :4])
    np.testing.assert_allclose(written.iloc[:, -3:], model.predict_proba(frame.iloc[:, :4]), atol=1e-12)
    np.testing.assert_array_equal(written["cluster"], model.labels_)


@pytest.mark.parametrize("extra", [[], ["--standardize"], ["--columns", "$x^$", "y"]])
def test_weights_and_bound(table, capsys, extra):
    options = ["--clusters", "2", "--gamma", "0", "--weights", "w", "--bound", "--json", *extra]
    assert main(["cluster", table, *options]) == 0
    report = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(sorted(report["centers"]), [[1.25, 1], [10.5, 9]])
    assert report["status"] == "optimal" and report["rows"] == 4


def test_comparison_sweep_and_picture(table, tmp_path, capsys):
    options = ["--weights", "w", "--compare", "--sweep", "--plot", str(tmp_path / "all.svg")]
    assert main(["cluster", table, "--clusters", "2", *options]) == 0
    assert "projected_gradient" in capsys.readouterr().out
    assert "$x^$" in (tmp_path / "all.svg").read_text(encoding="utf-8")


def test_messages(table, capsys):
    assert main(["cluster", table, "--clusters", "2", "--gamma", "1e6"]) == 0
    assert "merged" in capsys.readouterr().err
    assert main(["cluster", table, "--clusters", "5"]) == 2
    assert "more clusters than rows" in capsys.readouterr().err
    assert main(["cluster", table, "--clusters", "2", "--out", table]) == 2
    assert "would replace" in capsys.readouterr().err


def test_shared_points_are_paler():
    X = np.array([[0.0], [0.1], [2.05], [4.0], [4.1]])
    points = plot_clusters(SoftKMeans(2, gamma=2.0, random_state=0).fit(X), X).axes[0].collections[0]
    assert points.get_facecolors().sum(axis=1).argmax() == 2


def test_too_many_memberships_are_refused_before_the_fit(tmp_path, capsys):
    np.savetxt(tmp_path / "rows.csv", np.arange(20_001), header="x", comments="")
    assert main(["cluster", str(tmp_path / "rows.csv"), "--clusters", "10000", "--out", "-"]) == 2
    assert "200,010,000 memberships" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["plain", "thinned", "shuffled", "restarting"])
def test_serial_numbers_are_left_out_unless_asked_for(tmp_path, capsys, kind):
    rng, frame = np.random.default_rng(0), load_iris(as_frame=True).data
    serial = {
        "plain": np.arange(1, 151),
        "thinned": np.sort(rng.permutation(170)[:150]),
        "shuffled": 1000 + rng.permutation(150),
        "restarting": np.arange(150) % 50,
    }
    frame.assign(Id=serial[kind]).to_csv(tmp_path / "iris.csv", index=False)
    command = ["cluster", str(tmp_path / "iris.csv"), "--clusters", "3", "--gamma", "1", "--json"]
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["objective"] == pytest.approx(222.063, abs=1e-3) and "'Id'" in err
    assert main([*command, "--columns", "Id", frame.columns[0]]) == 0
    assert "Id" in json.loads(capsys.readouterr().out)["columns"]


def test_measurements_in_whole_numbers_are_not_serial_numbers(tmp_path, capsys):
    rng = np.random.default_rng(0)
    ages, prices = np.sort(rng.integers(18, 80, 60)), rng.permutation(1000)[:60]
    pd.DataFrame({"age": ages, "price": prices}).to_csv(tmp_path / "t.csv", index=False)
    assert main(["cluster", str(tmp_path / "t.csv"), "--clusters", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"] == ["age", "price"]
