"""The kernels check no bounds and assume contiguous float64, so nothing else may reach them."""

import pickle
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
import torch

import cvxnn
from cvxnn import control, nn
from cvxnn._compiled.records import by_reference
from cvxnn._core.files import read_archive, write_archive
from cvxnn.program import evaluate as passes
from cvxnn.program.checker import kernel as checker
from cvxnn.solve.solvers.cutting_plane import method as cutting
from cvxnn.solve.solvers.dispatch import INTERIOR
from cvxnn.solve.solvers.interior_point import method as interior
from tests.reference.control_problems import random_dynamics
from tests.reference.random_problems import random_weights

KERNELS = checker.judge, cutting.solve_many, interior.follow_path, passes.forward_pass


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = (
    np.asfortranarray,
    lambda array: array.repeat(2, axis=-1)[..., ::2],
    lambda array: array[::-1].copy()[::-1],
    lambda array: array.astype(np.float32),
    lambda array: array.astype(">f8"),
    lambda array: array.astype(np.int32) if (array == array.round()).all() else array,
    frozen,
)


def coarse(array):
    """Numbers that float32 holds exactly."""
    return np.round(np.asarray(array) * 64) / 64


def arrays_in(kinds):
    for kind in (getattr(kind, "target", kind) for kind in kinds):
        if isinstance(kind, numba.types.BaseTuple):
            yield from arrays_in(kind)
        elif isinstance(kind, numba.types.Array):
            yield kind


def assert_same_in_every_form(run):
    wanted = run(np.array)
    for form in FORMS:
        assert run(form) == pytest.approx(wanted, abs=1e-7)
    seen = arrays_in(kind for kernel in KERNELS for signature in kernel.signatures for kind in signature)
    assert {(kind.layout, str(kind.dtype)) for kind in seen} == {("C", "float64"), ("C", "int64")}


@pytest.mark.parametrize("method", [None, INTERIOR])
def test_solves_take_any_form_of_array(plant, method):
    def run(form):
        rng = np.random.default_rng(0)
        weights = ([form(coarse(array)) for array in group] for group in random_weights(rng, 2, (9, 7)))
        other = cvxnn.ConvexModel.from_weights(*weights, input_names=["speed", "flow"], output_names=["wear"])
        problem = cvxnn.Problem(
            plant,
            (form(-np.ones(2)), form(np.ones(2))),
            within_data=False,
            objective=form(np.array([1.0, 2.0])),
            limits=[cvxnn.Limit(model=other, at_most=other.predict([[0, 0]])[0])],
            inequalities=(form(np.array([[1.0, 2.0], [0.0, 0.0], [3.0, -1.0]])), form(np.ones(3))),
            quadratic_cost=form(np.array([[2.0, 1.0], [1.0, 1.0]])),
        )
        if method:
            problem._idle[1][0].plans["auto"] = (method,), ()
        contexts, costs = (form(coarse(table)) for table in rng.normal(size=(2, 20, 2)))
        results = [
            problem.minimize(contexts[0], costs[0]),
            *problem.minimize_batch(contexts, costs, threads=1),
        ]
        assert all(result.status == "optimal" for result in results) and cvxnn.check(results[-1])
        return [result.value for result in results]

    assert_same_in_every_form(run)


def test_the_argmin_layer_takes_any_form_of_array(plant):
    layer = nn.Argmin(plant, (-1, 1), objective="cost")

    def run(form):
        context, cost, ends = coarse(np.random.default_rng(0).uniform(0.1, 1, (3, 5, 2)))
        with torch.no_grad():
            return layer(form(context), form(cost), (form(-ends), form(ends))).numpy()

    assert_same_in_every_form(run)
    assert run(lambda array: torch.tensor(array).T.contiguous().T.float()) == pytest.approx(run(np.array))


def test_controllers_take_any_form_of_array_and_survive_a_trip_to_another_process():
    def run(form):
        rng, values = np.random.default_rng(0), []
        goal = {"soft_limits": (None, form(np.zeros((5, 3)))), "violation_cost": form(np.ones(3))}
        bounds = form(-np.ones((5, 2))), form(np.ones((5, 2)))
        mpc = control.MPC(random_dynamics(0, 3, 2, 2, (9,)), 5, bounds, rate_limits=form(np.ones(2)), **goal)
        for _ in range(3):
            plan = mpc.step(*(form(coarse(rng.normal(size=shape))) for shape in (3, (5, 2), (5, 2))))
            assert plan.status == "optimal" and cvxnn.check(plan)
            mpc, values = pickle.loads(pickle.dumps(mpc, 5)), [*values, plan.value]
        return values

    assert_same_in_every_form(run)


@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e300])
def test_a_spoilt_warm_start_changes_no_plan(junk):
    goal = {"soft_limits": (None, 0.1), "violation_cost": 9, "rate_limits": 0.4}
    clean, spoilt = (control.MPC(random_dynamics(1, hidden=(9, 7)), 6, (-1, 1), **goal) for _ in range(2))
    for step in np.random.default_rng(0).normal(size=(3, 4)):
        wanted, found = (mpc.step(step, 0, 0.1, previous_input=0) for mpc in (clean, spoilt))
        assert (found.status, found.solver) == ("optimal", "native")
        assert found.value == pytest.approx(wanted.value, abs=1e-6)
        solver = [*spoilt._planners.values()][-1]._dispatcher._solvers[INTERIOR]
        for room in (solver._state, *solver._equations, solver._work, solver._trial):
            for array in room:
                array[...] = junk if array.dtype.kind == "f" else array


def misshapen(array):
    flat = array.ravel()
    return flat[:-1], np.append(flat, 1.0), flat[:0], array[None], array[..., :-1], array[:-1], np.array(1.0)


def test_misshapen_files_are_refused(plant, tmp_path):
    limits = [cvxnn.Limit("smoke", at_most=100)]
    result = cvxnn.minimize(plant, (-1, 1), context=[0, 0], objective="cost", limits=limits)
    cvxnn.save_result(result, tmp_path / "result")
    plant.save(tmp_path / "model")
    path = tmp_path / "damaged"
    accept = {
        "model": lambda: cvxnn.load(path),
        "result": lambda: cvxnn.check(cvxnn.load_result(path, plant)),
    }
    for kind, accepted in accept.items():
        with read_archive(tmp_path / kind, kind, 2) as (header, arrays):
            pass
        write_archive(
            path, kind, header["version"], header, {name: np.asfortranarray(arrays[name]) for name in arrays}
        )
        assert accepted()
        for name, array in arrays.items():
            for wrong in misshapen(array):
                write_archive(path, kind, header["version"], header, arrays | {name: wrong})
                try:
                    assert not accepted(), (name, wrong.shape)
                except cvxnn.InputError:
                    continue


@by_reference
class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


@numba.njit
def longer(pair, fail):
    if fail:
        raise ValueError
    return pair.left if len(pair.left) > len(pair.right) else pair.right[1:]


def test_tuples_passed_by_reference_keep_no_array_alive():
    pair = Pair(np.zeros(2), np.arange(3.0))
    before = [sys.getrefcount(array) for array in pair]
    for _ in range(5):
        assert longer(pair, False).tolist() == [1, 2]
        assert longer(Pair(*pair[::-1]), False) is pair.right
        with pytest.raises(ValueError):
            longer(pair, True)
    assert [sys.getrefcount(array) for array in pair] == before
