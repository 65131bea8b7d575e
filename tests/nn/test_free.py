import numpy as np
import pytest

import cvxnn

X = np.random.default_rng(0).uniform(-1.5, 1.5, (400, 1))
GRID = np.linspace(-1.4, 1.4, 281)


def two_wells(x):
    return (x**2 - 1) ** 2 + 0.3 * x


def test_a_free_fit_finds_the_deeper_of_two_wells_in_each_context():
    side = np.random.default_rng(1).uniform(-1, 1, 400)
    model = cvxnn.fit(X, two_wells(X[:, 0]) + 0.6 * side * X[:, 0], side, curvature="free", steps=600)
    assert (model.curvature, model.hidden) == (("free",), (32, 32)) and model.uncertainty and model.region
    for c in (-0.9, 0.5):
        truth, predicted = two_wells(GRID) + 0.6 * c * GRID, model.predict(GRID, c)
        assert truth[predicted.argmin()] < truth.min() + 0.02
        assert predicted.min() == pytest.approx(truth.min(), abs=0.05)


def test_a_convex_fit_says_when_a_free_one_is_better():
    notes = cvxnn.fit(X, two_wells(X), hidden=(8,), steps=300).report.notes
    assert [note.startswith("'y' bends both ways") for note in notes if "Fit again" in note] == [True]


def test_what_a_free_network_cannot_be():
    with pytest.raises(cvxnn.InputError, match="monotone"):
        cvxnn.fit(X, X, curvature="free", monotone={0: "increasing"})
    with pytest.raises(cvxnn.InputError, match="all free, or none"):
        cvxnn.fit(X, np.c_[X, X], curvature=["free", "convex"])
