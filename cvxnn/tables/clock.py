"""Which columns hold a log's time, and a clock that runs on through midnight, new year and autumn."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from cvxnn._core.errors import InputError
from cvxnn.tables.cells import CLOCK, DATE, parse_number
from cvxnn.tables.layout import TableLayout
from cvxnn.tables.times import DAY, HOUR, Times, as_seconds

PLAIN_TIME = r"(?i:_?(?:date|time|zeit)[ _/]?(?:time|stamp)?)"
_KIND = r"(?i:elapsed|sim|simulation|local|utc|unix|epoch|log|sample|relative|test|process)"
_TIME = rf"(?:(?:{_KIND}[ _]?)?{PLAIN_TIME}|{_KIND}|(?i:ts|seconds|minutes|hours|days)|t)(?: ?[(\[/_].*)?"
_COUNTER = r"(?i)run|operat|total|cumul|counter|meter|remain|(?<![a-z])(up|on|off)[ _-]?(time|hours)"


def find_clock(layout: TableLayout, taken: Collection[int]) -> list[int]:
    """Stamps; or a date and a clock time; or numbers that are called time; or that count it evenly."""
    names, sample = layout.names, layout.sample
    plain = [i for i, own in enumerate(layout.headings) if any(re.fullmatch(PLAIN_TIME, n) for n in own)]
    free = [i for i in range(len(names)) if i not in taken]
    free.sort(key=lambda i: (len(set(sample[i])) < 2, i not in plain))

    def holding(pattern: str) -> list[int]:
        return [i for i in free if 2 * sum(bool(re.search(pattern, c)) for c in sample[i]) > len(sample[i])]

    if stamps := holding(rf"(?:{DATE}|\d[-/.]\d\d?\.? ).*{CLOCK}|{CLOCK}.* (?:{DATE})"):
        own = [i - 1 for i in taken]
        if set(own) <= set(stamps) and len({tuple(sample[i]) for i in own}) > 1:
            raise InputError(
                f"{layout.source.label} has other times beside each column. Export it with one time column, "
                "as a long table, or as a file for each tag; or choose one column with --time."
            )
        return own[:1] if len(own) > 1 and set(own) <= set(stamps) else stamps[:1]
    free = [i for i in free if not re.search(_COUNTER, names[i])]
    dates, clocks = holding(rf"^(\w+,? )?({DATE})(?![\d.])|^20\d\d[01]\d[0-3]\d$"), holding(CLOCK)
    called = [i for i in free if i in plain and i not in dates]
    if dates and (clocks or (called and dates[0] in plain)):
        return [dates[0], (clocks or called)[0]]
    steps = {i: steps for i in free if i in layout.numeric and len(steps := _steps(sample[i]))}
    onward = [i for i in steps if (steps[i] >= 0).mean() > 0.9 and steps[i].any()]
    even = [i for i in onward if (abs(steps[i] - (step := np.median(steps[i]))) < 0.02 * step).mean() > 0.6]
    called += [i for i in onward if re.fullmatch(_TIME, names[i])]
    # The index of a frame holds its times, unless it just counts the rows.
    index = layout.header and layout.header[0] in ("", "Unnamed: 0", "index")
    called += [0] if index and 0 in even and np.median(steps[0]) != 1 else []
    called += [i for i in even if names[i].lower() in ("s", "sec", "hour") and (steps[i] > 0).all()]
    called += [i for i in even if re.search("(?i)time|elapsed|epoch|seconds|minutes|hours|days", names[i])]
    return (called or [i for i in dates + clocks if i in plain or len(set(sample[i])) > 1])[:1]


def _steps(cells: list[str]) -> np.ndarray:
    """The differences between numbers, positive in the direction that most of them go."""
    mark = "," if "," in "".join(cells) else "."
    numbers = np.array([parse_number(cell, mark) for cell in cells])
    steps = np.diff(numbers[np.isfinite(numbers)])
    return steps if np.sign(steps).sum() >= 0 else -steps


def run_on(times: Times, tags: np.ndarray | int, zone: str | None) -> Times:
    """Times that keep counting where stamps begin again, and are in UTC if they are local to a known zone.

    The rows of each of the `tags` are a sequence of their own, which may run backwards.
    """
    local = times.dated and not times.zone and not times.period
    zone = times.zone if "/" in times.zone else zone if local else None
    if not (zone or times.period or (local and not (np.diff(times.seconds) > 0).all())):
        return times
    rows = pd.DataFrame({"t": times.seconds, "tag": tags}).dropna()
    steps, half = rows.groupby("tag").t.diff(), times.period / 2
    rows = rows[::-1] if np.sign((steps + half) % (2 * half) - half if half else steps).sum() < 0 else rows
    if not (rows.t.diff() <= -HOUR).any():  # sorted by time, not by tag
        rows["tag"] = 0
    steps, hour = rows.groupby("tag").t.diff(), rows.t // HOUR
    stamps = pd.to_datetime(rows.t.clip(-6e10, 2.5e11), unit="s").dt  # zones end before the years 1 and 9999
    back = steps.between(-HOUR, 0, "neither") | (
        (steps == 0) & (steps.median() == HOUR) & (np.ndim(tags) == 0)
    )
    again = back.groupby([rows.tag, hour]).cummax()  # the second pass through an hour
    if times.period:
        seconds = rows.t + times.period * (steps < -min(times.period, DAY) / 2).groupby(rows.tag).cumsum()
    elif zone:
        zoned = stamps.tz_localize(zone, ambiguous=~again.to_numpy(), nonexistent=pd.Timedelta("1h"))
        seconds, times = as_seconds(zoned), times._replace(zone="UTC")
    else:
        # Summer time ends early on a Sunday: in late October or early November, or in the south in April.
        date, night = 100 * stamps.month + stamps.day, (stamps.day_of_week == 6) & (stamps.hour < 4)
        again &= night & (date.between(1025, 1107) | date.between(401, 407))
        repeated = np.unique(hour[again])
        seconds = rows.t + HOUR * (np.searchsorted(repeated, hour) + again)
        times = times._replace(repeated=HOUR * len(repeated))
    return times._replace(seconds=seconds.reindex(range(len(times.seconds))).to_numpy())
