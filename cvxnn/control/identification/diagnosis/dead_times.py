"""Dead times, as taps on the earlier values of the inputs and disturbances."""

from typing import NamedTuple, TypeAlias

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn.control.identification.diagnosis.regressions import LeastSquares, Past

MOST_DELAY_STATES = 240
_LONG = 8


class Tap(NamedTuple):
    """An input or disturbance as it was `delay` rows earlier. A model is driven by a few of these."""

    drive: int
    delay: int


Taps: TypeAlias = tuple[Tap, ...]


def undelayed(drives: int) -> Taps:
    return tuple(Tap(j, 0) for j in range(drives))


def delay_lengths(taps: Taps) -> dict[int, int]:
    """Each drive's longest delay."""
    return {tap.drive: tap.delay for tap in sorted(taps)}


def find_taps(past: Past) -> Taps:
    """For each output and drive, the delay that best predicts the output one row ahead. Each
    drive gets a tap.

    The regression has the outputs' own past in it, so it holds under feedback and for unstable plants.
    """
    count, rows = int(past.outputs[0]), past.age > past.reach
    if past.reach < 2 or rows.sum() < 20 * count + 15 * len(past.outputs):
        return undelayed(count)
    faded = [past.faded(column) for column in range(past.table.shape[1])]
    own = _own_past(past, faded)
    evidence: dict[Tap, float] = {}
    for output in past.table.T[past.outputs]:
        delays, worth = [0] * count, [0.0] * count
        for _ in range(3):
            before = delays.copy()
            for j in range(count):
                others = [past.back(faded[k], delays[k] + 1) for k in range(count) if k != j]
                least = 8 if j in past.inputs else max(20, 0.05 * rows.sum())
                delays[j], worth[j] = _best_delay(
                    past, np.hstack([own, *others]), rows, faded[j], output, least
                )
            if delays == before or count == 1:
                break
        for tap, gain in zip(map(Tap, range(count), delays), worth, strict=True):
            evidence[tap] = evidence.get(tap, 0) + gain
    taps: Taps = ()
    for tap in sorted(evidence, key=evidence.__getitem__, reverse=True):
        if evidence[tap] > 20 and sum(delay_lengths((*taps, tap)).values()) <= MOST_DELAY_STATES:
            taps += (tap,)
    return tuple(sorted([*taps, *(tap for tap in undelayed(count) if tap.drive not in delay_lengths(taps))]))


def worth(past: Past, j: int) -> float:
    """Twice the log likelihood that drive j adds to the prediction of the outputs, at its best delays."""
    faded = [past.faded(column) for column in range(past.table.shape[1])]
    others = [past.back(faded[k], 1) for k in range(past.outputs[0]) if k != j]
    rest = LeastSquares(np.hstack([_own_past(past, faded), *others]), past.age > past.reach)
    return sum(_gains(past, rest, faded[j], output).max() for output in past.table.T[past.outputs])


def _own_past(past: Past, faded: list[Array]) -> Array:
    return np.hstack([past.lagged(past.outputs, 2, 3), *(past.back(faded[o], 1) for o in past.outputs)])


def _best_delay(
    past: Past, rest: Array, rows: Mask, faded: Array, output: Array, least: float
) -> tuple[int, float]:
    """A drive's delay, if it gains `least` over none, and what the drive is then worth."""

    def gains(target: Array, *more: Array) -> Array:
        return _gains(past, LeastSquares(np.column_stack((rest, *more)), rows), faded, target)

    plain, drive = gains(output), faded[:, 0]
    delay = int(plain.argmax())
    found = plain[delay] - plain[0] > least
    if found and delay >= _LONG:
        # Nothing comes before a true dead time. A daily pattern only looks like one: it is the drive's
        # period.
        early = gains(output, past.back(faded, delay + 1))[0] > 20 + 0.1 * plain[delay]
        echoes = gains(drive, output, past.back(faded, 1))[_LONG:]
        found = not (early or (echoes.max() > 40 and abs(_LONG + echoes.argmax() - delay) <= 2))
    return (delay, plain[delay]) if found else (0, plain[0])


def _gains(past: Past, rest: LeastSquares, faded: Array, output: Array) -> Array:
    """For each delay, twice the log likelihood that a drive adds to the `rest`."""
    news, width = rest.residuals(output), faded.shape[1]
    shifted = np.hstack([past.back(faded, delay + 1) for delay in range(past.reach + 1)])
    blocks = rest.residuals(shifted).T.reshape(-1, width, len(news))
    grams, shared = blocks @ blocks.transpose(0, 2, 1) + 1e-9 * len(news) * np.eye(width), blocks @ news
    explained = (np.linalg.solve(grams, shared[..., None])[..., 0] * shared).sum(axis=1)
    total = news @ news + 1e-10 * len(news)
    return -rest.freedom * np.log(np.maximum(1 - explained / total, 1e-12))
