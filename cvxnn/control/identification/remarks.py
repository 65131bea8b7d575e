"""What the engineer should know about identified dynamics, in words."""

import numpy as np

from cvxnn._core.arrays import Array, list_names
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.identification.logs import Scaled
from cvxnn.control.identification.split import RunSplit, count_rows


def remarks(
    dynamics: Dynamics,
    scaled: Scaled,
    split: RunSplit,
    signs: Array,
    tried_curves: bool,
    dead_times: list[tuple[int, int] | None],
) -> list[str]:
    log, report, response = scaled.log, dynamics.report, dynamics.response()
    assert report is not None and response.errors is not None
    ny, notes = len(log.output_names), list(log.notes)
    if (used := count_rows(split.whole)) < split.rows:
        notes.append(f"The model was trained on {used:,} rows, in stretches spread over the log.")
    if scaled.same_row:
        notes.append(
            f"The inputs show in {list_names(scaled.same_row)} within their own row, as when rows are "
            "stamped at their end. Histories are read in the same way."
        )
    for name, (low, high) in dynamics.kinds.running.items():
        on = f"at {low:.6g}" if low == high else f"between {low:.4g} and {high:.4g}"
        notes.append(
            f"{name!r} was either off or {on}, so plans switch it in the same way, unless it is named in "
            "continuous (--continuous)."
        )
    if report.feedback:
        notes.append(
            "The inputs answer the outputs, as under a controller, so the model was trained one step ahead. "
            "If instead an output answers within its own row, say so by same_row (--same-row)."
        )
    if tried_curves and report.chosen == "linear":
        notes.append("No curved model was clearly better, so the linear one was kept.")
    moved = np.ptp(np.concatenate(log.runs), axis=0) > 0
    if not moved.all():
        notes.append(f"Nothing was learnt about {_picked(log.names, ~moved)}, which never changed.")
    clear = abs(response.steps[-1]) > 2 * response.errors[-1]
    if (unclear := ~response.shown & moved[:-ny])[: dynamics.n_inputs].any():
        notes.append(
            f"No effect of {_picked(log.input_names, unclear)} stands out from the noise. Do not control by "
            "it before a test with larger moves (`cvxnn excite`)."
        )
    elif response.kind == "stable" and (vague := ~clear.any(axis=0) & moved[:-ny])[: dynamics.n_inputs].any():
        notes.append(
            f"The log hardly shows where the answer to {_picked(log.input_names, vague)} ends. Before "
            "controlling by it, run a test with longer steps (`cvxnn excite`), or impose the sign."
        )
    for name, ends, shown in zip(log.input_names, dead_times, response.shown, strict=False):
        if shown and ends and ends[1] - ends[0] > 1:
            notes.append(
                f"The dead time of {name!r} could be from {ends[0]} to {ends[1]} steps. Larger moves would "
                "settle it (`cvxnn excite`); until then, weigh its moves heavily."
            )
    sizes = abs(response.steps[-1]) * scaled.spread[:-ny] / scaled.spread[-ny:, None]
    for o, j in np.argwhere((signs != 0) & (sizes < 0.02)):
        notes.append(
            f"The log does not bear out the sign imposed on the gain from {log.names[j]!r} to "
            f"{log.output_names[o]!r}, so that gain is near 0."
        )
    errors = np.sqrt(np.mean(np.square(report.errors[report.chosen]), axis=0)) / scaled.spread[-ny:]
    if not report.feedback and (errors > 0.7).any():
        notes.append(
            f"The error for {_picked(log.output_names, errors > 0.7)} is near its whole spread. Log for "
            "longer, vary the inputs more, or add disturbances."
        )
    return notes


def _picked(names: tuple[str, ...], where: np.ndarray) -> str:
    return list_names([name for name, wanted in zip(names, where, strict=False) if wanted])
