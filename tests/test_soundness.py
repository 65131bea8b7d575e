"""What must not matter does not: units, offsets, the width of the box, penalties, unused inputs,
instability."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import cvxnn
from cvxnn import ConvexModel, control
from cvxnn.program.centring import centre
from cvxnn.program.fractions import as_fractions
from cvxnn.program.matrices import Matrices
from tests.reference.disguises import plan_trial, static_trial
from tests.reference.random_problems import random_weights

WIDTHS = [1e3, 1e9, 1e15, 1e20, 1e100, np.inf]
DISTANCE = ConvexModel.from_weights([[[1], [-1]], [[0]]], [[[1, 1]]], [[-1, 1], [0]])  # |x − 1|


def linear(A, offset=0.0):
    A = np.array(A, float)
    model = ConvexModel.from_weights([A], [], [np.full(len(A), offset)])
    return control.Dynamics.from_model(model, len(A), A.shape[1] - len(A))


def proven(result, status="optimal"):
    return result.status == status and all(
        cvxnn.check(result, exact=way).status == status for way in (False, True)
    )


@pytest.mark.parametrize(("trial", "count"), [(static_trial, 200), (plan_trial, 80)])
def test_disguised_problems_have_the_plain_answer(trial, count):
    trials = [trial(seed) for seed in range(5000, 5000 + count)]
    assert [one for one in trials if one.fault] == []
    assert sum(one.result.status in ("optimal", "infeasible", "unbounded") for one in trials) >= count - 1


@pytest.mark.parametrize("solver", ["HIGHS", "CLARABEL"])
def test_general_solvers_are_rescaled_too(solver):
    trials = [static_trial(seed, solver) for seed in range(6000, 6020)]
    assert [one for one in trials if one.fault] == []
    assert sum(one.result.status in ("optimal", "infeasible", "unbounded") for one in trials) >= 19


@pytest.mark.parametrize("width", WIDTHS)
def test_a_wide_box_hides_no_limit(width):
    result = cvxnn.minimize(DISTANCE, (0, width), inequalities=([[-1]], [-5]))
    assert proven(result) and (*result.x, result.value) == pytest.approx((5, 4), abs=1e-9)
    assert cvxnn.check(result).allowed_gap < 1e-7
    for x in (0.0, 4.99999, 5.00001):
        claim = replace(result, point=np.array([x]), value=abs(x - 1), bound=abs(x - 1))
        assert not cvxnn.check(claim) and not cvxnn.check(claim, exact=True)
    clash = cvxnn.minimize(DISTANCE, (-width, width), inequalities=([[1], [-1]], [2, -5]))
    assert proven(clash, "infeasible") and "x1 <= 2; x1 >= 5." in clash.message
    mpc = control.MPC(
        linear([[0.9, 1]]), 12, (0, width), input_cost=1, output_limits=(20, None), rate_limits=1
    )
    plan = mpc.step([20], previous_input=[2])
    assert proven(plan) and (plan.x[0, 0], plan.value) == pytest.approx((2, 24), abs=1e-6)


def test_a_slope_of_one_rounding_error_counts_over_a_wide_box():
    ramp = ConvexModel.from_weights([[[1]], [[0]]], [[[1]]], [[0], [0]])
    flat, tilted = (cvxnn.minimize(ramp, (0, 1e20), linear_cost=-1 - tilt) for tilt in (0, 2.0**-52))
    assert proven(flat) and flat.value == 0
    assert tilted.bound <= -1e20 * 2.0**-52 and cvxnn.check(tilted, exact=True)


def test_an_unbounded_problem_is_shown_by_a_ray(vee, tmp_path):
    result = cvxnn.minimize(vee, (-np.inf, np.inf), linear_cost=[0, 2.5])
    assert proven(result, "unbounded") and result.bound == -np.inf and "b falls" in result.message
    cvxnn.save_result(result, tmp_path / "r")
    assert cvxnn.check(cvxnn.load_result(tmp_path / "r", vee))
    assert not cvxnn.check(replace(result, certificate=result.certificate._replace(cost=np.array([0, 1.9]))))
    with pytest.raises(cvxnn.NoSolutionError, match="without end"):
        _ = result.x
    batch = cvxnn.Problem(vee, (-np.inf, np.inf)).minimize_batch(linear_cost=[[0, 1.9], [0, 2.5]])
    assert batch.statuses == ["optimal", "unbounded"] and np.isnan(batch.points[1]).all()
    assert proven(control.MPC(linear([[0.9, 1]]), 5, (-np.inf, 1), input_cost=1).step([0]), "unbounded")


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9, 2.0**40])
def test_a_set_point_far_from_zero_is_planned_as_at_zero(offset):
    near, far = (
        control.MPC(
            linear([[0.875, 1]], shift), 12, (-1, 1), set_points=8 * shift + 2, input_weight=0.1
        ).step([8 * shift])
        for shift in (0, offset)
    )
    assert proven(far) and far.value == pytest.approx(near.value, abs=1e-7)
    assert far.x == pytest.approx(near.x, abs=1e-3)


@pytest.mark.parametrize(
    ("A", "horizon"),
    [
        ([[1.5, 1]], 96),
        ([[1.2, 1]], 48),
        ([[1.1, 0.3, 0], [0.2, 0.9, 1]], 150),
        ([[0.99, 0.1, 0], [0, 0.98, 0.1]], 600),
    ],
)
def test_long_plans_match_the_riccati_equation(A, horizon):
    F, B = np.hsplit(np.array(A), [len(A)])
    P, state = solve_discrete_are(F, B, np.eye(len(A)), 0.1), np.full(len(A), 0.5)
    plan = control.MPC(linear(A), horizon, (-5, 5), set_points=0, input_weight=0.1).step(state)
    assert (plan.status, plan.solver) == ("optimal", "native") and cvxnn.check(plan, exact=horizon < 100)
    assert plan.value == pytest.approx(state @ P @ state - state @ state, rel=1e-7)
    assert plan.x[0] == pytest.approx(-np.linalg.solve(0.1 + B.T @ P @ B, B.T @ P @ F @ state), abs=1e-4)
    assert not cvxnn.check(replace(plan, point=1.01 * plan.x))


def test_a_plant_that_cannot_be_held_is_planned_on_its_bounds():
    plan = control.MPC(linear([[1.5, 1]]), 40, (-1, 1), set_points=0, input_weight=0.1).step([3])
    assert proven(plan) and plan.x[:15, 0] == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize("far", [1.7e15, -3e9])
def test_an_unused_input_does_not_leak_into_a_quadratic_cost(far):
    Q = np.array([[35, 3, -19, -8], [3, 16, -10, 4], [-19, -10, 18, 4], [-8, 4, 4, 5]], float)
    cost = np.array([1.0, -1, -2, 1])
    plain = cvxnn.minimize(
        ConvexModel.from_weights([cost[None]], [], [[0]]), (-1, 1), quadratic_cost=Q, solver="CLARABEL"
    )
    model = ConvexModel.from_weights([np.insert(cost, 1, 0)[None]], [], [[0]])
    bounds = [-1, far, -1, -1, -1], [1, far + 3600, 1, 1, 1]
    result = cvxnn.minimize(model, bounds, quadratic_cost=np.insert(np.insert(Q, 1, 0, 0), 1, 0, 1))
    assert proven(result) and result.value == pytest.approx(plain.value, abs=1e-8)


def test_the_exact_check_reads_the_users_own_matrix():
    """It is convex only up to rounding, and falls to −222 at the box's corners."""
    Q, nothing = np.array([[1, -1], [-1, 1 - 2.0**-52]]), ConvexModel.from_weights([[[0, 0]]], [], [[0]])
    result = cvxnn.minimize(nothing, (-1e9, 1e9), quadratic_cost=Q)
    assert max(result.bound, cvxnn.check(result, exact=True).bound) <= -1e18 * 2.0**-52


@pytest.mark.parametrize("violation_cost", [1e6, 1e12, 1e15])
def test_a_huge_penalty_gives_the_plan_of_a_hard_limit(violation_cost):
    plant, prices = linear([[0.8, 0.2]], 58.6), 1 + 0.5 * np.sin(np.arange(24))
    hard = control.MPC(plant, 24, (0, 10), input_cost=prices, output_limits=(294, None)).step([294])
    mpc = control.MPC(
        plant, 24, (0, 10), input_cost=prices, soft_limits=(294, None), violation_cost=violation_cost
    )
    for _ in range(3):
        plan = mpc.step([294])
        assert plan.status == "optimal" and plan.value == pytest.approx(hard.value, rel=1e-7)
    assert proven(plan)


@pytest.mark.parametrize("T", [1e7, 1e9, 1e12])
def test_an_offset_hides_no_limit(T):
    distance = replace(DISTANCE, input_center=np.array([T]))
    assert proven(
        cvxnn.minimize(distance, (0, 100 * T), inequalities=([[1], [-1]], [T + 2, -T - 5])), "infeasible"
    )
    result = cvxnn.minimize(distance, (0, 2 * T), inequalities=([[-1]], [-T - 5]))
    assert proven(result) and result.value == pytest.approx(4, abs=4e-15 * T)
    for rise, status in ((0.5, "optimal"), (1.01, "infeasible")):
        plan = control.MPC(
            linear([[0.5, 1]], T / 2), 12, (0, 1), input_cost=1, output_limits=(T + rise, None)
        ).step([T])
        assert proven(plan, status) and (plan.point is None or plan.value == pytest.approx(3.25, abs=1e-3))


def test_a_margin_is_not_spent_twice():
    """|x − 1| + 1.004 x falls for ever, though a slope of one half at its kink leaves room to move."""
    result = cvxnn.minimize(DISTANCE, (-1e12, 1e12), linear_cost=1.004)
    proof = result.certificate._replace(node_duals=np.array([0, 0.5, 0.5, 0]))
    assert not cvxnn.check(replace(result, point=np.ones(1), value=1.004, bound=1.004, certificate=proof))
    assert cvxnn.minimize(DISTANCE, (-np.inf, np.inf), linear_cost=1 + 1e-10).bound == -np.inf
    assert proven(cvxnn.minimize(DISTANCE, (-np.inf, np.inf), linear_cost=-1))


def test_what_nearly_falls_for_ever_is_not_unbounded():
    nothing, Q = (
        ConvexModel.from_weights([[[0, 0]]], [], [[0]]),
        1e13 * np.array([[1, -1], [-1, 1]]) + np.eye(2),
    )
    stiff = cvxnn.minimize(nothing, (-np.inf, np.inf), linear_cost=-2, quadratic_cost=Q)
    assert stiff.value >= -2.001 and stiff.bound <= -2 + 1e-6
    wedge = cvxnn.minimize(
        nothing, (0, np.inf), linear_cost=[-1, 0], inequalities=([[1, -1], [2.0**-37 - 1, 1]], [0, 1])
    )
    assert wedge.status in ("optimal", "feasible") and wedge.bound <= -(2.0**37) * (1 - 1e-4)


@pytest.mark.parametrize("violation_cost", [1e9, 1e15])
def test_a_penalty_that_must_be_paid_drowns_no_other_cost(violation_cost):
    rooms = linear([[0.9, 0, 1, 0], [0, 0.9, 0, 1]])
    mpc = control.MPC(rooms, 12, (0, 3), input_cost=1, soft_limits=(20, None), violation_cost=violation_cost)
    plan = mpc.step([10, 20])
    assert proven(plan) and plan.x[:, 1] == pytest.approx(2, abs=1e-6)


def test_unstable_plants_are_proven_with_blocks_and_refuted_with_limits():
    short, long = (
        control.MPC(linear([[1.5, 1]]), steps, (-5, 5), set_points=0, input_weight=0.1, move_blocks=2).step(
            [1]
        )
        for steps in (12, 96)
    )
    assert long.status == "optimal" and long.value == pytest.approx(short.value, abs=1e-7)
    assert (long.x[::2] == long.x[1::2]).all()
    assert proven(
        control.MPC(linear([[1.5, 1]]), 24, (-1, 1), output_limits=(-10, 10)).step([3]), "infeasible"
    )


def test_the_real_time_iteration_holds_an_unstable_curved_plant():
    model = ConvexModel.from_weights([[[1, 0]], [[1.3, 1]]], [[[0.05]]], [[0], [0]])
    dynamics = control.Dynamics.from_model(model, 1, 1)
    short, long = (
        control.MPC(dynamics, steps, (-5, 5), set_points=0, input_weight=0.1) for steps in (12, 150)
    )
    for state in (1, 0.2):
        plan = long.step([state])
        assert plan.value == pytest.approx(short.step([state]).value, rel=1e-3) and cvxnn.check(plan)


def test_a_huge_input_does_not_excuse_a_change_in_another():
    plan = control.MPC(
        linear([[1.5, 1, 0]]), 24, ([-5, 1e9], [5, 1e9]), set_points=0, input_weight=[0.1, 0]
    ).step([1])
    assert cvxnn.check(plan) and not cvxnn.check(replace(plan, point=plan.x + np.array([0.1, 0])))


def test_centring_loses_nothing_to_an_offset():
    rng = np.random.default_rng(0)
    A, W, b = random_weights(rng, 3, (5,))
    x = 1e12 * rng.normal(size=3)
    model = ConvexModel.from_weights(A, W, [bias - a @ x for a, bias in zip(A, b, strict=True)])
    proof = cvxnn.minimize(model, (x - 1, x + 1)).certificate
    program = proof.statement.program(1)
    tuning = centre(Matrices(program), proof.instance(program), x).instance.tuning
    sums = as_fractions(A[0]).dot(as_fractions(x)) + as_fractions(model.biases[0])
    assert max(abs(Fraction(ours) - exact) for ours, exact in zip(tuning[3:8], sums, strict=True)) < 1e-15


@pytest.mark.parametrize("inputs", [4, 40])
def test_a_solve_that_runs_out_of_time_says_so_and_keeps_a_true_bound(inputs):
    model = ConvexModel.from_weights(*random_weights(np.random.default_rng(0), inputs, (40, 40)))
    hurried, full = (cvxnn.minimize(model, (-1, 1), time_limit=limit) for limit in (0, None))
    assert (hurried.status, full.status) == ("limit", "optimal") and "time limit" in hurried.message
    assert hurried.bound <= full.value <= hurried.value and cvxnn.check(hurried)
