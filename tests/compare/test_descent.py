import numpy as np
import pytest
import torch

import cvxnn
from cvxnn import compare
from cvxnn.nn.descent import descend
from tests.reference.random_problems import random_weights


def test_it_finds_a_known_minimum_in_any_shape_and_units():
    upper = np.array([[1e-3, 1.0], [1e4, 2.0], [5.0, 0.0]])
    target = torch.tensor(upper * [[0.3, 2.0]])
    found = descend(lambda x: (x - target).abs().sum(dim=(1, 2)), -upper, upper, starts=5, paths=True)
    scale = np.maximum(upper, 1e-9)
    assert abs((found.paths[-1] - upper * [[0.3, 1.0]]) / scale).max() < 2e-3
    assert (abs(found.paths) <= upper).all()
    assert found.values.shape == (301, 5)
    assert (np.diff(found.values, axis=0) <= 0).all() and (np.diff(found.seconds) >= 0).all()


def test_it_nears_the_proven_optimum_and_never_beats_it():
    model = cvxnn.ConvexModel.from_weights(*random_weights(np.random.default_rng(0), 4, (16, 16)))
    exact = cvxnn.minimize(model, (-1, 1))
    found = descend(model.to_torch(), -np.ones(4), np.ones(4), starts=16)
    np.testing.assert_allclose(model.predict(found.points), found.values[-1], atol=1e-12)
    assert exact.bound - 1e-12 <= found.values.min() <= exact.value + 1e-4


def test_crossed_bounds_are_refused():
    with pytest.raises(cvxnn.InputError, match="lower end"):
        descend(torch.abs, [1], [0])


def test_batches_too_large_to_hold_are_refused():
    model = cvxnn.ConvexModel.from_weights(*random_weights(np.random.default_rng(0), 2, (600,)))
    problem, many = cvxnn.Problem(model, (-1, 1)), 100_000
    for call in (
        lambda: compare.control_input(problem, starts=many, steps=10**6),
        lambda: compare.control_input(problem, starts=many, steps=1),
        lambda: compare.clustering([[0], [1]], 2, starts=many, steps=10**6),
        lambda: descend(torch.abs, np.zeros(600), np.ones(600), starts=many, steps=1),
        lambda: descend(torch.abs, [0, 0], [1, 1], starts=many, paths=True),
    ):
        with pytest.raises(cvxnn.InputError, match="past the limit of 50,000,000"):
            call()
