"""From rows of data to a frozen model with its report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Columns, as_choice, as_count
from cvxnn._core.limits import as_generator, check_seed
from cvxnn.model import ConvexModel, FitReport, Region
from cvxnn.model.off_columns import OffColumns
from cvxnn.model.rules import CURVATURES, FREE, as_leak
from cvxnn.nn import options
from cvxnn.nn.fitting import notes, trials
from cvxnn.nn.fitting.bayes.fit import MOST_CURVED_COLUMNS
from cvxnn.nn.fitting.data import check_distinct, check_labels, read_rows
from cvxnn.nn.fitting.focus.distil import distil
from cvxnn.nn.fitting.focus.teachers import MOST_OUTPUTS, Teachers
from cvxnn.nn.fitting.kinds import with_kinds
from cvxnn.nn.fitting.losses import METRICS, error, score
from cvxnn.nn.fitting.regression import Regression, Settings
from cvxnn.nn.fitting.rule import fit_rule
from cvxnn.nn.fitting.split import split
from cvxnn.nn.modules.networks import CONTEXT_HIDDEN
from cvxnn.nn.training import with_gradients, without_autocast

_HIDDEN = (64, 64)
_PLAY = 0.05  # of a step, by which a discrete input may miss its band round the rule
# Where all training rows show a curve, the few held-out ones must favour the linear fit by this much.
_AGAINST_EVIDENCE = 0.8
_PLAIN_SHARE, _FOCUS_SHARE = 0.5, 0.7  # of the steps


@with_gradients
@without_autocast
def fit(
    X: Columns,
    y: Columns,
    context: Columns | None = None,
    *,
    weights: ArrayLike | None = None,
    curvature: str | Sequence[str] = "convex",
    hidden: Sequence[int] | None = None,
    seed: int = 0,
    loss: str = "squared",
    leak: float = 0.0,
    monotone: Mapping[str, str] | Mapping[int, str] | Mapping[str | int, str] | None = None,
    integers: Sequence[str] | str = (),
    categories: Sequence[str] | str = (),
    continuous: Sequence[str] | str | bool = False,
    input_names: Sequence[str] | None = None,
    context_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    steps: int | None = None,
    validation: float | ArrayLike | None = None,
    time_series: bool | None = None,
    uncertainty: bool = True,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> ConvexModel:
    """Fit a network that is convex or concave in the inputs `X` and free in the `context`.

    Args:
        X: (rows, inputs), as an array, DataFrame or mapping of columns. Rows with NaN, or with a logger's
            mark such as −999, are dropped. A column of text is a category, here and in the context.
        y: (rows,) or (rows, outputs).
        context: (rows, contexts): conditions that are given, not chosen.
        weights: How much each row counts, such as the hours that it stands for. A weight of 0 drops the row.
        curvature: "convex", "concave" or "auto" (the better on held-out rows); one word, or one for each.
            "free" gives an ordinary ReLU network, whose optima take a global search.
        hidden: The widths of the hidden layers. By default (64, 64), or (32, 32) for a free network.
        loss: "squared", "absolute", or "logistic" for labels 0 and 1, which makes the outputs log odds.
        leak: The slope of the activation left of zero, in [0, 1).
        monotone: Input name or index to "increasing" or "decreasing". It holds for all outputs and contexts.
        integers: Inputs that take only whole values.
        categories: Inputs or context whose numbers are only labels, to be treated as text is.
        continuous: Inputs that can take any value in their range, though the log shows them as 0 or 1, or as
            off for some rows and clearly above 0 in the others. True means all inputs.
        input_names: By default the data's own names, or else x1, x2, ...; likewise for context and outputs.
        steps: Optimiser steps. By default 2,000, and more for large tables.
        validation: The share of rows held out, or True or False for each row. By default 20% of a small
            table, falling to 5% of a large one. `cvxnn.nn.held_out_rows` says which rows they are.
        time_series: Whether the rows are in order of time, oldest first. By default the rows decide. The
            error of a series is measured on its last rows, and its margins allow for drift.
        uncertainty: False for a plain, quicker fit, which is not focused on the optima and gives no margins.
        progress: Whether to show a bar; by default only on a terminal.

    Returns:
        A float64 model in the data's units, with the data's `region`, its `uncertainty`, its `kinds` and a
        `report`.

    >>> X = np.linspace(-1, 3, 200)
    >>> model = fit(X, abs(X - 1), hidden=(8,), steps=300)
    >>> model.predict([0, 2.5]).round(1)
    array([1. , 1.5])
    """
    loss = as_choice(loss, "loss", tuple(METRICS))
    hidden = None if hidden is None else options.as_widths(hidden, "hidden")
    seed, leak = check_seed(seed), as_leak(leak)
    steps = None if steps is None else as_count(steps, "steps", 1, options.MAX_STEPS)
    device = options.as_device(device)
    rows = read_rows(X, y, context, (input_names, context_names, output_names), weights, categories)
    check_distinct(rows)
    rows, outputs = with_kinds(rows, integers, continuous, loss), len(rows.output_names)
    words = options.as_curvatures(curvature, outputs, (*CURVATURES, "auto", FREE))
    hidden = (trials.FREE_HIDDEN if FREE in words else _HIDDEN) if hidden is None else hidden
    options.check_size(len(rows.input_names), hidden, outputs, len(rows.context_names), CONTEXT_HIDDEN)
    directions = options.as_directions(monotone, rows.input_names, rows.kinds.categories)
    held, later, series = split(rows, validation, time_series, seed)
    for part in (held, later) if loss == "logistic" else ():
        if part is not None:
            check_labels(rows, ~part)
    n_inputs = len(rows.input_names)
    no_jumps = OffColumns(np.zeros(n_inputs))
    job = Regression(rows, held, Settings(loss, leak, directions, seed, device, progress, no_jumps))
    steps = steps or job.default_steps
    rule = fit_rule(rows.points[:, :n_inputs], rows.points[:, n_inputs:], as_generator(seed))

    bayesian = uncertainty and loss != "logistic" and outputs <= MOST_OUTPUTS
    plain_steps = _share(_PLAIN_SHARE, steps) if bayesian else steps
    job, network, remarks = trials.plain_fit(job, words, hidden, plain_steps)
    teachers = Teachers(job, job.candidate(network), series) if bayesian else None
    play = _PLAY * np.maximum(rows.whole, rows.least_running)
    region = Region.band(rows.points, n_inputs, rule, teachers.slopes() if teachers else None, play)
    if teachers and not (
        teachers.trusted.any()
        and rows.points.shape[1] <= MOST_CURVED_COLUMNS
        and distil(job, network, teachers, region, _share(_FOCUS_SHARE, steps))
    ):  # they have nothing to teach, so a plain fit gets all the steps
        network = trials.best_network(job, network.curvature, hidden, steps)
    trained, linear = job.candidate(network), job.linear(network)
    allowed = job.linear(network, monotone=True) if any(directions) else linear
    handicap = 1.0 if teachers is None else np.where(teachers.curved, _AGAINST_EVIDENCE, 1.0)
    chosen = allowed if (score(allowed.losses) <= handicap * score(trained.losses)).all() else trained
    remarks += notes.linear_notes(job, chosen, linear, chosen is allowed)
    better = trials.better_curvatures(job, chosen, linear, teachers, words, hidden, steps)

    training = np.flatnonzero(~held)
    training_losses = job.losses(job.predict(chosen.model, training), training)
    judge, losses = job, chosen.losses
    if later is not None:
        judge = Regression(rows, later, job.settings, held & ~later if (held & ~later).any() else None)
        if chosen is trained:
            earlier = judge.network(network.curvature, hidden, plain_steps, "Checking on later rows")
            losses = judge.candidate(earlier).losses
        else:
            losses = judge.linear(network, monotone=True).losses
        better = trials.lasting(judge, losses, better, steps)
    remarks += notes.curvature_notes(job, chosen, better)
    remarks += notes.series_notes(judge, chosen) if later is not None else ()
    known = teachers.uncertainty(region) if teachers else None
    report = FitReport(
        metric=METRICS[loss],
        held_out_error=tuple(error(loss, losses).tolist()),
        linear_error=tuple(error(loss, (linear if judge is job else judge.linear(network)).losses).tolist()),
        quadratic_error=tuple(error(loss, judge.quadratic_losses()).tolist()),
        training_error=tuple(error(loss, training_losses).tolist()),
        rows=len(held),
        held_out_rows=int(judge.held.sum()),
        dropped_rows=rows.dropped,
        later_rows=later is not None,
        notes=(*rows.notes, *remarks, *notes.evidence_notes(job, known), *notes.data_notes(job)),
    )
    output_scale = (rows.targets - rows.targets[0]).std(axis=0)  # exactly 0 for a constant
    return replace(
        chosen.model,
        region=region,
        output_scale=output_scale,
        uncertainty=known,
        report=report,
        kinds=rows.kinds,
    )


def _share(share: float, steps: int) -> int:
    return max(1, round(share * steps))
