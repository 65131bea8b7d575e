"""Planning by gradient descent, as is done for networks that are not convex. A baseline with no proof."""

from collections.abc import Callable

import torch
from torch import Tensor


def plan_by_descent(
    cost: Callable[[Tensor], Tensor],
    starts: Tensor,
    lower: Tensor | float,
    upper: Tensor | float,
    steps: int = 100,
    learning_rate: float = 0.1,
) -> tuple[Tensor, Tensor]:
    """Projected Adam from many starts at once. Returns the best plan that each start saw, and its cost.

    Args:
        cost: Plans of shape (starts, horizon, inputs) to their costs, of shape (starts,).
        learning_rate: The first step as a share of each input's range. It falls linearly to zero.

    >>> _, costs = plan_by_descent(lambda u: (u - 2).square().sum((1, 2)), torch.zeros(1, 3, 1), -1.0, 1.0)
    >>> float(costs)
    3.0
    """
    low, high = (torch.as_tensor(end, dtype=starts.dtype) for end in (lower, upper))
    plans = starts.detach().clamp(low, high)
    best, least = plans, starts.new_full(starts.shape[:1], torch.inf)
    mean, square = torch.zeros_like(plans), torch.zeros_like(plans)
    for step in range(1, steps + 2):
        with torch.enable_grad():
            trial = plans.clone().requires_grad_()
            values = cost(trial)
            (gradient,) = torch.autograd.grad(values.sum(), trial)
        better = values.detach() < least
        best, least = (
            torch.where(better[:, None, None], plans, best),
            torch.where(better, values.detach(), least),
        )
        mean.lerp_(gradient, 0.2 / (1 - 0.8**step))
        square.lerp_(gradient**2, 0.1 / (1 - 0.9**step))
        rate = learning_rate * (1 - (step - 1) / max(steps, 1)) * (high - low)
        plans = (plans - rate * mean / (square.sqrt() + 1e-12)).clamp(low, high)
    return best, least
