"""Branch and bound on bare programs, against a big-M MILP that shares no code with it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize

from cvxnn import ConvexModel, check, minimize
from cvxnn.program.builder import ProgramBuilder, blank_instance
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, INFEASIBLE, OPTIMAL
from cvxnn.program.checker.tree import check_tree
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.evaluate import node_values
from cvxnn.program.program import Candidate, layer_parts
from cvxnn.program.tree import LEAF, Tree
from cvxnn.solve.solvers.branch_bound import solver
from cvxnn.solve.solvers.branch_bound.solver import BranchBound
from cvxnn.solve.solvers.interface import Deadline


def network(rng, inputs, hidden, outputs=1, curvature="free", leak=0.0):
    widths = [*hidden, outputs]
    A = [
        rng.normal(size=(w, inputs)) * (1 if k == 0 else 0.3 * rng.integers(2)) for k, w in enumerate(widths)
    ]
    W = [rng.normal(size=(b, a)) / np.sqrt(a) for a, b in pairwise(widths)]
    if curvature != "free":
        W = [abs(w) for w in W]
        W[-1] *= 1 if curvature == "convex" else -1
    return ConvexModel.from_weights(
        A, W, [rng.normal(size=w) * 0.5 for w in widths], curvature=curvature, leak=leak
    )


def random_program(seed, squares=False):
    """Networks of every curvature, some feeding others, with limits and integers."""
    rng = np.random.default_rng(seed)
    d, builder = rng.integers(1, 5), ProgramBuilder()
    lower = rng.uniform(-3, 0, d).round(rng.integers(2))
    nodes = builder.add_variables("x", lower, lower + rng.uniform(0, 5, d).round(1), rng.random(d) < 0.4)
    for k in range(rng.integers(1, 4)):
        inputs = nodes[: d if rng.random() < 0.7 else None]
        shape = rng.choice(["free", "convex", "convex", "concave"])
        model = network(
            rng,
            len(inputs),
            rng.integers(1, 6, rng.integers(1, 3)),
            rng.integers(1, 3),
            shape,
            rng.choice([0, 0, 0.2]),
        )
        nodes = np.append(nodes, builder.add_network(k, model, inputs))

    def weights(rows):
        drawn = rng.normal(size=(rows, len(nodes))) * (rng.random((rows, len(nodes))) < 0.7)
        return abs(drawn) if seed % 2 else drawn

    builder.add_cost(nodes, weights(1)[0])
    limits = weights(rng.integers(3))
    builder.add_limits("limits", nodes, limits, [""] * len(limits))
    if squares:
        builder.add_squares("squares", nodes, weights(2), rng.uniform(0.1, 2, 2))
    program = builder.build()
    instance = blank_instance(program)
    inside = node_values(program, instance.tuning, rng.uniform(program.lower, program.upper))[nodes]
    instance.cost[:], instance.limits[1:] = rng.normal(size=d), limits @ inside + rng.normal(size=len(limits))
    instance.targets[:] = rng.normal(size=len(instance.targets))
    return program, instance


def dense_rows(program):
    rows = np.zeros((len(program.row_starts) - 1, len(program.leaks)))
    np.add.at(
        rows,
        (np.arange(len(rows)).repeat(np.diff(program.row_starts)), program.row_nodes),
        program.row_weights,
    )
    return rows


def milp_optimum(program, instance):
    count, d = len(program.leaks), len(program.lower)
    own, sizes, rows = np.eye(2 * count), np.zeros(count), []
    sizes[:d] = np.maximum(-program.lower, program.upper)
    for layer in program.layers:
        nodes, matrix, sources, _, _, biases = layer_parts(program, layer)
        sizes[nodes] = sizes[sources] @ abs(matrix) + abs(instance.tuning[biases])
        for j, p, b in zip(
            range(count)[nodes], matrix.T @ own[sources], instance.tuning[biases], strict=True
        ):
            leak, z, on, big = program.leaks[j], own[j], own[count + j], sizes[j]
            rows += [(z - p, b, b if leak == 1 else np.inf), (z - leak * p, leak * b, np.inf)]
            rows += [(z - p + big * on, -np.inf, b + big), (z - leak * p - big * on, -np.inf, leak * b)]
    dense = np.pad(dense_rows(program), ((0, 0), (0, count)))
    rows += [(row, -np.inf, limit) for row, limit in zip(dense[1:], instance.limits[1:], strict=True)]
    lower, upper = np.append(-sizes, np.zeros(count)), np.append(sizes, np.ones(count))
    lower[:d], upper[:d], whole = program.lower, program.upper, np.append(np.zeros(count), program.leaks < 1)
    whole[program.integers], dense[0, :d] = 1, dense[0, :d] + instance.cost
    lower, upper = np.where(whole, np.ceil(lower), lower), np.where(whole, np.floor(upper), upper)
    found = optimize.milp(
        dense[0],
        constraints=optimize.LinearConstraint(*map(np.array, zip(*rows, strict=True))),
        integrality=whole,
        bounds=optimize.Bounds(lower, upper),
        options={"mip_rel_gap": 1e-9, "presolve": False},
    )
    return found.fun if found.success else np.inf


def ordinary(seed, inputs=3, hidden=(12, 12)):
    builder = ProgramBuilder()
    x = builder.add_variables("x", -np.ones(inputs), np.ones(inputs))
    builder.add_cost(
        builder.add_network(0, network(np.random.default_rng(seed), inputs, hidden), x), np.ones(1)
    )
    program = builder.build()
    return program, blank_instance(program)


def solve(program, instance, **options):
    return BranchBound(program).solve(instance, Deadline(60), **options)


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_a_milp(seed):
    program, instance = random_program(seed)
    answer, expected = solve(program, instance), milp_optimum(program, instance)
    assert answer.status == (OPTIMAL if expected < np.inf else INFEASIBLE)
    assert answer.status == INFEASIBLE or answer.bound - 1e-5 <= expected <= answer.value + 1e-5
    assert check_tree(program, instance, answer.point, answer.tree, exact=True).status == answer.status


@pytest.mark.parametrize("seed", range(20))
def test_no_sampled_point_beats_the_bound_with_squares(seed):
    program, instance = random_program(seed, squares=True)
    answer, rows, count = solve(program, instance), dense_rows(program), len(instance.limits)
    assert answer.status in (OPTIMAL, INFEASIBLE)
    assert check_tree(program, instance, answer.point, answer.tree, exact=True).status == answer.status
    points = np.random.default_rng(0).uniform(program.lower, program.upper, (300, len(program.lower)))
    points[:, program.integers] = points[:, program.integers].round()
    for x in points[((points >= program.lower) & (points <= program.upper)).all(axis=1)]:
        sums = rows @ node_values(program, instance.tuning, x)
        if (sums[1:count] <= instance.limits[1:]).all():
            squares = program.curvatures @ (sums[count:] - instance.targets) ** 2
            assert sums[0] + instance.cost @ x + squares >= answer.bound - 1e-12


@pytest.mark.parametrize("nodes", [0, 1, 5, 30])
def test_a_search_cut_short_keeps_a_valid_bound(nodes):
    program, instance = ordinary(1, 5, (20, 20))
    whole, short = solve(program, instance), solve(program, instance, nodes=nodes, start=np.zeros(5))
    assert (short.status, short.late, short.iterations) == (FEASIBLE, True, nodes)
    assert short.bound <= whole.bound <= whole.value <= short.value + 1e-9
    assert check_tree(program, instance, short.point, short.tree).bound == short.bound


def test_memory_and_ctrl_c_end_a_search_with_a_bound(monkeypatch):
    program, instance = ordinary(1, 8, (24, 24))
    monkeypatch.setattr(solver, "MAX_BYTES", 2**13)
    monkeypatch.setattr(solver, "_FIRST_SLICE", 500)
    full = solve(program, instance)
    assert full.late and "MiB" in full.trouble and -np.inf < full.bound < full.value

    class Impatient(Deadline):
        def left(self):
            raise KeyboardInterrupt

    search = BranchBound(program)
    stopped = search.solve(instance, Impatient(60))
    assert search.interrupted and stopped.late and -np.inf < stopped.bound < stopped.value


def test_workers_give_the_same_optimum_and_a_whole_tree(monkeypatch):
    program, instance = ordinary(2, 5, (20, 20))
    alone, tasks = solve(program, instance), []
    monkeypatch.setattr(solver, "_ALONE", 0.0)
    monkeypatch.setattr(solver, "_TASK", 1e-3)
    monkeypatch.setattr(solver, "_FIRST_SLICE", 500)

    class Counting(ThreadPoolExecutor):
        def submit(self, *task):
            tasks.append(task)
            return super().submit(*task)

    with Counting(2) as pool:
        shared = solve(program, instance, threads=2, executor=pool)
    assert len(tasks) >= 2 and shared.status == OPTIMAL
    assert shared.value == pytest.approx(alone.value, abs=1e-5)
    assert check_tree(program, instance, shared.point, shared.tree).status == OPTIMAL


@pytest.mark.parametrize("exact", [False, True])
def test_a_tree_with_a_missing_branch_proves_nothing(exact):
    program, instance = ordinary(0, 2, (8, 8))
    answer = solve(program, instance)
    tree = answer.tree
    assert (
        check_tree(program, instance, answer.point, Tree.from_arrays(tree.to_arrays()), exact=exact).status
        == OPTIMAL
    )
    unsplit = tree._replace(splits=np.append(LEAF, tree.splits[1:]))
    short = Tree(*(array[:-1] for array in tree[:6]), *tree[6:])
    shared = tree._replace(children=np.minimum(tree.children, 1))
    for broken in (unsplit, short, shared, tree._replace(places=tree.places + 1000)):
        assert check_tree(program, instance, answer.point, broken, exact=exact).status == FAILED
    root = Tree(*(array[:1] for array in unsplit[:6]), *tree[6:])
    for weak in (root, tree._replace(ranged=0 * tree.ranged)):
        assert check_tree(program, instance, answer.point, weak, exact=exact).status == FEASIBLE


@pytest.mark.parametrize("seed", range(30))
def test_no_tree_bounds_above_the_optimum(seed):
    program, instance = random_program(seed)
    answer, rng = solve(program, instance), np.random.default_rng(seed)
    for _ in range(10):
        tree, noise = answer.tree, 10.0 ** rng.integers(-4, 1)
        changed = {
            name: getattr(tree, name) + noise * rng.normal(size=len(getattr(tree, name)))
            for name in ("levels", "cutoffs", "duals")
        }
        if answer.status == OPTIMAL:
            assert check_tree(program, instance, None, tree._replace(**changed)).bound <= answer.value + 1e-7


@pytest.mark.parametrize("reach", [1e9, 1e20])
def test_a_vast_box_changes_nothing(reach):
    model = network(np.random.default_rng(0), 3, (16, 16))
    near, far = (minimize(model, (-end, end), quadratic_cost=0.1, time_limit=20) for end in (100, reach))
    assert near.status == far.status == "optimal" and far.iterations < 5000
    assert far.value == pytest.approx(near.value, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_trimming_by_squares_keeps_the_optimum(seed):
    rng = np.random.default_rng(seed)
    model, price, weight = network(rng, 1, (5, 5)), rng.normal(), rng.uniform(0.05, 2)
    result, grid = (
        minimize(model, (-500, 700), linear_cost=price, quadratic_cost=weight),
        np.linspace(-99, 99, 200_001),
    )
    least = (model.predict(grid) + price * grid + weight * grid**2).min()
    assert result.bound <= least and result.value <= least + 1e-4
    assert check(result, exact=True).status == result.status == "optimal"


def by_hand(program, places, duals, splits=(LEAF,), children=(0,), level=0.0):
    """A tree whose branches all have the same multipliers."""
    each = np.ones(len(splits))
    ranged = np.ones(len(program.leaks))
    return Tree(
        splits, level * each, children, np.inf * each, 0 * each, len(places) * each, places, duals, ranged
    )


def test_an_underflowing_multiplier_refutes_nothing():
    builder = ProgramBuilder()
    x = builder.add_variables("x", np.zeros(1), np.full(1, 10.0))
    builder.add_cost(builder.add_network(0, ConvexModel.from_max_affine([-1, 1], [0, 0]), x), np.ones(1))
    builder.add_limits("limit", x, np.array([[-0.3]]), [""])
    program = builder.build()
    instance, count = blank_instance(program)._replace(limits=np.array([0, -1.0])), len(program.leaks)
    assert check_tree(program, instance, None, by_hand(program, [count + 1], [5e-324])).status == FAILED
    claim = Candidate(None, np.zeros(count), np.array([0, 5e-324]))
    assert Checker(program, 1e-8).check(instance, claim).status == FAILED


@pytest.mark.parametrize("exact", [False, True])
def test_a_huge_multiplier_cannot_swallow_the_units_terms(exact):
    count, builder = 400, ProgramBuilder()
    weights = (
        [np.tile([1.0, 0], (count, 1)), [[0, 0]]],
        [-np.ones((1, count)) / count],
        [np.zeros(count), [0]],
    )
    x = builder.add_variables("x", np.array([-1.0, 1]), np.ones(2))
    builder.add_cost(
        builder.add_network(0, ConvexModel.from_weights(*weights, curvature="free"), x), np.ones(1)
    )
    builder.add_limits("limit", x, np.array([[0, 1.0]]), [""])
    program = builder.build()
    instance, nodes = blank_instance(program)._replace(limits=np.array([0, 1.0])), len(program.leaks)
    tree = by_hand(program, [*range(2, count + 2), nodes, nodes + 1], [0.0] * count + [1.0, 1.001 * 2.0**45])
    assert check_tree(program, instance, np.array([-1.0, 1]), tree, exact=exact).bound <= -1 + 1e-12


@pytest.mark.parametrize("offset", [1e6, 1e8])
def test_an_offset_that_cancels_along_a_chain_loses_no_point(offset):
    for seed in range(25):
        rng, builder = np.random.default_rng(seed), ProgramBuilder()
        slopes = rng.normal(size=(1, 2))
        state = ConvexModel.from_weights([slopes], [], [[-slopes.sum() * (offset + 0.5)]])
        x = builder.add_variables("x", np.full(2, offset), np.full(2, offset + 1), True)
        builder.add_cost(
            builder.add_network(1, network(rng, 1, (2, 3)), builder.add_network(0, state, x)), np.ones(1)
        )
        program = builder.build()
        instance = blank_instance(program)
        tree = by_hand(
            program, [len(program.leaks)], [1.0], [0, 1, 1] + [LEAF] * 4, [1, 3, 5] + [0] * 4, offset
        )
        least = min(node_values(program, instance.tuning, offset + np.array(u))[-1] for u in np.ndindex(2, 2))
        assert least - 0.01 <= check_tree(program, instance, None, tree).bound <= least + 1e-7


def test_vast_integers_are_checked_in_fractions():
    result = minimize(ConvexModel.from_max_affine([-1, 1], [0.4, -0.4]), (-1e20, 1e20), integers=["x1"])
    assert result.x == 0 and result.status == check(result, exact=True).status == "optimal"


def test_a_fraction_is_no_integer():
    builder = ProgramBuilder()
    x = builder.add_variables("x", np.zeros(1), np.full(1, 3.0), True)
    builder.add_cost(builder.add_network(0, ConvexModel.from_max_affine([-1, 1], [1.4, -1.4]), x), np.ones(1))
    program = builder.build()
    answer = solve(program, instance := blank_instance(program))
    assert (answer.status, answer.point, answer.value) == (OPTIMAL, 1, pytest.approx(0.4))
    assert check_tree(program, instance, np.array([1.4]), answer.tree).status == FAILED
