"""The search cut into subtrees, and run on threads or an executor."""

import math
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest

from cvxnn import InputError, landscape
from cvxnn.landscape.branch_bound import scheduler, search
from cvxnn.landscape.branch_bound.passes import Pass
from cvxnn.landscape.branch_bound.subtrees import ROOT, Explorer, Subtree
from cvxnn.landscape.problem import TrainingProblem
from tests.landscape.brute_force import brute_force, teacher, tiny_problem

HARD = (*teacher(60, 2, 3, 1.0, 0), 3)


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Deal a pass out from its first nodes on."""
    monkeypatch.setattr(scheduler, "SLICE", 5000)
    monkeypatch.setattr(search, "SLICE", 5000)


@pytest.mark.parametrize("shape", [(40, 1, 3), (14, 2, 2), (12, 3, 2), (40, 6, 1), (18, 5, 2)])
def test_any_cutting_gives_the_same_tape_to_the_last_bit(shape):
    X, y = teacher(*shape, 0.5, 3)
    problem, rng = TrainingProblem(X.round(), y, shape[2], True, False), np.random.default_rng(0)
    loss = landscape.global_optimum(X.round(), y, shape[2], threads=1).value / problem.scale**2
    explorer = Explorer(problem, 1e-7)
    whole, cut = (Pass([Subtree(k, ROOT) for k in range(shape[2] + 1)], math.inf, True) for _ in range(2))
    whole.absorb(whole.idle, explorer.run(whole.idle, loss, math.inf, 10**12, True))
    tasks = 0
    while not cut.finished:
        cut.divide(rng.integers(1, 30))
        some, tasks = list(rng.permutation(cut.idle)[:3]), tasks + 1
        cut.absorb(some, explorer.run(some, loss, math.inf, int(rng.integers(1, whole.effort // 30)), True))
    assert tasks > 10
    assert (cut.bound, cut.nodes) == (whole.bound, whole.nodes)
    np.testing.assert_equal(cut.trees(), whole.trees())


@pytest.mark.parametrize("seed", range(100, 112))
def test_threads_equal_brute_force(seed, tiny_tasks):
    X, y, neurons, bias, output_bias = tiny_problem(seed)
    result = landscape.global_optimum(
        X, y, neurons, bias=bias, output_bias=output_bias, certificate=True, threads=3
    )
    expected = brute_force(X, y, neurons, bias, output_bias)
    assert result.status == result.certificate.check().status == "optimal"
    assert result.bound <= expected == pytest.approx(result.value, rel=1e-7, abs=1e-10)


def test_timing_does_not_change_the_answer(tiny_tasks):
    problem = (*teacher(20, 2, 2, 0.5, 1), 2)
    first, second = (landscape.global_optimum(*problem, threads=4) for _ in range(2))
    assert first.iterations == second.iterations
    np.testing.assert_array_equal(first.x, second.x)


class Stuck(Executor):
    """Takes tasks and never runs them."""

    def __init__(self, then=lambda future: None):
        self.futures, self.then = [], then

    def submit(self, task):
        self.futures.append(Future())
        self.then(self.futures[-1])
        return self.futures[-1]


def test_a_tiny_problem_makes_no_task():
    executor = Stuck()
    assert landscape.global_optimum(*teacher(20, 1, 2, 0.1, 0), 2, executor=executor).status == "optimal"
    assert not executor.futures


def test_the_time_limit_does_not_wait_for_late_tasks(tiny_tasks):
    executor = Stuck()
    result = landscape.global_optimum(*HARD, executor=executor, time_limit=0.2, certificate=True)
    assert (result.status, result.certificate.check().status) == ("limit", "feasible")
    assert executor.futures
    assert all(future.cancelled() for future in executor.futures)


@pytest.mark.parametrize("closed", [False, True])
def test_a_failed_executor_costs_no_result(closed, tiny_tasks):
    problem, executor = (*teacher(20, 2, 2, 0.5, 1), 2), Stuck(lambda future: future.set_exception(OSError()))
    if closed:
        executor = ThreadPoolExecutor(1)
        executor.shutdown()
    result = landscape.global_optimum(*problem, executor=executor, certificate=True)
    assert result.status == result.certificate.check().status == "optimal"
    assert "executor failed" in result.notes[0]


def test_ctrl_c_among_threads_leaves_a_checked_bound(monkeypatch):
    climb, before = search.BranchAndBound._climb, set(threading.enumerate())

    def climb_until_a_bound(self, *arguments):
        climb(self, *arguments)
        if self.bound > 0 and self.proof.lent:
            raise KeyboardInterrupt

    monkeypatch.setattr(search.BranchAndBound, "_climb", climb_until_a_bound)
    result = landscape.global_optimum(*HARD, threads=2, certificate=True)
    assert result.status == "limit"
    assert "Interrupted" in result.message
    assert 0 < result.bound == result.certificate.check().bound
    left = set(threading.enumerate()) - before
    assert {thread.name for thread in left} <= {"tqdm_monitor"}  # the first progress bar starts that one


@pytest.mark.parametrize("options", [{"threads": 0}, {"executor": 3}, {"checkpoint": True}])
def test_bad_input(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        landscape.global_optimum([0, 1], [0, 1], **options)
