"""`fit_dynamics`: train linear and curved models, and keep the one that predicts later data best."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, as_choice, as_count, find_name, list_names
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn._core.progress import progress_bar
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.identification.freezing import filtered, freeze, whitened
from cvxnn.control.identification.logs import MOST_OUTPUTS, Log, read_log
from cvxnn.control.identification.split import BLOWN_UP, Split
from cvxnn.control.identification.starts import from_lags, from_subspace
from cvxnn.control.identification.training import Fit, train
from cvxnn.control.report import DynamicsReport

FEWEST_ROWS, MOST_DRIVES = 30, 32
FORMS = ("filter", "recurrent")
_ALLOWED = {"auto": (1, -1), "convex": (1,), "concave": (-1,), "affine": ()}
# A larger model is kept only if its held-out error is under this share of the smaller one's.
_MARGIN = 0.9


def fit_dynamics(
    inputs: Any,
    outputs: Any,
    disturbances: Any = None,
    *,
    times: Any = None,
    curvature: str | Sequence[str] | Mapping[str, str] = "auto",
    form: str = "auto",
    horizon: int | None = None,
    order: int | None = None,
    hidden: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Dynamics:
    """Identify a plant from a log. Row k holds the outputs measured at one instant and the inputs applied
    from it.

    Args:
        inputs: Shape (rows, inputs): an array, DataFrame or mapping. Or a list of those, one for each run.
            Likewise `outputs`, `disturbances` and `times`. A row with NaN is a gap.
        times: Seconds or dates, by which gaps are found. By default a DataFrame's index, if it holds dates;
            where a numeric one skips, as after `dropna`, that is a gap too.
        curvature: What each output may be besides affine: "convex" (for upper limits and costs), "concave"
            (for lower limits), "affine" (for set points and bands) or "auto". One word, a list, or by name.
        form: "filter", "recurrent" or "linear" to keep that form whatever the held-out errors say.
        horizon: How many steps ahead the error is trained and judged. By default a quarter of the log, up to
            100.
        order: The number of affine states. By default the held-out error chooses.
        hidden: The number of ReLUs. By default it follows the number of columns.

    Returns:
        The dynamics, refitted on the whole log. `report` holds the held-out errors, and `linear` the linear
        model.
    """
    log = read_log(inputs, outputs, disturbances, times)
    allowed = _allowed(curvature, log.output_names)
    form = as_choice(form, "form", ("auto", "linear", *FORMS))
    if form in FORMS and not any(allowed):
        raise InputError(
            f"form={form!r} is curved, but curvature makes every output affine. Change one of them."
        )
    _check_size(log)
    ny, width = len(allowed), log.runs[0].shape[1]
    orders = (
        [as_count(order, "order", 1, 40)]
        if order is not None
        else sorted({ny, 2 * ny, min(3 * ny, ny + 12), min(4 * ny, ny + 12), max(6, ny + 1)})
    )
    units = min(max(8, 2 * width), 24) if hidden is None else as_count(hidden, "hidden", 1, 128)
    random = np.random.default_rng(as_count(seed, "seed", 0, 2**63 - 1))
    split = Split(log.runs, None if horizon is None else as_count(horizon, "horizon", 1, 2_000))
    forms = [name for name in FORMS if form in (name, "auto") and any(allowed)]
    with progress_bar("Identifying", len(orders) + len(forms) + 1, progress, "model") as bar:
        linear = []
        for count in orders:
            linear += _linear_fits(split, ny, count)
            bar.update()
        best = {"linear": _best_order(split, linear, width + ny)}
        for name in forms:
            best[name] = _curved_fit(split, *best["linear"], allowed, name, units, random)
            bar.update()
        scores = {
            name: split.score(errors) * (_MARGIN if name == "linear" else 1)
            for name, (_, errors) in best.items()
        }
        chosen = min(scores, key=scores.__getitem__) if form == "auto" else form
        final = {name: split.refit(best[name][0]) for name in dict.fromkeys(("linear", chosen))}
        if form == "auto" and not final[chosen].loss < final["linear"].loss:  # the win did not last
            chosen = "linear"
        if not final[chosen].loss < np.inf:
            raise NoSolutionError(
                f"The {chosen} model blows up on this log. Try another form, seed or horizon."
            )
        frozen = {
            name: freeze(final[name], split.whole, log, split.center, split.spread)
            for name in {"linear", chosen}
        }
    errors_by_form = {name: (errors * split.spread[-ny:]).tolist() for name, (_, errors) in best.items()}
    notes = (
        log.notes
        + split.notes
        + _remarks(log, split, best[chosen][1], chosen == "linear" and form == "auto" and bool(forms))
    )
    report = DynamicsReport(
        chosen,
        errors_by_form,
        split.leads,
        list(log.output_names),
        split.rows,
        split.held_out_rows,
        len(log.runs),
        notes,
    )
    return replace(frozen[chosen], report=report, linear=None if chosen == "linear" else frozen["linear"])


def _allowed(curvature: Any, names: Sequence[str]) -> list[tuple[int, ...]]:
    if isinstance(curvature, Mapping):
        words = ["auto"] * len(names)
        for name, word in curvature.items():
            words[find_name(str(name), names, "output")] = word
    else:
        words = list(curvature) if isinstance(curvature, list | tuple) else [curvature] * len(names)
    if len(words) != len(names):
        raise InputError(
            f"curvature has {len(words)} words. Give one, or one for each of {list_names(names)}."
        )
    return [_ALLOWED[as_choice(word, "curvature", list(_ALLOWED))] for word in words]


def _check_size(log: Log) -> None:
    drives, rows = len(log.input_names + log.disturbance_names), sum(map(len, log.runs))
    if len(log.output_names) > MOST_OUTPUTS or drives > MOST_DRIVES:
        raise InputError(
            f"The log has {len(log.output_names)} outputs and {drives} inputs and disturbances; "
            "the limits are "
            f"{MOST_OUTPUTS} and {MOST_DRIVES}. Give a row for each step, and fit the plant in parts."
        )
    if rows < FEWEST_ROWS:
        raise InputError(
            f"The log has {rows} usable rows, but {FEWEST_ROWS} are needed. "
            f"{' '.join(log.notes) or 'Log for longer.'}"
        )
    names, ranges = (
        log.input_names + log.disturbance_names + log.output_names,
        np.ptp(np.concatenate(log.runs), axis=0),
    )
    for group in (log.input_names, log.output_names):
        if not any(ranges[names.index(name)] for name in group):
            raise InputError(
                f"{list_names(group)} never change in the log, so nothing can be learnt. Log "
                "the plant while they vary."
            )


def _linear_fits(split: Split, outputs: int, order: int) -> list[Fit]:
    """The better of the two starts, once trained; none if both blow up."""
    runs, horizon = split.early, split.horizon
    lags = max(order // outputs + 1, min(horizon // 2, 25, sum(map(len, runs)) // (6 * runs[0].shape[1])))
    fits = []
    for network in filter(
        None, (from_lags(runs, outputs, order, horizon), from_subspace(runs, outputs, order, lags))
    ):
        fit = train(split.started(network, runs), runs, horizon, 6)
        if fit.loss < np.inf:
            fits.append(train(whitened(fit, runs), runs, horizon, 25))
    return [whitened(fit, runs) for fit in sorted(fits, key=lambda fit: fit.loss)[:1] if fit.loss < np.inf]


def _best_order(split: Split, fits: list[Fit], weights_a_state: int) -> tuple[Fit, Array]:
    """By Akaike's criterion, among the orders that do fairly well on the held-out rows.

    A short held-out part is too noisy to rank orders by, but it does show which ones fail.
    """
    judged = [(fit, errors) for fit in fits if (errors := split.errors(fit)).max() < BLOWN_UP]
    if not judged:
        raise NoSolutionError("No model predicts this log without blowing up. Try a shorter horizon.")
    least = min(split.score(errors) for _, errors in judged)
    fair = [pair for pair in judged if split.score(pair[1]) <= 2 * least]
    return min(fair, key=lambda pair: pair[0].loss + 2 * weights_a_state * len(pair[0].network.bends))


def _curved_fit(
    split: Split,
    linear: Fit,
    linear_errors: Array,
    allowed: list[tuple[int, ...]],
    form: str,
    units: int,
    random: np.random.Generator,
) -> tuple[Fit, Array]:
    """Try all outputs convex, all concave, and then each output the way that served it best."""
    runs = split.early
    samples = np.hstack((filtered(linear, runs)[0], np.concatenate(runs)[:, : -len(allowed)]))
    tried: dict[tuple[int, ...], tuple[Fit, Array]] = {}

    def attempt(bends: tuple[int, ...]) -> None:
        if any(bends) and bends not in tried:
            network = linear.network.curved(np.array(bends, float), form, units, samples, random)
            fit = Fit(
                network, np.pad(linear.starts, ((0, 0), (0, len(network.bends) - linear.starts.shape[1])))
            )
            for blur in (0.4, 0.1, 0.0):
                fit = train(fit, runs, split.horizon, 12, blur)
            tried[bends] = fit, split.errors(fit)

    for end in (0, -1):
        attempt(tuple(choices[end] if choices else 0 for choices in allowed))
    options = [(0,) * len(allowed), *tried]
    by_output = [
        split.by_output(linear_errors) * _MARGIN,
        *(split.by_output(errors) for _, errors in tried.values()),
    ]
    attempt(tuple(options[k][o] for o, k in enumerate(np.argmin(by_output, axis=0))))
    return min(tried.values(), key=lambda pair: split.score(pair[1]))


def _remarks(log: Log, split: Split, errors: Array, linear_won: bool) -> list[str]:
    names, ranges = (
        log.input_names + log.disturbance_names + log.output_names,
        np.ptp(np.concatenate(log.runs), axis=0),
    )
    notes = ["No curved model was clearly better, so the linear one was kept."] * linear_won
    if still := [name for name, size in zip(names, ranges, strict=True) if not size]:
        notes.append(f"Nothing was learnt about {list_names(still)}, which never changed.")
    if poor := [
        name for name, error in zip(log.output_names, split.by_output(errors), strict=True) if error > 0.7
    ]:
        notes.append(
            f"The error for {list_names(poor)} is near its whole spread. Log for longer, vary "
            "the inputs more, or add disturbances."
        )
    return notes
