"""Whether a log was recorded under feedback, and whether it can show what each input does."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask, list_names
from cvxnn._core.errors import InputError
from cvxnn.control.identification.diagnosis.readings import Command
from cvxnn.control.identification.diagnosis.regressions import LeastSquares, Past, answers
from cvxnn.control.response import Response

# The share of an input's fresh movement that the other columns leave unexplained. Below the first it follows
# them, and below the second the rest may be no more than the noise of the sensors.
_FOLLOWS, _ONLY_FOLLOWS = 0.7, 0.25
_ON_A_CURVE = 0.12
"""The share of its spread within which an input counts as a curve of the other drives."""
_OPEN_DEAD_TIME = 5
"""A dead time is wide open if it is unknown within this many steps, and within half a time constant."""
_SIGNIFICANT = 4.5
"""A t-value that chance hardly reaches at any of 60 leads."""


def fed_back(past: Past) -> Mask:
    """Which inputs the outputs help to predict."""
    others = np.hstack((past.lagged(past.inputs), past.lagged(past.disturbances, 0)))
    tests = past.table[:, past.outputs], past.lagged(past.outputs, 0)
    return np.array(
        [any(predicts(past, seen, others, u) for seen in tests) for u in past.table.T[past.inputs]]
    )


def predicts(past: Past, features: Array, others: Array, signal: Array) -> bool:
    """Whether some features help to predict a signal, beyond the `others`: Granger's test."""
    rows = past.age >= past.lags
    for _ in range(2):  # a few steps of a set point would drown the controller's small moves
        misses = abs(LeastSquares(others, rows).residuals(signal))
        rows[rows] = misses <= 3.5 * np.sqrt(np.mean(misses**2))
    without, given, floor = (
        LeastSquares(others, rows),
        LeastSquares(np.hstack((others, features)), rows),
        1e-3 * signal.std(),
    )
    gain = 2 * np.log((without.deviation(signal) + floor) / (given.deviation(signal) + floor))
    return bool(gain > max(0.03, (3 * features.shape[1] + 10) / given.freedom))


def unsaturated(past: Past, signal: Array) -> Mask:
    """The rows at which a controller's linear rule would hold. For an input that mostly rests, all."""
    rows, stuck = past.age >= past.lags, np.isin(signal, [signal.min(), signal.max()]).astype(float)
    free = rows & (np.sum([past.back(stuck, lag) for lag in range(past.lags + 1)], axis=0) == 0)
    moving = np.count_nonzero(np.diff(signal)[free[1:]]) > 0.5 * free.sum()
    return free if moving and free.sum() > 0.15 * rows.sum() else rows


class _Rule(NamedTuple):
    """The linear rule that best explains an input by its own past and by the `others` columns.

    Attributes:
        stepped: Whether it sometimes jumps for no logged reason, as when its set point is moved.
        reactions: The sign with which it answers each output at once, or 0.
    """

    signal: Array
    own: Array
    others: np.ndarray
    regression: LeastSquares
    stepped: bool
    reactions: Array

    @classmethod
    def of(cls, past: Past, j: int) -> "_Rule":
        signal, own = past.table[:, j], past.lagged(np.array([j]))
        others = np.delete(np.arange(past.table.shape[1]), j)
        regression = LeastSquares(np.hstack((past.lagged(others, 0), own)), unsaturated(past, signal))
        t_values = regression.t_values(signal)[: len(others)][-len(past.outputs) :]
        stepped = _has_steps(regression.residuals(signal), 0.05)
        return cls(signal, own, others, regression, stepped, np.sign(t_values) * (abs(t_values) > 3.5))


def require_excitation(past: Past, names: Sequence[str], commands: Mapping[int, Command]) -> None:
    """Refuse a log in which an input only follows other columns. Any gain would then explain it as well.

    `commands` are those that were found behind noisy readings.
    """
    for j in past.inputs:
        if np.ptp(past.table[:, j]) and (leaders := _curve_of(past, j) or _leaders(past, _Rule.of(past, j))):
            raise _cannot_show(names[j], [names[k] for k in leaders], leaders[-1] in past.outputs)
    for j, command in commands.items():
        if command.ruled > 0.5 and not command.moves and not command.blurred:
            raise _cannot_show(names[j], [names[k] for k in past.outputs], True)
        if command.blurred:
            raise InputError(
                f"This log cannot show what {names[j]!r} does: {command.noise:.0%} of its spread is noise "
                "that "
                "the outputs do not answer, as from a meter, and a fit would make its gains too small. Log "
                "the command that it was given, or make its moves larger. "
                + _test_for(f"{names[j]!r} or its controller's set point")
            )


def require_plant(
    past: Past, response: Response, dead_times: Sequence[tuple[int, int] | None], noisy: Container[int]
) -> None:
    """Refuse a model of a log under feedback that shows nothing, or that is the controller turned round.

    That one goes the way in which the controller reacts, which would be positive feedback. Or it has no gain,
    as the inverse of integral action has none. Nor can a controller be built on `dead_times` that are wide
    open.
    """
    for j in np.flatnonzero(fed_back(past)).tolist():
        rule, steps = _Rule.of(past, j), response.steps[:, :, j]
        held, peaks = rule.reactions != 0, abs(steps).max(axis=0)
        inverted = (rule.reactions * steps[-1] > 0) | (abs(steps[-1]) < 0.1 * peaks)
        if not response.shown[j] or (
            held.any() and inverted[held].all() and (j in noisy or not rule.stepped)
        ):
            raise _cannot_show(response.causes[j], response.output_names, True)
        low, high = dead_times[j] or (0, 0)
        if high - low >= max(_OPEN_DEAD_TIME, np.nan_to_num(response.time_constants[:, j]).max() / 2):
            raise InputError(
                f"This log cannot show how soon {response.causes[j]!r} acts: dead times of {low} and of "
                f"{high} "
                "steps explain it about as well, and a controller built on the wrong one may swing. "
                + _test_for("its controller's set point or output")
            )


def _test_for(moved: str) -> str:
    return (
        "A step test would settle it: write one with `cvxnn excite` (control.excite), apply its moves to "
        f"{moved}, and log the plant meanwhile."
    )


def _cannot_show(name: str, leaders: Sequence[str], controlled: bool) -> InputError:
    cause = ", as under a fixed controller" * controlled
    remedy = "that controller's set point or output" if controlled else repr(name)
    return InputError(
        f"This log cannot show what {name!r} does: it only follows {list_names(leaders)}{cause}, so a fit "
        "would find that rule and not the plant. "
        + _test_for(remedy)
        + " If instead an output answers within its own row, name it in same_row (--same-row)." * controlled
    )


def _curve_of(past: Past, j: int) -> list[int]:
    """The other drives that fix input j, as the weather does through a heating curve."""
    signal, rows, blocks = past.table[:, j], np.ones(len(past.table), bool), {}
    for k in np.delete(np.arange(past.outputs[0]), j).tolist():
        column = past.table[:, [k]]
        knots = np.quantile(column, [0.15, 0.3, 0.5, 0.7, 0.85]) if k in past.disturbances else np.zeros(0)
        blocks[k] = np.hstack((column, (column - knots).clip(0)))
    if not blocks or 5 * sum(block.shape[1] for block in blocks.values()) > len(rows):
        return []
    curve = LeastSquares(np.hstack(list(blocks.values())), rows)
    if curve.deviation(signal) > _ON_A_CURVE * signal.std() or _has_steps(curve.residuals(signal), 0.5):
        return []
    rests = [np.hstack([blocks[k][:, :0], *(blocks[i] for i in blocks if i != k)]) for k in blocks]
    return _needed(list(blocks), [LeastSquares(rest, rows) for rest in rests], curve, signal)


def _leaders(past: Past, rule: _Rule) -> list[int]:
    """The columns that an input follows, if it has too little movement of its own."""
    signal, own, others, regression, stepped, reactions = rule
    unexplained = regression.deviation(signal) / LeastSquares(own, regression.rows).deviation(signal)
    if regression.freedom < 10 or unexplained > _FOLLOWS or stepped:
        return []
    # A controller that sees the plant better than the log does makes its input look like a cause, with the
    # sign of the controller. A true answer under negative feedback has the other sign.
    t_values = answers(past, regression, signal)
    answer = (-reactions * t_values if reactions.any() else abs(t_values)).max()
    if answer > _SIGNIFICANT * (1 if unexplained > _ONLY_FOLLOWS else 1.5 if reactions.any() else np.inf):
        return []
    rests = [
        LeastSquares(np.hstack((past.lagged(others[others != k], 0), own)), regression.rows) for k in others
    ]
    return _needed(others.tolist(), rests, regression, signal)


def _needed(columns: list[int], rests: list[LeastSquares], whole: LeastSquares, signal: Array) -> list[int]:
    """The columns without which the signal is explained clearly less well; at least one."""
    deviations = [rest.deviation(signal) for rest in rests]
    least = min(1.3 * whole.deviation(signal) + 0.003, max(deviations))
    return [k for k, deviation in zip(columns, deviations, strict=True) if deviation >= least]


def _has_steps(residuals: Array, least: float) -> bool:
    return bool(abs(residuals).max() > max(12 * np.median(abs(residuals)), least))
