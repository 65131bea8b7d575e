"""The kernels against plain NumPy, with every array placed against a page that may not be touched."""

import ctypes
import itertools
import mmap
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest

import cvxnn
from cvxnn._compiled import vectors
from cvxnn.program import products
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.checker.kernel import OPTIMAL, judge
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.evaluate import new_work
from cvxnn.program.program import Candidate, Instance, layer_parts
from cvxnn.solve.solvers.cutting_plane.method import solve_many
from cvxnn.solve.solvers.cutting_plane.pool import new_pool
from cvxnn.solve.solvers.interior_point.iterate import DUAL, RESIDUAL, SLACK, STEP, WEIGHT, new_interior
from cvxnn.solve.solvers.interior_point.method import COLD, GO_ON, MOST_STEPS, follow_path
from cvxnn.solve.solvers.interior_point.newton import new_equations
from tests.reference.random_problems import random_weights

WIDTHS = (1, 7, 8, 9, 33)
HIDDEN = ((), (1,), (7,), (8, 9), (33, 1), (9, 33, 8), (16, 17))
INPUTS = (1, 2, 7, 8, 9, 12, 16, 17, 33, 64)
SEEDS = range(len(HIDDEN) * len(INPUTS))


def fenced(data, at_end):
    """A copy of an array, or of a named tuple of them, that ends or starts at a forbidden page."""
    if isinstance(data, tuple):
        return type(data)(*(fenced(array, at_end) for array in data))
    if sys.platform == "win32":
        return data.copy()
    page = mmap.PAGESIZE
    size = (data.nbytes // page + 1) * page
    block = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        address = ctypes.c_void_p(block.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    array = np.ndarray(data.shape, data.dtype, block, page + (size - data.nbytes) * at_end)
    array[...] = data
    return array


def spoil(*rooms):
    """Leave NaN in every number, padding included, as a failed solve might."""
    for array in itertools.chain(*rooms):
        if array.dtype.kind == "f":
            array[...] = np.nan


def random_program(seed, chain):
    """Networks side by side or in a chain, with constants, repeated sources, empty rows and squares."""
    rng, d = np.random.default_rng(seed), INPUTS[seed % len(INPUTS)]
    count = int(rng.integers(1, 4)) if seed else 1  # seed 0 gives the narrowest band
    variables = d * count if chain else d
    lower, upper = -rng.uniform(0.5, 1, variables), rng.uniform(0.5, 1, variables)
    if variables > 1 and seed % 3 == 0:
        lower[1] = upper[1] = 0.0
    builder, outputs = ProgramBuilder(), []
    builder.add_variables("x", lower, upper)
    fed = builder.add_constants("start", rng.normal(size=2), np.ones(2)) if chain else np.zeros(0, np.int64)
    for k in range(count):
        own = np.arange(d) + d * k * chain
        sources = np.concatenate((fed, own, own[: rng.integers(3) * chain]))
        width = int(rng.choice(WIDTHS[:4])) if seed else 1
        A, W, b = random_weights(rng, len(sources), HIDDEN[(seed + k) % len(HIDDEN)], width)
        for weights in A:
            weights[:, : len(fed)] = 0.3 * abs(weights[:, : len(fed)])
        model = cvxnn.ConvexModel.from_weights(A, W, b, leak=rng.choice([0, 0.1]))
        model = replace(model, input_center=0.1 * rng.normal(size=len(sources)))
        outputs.append(builder.add_network(k, model, sources))
        fed = outputs[-1] if chain else fed
    builder.add_cost(np.concatenate(outputs), rng.uniform(0.1, 1, sum(map(len, outputs))))
    for nodes in outputs[: rng.integers(3)]:
        builder.add_limits("outputs", nodes, rng.uniform(0.1, 1, (1, len(nodes))), [""])
    for length in (0, *rng.integers(1, variables + 1, rng.integers(3))):
        builder.add_limits("x", rng.permutation(variables)[:length], rng.normal(size=(1, length)), [""])
    for length in rng.integers(0, variables + 1, rng.integers(3)):
        builder.add_squares(
            "x", rng.permutation(variables)[:length], rng.normal(size=(1, length)), np.array([0.3])
        )
    program = builder.build()
    tuning = program.usual_tuning * rng.uniform(0.7, 1.3, len(program.usual_tuning))
    limits = dense_rows(program)[: len(program.row_scales)] @ values_at(program, tuning, 0 * lower) + 0.1
    limits[0] = 0
    return program, Instance(
        0.1 * rng.normal(size=variables), tuning, limits, 0.1 * rng.normal(size=len(program.curvatures))
    )


def dense_rows(program):
    rows = np.zeros((len(program.row_starts) - 1, len(program.leaks)))
    rows[np.arange(len(rows)).repeat(np.diff(program.row_starts)), program.row_nodes] = program.row_weights
    return rows


def values_at(program, tuning, x):
    values = np.resize(x, len(program.leaks))
    for layer in program.layers:
        nodes, matrix, sources, centers, factors, biases = layer_parts(program, layer)
        p = (tuning[factors] * (values[sources] - centers)) @ matrix + tuning[biases]
        values[nodes] = np.maximum(p, program.leaks[nodes] * p)
    return values


def new_room(program):
    return new_interior(program), *new_equations(program), new_work(program), new_work(program)


def new_answer(program):
    return [np.zeros_like(like) for like in (program.lower, program.leaks, program.row_scales)]


def dense_step(program, instance, pairs, pulls, misses, gradient):
    """Each node's move, from a dense quadratic model in the variables alone."""
    n, d, count = len(program.leaks), len(program.lower), len(instance.limits)
    ratios, weights = pairs[SLACK] / pairs[DUAL], pairs[WEIGHT]
    # Affine functions of the step in x, with the constant last.
    p, z, one = np.eye(n, d + 1), np.eye(n, d + 1), np.eye(d + 1)[d]
    squares = [(1 / ratios[i], z[i] - pulls[i] * one) for i in range(d)]
    squares += [(1 / ratios[n + i], z[i] + pulls[n + i] * one) for i in range(d)]
    for layer in program.layers:
        nodes, matrix, sources, _, factors, _ = layer_parts(program, layer)
        p[nodes] = z[nodes] = (matrix.T * instance.tuning[factors]) @ z[sources]
        for j in range(nodes.start, nodes.stop) if program.leaks[nodes.start] < 1 else ():
            both = ratios[j] + ratios[n + j]
            slope_step = (p[j] + (pulls[j] - pulls[n + j]) * one) / both
            on_step = pulls[n + j] * one + ratios[n + j] * slope_step
            z[j] = program.leaks[j] * p[j] + (1 - program.leaks[j]) * on_step
            squares.append((weights[j] * both, slope_step))
    rows = dense_rows(program) @ z
    squares += [
        (1 / ratios[2 * n + r], rows[r] + (pulls[2 * n + r] + misses[r]) * one) for r in range(1, count)
    ]
    squares += zip(2 * program.curvatures, rows[count:], strict=True)
    form = sum(factor * np.outer(row, row) for factor, row in squares)
    slopes = form[:d, d] + gradient[:d] - pairs[DUAL, :d] + pairs[DUAL, n : n + d]
    free, step = np.flatnonzero(program.lower < program.upper), one.copy()
    step[free] = np.linalg.solve(form[np.ix_(free, free)], -slopes[free])
    return p @ step


@pytest.mark.parametrize("chain", [False, True])
def test_newton_steps_equal_a_dense_solve(chain):
    spaces = set()
    for seed in SEEDS:
        program, instance = random_program(seed, chain)
        (state, *forms, work, trial), answer = new_room(program), new_answer(program)
        follow_path(program, instance, state, *forms, work, trial, 1e-8, *answer, COLD, 0)
        spaces.add("band" if len(forms[1].joints) else "units" if len(forms[2].transposed) else "variables")
        for pause in (1, 2):
            pairs, misses, gradient = state.pairs.copy(), state.misses.copy(), work.adjoints.copy()
            assert (
                follow_path(program, instance, state, *forms, work, trial, 1e-8, *answer, GO_ON, pause)[0]
                == pause
            )
            wanted = dense_step(program, instance, pairs, state.pairs[RESIDUAL], misses, gradient)
            assert abs(state.nodes[STEP, : len(wanted)] - wanted).max() <= 1e-8 * abs(wanted).max(), seed
    assert spaces == ({"band"} if chain else {"units", "variables"})


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("chain", [False, True])
def test_the_interior_method_stays_in_its_room_and_needs_nothing_left_there(chain, at_end):
    for seed in SEEDS:
        program, instance = random_program(seed, chain)
        clean, answer = new_answer(program), [fenced(array, at_end) for array in new_answer(program)]
        ending = follow_path(program, instance, *new_room(program), 1e-8, *clean, COLD, MOST_STEPS)
        program, instance, *room = (fenced(part, at_end) for part in (program, instance, *new_room(program)))
        spoil(*room, answer)
        assert follow_path(program, instance, *room, 1e-8, *answer, COLD, MOST_STEPS) == ending, seed
        assert np.concatenate(answer) == pytest.approx(np.concatenate(clean), abs=1e-7), seed
        spoil(*room)
        assert judge(program, instance, True, *answer, 1e-8, room[-1])[0] == OPTIMAL, seed


@pytest.mark.parametrize("at_end", [False, True])
def test_the_cutting_planes_stay_in_their_room(at_end):
    for seed in SEEDS[::3]:
        program, instance = random_program(seed, False)
        pool, master, work = (
            fenced(part, at_end) for part in (*new_pool(program, instance.targets), new_work(program))
        )
        spoil(work, master[4:], [pool.node_duals])
        tables = [fenced(array[None], at_end) for array in instance[:3]]
        table = fenced(np.zeros((1, 4 + sum(map(len, new_answer(program))))), at_end)
        solve_many(
            fenced(program, at_end), pool, master, work, *tables, instance.targets, 1e-8, 10_000, table
        )
        assert table[0, 0] == OPTIMAL, seed


@pytest.mark.parametrize("chain", [False, True])
def test_the_compiled_checker_equals_the_exact_one(chain):
    for seed in SEEDS[::9]:
        program, instance = random_program(seed, chain)
        rng, (x, *duals) = np.random.default_rng(seed), new_answer(program)
        follow_path(program, instance, *new_room(program), 1e-8, x, *duals, COLD, MOST_STEPS)
        wild = [rng.normal(size=len(array)) for array in duals]
        for candidate in (Candidate(x, *duals), Candidate(0 * x, *wild)):
            fast, exact = (Checker(program, 1e-8).check(instance, candidate, way) for way in (False, True))
            assert fast == pytest.approx(exact, rel=1e-11, abs=1e-11), seed
            assert fast.allowed_gap == pytest.approx(exact.allowed_gap, rel=1e-11, abs=0)
            rows = dense_rows(program) @ values_at(program, instance.tuning, candidate.point)
            squares = program.curvatures @ (rows[len(instance.limits) :] - instance.targets) ** 2
            assert fast.value == pytest.approx(rows[0] + instance.cost @ candidate.point + squares, abs=1e-12)


@numba.njit
def multiply(left, matrix, picks, vector, sums, dots, absolute):
    products.add_rows(sums, left, picks, matrix, absolute)
    products.dot_rows(dots, vector, picks, matrix)
    return vectors.dot(vector, matrix)


@pytest.mark.parametrize("at_end", [False, True])
def test_products_equal_numpy(at_end):
    rng = np.random.default_rng(0)
    for width, inner, rows in itertools.product((*WIDTHS, 16, 17, 32), (1, 3, 4, 5, 9), (1, 4, 5, 12)):
        left, matrix = rng.normal(size=(rows, inner)), rng.normal(size=(inner, width))
        vector, start = rng.normal(size=width), rng.normal(size=(rows, width))
        picks, absolute = rng.permutation(inner)[: rng.integers(inner + 1)], bool(rng.integers(2))
        given = [fenced(array.ravel(), at_end) for array in (left, matrix, picks, vector)]
        found = [fenced(array.ravel(), at_end) for array in (start[0], picks * np.nan)]
        assert multiply(*given, *found, absolute) == pytest.approx(vector @ matrix[0], abs=1e-13)
        sums = start[0] + left[0, : len(picks)] @ (abs(matrix) if absolute else matrix)[picks]
        wanted = sums, matrix[picks] @ vector
        for ours, theirs in zip(found, wanted, strict=True):
            assert abs(ours - theirs.ravel()).max(initial=0) < 1e-13
