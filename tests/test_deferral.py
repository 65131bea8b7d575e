"""Answers from an empty kernel cache, the rule for when to compile, and compiling ahead."""

import time

import numba
import numpy as np
import pytest

import cvxnn
from cvxnn._compiled import deferral as account
from cvxnn._compiled import jit
from cvxnn._compiled.deferral import deferral
from cvxnn._compiled.simd import load_first, total
from cvxnn.cli import main
from cvxnn.control.observer import kalman
from cvxnn.solve.solvers import dispatch
from tests import first_answers
from tests.test_compiled import output, python

DEFERRING = {"CVXNN_COMPILE_AT_ONCE": "0"}


def test_first_answers_need_no_compiling_and_agree_with_the_kernels(tmp_path):
    cold = output(python("-W", "error", first_answers.__file__, NUMBA_CACHE_DIR=str(tmp_path), **DEFERRING))
    assert not list(tmp_path.rglob("*.nbc"))
    compiled = first_answers.answers()
    assert cold.keys() == compiled.keys()
    for name, (status, value, solver) in compiled.items():
        assert cold[name][:2] == [status, pytest.approx(value, rel=1e-7, nan_ok=True)], name
        assert (cold[name][2] == solver) == (name in ("set point", "integers")), name


@pytest.fixture
def clock(monkeypatch):
    """A new account, on a clock that the test moves: [processor time, wall time]."""
    now = np.zeros(2)
    fake = type("Time", (), {"thread_time": lambda: now[0], "monotonic": lambda: now[1]})
    monkeypatch.setattr(account, "time", fake)
    monkeypatch.setenv("CVXNN_COMPILE_AT_ONCE", "0")
    for name, value in vars(account.Deferral()).items():
        monkeypatch.setattr(deferral, name, value)
    return now


@pytest.mark.parametrize(("wait", "fewest", "most"), [(0.0, 40, 50), (0.1, 50, 60), (0.5, 5000, 5000)])
def test_a_busy_loop_compiles_soon_and_one_that_mostly_waits_never_does(clock, wait, fewest, most):
    steps = 0
    while deferral.lasts and steps < 5000:
        with deferral.standing_in(), deferral.standing_in():
            clock += 0.05
        clock[1] += wait
        steps += 1
    assert fewest <= steps <= most


def test_a_deferred_kernel_is_plain_until_it_pays_and_then_comes_from_the_cache(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def head(array):
        return total(load_first(array, 0, 3)), len(array)

    first, later, numbers = jit.deferred_lean_kernel(head), jit.deferred_lean_kernel(head), np.arange(9.0)
    assert repr(first(numbers)) == "(3.0, 9)" and jit.is_deferred(first) and not first.signatures
    deferral.end()
    assert repr(first(numbers)) == "(3.0, 9)" and first.signatures
    deferral.lasts = True
    assert not jit.is_deferred(later) and later(numbers) == (3.0, 9) and later.stats.cache_hits


@pytest.fixture
def uncompiled(clock, monkeypatch):
    """The dispatcher takes its own methods for uncompiled."""
    monkeypatch.setattr(dispatch, "is_deferred", lambda _: deferral.lasts)


def test_a_large_batch_and_the_native_solver_do_not_wait(vee, uncompiled):
    problem = cvxnn.Problem(vee, (-3, 3))
    assert [problem.minimize(solver=name).solver for name in ("auto", "native")] == ["HIGHS", "native"]
    for rows, solver in ((9, "HIGHS"), (300, "native")):
        results = problem.minimize_batch(linear_cost=np.zeros((rows, 2)), threads=1)
        assert {(result.solver, round(result.value, 9)) for result in results} == {(solver, 3)}


def test_a_stand_in_that_fails_costs_neither_the_answer_nor_its_time(vee, uncompiled, monkeypatch):
    def too_slow(self, instance, deadline):
        time.sleep(max(deadline.left(), 0))
        return iter(())

    monkeypatch.setattr("cvxnn.solve.solvers.external.highs.Highs.candidates", too_slow)
    result = cvxnn.minimize(vee, (-3, 3), time_limit=0.2)
    assert (result.status, result.solver, result.value) == ("optimal", "native", pytest.approx(3))


def test_plain_python_begins_no_long_search(uncompiled, monkeypatch):
    monkeypatch.setattr("cvxnn.solve.solvers.branch_bound.solver.is_deferred", lambda _: deferral.lasts)
    for inputs in (3, 40):
        model = cvxnn.ConvexModel.from_max_affine(np.ones((1, inputs)), [0.0])
        result = cvxnn.minimize(model, (-1.5, 1.5), integers=["x1"])
        assert result.value == pytest.approx(0.5 - 1.5 * inputs) and deferral.lasts == (inputs == 3)


def test_with_no_time_at_all_there_is_still_a_point(vee, uncompiled):
    result = cvxnn.minimize(vee, (-3, 3), time_limit=1e-9)
    assert result.bound <= 3 <= result.value


@pytest.mark.parametrize("seed", range(6))
def test_the_filters_are_the_same_in_numpy_and_compiled(clock, seed):
    rng = np.random.default_rng(seed)
    filters, size, drives, outputs = rng.integers(1, 6, 4)
    units, width = seed % 3 * 4, size + drives + 1
    roots = rng.normal(size=(2, filters, size, size))
    (covariances, process), means = roots @ roots.mT, rng.normal(size=(filters, size))
    model = [rng.normal(size=shape) for shape in ((units, width), (size, width), (size, units))]
    model += [process, rng.normal(size=drives), means, covariances]
    reading = [rng.normal(size=shape) for shape in ((outputs, size), (filters, size, outputs), outputs)]
    found = []
    for predict, correct in ((kalman.predict, kalman.correct), (kalman.predict.plain, kalman.correct.plain)):
        deferral.end()
        found.append([*predict(*model), np.ones((filters, 2))])
        correct(*reading, *found[-1])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)


AHEAD = """
import importlib, json, pkgutil, numba, cvxnn
kept = cvxnn.compile_kernels("solve", "plan", "search")
kernels = {
    kernel.py_func.__module__ + "." + kernel.__name__: len(kernel.signatures)
    for package in ("cvxnn.program", "cvxnn.solve", "cvxnn.control.observer", "cvxnn.control.mpc")
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, package + ".")
    if not found.name.endswith(("cvxpy_solvers", "expression"))
    for kernel in filter(numba.extending.is_jitted, vars(importlib.import_module(found.name)).values())
}
print(json.dumps([kept, kernels]))
"""


def test_compiling_ahead_covers_every_kernel_of_solving_and_planning():
    """If a new kernel fails this, give it a tiny case in cvxnn/compiling.py."""
    kept, kernels = output(python("-c", AHEAD, **DEFERRING))
    assert kept and len(kernels) >= 8 and not [name for name, count in kernels.items() if not count]


def test_the_command_refuses_an_unknown_job_and_a_cache_that_cannot_be_kept(monkeypatch, capsys):
    assert main(["compile", "solv"]) == 2 and "Choose from solve, plan" in capsys.readouterr().err
    assert main(["compile", "solve"]) == 0 and capsys.readouterr().out.startswith("solve: ready")
    monkeypatch.setattr("cvxnn.program.checker.kernel.judge._cache", numba.core.caching.NullCache())
    assert main(["compile", "solve"]) == 2 and "NUMBA_CACHE_DIR" in capsys.readouterr().err
