from dataclasses import replace

import numpy as np
import pytest

import cvxnn
from tests.reference.random_problems import random_problem


@pytest.fixture
def result(plant):
    limit = cvxnn.Limit({"flow": 1, "speed": 1}, at_most=0.1, at_least=0.1)
    return cvxnn.minimize(plant, context=[0.2, 0.25], objective="cost", limits=limit, quadratic_cost=0.01)


@pytest.mark.parametrize("exact", [False, True])
def test_a_saved_result_checks_out(result, plant, tmp_path, exact):
    cvxnn.save_result(result, tmp_path / "r")
    loaded = cvxnn.load_result(tmp_path / "r", plant)
    found = cvxnn.check(loaded, exact=exact)
    assert (found.valid, found.status, loaded.to_dict()) == (True, "optimal", result.to_dict())
    assert found.value == pytest.approx(result.value, abs=1e-14)
    with pytest.raises(cvxnn.InputError, match="model that was not given"):
        cvxnn.load_result(tmp_path / "r", replace(plant, leak=0.1))
    with pytest.raises(cvxnn.InputError, match="holds a cvxnn result, but a cvxnn model is needed"):
        cvxnn.load(tmp_path / "r")


@pytest.mark.parametrize("exact", [False, True])
def test_tampering_is_rejected(result, exact):
    proof, moved = result.certificate, result.x + np.array([0.01, -0.01])
    value = proof.statement.evaluate(1, moved[None], proof.context[None], proof.cost)[0][0]
    for tampered in [
        replace(result, point=moved),
        replace(result, point=moved, value=value),
        replace(result, point=moved, value=value, bound=value),
        replace(result, point=result.x + 1e-5),
        replace(result, point=result.x * np.nan),
        replace(result, point=None, status=cvxnn.Status.INFEASIBLE),
        replace(result, value=result.value - 1e-5),
        replace(result, bound=result.bound + 1e-5),
        replace(result, certificate=proof._replace(node_duals=proof.node_duals * 0.9)),
        replace(result, certificate=proof._replace(node_duals=proof.node_duals[1:])),
        replace(result, certificate=proof._replace(row_duals=proof.row_duals * 0)),
        replace(result, certificate=proof._replace(context=proof.context + 0.01)),
    ]:
        assert not cvxnn.check(tampered, exact=exact)


def test_huge_multipliers_gain_nothing_by_cancelling(vee):
    best = cvxnn.minimize(vee, (-5, 5), equalities=([[1, 1]], [0]))
    proof = best.certificate._replace(row_duals=np.array([0, 1e30, 1e30]), node_duals=np.ones(7))
    found = cvxnn.check(replace(best, point=np.zeros(2), value=8.0, bound=8.0, certificate=proof))
    assert not found
    assert found.bound <= best.value


@pytest.mark.parametrize("seed", range(16))
def test_any_multipliers_give_a_valid_bound(seed):
    model, options, cost, spread = random_problem(seed, most_inputs=6, widest=8)
    best, rng = cvxnn.minimize(model, linear_cost=cost, **options), np.random.default_rng(seed)
    assert cvxnn.check(best, exact=True).status == "optimal"
    # A worse point, so that the bound is not simply cut off at the optimum.
    worse = cvxnn.minimize(model, linear_cost=1e9 * spread * rng.normal(size=len(cost)), **options).x
    for noise in (1e-3, 0.1, 3):
        duals = {name: getattr(best.certificate, name) for name in ("node_duals", "row_duals")}
        changed = {name: values * rng.normal(1, noise, len(values)) for name, values in duals.items()}
        claim = replace(best, point=worse, certificate=best.certificate._replace(**changed))
        floats, fractions = cvxnn.check(claim), cvxnn.check(claim, exact=True)
        assert max(floats.bound, fractions.bound) <= best.value + 1e-9 * spread
        assert floats.bound == pytest.approx(fractions.bound, abs=1e-8 * spread)
