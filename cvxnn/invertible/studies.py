"""Three small studies: densities in the plane, classifying digits, and generating them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from cvxnn._core.arrays import Array, as_choice, as_count
from cvxnn._core.limits import MAX_SEED
from cvxnn._core.progress import progress_bar
from cvxnn.invertible.classifier import fit_classifier
from cvxnn.invertible.density import Density
from cvxnn.invertible.fitting import fit_density
from cvxnn.invertible.inverse import solve_block
from cvxnn.invertible.network import InvertibleResNet
from cvxnn.invertible.steps import Residual, swap_layout

SHAPES = ("two moons", "rings", "checkerboard")
BOUNDS = (0.5, 0.7, 0.9, None)
_LEVELS = 17  # of grey in the digits
_MARGIN = 0.05  # keeps the logit of black and white finite


def simulate(shape: str, n: int, seed: int = 0) -> Array:
    """`n` simulated points in the plane, from one of `SHAPES`."""
    random = np.random.default_rng(seed)
    if as_choice(shape, "shape", SHAPES) == "checkerboard":
        across = random.uniform(-2, 2, n)
        return np.column_stack(
            [across, random.uniform(size=n) - 2 * random.integers(2, size=n) + across // 1 % 2]
        )
    if shape == "rings":
        points = random.integers(1, 4, n) * np.exp(2j * np.pi * random.uniform(size=n))
    else:
        arc = np.exp(1j * np.pi * random.uniform(size=n))
        points = np.where(random.integers(2, size=n), arc, 1 + 0.5j - arc)
    return np.column_stack([points.real, points.imag]) + random.normal(0, 0.1, (n, 2))


def _random(seed: int) -> np.random.Generator:
    return np.random.default_rng(as_count(seed, "seed", 0, MAX_SEED - 100))


@dataclass(frozen=True)
class PlaneStudy:
    shape: str
    points: Array
    density: Density


def plane_densities(seed: int = 0, **fit: Any) -> list[PlaneStudy]:
    """Fit 20,000 simulated points of each shape. Keywords go to `fit_density`."""
    random, fit = _random(seed), {"blocks": 16, "steps": 1000, **fit}
    samples = {shape: simulate(shape, 20_000, int(random.integers(2**32))) for shape in SHAPES}
    return [
        PlaneStudy(shape, points, fit_density(points, seed=seed, **fit)) for shape, points in samples.items()
    ]


def _digits() -> tuple[Array, NDArray[np.int64]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return digits.images[:, None], digits.target


@dataclass(frozen=True)
class DigitStudy:
    lipschitz: float | None
    accuracies: list[float]  # on a held-out quarter, which each run draws afresh
    error: float  # the largest in a pixel, which runs from 0 to 1, over all runs' held-out reconstructions
    originals: Array  # the last run's held-out images
    reconstructions: Array


def classify_digits(
    runs: int = 5, seed: int = 0, convolutional: bool = False, progress: bool | None = None, **fit: Any
) -> list[DigitStudy]:
    """Train one network for each of `BOUNDS` and run. Keywords go to `fit_classifier`."""
    images, labels = _digits()
    images, random = images / (_LEVELS - 1), _random(seed)
    splits = [random.permutation(len(images)) for _ in range(as_count(runs, "runs", 1, 100))]
    inputs = images if convolutional else images.reshape(len(images), -1)
    fit = {"steps": 400, **({"blocks": (0, 8), "hidden": (16,)} if convolutional else {}), **fit}
    studies = []
    with progress_bar("Training classifiers", len(BOUNDS) * runs, progress, "network") as bar:
        for bound in BOUNDS:
            accuracies, errors = [], []
            for run, order in enumerate(splits):
                held, used = np.split(order, [len(order) // 4])
                model = fit_classifier(
                    inputs[used], labels[used], lipschitz=bound, seed=seed + run, progress=False, **fit
                )
                accuracies.append(float(np.mean(model.predict(inputs[held]) == labels[held])))
                with torch.no_grad():
                    features = model.features(inputs[held])
                    found = model.inverse(features) if bound else _attempt_inverse(model.network, features)
                rebuilt = found.cpu().double().numpy().reshape(-1, 1, 8, 8)
                errors.append(float(np.abs(rebuilt - images[held]).max()))
                bar.update()
            studies.append(DigitStudy(bound, accuracies, max(errors), images[held], rebuilt))
    return studies


def _attempt_inverse(network: InvertibleResNet, z: Tensor) -> Tensor:
    """What the same iteration makes of a network that need not have an inverse."""
    x = swap_layout(z)
    for step in network.steps()[::-1]:
        if isinstance(step, Residual):
            x = solve_block(replace(step, lipschitz=1), x, 0, 100, check=False)[0]
        else:
            x = step.inverse(x)
    return swap_layout(x)


@dataclass(frozen=True)
class GenerationStudy:
    bits: float  # a pixel, on held-out digits that had no part in the fit; 4.09 for uniform noise
    gaussian_bits: float  # of the Gaussian that the fit starts from
    originals: Array
    samples: Array  # grey levels from 0 to 16


def generate_digits(seed: int = 0, **fit: Any) -> GenerationStudy:
    """Fit a density to the digits and draw new ones. Keywords go to `fit_density`.

    Uniform noise spreads each grey level over its interval, so the figure bounds the discrete code length
    from above. The density is over the pixels' logits.
    """
    random = _random(seed)
    images = random.permutation(_digits()[0])
    held, checked, used = np.split(images.reshape(len(images), -1), [300, 500])
    width = (1 - 2 * _MARGIN) / _LEVELS

    def spread(pixels: Array, copies: int) -> Array:
        return logit(
            _MARGIN + width * (np.tile(pixels, (copies, 1)) + random.uniform(size=(copies * len(pixels), 64)))
        )

    rows = np.concatenate([spread(checked, 2), spread(used, 30)])
    validation = np.arange(len(rows)) < 2 * len(checked)
    density = fit_density(
        rows, validation=validation, seed=seed, **{"steps": 1000, "learning_rate": 0.01, **fit}
    )
    test = spread(held, 4)
    volume = np.log(width / (expit(test) * expit(-test))).sum(axis=1).mean()
    bits = [
        -(values.mean() + volume) / (64 * math.log(2))
        for values in (density.log_prob(test), density.gaussian_log_prob(test))
    ]
    levels = np.floor((expit(density.sample(60, seed)) - _MARGIN) / width).clip(0, _LEVELS - 1)
    return GenerationStudy(float(bits[0]), float(bits[1]), images[:60], levels.reshape(-1, 1, 8, 8))
