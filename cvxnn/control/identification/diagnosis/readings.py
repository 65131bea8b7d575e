"""Inputs that were logged by a noisy meter, and the commands behind them.

Such noise never reached the plant. It looks like a test that the outputs ignore, and so shrinks the gains
(errors in variables). A true command is held, ramped, or set by a PID rule whose set point moves now and
then. So that much is fitted to the reading, and the outputs say whether the remainder was applied or only
read.
"""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.diagnosis.dead_times import worth
from cvxnn.control.identification.diagnosis.regressions import LeastSquares, Past, answers
from cvxnn.control.identification.diagnosis.segments import RULED, detrended, partition

_PIECE, _WINDOWS, _ROUNDS = 750, (20, 80, 750), 4
_FAINT, _LOUD = 0.01, 0.25
"""Shares of an input's spread: noise below the first does no harm, and above the second it hides moves."""
_EVIDENCE = 8.0
"""In 2 log likelihood."""


class Command(NamedTuple):
    """What an input probably was, in each run.

    Attributes:
        noise: The standard deviation of the rest of the reading.
        rule: The weights of the features that the rule reads.
        ruled: The share of the rows in which it held.
        moves: How often the command changed in a way that the rule does not explain.
        cost: By the Bayesian information criterion, less that of a constant.
    """

    runs: list[Array]
    noise: float
    rule: Array
    ruled: float
    moves: int
    cost: float

    @property
    def blurred(self) -> bool:
        """Whether the noise is too loud to tell when the command moved. Held steps bear more than a rule."""
        return self.noise > (_LOUD if self.ruled > 0.2 else 2 * _LOUD)


def command_behind(runs: list[Array], past: Past, j: int) -> Command | None:
    """The command that input j is a noisy reading of, or None if the input is as it was applied."""
    if np.count_nonzero(past.age > past.reach) < 15 * past.table.shape[1] or not _jitters(past, j):
        return None
    sample = _Reading(past.runs, past, j)
    found = min(map(sample.fitted, _WINDOWS), key=lambda one: one.cost)
    if found.noise < _FAINT or found.cost > -3 * (_EVIDENCE + len(found.rule)):
        return None
    sizes = len(past.inputs), len(past.outputs)
    read, clean, halfway = (
        worth(Past(with_column(past.runs, j, columns), *sizes), j)
        for columns in ([run[:, j] for run in past.runs], found.runs, _halfway(found, past.runs, j).runs)
    )
    # Under a rule, noise that was not applied would pass for a test, so the reading must prove itself. A
    # blurred command has lost some true moves, so there the reading must win by far.
    margin = _EVIDENCE if found.ruled > 0.5 or found.blurred else -_EVIDENCE
    beaten = read > (1.75 if found.blurred else 1) * clean + margin
    foretold = found.blurred and read < len(past.table) / 2 and _foretold(found, past, j)
    if beaten and read > halfway - _EVIDENCE and not foretold:
        return None
    command = _Reading(runs, past, j).under(found.rule, found.noise)
    return _halfway(command, runs, j) if beaten else command


def _foretold(command: Command, past: Past, j: int) -> bool:
    """Whether what is new in an output foretells the reading, in the direction in which it answers it.

    A controller reacts the other way, and an output that answers within its row would explain the jitter too.
    So that output knows the input better than its reading does.
    """
    signal, outputs = past.table[:, j], past.table[:, past.outputs]
    if not _noise(signal) < min(0.92, command.noise / 0.9):
        return False
    before = np.hstack((past.lagged(np.arange(past.table.shape[1])), past.table[:, past.disturbances]))
    known = LeastSquares(before, past.age >= past.lags)
    news, read = known.residuals(outputs), known.residuals(signal + np.roll(signal, -1))
    t_values = read @ news / np.sqrt((read @ read) * (news**2).sum(axis=0) / known.freedom + 1e-12)
    answered = answers(past, known, signal)
    ways = np.sign(answered[abs(answered).argmax(axis=0), np.arange(len(past.outputs))])
    return bool((t_values * ways).max() > 2.2)


def _halfway(command: Command, runs: list[Array], j: int) -> Command:
    """For a remainder that is partly noise, and partly moves too brief for the segments."""
    return command._replace(runs=[(own + run[:, j]) / 2 for own, run in zip(command.runs, runs, strict=True)])


def mimics_same_row(past: Past, shifted: Past) -> bool:
    """Whether a meter's noise is why some outputs seem to answer within their row, as they do in `shifted`.

    It can hide a controller, and if it is loud the outputs tell the input before its reading does.
    """
    for j in past.inputs.tolist():
        if command := command_behind(past.runs, past, j):
            later, ruled = worth(past, j), command.ruled > 0.5 and command.moves > 0
            if worth(shifted, j) < 1.5 * later if command.blurred else ruled and later > 5 * _EVIDENCE:
                return True
    return False


def with_column(runs: list[Array], j: int, columns: list[Array]) -> list[Array]:
    return [
        np.column_stack((run[:, :j], own, run[:, j + 1 :])) for run, own in zip(runs, columns, strict=True)
    ]


def _jitters(past: Past, j: int) -> bool:
    """Whether an input's changes, less what a rule explains of them, tend to turn back as white noise
    does."""
    signal, seen = past.table[:, j], past.lagged(np.r_[past.disturbances, past.outputs], 0, 3)
    changes = LeastSquares(seen, past.age > 3).residuals(signal - past.back(signal, 1))
    ways, size = np.sign(changes), min(_noise(signal), np.median(abs(changes)))
    return bool(size > _FAINT and ways[1:] @ ways[:-1] < -0.1 * len(ways))


def _noise(signal: Array) -> float:
    """That of white noise, from the median change, which steps do not disturb."""
    return float(np.median(abs(np.diff(signal))) / 0.954)


class _Reading:
    """An input's runs end to end, with what a PID rule would read: the last three values of the disturbances
    and outputs, and the outputs' sums."""

    def __init__(self, runs: list[Array], past: Past, j: int) -> None:
        self._ends = np.cumsum(list(map(len, runs)))[:-1]
        pieces = [piece for run in runs for piece in np.array_split(run, -(-len(run) // _PIECE))]
        self._ages = np.concatenate([np.arange(len(piece)) for piece in pieces])
        table, rows = np.concatenate(pieces), np.arange(len(self._ages))
        seen = [table[rows - np.minimum(self._ages, lag), len(past.inputs) :] for lag in range(3)]
        sums = np.concatenate([piece[:, past.outputs].cumsum(axis=0) for piece in pieces])
        self._signal, self._features = table[:, j].copy(), np.hstack((*seen, sums))

    def fitted(self, window: int) -> Command:
        """Fits the rule and the segments in turn, from segments as long as the `window`."""
        rows = np.arange(len(self._ages))
        firsts, kinds = rows - self._ages % window, np.full(len(rows), RULED)
        for _ in range(_ROUNDS):
            own = detrended(np.column_stack((self._features, self._signal)), firsts, kinds)[kinds == RULED]
            rule = np.linalg.lstsq(own[:, :-1], own[:, -1], rcond=1e-8)[0]
            noise = min(_noise(self._signal), _noise(self._signal - self._features @ rule))
            firsts, kinds = self._segments(rule, noise)
        return self._command(rule, firsts, kinds)

    def under(self, rule: Array, noise: float) -> Command:
        return self._command(rule, *self._segments(rule, noise))

    def _segments(self, rule: Array, noise: float) -> tuple[np.ndarray, np.ndarray]:
        rest, starts = self._signal - self._features @ rule, np.flatnonzero(self._ages == 0)
        firsts, kinds = np.empty((2, len(rest)), np.int64)
        price, best = float(np.log(_PIECE) * noise**2 + 1e-9), np.empty(_PIECE + 1)
        for own in map(slice, starts, [*starts[1:], len(rest)]):
            partition(self._signal[own], rest[own], price, firsts[own], kinds[own], best)
        return firsts + np.arange(len(rest)) - self._ages, kinds

    def _command(self, rule: Array, firsts: np.ndarray, kinds: np.ndarray) -> Command:
        rest = self._signal - (self._features @ rule) * (kinds == RULED)
        misses, rows, count = detrended(rest[:, None], firsts, kinds)[:, 0], len(rest), len(np.unique(firsts))
        noise, moves = float(np.sqrt(np.mean(misses**2))) + 1e-9, count - np.count_nonzero(self._ages == 0)
        cost = 2 * rows * np.log(noise) + 3 * moves * np.log(_PIECE)
        return Command(
            np.split(self._signal - misses, self._ends),
            noise,
            rule,
            float(np.mean(kinds == RULED)),
            int(moves),
            cost,
        )
