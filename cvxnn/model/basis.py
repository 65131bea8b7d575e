"""The functions on which a Bayesian fit is linear."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError


@dataclass(frozen=True, eq=False)
class Basis:
    """Three families of functions of a standardised row `s`, with `t = [1, s]`.

    Attributes:
        monomials: (3, count) indices; the functions are `t[i] t[j] t[k]`.
        bumps: (1 + 2 columns, count); the functions are `exp([t, s²] · bump)`, which are Gaussian.
        maxima: (count, pieces, 1 + columns). Each is a smoothed maximum `log Σ exp(piece · t)` of affine
            pieces, which can model a kink. See `smooth_maxima` for its functions.
    """

    monomials: NDArray[np.intp]
    bumps: Array
    maxima: Array

    def __post_init__(self) -> None:
        width = self.maxima.shape[2] if self.maxima.ndim == 3 and self.maxima.shape[1] else 0
        shapes = self.monomials.shape[:-1], self.bumps.shape[:-1]
        if shapes != ((3,), (2 * width - 1,)) or not np.isin(self.monomials, range(width)).all():
            raise InputError("The arrays of the model's uncertainty do not fit together.")

    @property
    def size(self) -> int:
        count, pieces, width = self.maxima.shape
        return self.monomials.shape[1] + self.bumps.shape[1] + count * (1 + (pieces - 1) * width)

    def __call__(self, rows: Array) -> Array:
        """Shape (n, columns) to (n, size)."""
        t = with_ones(rows)
        parts = [products(t, self.monomials), self._bumps(t)]
        if len(self.maxima):
            parts += smooth_maxima(t, self.maxima)
        return np.concatenate(parts, axis=1)

    def _bumps(self, t: Array) -> Array:
        exponents = np.concatenate((t, t[:, 1:] ** 2), axis=1) @ self.bumps
        return np.exp(np.maximum(exponents, -50.0, out=exponents), out=exponents)  # no slow subnormals

    def value_and_gradient(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """`self(rows) @ weights`, and its gradient at each row."""
        t, (count, pieces, width) = with_ones(rows), self.maxima.shape
        on_monomials, on_bumps, on_maxima, on_gated = np.split(
            weights, np.cumsum([self.monomials.shape[1], self.bumps.shape[1], count])
        )
        bumps = self._bumps(t)
        pulled = bumps @ (self.bumps * on_bumps).T
        value, gradient = bumps @ on_bumps, pulled[:, :width].copy()
        gradient[:, 1:] += 2 * rows * pulled[:, width:]
        factors = t.T[self.monomials]
        for k, index in enumerate(self.monomials):
            others = factors[k - 1] * factors[k - 2]
            gradient += others.T @ (np.eye(width)[index] * on_monomials[:, None])
        value += on_monomials @ (others * factors[2])
        if count:
            shares, maxima = _softmax(t, self.maxima)
            slopes = np.pad(on_gated.reshape(count, pieces - 1, width), ((0, 0), (1, 0), (0, 0)))
            lines = np.tensordot(t, slopes, (1, 2))
            blend = (shares * lines).sum(axis=2, keepdims=True)
            value += maxima @ on_maxima + blend.sum(axis=(1, 2))
            gradient += np.tensordot(shares * (on_maxima[:, None] + lines - blend), self.maxima)
            gradient += np.tensordot(shares, slopes)
        return value, gradient[:, 1:]


def with_ones(rows: Array) -> Array:
    return np.concatenate((np.ones((len(rows), 1)), rows), axis=1)


def products(t: Array, monomials: NDArray[np.intp]) -> Array:
    """The monomials at rows of `[1, s]`."""
    first, second, third = t.T[monomials]
    return (first * second * third).T


def smooth_maxima(t: Array, maxima: Array) -> list[Array]:
    """Each maximum's value; and its derivatives in its pieces, `softmax(pieces · t) ⊗ t`, less those in the
    first piece, which follow from the others. A linear fit on these carries the uncertainty of the kinks'
    places.
    """
    shares, values = _softmax(t, maxima)
    return [values, (shares[:, :, 1:, None] * t[:, None, None]).reshape(len(t), maxima[:, 1:].size)]


def _softmax(t: Array, maxima: Array) -> tuple[Array, Array]:
    count, pieces, width = maxima.shape
    # Rows come last, so that the sums over a few pieces run along whole rows of memory.
    lines = (maxima.reshape(-1, width) @ t.T).reshape(count, pieces, len(t))
    top = lines.max(axis=1, keepdims=True)
    shares = np.exp(np.maximum(lines - top, -50.0))
    total = shares.sum(axis=1, keepdims=True)
    return (shares / total).transpose(2, 0, 1), (top + np.log(total))[:, 0].T
