from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch import nn

import cvxnn
from cvxnn import compare, control
from cvxnn.model.curves import ELU, SOFTPLUS, SQUARE, curve_bend, curve_slope, curve_value
from cvxnn.nn import Argmin
from cvxnn.program.builder import blank_instance
from cvxnn.program.checker.tree import TreeChecker
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.curves import conjugate
from cvxnn.program.program import Candidate
from tests.reference.public_icnns import CLASSES, VARIANTS


def imported(name, inputs=2, seed=0):
    torch.manual_seed(seed)
    module = CLASSES[name](inputs, 8)
    return module, cvxnn.from_torch(module, inputs)


@pytest.mark.parametrize("curve", [SQUARE, SOFTPLUS, ELU])
def test_the_formulas_agree_with_differences_and_a_search(curve):
    p, h = np.array([-3.0, -0.4, 0.3, 2.0]), 1e-6
    value, slope = (
        (formula(curve, p + h) - formula(curve, p - h)) / (2 * h) for formula in (curve_value, curve_slope)
    )
    np.testing.assert_allclose(curve_slope(curve, p), value, atol=1e-8)
    np.testing.assert_allclose(curve_bend(curve, p) * curve_slope(curve, p), slope, atol=1e-8)
    for s in (0.0, 0.01, 0.6, 1.0):
        found = minimize_scalar(lambda p, s=s: curve_value(curve, p) - s * p, bounds=(-40, 40))
        assert conjugate(curve, s) == pytest.approx(-found.fun, abs=1e-8)


@pytest.mark.parametrize(("inputs", "reach"), [(2, np.inf), (16, 4.0)])
@pytest.mark.parametrize("name", CLASSES)
def test_public_classes_reach_a_planted_optimum(name, inputs, reach):
    """A price that cancels the module's own gradient at a point makes that point optimal."""
    module, model = imported(name, inputs)
    point = torch.randn(1, inputs, requires_grad=True)
    value = module.eval()(point).sum()
    price = -torch.autograd.grad(value, point)[0][0].numpy()
    result = cvxnn.minimize(model, (-reach, reach) if model.curves else (-4, 4), linear_cost=price)
    assert result.status == "optimal" and cvxnn.check(result)
    assert result.value == pytest.approx(value.item() + price @ point[0].detach().numpy(), abs=1e-5)


@pytest.mark.parametrize("name", VARIANTS)
def test_other_public_classes_are_refused_with_the_reason(name):
    make, words = VARIANTS[name]
    for read in (cvxnn.from_torch, cvxnn.import_network):
        with pytest.raises(cvxnn.NotConvexError, match=words):
            read(make(2, 8), n_inputs=2)


@pytest.mark.parametrize(("inputs", "solver"), [(3, "auto"), (14, "native"), (3, "cvxpy")])
@pytest.mark.parametrize("name", ["CP-Flow", "CellOT", "NN-EUCLID"])
def test_limits_agree_with_cones_and_can_be_refuted(name, inputs, solver):
    _, model = imported(name, inputs, seed=1)
    least, price = cvxnn.minimize(model, (-2, 2)).value, np.linspace(-1, 2, inputs)
    u = cp.Variable(inputs, bounds=[-2, 2])
    cones = cp.Problem(cp.Minimize(price @ u), [cvxnn.to_cvxpy(model, u) <= least + 0.1])
    for room, status in ((-1e-4, "infeasible"), (0.1, "optimal")):
        limit = cvxnn.Limit("y", at_most=least + room)
        result = cvxnn.minimize(model, (-2, 2), objective=[0], linear_cost=price, limits=limit, solver=solver)
        assert result.status == status and cvxnn.check(result)
    assert result.value == pytest.approx(cones.solve(solver="CLARABEL"), abs=1e-5)


@pytest.mark.parametrize("name", ["OT-ICNN", "DenseICNN", "CP-Flow"])
def test_no_multipliers_bound_above_the_least_value_on_a_grid(name):
    _, model = imported(name)
    axis, rng = np.linspace(-2, 2, 101), np.random.default_rng(0)
    least = model.predict(np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)).min()
    result = cvxnn.minimize(model, (-2, 2))
    program, duals = result.certificate.statement.program(1), result.certificate.node_duals
    checker, worst = Checker(program, 1e-8), result.point + np.where(result.point > 0, -1, 1)
    for spread in np.logspace(-6, 2, 100):
        noisy = duals + spread * rng.normal(size=len(duals)) * (rng.random(len(duals)) < 0.3)
        verdict = checker.quick(blank_instance(program), Candidate(worst, noisy, np.zeros(1)))
        assert -np.inf < verdict.bound <= least < verdict.value


def test_squares_are_checked_in_fractions_and_softplus_says_why_not(tmp_path):
    _, model = imported("OT-ICNN")
    model.save(tmp_path / "model")
    cvxnn.save_result(cvxnn.minimize(model, (-2, 2)), tmp_path / "result")
    result = cvxnn.load_result(tmp_path / "result", cvxnn.load(tmp_path / "model"))
    assert result.status == "optimal" and cvxnn.check(result, exact=True)
    assert not cvxnn.check(replace(result, point=result.point / 2), exact=True)
    assert replace(model, curves=()).fingerprint != model.fingerprint
    with pytest.raises(cvxnn.InputError, match="Fractions cannot hold"):
        cvxnn.check(cvxnn.minimize(imported("TorchCFM")[1], (-2, 2)), exact=True)


def test_a_concave_model_is_maximised_and_descent_follows_the_same_function():
    module = nn.Sequential(nn.Linear(1, 2), nn.Softplus(), nn.Linear(2, 1, bias=False))
    module.load_state_dict(
        {
            "0.weight": torch.tensor([[1.0], [-1]]),
            "0.bias": torch.tensor([-1.0, 1]),
            "2.weight": -torch.ones(1, 2),
        }
    )
    report = compare.control_input(
        cvxnn.Problem(cvxnn.import_network(module), (-3, 3)), maximize=True, starts=2
    )
    assert report.exact.value == pytest.approx(-2 * np.log(2), abs=1e-9)
    np.testing.assert_allclose(report.values[-1], -2 * np.log(2), atol=1e-4)


def test_a_falling_softplus_is_never_called_optimal():
    module = nn.Sequential(nn.Linear(1, 1), nn.Softplus())
    module[0].weight.data.fill_(1)
    assert cvxnn.minimize(cvxnn.from_torch(module), (-np.inf, np.inf), linear_cost=[-2]).status == "feasible"


def test_what_needs_relus_refuses_smooth_units(tmp_path):
    _, model = imported("CellOT")
    for use in (
        lambda: cvxnn.Problem(model, (-1, 1)).export(tmp_path / "problem.lp"),
        lambda: TreeChecker(cvxnn.Problem(model, (-1, 1)).statement.program(1)),
        lambda: Argmin(model, (-1, 1)),
        lambda: control.Dynamics.from_model(model, states=1, inputs=1),
    ):
        with pytest.raises(cvxnn.InputError, match="needs a piecewise linear network"):
            use()
    with pytest.raises(cvxnn.InputError, match="no ELU"):
        cvxnn.to_cvxpy(imported("DenseICNN")[1], cp.Variable(2))
    for change in (
        {"curvature": ("free",)},
        {"curves": model.curves[:1]},
        {"curves": [c + 9 for c in model.curves]},
    ):
        with pytest.raises(cvxnn.InputError, match=r"Smooth units|curves"):
            replace(model, **change)
