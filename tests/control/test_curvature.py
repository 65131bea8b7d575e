import itertools

import numpy as np
import pytest

import cvxnn
from cvxnn import control
from tests.reference.control_problems import random_dynamics


def rollouts(dynamics, plans, state):
    states, runs = np.tile(state, (len(plans), 1)), []
    for t in range(plans.shape[1]):
        states = dynamics.advance(
            states, plans[:, t], np.zeros((len(plans), len(dynamics.disturbance_names)))
        )
        runs.append(states @ dynamics.readout.T + dynamics.baseline)
    return np.stack(runs, axis=1)


def assert_midpoints(dynamics, rng, size=2.0):
    a, b = rng.normal(size=(2, 200, 12, dynamics.n_inputs)) * size
    state = rng.normal(size=dynamics.n_states)
    middle, one, two = (rollouts(dynamics, plans, state) for plans in ((a + b) / 2, a, b))
    sag = ((one + two) / 2 - middle) / (1 + abs(one) + abs(two))
    for i, word in enumerate(dynamics.curvature.values()):
        assert word in ("concave", "neither") or sag[..., i].min() > -1e-9
        assert word in ("convex", "neither") or sag[..., i].max() < 1e-9


def test_every_accepted_curvature_passes_midpoint_tests():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(300):
        A = [rng.normal(size=(3, 4)) * (rng.random((3, 4)) < 0.35) * 0.6 for _ in range(2)]
        signs = rng.choice([-1, 1], 3)
        W = signs[:, None] * rng.random((3, 3)) * (rng.random((3, 3)) < 0.25)
        words = ["convex" if sign > 0 else "concave" for sign in signs]
        model = cvxnn.ConvexModel.from_weights(A, [W], rng.normal(size=(2, 3)) * 0.2, curvature=words)
        dynamics = control.Dynamics.from_model(model, 3, 1)
        seen |= set(dynamics.curvature.values())
        assert_midpoints(dynamics, rng)
    assert seen == {"affine", "convex", "concave", "neither"}


def test_fitted_dynamics_keep_their_curvature(heated):
    assert heated[2].curvature == {"room": "concave"}
    assert_midpoints(heated[2], np.random.default_rng(0), 10)


def two_poles():
    """A convex state with a lag whose weight is negative."""
    A = [[[0, 0, 1], [0, 0, -1]], [[1.2, -0.35, -0.4], [1, 0, 0]]]
    return control.Dynamics.from_model(
        cvxnn.ConvexModel.from_weights(A, [[[1, 1], [0, 0]]], [[0, 0], [0, 0]]), 2, 1
    )


def test_traps_are_refused(vee_tank):
    with pytest.raises(cvxnn.NotConvexError, match="non-decreasing"):
        control.MPC(two_poles(), 6, (-1, 1), state_cost=[1, 0])
    assert control.MPC(two_poles(), 2, (-1, 1), state_cost=[1, 0]).is_convex  # the lag has not come round yet
    with pytest.raises(cvxnn.NotConvexError, match="negative cost"):
        control.MPC(vee_tank, 3, (-1, 1), state_cost=-1)
    with pytest.raises(cvxnn.NotConvexError, match="negative cost"):
        control.MPC(vee_tank, 3, (-1, 1), output_cost=1).step([0], output_cost=[1, -1, 1])
    for goal, words in (({"output_limits": (1, None)}, "lower limit"), ({"set_points": 1}, "set point")):
        assert words in control.MPC(vee_tank, 3, (-1, 1), **goal).explain()
        with pytest.raises(cvxnn.NotConvexError, match=words):
            control.MPC(vee_tank, 3, (-1, 1), method="convex", **goal)


GRID = np.array(list(itertools.product(np.linspace(-1, 1, 41), repeat=3)))[..., None]
CASES = {
    "set point": ({"set_points": 0.9}, lambda y: ((y - 0.9) ** 2).sum(axis=1)),
    "band": (
        {"soft_limits": (0.7, 0.8), "violation_cost": 3},
        lambda y: 3 * np.maximum(abs(y - 0.75) - 0.05, 0).sum(axis=1),
    ),
    "floor": ({"output_limits": (0.6, None)}, lambda y: np.where(y.min(axis=1) >= 0.6 - 1e-7, 0, np.inf)),
    "reward": ({"state_cost": -1}, lambda y: -y.sum(axis=1)),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("seed", [None, 4])
def test_short_nonconvex_cases_match_brute_force(vee_tank, case, seed):
    dynamics = vee_tank if seed is None else random_dynamics(seed, 1, 1, 0, (4, 3), leak=0.1)
    (goal, penalty), prices, state = CASES[case], np.array([0.2, -0.1, 0.05]), np.array([1.0])

    def cost(plans):
        return penalty(rollouts(dynamics, plans, state)[..., 0]) + plans[..., 0] @ prices

    best = cost(GRID).min()
    for method in ("convex_concave", "mixed_integer"):
        plan = control.MPC(dynamics, 3, (-1, 1), input_cost=prices, method=method, **goal).step(state)
        if best == np.inf:
            assert plan.point is None
            continue
        assert plan.status in ("optimal", "feasible")
        assert plan.value == pytest.approx(cost(plan.x[None])[0], abs=1e-9)
        assert plan.bound <= best + 1e-9
        assert cvxnn.check(plan, exact=True)
        if method == "mixed_integer" or plan.status == "optimal":
            assert plan.value <= best + 1e-6
        assert method == "convex_concave" or plan.status == "optimal"


def test_dynamics_that_break_the_sign_rules_can_be_searched():
    plan = control.MPC(two_poles(), 3, (-1, 1), state_cost=[1, -1.5], method="mixed_integer").step([0.5, 0])
    best = (rollouts(two_poles(), GRID, np.array([0.5, 0])) @ [1, -1.5]).sum(axis=1).min()
    assert plan.value == pytest.approx(best, abs=1e-7)
    assert plan.status == "optimal"
    assert cvxnn.check(plan, exact=True)
