"""One training loop for any module and loss."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cvxnn.progress import progress_bar

T = dict(b1=0.9, b2=0.99, ema=0.02, clip=3.0, checks=25, warm=0.03, pat=1.0, pw=1.0)


@dataclass(frozen=True)
class History:
    """The held-out loss at each check, the steps after which they came, and the step whose weights were kept."""

    steps: tuple[int, ...]
    held_out_loss: tuple[float, ...]
    best_step: int


@torch.inference_mode(False)
@torch.enable_grad()
def train(
    module: nn.Module,
    loss: Callable[[Tensor], Tensor],
    rows: int,
    *,
    held_out_loss: Callable[[], Tensor | float] | None = None,
    steps: int = 2000,
    batch_size: int = 128,
    learning_rate: float = 0.02,
    weight_decay: float = 0.0,
    seed: int = 0,
    progress: bool | None = None,
    label: str = "Training",
) -> History:
    """Train."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    flat = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(flat, parameters)
    mean, square, average = torch.zeros_like(flat), torch.zeros_like(flat), flat.clone()
    best, best_loss, best_step, checks = flat.clone(), math.inf, 0, {}
    batches = _batches(rows, batch_size, seed, flat.device)
    every, warm = math.ceil(steps / T["checks"]), math.ceil(steps * T["warm"])
    typical = math.inf
    with progress_bar(label, steps, progress, "step") as bar:
        for step in range(1, steps + 1):
            gradients = torch.autograd.grad(loss(next(batches)), parameters, materialize_grads=True)
            gradient = torch.cat([part.reshape(-1) for part in gradients])
            norm = float(gradient.norm())
            if norm > T["clip"] * typical:
                gradient *= T["clip"] * typical / norm
                norm = T["clip"] * typical
            typical = norm if step == 1 else 0.95 * typical + 0.05 * norm
            rate = learning_rate * min(step / warm, (1 - (step - 1) / steps) ** T["pw"])
            mean.lerp_(gradient, (1 - T["b1"]) / (1 - T["b1"] ** step))
            square.lerp_(gradient.square_(), (1 - T["b2"]) / (1 - T["b2"] ** step))
            if weight_decay:
                flat.mul_(1 - rate * weight_decay)
            flat.addcdiv_(mean, square.sqrt().add_(1e-12), value=-rate)
            average.lerp_(flat, min(1.0, 1 / (T["ema"] * step)))
            bar.update()
            if held_out_loss and (step % every == 0 or step == steps):
                current = flat.clone()
                flat.copy_(average)
                with torch.no_grad():
                    checks[step] = float(held_out_loss())
                flat.copy_(current)
                if checks[step] < best_loss:
                    best, best_loss, best_step = average.clone(), checks[step], step
    nn.utils.vector_to_parameters(best if checks else average, parameters)
    for parameter in parameters:
        parameter.data = parameter.data.clone()
    return History(tuple(checks), tuple(checks.values()), best_step if checks else steps)


def _batches(rows: int, size: int, seed: int, device: torch.device) -> Iterator[Tensor]:
    """Row numbers without end, in a new order on each pass, in batches of nearly equal size."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        order = torch.randperm(rows, generator=generator, device="cpu").to(device)
        yield from order.tensor_split(max(1, round(rows / size)))
