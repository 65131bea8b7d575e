import cvxpy as cp
import highspy
import numpy as np
import pytest
import torch
from scipy import sparse

import cvxnn
from cvxnn.cli import main
from cvxnn.nn import PICNN
from tests.reference.random_problems import random_problem, random_weights


def read(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) != highspy.HighsStatus.kError
    return highs


def by_clarabel(path):
    """The optimum of what HiGHS read. Its own QP method adds 1e-7·x², which matters in large units."""
    model = read(path).getModel()
    lp, size = model.lp_, model.lp_.num_col_
    rows, half = (
        sparse.csc_array((part.value_, part.index_, part.start_), shape=(height, size))
        for part, height in ((lp.a_matrix_, lp.num_row_), (model.hessian_, size))
    )
    ends = np.array([lp.col_lower_, lp.col_upper_])
    units = np.where(np.isfinite(ends).all(axis=0), abs(ends).max(axis=0), 1)
    x, top = cp.multiply(units, cp.Variable(size)), np.isfinite(lp.row_upper_)
    bottom, (low, high) = np.isfinite(lp.row_lower_), np.isfinite(ends)
    rules = [
        rows[top] @ x <= np.array(lp.row_upper_)[top],
        rows[bottom] @ x >= np.array(lp.row_lower_)[bottom],
    ]
    rules += [x[low] / units[low] >= (ends[0] / units)[low], x[high] / units[high] <= (ends[1] / units)[high]]
    hessian = half + sparse.tril(half, -1).T
    objective = np.array(lp.col_cost_) @ x + cp.quad_form(x, cp.psd_wrap(hessian)) / 2
    return cp.Problem(cp.Minimize(objective), rules).solve("CLARABEL")


def by_highs(path):
    highs = read(path)
    highs.run()
    values = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    return highs.modelStatusToString(highs.getModelStatus()), highs.getObjectiveValue(), values


@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize("seed", range(40))
def test_highs_reads_random_problems_to_the_same_optimum(tmp_path, seed, suffix):
    model, options, cost, spread = random_problem(seed, most_inputs=8, widest=12)
    problem = cvxnn.Problem(model, **options)
    problem.export(tmp_path / f"p.{suffix}", linear_cost=cost)
    if problem.statement.quadratic.any():
        value = by_clarabel(tmp_path / f"p.{suffix}")
    else:
        status, value, _ = by_highs(tmp_path / f"p.{suffix}")
        assert status == "Optimal"
    assert value == pytest.approx(problem.minimize(None, cost).value, abs=1e-6 * spread + 1e-7)


@pytest.mark.parametrize("suffix", ["lp", "MPS"])
def test_any_column_names(tmp_path, suffix):
    names = [
        "flow rate",
        "flow_rate",
        "end",
        "e1",
        "1st: a+b <= 3\nEnd",
        "温度",
        "",
        "z1",
        "one",
        "Tür\\*" * 99,
    ]
    weights = random_weights(np.random.default_rng(0), len(names), (20,))
    problem = cvxnn.Problem(cvxnn.ConvexModel.from_weights(*weights, input_names=names), (-1, 2))
    columns = problem.export(tmp_path / f"p.{suffix}")
    _, value, values = by_highs(tmp_path / f"p.{suffix}")
    assert value == pytest.approx(problem.minimize().value)
    np.testing.assert_allclose([values[columns[name]] for name in names], problem.minimize().x, atol=1e-7)


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_the_command_exports_a_maximum_with_a_context_and_costs(tmp_path, suffix, capsys):
    torch.manual_seed(0)
    network = PICNN(2, 1, (6, 6), curvature="concave")
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape)
    model, path = network.freeze(), tmp_path / f"p.{suffix}"
    model.save(tmp_path / "m")
    options = "--maximize --set c1=0.7 --bound x1=-1:2 --bound x2=0:3 --cost x1=0.2 --quadratic-cost x2=0.5"
    assert main(["solve", str(tmp_path / "m"), *options.split(), "--export", str(path)]) == 0
    assert "u1_x1" in capsys.readouterr().err
    best = cvxnn.maximize(
        model, ([-1, 0], [2, 3]), context=0.7, linear_cost=[0.2, 0], quadratic_cost=[0, 0.5]
    )
    assert by_highs(path)[1] == pytest.approx(best.value if suffix == "lp" else -best.value, abs=1e-6)
    assert "OBJSENSE" not in path.read_text()


@pytest.mark.parametrize("bounds", [(0, 4e9), (-np.inf, np.inf)])
def test_a_wide_box_round_an_offset_is_written_well(tmp_path, bounds):
    model = cvxnn.ConvexModel.from_max_affine([1, -1], [-1.7e9 - 1, 1.7e9 + 1])
    cvxnn.Problem(model, bounds, inequalities=([[-1]], [-1.7e9 - 5])).export(tmp_path / "p.mps")
    assert by_highs(tmp_path / "p.mps")[1] == pytest.approx(4, abs=1e-5)


def test_an_infeasible_problem_stays_so_and_other_endings_are_refused(tmp_path):
    problem = cvxnn.Problem(
        cvxnn.ConvexModel.from_max_affine([1, -1], [0, 0]), (1, 2), limits=cvxnn.Limit(at_most=0.5)
    )
    problem.export(tmp_path / "p.lp")
    assert by_highs(tmp_path / "p.lp")[0] == "Infeasible"
    with pytest.raises(cvxnn.InputError, match=r"\.lp or \.mps"):
        problem.export(tmp_path / "p.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["p.lp"]
