"""The history that a plan starts from, and the forecast that has to follow on from it."""

from __future__ import annotations

import argparse
import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.logs import load_log
from cvxnn.cli.shared.output import remark

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array
    from cvxnn.control import Dynamics
    from cvxnn.tables import Table
    from cvxnn.tables.stamps import Stamps


class HistoryFile(NamedTuple):
    """Arguments of `MPC.step`, the time at which the plan starts, and the table and model behind them."""

    past: dict[str, Array]
    now: float | None
    table: Table
    dynamics: Dynamics


def read_history(arguments: argparse.Namespace, dynamics: Dynamics) -> HistoryFile:
    """The last unbroken run of --history."""
    import numpy as np

    from cvxnn.control.clock import breaks, usual_step

    columns = [*dynamics.input_names, *dynamics.disturbance_names, *dynamics.output_names]
    inputs, outputs, step = dynamics.input_names, dynamics.output_names, dynamics.step_seconds
    table = load_log(
        arguments, arguments.history, columns, arguments.time, inputs=inputs, outputs=outputs, step=step
    )
    nu, ny = len(inputs), len(outputs)
    values, times = table.values, table.times
    blank = np.asarray(np.isnan(values[:, :-ny]).any(axis=1))
    cuts = np.zeros(len(values) - 1, bool)
    if times is not None and (own := usual_step([times])):
        if step and len(times) > 2 and not math.isclose(own, step, rel_tol=0.2):
            raise InputError(
                f"The history has a row every {own:g} s, but the model steps by {step:g} s. "
                f"Give --resample {step:g}, or see --time-unit."
            )
        cuts |= breaks(times, step or own)
    first = int(np.flatnonzero(cuts).max(initial=-1)) + 1
    if first:
        remark(f"The history is used from {table.place(first)}, after its last gap.")
    drives = values[first : len(values) - int(blank[-1]), :-ny]
    past = {"past_outputs": values[first:, -ny:]}
    if len(drives):
        past |= {"past_inputs": drives[:, :nu], "past_disturbances": drives[:, nu:]}
    unknown = not len(drives) or np.isnan(drives[-1, :nu]).any()
    options = "rate", "rise", "fall", "move_weight", "min_run", "min_rest", "start_cost"
    if unknown and (given := [name.replace("_", "-") for name in options if getattr(arguments, name)]):
        raise InputError(
            f"--{given[0]} starts from the last input, but the history has none for the step "
            f"before {table.place(-1)}. Add that row."
        )
    now = None if times is None or not step else times[-1] + step * (not blank[-1])
    return HistoryFile(past, now, table, dynamics)


def read_forecast(
    arguments: argparse.Namespace, wanted: list[str], history: HistoryFile, step: float | None
) -> tuple[dict[str, Array], Stamps]:
    """The `wanted` columns of --forecast over the horizon, and its time columns."""
    from cvxnn._core.marks import refuse_marks
    from cvxnn.tables.stamps import own_stamps

    if not wanted:
        raise InputError(
            "Nothing uses --forecast: the model has no disturbances, and the goal names no column. "
            "Give --horizon instead."
        )
    columns, disturbances = list(dict.fromkeys(wanted)), history.dynamics.disturbance_names
    others = [name for name in columns if name not in disturbances]
    # Prices and limits hold until they change, as inputs do.
    table = load_log(
        arguments, arguments.forecast, columns, arguments.time, False, inputs=others, outputs=(), step=step
    )
    horizon = len(table.values) if arguments.horizon is None else arguments.horizon
    _check_forecast(table, horizon, step)
    _check_start(table, history, step)
    for names, known in (disturbances, history.dynamics.disturbance_range), (others, None):
        if names:
            refuse_marks(table.take(names)[:horizon], names, table.place, known)
    return {name: table.take([name])[:horizon, 0] for name in wanted}, own_stamps(table, horizon)


def continue_clock(history: HistoryFile, horizon: int, step: float | None) -> Stamps:
    """The time at which each step begins, if the history and the model both have a clock."""
    import numpy as np

    from cvxnn.tables.stamps import later_stamps

    if history.now is None or not step or math.isnan(history.now):
        return []
    now = history.now - history.table.repeated
    return later_stamps(history.table, now + step * np.arange(horizon), 0 if step > 30 else 6)


def _check_forecast(table: Table, horizon: int, step: float | None) -> None:
    import numpy as np

    from cvxnn.control.clock import breaks

    if len(table.values) < horizon:
        raise InputError(
            f"The forecast has {len(table.values)} rows, but the horizon is {horizon}. Extend "
            "it, or shorten that."
        )
    if len(gaps := np.argwhere(np.isnan(table.values[:horizon]))):
        raise InputError(f"{table.place(gaps[0, 0])}: {table.names[gaps[0, 1]]!r} is missing. Fill it in.")
    if table.times is None or not step:
        return
    if len(wrong := np.flatnonzero(breaks(table.times[:horizon], step))):
        raise InputError(
            f"{table.place(wrong[0] + 1)} is not one step of {step:g} s after the row before. "
            f"Fill any gap, give --resample {step:g}, or if the clocks change here, --time-zone."
        )


def _check_start(forecast: Table, history: HistoryFile, step: float | None) -> None:
    """Refuse a forecast that does not begin where the history ends."""
    from cvxnn.tables.times import UTC_OFFSETS

    past = history.table
    if forecast.times is None or history.now is None or not step or forecast.dated != past.dated:
        return
    if not forecast.dated and not forecast.times[0]:  # it counts from its own start
        return
    start, now, doubt = forecast.times[0], history.now - past.repeated, ""
    if math.isnan(start + now):
        return
    if past.yearless or forecast.yearless:
        start, now = (datetime.fromtimestamp(t, UTC).replace(year=2000).timestamp() for t in (start, now))
    late = start - now
    if {past.zone, forecast.zone} <= UTC_OFFSETS.keys():
        late -= UTC_OFFSETS[forecast.zone] - UTC_OFFSETS[past.zone]
    if past.zone != forecast.zone:
        ours, theirs = (zone or "no named zone" for zone in (past.zone, forecast.zone))
        doubt = f"The history and the forecast are in different time zones: {ours} and {theirs}."
        if past.zone and forecast.zone and not {past.zone, forecast.zone} <= UTC_OFFSETS.keys():
            raise InputError(f"{doubt} Write their times with offsets such as +01:00.")
    unnamed = bool(doubt) and not (past.zone and forecast.zone)
    if abs(late) > step / 2:
        remedy = "Start it one step after the last row that has inputs."
        raise InputError(
            f"{forecast.place(0)}: the forecast starts {late / step:+.1f} steps from where the history ends. "
            + f"{doubt} {'Name the missing zone with --time-zone.' if unnamed else remedy}".strip()
        )
    if unnamed:
        remark(f"{doubt} They follow on as written, so both are taken as one zone. See --time-zone.")
