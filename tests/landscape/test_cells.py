from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

from cvxnn import InputError, landscape
from cvxnn.landscape.cells.arrangement import Arrangement
from cvxnn.landscape.problem import Inputs
from tests.landscape.brute_force import ray_features, teacher, tiny_problem


@pytest.mark.parametrize(("inputs", "count"), [(1, 4), (2, 14), (3, 104), (4, 1882)])
def test_threshold_functions_of_the_cube(inputs, count):
    cube = list(product((0, 1), repeat=inputs))
    assert landscape.count_cells(cube) == len(np.unique(landscape.list_cells(cube), axis=0)) == count


@pytest.mark.parametrize(("shape", "count"), [((40, 2), 1562), ((12, 3), 464), ((10, 7), 1004)])
def test_general_position(shape, count):
    X = teacher(*shape, 1, 0, 0)[0]
    assert landscape.count_cells(X) == landscape.estimate_cells(X) == count


@pytest.mark.parametrize("seed", range(0, 45, 3))
def test_degenerate_samples(seed):
    X, _, _, bias, _ = tiny_problem(seed)
    expected = {tuple(cell.sum(axis=1) > 0) for cell in ray_features(X, bias)}
    assert set(map(tuple, landscape.list_cells(X, bias))) == expected
    assert landscape.count_cells(X * 0.1, bias) == len(expected)


def test_a_walk_that_cannot_end_is_refused():
    with pytest.raises(InputError, match=r"up to .*e\d+ cells.*sample_cells"):
        landscape.count_cells(teacher(500, 8, 1, 0, 0)[0])


@pytest.mark.parametrize("X", [list(product(range(3), repeat=2)), teacher(6, 3, 1, 0, 0)[0]])
def test_sampled_cells_are_uniform(X):
    arrangement, cells = Arrangement(Inputs(X, True)), landscape.list_cells(X)
    arrangement.estimate = 10**9  # too many to list, so that the draws come from vertices
    seen, counts = np.unique(arrangement.sample(1200, np.random.default_rng(0)), axis=0, return_counts=True)
    assert np.array_equal(seen, np.unique(cells, axis=0))
    assert chisquare(counts).pvalue > 0.001


def test_interval_holds_the_true_share():
    X, y = teacher(7, 2, 1, 0.5, 0)
    share = np.mean([landscape.fit_cell(X, y, cell).genuine for cell in landscape.list_cells(X)])
    low, high = landscape.genuine_share(X, y, draws=150, confidence=0.99).interval
    assert 0 < low < share < high < low + 0.25


def exact_cell_count(X):
    """In rational arithmetic: a hyperplane adds as many cells as the others cut it into."""

    def count(rows):
        if not rows:
            return 1
        first, rest = rows[0], rows[1:]
        k = next((k for k, entry in enumerate(first) if entry), None)
        if k is None:
            return 0
        restricted = [[a - row[k] / first[k] * b for a, b in zip(row, first, strict=True)] for row in rest]
        return count(rest) + count(restricted)

    return count([[Fraction(entry) for entry in (*row, 1)] for row in X])


def nearly_degenerate(seed):
    """Decimal text: rows that nearly repeat or lie in line, or whole degrees Fahrenheit in Celsius."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(6, 10), rng.integers(2, 6)))
    noise = 10 ** rng.uniform(-8.5, -5) * rng.normal(size=X.shape)
    if seed % 3 == 0:
        X[1] = X[0] + noise[0]
    elif seed % 3 == 1:
        X[2] = (X[0] + X[1]) / 2 + noise[0]
    else:
        X = ((rng.integers(70, 76, X.shape) - 32) / 1.8).round(4)
    return [[repr(entry) for entry in row] for row in X.tolist()]


@pytest.mark.parametrize("seed", range(60))
def test_nearly_degenerate_samples_have_their_exact_count(seed):
    text = nearly_degenerate(seed)
    cells = landscape.list_cells(np.array(text, float))
    assert len(cells) == len(np.unique(cells, axis=0)) == exact_cell_count(text)


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_weight_decay_is_proven_on_nearly_degenerate_samples(seed):
    X = np.array(nearly_degenerate(seed), float)
    y = np.random.default_rng(seed).normal(size=len(X))
    result, nearby = (landscape.weight_decay_optimum(rows, y, 0.1) for rows in (X, X.round(3)))
    assert result.status == "optimal" and result.value == pytest.approx(nearby.value, rel=0.02)


@pytest.mark.parametrize("digits", [12, 14, 16])
def test_a_grid_written_with_fewer_digits_is_still_a_grid(digits):
    grid = np.array(list(product(range(4), range(3))))
    assert landscape.count_cells((grid / 3 + 1 / 7).round(digits)) == exact_cell_count(grid.tolist())
