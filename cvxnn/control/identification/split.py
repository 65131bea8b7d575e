"""A log standardised and split in time: the earlier part trains, and the later part judges."""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.network import Network
from cvxnn.control.identification.training import Fit, trace, train

_HELD_OUT = 0.25
# Longer runs are cut into pieces, and of longer logs evenly spread pieces are used, to bound time and memory.
_PIECE, _MOST_PIECES = 2_000, 200
_SEARCH_ROWS, _FINAL_ROWS = 6_000, 60_000
_SETTLING = 20
# A lead with fewer held-out predictions than this has no error worth reporting.
_FEWEST_PREDICTIONS = 5
BLOWN_UP = 1e30


class Split:
    """Runs in standardised units.

    Attributes:
        early: The runs that candidates are trained on.
        whole: The runs that the chosen one is refitted on.
        leads: The steps ahead at which `errors` are measured.
    """

    def __init__(self, runs: list[Array], horizon: int | None) -> None:
        rows = np.concatenate(runs)
        self.rows, self.center, varies = len(rows), rows.mean(axis=0), np.ptp(rows, axis=0) > 0
        self.center[~varies] = rows[0, ~varies]
        self.spread = np.where(varies, rows.std(axis=0), 1.0)
        self._varies = varies
        pieces = [
            piece
            for run in runs
            for piece in np.array_split((run - self.center) / self.spread, -(-len(run) // _PIECE))
        ]
        self.held_out_rows = round(_HELD_OUT * self.rows)
        left, early, late = self.rows - self.held_out_rows, [], []
        for piece in pieces:
            if left > 0:
                early.append(piece[:left])
            if left < len(piece):  # rows before the cut only bring the filter up to date
                late.append((piece, max(left, min(_SETTLING, len(piece) // 4))))
            left -= len(piece)
        self.early, self.whole = (
            [group[k] for k in _spread_out(group, most)]
            for group, most in ((early, _SEARCH_ROWS), (pieces, _FINAL_ROWS))
        )
        self._late = [late[k] for k in _spread_out([piece for piece, _ in late], _FINAL_ROWS // 3)]
        longest = max(map(len, self.early))
        self.horizon = max(1, min(horizon or min(100, self.rows // 4), longest - 1))
        self.leads: list[int] = []
        used = sum(map(len, self.whole))
        self.notes = [f"The model was trained on {used:,} rows, in stretches spread over the log."] * (
            used < self.rows
        )

    def started(self, network: Network, runs: list[Array], rows: int | None = _SETTLING) -> Fit:
        """A network with the first states that best explain the first rows of each run."""
        return Fit(network, np.array([self._start(network, run[:rows]) for run in runs]))

    @staticmethod
    def _start(network: Network, run: Array) -> Array:
        nx = len(network.bends)
        start = np.zeros(nx)
        with np.errstate(all="ignore"):
            for _ in range(3 if network.bends.any() else 1):
                _, errors, _, jacobian = trace(network, run, start, 1, free=np.zeros(0, np.int64))
                slopes = jacobian[..., :nx].reshape(-1, nx)
                if not (abs(slopes).max() < 1e6 and abs(errors).max() < 1e6):
                    break
                start = start - np.linalg.solve(
                    slopes.T @ slopes + 1e-3 * np.eye(nx), slopes.T @ errors.ravel() + 1e-3 * start
                )
        return start

    def errors(self, fit: Fit) -> Array:
        """The held-out RMSE for each lead and output, as a share of the output's spread."""
        squares, leads = [], []
        with np.errstate(all="ignore"):
            for run, first in self._late:
                start = self._start(fit.network, run[: max(1, min(first, 200))])
                state = trace(fit.network, run[:first] if first else run[:1], start, 1).states[-1]
                # From every row: with a stride, each lead would see its own phase of a daily pattern.
                found = trace(fit.network, run[max(first - 1, 0) :], state, self.horizon, stride=1)
                squares.append(found.errors[1:] ** 2)
                leads.append(found.steps_ahead[1:])
            every, ahead = np.concatenate(squares), np.concatenate(leads)
            counts = np.bincount(ahead)
            enough = counts >= min(_FEWEST_PREDICTIONS, counts.max())
            self.leads, self._counts = np.flatnonzero(enough).tolist(), counts[enough]
            table = np.sqrt([every[ahead == lead].mean(axis=0) for lead in self.leads])
        return np.where(table < BLOWN_UP, table, BLOWN_UP)

    def by_output(self, errors: Array) -> Array:
        """One figure for each output, over all leads."""
        return np.sqrt(self._counts @ errors**2 / self._counts.sum()) + 1e-4

    def score(self, errors: Array) -> float:
        """One figure for a model."""
        return float(np.exp(np.log(self.by_output(errors)).mean()))

    def refit(self, fit: Fit) -> Fit:
        """Go on training on the whole log. A column that never changes gets no weight."""
        rounds = 25 if self.rows <= _SEARCH_ROWS else 8
        fit = train(self.started(fit.network, self.whole, 200), self.whole, self.horizon, rounds)
        units, update, readout, _ = fit.network.weights
        still = len(update) + np.flatnonzero(~self._varies[: -len(readout)])
        units[:, still] = update[:, still] = 0
        return fit


def _spread_out(pieces: list[Array], most: int) -> list[int]:
    """Which pieces to use: about `most` rows in all, evenly spread, and the longest if there are very
    many."""
    lengths = np.array([len(piece) for piece in pieces])
    longest = np.sort(np.argsort(-lengths, kind="stable")[:_MOST_PIECES])
    if lengths[longest].sum() > most:
        longest = np.flatnonzero(lengths >= lengths[longest].min() // 2)
    count = min(len(longest), _MOST_PIECES, max(3, round(most / lengths[longest].mean())))
    return longest[np.linspace(0, len(longest) - 1, count).round().astype(int)].tolist()
