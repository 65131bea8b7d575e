"""The search for curved models, which the held-out rows judge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.identification.diagnosis.dead_times import Taps
from cvxnn.control.identification.linear import SHORT, for_free_runs
from cvxnn.control.identification.networks import forms
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.identification.networks.training import Criterion, Fit, filtered, started, train
from cvxnn.control.identification.split import Errors, RunSplit, count_rows

MARGIN = 0.9
"""A larger model is kept only if its held-out error is under this share of the smaller one's."""
_PRICE = 3.0
"""What each added parameter must gain in −2 log likelihood."""
_SMOOTHING = (0.3, 0.1, 0.0)


class Judged(NamedTuple):
    """A model of the earlier rows, the horizon that it was trained on, and its errors on the later rows.

    Attributes:
        cost: Its loss one step ahead on the earlier rows, with a price on each parameter.
    """

    fit: Fit
    horizon: int
    errors: Errors
    cost: float


class Judge:
    """Trains on the earlier rows, and measures on the later ones.

    Under feedback later inputs answer the noise, so free runs reward a model for learning the controller.
    Then they are never trained on, and a model must win one step ahead too.
    """

    def __init__(
        self, split: RunSplit, taps: Taps, criterion: Criterion, horizon: int, fed_back: bool
    ) -> None:
        self._split, self.taps, self.criterion, self._horizon, self._fed_back = (
            split,
            taps,
            criterion,
            horizon,
            fed_back,
        )
        self.runs, self.rows = split.runs(split.early, taps), count_rows(split.early)

    def judged(self, fit: Fit) -> Judged:
        return Judged(fit, 1, self._split.errors(fit.network, self.taps, self._horizon), fit.cost(_PRICE))

    def refitted(self, network: Network) -> Judged:
        return self.judged(train(started(network, self.runs), self.runs, self.criterion, 15))

    def linear(self, network: Network, orders: list[int]) -> tuple[Network, Judged]:
        """The linear model, or one of the `orders` that is trained on free runs if those fit clearly better.
        Also gives it as the whole log left it."""
        model, criterion = self.refitted(network), self.criterion._replace(horizon=self._horizon)
        runs = self._split.runs(self._split.sample, self.taps)
        if not self._trains_free_runs(model) or not (best := for_free_runs(runs, network, orders, criterion)):
            return network, model
        other = self.judged(train(started(best, self.runs), self.runs, criterion, 15, 5e-4))
        if network.drifts and other.errors.score > 0.8 * model.errors.score:  # free runs fit the drift itself
            return network, model
        return best, other._replace(horizon=self._horizon, cost=model.cost)

    def _trains_free_runs(self, model: Judged) -> bool:
        """Where the errors do not grow with the lead, there is nothing to gain."""
        return not self._fed_back and self._horizon > 1 and model.errors.score > 1.15 * model.errors.one_step

    def polished(self, model: Judged) -> Judged:
        """Trained on free runs too, if that is sound and helps. It does where the form is not quite
        the plant's."""
        if not self._trains_free_runs(model):
            return model
        fit = train(model.fit, self.runs, self.criterion._replace(horizon=self._horizon), 15, 2e-3)
        errors = self._split.errors(fit.network, self.taps, self._horizon)
        return (
            Judged(fit, self._horizon, errors, model.cost)
            if errors.score < MARGIN * model.errors.score
            else model
        )

    def score(self, model: Judged) -> float:
        return model.errors.one_step if self._fed_back else model.errors.score

    def beats(self, model: Judged, linear: Judged) -> bool:
        """Whether a curved model is better by more than chance, and by enough to matter to a plan."""
        return (
            model.cost < linear.cost
            and model.errors.score < MARGIN * linear.errors.score
            and self.score(model) < 0.97 * self.score(linear)
        )

    def outdoes(self, model: Judged, other: Judged, margin: float) -> bool:
        """Between two curved models, by a `margin` in the error on the earlier rows or on the later ones,
        without losing much on the rest. The few later rows alone would choose by luck."""
        early = np.exp((model.cost - other.cost) / (2 * self.rows * model.errors.table.shape[1]))
        late = self.score(model) / self.score(other)
        return bool((late < margin - 0.03 and early < 1.02) or (early < margin and late < 1.2))


class CurvedSearch:
    """Adds curves to a linear model. `allowed` holds the bends (1, −1) that each output may have."""

    def __init__(
        self, judge: Judge, base: Judged, allowed: Sequence[tuple[int, ...]], hidden: int | None, seed: int
    ) -> None:
        self._judge, self._base, self._allowed, self._random = (
            judge,
            base,
            allowed,
            np.random.default_rng(seed),
        )
        self._hidden = hidden or min(max(8, 2 * judge.runs[0].shape[1]), 24)
        self._knots = hidden or int(np.clip(judge.rows**0.5 / 1.5, 4, 14))

    def one_way(self, form: str) -> Judged:
        """Tries all outputs convex, all concave, and then each output the way that served it best."""
        tried: dict[tuple[int, ...], Judged] = {}
        base, samples = self._base, self._samples(self._base)

        def attempt(bends: tuple[int, ...]) -> None:
            if any(bends) and bends not in tried:
                network = forms.one_way(
                    base.fit.network, np.array(bends, float), form, self._hidden, samples, self._random
                )
                tried[bends] = self._trained(network, base)

        for end in (0, -1):
            attempt(tuple(choices[end] if choices else 0 for choices in self._allowed))
        options = [(0,) * len(self._allowed), *tried]
        by_output = [base.errors.by_output * MARGIN, *(model.errors.by_output for model in tried.values())]
        attempt(tuple(options[k][o] for o, k in enumerate(np.argmin(by_output, axis=0))))
        return min(tried.values(), key=self._merit)

    def general(self, inputs: int) -> Judged:
        """Tries curves on the outputs, on the inputs and on the states, and then a second kind
        on the best."""
        outputs = np.flatnonzero([len(choices) == 2 for choices in self._allowed])
        taps = np.flatnonzero([tap.drive < inputs for tap in self._judge.taps])

        def attempt(kind: str, base: Judged) -> Judged:
            network, samples = base.fit.network, self._samples(base)
            if kind == "outputs":
                network = forms.on_outputs(
                    network, outputs, max(2, min(self._knots, 32 // len(outputs))), samples
                )
            elif kind == "inputs":
                network = forms.on_inputs(network, taps, max(2, min(self._knots, 32 // len(taps))), samples)
            else:
                network = forms.on_states(network, self._hidden, samples, self._random)
            # The kinks of a curve lie close together, and those of a trained base must not be smoothed away.
            width = 1 if kind == "states" and base is self._base else 0.5
            starts = [network]
            if kind != "states" and base is self._base and network.stable and self._judge.rows <= SHORT:
                # A linear model's filter is quick to make up for the missing curve, and can keep it hidden.
                starts.append(
                    replace(network, weights=network.weights._replace(gain=0.1 * network.weights.gain))
                )
            return min((self._trained(start, base, width) for start in starts), key=self._merit)

        # A curve inside the plant would bend every output.
        kinds = ["outputs", "inputs", "states"] if len(outputs) == len(self._allowed) else ["outputs"]
        first = {kind: attempt(kind, self._base) for kind in kinds}
        kinds.sort(key=lambda kind: self._merit(first[kind]))
        best = first[kinds[0]]
        if len(kinds) == 1 or not best.cost < self._base.cost:
            return best
        return min([best, attempt(kinds[1], best)], key=self._merit)

    def _merit(self, model: Judged) -> float:
        """The cost with the held-out rows' share, which alone would be too noisy to rank by in
        a short log."""
        held_out = model.errors.counts[0] * len(self._allowed)
        return model.cost + 2 * held_out * np.log(self._judge.score(model))

    def _samples(self, model: Judged) -> Array:
        runs = self._judge.runs
        return np.hstack((filtered(model.fit, runs)[0], np.concatenate(runs)[:, : -len(self._allowed)]))

    def _trained(self, network: Network, base: Judged, width: float = 1) -> Judged:
        """With the ReLUs rounded off at first, which smooths the loss. Gives up early on a hopeless one."""
        judge, effort = self._judge, 3 if self._judge.rows <= SHORT else 1
        fit = Fit(
            network, np.pad(base.fit.starts, ((0, 0), (0, network.n_states - base.fit.network.n_states)))
        )
        for smoothing in _SMOOTHING:
            hopeless = fit.loss < np.inf and fit.cost(_PRICE) > base.cost
            if not (hopeless and smoothing):
                criterion = judge.criterion._replace(smoothing=width * smoothing)
                fit = train(fit, judge.runs, criterion, 2 if hopeless else 12 * effort, 2e-3 / effort)
        return judge.judged(fit)
