"""`cvxnn plan --resume`: a job that runs again and again keeps its estimate in a file.

The file holds the estimate for one step before the plan's start, since the last row of a history may still
lack its measurements. The next run takes in every row from there.
"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import remark

if TYPE_CHECKING:
    from cvxnn.cli.shared.plan_files import HistoryFile
    from cvxnn.control import MPC
    from cvxnn.control.mpc.controller import Memory


def resume(mpc: MPC, history: HistoryFile, path: str) -> tuple[Memory, dict[str, Any]]:
    """Bring a controller up to the last step but one. Returns its memory then, and the arguments of
    `step`."""
    import numpy as np

    from cvxnn.control.mpc.controller import Memory
    from cvxnn.control.mpc.loading import load_controller
    from cvxnn.control.mpc.runs import aged
    from cvxnn.control.mpc.saving import fingerprint
    from cvxnn.control.observer import Observer
    from cvxnn.control.observer.history import read_history

    dynamics, past, nu = mpc.dynamics, history.past, mpc.dynamics.n_inputs
    if history.now is None or not dynamics.step_seconds or "past_inputs" not in past:
        raise InputError(
            "--resume needs times in the history and the fitted log, and a row of inputs. Add them."
        )
    rows = past["past_inputs"], past["past_outputs"], past["past_disturbances"]
    drives, _, outputs, notes = read_history(dynamics, *rows, None)
    clock, memory, behind = history.now - dynamics.step_seconds, Memory(), -1
    if os.path.exists(path):
        saved = load_controller(path)
        memory = saved.memory
        behind = round((clock - memory.clock.item()) / dynamics.step_seconds) if memory.clock.size else 0
        if fingerprint(saved.dynamics) != fingerprint(dynamics):
            behind, notes = (
                -1,
                [*notes, f"{path} was saved with other dynamics, so the estimate starts afresh."],
            )
        elif not 0 <= behind < len(drives):
            notes.append(
                f"The history does not reach back to where {path} ends, so the estimate starts afresh."
            )
    for note in notes:
        remark(note)
    observer, ages = memory.observer, memory.ages
    if observer is None or not 0 <= behind < len(drives):
        ages, behind, aligned = None, 0, replace(dynamics, same_row=())
        earlier = (drives[:-1, :nu], drives[:-1, nu:]) if len(drives) > 1 else (None, None)
        observer = Observer.after(aligned, earlier[0], outputs[:-1], earlier[1], offset_gain=mpc.offset_gain)
    peak, prices = memory.peak, mpc.goal.settings["peak_cost"]
    for drive, measured in zip(drives[-1 - behind : -1], outputs[-1 - behind : -1], strict=True):
        observer, peak = (
            observer.next(drive[:nu], drive[nu:], measured),
            np.maximum(peak, prices @ drive[:nu]),
        )
    new = drives[:-1, :nu] if ages is None else drives[-1 - behind : -1, :nu]
    ages = aged(mpc.goal, ages, new) if len(new) else ages
    plan = memory.plan if memory.plan is not None and memory.plan.shape == mpc.goal.lower.shape else None
    mpc.memory = Memory(
        observer, plan, drives[-1, nu:], peak, clock=np.array([clock]), ages=ages, search=memory.search
    )
    return mpc.memory, {"measured": outputs[-1], "previous_input": drives[-1, :nu]}


def keep(mpc: MPC, before: Memory, path: str) -> None:
    """Save the controller after its step, with the estimate from `before` it."""
    mpc.memory = before._replace(plan=mpc.memory.plan, peak=mpc.memory.peak, search=mpc.memory.search)
    mpc.save(path)
