"""A standardised log, tapped and split in time: the earlier part trains, and the later part judges."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.diagnosis.dead_times import Taps
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.identification.networks.training import first_state, trace

_HELD_OUT = 0.25
# Longer runs are cut into pieces, and of longer logs evenly spread pieces are used, to bound time and memory.
_PIECE, _MOST_PIECES = 750, 200
SEARCH_ROWS, _JUDGING_ROWS, _FINAL_ROWS = 3_000, 3_000, 60_000
_SETTLING = 20
# A lead with fewer held-out predictions than this has no error worth reporting.
_FEWEST_PREDICTIONS = 5
BLOWN_UP = 1e30


class Piece(NamedTuple):
    """Rows of a run. Those of a held-out piece before `judged` only bring the filter up to date."""

    run: int
    start: int
    stop: int
    judged: int = 0


class Errors(NamedTuple):
    """The held-out RMSE at each of `leads` (rows) for each output (columns), as a share of its spread."""

    table: Array
    leads: list[int]
    counts: Array

    @property
    def by_output(self) -> Array:
        """Over all leads."""
        return np.sqrt(self.counts @ self.table**2 / self.counts.sum()) + 1e-4

    @property
    def score(self) -> float:
        """Over all leads and outputs."""
        return float(np.exp(np.log(self.by_output).mean()))

    @property
    def one_step(self) -> float:
        """Over all outputs, one step ahead."""
        return float(np.exp(np.log(self.table[0] + 1e-4).mean()))


class RunSplit:
    """Pieces of the runs, without the first `skip` rows of each, whose delayed taps are not known.

    Attributes:
        early: What candidates are trained on, when `late` is to judge them.
        sample: A part of the `whole` that is small enough to search on.
    """

    def __init__(self, runs: list[Array], outputs: int, skip: int) -> None:
        self._runs, self._outputs = runs, outputs
        pieces = [
            Piece(k, int(rows[0]), int(rows[-1]) + 1)
            for k, run in enumerate(runs)
            if len(run) > skip + 2
            for rows in np.array_split(np.arange(skip, len(run)), -(-(len(run) - skip) // _PIECE))
        ]
        self.rows = count_rows(pieces)
        self.held_out_rows = round(_HELD_OUT * self.rows)
        left, early, late = self.rows - self.held_out_rows, [], []
        for piece in pieces:
            length = piece.stop - piece.start
            if left > 0:
                early.append(piece._replace(stop=piece.start + min(left, length)))
            if left < length:
                late.append(piece._replace(judged=max(left, min(_SETTLING, length // 4))))
            left -= length
        most = SEARCH_ROWS if outputs == 1 else SEARCH_ROWS * 2 // 3
        self.early, self.sample = _spread_out(early, most), _spread_out(pieces, most)
        self.whole, self.late = _spread_out(pieces, _FINAL_ROWS), _spread_out(late, _JUDGING_ROWS)
        self.longest = max(piece.stop - piece.start for piece in self.early)

    def runs(self, pieces: list[Piece], taps: Taps) -> list[Array]:
        """Tables of the taps, then the outputs."""
        return [
            np.column_stack(
                (
                    *(self._runs[k][start - delay : stop - delay, drive] for drive, delay in taps),
                    self._runs[k][start:stop, -self._outputs :],
                )
            )
            for k, start, stop, _ in pieces
        ]

    def errors(self, network: Network, taps: Taps, horizon: int) -> Errors:
        squares, leads = [], []
        with np.errstate(all="ignore"):
            for piece, run in zip(self.late, self.runs(self.late, taps), strict=True):
                before = run[: max(1, piece.judged)]
                state = trace(network, before, first_state(network, before[:200])).states[-1]
                # From every row: with a stride, each lead would see its own phase of a daily pattern.
                found = trace(network, run[len(before) - 1 :], state, horizon, stride=1)
                squares.append(found.errors[1:] ** 2)
                leads.append(found.steps_ahead[1:])
            every, ahead = np.concatenate(squares), np.concatenate(leads)
            counts = np.bincount(ahead)
            kept = np.flatnonzero(counts >= min(_FEWEST_PREDICTIONS, counts.max()))
            table = np.sqrt([every[ahead == lead].mean(axis=0) for lead in kept])
        return Errors(np.where(table < BLOWN_UP, table, BLOWN_UP), kept.tolist(), counts[kept].astype(float))


def count_rows(pieces: list[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)


def _spread_out(pieces: list[Piece], most: int) -> list[Piece]:
    """About `most` rows in all, evenly spread, and the longest pieces if there are very many."""
    lengths = np.array([piece.stop - piece.start for piece in pieces])
    longest = np.sort(np.argsort(-lengths, kind="stable")[:_MOST_PIECES])
    if lengths[longest].sum() > most:
        longest = np.flatnonzero(lengths >= lengths[longest].min() // 2)
    count = min(len(longest), _MOST_PIECES, max(3, round(most / lengths[longest].mean())))
    return [pieces[k] for k in longest[np.linspace(0, len(longest) - 1, count).round().astype(int)]]
