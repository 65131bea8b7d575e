"""The blocks of functions that a Bayesian fit may use. Each has one prior variance, so it is used or not as a
whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement, product

import numpy as np
from scipy.linalg import lapack, solve_triangular

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.holdout import Indices
from cvxnn.model.basis import Basis
from cvxnn.nn.fitting.bayes.lengths import gaussian_kernel

_MOST_PRODUCTS = 320
_MOST_CUBICS = 130
_MOST_CURVES = 40
_ALIKE = 4
_CENTERS_FROM = 900


@dataclass(frozen=True, eq=False)
class Block:
    """Some entries of one family of a `Basis`. The features are their functions times `mixing`.

    Attributes:
        fixed: A prior variance that the evidence may not change.
    """

    family: str
    entries: Array
    mixing: Array
    fixed: float | None = None

    @property
    def degree(self) -> float:
        return np.count_nonzero(self.entries, axis=0).max(initial=1) if self.family == "monomials" else np.inf


def basis_of(blocks: Sequence[Block], columns: int) -> Basis:
    """The blocks must come in the order of the families."""

    def entries(family: str) -> list[Array]:
        return [block.entries for block in blocks if block.family == family]

    return Basis(
        np.hstack(entries("monomials")).astype(np.intp),
        np.hstack([np.zeros((2 * columns + 1, 0)), *entries("bumps")]),
        next(iter(entries("maxima")), np.zeros((0, 1, columns + 1))),
    )


def polynomial_blocks(inputs: Iterable[int], contexts: Iterable[int], indicators: Indices) -> Iterator[Block]:
    """The affine terms, then each kind of quadratic and cubic term that is not too many. Arguments are
    columns. 0/1 columns with the same entry of `indicators`, if it is not −1, have no product worth
    having."""
    u, c, groups = [i + 1 for i in inputs], [i + 1 for i in contexts], [-1, *indicators.tolist()]

    def useful(terms: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
        return [t for t in terms if not any(groups[i] == groups[j] >= 0 for i, j in combinations(t, 2))]

    # Slopes keep a broad prior. The evidence would shrink one that the log cannot show to a confident zero.
    yield _monomials([(0,), *((i,) for i in u + c)], fixed=2.0)
    # Inputs are often alike machines. A sum over the inputs learns what they share from all of them at once.
    if len(alike := [i for i in u if groups[i] < 0]) >= _ALIKE and len(u) + len(c) <= _MOST_CURVES:
        for rest in (0, *c):
            yield from (
                _summed([(*[i] * power, rest) for i in alike]) for power in (1, 2) if power > 1 or rest
            )
        yield _summed([(i, i, i) for i in alike])
    room = _MOST_PRODUCTS
    squares, of_context = [(i, i) for i in u], list(combinations_with_replacement(c, 2))
    for terms in map(useful, (squares, of_context, product(u, c), combinations(u, 2))):
        if 0 < len(terms) <= room:
            room -= len(terms)
            yield _monomials(terms)
    if len(u) + len(c) <= _MOST_CURVES:
        room, cubics = _MOST_CUBICS, useful(combinations_with_replacement(u + c, 3))
        kinds: dict[tuple[int, bool], list[tuple[int, ...]]] = {}
        for term in cubics:
            own = [i for i in term if i in u]
            kinds.setdefault((len(own), len(set(own)) > 1), []).append(term)
        for kind in sorted(kinds.values(), key=len):
            if len(kind) <= room:
                room -= len(kind)
                yield _monomials(kind)


def _monomials(terms: Sequence[tuple[int, ...]], fixed: float | None = None) -> Block:
    indices = np.array([(*term, 0, 0)[:3] for term in terms]).T
    return Block("monomials", indices, np.eye(len(terms)), fixed)


def _summed(terms: Sequence[tuple[int, ...]]) -> Block:
    return replace(_monomials(terms), mixing=np.ones((len(terms), 1)))


def bump_blocks(rows: Array, rates: Array, gain: Array, n_inputs: int, measured: Mask) -> Iterator[Block]:
    """Gaussian processes: along each `measured` column alone, over the context, and over all columns. Few
    rows get one over each input with the context, and many rows a finer one over all. Their heights grow as
    `exp(gain · row)`."""
    columns, many = rows.shape[1], len(rows) > 1500
    rows, context = rows[:_CENTERS_FROM], np.arange(columns) >= n_inputs
    for column in np.flatnonzero(np.ptp(rows, axis=0) * measured) if columns <= _MOST_CURVES else ():
        yield _bumps(rows, 1.2 * np.eye(columns)[column], gain, 7)
    if context.sum() > 1:
        yield _bumps(rows, 2 * rates * context, gain, 50)
    inputs = np.flatnonzero(measured[:n_inputs])
    each = min(60, 300 // (len(inputs) or 1))
    for i in inputs if context.any() and len(inputs) > 1 and each >= 30 and not many else ():
        yield _bumps(rows, np.where(np.arange(columns) == i, 1.0, 1.2 * rates * context), gain, each)
    yield _bumps(rows, rates, gain, 300 if many else 240)
    if many:
        yield _bumps(rows, 2 * rates, gain, 200)


def _bumps(rows: Array, rates: Array, gain: Array, most: int) -> Block:
    """Nyström features of a Gaussian kernel, on the rows that a pivoted Cholesky factorisation picks."""
    scaled = rows * rates
    factor, order, rank, _ = lapack.dpstrf(gaussian_kernel(scaled, scaled).T, tol=1e-7, overwrite_a=True)
    count = min(rank, most)
    centers = scaled[order[:count] - 1]
    squares = np.tile(rates[:, None] ** 2 / -2, count)
    exponents = np.vstack((np.square(centers).sum(axis=1) / -2, (centers * rates + gain).T, squares))
    return Block("bumps", exponents, solve_triangular(factor[:count, :count], np.eye(count)))


def kink_block(maxima: Array, heights: Array) -> Block:
    """The prior is broad and fixed: the pieces were fitted to the same rows, and the evidence must pay for
    them."""
    each = maxima[0, 1:].size
    slopes = np.sqrt(np.square(maxima[:, 1:]).mean(axis=(1, 2))) * abs(heights)
    return Block("maxima", maxima, np.diag(np.r_[abs(heights), slopes.repeat(each)]), fixed=1.0)
