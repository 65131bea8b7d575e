import subprocess
import sys

import numpy as np
import pytest

from cvxnn import InputError, landscape
from cvxnn.landscape.branch_bound import search
from tests.landscape.brute_force import brute_force, teacher, tiny_problem


@pytest.mark.parametrize("method", ["search", "exhaustive"])
def test_optimum_with_a_kink_on_a_sample(method):
    result = landscape.global_optimum([0, 1, 2], [-1, 2, 2], neurons=1, method=method)
    assert result.status == "optimal"
    assert result.bound <= 9 / 5 == pytest.approx(result.value)
    assert result.network.predict([0, 1, 2]) == pytest.approx([0, 1.2, 2.4])


@pytest.mark.parametrize("seed", range(45))
def test_search_and_certificate_equal_brute_force(seed):
    X, y, neurons, bias, output_bias = tiny_problem(seed)
    result = landscape.global_optimum(X, y, neurons, bias=bias, output_bias=output_bias, certificate=True)
    expected = brute_force(X, y, neurons, bias, output_bias)
    assert result.status == result.certificate.check().status == "optimal"
    assert result.bound <= expected == pytest.approx(result.value, rel=1e-7, abs=1e-10)


@pytest.mark.parametrize("shape", [(14, 1, 2), (7, 2, 2), (10, 6, 1)])
def test_search_equals_the_exhaustive_walk(shape):
    X, y = teacher(*shape, 0.5, 1)
    found, walked = (
        landscape.global_optimum(X, y, shape[2], output_bias=True, method=each)
        for each in ("search", "exhaustive")
    )
    assert found.status == walked.status == "optimal"
    assert found.value == pytest.approx(walked.value, rel=1e-7, abs=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_kink_search_equals_the_general_search(seed):
    X, y = teacher(120, 1, 2, 0.3, seed)
    X = X.round(2)
    line = landscape.global_optimum(X, y, 2)
    general = landscape.global_optimum(np.column_stack([X, np.ones(len(X))]), y, 2, bias=False)
    assert (line.solver, general.solver) == ("kink search", "branch and bound")
    assert line.status == general.status == "optimal"
    assert line.value == pytest.approx(general.value, rel=1e-7)


@pytest.mark.parametrize("grid", [False, True])
def test_units_and_origins_change_nothing(grid):
    X, y = teacher(25, 2, 2, 0.3, 2)
    X = X.round() / 10 if grid else X
    plain = landscape.global_optimum(X, y, 2, output_bias=True)
    moved = np.column_stack([X[:, 0] * 1e-6, X[:, 1] * 1e3 + 1e6, np.full(25, 7.1), X[:, 0] * 3])
    result = landscape.global_optimum(moved, 500 - 1e4 * y, 2, output_bias=True)
    assert result.status == "optimal"
    assert result.value == pytest.approx(plain.value * 1e8, rel=1e-7)


def test_no_box_on_the_weights():
    result = landscape.global_optimum([0, 0.5, 1, 1 + 1e-6], [0, 0, 0, 5])
    assert result.status == "optimal"
    assert result.value < 1e-9
    assert np.abs(result.network.weights).max() > 4e6


@pytest.mark.parametrize("bias", [True, False])
def test_inputs_without_spread(bias):
    result = landscape.global_optimum(np.zeros((3, 2)), [1, 2, 3], 2, bias=bias)
    assert (result.status, result.value) == ("optimal", pytest.approx(2 if bias else 14))


def test_time_limit_leaves_a_valid_bound():
    X, y = teacher(60, 2, 3, 1.0, 0)
    result = landscape.global_optimum(X, y, 3, time_limit=1e-3, certificate=True)
    assert result.status == "limit"
    assert 0 <= result.bound < result.value == result.network.loss(X, y)
    assert result.certificate.check().status == "feasible"


def test_interrupt_keeps_the_ladders_bound(monkeypatch):
    X, y = teacher(60, 2, 3, 1.0, 0)
    advance = search.BranchAndBound._prove

    def prove(self, *arguments):
        if self.bound > 0:
            raise KeyboardInterrupt
        advance(self, *arguments)

    monkeypatch.setattr(search.BranchAndBound, "_prove", prove)
    result = landscape.global_optimum(X, y, 3, certificate=True)
    assert result.status == "limit"
    assert "Interrupted" in result.message
    assert 0 < result.bound == pytest.approx(result.certificate.check().bound)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"y": [1, 2]}, "one target for each row"),
        ({"X": [0, np.nan, 1]}, "finite"),
        ({"neurons": 0}, "neurons must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"method": "fast"}, "method must be"),
        (
            {"X": teacher(40, 9, 1, 0, 0)[0], "y": np.ones(40), "method": "exhaustive"},
            "up to .* cells.*search",
        ),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(InputError, match=words):
        landscape.global_optimum(**{"X": [0, 1, 2], "y": [1, 2, 3]} | options)


def test_import_is_light():
    code = "import sys, cvxnn.landscape; sys.exit(bool({'torch', 'cvxpy', 'sklearn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
