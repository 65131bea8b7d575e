"""What the user should know about a fit, in words."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, list_names
from cvxnn.nn.fitting.losses import METRICS, error, score
from cvxnn.nn.fitting.regression import Candidate, Regression

_FEW_HELD_OUT = 20
_FAR = 30.0


def _better(loss: str, losses: Array, rival: Array, surely: float, possibly: float) -> NDArray[np.bool_]:
    """For each output, whether the error is under `surely` times the rival's, or under `possibly` times it
    and lower by two standard errors."""
    mine, theirs, gains = error(loss, score(losses)[None]), error(loss, score(rival)[None]), rival - losses
    significant = gains.mean(axis=0) > 2 * gains.std(axis=0) / np.sqrt(len(gains))
    return (mine < surely * theirs) | ((mine < possibly * theirs) & significant)


def comparison_notes(
    job: Regression, chosen: Candidate, linear: Candidate, opposite: Candidate | None, is_linear: bool
) -> Iterator[str]:
    """How the chosen model stands against a linear fit and against a trial of the other curvature."""
    loss, metric = job.loss, METRICS[job.loss]
    errors, linear_errors = error(loss, chosen.losses), error(loss, linear.losses)
    beats_linear = _better(loss, chosen.losses, linear.losses, 0.8, 0.98)
    for i, name in enumerate(job.rows.output_names):
        if not job.target_scaling.spread[i]:
            continue
        if not beats_linear[i]:
            yield (
                f"A linear fit predicts {name!r} as well as the network (held-out {metric} "
                f"{linear_errors[i]:.4g}"
                + ("), so the model is linear." if is_linear else f" against {errors[i]:.4g}).")
                + " Expect optima on the edge of the allowed range."
            )
        if opposite and _better(loss, opposite.losses, chosen.losses, 0.6, 0.9)[i]:
            word = opposite.model.curvature[i]
            yield (
                f"{name!r} looks {word}: a short {word} fit has held-out {metric} "
                f"{error(loss, opposite.losses)[i]:.4g} against {errors[i]:.4g}. "
                f"Fit again with curvature {word!r} or 'auto'."
            )


def data_notes(job: Regression) -> Iterator[str]:
    """Constant columns, far values, and a held-out part too small to trust."""
    rows = job.rows
    names = (*rows.input_names, *rows.context_names)
    if constant := _picked(names, job.scaling.spread == 0):
        yield f"Constant in the training rows, and so ignored: {constant}."
    if constant := _picked(rows.output_names, job.target_scaling.spread == 0):
        yield f"Constant in the training rows, and so predicted as that constant: {constant}."
    reach = [
        abs(scaling(np.array([table.min(axis=0), table.max(axis=0)]))).max(axis=0)
        for scaling, table in ((job.scaling, rows.points), (job.target_scaling, rows.targets))
    ]
    if far := _picked((*names, *rows.output_names), np.concatenate(reach) > _FAR):
        yield (
            f"Some values of {far} lie over {_FAR:g} standard deviations from the rest, and can dominate "
            "the fit. If they are faults or marks for gaps, remove them."
        )
    if (count := job.held.sum()) < _FEW_HELD_OUT:
        yield f"With only {count} held out of {len(job.held)} rows, the held-out error may flatter the model."


def _picked(names: Sequence[str], where: NDArray[np.bool_]) -> str:
    return list_names([names[i] for i in np.flatnonzero(where).tolist()]) if where.any() else ""
