"""`log det(I + J)` of a chain of steps: exact, by the truncated series, or by an unbiased estimator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cvxnn.errors import InputError
from cvxnn.invertible.determinants import log_determinants
from cvxnn.invertible.steps import Affine, Residual, Step, as_columns, from_columns

METHODS = ("auto", "exact", "series", "unbiased")
DEFAULT_TERMS = {"exact": 0, "series": 10, "unbiased": 4}
EXACT_SIZE = 32  # up to this many entries a sample, the full Jacobian is always affordable
_EXACT_WORK = 2**25  # and above it, while samples × entries³ stays below this


@dataclass(frozen=True)
class Estimate:
    """A log-determinant or log-density for each sample, and how exact it is."""

    value: Tensor
    standard_error: Tensor  # from the spread between probes: 0 if exact, NaN with a single probe
    bias_bound: float  # on the distance from the estimator's mean to the truth; 0 but for "series"
    method: str
    certified: bool  # False if the series' convergence rests on power iteration's estimates


def choose_method(samples: int, entries: int) -> str:
    """What "auto" stands for."""
    return "exact" if entries <= EXACT_SIZE or samples * entries**3 <= _EXACT_WORK else "unbiased"


def require_contractions(steps: Sequence[Step]) -> None:
    """Refuse a chain that is not known to be invertible."""
    if any(isinstance(step, Residual) and step.lipschitz >= 1 for step in steps):
        raise InputError(
            "This network is unconstrained, so it need not have an inverse or a density. "
            "Build it with lipschitz below 1."
        )


def bias_bound(steps: Sequence[Step], entries: int, terms: int) -> float:
    """The most that the series leaves out: `entries · Σ Lᵏ/k` over k > terms, for each block."""
    constants = [step.lipschitz for step in steps if isinstance(step, Residual)]
    tails = [-math.log1p(-c) - math.fsum(c**k / k for k in range(1, terms + 1)) for c in constants]
    return entries * math.fsum(max(tail, 0) for tail in tails)


def forward_with_log_det(
    steps: Sequence[Step], x: Tensor, method: str, terms: int, probes: int, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """The chain's output, and one independent estimate of its log-determinant a probe, (probes, n)."""
    require_contractions(steps)
    total = x.new_zeros(1 if method == "exact" else probes, as_columns(x).shape[1])
    volumes = []
    for step in steps:
        if not isinstance(step, Residual):
            if isinstance(step, Affine):
                volumes.append(step.scale.expand(-1, *x.shape[2:]) if x.ndim == 4 else step.scale)
            x = step.forward(x)
            continue
        branch, slopes = step.branch_with_slopes(x)
        if method != "exact":
            total = total + _series(step, slopes, x, terms, method == "unbiased", probes, generator)
        else:
            total = total + log_determinants(step.jacobian(slopes, x))
        x = x + branch
    if volumes:
        total = total + torch.cat([scale.flatten() for scale in volumes]).log().sum()
    return x, total


def _series(
    step: Residual,
    slopes: Sequence[Tensor],
    x: Tensor,
    terms: int,
    roulette: bool,
    probes: int,
    generator: torch.Generator | None,
) -> Tensor:
    """Estimates of `Σ (−1)ᵏ⁺¹ tr(Jᵏ)/k`, with `tr(Jᵏ) ≈ vᵀJᵏv` for random signs `v`.

    The roulette goes on past `terms` with probability L a term, and divides each term by its chance of
    being reached. Terms shrink like Lᵏ, so the variance is finite for any probability above L².
    The gradient is that of `wᵀJv` with `w = Σ (−Jᵀ)ᵏ⁻¹v` held fixed, so no term is kept for autograd.
    """
    trace = step.trace(slopes)
    learning = any(part.requires_grad for part in (*slopes, *step.weights)) and torch.is_grad_enabled()
    shape = as_columns(x).shape
    estimates = []
    for _ in range(probes):
        v = torch.rand(shape, generator=generator, dtype=x.dtype, device=x.device).round_().mul_(2).sub_(1)
        extra = 0
        if roulette and step.lipschitz > 0:
            draw = 1 - float(torch.rand((), generator=generator, device=x.device))
            extra = int(math.log(draw) / math.log(step.lipschitz))
        with torch.no_grad():
            power, series, w = from_columns(v, x), torch.zeros_like(v), torch.zeros_like(v)
            for k in range(1, terms + extra + 1):
                # The rescaling by 1/L goes into `power`, which otherwise underflows in a long series.
                previous = power / step.lipschitz if k > terms else power
                power = step.pull(slopes, previous)
                if k > 1 or trace is None:
                    series.add_(as_columns(power), alpha=(-1) ** (k + 1) / k)
                    if learning:
                        w.add_(as_columns(previous), alpha=(-1) ** (k + 1))
            estimate = (series * v).sum(0)
        if learning:
            surrogate = (w * as_columns(step.push(slopes, from_columns(v, x)))).sum(0)
            estimate = _WithGradientOf.apply(estimate, surrogate)
        estimates.append(estimate if trace is None else estimate + trace)
    return torch.stack(estimates)


class _WithGradientOf(torch.autograd.Function):
    """The first argument's value, with the second one's gradient."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, _: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        if torch.is_grad_enabled():
            raise InputError(
                "An estimated log-determinant has first derivatives only. For more, pass method='exact'."
            )
        return None, gradient
