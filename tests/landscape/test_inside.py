import numpy as np
import pytest
from scipy.optimize import minimize

from cvxnn import InputError, landscape
from tests.landscape.brute_force import brute_force, teacher

X, Y = [0, 1, 2], [-1, 2, 2]


def test_kinds_of_cell():
    outside, continuum = landscape.fit_cell(X, Y, [0, 1, 1]), landscape.fit_cell(X, Y, [0, 0, 1])
    assert (outside.genuine, outside.unique, continuum.genuine, continuum.unique) == (
        False,
        True,
        True,
        False,
    )
    assert [outside.free_value, outside.value, continuum.value] == pytest.approx([1, 1.8, 5])
    assert (continuum.network.preactivations(X)[:, 0] > 0).tolist() == [False, False, True]


@pytest.mark.parametrize("seed", range(4))
def test_solution_set_is_the_pseudoinverses(seed):
    samples, y = teacher(7, 2, 2, 0.5, seed)
    samples = np.column_stack([samples * [1, 30] + 2, np.zeros(7), samples[:, 0] * 5][: 1 + seed])
    pattern, rows = landscape.sample_cells(samples, 2, seed=seed).T, np.column_stack([samples, np.ones(7)])
    design = np.column_stack([pattern[:, :1] * rows, pattern[:, 1:] * rows, np.ones(7)])
    fit, inverse = landscape.fit_cell(samples, y, pattern, output_bias=True), np.linalg.pinv(design, 1e-12)
    assert fit.solution == pytest.approx(inverse @ y, abs=1e-7)
    assert fit.null_space @ fit.null_space.T == pytest.approx(
        np.eye(len(inverse)) - inverse @ design, abs=1e-7
    )
    assert fit.genuine <= (fit.value == pytest.approx(fit.free_value, abs=1e-9))


def test_impossible_pattern():
    with pytest.raises(InputError, match="No weights activate"):
        landscape.fit_cell(X, Y, [1, 0, 1])


def test_cross_entropy_equals_logistic_regression():
    x, labels = np.arange(1.0, 9), np.array([1, 0, 1, 1, 1, 0, 1, 1])
    fit = landscape.fit_cell(x, labels, np.ones(8), loss="cross_entropy")
    expected = minimize(lambda w: np.logaddexp(0, (1 - 2 * labels) * (w[0] * x + w[1])).sum(), [0, 0])
    assert (fit.genuine, fit.attained, fit.value) == (True, True, pytest.approx(expected.fun))
    assert fit.solution == pytest.approx(expected.x, abs=1e-3)


def test_cross_entropy_without_a_minimiser():
    fit = landscape.fit_cell(X, [0, 1, 1], [0, 1, 1], loss="cross_entropy")
    assert (fit.attained, fit.value) == (False, pytest.approx(np.log(2)))
    assert np.logaddexp(0, [1, -1, -1] * fit.network.predict(X)).sum() == pytest.approx(fit.value)


def test_minima_by_kind():
    found = [(round(each.value, 9), each.kind, each.unique) for each in landscape.local_minima(X, Y)]
    assert found == [
        (1.8, "boundary", True),
        (5, "genuine", False),
        (8, "genuine", False),
        (9, "genuine", False),
    ]


@pytest.mark.parametrize("shape", [(7, 2, 1), (4, 1, 2)])
def test_no_small_step_improves_a_listed_minimum(shape):
    samples, y = teacher(*shape, 1.0, 1)
    minima, rng = landscape.local_minima(samples, y, shape[2]), np.random.default_rng(0)
    assert minima[0].value == pytest.approx(brute_force(samples, y, shape[2]), abs=1e-9)
    rows = np.column_stack([samples, np.ones(len(y))])
    for minimum in minima:
        moved = minimum.network.hidden + 1e-5 * rng.normal(size=(500, *minimum.network.hidden.shape))
        losses = np.sum((minimum.network.output_weights @ np.maximum(moved @ rows.T, 0) - y) ** 2, axis=1)
        assert losses.min() >= minimum.value - 1e-12
