import numpy as np
import pytest
import torch
from scipy.optimize import linprog

import cvxnn
from cvxnn.nn import PICNN, Scaling


@pytest.mark.parametrize("pieces", [1, 2, 7, 200])
def test_nested_relus_give_the_maximum_and_its_least_value(pieces):
    rng = np.random.default_rng(pieces)
    slopes, intercepts, rows = rng.normal(size=(pieces, 3)), rng.normal(size=pieces), rng.normal(size=(99, 3))
    model = cvxnn.ConvexModel.from_max_affine(slopes, intercepts)
    np.testing.assert_allclose(model.predict(rows), (rows @ slopes.T + intercepts).max(axis=1), atol=1e-12)
    plain = linprog(
        [0, 0, 0, 1], np.c_[slopes, -np.ones(pieces)], -intercepts, bounds=[(-1, 1)] * 3 + [(None, None)]
    )
    result = cvxnn.minimize(model, (-1, 1))
    assert (result.status, result.value) == ("optimal", pytest.approx(plain.fun))


def test_pieces_that_do_not_match_are_refused():
    with pytest.raises(cvxnn.InputError, match="one intercept"):
        cvxnn.ConvexModel.from_max_affine([[1, 2], [3, 4]], [0])


def test_nonnegative_weights_on_both_signs_give_the_same_function():
    torch.manual_seed(0)
    network = PICNN(3, 2, (5, 4))
    for parameter in network.parameters():
        parameter.data += 0.5 * torch.randn(parameter.shape)
    model = network.freeze(input_scaling=Scaling(np.array([1.0, -2, 0]), np.ones(3)))
    doubled, (u, c) = model.to_nonnegative(), np.hsplit(np.random.default_rng(0).normal(size=(50, 5)), [3])
    assert min(weights.min() for weights in (*doubled.input_weights, *doubled.hidden_weights)) >= 0
    np.testing.assert_allclose(doubled.predict(np.c_[u, -u], c), model.predict(u, c))
    with pytest.raises(cvxnn.NotConvexError, match="concave"):
        cvxnn.nn.ICNN(2, curvature="concave").freeze().to_nonnegative()
