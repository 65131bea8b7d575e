"""Margins, savings and trials where a machine may be off. One fitted model stands for two machines."""

from dataclasses import replace

import numpy as np
import pytest

import cvxnn
from cvxnn.model.kinds import Kinds


@pytest.fixture(scope="module")
def pair(randomised):
    def boiler(k):
        kinds = Kinds(running={f"gas{k}": (1.5, 3.9)}, switch=f"gas{k}")
        names = {"input_names": (f"gas{k}", f"air{k}"), "output_names": (f"cost{k}", f"smoke{k}")}
        return replace(randomised, **names, kinds=kinds)

    limits = [cvxnn.Limit({"gas1": 1, "gas2": 1}, at_least="demand")]
    limits += [cvxnn.Limit(f"smoke{k}", at_most=4) for k in (1, 2)]
    return cvxnn.Problem([boiler(1), boiler(2)], objective={"cost1": 1, "cost2": 1.2}, limits=limits)


def test_only_a_machine_that_runs_has_a_margin(pair, boiler):
    result = pair.minimize({"load": 0.8, "demand": 3})
    _, running, stopped = result.limits
    assert result.off == ("gas2",) and running.binding and running.margin > 0
    assert (stopped.value, stopped.margin) == (0, 0) and cvxnn.check(result)
    assert 3.8 < boiler.outputs(result.x[None, :2], 0.8)["smoke"][0] <= 4


def test_stopping_a_machine_saves_its_whole_cost(pair, boiler, load):
    today = np.array([1.6, 2.0, 1.6, 2.5])
    advice = pair.advise({"load": load, "demand": 3}, current=today, threads=1)
    assert (advice.points[:, 2:] == [0, 2.5]).all()
    before = (
        boiler.outputs(today[None, :2], load)["cost"] + 1.2 * boiler.outputs(today[None, 2:], load)["cost"]
    )
    true = before - boiler.outputs(advice.points[:, :2], load)["cost"]
    assert ((advice.low < true) & (true < advice.high)).all()
    assert advice.total.low < true.sum() < advice.total.high


def test_trials_keep_the_staging_and_the_minimum_load(pair):
    trials = pair.explore({"load": 0.1, "demand": 1}, rows=12, linear_cost={"gas1": 5, "gas2": 5})
    assert (trials[:, 2] == 0).all() and trials[:, 0].min() >= 1.5 and np.ptp(trials[:, 0]) > 0.05
