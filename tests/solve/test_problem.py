import dataclasses
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn import InputError, Limit, NotConvexError


def negated(model, **names):
    A, W, b = (list(part) for part in (model.input_weights, model.hidden_weights, model.biases))
    A[-1], W[-1], b[-1] = -A[-1], -W[-1], -b[-1]
    return cvxnn.ConvexModel.from_weights(
        A, W, b, curvature="concave", input_names=model.input_names, **names
    )


@pytest.mark.parametrize("solver", ["native", "highs"])
@pytest.mark.parametrize(
    ("options", "x", "value"),
    [
        ({}, [1, -2], 3),
        ({"bounds": {"A": (2, 3), "b": 0}}, [2, 0], 8),
        ({"bounds": (pd.Series({"b": -1, "a": -5}), {"a": 0, "b": 5})}, [0, -1], 6),
        ({"linear_cost": {"a": 2}}, [-5, -2], -1),
        ({"equalities": ([[1, 1]], [1])}, [3, -2], 5),
        ({"inequalities": ([[1, -1]], [1])}, [-1, -2], 5),
        ({"limits": Limit({"a": 1, "b": -1}, at_least=4)}, [2, -2], 4),
        ({"objective": 0, "linear_cost": [0, 1], "limits": [Limit("y", at_most=5)]}, [1, -3], -3),
        ({"objective": 2.5, "quadratic_cost": [5, 0]}, [0.25, -2], 9.6875),
    ],
)
def test_known_optima(vee, solver, options, x, value):
    result = cvxnn.minimize(vee, **({"bounds": (-5, 5)} | options), solver=solver)
    used = "clarabel" if solver == "highs" and "quadratic_cost" in options else solver
    assert (result.status, result.solver.lower()) == ("optimal", used)
    np.testing.assert_allclose([*result.x, result.value, result.bound], [*x, value, value], atol=1e-7)


def test_maximize_takes_the_costs_off(vee):
    result = cvxnn.maximize(negated(vee), (-5, 5), linear_cost=[2, 0])
    assert result.status == "optimal"
    np.testing.assert_allclose([*result.x, result.value], [-5, -2, 1], atol=1e-12)
    assert result.bound >= result.value


def test_an_affine_model_goes_both_ways():
    problem = cvxnn.Problem(cvxnn.ConvexModel.from_weights([[[2, -1]]], [], [[1]]), (0, 1))
    assert (problem.minimize().value, problem.maximize().value) == (0, 3)


def test_another_model_as_a_limit_is_matched_by_name(vee, plant):
    swapped = dataclasses.replace(negated(vee, output_names=["quality"]), input_names=("speed", "flow"))
    limit = Limit(model=swapped, at_least=-6)
    result = cvxnn.minimize(
        plant, (-3, 3), context=[0, 0], objective={"cost": 1, "smoke": 0.5}, limits=limit, within_data=False
    )
    u = cp.Variable(2)
    rules = [cp.abs(u) <= 3, cp.abs(u[1] - 1) + 2 * cp.abs(u[0] + 2) <= 3]
    expected = cp.Problem(cp.Minimize(cvxnn.to_cvxpy(plant, u, [0, 0]) @ [1, 0.5]), rules).solve(
        solver="HIGHS"
    )
    assert (result.status, result.value) == ("optimal", pytest.approx(expected, abs=1e-7))
    assert swapped.predict(result.x[::-1]) == pytest.approx(-6)


def test_a_limits_model_may_bring_its_own_context(vee, plant):
    renamed = dataclasses.replace(vee, input_names=("flow", "speed"))
    cap = plant.predict([0, 0], [0.3, 0.3])[0, 1]
    problem = cvxnn.Problem(renamed, (-3, 3), limits=Limit("smoke", at_most=cap, model=plant))
    assert problem.context_names == ("load", "heat")
    result = problem.minimize({"heat": 0.3, "load": 0.3})
    assert plant.predict(result.x, [0.3, 0.3])[0, 1] == pytest.approx(cap)
    assert cvxnn.check(result, exact=True)


def test_requests_that_are_not_convex_name_their_rule(vee):
    for request, message in [
        (lambda: cvxnn.maximize(vee, (0, 1)), "can only minimise a convex function.*curvature 'concave'"),
        (lambda: cvxnn.minimize(negated(vee), (0, 1)), "can only maximise a concave"),
        (lambda: cvxnn.minimize(vee, (0, 1), objective=-1), "it is convex"),
        (lambda: cvxnn.Problem(vee, (0, 1), limits=Limit("y", at_least=9)), "y >= 9 is not convex"),
        (lambda: cvxnn.Problem(negated(vee), (0, 1), limits=Limit(at_most=9)), "only have a lower limit"),
        (lambda: cvxnn.Problem(vee, (0, 1), quadratic_cost=[[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: cvxnn.Problem(vee, (0, 1), quadratic_cost=[1, -1]), "positive semidefinite"),
    ]:
        with pytest.raises(NotConvexError, match=message):
            request()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": None}, "need bounds"),
        ({"bounds": ([0, 2], [1, 1])}, "bounds of 'b' cross"),
        ({"bounds": (np.inf, np.inf)}, "lower end first"),
        ({"bounds": (np.nan, 1)}, "holds nan"),
        ({"bounds": ([0, 0, 0], 1)}, r"shape \(3,\)"),
        ({"bounds": {"c": (0, 1)}}, "no name for the lower end of bounds 'c'"),
        ({"linear_cost": [1, 2, 3]}, "needs 2 values"),
        ({"linear_cost": np.array([1, np.nan])}, "holds nan"),
        ({"linear_cost": np.ones((3, 2))}, "minimize_batch"),
        ({"context": [1]}, "takes no context"),
        ({"equalities": ([[1, 1]], [1, 2])}, "1 rows"),
        ({"limits": [("y", 1)]}, "list of cvxnn.Limit"),
        ({"limits": Limit("y")}, "at_most, at_least or both"),
        ({"solver": "fastest"}, "solver must be one of 'auto', 'native'"),
        ({"bounds": [(0, 10), (5, 20)]}, "a pair for each input"),
        ({"linear_cost": np.array([1e308, 0])}, "Rescale"),
        ({"tolerance": 1}, "tolerance must be"),
    ],
)
def test_bad_arguments(vee, options, message):
    with pytest.raises(InputError, match=message):
        cvxnn.minimize(vee, **({"bounds": (-5, 5)} | options))


@pytest.mark.parametrize("solver", ["native", "HIGHS"])
def test_a_conflict_names_just_its_limits(vee, solver):
    limits = [Limit("y", at_most=4), Limit({"a": 1, "b": 1}, at_most=40)]
    result = cvxnn.minimize(vee, {"a": (3, 5), "b": (-9, 9)}, limits=limits, solver=solver)
    assert result.status == "infeasible"
    assert result.message == "These cannot all hold: y <= 4; a >= 3. Relax one of them."
    assert cvxnn.check(result, exact=True)
    with pytest.raises(cvxnn.NoSolutionError, match="y <= 4"):
        _ = result.x


def test_the_search_stays_in_the_data_unless_told_not_to(plant):
    context, options = [0.8, 0.8], {"objective": "cost", "linear_cost": [9, 0]}
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 301)] * 2), axis=-1).reshape(-1, 2)
    grid = grid[plant.region.contains(np.hstack((grid, np.tile(context, (len(grid), 1)))))]
    best = (plant.predict(grid, context)[:, 0] + 9 * grid[:, 0]).min()
    inside = cvxnn.minimize(plant, context=context, **options)
    assert (inside.status, inside.notes) == ("optimal", ())
    assert best - 0.1 < inside.value <= best
    assert plant.region.contains(np.r_[inside.x, context])

    for bounds in ((-9, 9), (-np.inf, np.inf)):
        assert cvxnn.minimize(plant, bounds, context=context, **options).value == pytest.approx(inside.value)
    with pytest.raises(cvxnn.InputError, match="'heat' is -999"):
        cvxnn.minimize(plant, context=[0, -999], within_data=False, **options)
    boxed = cvxnn.minimize(plant, (-0.9, 0.9), context=context, within_data=False, **options)
    assert boxed.x[0] == -0.9
    assert "outside the training data" in boxed.notes[0]
    partly = cvxnn.minimize(plant, {"speed": (0, 0.5)}, context=context, **options)
    assert plant.region.contains(np.r_[partly.x, context])
    beyond = cvxnn.minimize(plant, {"speed": (2, 3)}, context=context, within_data=False, **options)
    assert "speed is" in beyond.notes[0]


@pytest.mark.parametrize("solver", ["native", "HIGHS"])
@pytest.mark.parametrize(
    ("context", "why"), [([1.5, 1], "load is 1.5"), ([0.9, -0.9], "nothing like them together")]
)
def test_a_context_outside_the_data_says_so(plant, solver, context, why):
    result = cvxnn.minimize(plant, context=context, objective="cost", solver=solver)
    assert result.status == "infeasible"
    assert why in result.message


def test_a_batch_equals_single_solves_whatever_the_threads(plant, plant_rows):
    problem, contexts = cvxnn.Problem(plant, objective="cost"), np.vstack((plant_rows[:, 2:], [5, 5]))
    one, two = (problem.minimize_batch(contexts, [0.1, 0], threads=threads) for threads in (1, 2))
    assert [result.status for result in one] == ["optimal"] * 400 + ["infeasible"]
    np.testing.assert_array_equal([result.x for result in one[:-1]], [result.x for result in two[:-1]])
    with ThreadPoolExecutor(4) as pool:
        singles = list(pool.map(lambda context: problem.minimize(context, [0.1, 0]), contexts))
    np.testing.assert_allclose([r.value for r in singles], [r.value for r in one], atol=1e-9)
    empty = problem.minimize_batch(np.zeros((0, 2)))
    assert list(empty) == [] and empty.points.shape == (0, 2)


@pytest.mark.parametrize("solver", ["auto", "HIGHS"])
def test_a_batchs_arrays_equal_its_results(plant, plant_rows, solver):
    contexts = np.vstack((plant_rows[:18, 2:], [5, 5]))
    results = cvxnn.Problem(plant, objective={"cost": -1}).maximize_batch(contexts, solver=solver)
    assert results.statuses == [result.status for result in results] == ["optimal"] * 18 + ["infeasible"]
    np.testing.assert_array_equal(results.points, [*(result.x for result in results[:-1]), [np.nan] * 2])
    np.testing.assert_array_equal(results.values, [result.value for result in results])
    np.testing.assert_array_equal(results.bounds, [result.bound for result in results])
    np.testing.assert_allclose(-results.values[:-1], plant.predict(results.points[:-1], contexts[:-1])[:, 0])
    assert cvxnn.check(results[-2]).status == "optimal" and repr(results) == "<Results: 18 of 19 optimal>"
    with pytest.raises(IndexError):
        results[19]


@pytest.mark.parametrize("leak", [0.0, 0.2])
def test_to_cvxpy_is_the_model(plant, vee, leak):
    model, rng = dataclasses.replace(plant, leak=leak), np.random.default_rng(0)
    points, contexts = cp.Variable((4, 2), value=rng.normal(size=(4, 2))), rng.normal(size=(4, 2))
    expression = cvxnn.to_cvxpy(model, points, contexts)
    assert expression.is_convex()
    np.testing.assert_allclose(expression.value, model.predict(points.value, contexts), atol=1e-12)
    u = cp.Variable(2)
    found = cp.Problem(cp.Minimize(cvxnn.to_cvxpy(model, u, contexts[0], "smoke")), [cp.abs(u) <= 1])
    expected = cvxnn.minimize(model, (-1, 1), context=contexts[0], objective="smoke", within_data=False).value
    assert found.solve(solver="HIGHS") == pytest.approx(expected, abs=1e-7)
    assert cvxnn.to_cvxpy(negated(vee), u).is_concave()
    with pytest.raises(NotConvexError, match="affine"):
        cvxnn.to_cvxpy(vee, cp.abs(u))


@pytest.mark.parametrize("reach", [1e3, 1e6, 1e9, 1e20, np.inf])
@pytest.mark.parametrize("solver", ["auto", "HIGHS"])
def test_a_wide_box_does_not_loosen_the_proof(vee, reach, solver):
    for options, expected in [({}, 3), ({"quadratic_cost": 1}, 6.75)]:
        result = cvxnn.minimize(vee, (-reach, reach), solver=solver, **options)
        assert (result.status, result.value) == ("optimal", pytest.approx(expected, abs=1e-7))
    clash = cvxnn.minimize(vee, (-reach, reach), solver=solver, limits=Limit(at_most=2.99))
    assert clash.status == "infeasible"
    best = cvxnn.minimize(vee, (-reach, reach), limits=Limit("a", at_least=2))
    assert not cvxnn.check(dataclasses.replace(best, value=best.value - 0.01), exact=True)
    assert not cvxnn.check(dataclasses.replace(best, point=np.array([1.99, -2]), value=3.99, bound=3.99))


def test_many_inputs_in_a_wide_box_are_not_called_feasible():
    A, b = np.vstack((np.eye(30), -np.eye(30))), np.zeros(60)
    model = cvxnn.ConvexModel.from_weights([A, np.zeros((1, 30))], [np.ones((1, 60))], [b, [0]])
    result = cvxnn.minimize(model, (-1e6, 1e6), inequalities=([[1] * 30, [-1] * 30], [1, -2]))
    assert result.status == "infeasible"


def test_a_labelled_quadratic_cost_is_matched_by_name(vee):
    frame = pd.DataFrame([[1, 0.5], [0.5, 2]], index=["b", "a"], columns=["b", "a"])
    assert cvxnn.Problem(vee, (0, 1), quadratic_cost=frame).statement.quadratic.tolist() == [
        [2, 0.5],
        [0.5, 1],
    ]


def test_fixed_inputs_that_leave_the_data_are_blamed(plant):
    result = cvxnn.minimize(plant, {"flow": plant.region.lower[0]}, context=[0.8, 0.8], objective="cost")
    assert "flow <=" in result.message
    with pytest.raises(InputError, match="Give both"):
        cvxnn.Problem(plant, {"flow": (5, None)}, objective="cost")
