"""Adam from many starts at once: the one baseline that every exact method is compared with."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cvxnn._core.arrays import Array, as_array, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.limits import as_generator

_MOST_NUMBERS = 50_000_000


class Iterate(NamedTuple):
    """Each start's value now and its least so far, and the time that the whole batch has taken."""

    values: Tensor
    least: Tensor
    seconds: float


@torch.enable_grad()
def adam_iterates(
    objective: Callable[[], Tensor],
    parameters: Sequence[Tensor],
    lengths: Sequence[float | Tensor],
    schedule: Iterable[float],
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    project: Callable[[], object] = lambda: None,
) -> Iterator[Iterate]:
    """Move the parameters in place, and yield at the start and after each step, one for each rate.

    With m and v the unbiased running means of a gradient and of its square, a step is
    `x ← project(x − rate·length·m / (√v + ε))` (Kingma and Ba, 2015, algorithm 1). torch's own Adam takes no
    step length by entry, and building one imports torch's compiler, which takes a second.
    """
    moments = [(torch.zeros_like(x), torch.zeros_like(x)) for x in parameters]
    began, values = time.perf_counter(), objective()
    least = values.detach()
    yield Iterate(least, least, time.perf_counter() - began)
    for step, rate in enumerate(schedule, 1):
        # Given `grad_outputs`, torch would import its symbolic shapes here, on the descent's clock.
        gradients = torch.autograd.grad(values.sum(), parameters)
        first, second = ((1 - beta) / (1 - beta**step) for beta in betas)
        with torch.no_grad():
            for x, gradient, length, (mean, square) in zip(
                parameters, gradients, lengths, moments, strict=True
            ):
                root = square.lerp_(gradient.square(), second).sqrt().add_(epsilon)
                x.addcdiv_(mean.lerp_(gradient, first) * length, root, value=-rate)
            project()
        values = objective()
        least = torch.fmin(least, values.detach())
        yield Iterate(values.detach(), least, time.perf_counter() - began)


def cosine_schedule(steps: int, seconds: float = math.inf) -> Iterator[float]:
    """Rates that fall from 1 to 0 over so many steps or seconds, whichever end first."""
    began = time.perf_counter()
    for step in range(steps):
        if (spent := time.perf_counter() - began) >= seconds:
            return
        yield (1 + math.cos(math.pi * max(step / steps, spent / seconds))) / 2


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
        starts = as_generator(seed).uniform(*ends, (count, *ends[0].shape))
    points = as_array(starts, "starts")
    if points.shape[1:] != ends[0].shape:
        raise InputError(
            f"starts has shape {points.shape}. Give a count, or points of shape {ends[0].shape}."
        )
    low, high, x = (torch.tensor(array, dtype=dtype) for array in (*ends, np.clip(points, *ends)))
    best, visited = x.clone(), []
    iterates = adam_iterates(
        lambda: objective(x).reshape(len(x)),
        [x.requires_grad_()],
        [high - low],
        np.geomspace(*rates, steps + 1)[:-1].tolist(),
        betas=(0.8, 0.95),
        epsilon=torch.finfo(dtype).tiny,
        project=lambda: x.clamp_(low, high),
    )
    seconds, values = np.empty(steps + 1), np.empty((steps + 1, len(x)))
    for step, now in enumerate(iterates):
        seconds[step], values[step] = now.seconds, now.least.numpy()
        best = torch.where((now.values == now.least).reshape(-1, *[1] * low.ndim), x.detach(), best)
        if paths:
            visited.append(x.detach().clone())
    return Descent(
        seconds, values, best.double().numpy(), torch.stack(visited).double().numpy() if paths else None
    )
