"""Each method against brute force, an independently written LP, and the other methods."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import cvxnn
from cvxnn.program.builder import ProgramBuilder, blank_instance
from cvxnn.program.checker.kernel import FEASIBLE, OPTIMAL
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.program import Candidate
from cvxnn.solve.solvers.dispatch import CUTS, INTERIOR, Dispatcher
from cvxnn.solve.solvers.interface import Deadline
from cvxnn.solve.solvers.interior_point.solver import InteriorPoint
from tests.reference.lp_peers import DirectLP, Highs
from tests.reference.random_problems import random_problem, random_weights


def solve_by(method, problem, **instance):
    if method in (CUTS, INTERIOR):
        problem._idle[1][0].plans["native"], method = ((method,), ()), "native"
    return problem.minimize(solver=method, **instance)


@pytest.mark.parametrize("method", [CUTS, INTERIOR, "HIGHS", "CLARABEL"])
def test_tiny_networks_equal_brute_force(method):
    """With one hidden layer the least value is where two of the kinks and edges cross."""
    for seed in range(12):
        A, W, b = random_weights(np.random.default_rng(seed), 2, (6,))
        model = cvxnn.ConvexModel.from_weights(A, W, b)
        normals, sides = np.vstack((A[0], np.eye(2), np.eye(2))), np.r_[-b[0], -1, -1, 1, 1]
        pairs = [list(pair) for pair in itertools.combinations(range(10), 2)]
        points = np.array([np.linalg.lstsq(normals[pair], sides[pair])[0] for pair in pairs]).clip(-1, 1)
        result = solve_by(method, cvxnn.Problem(model, (-1, 1)))
        assert result.status == "optimal"
        assert result.value == pytest.approx(model.predict(points).min(), abs=1e-9)
        assert result.value == pytest.approx(model.predict(result.x)[0], abs=1e-14)


@pytest.mark.parametrize("seed", range(64))
def test_random_problems_agree_with_cvxpy(seed):
    model, options, cost, spread = random_problem(seed, most_inputs=40, widest=24)
    problem = cvxnn.Problem(model, **options)
    fast = problem.minimize(linear_cost=cost)
    general = problem.minimize(
        linear_cost=cost, solver="CLARABEL" if "quadratic_cost" in options else "HIGHS"
    )
    assert (fast.status, fast.solver) == ("optimal", "native")
    assert abs(fast.value - general.value) <= 1e-7 * spread
    for method in (CUTS, INTERIOR):
        alone = solve_by(method, cvxnn.Problem(model, **options), linear_cost=cost)
        assert alone.bound <= general.value + 1e-8 * spread
        assert alone.status == "optimal" and abs(alone.value - general.value) <= 1e-7 * spread


@pytest.mark.parametrize("method", [CUTS, INTERIOR, "HIGHS"])
def test_warm_solves_equal_an_lp_written_apart(plant, method):
    rng = np.random.default_rng(0)
    lp = DirectLP(plant, -np.ones(2), np.ones(2))
    problem, peer = cvxnn.Problem(plant, (-1, 1), objective="cost", within_data=False), Highs(lp)
    for context in rng.normal(size=(10, 2)).repeat(3, axis=0):
        cost = rng.normal(size=2) * 0.2
        result = solve_by(method, problem, context=context, linear_cost=cost)
        assert result.status == "optimal"
        assert result.value == pytest.approx(peer.solve(lp.data(context, cost), True), abs=1e-7)


@pytest.mark.parametrize("method", [CUTS, INTERIOR, "HIGHS", "CLARABEL"])
def test_quadratic_costs_give_the_known_point(vee, method):
    # For a < 1 and b > −2 the gradient is (−1, 2) + 2 Q x.
    Q = np.array([[2.0, 0.5], [0.5, 1.0]])
    result = solve_by(method, cvxnn.Problem(vee, (-5, 5), quadratic_cost=Q))
    assert result.status == "optimal"
    np.testing.assert_allclose(result.x, np.linalg.solve(2 * Q, [1, -2]), atol=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_infeasible_problems_are_proven_so(seed):
    model, options, _, _ = random_problem(seed * 8, most_inputs=30, widest=16)
    least = cvxnn.minimize(model, options["bounds"], objective="y2")
    scale = (
        np.ptp(
            model.predict(np.random.default_rng(0).uniform(*options["bounds"], (99, model.n_inputs)))[:, 1]
        )
        or 1
    )
    for change, status in ((-1e-4, "infeasible"), (1e-4, "optimal")):
        limit = cvxnn.Limit("y2", at_most=least.value + change * scale)
        problem = cvxnn.Problem(model, options["bounds"], objective="y1", limits=limit)
        for solver in ("native", "HIGHS"):
            assert problem.minimize(solver=solver).status == status


def test_many_inputs_go_to_highs_only_with_many_sparse_limits():
    model = cvxnn.ConvexModel.from_weights(*random_weights(np.random.default_rng(0), 256, (8,)))
    ordered = np.diff(np.eye(256), axis=0), np.zeros(255)
    results = cvxnn.minimize(model, (-1, 1)), cvxnn.minimize(model, (-1, 1), inequalities=ordered)
    assert [(one.status, one.solver) for one in results] == [("optimal", "native"), ("optimal", "HIGHS")]


def test_more_inputs_than_units_agree_with_a_general_solver():
    """Newton's equations are then solved in the units' space."""
    wide = 0
    for seed in range(120):
        model, options, cost, spread = random_problem(seed, most_inputs=150, widest=10)
        if model.n_inputs > 3 * sum(model.hidden):
            ours, theirs = (
                solve_by(method, cvxnn.Problem(model, **options), linear_cost=cost)
                for method in (INTERIOR, "HIGHS")
            )
            assert ours.status == "optimal" and abs(ours.value - theirs.value) <= 1e-7 * spread, seed
            wide += 1
    assert wide >= 20


def test_a_drifting_context_saves_newton_steps(plant):
    warm, steps = cvxnn.Problem(plant, (-1, 1), objective="cost", within_data=False), np.zeros(2)
    for context in np.linspace([0.9, -0.8], [0.5, -1.0], 10):
        cold = cvxnn.Problem(plant, (-1, 1), objective="cost", within_data=False)
        results = [solve_by(INTERIOR, problem, context=context) for problem in (warm, cold)]
        assert results[0].status == "optimal" and results[0].value == pytest.approx(
            results[1].value, abs=1e-8
        )
        steps += [result.iterations for result in results]
    assert steps[0] < steps[1]


def test_auto_hands_over_when_the_check_fails(vee, monkeypatch):
    monkeypatch.setattr(
        InteriorPoint, "candidates", lambda *_: [Candidate(np.zeros(2), np.zeros(7), np.zeros(1))]
    )
    problem = cvxnn.Problem(vee, (-5, 5))
    plans = problem._idle[1][0].plans
    plans.update({name: ((INTERIOR,), reserve) for name, (_, reserve) in plans.items()})
    assert problem.minimize(solver="native").status == "feasible"
    result = problem.minimize()
    assert (result.status, result.solver, result.value) == ("optimal", "HIGHS", pytest.approx(3))


@pytest.mark.parametrize("solver", ["native", "HIGHS"])
def test_a_chain_of_networks_equals_nested_cvxpy(solver):
    rng, horizon = np.random.default_rng(3), 30
    A, W, b = random_weights(rng, 2, (6, 5))
    for weights in A:
        weights[:, 0] = 0.3 * abs(weights[:, 0])
    model = cvxnn.ConvexModel.from_weights(A, W, b)
    builder = ProgramBuilder()
    inputs = builder.add_variables("inputs", -np.ones(horizon), np.ones(horizon))
    state = builder.add_constants("start", np.zeros(1), np.ones(1))
    for u in inputs:
        state = builder.add_network("dynamics", model, np.r_[state, u], (np.zeros(1), np.ones(1)))
        builder.add_cost(state, np.ones(1))
    program, prices = builder.build(), rng.normal(size=horizon) * 0.2
    instance = blank_instance(program)._replace(cost=prices)
    instance.tuning[builder.handles("start").tuning] = 0.4
    answer = Dispatcher(program, 1e-8).solve(instance, solver, Deadline(60))

    points, last = cp.Variable((horizon, 2)), cp.Variable(1)
    after = cp.hstack((points[1:, 0], last))
    rules = [points[0, 0] == 0.4, cp.abs(points[:, 1]) <= 1, cvxnn.to_cvxpy(model, points) <= after]
    expected = cp.Problem(cp.Minimize(cp.sum(after) + prices @ points[:, 1]), rules).solve(solver="HIGHS")
    assert (answer.status, answer.value) == (OPTIMAL, pytest.approx(expected, abs=1e-7))


def test_the_checker_finds_no_bound_for_a_program_that_is_not_convex(vee):
    builder = ProgramBuilder()
    inputs = builder.add_variables("inputs", -np.ones(2), np.ones(2))
    builder.add_cost(builder.add_network("vee", vee, inputs), -np.ones(1))
    program, candidate = builder.build(), Candidate(np.zeros(2), np.zeros(7), np.zeros(1))
    for exact in (False, True):
        verdict = Checker(program, 1e-8).check(blank_instance(program), candidate, exact)
        assert (verdict.status, verdict.bound) == (FEASIBLE, -np.inf)
