import numpy as np
import pytest

import cvxnn
from cvxnn import control


def tank(keeps=0.8, loses=0.0):
    level = np.zeros(1)

    def plant(flow):
        level[:] = keeps * level + 0.2 * flow - loses
        return level.copy()

    return plant


@pytest.mark.parametrize("fitted", [False, True])
def test_a_history_with_no_present_measurement_leaves_no_steady_miss(lag, fitted):
    if fitted:
        rng, true = np.random.default_rng(0), tank()
        flows = rng.uniform(-5, 5, 200)
        levels = np.r_[0, [true(flow)[0] for flow in flows[:-1]]] + rng.normal(0, 0.02, 200)
        lag = control.fit_dynamics(flows, levels, curvature="affine", order=1)
    mpc, plant = control.MPC(lag, 5, (-5, 5), set_points=1, offset_gain=0.2), tank(0.7, 0.1)
    flows, levels = [0.0], [0.0, *plant(0.0)]
    for _ in range(160):
        flows.append(mpc.step(past_inputs=flows, past_outputs=levels[:-1]).x[0, 0])
        levels += [*plant(flows[-1])]
    assert levels[-1] == pytest.approx(1, abs=1e-3)


def test_missing_measurements_keep_the_offset_and_the_cost(lag):
    true, count = tank(0.7, 0.1), iter(range(1000))

    def plant(flow):
        return np.where(100 <= next(count) < 105, np.nan, true(flow))

    loop = control.run_closed_loop(control.MPC(lag, 5, (-5, 5), input_cost=1e-6), plant, 106, 0, set_points=1)
    assert loop.outputs[-1, 0] == pytest.approx(1, abs=1e-3)
    assert loop.cost == pytest.approx(1e-6 * loop.inputs.sum())


def test_plans_look_past_the_end_of_the_run_in_any_container(lag):
    floor = np.r_[np.zeros(10), np.full(30, 0.8)]
    mpc = control.MPC(lag, 8, (0, 1.2), input_cost=1, violation_cost=100)
    for band in ((floor, None), [floor, None], {"level": [list(floor), None]}, (tuple(floor), None)):
        last = control.run_closed_loop(mpc, tank(), 10, 0, soft_limits=band).outputs[-1, 0]
        assert last == pytest.approx((0.8 - 0.2 * 1.2) / 0.8, abs=1e-6)


def test_a_schedule_built_into_the_controller_is_not_silently_frozen(lag):
    aim = np.r_[np.zeros(3), np.ones(7)]
    mpc = control.MPC(lag, 6, (0, 9), set_points=aim)
    with pytest.raises(cvxnn.InputError, match="Give set_points to run_closed_loop"):
        control.run_closed_loop(mpc, tank(), 10, 0)
    assert control.run_closed_loop(mpc, tank(), 10, 0, set_points=aim).outputs[:, 0] == pytest.approx(
        aim, abs=1e-3
    )
    terminal = control.MPC(lag, 4, (0, 9), input_cost=1, output_limits=([None, 0, 0, 1], None))
    assert set(control.run_closed_loop(terminal, tank(), 3, 0).statuses) == {"optimal"}


def test_with_no_plan_the_historys_last_input_is_held(lag):
    mpc = control.MPC(lag, 3, (0, 1), output_limits=(5, None))
    loop = control.run_closed_loop(mpc, tank(), 2, 0, past_inputs=[0.7], past_outputs=[0])
    assert (loop.statuses, loop.inputs.tolist()) == (("infeasible",) * 2, [[0.7]] * 2)
