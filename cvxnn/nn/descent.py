"""Projected gradient descent from many starts at once: what the exact solvers are compared with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cvxnn._core.arrays import Array, as_array, as_count
from cvxnn._core.errors import InputError

_MOMENTUM, _MEMORY = 0.8, 0.95
_MOST_NUMBERS = 50_000_000


@dataclass(frozen=True, eq=False)
class Descent:
    """What each start had reached after each step. Row 0 is the starts themselves.

    Attributes:
        seconds: (steps + 1,), the time that the whole batch had taken.
        values: (steps + 1, starts), the least value so far.
        points: (starts, ...), where the last row of `values` was reached.
        paths: (steps + 1, starts, ...), every point visited, if they were asked for.
    """

    seconds: Array
    values: Array
    points: Array
    paths: Array | None = None


def check_batch(starts: int, steps: int, size: int = 1) -> None:
    """Refuse a batch too large to hold. Each start keeps a value for each step, and works on `size` more."""
    starts, steps = as_count(starts, "starts", 1, 100_000), as_count(steps, "steps", 1, 1_000_000)
    for count, what in ((steps, "steps"), (size, "numbers for each")):
        if starts * count > _MOST_NUMBERS:
            raise InputError(
                f"{starts:,} starts × {count:,} {what} is past the limit of {_MOST_NUMBERS:,}. "
                f"Use at most {_MOST_NUMBERS // count:,} starts."
            )


@torch.enable_grad()
def descend(
    objective: Callable[[Tensor], Tensor],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    starts: int | ArrayLike = 64,
    steps: int = 300,
    rates: tuple[float, float] = (0.2, 2e-4),
    seed: int = 0,
    dtype: torch.dtype = torch.float64,
    paths: bool = False,
) -> Descent:
    """Minimise over a box by Adam, clipping after each step.

    Args:
        objective: Points of shape (starts, *lower.shape) to one value for each.
        starts: How many to draw uniformly in the box, or the points themselves.
        rates: The first and the last step length, as shares of the box. They fall geometrically, since
            a fixed length would hop across a kink for ever.

    >>> descend(lambda x: (x - 0.5).abs().sum(dim=1), [-1, -1], [1, 0], starts=1).points.round(2)
    array([[0.5, 0. ]])
    """
    steps = as_count(steps, "steps", 1, 1_000_000)
    ends = as_array(lower, "lower"), as_array(upper, "upper")
    if ends[0].shape != ends[1].shape or (ends[0] > ends[1]).any():
        raise InputError("lower and upper must have one shape, with no lower end above its upper end.")
    if not all(0 < rate < np.inf for rate in rates):
        raise InputError(f"rates must be two positive step lengths, such as (0.2, 2e-4); got {rates!r}.")
    count: Any = np.shape(starts)[0] if np.ndim(starts) else starts
    check_batch(count, steps, ends[0].size * (steps + 1 if paths else 1))
    if np.ndim(starts) == 0:
        starts = np.random.default_rng(as_count(seed, "seed", 0, 2**63 - 1)).uniform(
            *ends, (count, *ends[0].shape)
        )
    points = as_array(starts, "starts")
    if points.shape[1:] != ends[0].shape:
        raise InputError(
            f"starts has shape {points.shape}. Give a count, or points of shape {ends[0].shape}."
        )
    low, high, x = (torch.tensor(array, dtype=dtype) for array in (*ends, np.clip(points, *ends)))
    mean, square, width, tiny = torch.zeros_like(x), torch.zeros_like(x), high - low, torch.finfo(dtype).tiny
    least, best = x.new_full((len(x),), torch.inf), x
    seconds, values, visited = np.empty(steps + 1), x.new_empty(steps + 1, len(x)), []
    began = time.perf_counter()
    for step, rate in enumerate(np.geomspace(*rates, steps + 1).tolist()):
        value = objective(x.requires_grad_()).reshape(len(x))
        (gradient,) = torch.autograd.grad(value.sum(), x)
        x, value = x.detach(), value.detach()
        better = value < least
        values[step] = least = torch.where(better, value, least)
        best = torch.where(better.reshape(-1, *[1] * low.ndim), x, best)
        seconds[step] = time.perf_counter() - began
        if paths:
            visited.append(x)
        mean.lerp_(gradient, (1 - _MOMENTUM) / (1 - _MOMENTUM ** (step + 1)))
        square.lerp_(gradient.square(), (1 - _MEMORY) / (1 - _MEMORY ** (step + 1)))
        x = x.addcdiv(mean * width, square.sqrt().add_(tiny), value=-rate).clamp_(low, high)
    trail = torch.stack(visited).double().numpy() if paths else None
    return Descent(seconds, values.double().numpy(), best.detach().double().numpy(), trail)
