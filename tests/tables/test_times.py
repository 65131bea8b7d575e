import datetime as dt
import random

import numpy as np
import pytest

from cvxnn._core.errors import InputError
from cvxnn.tables import TableOptions, read_table


@pytest.fixture
def times(save):
    def read(cells, **options):
        path = save("t;x\n" + "".join(f"{cell};1\n" for cell in cells))
        return read_table(path, ["x"], time="t", options=TableOptions(**options)).times.tolist()

    return read


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S UTC",
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%Y %H:%M:%S",
        "%d.%m.%y %H:%M:%S,%f",
        "%d-%b-%Y %H:%M:%S",
        "%B %d, %Y %I:%M:%S%p",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M:%S %d %b %y",
        "%Y年%m月%d日 %H:%M:%S",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%S",
    ],
)
def test_dates_equal_their_timestamps(times, form):
    pick = random.Random(form)
    stamps = sorted(pick.randrange(1_700_000_000, 1_740_000_000) for _ in range(40))
    assert times([dt.datetime.fromtimestamp(stamp, dt.UTC).strftime(form) for stamp in stamps]) == stamps


def test_offsets_clocks_and_numbers(times):
    assert times(["1970-01-01T02:00+01:00", "1970-01-01 07:30:01+0530", "1970-01-01T00:00-03"]) == [
        3600,
        7201,
        10800,
    ]
    assert times(["1970-01-01", "1970-01-01 24:00", "Feb 1970"]) == [0, 86400, 31 * 86400]
    assert times(["0:00:01.5", "12:30", "26:00:00", "1 day, 3:00:00"]) == [1.5, 45000, 93600, 97200]
    assert times(["0", "0,5", "", "2"]) == [0, 0.5, 2]
    assert times(["1", "2"], time_unit="minutes") == [60, 120]


def test_day_and_month_order(times):
    cells = ["01/02/1970", "01/03/1970"]
    with pytest.raises(InputError, match=r"line 2, column 't': '01/02/1970'.*--day-first or --month-first"):
        times(cells)
    assert times(cells, day_first=True) == [31 * 86400, 59 * 86400]
    assert times(cells, day_first=False) == [86400, 2 * 86400]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "01/14/2024"], "line 3.*not a time"),
        (["2024-02-30"], "not a time"),
        (["2024-01-01 10:61"], "not a time"),
        (["2024-01-01", "soon"], "line 3.*'soon'"),
        (["2024-01-01 10:00", "11:00"], "line 3.*not a time"),
        (["Jan 5 10:00"], "not a time"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "time zone"),
        (["2024-03-31 01:00 CET", "2024-03-31 03:00 CEST"], "time zone"),
        (["2024-01-02", "13/02/2024"], "swapped"),
        (["24/01/05", "24/01/06", "24/01/07"], "four digits"),
        (["45292.5", "45292.75"], "--time-unit days"),
        (["1700000000000", "1700000001000"], "--time-unit milliseconds"),
    ],
)
def test_doubtful_times_are_refused(times, cells, message):
    with pytest.raises(InputError, match=message):
        times(cells)


def test_workbook_dates_and_a_separate_clock(save_book):
    day = dt.date(2024, 1, 2)
    rows = [[dt.datetime(2024, 1, 2, hour), day, dt.time(hour), hour / 2, 7] for hour in (0, 13)]
    path = save_book(log=[["stamp", "day", "clock", "s", "x"], *rows])
    start = dt.datetime(2024, 1, 2, tzinfo=dt.UTC).timestamp()
    for time in ("stamp", ["day", "clock"]):
        table = read_table(path, ["x"], time=time)
        assert table.dated
        assert np.array_equal(table.times - start, [0, 13 * 3600])
    table = read_table(path, time="s", options=TableOptions(decimal=","))
    assert (table.times.tolist(), table.dated, table.names) == ([0, 6.5], False, ("x",))
