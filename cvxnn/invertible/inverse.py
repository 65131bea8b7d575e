"""The inverse of a chain of steps, the bound on its error, and its implicit gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn.invertible.determinants import plus_identity
from cvxnn.invertible.fixed_point import Indices, Rows, solve_fixed_point
from cvxnn.invertible.logdet import require_contractions
from cvxnn.invertible.spectral import apply_weight
from cvxnn.invertible.steps import Affine, Residual, Step, as_columns, from_columns, lengths

MAX_ITERATIONS = 2000
LOCAL_SIZE = 128  # up to this many features, the error bound uses each block's Jacobian
DEFAULT_TOLERANCE = {torch.float32: 5e-6, torch.float64: 5e-11}


@dataclass(frozen=True)
class Inverse:
    """An inverse, and how exact it is. Lengths are Euclidean, one for each sample."""

    x: Tensor
    bound: Tensor  # on the distance from `x` to the true inverse
    residual: Tensor  # ‖flow(x) − z‖, from a forward pass
    iterations: int  # the most that any block took
    certified: bool  # False if the bound rests on power iteration's estimates


def invert(
    steps: Sequence[Step], y: Tensor, tolerance: float, max_iterations: int, *, measure: bool = False
) -> tuple[Tensor, Tensor, int]:
    """Undo the steps. Returns `x`, with `measure` the bound on its error, and the most iterations of a block.

    An error left by one block grows by at most 1/(1 − L) in each block undone after it. Every block gets
    an equal share of `tolerance` after that growth, and iterates until it is met or only rounding is left.
    """
    require_contractions(steps)
    share = tolerance / max(1, sum(isinstance(step, Residual) for step in steps))
    shares = []
    for step in steps:
        if isinstance(step, Affine):
            share *= float(step.scale.detach().min())
        elif isinstance(step, Residual):
            share *= 1 - step.lipschitz
        shares.append(share)
    error, most = y.new_zeros(as_columns(y).shape[1]), 0
    for step, share in zip(steps[::-1], shares[::-1], strict=True):
        if isinstance(step, Residual):
            with torch.no_grad():
                x, residual, count = solve_block(step, y, share, max_iterations)
                most = max(most, count)
                if measure:
                    error = _block_error(step, x, y, error + step.lipschitz * residual)
            if torch.is_grad_enabled() and any(t.requires_grad for t in (y, *step.weights, *step.biases)):
                branch, slopes = step.branch_with_slopes(x)
                x = _Implicit.apply(y - branch, x, step, [slope.detach() for slope in slopes])
        else:
            x = step.inverse(y)
            if measure and isinstance(step, Affine):
                rounding = 2 * torch.finfo(x.dtype).eps * lengths(as_columns(x).abs() + _offset(step, x))
                error = (error / step.scale.min() + rounding).detach()
        y = x
    return y, error, most


def _offset(step: Affine, x: Tensor) -> Tensor:
    return as_columns((step.shift / step.scale).abs().expand_as(x))


def _rounding(step: Residual, x: Tensor, y: Tensor) -> Tensor:
    """An allowance for the rounding in one evaluation of `y − g(x)`, for each sample.

    No layer magnifies an error, so theirs add up. Measured without the gains, a layer `p = W h + b` leaves
    about ε(‖h‖ + 5‖W h‖ + ‖b‖), and its activation ε‖1/gain‖. Of the 5, three are the margin that keeps the
    norm of a rounded `W` within its bound. Under an activation that does not saturate, `h` grows with `x`,
    which may be 1/(1 − L) times as large as `y`.
    """
    total, units = lengths(as_columns(y)), x.new_ones(())
    for weight, bias, gain in zip(step.weights, step.biases, (*step.gains, None), strict=True):
        total = total + lengths(as_columns(x / units))
        product, shape = apply_weight(weight, x), (-1, 1) if x.ndim == 2 else (-1, 1, 1)
        units = x.new_ones(()) if gain is None else gain.view(shape)
        sizes = 5 * product.abs() + bias.view(shape).abs() + (gain is not None)
        total = total + lengths(as_columns(sizes / units))
        x = step.activation.value(product + bias.view(shape))
    return torch.finfo(y.dtype).eps * total


def solve_block(
    step: Residual,
    y: Tensor,
    share: float,
    max_iterations: int,
    *,
    slopes: list[Tensor] | None = None,
    check: bool = True,
) -> tuple[Tensor, Tensor, int]:
    """Solve `x + g(x) = y`, or given slopes `x + Jᵀx = y`. Returns `x`, the residuals and the iterations.

    Without `check`, a failure gives the best point found rather than an error.
    """

    def to_host(x: Tensor) -> Rows:
        return np.ascontiguousarray(as_columns(x).cpu().numpy().T)

    def from_host(rows: Rows) -> Tensor:
        return from_columns(torch.from_numpy(rows.T).to(y.device), y)

    def branch(x: Rows, rows: Indices) -> Rows:
        if slopes is None:
            return to_host(step.branch(from_host(x), scratch=True))
        picked = torch.from_numpy(rows).to(y.device)
        return to_host(step.pull([s[:, picked] if y.ndim == 2 else s[picked] for s in slopes], from_host(x)))

    target = to_host(y.detach())
    goal = np.maximum(
        np.finfo(target.dtype).eps * (1 + np.sqrt(np.einsum("ij,ij->i", target, target))), share
    )
    if not np.isfinite(goal).all():
        raise InputError(
            f"The values to invert are not finite, or too large for {y.dtype}. Remove or rescale them."
        )
    found = solve_fixed_point(branch, target, step.lipschitz, goal, max_iterations)
    x, met = from_host(found.x), found.residual <= 2 * goal
    if check and not met.all():
        # A plain iteration can hover at 2/(1 − L) times the rounding of one step.
        hover = 2 / (1 - step.lipschitz) if found.evaluations < max_iterations else 1
        missed = ~(met | (found.residual <= hover * _rounding(step, x, y).numpy(force=True)))
        if missed.any():
            remedy = "Raise max_iterations, or use a smaller lipschitz."
            if found.evaluations < max_iterations:
                remedy = "The block is not a contraction here: use norm='exact', and check its weights."
            raise NoSolutionError(
                f"The inverse did not converge for {int(missed.sum())} of {len(missed)} samples: after "
                f"{found.evaluations} iterations a residual of {float(found.residual.max()):.2g} is left. "
                + remedy
            )
    return x, torch.from_numpy(found.residual).to(y.device), found.evaluations


def _block_error(step: Residual, x: Tensor, y: Tensor, miss: Tensor) -> Tensor:
    """How far `x` can be from the true preimage, if `x + g(x)` is within `miss` of the true image."""
    miss = miss + _rounding(step, x, y)
    radius = miss / (1 - step.lipschitz)
    if x.ndim > 2 or len(x) > LOCAL_SIZE or math.isinf(step.activation.curvature):
        return radius
    # Within that radius J differs from J(x) by little, so the local stretch can replace the worst case.
    stretch = torch.linalg.svdvals(plus_identity(step.jacobian(step.branch_with_slopes(x)[1], x)))[:, -1]
    bend = step.lipschitz * step.activation.curvature * sum(gain.max() for gain in step.gains)
    return miss / (stretch - bend * radius).clamp(min=1 - step.lipschitz)


class _Implicit(torch.autograd.Function):
    """Passes the solution `x` on. Its gradient reaches `y − g(x)` through (I + Jᵀ)⁻¹, another fixed point."""

    @staticmethod
    def forward(ctx: Any, _: Tensor, x: Tensor, step: Residual, slopes: list[Tensor]) -> Tensor:
        ctx.step, ctx.slopes = step, slopes
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        if torch.is_grad_enabled():
            raise InputError("The inverse has first derivatives only. Differentiate it without create_graph.")
        # Each sample is solved at unit scale, however small its weight in the loss.
        size = as_columns(gradient).abs().amax(0).clamp(min=torch.finfo(gradient.dtype).tiny)
        unit = from_columns((as_columns(gradient) / size).nan_to_num(), gradient)
        solution = solve_block(ctx.step, unit, 0, MAX_ITERATIONS, slopes=ctx.slopes)[0]
        return from_columns(as_columns(solution) * size, gradient), None, None, None
