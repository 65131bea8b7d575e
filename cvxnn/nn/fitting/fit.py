"""From rows of data to a frozen model with its report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cvxnn._core.arrays import as_choice, as_count
from cvxnn.model import ConvexModel, FitReport, Region
from cvxnn.model.rules import CURVATURES, as_leak
from cvxnn.nn import options
from cvxnn.nn.fitting.data import check_distinct, check_labels, read_rows
from cvxnn.nn.fitting.holdout import split
from cvxnn.nn.fitting.losses import METRICS, error, score
from cvxnn.nn.fitting.notes import comparison_notes, data_notes
from cvxnn.nn.fitting.regression import Candidate, Regression
from cvxnn.nn.modules.networks import CONTEXT_HIDDEN
from cvxnn.nn.training import with_gradients

_TRIAL_STEPS, _TRIAL_WIDTH = 200, 24
# With this share of the linear fit's error or less, the curvature is plainly right.
_PLAINLY_RIGHT = 0.1


@with_gradients
def fit(
    X: Any,
    y: Any,
    context: Any = None,
    *,
    curvature: str | Sequence[str] = "convex",
    hidden: Sequence[int] = (64, 64),
    seed: int = 0,
    loss: str = "squared",
    leak: float = 0.0,
    monotone: Mapping[Any, str] | None = None,
    input_names: Sequence[str] | None = None,
    context_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    steps: int | None = None,
    validation: Any = None,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> ConvexModel:
    """Fit a network that is convex or concave in the inputs `X` and free in the `context`.

    Args:
        X: (rows, inputs), as an array, DataFrame or mapping of columns. Rows with NaN are dropped.
        y: (rows,) or (rows, outputs).
        context: (rows, contexts): conditions that are given, not chosen.
        curvature: "convex", "concave" or "auto" (the better on held-out rows); one word, or one for each.
        hidden: The widths of the hidden layers.
        loss: "squared", "absolute", or "logistic" for labels 0 and 1, which makes the outputs log odds.
        leak: The slope of the activation left of zero, in [0, 1).
        monotone: Input name or index to "increasing" or "decreasing". It holds for all outputs and contexts.
        input_names: By default the data's own names, or else x1, x2, ...; likewise for context and outputs.
        steps: Optimiser steps. By default 2,000, and more for large tables.
        validation: The share of rows held out, or True or False for each row. By default 20% of a small
            table, falling to 5% of a large one. `cvxnn.nn.held_out_rows` says which rows they are.
        progress: Whether to show a bar; by default only on a terminal.

    Returns:
        A float64 model in the data's units, with the data's `region` and a `report`.

    >>> X = np.linspace(-1, 3, 200)
    >>> model = fit(X, abs(X - 1), hidden=(8,), steps=300)
    >>> model.predict([0, 2.5]).round(1)
    array([1. , 1.5])
    """
    loss, hidden = as_choice(loss, "loss", tuple(METRICS)), options.as_widths(hidden, "hidden")
    seed, leak = as_count(seed, "seed", 0, options.MAX_SEED), as_leak(leak)
    steps = None if steps is None else as_count(steps, "steps", 1, options.MAX_STEPS)
    device = options.as_device(device)
    rows = read_rows(X, y, context, (input_names, context_names, output_names))
    check_distinct(rows)
    outputs = len(rows.output_names)
    options.check_size(len(rows.input_names), hidden, outputs, len(rows.context_names), CONTEXT_HIDDEN)
    words = options.as_curvatures(curvature, outputs, (*CURVATURES, "auto"))
    directions = options.as_directions(monotone, rows.input_names)
    held = split(rows, validation, seed)
    if loss == "logistic":
        check_labels(rows, ~held)
    job = Regression(
        rows, held, loss=loss, leak=leak, directions=directions, seed=seed, device=device, progress=progress
    )
    steps = steps or job.default_steps

    standard, network = _best_network(job, words, hidden, steps)
    linear = job.candidate(job.linear(standard))
    allowed = job.candidate(job.linear(standard, monotone=True)) if any(directions) else linear
    chosen = allowed if (score(allowed.losses) <= score(network.losses)).all() else network
    held_out_error, linear_error = error(loss, chosen.losses), error(loss, linear.losses)

    opposite = None
    doubtful = (held_out_error > _PLAINLY_RIGHT * linear_error) & (np.array(words) != "auto")
    if hidden and doubtful.any():
        flipped = [CURVATURES[word == "convex"] for word in chosen.model.curvature]
        widths = [min(width, _TRIAL_WIDTH) for width in hidden]
        opposite = job.candidate(job.network(flipped, widths, min(steps, _TRIAL_STEPS), "Checking curvature"))

    report = FitReport(
        metric=METRICS[loss],
        held_out_error=tuple(held_out_error.tolist()),
        linear_error=tuple(linear_error.tolist()),
        training_error=tuple(error(loss, job.losses(chosen.model, ~held)).tolist()),
        rows=len(held),
        held_out_rows=int(held.sum()),
        dropped_rows=int((~rows.used).sum()),
        notes=(*comparison_notes(job, chosen, linear, opposite, chosen is allowed), *data_notes(job)),
    )
    output_scale = (rows.targets - rows.targets[0]).std(axis=0)  # exactly 0 for a constant
    return replace(chosen.model, region=Region.around(rows.points), output_scale=output_scale, report=report)


def _best_network(
    job: Regression, words: Sequence[str], hidden: Sequence[int], steps: int
) -> tuple[ConvexModel, Candidate]:
    """The network in standardised units and as a candidate, with each "auto" settled on the held-out rows."""
    tried: dict[tuple[str, ...], tuple[ConvexModel, Candidate]] = {}

    def attempt(guesses: Sequence[str]) -> tuple[ConvexModel, Candidate]:
        curvature = tuple(
            guess if word == "auto" else word for word, guess in zip(words, guesses, strict=True)
        )
        if curvature not in tried:
            label = f"Fitting ({' and '.join(sorted(set(curvature), reverse=True))})"
            standard = job.network(curvature, hidden, steps, label)
            tried[curvature] = standard, job.candidate(standard)
        return tried[curvature]

    scores = [score(attempt([guess] * len(words))[1].losses) for guess in CURVATURES]
    return attempt([CURVATURES[best] for best in np.argmin(scores, axis=0)])
