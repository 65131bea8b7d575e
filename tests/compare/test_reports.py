import json

import numpy as np
import pytest
import torch

import cvxnn
from cvxnn import compare
from cvxnn.cli import main
from cvxnn.compare.programs import rollout
from cvxnn.control import MPC, Dynamics


def test_the_torch_objective_is_the_models(plant):
    problem = cvxnn.Problem(plant, (-1, 1), objective="cost", quadratic_cost=0.3, within_data=False)
    proof = problem.minimize([0.2, 0.1], [0.1, -0.2]).certificate
    X = np.random.default_rng(0).uniform(-1, 1, (9, 2))
    values = rollout(program := proof.statement.program(1), proof.instance(program), np.zeros(0))(
        torch.tensor(X)
    )
    expected = plant.predict(X, [0.2, 0.1])[:, 0] + X @ [0.1, -0.2] + 0.3 * (X**2).sum(axis=1)
    np.testing.assert_allclose(values, expected, atol=1e-12)


def test_descent_nears_but_never_beats_a_proven_optimum(vee):
    limited = cvxnn.Problem(vee, (-5, 5), limits=cvxnn.Limit("a", at_least=2))
    tank = Dynamics.from_model(cvxnn.ConvexModel.from_weights([[[0.5, 1]]], [], [[0]]), states=1, inputs=1)
    mpc = MPC(tank, horizon=2, input_bounds=(0, 2), set_points=3)
    for report, optimum in [
        (compare.control_input(limited, starts=8), 4),
        (compare.horizon_plan(mpc, state=[0], starts=8), 1),
        (compare.relu_training([0, 1, 2], [-1, 2, 2], starts=16, steps=500), 1.8),
        (compare.clustering([[0.0], [1.0], [9.0], [10.0]], 2, 0.0, starts=4, steps=100), 1),
    ]:
        assert (report.exact.status, report.exact.value) == ("optimal", pytest.approx(optimum, abs=1e-6))
        assert -1e-6 <= report.excess[-1].min() <= 0.02
        assert (np.diff(report.values, axis=0) <= 0).all()


def test_descent_stalls_in_the_shallow_well_of_an_ordinary_network():
    """|x + 1| − |x| + |x − 1| + x / 4 has wells at −1 and 1, of 0.75 and 1.25."""
    A, W, b = [[[1], [1], [1]], [[-0.75]]], [[[2, -2, 2]]], [[1, 0, -1], [0]]
    wells = cvxnn.ConvexModel.from_weights(A, W, b, curvature="free")
    report = compare.control_input(cvxnn.Problem(wells, (-2, 2)), starts=16)
    assert (report.exact.status, report.exact.value) == ("optimal", pytest.approx(0.75))
    assert set(report.excess[-1].round(2)) == {0, 0.5} and 0 < report.success_rate < 1
    with pytest.raises(cvxnn.InputError, match="whole numbers"):
        compare.control_input(cvxnn.Problem(wells, (-2, 2), integers="x1"))


def test_the_command_on_a_users_model(vee, tmp_path, capsys):
    vee.save(tmp_path / "m")
    options = ["--bound", "a=-5:5", "--bound", "b=0:5", "--starts", "4", "--plot", str(tmp_path / "p.png")]
    assert main(["compare", "input", str(tmp_path / "m"), *options, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["status"], report["value"], report["descent"]["starts"]) == (
        "optimal",
        pytest.approx(7),
        4,
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_descent_cannot_win_by_breaking_a_limit_that_is_not_convex():
    """next x = u / 1000 + 10 relu(u − 0.9) must reach 0.0005, so u = 0.5 is the cheapest."""
    model = cvxnn.ConvexModel.from_weights([[[0, 1]], [[0, 0.001]]], [[[10]]], [[-0.9], [0]])
    mpc = MPC(Dynamics.from_model(model, 1, 1), 1, (-1, 1), input_cost=1, output_limits=(0.0005, None))
    report = compare.horizon_plan(mpc, state=[0], starts=4, steps=100)
    assert report.exact.value == pytest.approx(0.5, abs=1e-6)
    assert -1e-6 <= report.excess[-1].min() <= 0.01
