"""What the user should know about a fit, in words."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cvxnn._core.arrays import Mask, list_names
from cvxnn._core.categories import Categories, source_columns
from cvxnn.model.rules import FREE
from cvxnn.model.uncertainty import Uncertainty
from cvxnn.nn.fitting.losses import METRICS, error, is_better
from cvxnn.nn.fitting.regression import Regression, ScoredModel

_FEW_HELD_OUT = 20
_FAR = 30.0


def linear_notes(job: Regression, chosen: ScoredModel, linear: ScoredModel, is_linear: bool) -> Iterator[str]:
    """The outputs that a linear fit predicts as well as the chosen model."""
    loss, metric = job.loss, METRICS[job.loss]
    errors, linear_errors = error(loss, chosen.losses), error(loss, linear.losses)
    beats_linear = is_better(loss, chosen.losses, linear.losses, 0.8, 0.98)
    for i, name in enumerate(job.rows.output_names):
        if job.target_scaling.spread[i] and not beats_linear[i]:
            yield (
                f"A linear fit predicts {name!r} as well as the network (held-out {metric} "
                f"{linear_errors[i]:.4g}"
                + ("), so the model is linear." if is_linear else f" against {errors[i]:.4g}).")
                + " Expect optima on the edge of the allowed range."
            )


def curvature_notes(job: Regression, chosen: ScoredModel, better: Mapping[int, ScoredModel]) -> Iterator[str]:
    """`better` holds, for some outputs, a trial of another curvature that beat the chosen model."""
    for i, trial in better.items():
        word, (theirs, own) = trial.curvature[i], (error(job.loss, fit.losses)[i] for fit in (trial, chosen))
        shape, remedy = (
            ("bends both ways", ", which is slower to solve")
            if word == FREE
            else (f"looks {word}", " or 'auto'")
        )
        yield (
            f"{job.rows.output_names[i]!r} {shape}: a short {word} fit has held-out {METRICS[job.loss]} "
            f"{theirs:.4g} against {own:.4g}. Fit again with curvature {word!r}{remedy}."
        )


def jump_notes(job: Regression, smooth: ScoredModel, jumping: ScoredModel) -> Iterator[str]:
    """Why the model is free, though another curvature was asked for."""
    names = list_names([job.rows.input_names[i] for i in job.off.inputs.tolist()])
    before, after = (", ".join(f"{e:.4g}" for e in error(job.loss, own.losses)) for own in (smooth, jumping))
    yield (
        f"The outputs jump between off and on of {names}: a plain fit has held-out {METRICS[job.loss]} "
        f"{after} with "
        f"jumps and {before} without. So the model is free, but it is "
        f"{' and '.join(sorted({*jumping.curvature}))} "
        "while nothing starts or stops."
    )


def series_notes(later: Regression, chosen: ScoredModel) -> Iterator[str]:
    """What the figures of a time series mean."""
    errors = ", ".join(f"{value:.4g}" for value in error(later.loss, chosen.losses))
    yield (
        f"The rows are a time series, so the errors are those of fits to the earlier rows, on the last "
        f"{later.held.sum():,}. The model itself learnt from the whole log, and its {METRICS[later.loss]} on "
        f"rows held out at random is {errors}."
    )


def evidence_notes(job: Regression, uncertainty: Uncertainty | None) -> Iterator[str]:
    """The inputs on which the log can give no advice."""
    if uncertainty is None:
        return
    names, follows = job.rows.input_names, np.array(uncertainty.follows_rule)
    categories = job.rows.kinds.categories
    if picked := _picked(names, follows, categories):
        yield (
            f"The log shows {picked} only as a rule of the context, and so not what a change would do. Vary "
            "them in trials (cvxnn explore)."
        )
    inert = np.all([posterior.inert for posterior in uncertainty.posteriors], axis=0)
    if picked := _picked(names, inert & ~follows & (job.scaling.spread[: len(names)] > 0), categories):
        yield f"The log shows no clear effect of {picked}."


def data_notes(job: Regression) -> Iterator[str]:
    """Constant columns, far values, and a held-out part too small to trust."""
    rows = job.rows
    names = (*rows.input_names, *rows.context_names)
    switched = np.isin(names, list(rows.kinds.running))
    if constant := _picked(names, (job.scaling.spread == 0) & ~switched):
        yield f"Constant in the training rows, and so ignored: {constant}."
    if constant := _picked(rows.output_names, job.target_scaling.spread == 0):
        yield f"Constant in the training rows, and so predicted as that constant: {constant}."
    reach = [
        abs(scaling(np.array([table.min(axis=0), table.max(axis=0)]))).max(axis=0)
        for scaling, table in ((job.scaling, rows.points), (job.target_scaling, rows.targets))
    ]
    if far := _picked(
        (*names, *rows.output_names),
        np.concatenate(reach) * np.r_[rows.indicators < 0, np.ones(job.n_outputs)] > _FAR,
    ):
        yield (
            f"Some values of {far} lie over {_FAR:g} standard deviations from the rest, and can dominate "
            "the fit. If they are faults or marks for gaps, remove them."
        )
    if (count := job.held.sum()) < _FEW_HELD_OUT:
        yield f"With only {count} held out of {len(job.held)} rows, the held-out error may flatter the model."


def _picked(names: Sequence[str], where: Mask, categories: Categories | None = None) -> str:
    picked = source_columns([names[i] for i in np.flatnonzero(where).tolist()], categories or {})
    return list_names(picked) if picked else ""
