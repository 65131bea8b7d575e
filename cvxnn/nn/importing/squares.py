"""Proving a square convex, by writing it as a sum of units `relu(q)²` with each q convex.

    v affine                                    v² = relu(v)² + relu(−v)²
    v = a·p right of p = 0, and b·p left of it  v² = relu(|a| p)² + relu(−|b| p)²,  with p affine unless b = 0
    v a non-negative sum of non-negative units  v² = relu(v)², and so for −v

The second line covers ReLU, leaky ReLU and abs. Values are rows of weights on a 1 and on all earlier units.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model.curves import RELU
from cvxnn.nn.importing.blocks import Block


def square_roots(blocks: Sequence[Block], values: Block) -> tuple[Block, list[int]] | None:
    """The q for some values, and the value that each belongs to; None if a square cannot be proven convex."""
    first = 1 + len(blocks[0].bias)
    places = [(k, unit) for k, block in enumerate(blocks) for unit in range(len(block.bias))]
    sums = cache(lambda k: blocks[k].dense(blocks))
    never_negative = np.concatenate([[True], *(block.leak == 0 for block in blocks)])
    roots, owners = [], []
    for owner, v in enumerate(values.dense(blocks)):
        if not v[first:].any():
            found = [v, -v]
        else:
            last = np.flatnonzero(v)[-1]
            k, unit = places[last - 1]
            p, rest = sums(k)[unit], v * (np.arange(len(v)) != last)
            share = ratios(rest[None], p[None])[0]
            right, left = abs(v[last] + share), abs(v[last] * blocks[k].leak[unit] + share)
            if blocks[k].curve == RELU and not np.isnan(share) and not (left and p[first:].any()):
                found = [right * p, -left * p] if left else [right * p]
            elif never_negative[v != 0].all() and (v.min() >= 0 or v.max() <= 0):
                found = [abs(v)]
            else:
                return None
        roots += found
        owners += [owner] * len(found)
    return Block.from_dense(np.array(roots), blocks), owners


def ratios(a: Array, b: Array) -> Array:
    """For each row, the number by which b's gives a's, up to rounding; NaN where there is none."""
    pivots = np.arange(len(b)), abs(b).argmax(axis=1)
    factors = a[pivots] / np.where(b[pivots] == 0, 1.0, b[pivots])
    return np.where(np.isclose(a, factors[:, None] * b, rtol=1e-13, atol=0).all(axis=1), factors, np.nan)
