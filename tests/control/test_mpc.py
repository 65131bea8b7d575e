import dataclasses
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import cvxnn
from cvxnn import control
from tests.reference.control_problems import HorizonLP, random_dynamics


def least(lp, *step):
    cost, sides = lp.data(*step)
    equal, bounds = lp.equal, np.column_stack((lp.lower, lp.upper))
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return linprog(
        cost, -lp.matrix[~equal], -sides[~equal], lp.matrix[equal], sides[equal], bounds, options=options
    )


GOALS = [
    ({"state_cost": 1}, {"state_cost": 1}),
    ({"output_cost": 0.5, "output_limits": (None, 0.3)}, {"state_cost": 0.5, "ceiling": 0.3}),
    (
        {"soft_limits": (None, 0.1), "violation_cost": 9, "rate_limits": 0.4},
        {"ceiling": 0.1, "soft": 9, "rate": 0.4},
    ),
]


@pytest.mark.parametrize(
    ("seed", "solver"), [*((seed, "native") for seed in range(12)), (1, "HIGHS"), (2, "CLARABEL")]
)
def test_plans_match_an_independent_lp(seed, solver):
    rng, (ours, theirs) = np.random.default_rng(seed), GOALS[seed % 3]
    dynamics, horizon = random_dynamics(seed, 3, hidden=(10, 6)[: 1 + seed % 2]), int(rng.integers(1, 12))
    mpc, lp = (
        control.MPC(dynamics, horizon, (-1, 1), solver=solver, **ours),
        HorizonLP(dynamics, horizon, (-1, 1), **theirs),
    )
    previous = None
    for _ in range(5):
        step = rng.normal(size=3) * 0.4, rng.normal(size=(horizon, 1)) * 0.4, rng.normal(size=(horizon, 2))
        plan, found = mpc.step(*step), least(lp, *step, previous)
        assert plan.status == ("optimal" if found.success else "infeasible")
        assert cvxnn.check(plan)
        if found.success:
            assert plan.value == pytest.approx(found.fun, abs=1e-7)
            run = dynamics.simulate(np.vstack((plan.x, plan.x[:1])), np.vstack((step[1], [0])), state=step[0])
            assert plan.outputs == pytest.approx(run[1:], abs=1e-10)
            previous = plan.x[0]
    assert cvxnn.check(plan, exact=True)


def test_quadratic_and_terminal_costs_match_cvxpy(lag):
    aim = np.linspace(0, 1, 6)
    weights = {
        "tracking_weight": 2,
        "terminal_weight": 5,
        "input_weight": 0.1,
        "move_weight": 0.3,
        "terminal_cost": -1,
    }
    plan = control.MPC(lag, 6, (-1, 1.5), **weights).step([0.4], set_points=aim, previous_input=[-0.5])
    u, x = cp.Variable(6), cp.Variable(7)
    cost = 2 * cp.sum_squares(x[1:] - aim) + 5 * (x[6] - 1) ** 2 + 0.1 * cp.sum_squares(u) - x[6]
    cost += 0.3 * cp.sum_squares(cp.diff(cp.hstack([-0.5, u])))
    problem = cp.Problem(cp.Minimize(cost), [x[0] == 0.4, x[1:] == 0.8 * x[:-1] + 0.2 * u, u >= -1, u <= 1.5])
    assert plan.status == "optimal"
    assert plan.value == pytest.approx(problem.solve(solver="CLARABEL"), abs=1e-6)
    assert cvxnn.check(plan, exact=True)


def test_limits_may_hold_at_some_steps_only(lag):
    for kind in ("output_limits", "soft_limits"):
        mpc = control.MPC(lag, 3, (0, 10), input_cost=1, violation_cost=100)
        plan = mpc.step([0], **{kind: {"level": ([None, 1, -np.inf], None)}})
        assert plan.status == "optimal"
        assert plan.x[:, 0] == pytest.approx([0, 5, 0], abs=1e-6)
        assert cvxnn.check(plan, exact=True)


def test_a_context_is_a_disturbance(plant):
    A = tuple(np.column_stack((abs(a[:, 0]) * 0.1, a[:, 1])) for a in plant.input_weights)
    size = plant.base_tuning.size - 1
    path = plant.context_path
    path = dataclasses.replace(
        path,
        weights=(path.weights[0], path.weights[1][:size]),
        biases=(path.biases[0], path.biases[1][:size]),
    )
    model = dataclasses.replace(
        plant,
        input_weights=(*A[:-1], A[-1][:1]),
        hidden_weights=(plant.hidden_weights[0], plant.hidden_weights[1][:1]),
        biases=(*plant.biases[:-1], plant.biases[-1][:1]),
        curvature=("convex",),
        output_names=("next",),
        context_path=path,
        output_scale=None,
        report=None,
    )
    weather, grid = np.array([[0.3, -0.5], [-0.8, 0.4]]), np.linspace(-1, 1, 201)
    plan = control.MPC(control.Dynamics.from_model(model, 1, 1), 2, (-1, 1), state_cost=1).step(
        [0.2], weather
    )
    first = model.predict(np.column_stack((np.full(201, 0.2), grid)), weather[0]).repeat(201)
    best = (first + model.predict(np.column_stack((first, np.tile(grid, 201))), weather[1])).min()
    assert best - 0.01 < plan.value <= best + 1e-9
    assert cvxnn.check(plan, exact=True).status == "optimal"


def test_infeasibility_is_named_and_leaves_no_plan(lag):
    mpc = control.MPC(lag, 4, (0, 1), output_limits=(0.9, None))
    assert mpc.step([1]).status == "optimal"
    plan = mpc.step([0])
    assert plan.status == "infeasible"
    assert "lower limit of 'level'" in plan.message
    for name in ("x", "outputs"):
        with pytest.raises(cvxnn.NoSolutionError):
            getattr(plan, name)


def test_a_time_limit_gives_a_fresh_plan_and_a_true_bound():
    mpc, step = control.MPC(random_dynamics(0, hidden=(16,)), 30, (-1, 1), state_cost=1), (np.ones(4), 0.3)
    mpc.step(np.zeros(4), 0)
    hurried, full = mpc.step(*step, time_limit=1e-9), mpc.step(*step, time_limit=100)
    assert (hurried.status, full.status) == ("limit", "optimal")
    assert hurried.bound <= full.value <= hurried.value
    assert cvxnn.check(hurried)


def test_the_check_refuses_a_changed_plan(lag):
    plan = control.MPC(lag, 3, (0, 1), set_points=0.3).step([0])
    assert not cvxnn.check(dataclasses.replace(plan, point=plan.x / 2))
    assert not cvxnn.check(dataclasses.replace(plan, value=plan.value - 1))


def test_soft_limits_have_an_answer_from_extreme_states():
    mpc = control.MPC(random_dynamics(3, hidden=(12,)), 8, (-1, 1), solver="native", **GOALS[2][0])
    rng = np.random.default_rng(0)
    for power in (0, 3, 0, 6, 9, -6, 1):
        plan = mpc.step(rng.normal(size=4) * 10.0**power, 0, rng.normal(size=2), previous_input=[7, -7])
        assert plan.status == "optimal"


def test_offset_correction_removes_a_steady_miss(lag):
    def miss(gain):
        level = np.zeros(1)

        def plant(flow):
            level[:] = 0.7 * level + 0.2 * flow - 0.1
            return level

        mpc = control.MPC(lag, 5, (-5, 5), move_weight=0.01, offset_gain=gain)
        return abs(control.run_closed_loop(mpc, plant, 120, level, set_points=1).outputs[-1, 0] - 1)

    assert miss(0.1) < 1e-3 < 0.1 < miss(0)


@pytest.mark.parametrize(
    ("options", "step", "words"),
    [
        ({"input_bounds": None}, {}, "a lower and an upper end"),
        ({"input_bounds": (1, 0)}, {}, "lower end first"),
        ({"soft_limits": (0, 1)}, {}, "violation_cost"),
        ({"move_weight": -1}, {}, "0 or more"),
        ({}, {"input_cost": [1, 2]}, "covers 2 steps"),
        ({}, {"set_points": {"levle": 1}}, "Did you mean 'level'"),
        ({}, {"output_limits": (np.nan, 1)}, "nan"),
        ({}, {"disturbances": [1]}, "take no disturbances"),
        ({}, {"measured": [1]}, "where the plan starts"),
        ({}, {"solver": "nothing"}, "solver must be"),
    ],
)
def test_bad_input_is_named(lag, options, step, words):
    with pytest.raises(cvxnn.InputError, match=words):
        control.MPC(lag, 3, **{"input_bounds": (0, 1)} | options).step([0], **step)


def test_loading_and_stepping_import_no_torch(lag, tmp_path):
    lag.save(tmp_path / "lag")
    code = (
        "import sys; from cvxnn import control; mpc = "
        "control.MPC(control.load_dynamics(sys.argv[1]), 3, (0, 1), "
        "state_cost=1); assert mpc.step([1]).status == 'optimal'; assert not {'torch', 'cvxpy'} "
        "& set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "lag"], check=False).returncode == 0


@pytest.mark.parametrize("excess", [1e-12, 1e-10, 1e-9])
def test_a_rate_limit_may_end_just_short_of_a_bound(lag, excess):
    mpc = control.MPC(lag, 4, (0, 6), input_cost=1, rate_limits=2, solver="native")
    plan = mpc.step([0], previous_input=2 + excess)
    assert plan.status == "optimal"
    assert plan.value == pytest.approx(0, abs=1e-7)


def lag(keep=0.8, gain=0.2, bias=0.0):
    model = cvxnn.ConvexModel.from_weights([[[keep, gain]]], [], [[bias]])
    return control.Dynamics.from_model(model, states=1, inputs=1)


@pytest.mark.parametrize("violation_cost", [1e3, 1e6, 1e9])
def test_a_high_violation_cost_does_not_drown_the_prices(violation_cost):
    plant, prices = lag(bias=58.6), 1 + 0.5 * np.sin(np.arange(24))
    lp = HorizonLP(lag(gain=-0.2, bias=-58.6), 24, (0, 10), ceiling=-294)
    truth = least(lp, np.array([-294.0]), np.zeros((24, 0)), prices[:, None]).fun
    mpc = control.MPC(
        plant, 24, (0, 10), input_cost=prices, soft_limits=(294, None), violation_cost=violation_cost
    )
    assert mpc.step([294]).value == pytest.approx(truth, rel=1e-4)


def test_a_rate_limit_is_never_dropped():
    mpc = control.MPC(lag(), 4, (0, 1), rate_limits=0.1, input_cost=1, output_limits=(0.5, None))
    assert mpc.step([1], past_inputs=[0.2, 1]).x[0] == pytest.approx(0.9)
    assert mpc.step([0]).status == "infeasible"
    with pytest.raises(cvxnn.InputError, match="previous_input"):
        mpc.step([1])
    assert mpc.step([1], previous_input=0.8).x[0] == pytest.approx(0.7)


def test_an_optimum_of_zero_is_proven():
    plan = control.MPC(lag(), 3, (-1, 1), input_weight=1, rate_limits=0.5).step([0], previous_input=0.2)
    assert plan.status == "optimal" and abs(plan.x).max() < 1e-9


def test_a_step_uses_its_own_limits():
    mpc = control.MPC(lag(), 2, (0, 9), input_cost=1, output_limits=(1, None))
    for floor in (None, 0.5, None, 1.5):
        plan = mpc.step([0], output_limits=floor and (floor, None))
        assert plan.x[0] == pytest.approx((floor or 1) / 0.2)
        assert cvxnn.check(plan, exact=True).status == "optimal"


@pytest.mark.parametrize("bounds", [(0, 1), (-100, 70)])
def test_least_effort_is_proven_where_doing_nothing_will_do(bounds):
    dynamics, state = random_dynamics(0, 3, 2, 0, (16,)), np.full(3, 0.1)
    mpc = control.MPC(dynamics, 8, bounds, output_limits=(None, 0.3), input_weight=1, solver="native")
    for _ in range(10):
        plan = mpc.step(state)
        assert plan.status == "optimal" and plan.value < 1e-20
        state = plan.states[0]
    assert cvxnn.check(plan, exact=True)
