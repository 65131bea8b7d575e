"""Training a price forecast on the cost of the decisions that it leads to, beside training on its error.

A simulated plant shares a demand of 2 among four machines before their prices are known. The running cost is
a fitted convex model. The prices are not linear in the weather, but the forecast is, so it must err
somewhere: training through the argmin layer puts its errors where they cost least.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cvxnn._core.arrays import Array
from cvxnn.nn import Argmin, fit, train

_MACHINES, _SIGNALS, _DAYS, _NEW_DAYS = 4, 4, 500, 2000


@dataclass(frozen=True, eq=False)
class Forecast:
    """On each new day: the RMS error of the prices, and the cost above that of knowing them."""

    trained_on: str
    errors: Array
    regrets: Array


@dataclass(frozen=True, eq=False)
class Decisions:
    forecasts: list[Forecast]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "trained on": one.trained_on,
                "price RMSE": float(np.sqrt(np.mean(one.errors**2))),
                "mean regret": float(one.regrets.mean()),
            }
            for one in self.forecasts
        ]


def run(steps: int = 300, seed: int = 0) -> Decisions:
    """Least squares, then `steps` of training on decision cost from there; both are measured on new days."""
    random = np.random.default_rng(seed)
    loads = random.uniform(0, 1, (1000, _MACHINES))
    running = fit(loads, (loads**3).sum(axis=1) / 2 + loads[:, 0] * loads[:, 1] / 4, hidden=(16,), steps=500)
    layer = Argmin(running, (0, 1), quadratic_cost=1, equalities=(np.ones((1, _MACHINES)), [2]))
    layer.requires_grad_(False)

    weather = torch.tensor(random.normal(size=(_DAYS + _NEW_DAYS, _SIGNALS)))
    exposure = np.eye(_SIGNALS, _MACHINES) * np.linspace(0.4, 1.1, _MACHINES) + random.uniform(
        0, 0.4, (_SIGNALS, _MACHINES)
    )
    prices = (weather @ torch.tensor(exposure)).exp() * torch.tensor(
        random.uniform(0.9, 1.1, (len(weather), _MACHINES))
    )

    def cost(forecast: Tensor, days: Tensor) -> Tensor:
        loads = layer(linear_cost=forecast)
        return layer.network(loads)[:, 0] + (loads * (prices[days] + loads)).sum(dim=1)

    by_error = nn.utils.skip_init(nn.Linear, _SIGNALS, _MACHINES, dtype=torch.float64)
    design = np.column_stack((weather[:_DAYS].numpy(), np.ones(_DAYS)))
    solution = torch.tensor(np.linalg.lstsq(design, prices[:_DAYS].numpy())[0])
    by_error.load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
    by_cost = copy.deepcopy(by_error)
    train(
        by_cost,
        lambda days: cost(by_cost(weather[days]), days).mean(),
        _DAYS,
        steps=steps,
        batch_size=64,
        learning_rate=0.05,
        seed=seed,
    )

    forecasts, days = [], torch.arange(_DAYS, len(weather))
    with torch.no_grad():
        least = cost(prices[days], days)
        for label, module in (("prediction error", by_error), ("decision cost", by_cost)):
            guess = module(weather[days])
            errors = (guess - prices[days]).square().mean(dim=1).sqrt()
            forecasts.append(Forecast(label, errors.numpy(), (cost(guess, days) - least).numpy()))
    return Decisions(forecasts)
