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
        "%m/%d/%Y, %I:%M:%S\u202f%p",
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
        (["00:00", "00:10"], "'00:10' is ambiguous.*--time-unit seconds"),
        (["24-Jan-28 23:00", "24-Jan-29 00:00"], "--year-first"),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "time zone"),
        (["2024-03-31 01:00 CET", "2024-03-31 03:00 XYZ"], "time zone"),
        (["2024-01-02", "13/02/2024"], "swapped"),
        (["24/01/05", "24/01/06", "24/01/07"], "four digits"),
        (["45292.5", "45292.75"], "--time-unit days"),
        (["638400000000000000", "638400009000000000"], "unit .* is unclear"),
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


@pytest.mark.parametrize(
    ("cells", "options", "steps"),
    [
        ([" 02/05  23:45:00", " 02/05  24:00:00", " 02/06  00:15:00"], {}, [900, 900]),
        (["28.02. 23:00", "29.02. 00:00", "01.03. 00:00"], {}, [3600, 86400]),
        (["05/02 23:00", "06/02 00:00"], {}, [3600]),
        (["12/31 23:00", "12/31 24:00", "01/01 01:00"], {}, [3600, 3600]),
        (["Jan 5 10:00", "Jan 6 10:00"], {}, [86400]),
        (["2024-03-31 01:00 CET", "2024-03-31 03:00 CEST"], {}, [3600]),
        (["03-Nov-24 01:45:00 AM EDT", "03-Nov-24 01:00:00 AM EST"], {}, [900]),
        (["2024-03-31 01:00 Europe/Berlin", "2024-03-31 03:00 Europe/Berlin"], {}, [3600]),
        (["2024-03-31 01:00", "2024-03-31 03:00"], {"time_zone": "Europe/Berlin"}, [3600]),
        (["2024-11-03T01:00-08:00", "2024-11-03T01:30-08:00", "2024-11-03T01:00-09:00"], {}, [1800, 1800]),
        (["2024-01-31 08:00-09:00", "2024-01-31 09:00-10:00"], {}, [3600]),
        (["08:00-08:15", "08:15-08:30"], {}, [900]),
        (["31.01.2024 23:00 - 01.02.2024 00:00", "01.02.2024 00:00 - 01.02.2024 01:00"], {}, [3600]),
        (["24-Jan-28", "24-Jan-29"], {"year_first": True}, [86400]),
        (["24-Jan-28", "24-Jan-29"], {"year_first": False}, [366 * 86400]),
        (["00:00", "00:10"], {"time_unit": "seconds"}, [10]),
        (["00:00", "00:10"], {"time_unit": "minutes"}, [600]),
        (["59:50", "00:00", "00:10"], {}, [10, 10]),
        (["00:00.0", "00:10.5"], {}, [10.5]),
        (["23:30", "00:00", "00:30"], {}, [1800, 1800]),
        (["23:59:59", "00:00:01"], {}, [2]),
        *(([1_700_000_000 * 10**k, 1_700_000_900 * 10**k], {}, [900]) for k in (0, 3, 6, 9)),
    ],
)
def test_stamps_give_their_steps(times, cells, options, steps):
    assert np.diff(times(cells, **options)).tolist() == steps


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("Time [hour],x", 3600),
        ("timeMs,x", 1e-3),
        ("t/min,x", 60),
        ("Time,x\nh,kW", 3600),
        ("time of day,x", 1),
    ],
)
def test_the_header_gives_the_unit(save, header, unit):
    path = save(f"Report for 30 days,\n{header}\n0,1\n2,1\n")
    assert read_table(path, ["x"], time=header.split(",")[0]).times.tolist() == [0, 2 * unit]


@pytest.mark.parametrize("name", ["Time [weeks]", "Time (10 ms)"])
def test_an_unknown_unit_is_not_taken_for_seconds(save, name):
    with pytest.raises(InputError, match="--time-unit"):
        read_table(save(f"{name},x\n0,1\n2,1\n"), ["x"], time=name)
