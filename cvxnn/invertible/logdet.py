"""`log det(I + J)` of a chain of steps: exact, by the truncated series, or by an unbiased estimator."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cvxnn._core.errors import InputError
from cvxnn.invertible.determinants import log_determinants
from cvxnn.invertible.steps import Affine, Residual, Step, as_columns, from_columns, lengths

METHODS = ("auto", "exact", "series", "unbiased")
DEFAULT_TERMS = {"exact": 0, "series": 10, "unbiased": 3}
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

    The gradient is that of `wᵀJv` with `w = Σ (−Jᵀ)ᵏ⁻¹v` held fixed, so no term is kept for autograd.
    """
    trace = step.trace(slopes)
    learning = any(part.requires_grad for part in (*slopes, *step.weights)) and torch.is_grad_enabled()
    shape = as_columns(x).shape
    estimates = []
    for _ in range(probes):
        v = torch.rand(shape, generator=generator, dtype=x.dtype, device=x.device).round_().mul_(2).sub_(1)
        with torch.no_grad():
            series, w = torch.zeros_like(v), torch.zeros_like(v)
            powers = _powers(step, slopes, from_columns(v, x), terms, roulette, generator)
            for k, (previous, power) in enumerate(powers, 1):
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


def _powers(
    step: Residual,
    slopes: Sequence[Tensor],
    power: Tensor,
    terms: int,
    roulette: bool,
    generator: torch.Generator | None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """`(Jᵀ)ᵏ⁻¹v` and `(Jᵀ)ᵏv` for k = 1, 2, ..., both divided by the chance that term k is reached.

    Past `terms`, the roulette goes on with the probability by which the last product shrank the longest
    vector, which is at most L, or else with 1/2. So the terms stay bounded, their count has a geometric
    tail, and every moment is finite. A fixed probability below L² would not even give a variance.
    """
    for _ in range(terms):
        previous, power = power, step.pull(slopes, power)
        yield previous, power
    if not roulette or not power.numel():
        return
    before = float(lengths(as_columns(previous)).nan_to_num().max())
    while before > 0:
        after = float(lengths(as_columns(power)).nan_to_num().max())
        chance = max(min(after / before, step.lipschitz), 0.5)  # rarer terms would hide from the spread
        if not float(torch.rand((), generator=generator, device=power.device)) < chance:
            return
        previous, before = power / chance, after / chance
        power = step.pull(slopes, previous)
        yield previous, power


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
