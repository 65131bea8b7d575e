"""Settings to try next: a little past the optimum of the data region, scattered, and safe by the posterior.

The region stops the optimum at its edge. A trial goes on from there, away from the middle of the log, so that
the next fit's region reaches further. The scatter shows the plant's slopes and bends on the spot.
"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.advice.decision import Decision
from cvxnn.model.columns import ProblemColumns

_SCATTER = 0.04  # of the bounds' width
_SCATTER_RANGE = (0.03, 0.15)  # the least and the most, of the data's range
_DRAWS = 3
_NEAR = 0.05  # of a context column's range
_BEYOND = (0.15, 0.3, 0.5)  # of the way from the middle of the log to the optimum
_SHARES = (1.0, 0.8, 0.6, 0.4, 0.2, 0.0)


def explore(decision: Decision, optima: Array, random: np.random.Generator) -> Array:
    """A row for each optimum, NaN where nothing safe is known. Past an open end of the bounds, a trial may
    leave the data's range by a little. It keeps the optimum's discrete choices."""
    open_ends, domains = np.isinf((decision.lower, decision.upper)), decision.domains
    (count, d), solved = optima.shape, ~np.isnan(optima[:, 0])
    middle, low, high = _usual(decision.columns, decision.contexts)
    contexts, known = decision.contexts, decision.columns.context_ranges
    middle = middle.clip(decision.lower, decision.upper)
    # With no optimum, as in a context just past the log's range, trials scatter round the usual settings.
    optima, widths = np.where(solved[:, None], optima, middle), _NEAR * (known.upper - known.lower)
    near = np.all((contexts >= known.lower - widths) & (contexts <= known.upper + widths), axis=1)
    near = solved | (near & (domains is None))
    scatter = np.clip(_SCATTER * (decision.upper - decision.lower), *np.outer(_SCATTER_RANGE, high - low))
    scatter = np.where(open_ends.any(axis=0), 2 * _SCATTER * (high - low), scatter)
    # A setting that has kept one sign keeps it.
    lower = np.where(
        open_ends[0], np.maximum(low - 2 * scatter, np.where(low >= 0, 0, -np.inf)), decision.lower
    )
    upper = np.where(
        open_ends[1], np.minimum(high + 2 * scatter, np.where(high <= 0, 0, np.inf)), decision.upper
    )
    lower, upper = (np.tile(end, (count, 1)) for end in (lower, upper))
    if domains is not None:  # the end of a running range that faces zero is a minimum load
        lower = np.where(domains.switchable & (domains.running[0] >= 0), domains.running[0], lower)
        upper = np.where(domains.switchable & (domains.running[1] <= 0), domains.running[1], upper)
        held = (
            domains.integers
            | domains.off(optima)
            | (domains.running[0] == domains.running[1]) & domains.switchable
        )
        lower, upper = np.where(held, optima, (lower, upper))

    beyond, best = optima.copy(), np.zeros(count)
    for reach in _BEYOND:
        further = (optima + reach * (optima - middle)).clip(lower, upper)
        saving = decision.saving(optima, further)
        worth = saving.corrected
        better = (worth > best) & decision.limits.hold(further, decision.contexts)
        beyond[better], best[better] = further[better], worth[better]
    steps = random.normal(size=(_DRAWS, count, d)).clip(-2.5, 2.5) * scatter
    trials = np.full(optima.shape, np.nan)
    # Fall back first on the opposite scatter, then towards the middle, and last on the optimum itself.
    for share in _SHARES:
        for step in (sign * step for step in steps for sign in (1, -1)):
            rows = np.flatnonzero(np.isnan(trials[:, 0]) & near)
            if not len(rows):
                break
            tried = _reflected((middle + share * (beyond - middle) + step)[rows], lower[rows], upper[rows])
            safe = decision.limits.hold(tried, decision.contexts[rows])
            trials[rows[safe]] = tried[safe]
    return np.where(np.isnan(trials) & solved[:, None], optima, trials)


def _usual(columns: ProblemColumns, contexts: Array) -> tuple[Array, Array, Array]:
    """The middle of the logs in each context, and their range, for each input."""
    d = len(columns.input_names)
    middle, logs, (low, high) = np.zeros((len(contexts), d)), np.zeros(d), np.full((2, d), np.nan)
    for model, inputs, context in zip(
        columns.models[: columns.count], columns.inputs_of, columns.context_of, strict=False
    ):
        region, count = model.region, model.n_inputs
        assert region is not None
        middle[:, inputs] += region.center[:count] + (
            0 if region.rule is None else region.rule(contexts[:, context])
        )
        low[inputs], high[inputs] = (
            np.fmin(low[inputs], region.lower[:count]),
            np.fmax(high[inputs], region.upper[:count]),
        )
        logs[inputs] += 1
    return middle / logs, low, high


def _reflected(points: Array, lower: Array, upper: Array) -> Array:
    """Back off a bound as far as it was passed, so that an input at its bound is still varied."""
    return (2 * points.clip(lower, upper) - points).clip(lower, upper)
