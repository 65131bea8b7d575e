import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn.cli import main
from cvxnn.cli.commands.demo import plant_power
from cvxnn.cli.shared.formulas import formula

TODAY = ["--set", "load=0.2", "--set", "Heat=0.25", "--objective", "cost"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, plant):
    monkeypatch.chdir(tmp_path)
    plant.save("plant")

    def run(*arguments, code=0):
        assert main(list(arguments)) == code
        out, err = capsys.readouterr()
        return err if code == 2 else json.loads(out) if "--json" in arguments else out

    return run


def test_the_demo_finds_the_simulated_plants_best_settings(run):
    Path("cvxnn-demo").mkdir()
    answer = run("demo", "--json")
    grid = np.meshgrid(np.linspace(40, 130, 200), np.linspace(45, 120, 200))
    assert (answer["status"], answer["folder"]) == ("optimal", "cvxnn-demo-2")
    assert (
        plant_power(**answer["x"], **answer["context"]) < 1.01 * plant_power(*grid, **answer["context"]).min()
    )
    assert answer["promised"]["low"] < answer["delivered"] < answer["promised"]["high"]
    assert Path("cvxnn-demo-2/demo.png").read_bytes().startswith(b"\x89PNG")
    assert "Valid: optimal" in run("check", "cvxnn-demo-2/best.result", "cvxnn-demo-2/plant.cvxnn")


def test_fit_predict_and_solve_a_table_as_people_save_it(run):
    rng = np.random.default_rng(0)
    a, c = rng.uniform(-2, 2, (2, 300))
    rows = [f"ok;{u:.4f};{v:.4f};{-abs(u - v / 2):.4f}".replace(".", ",") for u, v in zip(a, c, strict=True)]
    Path("log.csv").write_text("\n".join(["Plant log", "", "note;a:b;$x$;=gain", *rows, "gap;;1;1"]))
    columns = ["--target", "=GAIN", "--inputs", "a:b", "--context", "$x$", "--curvature", "concave"]
    report = run(
        "fit",
        "log.csv",
        *columns,
        "--hidden",
        "16",
        "--steps",
        "500",
        "--out",
        "m",
        "--plot",
        "f.svg",
        "--json",
    )
    assert (report["rows"], report["dropped_rows"]) == (300, 1)
    assert report["held_out_error"][0] < report["linear_error"][0] / 4

    best = run(
        "solve", "m", "--maximize", "--set", "$x$=1", "--bound", "a:b=-2:2", "--plot", "s.png", "--json"
    )
    assert (best["status"], best["x"]["a:b"]) == ("optimal", pytest.approx(0.5, abs=0.15))
    predicted = run("predict", "m", "log.csv", "--plot", "p.png", "--json")["predicted"]["=gain"]
    np.testing.assert_allclose(predicted[:-1], cvxnn.load("m").predict(a.round(4), c.round(4)), atol=1e-12)
    assert predicted[-1] is None

    assert "Did you mean 'a:b'" in run(
        "fit", "log.csv", "--target", "=gain", "--inputs", "a:c", "--out", "m", code=2
    )
    assert "would replace" in run("fit", "log.csv", *columns, "--out", "log.csv", code=2)
    assert "named twice" in run("fit", "log.csv", *columns, "--context", "A:B", "--out", "m", code=2)


def test_solve_equals_the_python_call(run, plant):
    options = [
        "--limit",
        "flow + 2*speed <= 0.3 - load",
        "--cost",
        "speed=-1",
        "--quadratic-cost",
        "flow=0.5",
    ]
    answer = run("solve", "plant", *TODAY, *options, "--save", "r", "--json")
    expected = cvxnn.minimize(
        plant,
        context=[0.2, 0.25],
        objective="cost",
        inequalities=([1, 2], 0.1),
        linear_cost=[0, -1],
        quadratic_cost=[0.5, 0],
    )
    assert (answer["status"], answer["value"]) == ("optimal", pytest.approx(expected.value, abs=1e-10))
    np.testing.assert_allclose(list(answer["x"].values()), expected.x, atol=1e-8)
    assert "flow + 2*speed + load <= 0.3" in run("check", "plant", "r", "--exact")
    assert "0.1 (convex model)  0.3 (linear fit)" in run("solve", "plant", *TODAY, "--set", "speed=0")


def test_another_model_as_a_limit(run, vee):
    names = {"input_names": ["flow", "speed"], "output_names": ["wear"]}
    cvxnn.ConvexModel.from_weights(vee.input_weights, vee.hidden_weights, vee.biases, **names).save("wear")
    answer = run(
        "solve", "plant", *TODAY, "--limit-model", "wear", "--limit", "wear<=6", "--save", "r", "--json"
    )
    assert answer["outputs"]["wear"] == pytest.approx(6)
    assert run("check", "r", "plant", "wear", "--json")["valid"]
    assert "not given" in run("check", "r", "plant", code=2)


def test_a_tampered_result_fails_the_check(run, plant):
    result = cvxnn.minimize(plant, context=[0.2, 0.25], objective="cost")
    result.x[0] += 0.01
    cvxnn.save_result(result, "r")
    assert "Rejected" in run("check", "r", "plant", code=1)


def test_a_table_of_contexts(run, plant, plant_rows):
    log = pd.DataFrame(plant_rows[:20].copy(), columns=["flow", "speed", "LOAD", "heat"])
    log.loc[3, "heat"], log.loc[4, "flow"], log.loc[5, "LOAD"] = np.nan, np.nan, 9
    log.to_csv("log.csv", index=False)
    out = run("solve", "plant", "--objective", "cost", "--contexts", "log.csv", "--out", "best.csv", code=1)
    assert "18 optimal, 1 no context, 1 infeasible" in out
    best = pd.read_csv("best.csv")
    single = cvxnn.minimize(plant, context=plant_rows[4, 2:], objective="cost")
    assert best.loc[4, "predicted cost"] == pytest.approx(single.value)
    logged = plant.predict(plant_rows[0, :2], plant_rows[0, 2:])[0, 0]
    assert best.loc[0, "predicted saving"] == pytest.approx(logged - best.loc[0, "predicted cost"])
    assert "load is 9" in best.loc[5, "note"]


def test_no_solution_exits_1(run):
    answer = run("solve", "plant", *TODAY, "--limit", "smoke <= -99", "--json", code=1)
    assert (answer["status"], answer["x"], answer["value"]) == ("infeasible", None, None)
    assert "smoke <= -99" in answer["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--objective", "cost"], '--set "load=VALUE"'),
        ([*TODAY, "--set", "laod=1"], "Did you mean 'load'"),
        ([*TODAY, "--set", "load=1"], "twice"),
        ([*TODAY, "--set", "flow=1,5"], "no comma"),
        ([*TODAY, "--bound", "flow=1:0"], "cross"),
        ([*TODAY, "--bound", "flow=1"], "LOW:HIGH"),
        ([*TODAY, "--limit", "smok <= 1"], "Did you mean 'smoke'"),
        ([*TODAY, "--limit", "smoke >= 1"], "not convex"),
        ([*TODAY, "--limit", "smoke <= 1,5"], "cannot read"),
        ([*TODAY, "--limit", "0 <= flow <= 1"], "cannot read"),
        ([*TODAY, "--maximize"], "Cannot maximise"),
        ([*TODAY, "--save", "plant"], "would replace"),
    ],
)
def test_bad_options_exit_2(run, arguments, message):
    assert message in run("solve", "plant", *arguments, code=2)


def test_formulas_take_names_with_operators_in_them():
    names = ["Rate (L/sec)", "a-b", "a", "b", "2"]
    assert formula("rate  (l/sec) - 2e-1*a-b + 1 ≥ 3 - b", "", names) == (
        {"Rate (L/sec)": 1, "a-b": -0.2, "b": 1},
        ">=",
        2,
    )
    assert formula("a - b == 1*2 - 2", "", names) == ({"a": 1, "b": -1, "2": -1}, "=", -2)


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], ["numpy", "numba"]),
        (["solve", "plant", *TODAY], ["torch", "cvxpy", "matplotlib", "pandas"]),
    ],
)
def test_commands_import_only_what_they_need(run, arguments, absent):
    cvxnn.minimize(cvxnn.load("plant"), context=[0, 0], objective="cost")  # fills the kernel cache
    code = (
        f"import atexit, sys; sys.path.insert(0, {str(Path(cvxnn.__file__).parents[1])!r})\n"
        f"atexit.register(lambda: print([name for name in {absent} if name in sys.modules]))\n"
        f"from cvxnn.cli import main; main({arguments})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("[]", "")


def test_a_limit_on_a_logistic_model_is_a_probability(run, vee):
    dataclasses.replace(vee, link="logit", input_names=("T", "t")).save("m")
    options = [
        "--bound",
        "T=-9:9",
        "--bound",
        "t=-9:9",
        "--objective",
        "0",
        "--cost",
        "T=1",
        "--limit",
        "y <= 0.99",
    ]
    answer = run("solve", "m", *options, "--limit", "t >= -1.9", "--json")
    assert (answer["x"]["t"], answer["outputs"]["y"]) == (pytest.approx(-1.9), pytest.approx(0.99))
    assert "between 0 and 1" in run("solve", "m", *options, "--limit", "y <= 2", code=2)
