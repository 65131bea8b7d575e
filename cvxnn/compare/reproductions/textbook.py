"""The textbook recipe: torch's own start, full-batch Adam, and clamping after each step."""

import numpy as np
import torch
from torch import Tensor, nn

from cvxnn._core.arrays import Array
from cvxnn._core.progress import progress_bar
from cvxnn.nn.modules.layers import to_numpy

WIDTH = 200


class Textbook(nn.Module):
    """Two hidden layers with torch's own start. A convex one also feeds the inputs to every layer."""

    def __init__(self, convex: bool) -> None:
        super().__init__()
        self.first = nn.Linear(2, WIDTH)
        self.hidden = nn.ModuleList([nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)])
        self.direct = nn.ModuleList(nn.Linear(2, units, bias=False) for units in (WIDTH, 1) if convex)

    def forward(self, points: Tensor) -> Tensor:
        values = self.first(points)
        for k, layer in enumerate(self.hidden):
            values = layer(values.relu_())
            if self.direct:
                values = values.add_(self.direct[k](points))
        return values[:, 0]

    def predict(self, points: Array) -> Array:
        return to_numpy(self(torch.tensor(points, dtype=torch.float32)))


def train_textbook(
    kind: str, X: Array, y: Array, rate: float, steps: int, seed: int
) -> tuple[Textbook, Array]:
    """An "ICNN" or an "MLP" fitted by least squares. Returns the loss after 0, 1, ... steps too."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = Textbook(kind == "ICNN")
    points, targets = (torch.tensor(array, dtype=torch.float32) for array in (X, y))
    optimiser = torch.optim.Adam(network.parameters(), rate, fused=True)
    clamped = [weight for weight in network.hidden.parameters() if weight.ndim == 2 and kind == "ICNN"]
    losses = np.empty(steps + 1)
    with progress_bar(f"{kind} at {rate:g}", steps, None, "step") as bar:
        for step in range(steps):
            optimiser.zero_grad()
            value = nn.functional.mse_loss(network(points), targets)
            value.backward()
            for parameter in network.parameters():  # or dead units' averages go subnormal, and slow
                parameter.grad.add_(1e-15)  # type: ignore[union-attr]
            optimiser.step()
            for weight in clamped:
                weight.data.clamp_(min=0)
            losses[step] = value.item()
            bar.update()
    losses[steps] = nn.functional.mse_loss(network(points), targets).item()
    return network.requires_grad_(False), losses
