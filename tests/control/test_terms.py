"""Joint limits, the demand charge, one-way rates, blocks and schedules, against cvxpy; and saving."""

import json
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import cvxnn
from cvxnn import Limit, control
from cvxnn.cli import main
from cvxnn.tables import write_table

STEPS, SAVED = 9, Path(__file__).with_name("saved")


def two_heaters(keep=0.8):
    model = cvxnn.ConvexModel.from_weights([[[keep, 0.2, 0.3]]], [], [[0]], input_names=["room", "a", "b"])
    return control.Dynamics.from_model(model, 1, 2)


@pytest.mark.parametrize("seed", range(16))
def test_mixed_goals_match_cvxpy(seed):
    rng, keep = np.random.default_rng(seed), 2.0 if seed % 4 == 3 else 0.8
    prices, cap, weights = (
        rng.uniform(0.5, 2, (STEPS, 2)),
        rng.uniform(3, 5, STEPS),
        rng.uniform(0, 2, (STEPS, 1)),
    )
    damping, fines, top = (
        rng.uniform(0, 1, (STEPS, 2)),
        rng.uniform(5, 30, STEPS),
        rng.uniform(2, 4, (STEPS, 2)),
    )
    x, u, previous = cp.Variable(STEPS + 1), cp.Variable((STEPS, 2)), np.array([0.5, -0.5])
    moves = cp.diff(cp.vstack([previous[None], u]))
    options = [
        ({"input_limits": [Limit({"a": 1, "b": 2}, at_most=cap)]}, 0, [u @ [1, 2] <= cap]),
        ({"peak_cost": [3, 2]}, cp.maximum(cp.max(u @ [3, 2]), 4), []),
        ({"rise_limits": {"a": 0.4}, "fall_limits": 1.5}, 0, [moves[:, 0] <= 0.4, moves >= -1.5]),
        ({"move_blocks": [1, 3, 2]}, 0, [moves[[2, 3, 5, 6, 7, 8]] == 0] if keep < 1 else None),
        ({"set_points": 1, "tracking_weight": weights}, weights[:, 0] @ cp.square(x[1:] - 1), []),
        ({"move_weight": damping}, cp.sum(cp.multiply(damping, cp.square(moves))), []),
    ]
    goal, cost = {}, cp.sum(cp.multiply(prices, u)) + fines @ cp.pos(1 - x[1:])
    rules = [x[0] == 0.2, x[1:] == keep * x[:-1] + u @ [0.2, 0.3], u >= -3, u <= top]
    for arguments, term, own in options:
        if own is not None and rng.random() < 0.6:
            goal, cost, rules = goal | arguments, cost + term, rules + own
    mpc = control.MPC(
        two_heaters(keep), STEPS, (-3, top), soft_limits=(1, None), violation_cost=fines, **goal
    )
    plan = mpc.step([0.2], None, prices, previous_input=previous, peak_so_far=4)
    best = cp.Problem(cp.Minimize(cost), rules).solve(solver="CLARABEL", canon_backend="SCIPY")
    assert (plan.status, plan.solver, plan.value) == ("optimal", "native", pytest.approx(best, abs=1e-5))
    assert cvxnn.check(plan, exact=True)


def test_the_peak_is_remembered_and_its_equations_stay_banded():
    from cvxnn.solve.solvers.interior_point.band import new_band

    reaches = []
    for horizon in (12, 120):
        mpc = control.MPC(two_heaters(), horizon, (0, 9), peak_cost=1, output_limits=(1, None), move_blocks=4)
        first = mpc.step([0])
        assert first.value == pytest.approx(1 / 0.3) and mpc.step([1]).value == pytest.approx(1 / 0.3)
        mpc.reset()
        assert mpc.step([1]).value == pytest.approx(0.2 / 0.3)
        reaches.append(new_band(first.certificate.layout.program).reach.max())
    assert reaches[0] == reaches[1]


def test_a_joint_limit_is_named_in_a_conflict():
    goal = {"input_limits": Limit({"a": 1, "b": 1}, at_most=1), "output_limits": (1, None)}
    plan = control.MPC(two_heaters(), 3, (0, 9), **goal).step([0])
    assert plan.status == "infeasible" and "joint limit on 'a', 'b' at step 0" in plan.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"move_blocks": 0}, "move_blocks must be"),
        (
            {"move_blocks": 2, "input_bounds": ([[0, 0], [2, 2], [0, 0]], [[1, 1], [3, 3], [1, 1]])},
            "Shorten the blocks",
        ),
        ({"input_limits": [("a", 1)]}, "input_limits must be"),
        ({"input_limits": Limit({"c": 1}, at_most=1)}, "'c'"),
        ({"rise_limits": -1}, "0 or more"),
    ],
)
def test_bad_terms_are_named(options, words):
    with pytest.raises(cvxnn.InputError, match=words):
        control.MPC(two_heaters(), 3, **{"input_bounds": (0, 1)} | options)


def test_plans_stay_near_the_log_unless_told_otherwise(heated):
    dynamics = heated[2]
    (least,), (most,) = dynamics.input_range
    for within, top in ((True, most + 0.1 * (most - least)), (False, 50)):
        mpc = control.MPC(dynamics, 48, (0, 50), input_cost=-1, within_data=within)
        plan = mpc.step(measured=20, disturbances=[5, 0])
        assert plan.x.max() == pytest.approx(top) and ("within_data=False" in " ".join(plan.notes)) == within
    assert "only guessing" in plan.notes[0] and "'room'" in plan.notes[0]


def test_the_real_time_iteration_follows_the_thorough_one_and_bounds_on_request(vee_tank):
    goal = {"set_points": 0.9, "move_weight": 0.1}
    quick, thorough = (
        control.MPC(vee_tank, 6, (-1, 1), method=way, **goal) for way in ("auto", "convex_concave")
    )
    state, previous = np.array([0.0]), np.array([0.5])
    for _ in range(6):
        plan, other = (mpc.step(state, previous_input=previous) for mpc in (quick, thorough))
        assert (plan.method, plan.status, plan.bound) == ("real_time", "feasible", -np.inf)
        assert plan.value == pytest.approx(other.value, abs=1e-4) and cvxnn.check(plan, exact=True)
        state, previous = plan.states[0], plan.x[0]
    assert "is locally optimal" in plan.message
    bounded = quick.step(state, global_bound=True)
    assert -np.inf < bounded.bound <= bounded.value and cvxnn.check(bounded)


def test_a_saved_controller_goes_on_as_if_it_had_never_stopped(heated, tmp_path):
    goal = {
        "soft_limits": (20, None),
        "violation_cost": 2,
        "rate_limits": 1,
        "peak_cost": 0.3,
        "input_cost": 0.1,
    }
    kept = control.MPC(heated[2], 12, (0, 6), **goal)
    kept.save(tmp_path / "mpc")
    for room in (19.5, 19.7, 19.6, 19.9):
        resumed = cvxnn.load(tmp_path / "mpc")
        ours, theirs = (mpc.step(measured=room, disturbances=[5, 0]) for mpc in (resumed, kept))
        assert ours.value == pytest.approx(theirs.value, abs=1e-5) and ours.x[0] == pytest.approx(
            theirs.x[0], abs=1e-4
        )
        resumed.save(tmp_path / "mpc")


@pytest.mark.parametrize(
    ("keep", "goal"),
    [
        (0.8, {"move_blocks": 2}),
        (2.0, {}),
        (0.8, {"output_limits": (5, None)}),
        (None, {"method": "convex_concave"}),
    ],
)
def test_a_saved_plan_checks_out(keep, goal, vee_tank, tmp_path, capsys):
    dynamics = vee_tank if keep is None else two_heaters(keep)
    plan = control.MPC(dynamics, 12, (-2, 2), set_points=0.9, move_weight=0.1, **goal).step([0.1])
    cvxnn.save_result(plan, tmp_path / "plan")
    dynamics.save(tmp_path / "dynamics")
    loaded = cvxnn.load_result(tmp_path / "plan", dynamics)
    assert json.dumps(loaded.to_dict()) == json.dumps(plan.to_dict())
    assert main(["check", str(tmp_path / "plan"), str(tmp_path / "dynamics"), "--exact"]) == 0
    assert f"Valid: {plan.status}" in capsys.readouterr().out
    assert plan.point is None or not cvxnn.check(replace(loaded, point=0.9 * loaded.x))
    with pytest.raises(cvxnn.InputError, match="other dynamics"):
        cvxnn.load_result(tmp_path / "plan", two_heaters(0.7))


def test_files_of_each_version_open():
    mpc = cvxnn.load(SAVED / "controller-1.cvxnn")
    plan = cvxnn.load_result(SAVED / "plan-1.cvxnn", mpc.dynamics)
    assert cvxnn.check(plan, exact=True).status == "optimal"
    assert mpc.step(measured=0.5).value == pytest.approx(plan.value, abs=1e-6)


def test_the_new_terms_have_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    two_heaters().save("m")
    write_table("log.csv", {"a": [1.0, np.nan], "b": [1.0, np.nan], "room": [0.0, 0.5]})
    flags = "--horizon 6 --bound a=0:inf b=0:3 --set-point room=2 "
    flags += "--rise a=0.5 --fall b=0.2 --peak-cost a=0.1 b=0.1"
    more = [
        "--input-limit",
        "a + b <= 2.2",
        "--move-blocks",
        "2",
        "--json",
        "--save",
        "plan",
        "--plot",
        "plan.png",
    ]
    assert main(["plan", "m", "--history", "log.csv", *flags.split(), *more]) == 0
    goal = {
        "rise_limits": {"a": 0.5},
        "fall_limits": {"b": 0.2},
        "input_limits": Limit({"a": 1, "b": 1}, at_most=2.2),
    }
    mpc = control.MPC(two_heaters(), 6, (0, [np.inf, 3]), set_points=2, peak_cost=0.1, move_blocks=2, **goal)
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(
        mpc.step([0.5], previous_input=[1, 1]).value
    )
    assert main(["check", "plan", "m"]) == 0


@pytest.mark.parametrize("stride", [1, 3])
def test_a_resumed_command_needs_only_the_latest_rows(heated, stride, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    _, log, dynamics = heated
    dynamics.save("m")
    write_table("next.csv", {"outside": [3, 3, 3], "sun": [0, 0, 0]})

    def plan(rows, *flags):
        write_table("log.csv", {name: column[rows] for name, column in log.items()})
        goal = ["--soft-limit", "room=30:", "--violation-cost", "1", "--price", "power=0.01", "--json"]
        assert main(["plan", "m", "--history", "log.csv", "--forecast", "next.csv", *goal, *flags]) == 0
        return json.loads(capsys.readouterr().out)["outputs"]["room"]

    plan(slice(100), "--resume", "state")
    for end in range(100, 107, stride):
        resumed = plan(slice(end - 5, end), "--resume", "state")
    assert resumed == pytest.approx(plan(slice(end)), abs=1e-6)
    assert resumed != pytest.approx(plan(slice(end - 5, end)), abs=1e-4)
