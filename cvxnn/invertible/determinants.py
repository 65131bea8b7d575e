"""`log det(I + J)` for many small matrices with ‖J‖ < 1.

The symmetric part of such an `I + J` is positive definite, so elimination needs no pivoting and can run
across samples in step. On a CPU that is several times quicker than one LAPACK call a sample.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvxnn._compiled.jit import kernel
from cvxnn.invertible.activations import readable

_LANES = 32  # samples eliminated together
_LARGEST = 96  # beyond this size LAPACK wins


def log_determinants(jacobians: Tensor) -> Tensor:
    """From `J` of shape (size, size, n) to shape (n,). Differentiable to any order."""
    size, _, n = jacobians.shape
    if not readable(jacobians) or size > _LARGEST or n < _LANES:
        return torch.linalg.slogdet(plus_identity(jacobians)).logabsdet
    if jacobians.requires_grad:
        return _LogDet.apply(jacobians)
    return _factorize(jacobians, invert=False)[0]


def plus_identity(jacobians: Tensor) -> Tensor:
    """`I + J`, with the samples moved to the first axis."""
    identity = torch.eye(len(jacobians), dtype=jacobians.dtype, device=jacobians.device)
    return jacobians.permute(2, 0, 1).contiguous() + identity


class _LogDet(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, jacobians: Tensor) -> Tensor:
        values, inverses = _factorize(jacobians, invert=True)
        ctx.save_for_backward(jacobians, inverses)
        return values

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        jacobians, inverses = ctx.saved_tensors
        if torch.is_grad_enabled():
            inverses = plus_identity(jacobians).inverse().permute(2, 1, 0)
        return inverses * gradient


def _factorize(jacobians: Tensor, invert: bool) -> tuple[Tensor, Tensor]:
    matrices = jacobians.detach().contiguous().numpy()
    pivots = np.empty(matrices.shape[1:], matrices.dtype)
    inverses = np.empty(matrices.shape if invert else (0, 0, 0), matrices.dtype)
    _eliminate(matrices, pivots, inverses)
    return torch.from_numpy(pivots).abs_().log_().sum(0), torch.from_numpy(inverses)


@kernel
def _eliminate(jacobians: NDArray[Any], pivots: NDArray[Any], inverses: NDArray[Any]) -> None:
    """Fill in the pivots of each `I + J`, and its transposed inverse unless `inverses` is empty."""
    size, _, n = jacobians.shape
    real, invert = jacobians.dtype.type, inverses.size > 0
    a = np.empty((size, size, _LANES), jacobians.dtype)
    top, factor = np.empty((size, _LANES), jacobians.dtype), np.empty(_LANES, jacobians.dtype)
    for tile in range(0, n, _LANES):
        start = np.uint64(min(tile, n - _LANES))  # the last tile overlaps the one before
        for i in range(size):
            for j in range(size):
                for s in range(_LANES):
                    a[i, j, s] = jacobians[i, j, start + np.uint64(s)] + real(i == j)
        for k in range(size):
            first = 0 if invert else k + 1
            for s in range(_LANES):
                pivots[k, start + np.uint64(s)] = a[k, k, s]
                factor[s], a[k, k, s] = real(1) / a[k, k, s], 1
            for j in range(first, size):
                for s in range(_LANES):
                    top[j, s] = a[k, j, s] = a[k, j, s] * factor[s]
            for i in range(first, size):
                if i != k:
                    for s in range(_LANES):
                        factor[s], a[i, k, s] = a[i, k, s], 0
                    for j in range(first, size):
                        for s in range(_LANES):
                            a[i, j, s] -= factor[s] * top[j, s]
        for i in range(size if invert else 0):
            for j in range(size):
                for s in range(_LANES):
                    inverses[j, i, start + np.uint64(s)] = a[i, j, s]
