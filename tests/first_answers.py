"""Small one-off jobs, which need no compiled kernel. Run as a script, it prints their answers as JSON."""

import json

import numpy as np

import cvxnn
from cvxnn import control
from tests.reference.control_problems import random_dynamics
from tests.reference.random_problems import random_weights


def answers():
    rng = np.random.default_rng(0)
    narrow, wide = (cvxnn.ConvexModel.from_weights(*random_weights(rng, d, (9, 5), 1)) for d in (3, 30))
    results = {
        "narrow": cvxnn.minimize(narrow, (-1, 1)),
        "wide": cvxnn.minimize(wide, (-1, 1)),
        "integers": cvxnn.minimize(narrow, (-2, 2), integers=["x1", "x2"]),
        "squares": cvxnn.minimize(narrow, (-np.inf, np.inf), quadratic_cost=0.1),
        "infeasible": cvxnn.minimize(narrow, (-1, 1), limits=cvxnn.Limit("y", at_most=-1e3)),
    }
    mpc = control.MPC(random_dynamics(0, hidden=(6,)), 5, (-1, 1), state_cost=1.0)
    results["curved plan"] = mpc.step(np.zeros(4), rng.normal(size=(5, 1)), rng.normal(size=(5, 2)))
    tank = control.Dynamics.from_state_space([[0.9]], [[1]], process_noise=0.1, measurement_noise=0.1)
    for name, goal in (
        ("set point", {"set_points": 2.0}),
        ("prices", {"input_cost": -1, "output_limits": (0, 3)}),
    ):
        mpc = control.MPC(tank, 5, (0, 1), **goal)
        results[name] = [mpc.step(measured=level) for level in (0.0, 0.8, 1.9)][-1]
    assert all(cvxnn.check(result) for result in results.values())
    return {name: [str(result.status), result.value, result.solver] for name, result in results.items()}


if __name__ == "__main__":
    print(json.dumps(answers()))
