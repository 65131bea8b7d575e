import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn.cli import main

PROBLEM = [
    "model",
    "--objective",
    "cost",
    "--limit",
    "smoke <= 4",
    "--bound",
    "gas=0:4",
    "--bound",
    "air=0:4",
]
TABLE = [*PROBLEM, "--contexts", "day.csv"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, boiler, randomised, load):
    monkeypatch.chdir(tmp_path)
    randomised.save("model")
    pd.DataFrame(np.c_[load, boiler.rule(load)], columns=["load", "Gas", "air"]).to_csv(
        "day.csv", index=False
    )

    def run(*arguments, code=0):
        assert main(list(arguments)) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments and code != 2 else out + err

    return run


def test_one_context_with_todays_settings(run, boiler, randomised):
    options = [*PROBLEM, "--set", "load=0.9", "--current", "gas=1", "--current", "air=3"]
    answer, advice = run("solve", *options, "--json"), boiler.problem(randomised).advise(0.9, current=[1, 3])
    assert answer["advice"]["low"] == pytest.approx(advice.low[0]) and not answer["advice"]["confirmed"]
    assert answer["limits"] == [boiler.problem(randomised).minimize(0.9).limits[0]._asdict()]
    text = run("solve", *options)
    assert all(
        part in text
        for part in ("95% confidence", "shadow price", "90% interval", "unconfirmed", "quadratic")
    )
    assert run("solve", *options, "--confidence", "none", "--json")["outputs"]["smoke"] == pytest.approx(4)
    assert "Add it for 'air'" in run("solve", *options[:-2], code=2)


def test_a_table_gets_the_advice_of_python(run, boiler, randomised, load):
    day = pd.read_csv("day.csv")
    day.loc[0, "air"], day.loc[1, "Gas"] = np.nan, -999
    day.to_csv("day.csv", index=False)
    advice = boiler.problem(randomised).advise(load[2:], current=boiler.rule(load[2:]))
    answer = run("solve", *TABLE, "--out", "out.csv", "--json")
    assert answer["advice"]["total"] == pytest.approx(advice.total._asdict())
    assert answer["advice"]["saving"][:3] == [None, None, pytest.approx(advice.savings[0])]
    written = pd.read_csv("out.csv")[2:]
    np.testing.assert_allclose(
        written[["advised gas", "advised air", "saving low"]], np.c_[advice.points, advice.low]
    )
    assert advice.summary in run("solve", *TABLE)


def test_a_batch_says_what_a_single_solve_would(run, operators):
    operators.save("model")
    assert "outside the training data" in run("solve", *TABLE, "--no-within-data", "--out", "out.csv")
    assert "In 20 of 20 rows" in run("solve", *TABLE, "--no-within-data", "--json")["notes"][0]


def test_the_page_stands_alone_and_keeps_text_as_text(run, randomised):
    name = "<script>$a_{</script>$"
    replace(randomised, input_names=("gas", name), output_names=("cost", "<b>&")).save("model")
    options = [
        "--objective",
        "cost",
        "--limit",
        "<b>& <= 4",
        "--contexts",
        "day.csv",
        "--current",
        f"{name}=2",
    ]
    run("solve", "model", *options, "--report", "page.html", "--trade-off", "<b>&")
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = (
        lambda tag, given: tags.append((tag, dict(given))),
        texts.append,
    )
    parser.feed(Path("page.html").read_text(encoding="utf-8"))
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert [given["src"][:15] for _, given in tags if "src" in given] == ["data:image/png;"] * 3
    assert {name, "<b>& <= 4", "shadow price", "quadratic fit"} <= set(texts)
    assert "No limit names 'gas'" in run(
        "solve", "model", *options, "--report", "x", "--trade-off", "gas", code=2
    )


def test_explore_equals_the_python_call(run, boiler, randomised, load):
    trials = run("explore", *TABLE, "--seed", "4", "--json")["x"]
    np.testing.assert_allclose(
        np.transpose(list(trials.values())), boiler.problem(randomised).explore(load, seed=4)
    )
    assert run("explore", *PROBLEM, "--set", "load=0.5", "--trials", "3").count("\n") == 4
    assert "No safe trial" in run("explore", *PROBLEM, "--set", "load=7", code=1)


def test_a_scheduled_trial_measures_the_saving(run, boiler):
    random = np.random.default_rng(0)
    load = random.uniform(0.05, 0.95, 160)
    pd.DataFrame(np.c_[load, boiler.rule(load)], columns=["load", "gas", "air"]).to_csv(
        "day.csv", index=False
    )
    run("schedule", *TABLE, "--block", "2", "--out", "trial.csv")
    trial = pd.read_csv("trial.csv")
    applied, used = trial[["apply gas", "apply air"]].to_numpy(), trial["use advice"] == 1
    np.testing.assert_allclose(applied[~used], boiler.rule(load)[~used])
    trial.assign(cost=boiler.measure(applied, load, random)["cost"]).to_csv("trial.csv", index=False)
    found = run("trial", "trial.csv", "--target", "cost", "--context", "load", "--json")
    assert found["confirmed"] and found["saving"] == pytest.approx(found["promised"], rel=0.06)
    assert "confirms a saving" in run("trial", "trial.csv", "--target", "cost")


def test_fit_takes_weights_and_a_clock(run):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"x": random.normal(size=60), "hours": random.uniform(1, 2, 60)})
    log = log.assign(y=log["x"] ** 2, when=pd.date_range("2024-01-01", periods=60, freq="h")).round(
        {"x": 4, "y": 4, "hours": 2}
    )
    log[::-1].to_csv("log.csv", index=False)
    options = ["--target", "y", "--inputs", "x", "--weights", "hours", "--time", "when", "--steps", "10"]
    assert "on the last 12 rows of 60" in run("fit", "log.csv", *options, "--out", "m")
    expected = cvxnn.fit(log[["x"]], log["y"], weights=log["hours"], time_series=True, steps=10)
    assert cvxnn.load("m").report.held_out_error == pytest.approx(expected.report.held_out_error)
