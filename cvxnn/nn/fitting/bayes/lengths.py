"""How quickly an output varies along each column, by the evidence of a Gaussian process on a sample.

The kernel is `a² exp(−‖(s − s′) ∘ rates‖² / 2) + σ² δ + linear`, and the gradient of minus the log evidence
in a parameter θ is `tr((K⁻¹ − α αᵀ) ∂K/∂θ) / 2`, with `α = K⁻¹ y` (Rasmussen and Williams, 2006, section
5.4).
"""

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize

from cvxnn._core.arrays import Array
from cvxnn.model.basis import with_ones

_ROWS = 400
_MOST_GAIN = 1.5


def gaussian_kernel(first: Array, second: Array) -> Array:
    halves = [np.square(rows).sum(axis=1) / 2 for rows in (first, second)]
    return np.exp(np.maximum(first @ second.T - halves[0][:, None] - halves[1], -50.0))


def fit_gain(rows: Array, sizes: Array, n_inputs: int) -> Array:
    """How the logarithm of an output's size grows with each context column. A plant's output, and all that
    its settings do to it, mostly scale with the load. Zero unless the output keeps one sign."""
    gain, context = np.zeros(rows.shape[1]), rows[:, n_inputs:]
    if context.size and (sizes.min() > 0 or sizes.max() < 0):
        slopes = np.linalg.lstsq(with_ones(context), np.log(abs(sizes)), rcond=1e-3)[0][1:]
        gain[n_inputs:] = slopes / max(abs(context @ slopes).max() / _MOST_GAIN, 1)
    return gain


def fit_rates(rows: Array, targets: Array) -> Array:
    """One over each column's length scale, from the first of some shuffled, standardised rows."""
    rows, targets = rows[:_ROWS], targets[:_ROWS]
    linear, diagonal = 1 + rows @ rows.T, np.diag_indices(len(rows))

    def misfit(logs: Array) -> tuple[float, Array]:
        height, noise, scaled = np.exp(2 * logs[0]), np.exp(2 * logs[1]), rows * np.exp(logs[2:])
        smooth = height * gaussian_kernel(scaled, scaled)
        kernel = smooth + linear
        kernel[diagonal] += noise
        factor = cholesky(kernel.T, overwrite_a=True, check_finite=False)
        inverse = lapack.dpotri(factor)[0]
        inverse = inverse + np.triu(inverse, 1).T
        alpha = inverse @ targets
        inverse -= np.outer(alpha, alpha)
        smooth *= inverse
        sums = smooth.sum(axis=1)
        by_rates = (scaled * (smooth @ scaled)).sum(axis=0) - sums @ scaled**2
        value = targets @ alpha / 2 + np.log(factor.diagonal()).sum()
        return value, np.r_[sums.sum(), noise * inverse.trace(), by_rates]

    start = np.r_[0.0, -2.0, np.full(rows.shape[1], -np.log(rows.shape[1]) / 2)]
    ends = [(-4.0, 3.0), (-6.0, 0.5), *[(-5.0, 1.5)] * rows.shape[1]]
    found = minimize(
        misfit, start, jac=True, method="L-BFGS-B", bounds=ends, options={"maxfun": 25, "ftol": 1e-4}
    )
    return np.exp(found.x[2:])
