"""On/off and staged inputs, against enumeration of every schedule."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

import cvxnn
from cvxnn import control
from cvxnn._core.marks import Ranges
from cvxnn.cli import main
from cvxnn.model.kinds import Kinds
from cvxnn.tables import write_table
from tests.reference.control_problems import random_dynamics


def linear(A, B, names):
    A, B = np.atleast_2d(A), np.atleast_2d(B)
    states = [f"x{i}" for i in range(len(A))]
    model = cvxnn.ConvexModel.from_weights(
        [np.hstack((A, B))], [], [np.zeros(len(A))], input_names=states + names
    )
    return control.Dynamics.from_model(model, len(A), len(names))


ROOM = linear(0.8, 1.0, ["heater"])


def rollouts(dynamics, plans, state):
    states = [np.tile(state, (len(plans), 1))]
    for inputs in plans.swapaxes(0, 1):
        states.append(dynamics.advance(states[-1], inputs, inputs[:, :0]))
    return np.stack(states[1:], axis=1)


def keeps_times(on, min_run, min_rest):
    """Whether all runs and rests but the first and the last are long enough."""
    runs = [(state, len(list(run))) for state, run in itertools.groupby(on)]
    return all(length >= (min_run if state else min_rest) for state, length in runs[1:-1])


def random_case(seed):
    """A controller with two discrete inputs, a step's arguments, and the cost of any plans by simulation."""
    rng, steps = np.random.default_rng(seed), 4
    dynamics = random_dynamics(seed, 2, 2, 0, (3,) if seed % 3 == 0 else ())
    a, b = dynamics.input_names
    values, goal = [
        (([0, 1], [0, 1, 2]), {"input_bounds": (0, [1, 2.5]), "integers": [a, b]}),
        (([0, 0.3, 0.7], [-1, 0, 0.4]), {"levels": {a: [0.7, 0, 0.3], b: [-1, 0, 0.4]}}),
        (([0, 1.5], [0, 2, 3]), {"input_bounds": ([1.5, 2], [1.5, 3]), "switchable": [a, b], "integers": b}),
        (([-0.5, 0], [0, 0.1, 0.2]), {"levels": {a: [-0.5, 0], b: [0, 0.1, 0.2]}, "exclusive": [(a, b)]}),
    ][seed % 4]
    prices, start_cost = rng.normal(0, 0.5, (steps, 2)), rng.random(2) * rng.integers(2)
    (min_run, min_rest), block = rng.integers(1, 4, (2, 2)), rng.choice([1, 1, 2])
    cap, aim, moves = rng.uniform(0, 3), rng.normal(size=2), rng.random() * rng.integers(2)
    goal |= {"input_cost": prices, "start_cost": start_cost, "min_run": min_run, "min_rest": min_rest}
    goal |= {"move_blocks": int(block), "move_weight": moves, "peak_cost": [0.2, 0.1]}
    tracked, hard = rng.random(2) < 0.5
    goal |= {"set_points": aim} if tracked else {"state_cost": 0.3}
    goal |= {"output_limits": (None, cap)} if hard else {"soft_limits": (None, cap), "violation_cost": 2}
    state, past = rng.normal(size=2), np.column_stack([rng.choice(own, 4) for own in values])
    if "exclusive" in goal:
        past[:, seed // 4 % 2] = 0

    def cost(plans):
        y, whole = rollouts(dynamics, plans, state), np.hstack((past[None].repeat(len(plans), 0), plans))
        on = whole != 0
        total = (plans * prices + (on[:, 4:] & ~on[:, 3:-1]) * start_cost).sum(axis=(1, 2))
        total += moves * (np.diff(whole[:, 3:], axis=1) ** 2).sum(axis=(1, 2))
        total += np.maximum((plans @ [0.2, 0.1]).max(axis=1), max(0, past[-1] @ [0.2, 0.1]))
        total += ((y - aim) ** 2 if tracked else 0.3 * y).sum(axis=(1, 2))
        excess = np.maximum(y - cap, 0).sum(axis=(1, 2))
        total += np.where(excess > 1e-9, np.inf, 0) if hard else 2 * excess
        for i in range(2):  # what the history did before its last switch is not the plan's fault
            first = max([0, *np.flatnonzero(np.diff(past[:, i] != 0))])
            total[[not keeps_times(own, min_run[i], min_rest[i]) for own in on[:, first:, i].tolist()]] = (
                np.inf
            )
        return np.where("exclusive" in goal and on[:, 4:].all(axis=2).any(axis=1), np.inf, total)

    plans = np.array(list(itertools.product(itertools.product(*values), repeat=steps // block)), float)
    return dynamics, steps, goal, {"state": state, "past_inputs": past}, cost, plans.repeat(block, axis=1)


@pytest.mark.parametrize("seed", range(24))
def test_plans_match_enumeration(seed, tmp_path):
    dynamics, steps, goal, start, cost, plans = random_case(seed)
    best, curved = cost(plans).min(), "set_points" in goal and dynamics.model.hidden
    for method in ("auto", "global") if curved else ("auto",):
        plan = control.MPC(dynamics, steps, method=method, **goal).step(**start)
        if best == np.inf:
            assert plan.status == "infeasible"
        else:
            assert (plan.x == plans).all(axis=(1, 2)).any()
            assert plan.value == pytest.approx(cost(plan.x[None])[0], abs=1e-9)
            assert plan.bound <= best + 1e-9
            if curved and plan.method != "global":
                assert plan.status == "optimal" or "linearised" in plan.message
            else:
                assert plan.status == "optimal"
            assert plan.status != "optimal" or plan.value == pytest.approx(best, rel=1e-4, abs=1e-4)
        cvxnn.save_result(plan, tmp_path / "plan")
        assert cvxnn.check(cvxnn.load_result(tmp_path / "plan", dynamics), exact=seed % 5 == 0)


@pytest.mark.parametrize("seed", range(4))
def test_a_switchable_range_matches_a_linear_program_for_each_schedule(seed):
    rng, steps = np.random.default_rng(seed), 6
    prices, floor, rate = rng.uniform(0.5, 2, steps), rng.uniform(0.5, 3), (np.inf, 0.4)[seed % 2]
    effects = np.tril(0.8 ** np.subtract.outer(np.arange(steps), np.arange(steps)))
    changes, best = np.eye(steps) - np.eye(steps, k=-1), np.inf
    for on in map(np.array, itertools.product((0, 1), repeat=steps)):
        if keeps_times([0, *on], 2, 2):
            rates = np.where(
                changes @ on, max(min(rate, 9), 1), min(rate, 9)
            )  # a start may reach the least load
            found = linprog(
                np.r_[prices, np.full(steps, 5)],
                np.block([[-effects, -np.eye(steps)], [changes, 0 * changes], [-changes, 0 * changes]]),
                np.r_[np.full(steps, -floor), rates, rates],
                bounds=[*zip(on, 3 * on, strict=True), *[(0, None)] * steps],
            )
            best = min(best, found.fun + 0.1 * (changes @ on > 0).sum())
    goal = {"input_cost": prices, "soft_limits": (floor, None), "violation_cost": 5, "rate_limits": rate}
    mpc = control.MPC(ROOM, steps, (1, 3), switchable="heater", min_run=2, min_rest=2, start_cost=0.1, **goal)
    plan = mpc.step([0], previous_input=[0])
    assert plan.status == "optimal"
    assert plan.value == pytest.approx(best, rel=1e-5)
    assert ((plan.x == 0) | ((plan.x >= 1) & (plan.x <= 3))).all()
    assert cvxnn.check(plan, exact=True)


def test_a_battery_never_charges_and_discharges_at_once():
    battery = linear(1.0, [0.9, -1 / 0.9], ["charge", "discharge"])
    tariff = np.array([-1.0, -1, 2, -1, 3])  # being paid to take power makes burning it worth while
    goal = {"input_cost": np.outer(tariff, [1, -1]), "output_limits": (0, 1)}
    assert control.MPC(battery, 5, (0, 2), **goal).step([0.5]).x.min(axis=1).max() > 0.1
    plan, sums = control.MPC(battery, 5, (0, 2), exclusive=[("charge", "discharge")], **goal).step([0.5]), []
    effects = np.kron(np.tri(5), [0.9, -1 / 0.9])
    for way in itertools.product(([2, 0], [0, 2]), repeat=5):
        bounds = [(0, most) for most in np.ravel(way)]
        sums.append(
            linprog(goal["input_cost"].ravel(), np.vstack((effects, -effects)), [0.5] * 10, bounds=bounds).fun
        )
    assert (plan.status, plan.x.min(axis=1).max()) == ("optimal", 0)
    assert plan.value == pytest.approx(min(sums), rel=1e-5)


def test_the_kinds_in_the_log_are_respected_unless_told_otherwise():
    on_off = replace(ROOM, kinds=Kinds(("heater",), {"heater": (1, 1)}))
    ranged = replace(ROOM, kinds=Kinds((), {"heater": (0.6, 1)}))

    def first(dynamics, **options):
        return control.MPC(dynamics, 1, (0, 1), set_points=0.38, **options).step([0]).x.item()

    assert (first(on_off), first(ranged)) == (0, pytest.approx(0.6))
    assert first(ranged, switchable={"heater": 0.5}) == pytest.approx(0.5)
    assert first(on_off, levels=[0, 0.5, 1]) == 0.5
    assert first(on_off, continuous="heater") == first(ranged, continuous=True) == pytest.approx(0.38)


def test_listed_levels_stay_near_the_log_but_may_always_be_off():
    logged = replace(ROOM, logged=Ranges(np.array([1.0, 0]), np.array([2.0, 9])))
    mpc = control.MPC(logged, 2, levels=[0, 2, 5], input_cost=[1, -1])
    assert mpc.step([0]).x[:, 0].tolist() == [0, 2]


def test_minimum_times_carry_across_steps_and_files(tmp_path):
    """Tracking alone would switch at almost every step."""
    goal = {"levels": [0, 1], "set_points": 2.5, "min_run": 4, "min_rest": 3, "start_cost": 0.01}
    kept, state, applied = control.MPC(ROOM, 3, **goal), np.zeros(1), []
    kept.save(tmp_path / "mpc")
    for _ in range(14):
        loaded = cvxnn.load(tmp_path / "mpc")
        move = kept.step(measured=state).x[0]
        assert loaded.step(measured=state).x[0] == move
        loaded.save(tmp_path / "mpc")
        applied.append(move.item())
        assert control.MPC(ROOM, 3, **goal).step(state, past_inputs=[0, 0, 0, *applied[:-1]]).x[0] == move
        state = 0.8 * state + move
    assert keeps_times([0, *applied], 4, 3)
    assert np.count_nonzero(np.diff(applied)) >= 3

    level = [0.0]
    run = control.run_closed_loop(kept, lambda u: level.append(0.8 * level[-1] + u[0]) or level[-1], 14, [0])
    starts = (np.diff([0, *applied]) > 0).sum()
    assert run.inputs[:, 0].tolist() == applied
    assert (run.summary()["starts"], run.cost) == ({"heater": starts}, pytest.approx(0.01 * starts))


@pytest.mark.parametrize("hidden", [(), (3,)])
def test_later_steps_are_as_good_as_fresh_ones(hidden):
    dynamics, rng = random_dynamics(3, 2, 1, 0, hidden), np.random.default_rng(0)
    goal = {"levels": [-1, 0, 1], "min_run": 2, "method": "global"}
    kept, state, past = control.MPC(dynamics, 5, **goal), np.zeros(2), [0.0, 0.0]
    for _ in range(5):
        aims = {"set_points": rng.normal(size=2), "input_cost": rng.normal(size=5)}
        warm, cold = (
            kept.step(state, **aims),
            control.MPC(dynamics, 5, **goal).step(state, past_inputs=past, **aims),
        )
        assert (warm.status, warm.value) == ("optimal", pytest.approx(cold.value, rel=1e-4))
        assert cvxnn.check(warm)
        state, past = dynamics.advance(state, warm.x[0], np.zeros(0)), [*past, warm.x[0, 0]]


def test_what_is_owed_is_read_from_a_noisy_history_and_yields_to_a_lock_out():
    def plan(past, upper=2):
        mpc = control.MPC(ROOM, 4, (0, upper), switchable={"heater": 1}, min_run=4, input_cost=1)
        return mpc.step(past_inputs=past, past_outputs=np.zeros(len(past) + 1))

    assert plan([0.02, 0.01, 0.9, 1.3]).x[:, 0].tolist() == pytest.approx([1, 1, 0, 0])
    assert plan([0.02, 1.1, np.nan, 1.3]).x[:, 0].tolist() == pytest.approx([1, 0, 0, 0])
    assert plan([0, 0, 0, 1.3], [2, 0, 2, 2]).x[:, 0].tolist() == pytest.approx([1, 0, 0, 0])
    assert not plan([1, 1]).x.any()
    assert "does not show when 'heater' last switched" in plan([1, 1]).notes[0]


def test_a_long_horizon_has_a_good_plan_with_no_search_and_with_no_time():
    goal = {"levels": [0, 1], "set_points": 2 + np.sin(np.arange(60) / 5), "min_run": 3}
    plan = control.MPC(ROOM, 60, node_limit=0, **goal).step([2])
    paths = {(0, 3): [(0.0, 2.0)]}  # the 50 best for each age: an independent beam search
    for aim in goal["set_points"]:
        later = {}
        for (on, age), own in paths.items():
            for u in (1,) if on and age < 3 else (0, 1):
                moved = [(cost + (0.8 * x + u - aim) ** 2, 0.8 * x + u) for cost, x in own]
                later.setdefault((u, min(age + 1, 3) if u == on else 1), []).extend(moved)
        paths = {key: sorted(own)[:50] for key, own in later.items()}
    best = min(own[0][0] for own in paths.values())
    assert plan.status == "feasible"
    assert plan.bound <= best <= plan.value * (1 + 1e-9) <= 1.02 * best
    hurried = control.MPC(ROOM, 60, time_limit=1e-6, **goal).step([2])
    assert hurried.status == "limit"
    assert keeps_times([0, *hurried.x[:, 0]], 3, 1)
    assert cvxnn.check(plan)
    assert cvxnn.check(hurried)


def test_check_rejects_a_plan_that_breaks_a_rule_or_lacks_a_branch():
    plan = control.MPC(ROOM, 6, levels=[0, 1], set_points=2.2, min_run=2).step([2])
    assert plan.status == "optimal"
    for wrong in ([0, 1, 0, 0, 1, 1], plan.x[:, 0] + 1e-9 * (plan.x[:, 0] == 0)):
        assert cvxnn.check(replace(plan, point=np.c_[wrong] * 1.0)).status == "failed"
    assert not cvxnn.check(replace(plan, certificate=plan.certificate._replace(tree=None)))


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        ({"input_bounds": (0, 1), "min_run": 3}, "could stay on at 0"),
        ({"input_bounds": (0, 1), "switchable": "heater", "start_cost": 1}, "could stay on at 0"),
        ({"levels": [0, 1], "min_run": 1.5}, "number of steps"),
        ({"levels": [1]}, "2 to 64 different numbers"),
        ({"levels": {"heatr": [0, 1]}}, "Did you mean 'heater'"),
        ({"levels": [0, 1], "input_bounds": (0.2, 0.8)}, "no value within its bounds"),
        ({"levels": [0, 1], "input_bounds": (0, 0.8)}, "could never run"),
        ({"integers": "heater", "input_bounds": (0.2, 0.8)}, "no value within its bounds"),
        ({"switchable": "heater", "input_bounds": (1, np.inf)}, "finite input_bounds"),
        ({"levels": [0, 1], "exclusive": ["heater"]}, "two or more"),
        ({"levels": [0, 1], "continuous": "heater"}, "Choose one"),
        ({"input_bounds": (0, 1), "integers": [0]}, "must name inputs"),
    ],
)
def test_bad_choices_are_refused(goal, words):
    with pytest.raises(cvxnn.InputError, match=words):
        control.MPC(ROOM, 4, **goal)


def test_the_command_has_the_flags_and_a_resumed_job_remembers_its_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dynamics = replace(linear(0.8, [1.0, 0.5, -0.3], ["a", "b", "c"]), step_seconds=60.0)
    dynamics.save("m")
    applied = [[0, 0, 0]] * 3 + [[0.5, 0, 0]] * 5

    def plan(rows, flags):
        table = np.array(applied, float)[rows]
        write_table(
            "log.csv",
            {"time": 60 * np.arange(8)[rows], "x0": 0 * table[:, 0]} | dict(zip("abc", table.T, strict=True)),
        )
        problem = "plan m --history log.csv --horizon 4 --json --levels a=0,0.5,1 --bound b=0:3 c=0:2"
        assert main(f"{problem} {flags}".split()) == 0
        return json.loads(capsys.readouterr().out)

    flags = (
        "--set-point x0=2.6 --integers b --switchable c=0.5 --exclusive a b --min-rest b=2 --start-cost b=0.1"
    )
    goal = {"levels": {"a": [0, 0.5, 1]}, "integers": "b", "switchable": {"c": 0.5}, "exclusive": ["a", "b"]}
    mpc = control.MPC(
        dynamics, 4, (0, [1, 3, 2]), set_points=2.6, min_rest={"b": 2}, start_cost={"b": 0.1}, **goal
    )
    expected = mpc.step(past_inputs=applied[:2], past_outputs=[0, 0])
    assert plan(slice(2), f"{flags} --save plan")["value"] == pytest.approx(expected.value)
    assert main(["check", "plan", "m"]) == 0
    capsys.readouterr()
    for end in range(4, 9):  # two rows of history do not show when the run began
        owed = plan(slice(end - 2, end), "--price a=1 --min-run a=5 --resume state")["x"]["a"]
        assert owed == [0.5] * (8 - end) + [0] * (end - 4)


def steps_of(*values):
    return np.array(values, float)[:, None]


QUARTERS, LATER = [0, 0.25, 0.5, 1], (0, steps_of(0, 1))
RAMPED = {"rate_limits": 0.1, "input_cost": 1}


@pytest.mark.parametrize(
    ("goal", "previous", "expected"),
    [
        ({"input_bounds": (0.5, 1), "switchable": "u", "levels": QUARTERS, "set_points": 0.26}, 0, [0.5]),
        (
            {"input_bounds": (0, 1), "switchable": {"u": 0.5}, "levels": QUARTERS, "set_points": 0.26},
            0,
            [0.5],
        ),
        ({"switchable": "u", "levels": [1, 2], "input_cost": 1}, 0, [0]),
        ({"input_bounds": LATER, "switchable": {"u": 0.5}} | RAMPED, 1, [0, 0]),
        ({"input_bounds": (0.5, 1), "levels": [0, 0.5, 1]} | RAMPED, 0, [0.5]),
        ({"input_bounds": (0.3, 1), "levels": [0, 0.5, 1], "rate_limits": 0.1, "input_cost": -1}, 0, [0.5]),
        (
            {
                "input_bounds": LATER,
                "switchable": {"u": 0.5},
                "rate_limits": steps_of(0.1, 0.5),
                "input_cost": -1,
            },
            0,
            [0, 0.5],
        ),
        (
            {"input_bounds": LATER, "switchable": {"u": [0.3, 0.6]}, "rate_limits": 0.1, "input_cost": -1},
            0,
            [0, 0.6],
        ),
        ({"levels": [-1, 0, 1], "rate_limits": 0.5, "input_cost": -1}, -1, [0, 1]),
        ({"input_bounds": (-2, 2), "integers": "u", "rate_limits": 0.5, "input_cost": 1}, 1, [0, -1, -1]),
    ],
)
def test_least_values_levels_and_rates_together(goal, previous, expected):
    plan = control.MPC(linear(0.0, 1.0, ["u"]), len(expected), **goal).step([0], previous_input=[previous])
    assert plan.status == cvxnn.check(plan, exact=True).status == "optimal"
    assert plan.x[:, 0] == pytest.approx(expected)


def test_a_least_value_needs_one_side_of_zero():
    with pytest.raises(cvxnn.InputError, match="both sides"):
        control.MPC(ROOM, 2, (-1, 1), switchable={"heater": 0.3})
