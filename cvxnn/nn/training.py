"""One training loop for any module and loss."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError, NoSolutionError
from cvxnn._core.limits import check_seed
from cvxnn._core.progress import progress_bar
from cvxnn._core.threads import thread_pools
from cvxnn.model.trainable import to_numpy
from cvxnn.nn.options import MAX_STEPS

F = TypeVar("F", bound=Callable[..., Any])

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_MEMORY = 0.95
_WARM_UP = 0.15
_AVERAGED = 0.02
_SPIKE = 3.0
_CHECKS = 25
# The least and the most, as a share of the lowest held-out loss, that a rise may be put down to chance.
_CHANCE = (0.03, 0.25)


@dataclass(frozen=True)
class History:
    """The steps after which the held-out loss was checked, its values, and the step that was kept."""

    steps: tuple[int, ...]
    held_out_loss: tuple[float, ...]
    kept_step: int


class _Adam:
    """Adam on one flat vector. Building a `torch.optim` optimiser takes longer than many whole fits."""

    def __init__(self, weights: Tensor) -> None:
        self.weights, self.mean, self.square = weights, torch.zeros_like(weights), torch.zeros_like(weights)
        self.count, self.usual_norm = 0, 0.0

    def step(self, gradient: Tensor, rate: float) -> None:
        norm = gradient.norm().item()
        if not math.isfinite(norm):
            return
        if norm > _SPIKE * self.usual_norm > 0:
            gradient *= _SPIKE * self.usual_norm / norm
            norm = _SPIKE * self.usual_norm
        self.count += 1
        share = (1 - _MEMORY) / (1 - _MEMORY**self.count)
        self.usual_norm += share * (norm - self.usual_norm)
        gradient += 1e-17  # keeps a dead unit's averages out of the slow subnormal range
        self.mean.lerp_(gradient, share)
        self.square.lerp_(gradient.square_(), share)
        self.weights.addcdiv_(self.mean, self.square.sqrt().add_(1e-10), value=-rate)


def with_gradients(function: F) -> F:
    """Let a function train, even when it is called under `no_grad` or `inference_mode`."""
    return cast(F, torch.inference_mode(False)(torch.enable_grad()(function)))


def without_autocast(function: F) -> F:
    """Keep a function in the precision that it asks for, even when it is called under `torch.autocast`."""

    @wraps(function)
    def precise(*arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
                stack.enter_context(torch.autocast(device, enabled=False))
            return function(*arguments, **keywords)

    return cast(F, precise)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep the calling thread's torch operations to one core, and leave other threads as they are.

    A small operation gains nothing from more, and on a busy machine each would wait for the slowest.
    """
    torch.get_num_threads()  # a thread's first call into torch sets its count, and would undo the limit
    # OpenMP's count is each thread's own. torch.set_num_threads would also set what new threads begin with.
    with thread_pools().select(user_api="openmp").limit(limits=1):
        yield


@with_gradients
def train(
    module: nn.Module,
    loss: Callable[[Tensor], Tensor],
    rows: int,
    *,
    held_out_loss: Callable[[], Tensor | Array | float] | None = None,
    steps: int = 2000,
    batch_size: int = 256,
    learning_rate: float = 0.02,
    weight_decay: float | Callable[[float], float] = 0.0,
    seed: int = 0,
    progress: bool | None = None,
    label: str = "Training",
) -> History:
    """Train a module in place by minibatch Adam, and leave it with a running average of its weights.

    The learning rate warms up, then falls linearly to zero. Spikes in the gradient are clipped.

    Args:
        loss: The numbers of some rows, on the module's device, to their mean loss.
        rows: How many rows there are.
        held_out_loss: The loss of each held-out row, or their mean. It is called about 30 times, with the
            averaged weights in the module. The last weights that are within chance of the lowest loss are
            kept, and training stops once they lie far behind.
        weight_decay: As in AdamW; or a function from the step's loss to it.

    >>> from cvxnn.nn import ICNN
    >>> u = torch.linspace(-2, 2, 100)[:, None]
    >>> network = ICNN(1, hidden=(16,))
    >>> _ = train(network, lambda i: (network(u[i]) - u[i] ** 2).square().mean(), len(u), steps=1000)
    >>> bool((network(u) - u**2).abs().max() < 0.3)
    True
    """
    steps, rows = as_count(steps, "steps", 1, MAX_STEPS), as_count(rows, "rows", 1, 2**31)
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if len({(parameter.dtype, parameter.device) for parameter in parameters}) != 1:
        raise InputError("The module needs trainable parameters, all of one dtype and on one device.")
    if not 0 < learning_rate < math.inf:
        raise InputError(f"learning_rate must be positive, such as 0.02; got {learning_rate!r}.")
    size, seed = as_count(batch_size, "batch_size", 1, 2**31), check_seed(seed)
    weights = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    adam, average, kept = _Adam(weights), weights.clone(), None
    batches = _batches(rows, size, seed, weights.device)
    due = _check_steps(steps)
    checks: dict[int, float] = {}
    lowest, kept_step = np.array([math.inf]), steps
    try:
        nn.utils.vector_to_parameters(weights, parameters)
        with progress_bar(label, steps, progress, "step") as bar:
            for step in range(1, steps + 1):
                value = loss(next(batches))
                gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
                rate = learning_rate * min(step / (_WARM_UP * steps), 1 - (step - 1) / steps)
                with torch.no_grad():
                    adam.step(torch.cat([gradient.reshape(-1) for gradient in gradients]), rate)
                    if decay := weight_decay(value.item()) if callable(weight_decay) else weight_decay:
                        weights *= 1 - rate * decay
                    average.lerp_(weights, min(1.0, 1 / (_AVERAGED * step)))
                    bar.update()
                    if held_out_loss is None or step not in due:
                        continue
                    nn.utils.vector_to_parameters(average, parameters)
                    losses = to_numpy(torch.as_tensor(held_out_loss())).ravel()
                    nn.utils.vector_to_parameters(weights, parameters)
                checks[step] = float(losses.mean())
                lowest = losses if checks[step] < lowest.mean() else lowest
                if math.isfinite(checks[step]) and _within_chance(losses, lowest):
                    kept, kept_step = average.clone(), step
                elif step >= max(4 * kept_step, steps // 2):
                    break
    finally:
        nn.utils.vector_to_parameters(average if kept is None else kept, parameters)
        for parameter in parameters:
            parameter.data = parameter.data.clone()
    if not adam.count:
        raise NoSolutionError("No step had a finite gradient. Check the loss and the data for NaN and inf.")
    return History(tuple(checks), tuple(checks.values()), kept_step)


def _within_chance(losses: Array, lowest: Array) -> bool:
    """Later weights are trained better, so they win unless clearly worse: a dip is often luck."""
    rises = losses - lowest
    least, most = abs(lowest.mean()) * np.array(_CHANCE)
    return rises.mean() <= np.clip(1.5 * rises.std() / math.sqrt(len(rises)), least, most)


def _check_steps(steps: int) -> set[int]:
    """Evenly spaced, with a few more at the start, where a small noisy table is fitted best."""
    shares = np.concatenate(([0.25, 0.5, 0.75, 1.5], np.arange(1, _CHECKS + 1))) / _CHECKS
    return set(np.ceil(shares * steps).astype(int).tolist())


def _batches(rows: int, size: int, seed: int, device: torch.device) -> Iterator[Tensor]:
    """Row numbers without end, in a new order on each pass, in batches of nearly equal size."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        order = torch.randperm(rows, generator=generator, device="cpu").to(device)
        yield from order.tensor_split(max(1, round(rows / size)))
