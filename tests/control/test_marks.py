"""Marks such as −999, masks and mismatched indices give the clean result or an error, in every column."""

import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn import control
from cvxnn._core.arrays import as_matrix
from cvxnn._core.marks import find_marks
from cvxnn.control.identification.logs import read_log
from cvxnn.control.observer import Observer

MARKS = [-999, -9999.0, 32767, -99.9, 6553.5, np.float32(-999.9), 9.97e36, -273.15, 1e6]


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("mark", MARKS)
def test_marks_are_found_and_nothing_else(mark, ordered):
    rng = np.random.default_rng(0)
    table = np.column_stack((rng.normal(20, 2, 200), rng.uniform(0, 6, 40).repeat(5), rng.random(200) < 0.3))
    table[5, 0], wanted = np.nan, np.zeros(table.shape, bool)
    wanted[[0, 50, 51, 199], 0] = wanted[[7, 90], 1:] = True
    assert (find_marks(np.where(wanted, mark, table), ordered=ordered) == wanted).all()


def test_a_code_is_found_however_common_it_is_and_however_wide_the_column():
    watts = np.random.default_rng(0).uniform(0, 15_000, (100, 1))
    watts[:60], watts[70] = -999, 32767
    assert np.flatnonzero(find_marks(watts)).tolist() == [*range(60), 70]


@pytest.mark.parametrize("seed", range(20))
def test_real_signals_have_no_marks(seed):
    rng = np.random.default_rng(seed)
    quiet, rows = rng.normal(0, 0.01, 1000), np.arange(1000)
    columns = (
        rng.lognormal(0, 1.5, 1000),
        rng.normal(1005, 4, 1000).round(),
        65535.0 * (rng.random(1000) < 0.4),
        quiet + 50 * (rows > 980),
        quiet + 50 * (rows % 25 == 0),
        rng.exponential(1, 1000) * (rng.random(1000) < 0.05),
        7.0 * (rows == 500),
    )
    assert not find_marks(np.column_stack(columns)).any()


def test_a_mark_in_a_logs_input_is_a_gap():
    u, y = np.random.default_rng(0).normal(size=(2, 60))
    for given in (np.where(np.arange(60) == 20, -9999, u), np.ma.array(u, mask=np.arange(60) == 20)):
        assert [len(run) for run in read_log(given, y, None, None).runs] == [20, 39]


@pytest.fixture
def warm(heated):
    """A controller, and the arguments of a step."""
    _, log, dynamics = heated
    past = dict.fromkeys(("past_inputs", "past_outputs", "past_disturbances"), pd.DataFrame(log)[-60:])
    mpc = control.MPC(dynamics, 4, input_cost=0.1, soft_limits=(21, None), violation_cost=2)
    return mpc, past | {"disturbances": {"outside": [3.0] * 4, "sun": 0}}


@pytest.mark.parametrize("column", ["power", "outside", "room"])
@pytest.mark.parametrize("row", [420, 478, 479])
def test_a_mark_in_a_history_is_a_gap(warm, column, row):
    mpc, step = warm

    def plan(value):
        past = step["past_inputs"].copy()
        past.loc[row, column] = value
        return mpc.step(**step | dict.fromkeys(("past_inputs", "past_outputs", "past_disturbances"), past))

    marked = plan(-999)
    assert marked.outputs == pytest.approx(plan(np.nan).outputs) and "-999" in marked.message
    if row < 479:
        assert marked.outputs == pytest.approx(mpc.step(**step).outputs, abs=0.15)


def test_a_lone_reading_is_a_gap_and_a_lasting_change_is_followed(heated, lag):
    _, log, fitted = heated
    for start, drives, leaps in (
        (Observer.after(fitted, log, log, log, None, 0.1), ([2.0], [3.0, 0.0]), (0, 85, 500)),
        (Observer.after(lag, [1, 1], [1, 1, 1], None, None, 0.1), ([1.0], []), (-50, 500)),
    ):
        gap = start.next(*drives, np.nan)
        for value in (*MARKS, *leaps, np.ma.masked):
            assert (start.next(*drives, value).state == gap.state).all()
        for value in (*leaps, -999):
            observer = start
            for _ in range(8):
                observer = observer.next(*drives, value)
            level = observer.estimator.expected(observer.estimate)[0]
            assert level > 0 if value == -999 else level == pytest.approx(value, abs=0.5, rel=0.005)
        assert "the 7 before it" in observer.message


def test_a_marked_previous_input_is_taken_as_the_planned_one(warm):
    mpc, step = warm
    plans = []
    for previous in (None, -9999):
        mpc.step(**step)
        plans.append(mpc.step(measured=20, disturbances=step["disturbances"], previous_input=previous))
    assert plans[0].x == pytest.approx(plans[1].x)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"disturbances": {"outside": [3, 3, -999, 3], "sun": 0}}, r"row 2 .*'outside' is -999"),
        ({"disturbances": {"outside": 276.15, "sun": 0}}, "row 0 .* check the unit"),
        ({"disturbances": {"outside": np.ma.array([3] * 4, mask=[0, 1, 0, 0]), "sun": 0}}, "nan at index 1"),
        ({"disturbances": {"outside": pd.Series([3] * 4), "sun": pd.Series(0, range(1, 5))}}, "indices"),
        ({"input_cost": [0.1, -9999, 0.1, 0.1]}, "input_cost, row 1"),
        ({"soft_limits": ([20, 20, 20, 32767], None)}, "row 3"),
        ({"past_inputs": pd.Series(np.ones(60))}, "different indices"),
    ],
)
def test_an_impossible_forecast_is_named(warm, change, words):
    with pytest.raises(cvxnn.InputError, match=words):
        warm[0].step(**warm[1] | change)


def test_an_index_of_times_shows_the_gaps_in_a_history_and_a_forecast(warm):
    mpc, step = warm
    past = step["past_inputs"].set_index(pd.period_range("2024-01-01", periods=60, freq="30min"))
    blank = past.copy()
    blank.iloc[55:58] = np.nan
    states = [mpc.dynamics.estimate_state(one, one, one) for one in (blank, blank.dropna())]
    assert states[0] == pytest.approx(states[1])
    with pytest.raises(cvxnn.InputError, match=r"row 2 .* not one step"):
        mpc.step(**step | {"disturbances": blank.dropna()[53:].pipe(lambda f: pd.concat([f, past[-1:]]))})


def test_polars_tables_serve_as_pandas_ones_do(warm):
    polars = pytest.importorskip("polars")
    mpc, step = warm
    forecast, past = polars.DataFrame({"sun": [0.0] * 4, "outside": [3.0] * 4}), step["past_inputs"]
    table = polars.DataFrame(past.to_dict("list"))
    theirs = mpc.step(
        None,
        forecast,
        polars.Series([0.1] * 4),
        past_inputs=table,
        past_outputs=table["room"],
        past_disturbances=table,
    )
    assert theirs.x == pytest.approx(mpc.step(**step).x)
    log = read_log(table.select("power"), table["room"], None, table["time"])
    assert (log.runs[0] == past[["power", "room"]].to_numpy()).all()


@pytest.mark.parametrize("clock", [pd.date_range, pd.period_range])
def test_series_are_paired_by_label_and_show_their_gaps(clock):
    rows = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 2)), clock("2024-01-01", periods=60, freq="h")
    )
    u, y = rows[0].drop(rows.index[20]), rows[1][5:][::-1]
    for log in (read_log({"u": u}, {"y": y}, None, None), read_log(u, y, None, None)):
        assert [run.tolist() for run in log.runs] == [rows[5:20].values.tolist(), rows[21:].values.tolist()]
        assert log.step_seconds == 3600
    with pytest.raises(cvxnn.InputError, match="different indices"):
        read_log(rows[0], rows[1].reset_index(drop=True), None, None)
    with pytest.raises(cvxnn.InputError, match="different indices"):
        as_matrix({"a": rows[0], "b": rows[1][::-1]}, "X")
