import json

import pytest

from cvxnn.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("cost $;y\n0;-1\n1,0;2\n2;2\n")

    def run(line, code=0):
        assert main(line.split()) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out + err

    return run


def test_solve_check_and_verify(run, tmp_path):
    result = run("landscape solve t.csv --target y --certificate proof --out net.json --plot fit.png --json")
    assert (result["status"], result["value"]) == ("optimal", pytest.approx(1.8))
    assert (tmp_path / "fit.png").stat().st_size > 1000
    assert "Status: optimal" in run("check proof")
    assert run("landscape verify t.csv --target y --network net.json --json")["verdict"] == "global"
    (tmp_path / "net.json").write_text('{"weights": [[4]], "biases": [-6], "output_weights": [1]}')
    printed = run("landscape verify t.csv --target y --network net.json")
    assert "Verdict: suboptimal" in printed and "within 178% of the best possible" in printed  # 5 against 1.8


@pytest.mark.parametrize("option", ["--exhaustive", "--reduce kmeans", "--decay 0.1"])
def test_other_methods(run, option):
    assert "Status: optimal" in run(f"landscape solve t.csv --target y {option}")


def test_cells(run, tmp_path):
    report = run("landscape cells t.csv --target y --minima --plot plane.png --json")
    assert (report["cells"], report["minima"][0]["kind"]) == (6, "boundary")
    assert (tmp_path / "plane.png").stat().st_size > 1000
    assert "95% interval" in run("landscape cells t.csv --target y --sample 20")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve t.csv --target z", "no column 'z'"),
        ("solve t.csv --target y --inputs y", "named twice"),
        ("solve t.csv --target y --out t.csv", "would replace"),
        ("verify t.csv --target y --network t.csv", "Cannot read t.csv as a network"),
        ("cells t.csv --minima", "--target"),
    ],
)
def test_bad_input(run, line, words):
    assert words in run(f"landscape {line}", 2)
