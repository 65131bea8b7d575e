"""The smooth units σ that a convex network may have in place of some ReLUs:

    SQUARE      max(p, 0)²                          so p² is σ(p) + σ(−p)
    SOFTPLUS    log(1 + eᵖ)
    ELU         eᵖ left of zero, 1 + p right of it   the usual ELU plus 1

Like a ReLU, each is convex, never falls, and is never negative, so the same sign rules hold. The formulas
take numbers or arrays. Kernels compile them, and those of the square also run on fractions.
"""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from cvxnn._core.errors import InputError

RELU, SQUARE, SOFTPLUS, ELU = range(4)


def curve_value(curve: int, p: Any) -> Any:
    """σ(p)."""
    if curve == SQUARE:
        return p * (p > 0) * p
    if curve == SOFTPLUS:
        return np.logaddexp(0.0, p)
    return np.exp(np.minimum(p, 0.0)) + np.maximum(p, 0.0)


def curve_slope(curve: int, p: Any) -> Any:
    """σ′(p)."""
    if curve == SQUARE:
        return 2 * p * (p > 0)
    if curve == SOFTPLUS:
        return np.exp(-np.logaddexp(0.0, -p))
    return np.exp(np.minimum(p, 0.0))


def curve_bend(curve: int, p: Any) -> Any:
    """σ″(p) / σ′(p), or 0 where σ is flat."""
    if curve == SQUARE:
        return (p > 0) / np.maximum(p, 1e-100)
    return curve_slope(SOFTPLUS, -p) if curve == SOFTPLUS else 1.0 * (p < 0)


def on_curves(formula: Callable[[int, Any], Any], curves: Any, p: Any, otherwise: Any) -> Any:
    """`otherwise`, overwritten by the formula for the smooth units. The last axis runs over the units."""
    for curve in (SQUARE, SOFTPLUS, ELU):
        if (own := np.flatnonzero(curves == curve)).size:
            otherwise[..., own] = formula(curve, p[..., own])
    return otherwise


def require_piecewise_linear(curves: Sized, what: str, remedy: str = "Train it again with ReLUs.") -> None:
    """Refuse the `curves` of a model or a program, unless there are none."""
    if len(curves):
        raise InputError(
            f"{what} needs a piecewise linear network, and this one has smooth units (squares, softplus or "
            f"ELU). {remedy}"
        )
