"""Sine and cosine in one compiled pass. In float32 on a CPU, torch's own take most of a flow's time."""

import numpy as np
from numpy.typing import NDArray

from cvxnn.jit import kernel, subroutine

_F = np.float32


@subroutine
def _sin_cos(angle: np.float32) -> tuple[np.float32, np.float32]:
    """Taylor series about the nearest multiple of π, good to float32 rounding."""
    turns = np.rint(np.float64(angle) * (1 / np.pi))
    r = _F(np.float64(angle) - turns * np.pi)
    r = _F(1.6) if abs(r) > _F(1.6) else r  # only where float32 has no digits left for the phase
    half = _F(turns) * _F(0.5)
    sign = _F(1) if half == np.floor(half) else _F(-1)
    s = r * r
    odd = _F(1 / 362880) + s * (_F(-1 / 39916800) + s * _F(1 / 6227020800))
    odd = _F(-1 / 6) + s * (_F(1 / 120) + s * (_F(-1 / 5040) + s * odd))
    even = _F(1 / 40320) + s * (_F(-1 / 3628800) + s * _F(1 / 479001600))
    even = _F(-1 / 2) + s * (_F(1 / 24) + s * (_F(-1 / 720) + s * even))
    return sign * (r + r * s * odd), sign * (_F(1) + s * even)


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
