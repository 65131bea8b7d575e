import numpy as np
import pytest
import torch

import cvxnn
from cvxnn.advice import measure, schedule
from cvxnn.nn import Argmin


def delivered(boiler, points, load):
    return boiler.outputs(boiler.rule(load), load)["cost"] - boiler.outputs(points, load)["cost"]


def test_the_promise_is_kept(boiler, randomised, load):
    advice = boiler.problem(randomised).advise(load, current=boiler.rule(load))
    true = delivered(boiler, advice.points, load)
    assert advice.changed.all() and (true > advice.low).all() and (true < advice.high).all()
    assert advice.total.low < true.sum() < advice.total.high < 1.2 * true.sum()
    assert advice.total.expected == pytest.approx(advice.savings.sum())
    assert "unconfirmed" in advice.notes[-1]


def test_settings_that_are_best_already_are_kept(boiler, randomised, load):
    problem = boiler.problem(randomised, limits=())
    best = np.c_[2 + load, np.ones(len(load))]
    advice = problem.advise(load, current=best)
    np.testing.assert_array_equal(advice.points, best)
    assert advice.total == (0, 0, 0) and "does not show that a change saves" in advice.reasons[0]


def test_settings_that_break_a_limit_are_moved_at_a_cost(boiler, randomised):
    advice = boiler.problem(randomised).advise(0.9, current=[2.9, 1])
    assert advice.savings[0] < 0 and "break" in advice.reasons[0]
    assert boiler.outputs(advice.points, 0.9)["smoke"] <= boiler.cap


@pytest.mark.parametrize(("kind", "reason"), [("rule", "only follow a rule"), ("placebo", "no clear effect")])
def test_a_log_without_evidence_gives_no_advice(boiler, load, kind, reason):
    X, Y, C = boiler.log(kind)
    model = boiler.fit(X, {"cost": Y["cost"]}, C)
    advice = cvxnn.Problem(model, boiler.bounds).advise(load, current=boiler.rule(load))
    assert not advice.changed.any() and not advice.savings.any()
    assert all(reason in text for text in advice.reasons)
    assert "no reason to change" in cvxnn.minimize(model, context=0.5).notes[0]
    assert "'gas', 'air'" in model.report.notes[-1]


def test_a_gain_with_a_price_and_a_useless_input():
    random = np.random.default_rng(0)
    X = random.uniform(0, 4, (300, 2))
    model = cvxnn.fit(
        X, -((X[:, 0] - 3) ** 2) + random.normal(0, 0.1, 300), curvature="concave", hidden=(24,), steps=400
    )
    advice = cvxnn.Problem(model).advise(current=[[0.5, 1.5], [1.0, 2.5]], linear_cost=[2, 0])
    np.testing.assert_allclose(advice.points[:, 0], 2, atol=0.2)
    np.testing.assert_array_equal(advice.points[:, 1], [1.5, 2.5])
    np.testing.assert_allclose(advice.savings, [2.25, 1], atol=0.1)


def test_an_exact_model_has_an_exact_saving(vee):
    advice = cvxnn.Problem(vee, (-5, 5)).advise(current={"b": 0, "a": 0})
    assert advice.total == pytest.approx((5, 5, 5)) and advice.notes == ()


def test_current_settings_are_checked(boiler, randomised, load):
    problem = boiler.problem(randomised)
    with pytest.raises(cvxnn.InputError, match="current has 3 rows"):
        problem.advise(load, current=np.ones((3, 2)))
    with pytest.raises(cvxnn.InputError, match="'air' is -999"):
        problem.advise(load, current=[1, -999])


def test_bounds_do_not_switch_off_the_band_round_the_rule(boiler, operators, load):
    X, _, C = boiler.log("operators")
    assert operators.region.contains(np.c_[X, C]).all()
    assert not operators.region.contains(np.c_[boiler.rule(load) + np.array([0.6, 0]), load]).any()
    inside = boiler.problem(operators).minimize_batch(load)
    assert abs(inside.points - boiler.rule(load)).max() < 0.5 and inside.notes == ()
    assert (delivered(boiler, inside.points, load) > 0).all()
    outside = boiler.problem(operators, within_data=False).minimize_batch(load)
    assert "In 20 of 20 rows: The optimum lies outside" in outside.notes[0]
    assert (
        "bounds of 'gas' lie outside"
        in boiler.problem(operators, bounds={"gas": (8, 9)}).minimize(0.5).message
    )


def test_the_argmin_layer_follows_the_band(operators):
    layer = Argmin(operators, objective="cost")
    context = torch.tensor([[0.31], [0.72]], dtype=torch.float64, requires_grad=True)
    assert operators.region.contains(torch.hstack((layer(context), context)).detach().numpy()).all()
    assert torch.autograd.gradcheck(layer, context, eps=1e-7, atol=1e-4)


def test_trials_are_safe_and_lead_nearer_the_optimum(boiler, operators, load):
    random, problem, (X, Y, C) = np.random.default_rng(1), boiler.problem(operators), boiler.log("operators")
    fresh = random.uniform(0, 1, 100)
    trials = problem.explore(fresh, seed=3)
    np.testing.assert_array_equal(trials, problem.explore(fresh, seed=3))
    assert (trials >= 0).all() and (boiler.outputs(trials, fresh)["smoke"] <= boiler.cap).all()
    measured = {name: np.r_[Y[name], y] for name, y in boiler.measure(trials, fresh, random).items()}
    later = boiler.problem(boiler.fit(np.r_[X, trials], measured, np.r_[C, fresh]))
    before, after = (
        delivered(boiler, own.advise(load, current=boiler.rule(load)).points, load)
        for own in (problem, later)
    )
    assert after.sum() > 1.3 * before.sum()
    assert problem.explore(0.5, rows=7).shape == (7, 2) and np.isnan(problem.explore(9)).all()


def test_a_schedule_is_balanced_and_random():
    arms = schedule(4000, block=4, seed=1).reshape(-1, 2, 4)
    assert (arms == arms[..., :1]).all() and (arms[:, 0] != arms[:, 1]).all()
    assert 0.4 < arms[:, 0].mean() < 0.6 and (schedule(4000, block=4, seed=2) != arms.ravel()).any()


@pytest.mark.parametrize("block", [1, 8])
def test_a_trials_interval_covers_the_truth_nine_times_in_ten(block):
    random, blocks, covered = np.random.default_rng(0), np.arange(240) // block, []
    for seed in range(600):
        context, advised = random.normal(size=240), schedule(240, block=block, seed=seed)
        cost = 5 * context**2 + random.normal(size=240)[blocks] + random.normal(size=240) - 0.7 * advised
        found = measure(cost, advised, context, blocks=blocks)
        covered.append(found.low < 0.7 < found.high)
    assert 0.87 <= np.mean(covered) <= 0.94
    assert found.high - found.low < 2


def test_a_trial_exposes_a_false_promise_and_refuses_bad_logs():
    advised = schedule(200)
    cost = 50 + advised + np.random.default_rng(0).normal(size=200)
    cost[[3, 8]] = np.nan, -9999
    found = measure(cost, advised)
    assert found.advised_rows + found.current_rows == 198 and "-9999" in found.notes[0]
    assert "does harm" in found.verdict(2) and "do not count on it" in found.verdict(2)
    assert measure(cost, advised, maximize=True).verdict() == "The trial confirms a saving."
    for arguments, message in [
        ((cost, np.ones(200)), "Run it until"),
        ((cost, 2 * advised), "holds 2"),
        ((cost, advised[1:]), "each of the 200 rows"),
        ((cost, advised, 3.0 * advised), "advice sets"),
    ]:
        with pytest.raises(cvxnn.InputError, match=message):
            measure(*arguments)
