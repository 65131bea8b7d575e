"""A step's program against the cost of a plain simulation, for random mixes of goals."""

from dataclasses import replace

import numpy as np
import pytest

from cvxnn import Limit, control
from cvxnn.control.mpc.goal import Situation
from cvxnn.program.checker.kernel import FAILED
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.program import Candidate
from tests.reference.control_problems import random_dynamics

STEPS, STATES, INPUTS = 3, 2, 2


def random_band(rng, reach):
    ends = reach * rng.random((2, STEPS, STATES))
    ends[rng.random(ends.shape) < 0.5] = np.inf
    return -ends[0], ends[1]


@pytest.mark.parametrize("seed", range(12))
def test_instances_price_and_limit_a_plan_as_a_simulation_does(seed):
    rng = np.random.default_rng(seed)
    dynamics = random_dynamics(seed, STATES, INPUTS, 2, ((), (3,), (3, 2))[seed % 3])
    dynamics = replace(dynamics, readout=rng.random((STATES, STATES)), baseline=rng.normal(size=STATES))
    goals = {
        "output_cost": rng.normal(size=(STEPS, STATES)),
        "set_points": rng.normal(size=(STEPS, STATES)),
        "output_limits": random_band(rng, 8),
        "soft_limits": random_band(rng, 1),
        "rate_limits": 1.5,
        "rise_limits": rng.uniform(1, 2, (STEPS, INPUTS)),
        "move_weight": rng.random((STEPS, INPUTS)),
        "peak_cost": [0.5, 2],
        "input_limits": Limit(
            {dynamics.input_names[0]: 1, dynamics.input_names[1]: -2}, at_most=2, at_least=[-2, -np.inf, -1.5]
        ),
    }
    chosen = {name: value for name, value in goals.items() if rng.random() < 0.6}
    mpc = control.MPC(dynamics, STEPS, (-1, 1), violation_cost=3, method="mixed_integer", **chosen)
    layout, terms = mpc.new_planner(mpc.terms, mpc._shape).layout, mpc.terms
    for _ in range(4):
        state, drift, shift = rng.normal(size=(3, STATES))
        plan, weather = rng.uniform(-1, 1, (STEPS + 1, INPUTS)), rng.normal(size=(STEPS, 2))
        now, outputs = (
            Situation(state, weather, plan[0], drift, shift, np.array([0.2])),
            np.empty((STEPS, STATES)),
        )
        for t in range(STEPS):
            state = dynamics.advance(state, plan[t + 1], weather[t]) + drift
            outputs[t] = dynamics.readout @ state + dynamics.baseline + shift
        moves = np.diff(plan, axis=0)
        misses = np.where(terms.set_points < np.inf, outputs - terms.set_points, 0)
        outside = abs(outputs - outputs.clip(terms.soft_lower, terms.soft_upper))
        cost = (
            terms.output_cost * outputs + misses**2 + 3 * outside + chosen.get("move_weight", 0) * moves**2
        ).sum()
        cost += max(0.2, (plan[1:] @ [0.5, 2]).max()) if "peak_cost" in chosen else 0
        allowed = outputs == outputs.clip(terms.hard_lower, terms.hard_upper)
        allowed &= (abs(moves) <= chosen.get("rate_limits", 9)) & (moves <= chosen.get("rise_limits", 9))
        joint = plan[1:] @ [1, -2]
        allowed &= ((joint <= 2) & (joint >= [-2, -9, -1.5])).all() or "input_limits" not in chosen
        candidate = Candidate(plan[1:].ravel(), 0 * layout.program.leaks, 0 * layout.program.row_scales)
        for exact in (False, True):
            instance = layout.instance(terms, now, exact=exact)
            verdict = Checker(layout.program, 1e-8).check(instance, candidate, exact)
            assert (verdict.status != FAILED) == allowed.all()
            assert verdict.status == FAILED or verdict.value == pytest.approx(cost, abs=1e-11)
