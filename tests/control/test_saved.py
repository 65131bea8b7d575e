"""Every version of the dynamics' file opens and plans as it did when it was written."""

import json
from pathlib import Path

import pytest

from cvxnn import control
from cvxnn.control.dynamics import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_saved_dynamics_open_and_plan(version):
    dynamics = control.load_dynamics(SAVED / f"dynamics-{version}.cvxnn")
    expected = json.loads((SAVED / f"dynamics-{version}.json").read_text())
    log = control.Building(seed=2).log(days=10)
    past = {name: column[-48:] for name, column in log.items()}
    assert dynamics.report.chosen == expected["chosen"] and dynamics.linear.curvature == {"room": "affine"}
    assert dynamics.estimate_state(past, past, past) == pytest.approx(expected["state"], abs=1e-6)
    assert dynamics.response().gains[0, 0] == pytest.approx(expected["gain"])
    mpc = control.MPC(dynamics, 6, (0, 6), input_cost=0.1, soft_limits=(21, None), violation_cost=2)
    plan = mpc.step(expected["state"], {"outside": 2, "sun": 0})
    assert plan.status == "optimal" and plan.value == pytest.approx(expected["value"], rel=1e-5)
    assert (
        "not believable"
        in mpc.step(
            past_inputs=past, past_outputs=past, past_disturbances=past, measured=0, disturbances=past
        ).message
    )
