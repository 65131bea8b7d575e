"""The history that a plan starts from, and the forecast that has to follow on from it."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, NamedTuple

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.logs import load_log
from cvxnn.cli.shared.output import remark

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array
    from cvxnn.control import Dynamics
    from cvxnn.tables import Table
    from cvxnn.tables.stamps import Stamps

# A measurement this many standard deviations from the fitted log's mean is a sensor's fault, such as −999.
_WILD = 30


class History(NamedTuple):
    """Arguments of `MPC.step`, the time at which the plan starts, and the table that they come from."""

    past: dict[str, Array]
    now: float | None
    table: Table


def read_history(arguments: argparse.Namespace, dynamics: Dynamics) -> History:
    """The last unbroken run of --history."""
    import numpy as np

    from cvxnn.control.identification.logs import breaks, usual_step

    columns = [*dynamics.input_names, *dynamics.disturbance_names, *dynamics.output_names]
    table = load_log(arguments, arguments.history, columns, arguments.time)
    nu, ny = dynamics.n_inputs, len(dynamics.output_names)
    values, step, times = table.values, dynamics.step_seconds, table.times
    blank = np.asarray(np.isnan(values[:, :-ny]).any(axis=1))
    cuts = blank[:-1].copy()
    if times is not None and (own := usual_step([times])):
        if step and len(times) > 2 and not math.isclose(own, step, rel_tol=0.2):
            raise InputError(
                f"The history has a row every {own:g} s, but the model steps by {step:g} s. "
                "Resample it, or see --time-unit."
            )
        cuts |= breaks(times, step or own)
    first = int(np.flatnonzero(cuts).max(initial=-1)) + 1
    if first:
        remark(f"The history is used from {table.place(first)}, after its last gap.")
    drives = values[first : len(values) - int(blank[-1]), :-ny]
    past = {"past_outputs": _believed(table, first, dynamics)}
    if len(drives):
        past |= {"past_inputs": drives[:, :nu], "past_disturbances": drives[:, nu:]}
    elif arguments.rate or arguments.move_weight:
        raise InputError(
            "--rate and --move-weight start from the last input, but the history has none for the step "
            f"before {table.place(first)}. Add that row."
        )
    now = None if times is None or not step else times[-1] + step * (not blank[-1])
    return History(past, now, table)


def _believed(table: Table, first: int, dynamics: Dynamics) -> Array:
    """The outputs from row `first` on, with wild ones missing. The latest may be news, so there it stops."""
    import numpy as np

    names, noise, readout = dynamics.output_names, dynamics.noise, dynamics.readout
    outputs = table.values[first:, -len(names) :]
    if noise is None:
        return outputs
    spread = np.sqrt(np.diag(readout @ noise.spread @ readout.T + noise.surprise))
    wild = abs(outputs - readout @ noise.mean - dynamics.baseline) > _WILD * spread
    if wild.any():
        row, k = np.argwhere(wild)[-1]
        fact = f"{table.place(first + row)}: {names[k]!r} is {outputs[row, k]:g}, far outside the fitted log."
        if row == len(outputs) - 1:
            raise InputError(f"{fact} Check its unit, leave the cell blank, or identify the plant again.")
        remark(f"{fact} Such values are taken as missing.")
    return np.where(wild, np.nan, outputs)


def read_forecast(
    arguments: argparse.Namespace, wanted: list[str], history: History, step: float | None
) -> tuple[dict[str, Array], Stamps]:
    """The `wanted` columns of --forecast over the horizon, and its time columns."""
    from cvxnn.tables.stamps import own_stamps

    if not wanted:
        raise InputError(
            "Nothing uses --forecast: the model has no disturbances, and the goal names no column. "
            "Give --horizon instead."
        )
    table = load_log(arguments, arguments.forecast, list(dict.fromkeys(wanted)), arguments.time, needed=False)
    horizon = len(table.values) if arguments.horizon is None else arguments.horizon
    _check_forecast(table, horizon, history.now if table.dated == history.table.dated else None, step)
    return {name: table.take([name])[:horizon, 0] for name in wanted}, own_stamps(table, slice(horizon))


def continue_clock(history: History, horizon: int, step: float | None) -> Stamps:
    """The time at which each step begins, if the history and the model both have a clock."""
    import numpy as np

    from cvxnn.tables.stamps import later_stamps

    if history.now is None or not step or math.isnan(history.now):
        return []
    return later_stamps(history.table, history.now + step * np.arange(horizon), 0 if step > 30 else 6)


def _check_forecast(table: Table, horizon: int, now: float | None, step: float | None) -> None:
    import numpy as np

    from cvxnn.control.identification.logs import breaks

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
            "Resample the forecast."
        )
    if now is not None and (table.dated or table.times[0]) and abs(table.times[0] - now) > step / 2:
        raise InputError(
            f"{table.place(0)}: the forecast starts {(table.times[0] - now) / step:+.1f} steps "
            "from where the history "
            "ends. Start it one step after the last row that has inputs."
        )
