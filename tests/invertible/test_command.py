import json
import math

import numpy as np
import pytest

from cvxnn.cli import main
from cvxnn.invertible import Density, studies
from cvxnn.plots.invertible import plot_density, plot_digit_study, plot_generation_study, plot_plane_study

TINY = {"steps": 3, "hidden": (4,)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("flow")
    lines = [
        f"u{i};{a:.4f};{b:.4f};7".replace(".", ",")
        for i, (a, b) in enumerate(studies.simulate("two moons", 400))
    ]
    (path / "log.csv").write_text(
        "\n".join(["unit;cost $x^$;débit;valve", *lines, "u400;;0,5;7"]), encoding="utf-8"
    )
    arguments = ["flow", "fit", path / "log.csv", "--out", path / "model", "--steps", 30, "--blocks", 2]
    assert main([*map(str, arguments), "--plot", str(path / "fit.svg")]) == 0
    return path


@pytest.fixture
def flow(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    return lambda line: (main(["flow", *line.split()]), *capsys.readouterr())


def test_fit_reports_and_draws(flow, folder):
    code, out, _ = flow("fit log.csv --columns DÉBIT --out one --steps 5 --blocks 1 --json")
    report = json.loads(out)
    assert (code, report["columns"], report["rows"], report["certified"]) == (0, ["débit"], 401, True)
    assert "cost $x^$" in (folder / "fit.svg").read_text(encoding="utf-8")
    assert len(plot_density(Density.load("one")).axes) == 2


def test_score_writes_beside_the_rows(flow, folder):
    code, out, err = flow("score model log.csv --plot scores.svg")
    header, *rows, gap = (line.split(";") for line in out.splitlines())
    values = np.array([[float(cell.replace(",", ".")) for cell in row[1:]] for row in rows])
    assert (code, header[-1], gap[0], gap[-1]) == (0, "log_density", "u400", "")
    np.testing.assert_allclose(values[:, -1], Density.load("model").log_prob(values[:, :2]))
    assert f"line {values[:, -1].argmin() + 2}" in err
    assert (folder / "scores.svg").exists()


def test_sample_repeats_with_a_seed(flow):
    assert flow("sample model -n 7 --seed 4 --out new.csv")[0] == 0
    written = np.loadtxt("new.csv", delimiter=",", skiprows=1, encoding="utf-8")
    np.testing.assert_allclose(written, Density.load("model").sample(7, seed=4))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit log.csv --out log.csv", "would replace"),
        ("fit log.csv --out m --columns debit", "Did you mean 'débit'"),
        ("fit log.csv --out m --columns débit valve", "'valve' has one value"),
        ("fit log.csv --out m --lipschitz 1.5", "between 0 and 1"),
        ("score log.csv log.csv", "not a file that cvxnn saved"),
        ("sample model -n 0", "--rows"),
        ("sample model --device abacus", "device"),
    ],
)
def test_bad_input_exits_2(flow, line, message):
    code, out, err = flow(line)
    assert (code, out) == (2, "")
    assert message in err


def test_simulated_shapes():
    rings, board = studies.simulate("rings", 2000), studies.simulate("checkerboard", 2000)
    assert set(np.round(np.hypot(*rings.T))) == {1, 2, 3}
    assert set(np.floor(board).sum(axis=1) % 2) == {0}
    assert len(np.unique(np.floor(board), axis=0)) == 8


def test_plane_study():
    planes = studies.plane_densities(blocks=1, **TINY)
    assert [plane.shape for plane in planes] == list(studies.SHAPES)
    assert len(plot_plane_study(planes).axes) == 9


@pytest.mark.parametrize(("convolutional", "blocks"), [(False, 1), (True, (0, 1))])
def test_digit_study_rebuilds_inputs(convolutional, blocks):
    results = studies.classify_digits(1, convolutional=convolutional, blocks=blocks, **TINY)
    assert [result.lipschitz for result in results] == [0.5, 0.7, 0.9, None]
    assert max(result.error for result in results[:3]) < 1e-5
    assert len(plot_digit_study(results).axes) == 2


def test_generation_study():
    study = studies.generate_digits(blocks=1, **TINY)
    assert 2 < study.gaussian_bits < 2.6 < math.log2(17)
    assert study.bits == pytest.approx(study.gaussian_bits, abs=0.05)
    assert set(study.samples.ravel()) <= set(range(17))
    assert len(plot_generation_study(study).axes) == 2


def test_study_command(flow, folder):
    code, out, _ = flow("study densities --steps 1 --json --plot study.svg")
    assert [row["shape"] for row in json.loads(out)["results"]] == list(studies.SHAPES)
    assert (code, (folder / "study.svg").exists()) == (0, True)
