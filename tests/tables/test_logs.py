"""One simulated room as historians and simulators export it: each form gives the clean log."""

import argparse
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from cvxnn._core.errors import InputError
from cvxnn.cli import main
from cvxnn.cli.commands.plan import add_problem_options
from cvxnn.cli.shared.plan_files import read_forecast, read_history
from cvxnn.tables import TableOptions, read_log, read_table, write_table

NAMES, ROWS = ["heat", "outside", "room"], 120
ROLES = {"inputs": ["heat"], "outputs": ["room"]}


def simulate(start="2024-02-05", step="15min"):
    rng = np.random.default_rng(0)
    heat, outside = np.repeat(rng.uniform(1, 6, ROWS // 8), 8), 5 + rng.normal(size=ROWS).cumsum() / 4
    room = [19.0]
    for k in range(ROWS - 1):
        room.append(0.9 * room[k] + 0.1 * outside[k] + 0.5 * heat[k])
    times = pd.date_range(start, periods=ROWS, freq=step, name="time")
    return pd.DataFrame({"heat": heat, "outside": outside, "room": room}, times).round(4)


CLEAN = simulate()
SECONDS = CLEAN.set_axis(pd.Index(900.0 * np.arange(ROWS), name="time"))


def long(frame, on_change=False):
    rows = frame.reset_index().melt("time", var_name="entity_id", value_name="state")
    return rows[rows.state.diff() != 0] if on_change else rows


def with_events():
    before = SECONDS.assign(heat=SECONDS.heat.shift()).iloc[8::8]
    between = SECONDS.iloc[[20, 50]].rename(lambda time: time + 123.4) + np.array([0, 0.01, 0.01])
    return pd.concat([before, SECONDS, between]).sort_index(kind="stable")


def late(rows):
    return rows.assign(time=rows.time + pd.to_timedelta(np.where(rows.entity_id == "room", 0, 0.3), "s"))


OTHER_TAG = pd.DataFrame({"time": CLEAN.index.repeat(4), "entity_id": "door", "state": "closed"})
FORMS = {
    "newest first": lambda: CLEAN[::-1].to_csv(),
    "events": lambda: with_events().to_csv(),
    "events, newest first": lambda: with_events()[::-1].to_csv(),
    "events an instant apart": lambda: (
        pd.concat([SECONDS.assign(heat=0), SECONDS.rename(lambda t: t + 1e-5)]).sort_index().to_csv()
    ),
    "pasted with an overlap": lambda: pd.concat([CLEAN[:70], CLEAN[60:]]).to_csv(),
    "two rates": lambda: pd.concat([CLEAN[:60].resample("5min").ffill(), CLEAN[60:]]).to_csv(),
    "blank until it changes": lambda: CLEAN.where(CLEAN.diff() != 0).to_csv(),
    "a row for each reading": lambda: (
        late(long(CLEAN, True)).pivot(index="time", columns="entity_id", values="state").to_csv()
    ),
    "long": lambda: long(CLEAN).to_csv(index=False),
    "long by time": lambda: long(CLEAN).sort_values("time")[::-1].to_csv(index=False, sep=";", decimal=","),
    "long with a typo": lambda: long(CLEAN).to_csv(index=False).replace(",heat,", ",HEAT,", 1),
    "long on change": lambda: long(CLEAN, True).to_csv(index=False),
    "long with latency": lambda: late(long(CLEAN, True)).to_csv(index=False),
    "long with other tags first": lambda: pd.concat([OTHER_TAG, long(CLEAN)]).to_csv(index=False),
    "long with odd names": lambda: long(SECONDS).to_csv(index=False, header=["t", "what", "x"]),
    "long with no header": lambda: long(CLEAN).to_csv(index=False, header=False),
    "long in autumn": lambda: long(autumn("15min", "America/New_York")).to_csv(index=False),
    "long by time in autumn": lambda: (
        long(autumn("15min", "America/New_York"), True)
        .sort_index(key=lambda row: row % ROWS)
        .to_csv(index=False)
    ),
    "three header rows": lambda: "Variables,heat,outside,room\nTags,raw,raw,raw\nTime,,,\n" + body(),
    "logger": lambda: (
        "TOA5,Site,CR1000,4711,OS,a.CR1\nTIMESTAMP,heat,outside,room\nTS,kW,C,C\n,Avg,Smp,Smp\n" + body()
    ),
    "counter beside the index": lambda: (
        SECONDS.rename_axis("").assign(**{"run time": 7 * SECONDS.index}).to_csv()
    ),
    "hours": lambda: SECONDS.rename(lambda time: time / 3600).rename_axis("Time [hour]").to_csv(),
    "no year": lambda: CLEAN.rename_axis("Date/Time").to_csv(date_format=" %m/%d  %H:%M:%S"),
    "clock only": lambda: CLEAN.to_csv(date_format="%H:%M"),
    "autumn": lambda: autumn("15min", "America/New_York").to_csv(),
    "autumn, newest first": lambda: autumn("15min", "America/New_York")[::-1].to_csv(),
}


def body():
    return CLEAN.to_csv(header=False)


def autumn(step, zone, start="2024-11-02 12:00"):
    return simulate(pd.Timestamp(start, tz=zone), step).tz_localize(None)


def assert_clean(log, step=900):
    np.testing.assert_allclose(log.take(NAMES), CLEAN, rtol=1e-12)
    np.testing.assert_allclose(np.diff(log.times), step)


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_log(save, form):
    assert_clean(read_log(save(FORMS[form]()), NAMES, **ROLES))


@pytest.mark.parametrize(
    "form", ["long on change", "long with other tags first", "three header rows", "logger"]
)
@pytest.mark.parametrize("names", [NAMES, None])
def test_form_is_a_plain_table_too(save, form, names):
    table = read_table(save(FORMS[form]()), names)
    assert (list(table.names), table.values.tolist()) == (NAMES, CLEAN.values.tolist())


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_an_hourly_log_repeats_one_stamp_in_autumn(save, zone):
    path = save(autumn("1h", "Europe/Berlin", "2024-10-26").to_csv())
    log = read_log(path, NAMES, options=TableOptions(time_zone=zone))
    assert_clean(log, 3600)
    assert log.times[0] == pd.Timestamp("2024-10-26", tz=zone).timestamp()


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "parquet", "xlsx"])
def test_file_formats(tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    {"parquet": CLEAN.to_parquet, "xlsx": CLEAN.to_excel}.get(suffix, CLEAN.to_csv)(path)
    assert_clean(log := read_log(path, NAMES))
    write_table(tmp_path / "out.csv", {"y": np.arange(ROWS)}, beside=log)
    written = pd.read_csv(tmp_path / "out.csv", index_col="time", parse_dates=True)
    assert written.equals(CLEAN.assign(y=np.arange(ROWS)))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged"):
        read_log(path, NAMES)


def test_monthly_files_follow_one_another(tmp_path):
    CLEAN[:70].to_csv(tmp_path / "part 10.csv")
    CLEAN[60:][NAMES[::-1]].to_csv(tmp_path / "part 9.csv", sep=";")
    assert_clean(read_log(tmp_path / "part *.csv", NAMES))
    table = read_table(tmp_path / "part *.csv", ["room"])
    assert table.place(60).endswith("part 10.csv, line 2")
    write_table(tmp_path / "out.csv", {"y": table.values[:, 0]}, beside=table)
    written = pd.read_csv(tmp_path / "out.csv", sep=";")
    assert written.y.tolist() == written.room.tolist() == [*CLEAN.room[60:], *CLEAN.room[:70]]


def test_files_with_other_columns_are_joined_by_time(tmp_path):
    CLEAN[["heat"]][::8].to_csv(files := tmp_path / "a.csv")
    CLEAN[["outside", "room"]].to_parquet(other := tmp_path / "b.parquet")
    assert_clean(read_log([files, other], NAMES, **ROLES))
    assert_clean(table := read_table([files, other], NAMES))
    write_table(tmp_path / "out.xlsx", {"y": np.arange(ROWS)}, beside=table)
    assert pd.read_excel(tmp_path / "out.xlsx", index_col=0, engine="openpyxl").equals(
        CLEAN.assign(y=np.arange(ROWS))
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([SECONDS, SECONDS + 1]), "line 122 is 107100 s out of order"),
        (pd.concat([CLEAN, CLEAN + np.array([1, 0, 1])]).sort_index(), "separate log"),
        (
            pd.concat(
                [
                    CLEAN[["heat"]].reset_index(),
                    CLEAN[["outside"]].shift(freq="1h").reset_index(),
                    CLEAN[["room"]].reset_index(),
                ],
                axis=1,
            ),
            "other times beside each column",
        ),
        (long(pd.concat([CLEAN, CLEAN + 1])).set_index("time"), "several values at one time"),
        (
            long(CLEAN.rename(columns={"room": "rooms"})).set_index("time"),
            "or tag 'room'. Did you mean 'rooms'",
        ),
    ],
)
def test_mixed_logs_are_refused(save, frame, message):
    with pytest.raises(InputError, match=message):
        read_log(save(frame.to_csv()), NAMES)


@pytest.mark.parametrize("on_change", [False, True])
@pytest.mark.parametrize("silent", [NAMES, ["room"]])
def test_an_outage_is_not_bridged(save, on_change, silent):
    rows = long(CLEAN, on_change)
    rows = rows[~(rows.time.isin(CLEAN.index[43:60]) & rows.entity_id.isin(silent))]
    log = read_log(save(rows.to_csv(index=False)), NAMES, **ROLES)
    whole = np.isfinite(log.values).all(axis=1)
    steps = ((log.times[whole] - log.times[0]) / 900).astype(int)
    np.testing.assert_allclose(log.values[whole], CLEAN.values[steps])
    assert set(range(ROWS)) - set(steps) == set(range(43, 64 if on_change and "heat" in silent else 60))


def test_a_tag_is_a_gap_while_it_is_unavailable_or_bad(save):
    rows = long(CLEAN, True).astype({"state": object}).assign(quality="Good")
    rows.loc[8, "state"], rows.loc[24, "quality"] = "unavailable", "Bad"
    heat = read_log(save(rows.to_csv(index=False)), NAMES, **ROLES).values[:, 0]
    assert np.flatnonzero(np.isnan(heat)).tolist() == [*range(8, 16), *range(24, 32)]


@pytest.mark.parametrize("seed", range(4))
def test_uneven_rows_hold_inputs_and_interpolate_outputs(save, seed):
    times = np.random.default_rng(seed).uniform(20, 100, 200).cumsum()
    times[100:] += 3000
    frame = pd.DataFrame({"time": times, "u": np.arange(200), "y": 2 * times})
    log = read_log(save(frame.to_csv(index=False)), inputs=["u"], outputs=["y"])
    assert np.diff(log.times).min() == 60
    assert not ((log.times > times[99] + 6) & (log.times < times[100] - 6)).any()
    assert len(log.times) > (np.ptp(times) - 3000) / 60 - 4
    np.testing.assert_array_equal(log.values[:, 0], np.searchsorted(times, log.times + 6) - 1)
    np.testing.assert_allclose(log.values[:, 1], 2 * log.times, atol=12)
    bridged = read_log(log.label, ["u"], options=TableOptions(resample="1min", max_gap="1h"))
    assert (np.diff(bridged.times) == 60).all()


def test_a_longer_step_takes_the_mean_of_inputs(save):
    log = read_log(save(CLEAN.to_csv()), NAMES, **ROLES, options=TableOptions(resample="45min"))
    expected = CLEAN.resample("45min").agg({"heat": "mean", "outside": "mean", "room": "first"})
    np.testing.assert_allclose(log.values[:-1], expected[:-1])


def test_a_mark_is_not_blended_into_its_neighbours(save):
    frame = CLEAN.assign(heat=CLEAN.heat.mask(np.arange(ROWS) == 31, -9999))
    log = read_log(save(frame.to_csv()), NAMES, **ROLES, options=TableOptions(resample="45min"))
    assert np.flatnonzero(np.isnan(log.values[:, 0])).tolist() == [10]
    assert "such as -9999" in log.notes[0]


def test_a_table_with_further_numbers_is_not_long(save):
    assert read_table(save(long(CLEAN).assign(x=1.5).to_csv(index=False))).names == ("state", "x")


def test_an_even_log_with_jitter_and_gaps_stays_as_it_is(save):
    frame = SECONDS.set_axis(SECONDS.index + np.random.default_rng(0).uniform(0, 60, ROWS))
    frame = frame.drop(frame.index[[5, 50, 51]])
    log = read_log(save(frame.to_csv(index_label="time")), NAMES)
    assert (log.times.tolist(), log.values.tolist()) == (frame.index.tolist(), frame.values.tolist())


@pytest.mark.parametrize(
    ("history", "forecast", "extra", "message"),
    [
        ("2024-02-05 %s", "2024-02-05 02:00+01:00", [], "different time zones: no named zone and UTC"),
        ("2024-02-05 %s", "2024-02-05 02:00+01:00", ["--time-zone", "Europe/Berlin"], None),
        ("2024-02-05 %s CET", "2024-02-05 02:00 EST", [], "different time zones: CET and EST"),
        ("2024-02-05 %s CET", "2024-02-05 01:00Z", [], None),
        ("2024-02-05 %s CET", "2024-02-05 02:00 SGT", [], "different time zones: CET and SGT"),
        ("02/15 %s", "2024-02-15 02:00", [], None),
        ("02/15 %s", "2024-02-16 02:00", [], "forecast starts"),
    ],
)
def test_a_forecast_follows_the_history_across_zones(
    tmp_path, monkeypatch, history, forecast, extra, message
):
    monkeypatch.chdir(tmp_path)
    write_table("h.csv", {"time": [history % t for t in ("01:30", "01:45")], "u": [1, 2], "y": [3, 4]})
    write_table("f.csv", {"time": [forecast], "price": [7]})
    add_problem_options(parser := argparse.ArgumentParser())
    arguments = parser.parse_args(["m", "--history", "h.csv", "--forecast", "f.csv", *extra])
    plant = SimpleNamespace(input_names=["u"], output_names=["y"], disturbance_names=[], step_seconds=900)
    plant.disturbance_range = None
    past = read_history(arguments, plant)
    if message:
        with pytest.raises(InputError, match=message):
            read_forecast(arguments, ["price"], past, 900)
    else:
        assert read_forecast(arguments, ["price"], past, 900)[0]["price"].tolist() == [7]


def test_an_output_never_replaces_a_file_of_a_pattern(tmp_path, capsys):
    CLEAN.to_csv(out := tmp_path / "a.csv")
    assert main(["cluster", str(tmp_path / "*.csv"), "--clusters", "2", "--out", str(out)]) == 2
    assert "would replace" in capsys.readouterr().err
