import numpy as np
import pytest

from cvxnn._core.switching import running_range
from cvxnn.control import excite


@pytest.mark.parametrize("seed", range(10))
def test_machines_are_switched_and_saturating_or_tested_valves_are_not(seed):
    rng = np.random.default_rng(seed)
    on, load = rng.random(500) < 0.6, rng.uniform(30, 100, 500)
    assert running_range(on * 1.0) == (1, 1)
    assert running_range(np.r_[on * load, np.nan]) == pytest.approx((load[on].min(), load[on].max()), abs=1)
    assert running_range(on * load.round(-1)) == (30, 100)
    assert running_range(np.r_[on * 100.0, rng.uniform(0, 100, 5)]) == (100, 100)
    for mean in (-1, 0, 1, 2, 3):
        assert running_range(rng.normal(mean, 1, 500).clip(0)) is None
    for levels in (None, 3, 5):
        assert running_range(excite({"valve": (0, 100)}, levels=levels, seed=seed)["valve"]) is None
    for column in (20 + 40.0 * on, 2.0 * on - 1, load, 0 * load, np.full(5, np.nan)):
        assert running_range(column) is None


@pytest.mark.parametrize("seed", range(5))
def test_an_on_off_test_keeps_its_least_hold(seed):
    test = excite({"compressor": (0, 1)}, 200, settling=12, levels=2, min_hold=6, seed=seed)["compressor"]
    assert set(test) == {0, 1} and test[-1] == 0
    assert np.diff(np.r_[-1, np.flatnonzero(np.diff(test))]).min() >= 6
