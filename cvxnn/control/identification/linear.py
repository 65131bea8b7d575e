"""The search for a linear model's order, dead times and noise model, by its errors one step ahead."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NoSolutionError
from cvxnn.control.identification.diagnosis.dead_times import Tap, Taps
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.identification.networks.starts import Subspace, from_lags
from cvxnn.control.identification.networks.training import FLOOR, Criterion, Fit, filtered, started, train
from cvxnn.control.identification.rivals import Rivals, caution
from cvxnn.control.identification.split import SEARCH_ROWS, RunSplit, count_rows

# In −2 log likelihood: what the log must say for each factor of e in a dead time, for a change of one, and
# for a growing pole.
_DELAY_COST, _SHIFT_COST, _INSTABILITY_COST = 2.0, 1.0, 15.0
# Likewise: how near the best a structure must come to be worth more search, and to count in the errors.
_DOUBT, _RIVALRY = 25.0, 10.0
_MOST_SHIFTS, _SHORT_DELAY, _MOST_KALMAN_STATES, _MOST_RESTARTS = 30, 10, 12, 8
SHORT = 1_000
"""Up to this many rows, training is cheap and local minima are common, so more effort is spent."""
_PLAIN = 1.1
"""A curved model is built on the smallest linear one whose error is within this factor of the best."""


class LinearFit(NamedTuple):
    fit: Fit
    taps: Taps


class LinearSearch:
    """Trains candidates on a sample of the whole log, and ranks them by the Bayesian
    information criterion. `fed_back` lists the inputs that answer the outputs."""

    def __init__(
        self, split: RunSplit, outputs: int, criterion: Criterion, most_delay: int, fed_back: list[int]
    ) -> None:
        self._split, self._outputs, self._criterion, self._most_delay = split, outputs, criterion, most_delay
        self._rows, self._fed_back = count_rows(split.sample), fed_back
        self._tried: list[LinearFit] = []

    def run(self, guess: Taps, orders: list[int]) -> tuple[LinearFit, LinearFit]:
        """The best model, and a plain one on the same taps."""
        best = self._best_order(guess, orders)
        if not best.fit.loss < np.inf:
            raise NoSolutionError("No model predicts this log without blowing up. Try another order.")
        # A state too many can stand in for a step of dead time, so the smaller models look for it too.
        order = best.fit.network.order
        smaller = [one for one in self._tried if one.taps == best.taps and one.fit.network.order < order]
        taps = min(map(self._best_taps, [best, *sorted(smaller, key=self._cost)[:1]]), key=self._cost).taps
        if taps != best.taps:
            self._best_order(taps, [count for count in orders if count <= order][-3:])
        if self._fed_back:
            taps = self._under_feedback(orders)
        same = [one for one in self._tried if one.taps == taps]
        best = min(same, key=self._cautious_cost)
        same = [one for one in same if one.fit.network.sensors is None]
        reach = min(one.fit.loss for one in same) + 2 * self._rows * self._outputs * np.log(_PLAIN)
        plain = min(
            (one for one in same if one.fit.loss <= reach),
            key=lambda one: (one.fit.network.freedom, one.fit.loss),
        )
        stable = self._stable(best)
        return stable, stable if plain is best else self._stable(plain)

    def rivals(self) -> Rivals:
        """The structures that the log can hardly tell from the best, with their posterior probabilities."""
        return self._rivals(self._cost)

    def _rivals(self, cost: Callable[[LinearFit], float]) -> Rivals:
        near = self._near(_RIVALRY, cost=cost)
        weights = np.exp((cost(near[0]) - np.array(list(map(cost, near)))) / 2)
        return Rivals([one.fit.network for one in near], [one.taps for one in near], weights / weights.sum())

    def _cost(self, candidate: LinearFit) -> float:
        delays = sum(np.log1p(tap.delay) for tap in candidate.taps)
        # A gain of under a percent of the error is not worth a state, however long the log is.
        price = max(np.log(self._rows), self._rows / 300)
        return candidate.fit.cost(price) + _DELAY_COST * delays

    def _cautious_cost(self, candidate: LinearFit) -> float:
        """For the choice among trained models only, so the one that is kept is still a maximum of the
        likelihood."""
        cost = self._cost(candidate)
        return (
            cost + caution(candidate.fit.network, candidate.taps, self._fed_back) if cost < np.inf else cost
        )

    def _trained(self, network: Network, taps: Taps, rounds: int = 25) -> LinearFit:
        runs = self._split.runs(self._split.sample, taps)
        self._tried.append(LinearFit(train(started(network, runs), runs, self._criterion, rounds), taps))
        return self._tried[-1]

    def _best_order(self, taps: Taps, orders: list[int]) -> LinearFit:
        """Goes up until two orders in a row bring nothing."""
        runs = self._split.runs(self._split.sample, taps)
        subspace, found = Subspace(runs, self._outputs), []
        for order in orders:
            variants = [LinearFit(from_guesses(subspace, runs, order, self._criterion, 2e-4), taps)]
            self._tried += variants
            if variants[0].fit.loss < np.inf:
                variants.append(self._trained(whitened(variants[0].fit, runs).with_drifts(), taps, 15))
                if order == orders[0] or self._cost(variants[1]) < self._cost(variants[0]):
                    variants.append(self._trained(variants[1].fit.network.quickened(), taps))
            found.append(min(variants, key=self._cost))
            if np.argmin(list(map(self._cost, found))) < len(found) - 2:
                break
        return min(found, key=self._cost)

    def _best_taps(self, best: LinearFit) -> LinearFit:
        """Moves or merges one tap at a time for as long as that pays."""
        seen = {best.taps}
        while len(seen) < _MOST_SHIFTS:
            for taps, mixing in self._neighbours(best.taps):
                if taps not in seen:
                    seen.add(taps)
                    moved = best.fit.network.with_taps(mixing)
                    other = self._trained(moved, taps, 6)
                    if moved.drifts and self._outputs * self._rows <= SEARCH_ROWS:
                        other = min(other, self._trained(moved.quickened(), taps, 15), key=self._cost)
                    if self._cost(other) < self._cost(best) - _SHIFT_COST:
                        best = other
                        break
            else:
                break
        return best

    def _under_feedback(self, orders: list[int]) -> Taps:
        """Tries every short dead time where the best one is in doubt, and then simpler noise models."""
        best = min(self._tried, key=self._cost)
        doubtful = {tap for one in self._near(_DOUBT) for tap in best.taps if tap not in one.taps}
        for tap in sorted(doubtful)[:2]:
            for delay in range(min(_SHORT_DELAY, self._most_delay) + 1):
                taps = _moved(best.taps, best.taps.index(tap), delay)[0]
                start = from_lags(self._split.runs(self._split.sample, taps), self._outputs, orders[0], 40)
                self._trained(start.with_drifts().quickened(), taps, 15)
        if best.fit.network.n_states <= _MOST_KALMAN_STATES:
            self._try_loads()
        taps = self._rivals(self._cautious_cost).safest_taps()
        if taps != best.taps:
            self._best_order(taps, orders[:2])
        return taps

    def _try_loads(self) -> None:
        """Noise models of loads alone. A load on the inputs passes through the plant, so the two can trade
        poles, and the likelihood has several maxima. A quicker and a stronger plant are started from too."""

        def add(one: LinearFit, start: Network, on_states: bool) -> None:
            errors = filtered(one.fit, self._split.runs(self._split.sample, one.taps))[1].std(axis=0) + FLOOR
            self._trained(start.with_loads(on_states, errors), one.taps)

        for one in self._near(_DOUBT, True)[:4]:
            for on_states in (True, False):
                add(one, one.fit.network, on_states)
        leaders: dict[Taps, LinearFit] = {}
        for one in self._near(_DOUBT, True):
            leaders.setdefault(one.taps, one)
        for one in list(leaders.values())[:_MOST_RESTARTS]:
            for start in (one.fit.network.quickened(), one.fit.network.with_taps(2 * np.eye(len(one.taps)))):
                add(one, start, True)

    def _near(
        self, within: float, drifting: bool = False, cost: Callable[[LinearFit], float] | None = None
    ) -> list[LinearFit]:
        """The best model of each structure whose cost is `within` so much of the least, best first."""
        kinds: dict[tuple[Taps, bytes], LinearFit] = {}
        ranked = sorted(
            zip(map(cost or self._cost, self._tried), self._tried, strict=True), key=itemgetter(0)
        )
        for own, one in ranked:
            network = one.fit.network
            if own < ranked[0][0] + within and (network.drifts or not drifting):
                kinds.setdefault((one.taps, network.signs.flat().tobytes()), one)
        return list(kinds.values())

    def _neighbours(self, taps: Taps) -> Iterator[tuple[Taps, Array]]:
        """Other taps, with the matrix that hands the weights over to them."""
        for i in sorted(range(len(taps)), key=lambda i: not taps[i].delay):
            drive, delay = taps[i]
            siblings = [tap.delay for tap in taps if tap.drive == drive]
            for later in (*siblings, delay + 1, delay - 1, delay + 2, 0 if delay else 4, 0 if delay else 8):
                if later != delay and 0 <= later <= self._most_delay and (delay or len(taps) <= 4):
                    yield _moved(taps, i, later)

    def _stable(self, candidate: LinearFit) -> LinearFit:
        """The model with no growing pole, unless the log insists on one."""
        network = replace(candidate.fit.network, stable=True)
        if network.radius() <= 1:
            return candidate._replace(fit=candidate.fit._replace(network=network))
        other = self._trained(network, candidate.taps)
        allowance = _INSTABILITY_COST + 0.02 * self._rows
        return other if other.fit.loss < candidate.fit.loss + allowance else candidate


def _moved(taps: Taps, i: int, delay: int) -> tuple[Taps, Array]:
    """With tap i at another delay, and the matrix that hands the weights over."""
    moved = [*taps[:i], Tap(taps[i].drive, delay), *taps[i + 1 :]]
    new = tuple(sorted(set(moved)))
    return new, np.eye(len(new))[[new.index(tap) for tap in moved]]


def from_guesses(
    subspace: Subspace, runs: list[Array], order: int, criterion: Criterion, tolerance: float
) -> Fit:
    """Trains two first guesses for a few rounds, then goes on with the better, or in a short
    log with both."""
    guesses = filter(
        None, (subspace.network(order), from_lags(runs, subspace.outputs, order, criterion.memory))
    )
    # Free runs are only trained for a stable model.
    fits = [
        train(started(replace(one, stable=criterion.horizon > 1), runs), runs, criterion, 6)
        for one in guesses
    ]
    fits = sorted(fits, key=_loss)[: 2 if sum(map(len, runs)) <= SHORT else 1]
    trained = [
        train(started(whitened(fit, runs), runs), runs, criterion, 25, tolerance)
        for fit in fits
        if fit.loss < np.inf
    ]
    return min(trained or fits, key=_loss)


def _loss(fit: Fit) -> float:
    return fit.loss


def for_free_runs(
    runs: list[Array], network: Network, orders: list[int], criterion: Criterion
) -> Network | None:
    """The best of the orders when trained on free runs, if those are then clearly better than `network`'s.

    By Akaike's criterion, corrected for short logs.
    """
    ny, found = len(network.weights.readout), []
    subspace, count = Subspace(runs, ny), ny * sum(map(len, runs)) / criterion.dependence

    def cost(fit: Fit) -> float:
        return fit.cost(max(2 * count / max(count - fit.network.freedom - 1, 1), count / 150))

    for order in orders:
        found.append(from_guesses(subspace, runs, order, criterion, 5e-4))
        if np.argmin(list(map(cost, found))) < len(found) - 2:
            break
    best, given = min(found, key=cost), train(started(network, runs, 200), runs, criterion, 0)
    return best.network if cost(best) < cost(given) + 2 * count * np.log(0.95) else None


def whitened(fit: Fit, runs: list[Array]) -> Network:
    """The same linear model with states that are uncorrelated and of size about 1, as the
    penalties assume."""
    states, weights, nx = filtered(fit, runs)[0], fit.network.weights, fit.network.n_states
    sizes, axes = np.linalg.eigh(states.T @ states / len(states))
    back = axes * np.sqrt(np.maximum(sizes, 1e-2 * sizes.max() + 1e-12))
    forth = np.linalg.inv(back)
    update, readout = (
        np.hstack((part[:, :nx] @ back, part[:, nx:])) for part in (forth @ weights.update, weights.readout)
    )
    return replace(
        fit.network, weights=weights._replace(update=update, readout=readout, gain=forth @ weights.gain)
    )
