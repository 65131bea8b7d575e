"""Classification by minimising a convex energy over the label, after Amos, Xu and Kolter (2017)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvxnn._core.arrays import Array
from cvxnn.compare.reproductions.shapes import Sample, circles, linear, moons, square_grid
from cvxnn.nn import ICNN, PICNN, Argmin, train

_HIDDEN = (64, 64)
_SPREAD = 2.0  # the networks start for standardised inputs


@dataclass(frozen=True, eq=False)
class Classifier:
    """The minimising label in [0, 1] over `square_grid`, and its accuracy on new points."""

    data: str
    energy: str
    sample: Sample
    surface: Array
    accuracy: float


@dataclass(frozen=True, eq=False)
class Energy:
    classifiers: list[Classifier]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"data": one.data, "energy": one.energy, "accuracy": one.accuracy} for one in self.classifiers
        ]


def _trained(sample: Sample, fully: bool, steps: int, seed: int) -> ICNN:
    """Each label in [−1, 1] must cost more than the true one, by a margin that grows with the distance."""
    generator = torch.Generator().manual_seed(seed)
    network = ICNN(3, _HIDDEN, generator=generator) if fully else PICNN(1, 2, _HIDDEN, generator=generator)
    points, candidates = torch.tensor(_SPREAD * sample.points).float(), torch.linspace(-1, 1, 5)
    truths = torch.tensor(sample.labels).long() * (len(candidates) - 1)

    def loss(numbers: Tensor) -> Tensor:
        where, true = points[numbers, None].expand(-1, len(candidates), -1), truths[numbers, None]
        labels = candidates[:, None].expand(len(numbers), -1, -1)
        energies = (network(torch.cat((where, labels), dim=2)) if fully else network(labels, where))[..., 0]
        margins = (candidates - candidates[true]).square() / 4
        return (margins + energies.gather(1, true) - energies).amax(dim=1).mean()

    train(network, loss, len(points), steps=steps, batch_size=50, seed=seed, label="Training an energy")
    return network


@torch.no_grad()
def predict(network: ICNN, points: Array) -> Array:
    """The label of least energy, from 0 to 1. A fully convex network's point is held by its bounds."""
    layer, points = Argmin(network, (-1, 1), quadratic_cost=0), _SPREAD * points
    if network.n_context:
        least = layer(context=points)
    else:
        least = layer(bounds=[np.column_stack((points, np.full(len(points), end))) for end in (-1, 1)])
    return (least[:, -1].double().numpy() + 1) / 2


def run(steps: int = 1000, seed: int = 0) -> Energy:
    """A fully and a partially convex energy for each of three data sets."""
    classifiers = []
    for energy in ("fully convex", "partially convex"):
        for draw in (moons, circles, linear):
            random = np.random.default_rng(seed)
            sample, new = draw(random, 200), draw(random, 1000)
            network = _trained(sample, energy == "fully convex", steps, seed)
            accuracy = float(np.mean((predict(network, new.points) > 0.5) == new.labels))
            surface = predict(network, square_grid(61))
            classifiers.append(Classifier(draw.__name__, energy, sample, surface, accuracy))
    return Energy(classifiers)
