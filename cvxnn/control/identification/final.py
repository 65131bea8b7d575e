"""The chosen models, refitted on the whole log."""

from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import NoSolutionError
from cvxnn.control.dynamics import Dynamics
from cvxnn.control.identification.diagnosis.dead_times import Taps
from cvxnn.control.identification.freezing import freeze
from cvxnn.control.identification.logs import Scaled
from cvxnn.control.identification.networks.gains import responses
from cvxnn.control.identification.networks.monotone import kept_monotone
from cvxnn.control.identification.networks.network import Network
from cvxnn.control.identification.networks.training import Criterion, Fit, started, train
from cvxnn.control.identification.rivals import Rivals
from cvxnn.control.identification.split import SEARCH_ROWS, RunSplit


class StandardErrors(NamedTuple):
    """Those of the step responses: a table of outputs by causes for each of `leads`."""

    leads: list[int]
    tables: list[list[list[float]]]


class Final(NamedTuple):
    """What every model of one log is trained on. `signs` are the imposed ones."""

    scaled: Scaled
    split: RunSplit
    taps: Taps
    criterion: Criterion
    signs: Array
    rivals: Rivals

    def dynamics(self, network: Network, horizon: int) -> Dynamics:
        return freeze(self._refit(network, horizon), self.taps, self.split, self.scaled)

    def standard_errors(self, network: Network, linear: Dynamics) -> StandardErrors:
        """From a network that is trained one step ahead, since only that has a likelihood."""
        steps, spread, ny = linear.response().steps, self.scaled.spread, len(self.signs)
        leads = np.unique((np.linspace(0, 1, 40) ** 2 * (len(steps) - 1)).round().astype(int)).tolist()
        runs, units = self.split.runs(self.split.whole, self.taps), spread[-ny:, None] / spread[:-ny]
        with np.errstate(all="ignore"):
            values, errors = responses(self._refit(network, 1), runs, self.taps, leads)
            errors = np.hypot(errors, self.rivals.spread(network, self.taps, leads))
            # If `linear` was trained on free runs and differs, both lie within two standard errors.
            errors = np.hypot(errors * units, (values * units - steps[leads]) / 2)
        return StandardErrors(leads, np.nan_to_num(errors, nan=1e30).clip(0, 1e30).tolist())

    def _refit(self, network: Network, horizon: int) -> Fit:
        """A column that never changes gets no weight."""
        runs, linear = self.split.runs(self.split.whole, self.taps), network.form == "linear"
        criterion = self.criterion._replace(horizon=horizon, rules=self.criterion.rules if linear else None)
        fit = train(started(network, runs, 200), runs, criterion, 25 if self.split.rows <= SEARCH_ROWS else 6)
        if not fit.loss < np.inf:
            raise NoSolutionError(f"The {network.form} model blows up on this log. Try another form or seed.")
        if not linear:
            fit = kept_monotone(fit, runs, self.taps, len(self.scaled.log.input_names), self.signs, criterion)
        still = network.n_states + np.flatnonzero(np.ptp(np.concatenate(runs), axis=0)[: len(self.taps)] == 0)
        fit.network.weights.units[:, still] = fit.network.weights.update[:, still] = 0
        return fit
