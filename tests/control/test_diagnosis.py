"""The pieces of identification, against brute force and finite differences."""

from itertools import product

import numpy as np
import pytest

from cvxnn.control.identification.diagnosis.dead_times import Tap
from cvxnn.control.identification.diagnosis.segments import HELD, RULED, detrended, partition
from cvxnn.control.identification.networks.loads import LOAD_STEP
from cvxnn.control.identification.networks.starts import from_lags
from cvxnn.control.identification.rivals import Rivals
from cvxnn.control.state_space import settled_gain


@pytest.mark.parametrize("seed", range(5))
def test_the_partition_is_the_best_of_all(seed):
    (signal, rest), price = np.random.default_rng(seed).normal(size=(2, 8)).cumsum(axis=1), 0.1

    def cost(rows):
        def squares(values, degree):
            basis = np.vander(rows, degree + 1).astype(float)
            return ((values - basis @ np.linalg.lstsq(basis, values)[0]) ** 2).sum() + (2 + degree) * price

        return min(squares(signal[rows], 0), squares(signal[rows], 1), squares(rest[rows], 1))

    least = min(
        sum(map(cost, np.split(np.arange(8), 1 + np.flatnonzero(cuts)))) for cuts in product((0, 1), repeat=7)
    )
    firsts, kinds = np.empty((2, 8), np.int64)
    partition(signal, rest, price, firsts, kinds, np.empty(9))
    misses = detrended(np.where(kinds == RULED, rest, signal)[:, None], firsts, kinds)
    assert (misses**2).sum() + price * (2 + (kinds[np.unique(firsts)] != HELD)).sum() == pytest.approx(least)


@pytest.mark.parametrize("on_states", [True, False])
def test_the_gain_is_kalmans_and_follows_the_other_weights(on_states):
    rng = np.random.default_rng(0)
    network = from_lags([rng.normal(size=(40, 4))], 2, 3, 8).with_drifts()
    network = network.with_loads(on_states, np.array([0.1, 0.3]))
    (_, update, readout, gain), free, flat = network.weights, network.parameters[0], network.weights.flat()
    loads = np.diag([0, 0, 0, LOAD_STEP**2, LOAD_STEP**2])
    assert gain == pytest.approx(
        settled_gain(update[:, :5], readout[:, :5], loads, np.diag([0.01, 0.09])), abs=1e-6
    )
    way = 1e-7 * rng.normal(size=len(free))
    flat[free] += way
    change = network.with_weights(flat).weights.flat() - network.weights.flat()
    assert change[free] == pytest.approx(network.tangent() @ way, abs=1e-10)


def test_a_doubtful_dead_time_is_rather_taken_too_long():
    rivals = Rivals([], [(Tap(0, delay),) for delay in (0, 2, 9)], np.array([0.55, 0.4, 0.05]))
    assert rivals.safest_taps() == (Tap(0, 2),) and rivals.dead_times(0) == (0, 2)
