import numpy as np
import pytest
from scipy.stats import multivariate_normal

from cvxnn._core.holdout import correlation_time
from cvxnn.model.basis import Basis
from cvxnn.model.off_columns import OffColumns
from cvxnn.nn.fitting.bayes import evidence
from cvxnn.nn.fitting.bayes.fit import BayesianFit


def posterior(rows, targets, ages=None):
    count, columns = rows.shape
    offset, unit = targets.mean(), targets.std()
    standard, everywhere = (targets - offset) / unit, np.ones(count, bool)
    fit = BayesianFit(
        rows, standard, np.ones(count), ages, everywhere, columns, 1, 0.0, np.random.default_rng(0)
    )
    return fit.posterior(
        np.zeros(columns), np.ones(columns), offset, unit, OffColumns(np.zeros(fit.n_inputs))
    )


def test_the_posterior_and_evidence_match_the_gaussian_process_form():
    random = np.random.default_rng(0)
    table, variances, noise = random.normal(size=(30, 6)), random.uniform(0.1, 2, 5), 0.3
    features, targets = table[:, :5], table[:, 5]
    found = evidence.solve(evidence.Moments(table.T @ table, 30), variances, noise)
    kernel = features * variances @ features.T + noise * np.eye(30)
    gain = variances[:, None] * features.T @ np.linalg.inv(kernel)
    np.testing.assert_allclose(found.mean, gain @ targets)
    np.testing.assert_allclose(
        found.root @ found.root.T, (np.eye(5) - gain @ features) * variances, atol=1e-10
    )
    assert found.log_evidence - 15 * np.log(2 * np.pi) == pytest.approx(
        multivariate_normal(cov=kernel).logpdf(targets)
    )


@pytest.mark.parametrize("maxima", [(0, 1), (1, 4), (3, 2)])
def test_the_gradient_matches_finite_differences(maxima):
    random = np.random.default_rng(1)
    bumps = np.vstack((random.normal(size=(4, 5)), -random.random((3, 5))))
    basis = Basis(random.integers(4, size=(3, 9)), bumps, random.normal(size=(*maxima, 4)))
    rows, weights = random.normal(size=(7, 3)), random.normal(size=basis.size)
    value, gradient = basis.value_and_gradient(rows, weights)
    np.testing.assert_allclose(value, basis(rows) @ weights)
    differences = [(basis(rows + step) - basis(rows - step)) @ weights / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient, np.transpose(differences), atol=1e-6)


@pytest.mark.parametrize(
    "truth",
    [lambda X: np.exp(0.6 * X[:, 0]) + np.sin(X[:, 1] * X[:, 2]), lambda X: X.max(axis=1)],
    ids=["smooth", "kinked"],
)
def test_errors_are_small_and_about_as_large_as_claimed(truth):
    random = np.random.default_rng(2)
    X, fresh = random.uniform(-1.7, 1.7, (2, 500, 3))
    mean, variance = posterior(X, truth(X) + random.normal(0, 0.05, 500)).level(fresh)
    errors = mean - truth(fresh)
    assert errors.std() < 0.035
    assert 0.6 < np.sqrt(np.mean(errors**2 / variance)) < 1.6


def test_a_drifting_plant_is_known_as_it_is_now():
    random = np.random.default_rng(3)
    X, ages = random.uniform(-1.7, 1.7, (600, 2)), np.linspace(1, 0, 600)
    now = (X**2).sum(axis=1)
    mean, variance = posterior(X, now - 2 * ages + random.normal(0, 0.1, 600), ages).level(X)
    assert abs(mean - now).max() < 0.25
    assert (abs(mean - now) < 2 * np.sqrt(variance)).mean() > 0.9


def test_the_correlation_time_of_an_autoregression():
    noise = np.random.default_rng(4).normal(size=40_000)
    assert correlation_time(noise) == pytest.approx(1, abs=0.1)
    assert correlation_time(np.convolve(noise, 0.8 ** np.arange(60))) == pytest.approx(1.8 / 0.2, rel=0.12)
