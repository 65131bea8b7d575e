from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

from cvxnn import InputError, landscape
from cvxnn.landscape.cells import Arrangement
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
    arrangement, cells = Arrangement.of(Inputs(X, True)), landscape.list_cells(X)
    arrangement.estimate = 10**9  # too many to list, so that the draws come from vertices
    seen, counts = np.unique(arrangement.sample(1200, np.random.default_rng(0)), axis=0, return_counts=True)
    assert np.array_equal(seen, np.unique(cells, axis=0))
    assert chisquare(counts).pvalue > 0.001


def test_interval_holds_the_true_share():
    X, y = teacher(7, 2, 1, 0.5, 0)
    share = np.mean([landscape.fit_cell(X, y, cell).genuine for cell in landscape.list_cells(X)])
    low, high = landscape.genuine_share(X, y, draws=150, confidence=0.99).interval
    assert 0 < low < share < high < low + 0.25
