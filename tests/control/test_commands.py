import argparse
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cvxnn.cli import main
from cvxnn.cli.shared.logs import load_log
from cvxnn.cli.shared.table_options import add_table_options
from cvxnn.tables import write_table

MINUTES = np.r_[:20, 25:45] * 2
STAMPS = pd.Timestamp("2024-03-20 23:00") + pd.to_timedelta(MINUTES, "min")


def times_of(frame, path):
    parser = argparse.ArgumentParser()
    add_table_options(parser, dates=True)
    frame.assign(u=np.arange(40) % 3).to_csv(path)
    return load_log(parser.parse_args([]), str(path), ["u"], None).times


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(index=STAMPS),
        pd.DataFrame({"Local Time (Timezone : GMT+8h)": STAMPS.strftime("%m/%d/%Y %H:%M")}),
        pd.DataFrame({"Datum": STAMPS.strftime("%d.%m.%Y"), "Uhrzeit": STAMPS.strftime("%H:%M")}),
        pd.DataFrame({"Day": STAMPS.strftime("%Y-%m-%d"), "Time": STAMPS.strftime("%H:%M")}),
        pd.DataFrame({"Time (min)": MINUTES}),
        pd.DataFrame({"Hold time": MINUTES % 7, "elapsed_ms": MINUTES * 60_000}),
        pd.DataFrame({"day": STAMPS.strftime("%Y-%m-%d"), "t": MINUTES * 60}),
    ],
)
def test_the_clock_is_found_in_its_own_unit(frame, tmp_path):
    times = times_of(frame, tmp_path / "log.csv")
    assert (times - times[0]).tolist() == (60 * MINUTES).tolist()


def test_durations_and_temperatures_are_no_clock(tmp_path):
    frame = pd.DataFrame({"Hold time": MINUTES % 7, "T": MINUTES, "firmware": "2.1.14"})
    assert times_of(frame, tmp_path / "log.csv") is None


@pytest.fixture
def plan(lag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lag.save("m")
    return ["plan", "m", "--history", "log.csv", "--horizon", "2", "--bound", "flow=0:9", "--json"]


@pytest.mark.parametrize(("flows", "level"), [([1, 2], 1.2), ([2, np.nan], 1.0), ([np.nan], 1.0)])
def test_a_plan_starts_where_the_history_ends(plan, flows, level, capsys):
    write_table("log.csv", {"flow": flows, "level": [0.75, 1.0][-len(flows) :] if level == 1 else [1.0, 1.0]})
    assert main([*plan, "--set-point", "level=1.5"]) == 0
    assert json.loads(capsys.readouterr().out)["x"]["flow"][0] == pytest.approx(7.5 - 4 * level, abs=1e-3)


def test_a_rate_limit_needs_the_last_input(plan, capsys):
    write_table("log.csv", {"flow": [1, np.nan, np.nan], "level": [1, 1, 1]})
    assert main([*plan, "--set-point", "level=1.5", "--rate", "flow=0.1"]) == 2
    assert "starts from the last input" in capsys.readouterr().err


def test_a_sensors_mark_in_the_history_does_not_steer_the_plan(heated, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, log, dynamics = heated
    dynamics.save("m")
    write_table("next.csv", {"outside": [3, 3], "sun": [0, 0]})

    def plan(row, value):
        write_table("log.csv", log | {"room": np.where(np.arange(480) == row, value, log["room"])})
        files = ["--history", "log.csv", "--forecast", "next.csv"]
        return main(["plan", "m", *files, "--price", "power=1", "--json"]), capsys.readouterr()

    marked, blank = (json.loads(plan(478, value)[1].out)["outputs"] for value in (-999, np.nan))
    assert marked == blank
    code, printed = plan(479, -999)
    assert code == 0 and "such as -999" in printed.out


@pytest.mark.parametrize(
    ("history", "forecast", "times"),
    [
        (
            ["31.01.2024 23:00", "31.01.2024 23:30"],
            None,
            {"time": ["2024-02-01 00:00:00", "2024-02-01 00:30:00"]},
        ),
        (
            ["2024-01-31T22:00+01:00", "2024-01-31T22:30+01:00"],
            None,
            {"time": ["2024-01-31 22:00:00 UTC", "2024-01-31 22:30:00 UTC"]},
        ),
        ([1_700_000_000, 1_700_001_800], None, {"time (s)": [1_700_003_600, 1_700_005_400]}),
        ([0, 1800], {"Time (h)": [1, 1.5, 2]}, {"Time (h)": [1, 1.5]}),
        ([0, 1800], {"Date": ["13.01.2024"] * 2, "Time": ["8:00", "8:30"]}, None),
        ([0, 1800], {}, {"time (s)": [3600, 5400]}),
    ],
)
def test_the_schedule_has_the_forecasts_times_or_else_the_historys(
    plan, lag, history, forecast, times, capsys
):
    replace(lag, step_seconds=1800.01).save("m")
    write_table("log.csv", {"time": history, "flow": [1, 1], "level": [1, 1]})
    if forecast is not None:
        write_table("next.csv", forecast | {"price": [1] * max(map(len, forecast.values()), default=2)})
        plan = [*plan, "--forecast", "next.csv", "--price", "flow=price"]
    assert main([*plan, "--set-point", "level=1.5", "--out", "schedule.csv"]) == 0
    times = times or forecast
    assert json.loads(capsys.readouterr().out)["times"] == times
    assert pd.read_csv("schedule.csv")[list(times)].to_dict("list") == times


def test_a_refused_log_leads_through_a_step_test_to_a_model(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).normal(0, 0.03, 240)

    def identify(aims, *more):
        rooms = [20.0]
        for aim, push in zip(aims, noise, strict=True):
            rooms.append(0.9 * rooms[-1] + 0.5 * (3 + aim - rooms[-1]) + 0.5 + push)
        write_table("log.csv", {"heat $": 3 + aims - rooms[:-1], "room: a": rooms[:-1]})
        columns = ["--inputs", "heat $", "--outputs", "room: a"]
        return main(["identify", "log.csv", *columns, "--out", "m", *more]), capsys.readouterr()

    code, printed = identify(np.full(240, 20.0))
    assert code == 2 and "cvxnn excite" in printed.err and not (tmp_path / "m").exists()
    assert (
        main(["excite", "--bound", "aim=19:21", "--settling", "20", "--out", "t.csv", "--plot", "t.png"]) == 0
    )
    code, printed = identify(
        pd.read_csv("t.csv")["aim"].to_numpy(), "--sign", "heat $:room: a=+", "--json", "--plot", "m.png"
    )
    assert json.loads(printed.out)["response"]["gains"]["room: a"]["heat $"] == pytest.approx(5, rel=0.2)


def test_the_control_demo_writes_files_that_its_commands_take(tmp_path, capsys):
    assert main(["demo", "control", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "192 optimal" in printed and "time constant" in printed
    assert {"control.png", "model.png"} <= {path.name for path in tmp_path.iterdir()}
    assert main(printed.splitlines()[-1].split()[1:]) == 0
    assert "Status: optimal" in capsys.readouterr().out
