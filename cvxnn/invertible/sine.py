"""Sine and cosine in one compiled pass. In float32 on a CPU, torch's own take most of a flow's time."""

import math

import numpy as np
from numpy.typing import NDArray

from cvxnn._compiled.jit import kernel, subroutine

_F = np.float32


# Taylor coefficients of sin(πr) and cos(πr), in turn.
_TERMS = tuple(_F((-1) ** (k // 2) * math.pi**k / math.factorial(k)) for k in range(13))


@subroutine
def _sin_cos(angle: np.float32) -> tuple[np.float32, np.float32]:
    """Series about the nearest multiple of π. Their error is that of rounding the angle to float32."""
    c, turns = _TERMS, angle * _F(1 / np.pi)
    whole = np.rint(turns)
    r, half = turns - whole, whole * _F(0.5)
    r = _F(0.5) if abs(r) > _F(0.51) else r  # only where float32 has no digits left for the phase
    sign, s = _F(1) if half == np.floor(half) else _F(-1), r * r
    odd = c[1] + s * (c[3] + s * (c[5] + s * (c[7] + s * (c[9] + s * c[11]))))
    even = c[0] + s * (c[2] + s * (c[4] + s * (c[6] + s * (c[8] + s * (c[10] + s * c[12])))))
    return sign * r * odd, sign * even


@kernel
def sin_in_place(angles: NDArray[np.float32]) -> None:
    for i in range(len(angles)):
        angles[i] = _sin_cos(angles[i])[0]


@kernel
def sin_and_cos(
    angles: NDArray[np.float32], sines: NDArray[np.float32], cosines: NDArray[np.float32]
) -> None:
    for i in range(len(angles)):
        sines[i], cosines[i] = _sin_cos(angles[i])
