import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

import cvxnn
from cvxnn import control
from cvxnn._core.errors import InputError
from cvxnn._core.files import write_archive
from cvxnn.cli import main
from cvxnn.control.identification.diagnosis.dead_times import undelayed
from cvxnn.control.identification.logs import read_log
from cvxnn.control.identification.networks import forms
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.identification.networks.rollout import sweep
from cvxnn.control.identification.networks.starts import from_lags
from cvxnn.control.identification.networks.training import trace
from cvxnn.control.identification.split import RunSplit
from cvxnn.nn.descent import descend
from cvxnn.tables import read_table, write_table


def ringing(seed, rows=240):
    u = np.random.default_rng(seed).normal(size=rows)
    return 100 + 10 * u, 5 + lfilter([0, 0.3, 0.1], [1, -1.5, 0.8], u)


def test_a_linear_plant_is_recovered_from_several_runs():
    inputs, outputs = zip(ringing(0), ringing(1, 100), strict=True)
    dynamics, (u, y) = control.fit_dynamics(inputs, outputs, curvature="affine"), ringing(2)
    assert dynamics.report.runs == 2
    for seen in (30, 31):
        run = dynamics.simulate(u[30:], past_inputs=u[:30], past_outputs=y[:seen])
        assert run[:, 0] == pytest.approx(y[30:], abs=2e-3)
    changed = dynamics.simulate(np.r_[u[30:40], 0], past_inputs=u[:30], past_outputs=y[:31])
    assert changed == pytest.approx(run[:11])


@pytest.mark.parametrize("form", ["recurrent", "outputs", "inputs", "states"])
def test_slopes_match_finite_differences(form):
    rng = np.random.default_rng(0)
    run, samples = rng.normal(size=(30, 4)), rng.normal(size=(30, 6))
    base = from_lags([run], 2, 2, 8).with_drifts()
    network = {
        "recurrent": lambda: forms.one_way(base, np.array([1.0, -1]), form, 5, samples, rng),
        "outputs": lambda: forms.on_outputs(base, np.arange(2), 3, samples),
        "inputs": lambda: forms.on_inputs(base, np.arange(2), 3, samples),
        "states": lambda: forms.on_states(base, 5, samples, rng),
    }[form]()
    (free, numbers), nx, flat = network.parameters, network.n_states, network.weights.flat()
    flat[free] += 0.01 * rng.random(numbers.max() + 1)[numbers]
    start, way = rng.normal(size=nx), 1e-7 * rng.normal(size=nx + numbers.max() + 1)
    before = trace(
        replace(network, weights=network.weights.shaped(flat.copy())), run, start, 8, 0.2, network.parameters
    )
    flat[free] += way[nx:][numbers]
    after = trace(replace(network, weights=network.weights.shaped(flat)), run, start + way[:nx], 8, 0.2)
    assert after.errors - before.errors == pytest.approx(before.jacobian[..., :-1] @ way, abs=1e-10)


def test_the_curved_model_beats_the_linear_one_and_survives_saving(heated, tmp_path):
    _, log, dynamics = heated
    errors = dynamics.report.errors
    assert np.mean(errors[dynamics.report.chosen]) < 0.7 * np.mean(errors["linear"])
    dynamics.save(tmp_path / "d")
    loaded = control.load_dynamics(tmp_path / "d")
    assert (loaded.report, loaded.step_seconds, loaded.linear.curvature) == (
        dynamics.report,
        1800,
        {"room": "affine"},
    )
    past = dict.fromkeys(("past_inputs", "past_outputs", "past_disturbances"), log)
    assert (loaded.simulate(log, log, **past) == dynamics.simulate(log, log, **past)).all()


def test_gaps_cut_runs_and_jitter_does_not():
    u, y = ringing(0, 60)
    times = np.arange(60) * 10.0 + np.random.default_rng(0).uniform(-1, 1, 60) + 10 * (np.arange(60) >= 20)
    y[40] = np.nan
    frame = pd.DataFrame({"u": u, "y": y}, pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(times, "s"))
    for log in (read_log(u, y, None, times), read_log(frame[["u"]], frame["y"], None, None)):
        assert [len(run) for run in log.runs] == [20, 20, 19]
        assert log.step_seconds == pytest.approx(10, abs=0.2)


def test_rows_dropped_from_a_frame_are_a_gap():
    frame = pd.DataFrame(dict(zip("uy", ringing(0, 60), strict=True)))
    for table, lengths in (
        (frame.drop(index=20), [20, 39]),
        (pd.concat([frame, frame[:10]]), [60, 10]),
        (frame[::3], [20]),
    ):
        assert [len(run) for run in read_log(table["u"].to_numpy(), table[["y"]], None, None).runs] == lengths


def test_a_sensors_marks_are_missing_values_but_a_rare_response_is_not():
    u, y = ringing(0)
    y[[0, 50, 120, 121]] = -999
    dynamics, (u2, y2) = control.fit_dynamics(u, y, curvature="affine", order=2), ringing(1)
    assert "such as -999" in dynamics.report.notes[0] and y[0] == -999
    run = dynamics.simulate(u2[30:], past_inputs=u2[:30], past_outputs=y2[:30])
    assert run[:, 0] == pytest.approx(y2[30:], abs=5e-3)
    pulse = 1.0 * (np.arange(2000) == 700)
    response = lfilter([0, 1], [1, -0.8], pulse) + np.random.default_rng(0).normal(0, 1e-3, 2000)
    assert read_log(pulse, response, None, None).notes == []


def test_every_lead_is_judged_on_every_phase_of_a_pattern():
    u, y = ringing(0, 600)
    blind = Network.linear(np.zeros((1, 3)), np.zeros((1, 2)), np.zeros((1, 1)))
    errors = RunSplit([np.column_stack((u, 3**0.5 * (np.arange(600) % 3 == 0)))], 1, 0).errors(
        blind, undelayed(1), 100
    )
    assert errors.table.ravel() == pytest.approx(np.ones(13), abs=0.03)
    short = control.fit_dynamics(u[:80], y[:80], curvature="affine", order=2).report
    assert short.held_out_rows - short.leads[-1] + 1 >= 5


def test_the_kernel_is_compiled_once():
    u, y = (np.column_stack(pair) for pair in zip(ringing(0, 60), ringing(1, 60), strict=True))
    control.fit_dynamics(np.asfortranarray(u), np.asfortranarray(y), order=2, hidden=2)
    assert len(sweep.signatures) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"times": np.r_[:9, 8:239]}, "Row 9 .* repeats"),
        ({"times": np.r_[:9, 3, 10:240]}, "Row 9 .* earlier"),
        ({"times": np.r_[:100, 100:310:1.5] * 600}, "600 s apart in one part of the log and 900"),
        ({"outputs": np.zeros(5)}, "do not match"),
        ({"inputs": np.ones(240)}, "never change"),
        ({"curvature": "bent"}, "curvature must be"),
    ],
)
def test_bad_logs_are_named(change, words):
    with pytest.raises(cvxnn.InputError, match=words):
        control.fit_dynamics(**dict(zip(("inputs", "outputs"), ringing(0), strict=True)) | change)


def test_the_building_is_kept_warm(heated):
    building, log, dynamics = heated
    mpc = control.MPC(dynamics, 24, building.input_bounds, violation_cost=2)
    loop = building.heat(mpc, building.weather(72), 1, log)
    assert set(loop.statuses) == {"optimal"}
    assert loop.violations.max() < 0.2
    assert loop.cost == pytest.approx(building.prices(48) @ loop.inputs[:, 0])
    assert "48 optimal" in str(loop)


def test_descent_comes_near_the_exact_plan(lag):
    response = torch.tensor([[0.2 * 0.8 ** (t - k) * (k <= t) for t in range(4)] for k in range(4)])
    box, start = (np.zeros((4, 1)), np.ones((4, 1))), np.full((1, 4, 1), -1.0)
    runs = descend(lambda u: (u[..., 0] @ response.double() - 0.3).square().sum(1), *box, starts=start)
    assert runs.values[0, 0] == pytest.approx(0.36)
    assert runs.values.min() == pytest.approx(
        control.MPC(lag, 4, (0, 1), set_points=0.3).step([0]).value, abs=1e-4
    )


def test_identify_then_plan(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    u, y = ringing(0)
    write_table("log.csv", {"Time": np.arange(240) * 2.0, "Valve $": u, "Level": y})
    write_table("next.csv", {"Time": 480 + np.arange(8) * 2.0, "Aim": np.full(8, 5.5)})
    write_table("old.csv", {"Time": 400 + np.arange(8) * 2.0, "Aim": np.full(8, 5.5)})
    fit = [
        "identify",
        "log.csv",
        "--inputs",
        "valve $",
        "--outputs",
        "level",
        "--form",
        "linear",
        "--order",
        "2",
    ]
    assert main([*fit, "--out", "m", "--plot", "e.png", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["step_seconds"] == 2
    plan = ["plan", "m", "--history", "log.csv", "--set-point", "level=aim", "--forecast"]
    assert main([*plan, "next.csv", "--out", "s.csv", "--plot", "p.png", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["outputs"]["Level"][-1] == pytest.approx(5.5, abs=1e-3)
    assert read_table("s.csv", ["Valve $"]).values[:, 0].tolist() == answer["x"]["Valve $"]
    assert main([*plan, "next.csv", "--limit", "level=50:"]) == 1
    assert main([*plan, "old.csv"]) == 2
    assert "-40.0 steps" in capsys.readouterr().err


def test_many_short_runs_are_runs_or_are_refused_as_ambiguous():
    u, y = np.random.default_rng(0).normal(size=(2, 40, 20))
    log = read_log(list(u), list(y), None, None)
    assert np.array(log.runs).tolist() == np.stack([u, y], axis=-1).tolist()
    assert len(read_log(list(u[:, :5]), list(y[:, :5]), None, [np.arange(5)] * 40).runs) == 40
    for inputs, outputs in ((2, 2), (5, 1)):
        (run,) = read_log(u[:, :inputs].tolist(), y[:, :outputs].tolist(), None, None).runs
        assert run.shape == (40, inputs + outputs)
    with pytest.raises(InputError, match="runs of 5 rows, or one table of 5 columns"):
        read_log(list(u[:, :5]), list(y[:, :5]), None, None)


@pytest.mark.parametrize("field", ["errors", "leads", "rows", "notes"])
def test_a_null_in_a_saved_report_is_damage(heated, field, tmp_path):
    header, arrays = heated[2].to_archive()
    report = header["report"]
    nulls = {
        "errors": {report["chosen"]: [[None]] * len(report["leads"])},
        "leads": [None] * len(report["leads"]),
    }
    write_archive(
        tmp_path / "m", "dynamics", 1, header | {"report": report | {field: nulls.get(field)}}, arrays
    )
    with pytest.raises(InputError, match="damaged"):
        control.load_dynamics(tmp_path / "m")


@pytest.mark.parametrize("series", ["log", "weather", "prices", "comfort"])
def test_the_building_refuses_endless_series(series):
    with pytest.raises(InputError, match="whole number from 1 to"):
        getattr(control.Building(), series)(10**12)


def test_switched_inputs_are_noticed_reported_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    on = rng.random((3, 200)) < 0.5
    inputs = {
        "heater": 1.0 * on[0],
        "pump": on[1] * rng.integers(40, 61, 200),
        "valve": 20 + 40.0 * on[2],
        "stepped": 50.0 * (np.arange(200) > 80),
    }
    level = lfilter([0, 1], [1, -0.7], sum(u / u.max() for u in inputs.values())) + rng.normal(0, 0.01, 200)
    control.fit_dynamics(inputs, level, form="linear", order=1).save(tmp_path / "d")
    dynamics = control.load_dynamics(tmp_path / "d")
    assert dynamics.kinds.running == {"heater": (1, 1), "pump": (40, 60)}
    assert dynamics.kinds.integers == ("heater",)
    assert "'pump' was either off or between 40 and 60" in str(dynamics.report)
