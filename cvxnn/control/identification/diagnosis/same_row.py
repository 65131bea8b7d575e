"""Which outputs answer the inputs of their own row, as when rows are stamped at their end.

What is new in an output goes with what is new in the inputs both then and under feedback, and to take a
controller for the plant would turn a gain's sign. So it takes evidence of the direction:

- Moves are seldom normally distributed, and then only the true direction leaves independent parts, whose
  entropy is lower (Shimizu et al., 2006).
- A plant's answer builds up, whereas the inverse of a controller stays or fades.
- Without feedback, earlier outputs say nothing about the inputs.
"""

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.control.identification.diagnosis.feedback import predicts, unsaturated
from cvxnn.control.identification.diagnosis.regressions import LeastSquares, Past, answers


def same_row_outputs(past: Past) -> list[int]:
    """Counted among the outputs."""
    rows = np.all([unsaturated(past, signal) for signal in past.table.T[past.inputs]], axis=0)
    rows = rows if 8 * rows.sum() > len(rows) else past.age >= past.lags
    rest = np.array([k for k in past.outputs if not _answers_at_once(past, rows, k, past.outputs[:0])], int)
    if len(rest) > 1:  # a meter of an input is hidden if that input also follows another output
        rest = np.array([k for k in rest if not _answers_at_once(past, rows, k, rest[rest != k])], int)
    return np.flatnonzero(~np.isin(past.outputs, rest)).tolist()


def _answers_at_once(past: Past, rows: Mask, column: int, given: np.ndarray) -> bool:
    """With the present values of the outputs `given` taken as known."""
    inputs, output, present = (
        past.table[:, past.inputs],
        past.table[:, column],
        np.r_[past.disturbances, given],
    )
    before = np.hstack((past.lagged(np.arange(past.table.shape[1])), past.table[:, present]))
    known = LeastSquares(before, rows)
    moves, news = known.residuals(inputs), known.residuals(output)
    direct = np.linalg.lstsq(moves, news, rcond=1e-6)[0]
    explained, signal = moves @ direct, inputs @ direct
    share = explained @ explained / (news @ news + 1e-12 * len(news))
    if share < max(0.03, (25 + 3 * len(direct)) / known.freedom):
        return False
    lead = _entropy(news, explained - share * news) - _entropy(explained, news - explained)
    stepwise, course = abs(explained).mean() < 0.6 * explained.std(), _course(past, rows, output, signal)
    others = np.hstack((past.lagged(past.inputs), past.lagged(present, 0)))
    if not predicts(past, past.lagged(np.setdiff1d(past.outputs, given)), others, signal):
        builds = course.min() > 0 and course.max() > 2.5 and course[-1] > 1
        return bool(lead > -0.15 and (builds or _is_a_test(signal[rows]) or (stepwise and len(given))))
    after = LeastSquares(np.column_stack((before, output)), rows)
    t_values = answers(past, after, signal)[:, column - past.outputs[0]]
    return bool(lead > 0.1 and stepwise and course.min() > 0.7 and t_values[abs(t_values).argmax()] > -4.5)


def _is_a_test(signal: Array) -> bool:
    """Whether a signal is held between steps, or is drawn afresh from a range. Noise through a controller
    is neither."""
    changes, centred = np.diff(signal), signal - signal.mean()
    held = (
        abs(changes).mean() < 0.6 * changes.std()
        and abs(changes[1:] @ changes[:-1]) < 0.15 * changes @ changes
    )
    fresh = abs(centred[1:] @ centred[:-1]) < 0.2 * centred @ centred
    return bool(held or (fresh and abs(centred).mean() > 0.84 * centred.std()))


def _course(past: Past, rows: Mask, output: Array, signal: Array) -> Array:
    """The first rows of an ARX model's answer to a step in the signal, as multiples of the very first."""
    lags = past.lags
    features = [
        past.back(values, lag + first) for first, values in enumerate((signal, output)) for lag in range(lags)
    ]
    weights = LeastSquares(np.column_stack((*features, past.lagged(past.disturbances, 0))), rows).weights(
        output
    )
    pushes, course = weights[:lags].cumsum(), np.zeros(lags + 12)
    for k in range(12):
        course[lags + k] = pushes[min(k, lags - 1)] + weights[lags : 2 * lags] @ course[k : lags + k][::-1]
    return course[lags:] / (course[lags] or np.inf)


def _entropy(*parts: Array) -> float:
    """That of independent parts with Laplace distributions, but for a constant."""
    return float(sum(np.log(abs(part - np.median(part)).mean() + 1e-9) for part in parts))
