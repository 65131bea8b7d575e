"""Plain fits that settle a model's form on the held-out rows, or show that another would be better."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.model.off_columns import OffColumns
from cvxnn.model.rules import CURVATURES, FREE
from cvxnn.nn.fitting import notes
from cvxnn.nn.fitting.focus.teachers import Teachers
from cvxnn.nn.fitting.losses import error, is_better, score
from cvxnn.nn.fitting.regression import Regression, ScoredModel
from cvxnn.nn.modules.networks import ICNN

FREE_HIDDEN = (32, 32)
_TRIAL_STEPS, _TRIAL_WIDTH, _FREE_STEPS = 200, 24, 400
# With this share of the linear fit's error or less, the curvature is plainly right.
_PLAINLY_RIGHT, _RIGHT_IN_A_TRIAL = 0.1, 0.3
# A Bayesian fit with this share of the network's error or less has found a shape that the network lacks.
_OTHER_SHAPE = 0.85


def plain_fit(
    job: Regression, words: Sequence[str], hidden: Sequence[int], steps: int
) -> tuple[Regression, ICNN, list[str]]:
    """The `best_network`, with its job and notes. It may jump where inputs are off, if that is clearly
    better."""
    rows, network = job.rows, best_network(job, words, hidden, steps)
    inputs, least = rows.points[:, : job.n_inputs], rows.least_running
    # An input with one running value has only two values, and a line joins those.
    edges = least / 2 * ((inputs.min(axis=0) < least / 2) & (inputs.max(axis=0) > least))
    if edges.any():
        other = Regression(rows, job.held, replace(job.settings, off=OffColumns(edges)))
        rival = best_network(other, words, hidden, steps)
        smooth, jumping = job.candidate(network), other.candidate(rival)
        if is_better(job.loss, jumping.losses, smooth.losses, 0.6, 0.85).any():
            return other, rival, [] if FREE in words else [*notes.jump_notes(other, smooth, jumping)]
    return job, network, []


def best_network(job: Regression, words: Sequence[str], hidden: Sequence[int], steps: int) -> ICNN:
    """A plain fit, with each "auto" settled on the held-out rows."""
    tried: dict[tuple[str, ...], ICNN] = {}

    def attempt(guesses: Sequence[str]) -> ICNN:
        curvature = tuple(
            guess if word == "auto" else word for word, guess in zip(words, guesses, strict=True)
        )
        if curvature not in tried:
            label = f"Fitting ({' and '.join(sorted(set(curvature), reverse=True))})"
            tried[curvature] = job.network(curvature, hidden, steps, label)
        return tried[curvature]

    if "auto" not in words:
        return attempt(words)
    scores = [score(job.candidate(attempt([guess] * len(words))).losses) for guess in CURVATURES]
    return attempt([CURVATURES[best] for best in np.argmin(scores, axis=0)])


def better_curvatures(
    job: Regression,
    chosen: ScoredModel,
    linear: ScoredModel,
    teachers: Teachers | None,
    words: Sequence[str],
    hidden: Sequence[int],
    steps: int,
) -> dict[int, ScoredModel]:
    """For the outputs whose curvature is clearly wrong, a short fit of the opposite one or of a free network.

    Trials run only where there is doubt. The Bayesian fits, which are free, mostly tell if a free network can
    gain.
    """

    def worse(losses: Array, share: float) -> Mask:
        return error(job.loss, losses) > share * error(job.loss, linear.losses)

    if not hidden or FREE in words:
        return {}
    doubtful, best, better = worse(chosen.losses, _PLAINLY_RIGHT), chosen.losses, {}
    if (doubtful & np.isin(words, CURVATURES)).any():
        flipped = [CURVATURES[word == "convex"] for word in chosen.curvature]
        widths = [min(width, _TRIAL_WIDTH) for width in hidden]
        trial = job.candidate(job.network(flipped, widths, min(steps, _TRIAL_STEPS), "Checking curvature"))
        wins = is_better(job.loss, trial.losses, best, 0.6, 0.9)
        better, best = dict.fromkeys(np.flatnonzero(wins).tolist(), trial), np.where(wins, trial.losses, best)
        doubtful &= ~wins | worse(best, _RIGHT_IN_A_TRIAL)
    if teachers:
        theirs, own = (error(job.loss, loss[None]) for loss in (teachers.held_out_loss, score(best)))
        doubtful &= theirs < _OTHER_SHAPE * own
    if doubtful.any() and not any(job.directions):
        trial = _free_trial(job, steps)
        wins = doubtful & is_better(job.loss, trial.losses, best, 0.5, 0.8)
        better |= dict.fromkeys(np.flatnonzero(wins).tolist(), trial)
    return better


def lasting(
    later: Regression, losses: Array, better: dict[int, ScoredModel], steps: int
) -> dict[int, ScoredModel]:
    """Those of the `better_curvatures` that hold for a time series, on whose `later` rows the model has these
    `losses`. A free network can win on rows held out at random just by learning their neighbours."""
    if not any(FREE in trial.curvature for trial in better.values()):
        return better
    holds = is_better(later.loss, _free_trial(later, steps).losses, losses, 0.5, 0.9)
    return {i: trial for i, trial in better.items() if holds[i] or FREE not in trial.curvature}


def _free_trial(job: Regression, steps: int) -> ScoredModel:
    words = [FREE] * job.n_outputs
    return job.candidate(job.network(words, FREE_HIDDEN, min(steps, _FREE_STEPS), "Trying a free network"))
