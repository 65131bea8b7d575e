from dataclasses import replace

import highspy
import numpy as np
import pytest
from scipy.stats import norm

import cvxnn


def test_limits_hold_on_the_plant_at_little_cost(boiler, randomised, load):
    results = boiler.problem(randomised).minimize_batch(load)
    assert set(results.statuses) == {"optimal"}
    true = boiler.outputs(results.points, load)
    assert (true["smoke"] <= boiler.cap).all()
    assert (true["cost"] - boiler.least_cost(load)).mean() < 0.03


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.999])
def test_the_margin_is_what_the_posterior_needs(boiler, randomised, load, confidence):
    results = boiler.problem(randomised, confidence).minimize_batch(load)
    mean, variance = randomised.uncertainty.posteriors[1].level(np.c_[results.points, load])
    room = (boiler.cap - mean) / np.sqrt(variance) - norm.ppf((1 + confidence) / 2)
    assert room.min() > -1e-6
    held_back = results.limits.binding[:, 0] & (results.limits.margins[:, 0] > 0)
    assert held_back.any() and room[held_back].max() < 0.35


def test_without_confidence_the_limit_is_on_the_bare_model(boiler, randomised):
    result = boiler.problem(randomised, None).minimize(0.9)
    assert randomised.predict(result.x, 0.9)[0, 1] == pytest.approx(boiler.cap)
    assert result.limits[0][2:5] == (0, None, True)


def test_the_shadow_price_is_the_slope_of_the_trade_off(boiler, randomised):
    problem = boiler.problem(randomised, None)
    curve = problem.trade_off("smoke", 0.9, levels=boiler.cap + np.array([-99, -1e-6, 1e-6]))
    assert np.isnan(curve.values[0])
    assert problem.minimize(0.9).limits[0].price == pytest.approx(
        (curve.values[1] - curve.values[2]) / 2e-6, rel=1e-3
    )
    cautious = boiler.problem(randomised, 0.999).minimize(0.9)
    assert 0 < cautious.value - problem.minimize(0.9).value <= cautious.limits[0].cost_of_caution + 1e-9


def test_single_solves_other_solvers_and_the_exported_file_agree(boiler, operators, load, tmp_path):
    boiler_cap = cvxnn.Limit("smoke", at_most=1.5)
    problem = boiler.problem(operators, limits=boiler_cap)
    results = problem.minimize_batch(load)
    row = int(np.nanargmax(results.limits.prices[:, 0]))
    single = problem.minimize(load[row])
    assert single.value == pytest.approx(results.values[row])
    assert single.limits[0].margin == pytest.approx(results.limits.margins[row, 0])
    assert problem.minimize(load[row], solver="HIGHS").value == pytest.approx(single.value)
    problem.export(tmp_path / "best.lp", load[row])
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "best.lp"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(single.value)


def test_a_saved_result_keeps_its_margins_and_its_band(boiler, operators, tmp_path):
    operators.save(tmp_path / "model")
    cap = boiler.problem(operators).minimize(0.5).limits[0].value - 0.05
    result = boiler.problem(operators, limits=cvxnn.Limit("smoke", at_most=cap)).minimize(0.5)
    cvxnn.save_result(result, tmp_path / "result")
    loaded = cvxnn.load_result(tmp_path / "result", cvxnn.load(tmp_path / "model"))
    assert loaded.limits == result.limits and loaded.limits[0].cost_of_caution > 0
    assert cvxnn.check(loaded, exact=True).status == "optimal"
    assert not cvxnn.check(replace(loaded, certificate=loaded.certificate._replace(margins=None)))


def test_a_limit_that_only_the_bare_model_can_meet_says_so(boiler, randomised):
    least = cvxnn.minimize(randomised, context=0.5, objective="smoke")
    mean, variance = randomised.uncertainty.posteriors[1].level(np.r_[least.x, 0.5][None])
    cap = max(least.value, mean[0]) + 0.1 * variance[0] ** 0.5
    result = boiler.problem(randomised, limits=cvxnn.Limit("smoke", at_most=cap, confidence=0.9999)).minimize(
        0.5
    )
    assert result.status == "infeasible" and cvxnn.check(result)
    assert "with a margin of" in result.message and "lower confidence" in result.message


def test_a_model_without_uncertainty_says_that_it_has_no_margins(boiler, randomised, load):
    problem = boiler.problem(replace(randomised, uncertainty=None))
    assert "carries no margins" in problem.minimize(0.9).notes[0]
    assert problem.minimize_batch(load).notes == problem.minimize(0.9).notes
    assert np.isnan(problem.advise(load, current=boiler.rule(load)).low).all()
    with pytest.raises(cvxnn.InputError, match="Fit it again"):
        problem.explore(load)


@pytest.mark.parametrize("confidence", [95, 1, 0, "high"])
def test_a_confidence_is_a_probability(boiler, randomised, confidence):
    with pytest.raises(cvxnn.InputError, match=r"such as 0\.95"):
        boiler.problem(randomised, confidence)
