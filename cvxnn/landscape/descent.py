"""Gradient descent from many starts, measured against the proven optimum."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.progress import progress_bar
from cvxnn.landscape.network import NetworkResult, ReluNetwork, from_hidden
from cvxnn.landscape.optimum import global_optimum
from cvxnn.landscape.problem import Problem, as_generator, as_positive
from cvxnn.landscape.search import compile_kernels

MAX_ACTIVATIONS = 50_000_000
"""Starts times samples times neurons."""
_PATH_POINTS = 60


@dataclass(frozen=True, eq=False)
class DescentRuns:
    """Where each run of Adam ended.

    Attributes:
        networks: The last network of each run.
        values: Their sums of squared errors, shape (starts,).
        paths: Snapshots of z_j·(w_j, b_j), shape (starts, snapshots, neurons, inputs + bias).
        steps: The steps that each run took.
        seconds: The time of all runs together.
        trace: Some times, and each run's least sum of squared errors by then, shape (times, starts).
    """

    networks: tuple[ReluNetwork, ...] = field(repr=False)
    values: Array
    paths: Array = field(repr=False)
    steps: int
    seconds: float
    trace: tuple[Array, Array] = field(repr=False)


def gradient_descent(
    X: Any,
    y: Any,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    starts: int = 100,
    steps: int = 2000,
    time_limit: float | None = None,
    learning_rate: float = 0.05,
    seed: int = 0,
    progress: bool | None = None,
) -> DescentRuns:
    """Full-batch Adam from many starts at once, on standardised data, with torch's usual initial weights.

    The learning rate falls to zero along a cosine, over `steps` or `time_limit`, whichever ends first.
    """
    import torch
    from torch.optim.adam import adam  # the class Adam would import torch's compiler, which takes a second

    problem, rng = Problem(X, y, neurons, bias, output_bias), as_generator(seed)
    starts, steps = as_count(starts, "starts", 1, 100_000), as_count(steps, "steps", 1, 10**9)
    seconds = math.inf if time_limit is None else as_positive(time_limit, "time_limit")
    rate, inputs, neurons = as_positive(learning_rate, "learning_rate", 1e3), problem.inputs, problem.neurons
    if starts * neurons * max(len(problem.y), _PATH_POINTS * inputs.X.shape[1]) > MAX_ACTIVATIONS:
        raise InputError(f"{starts:,} starts are too many for one batch of this problem. Use fewer starts.")
    rows = torch.from_numpy(np.ascontiguousarray(inputs.rows[inputs.groups].T))
    targets = torch.from_numpy((problem.y - problem.offset) / problem.scale)

    def initial(fan_in: int, *shape: int) -> torch.Tensor:
        return torch.from_numpy(rng.uniform(-1, 1, (starts, *shape)) / math.sqrt(fan_in)).requires_grad_()

    hidden, outer = initial(inputs.X.shape[1], neurons, problem.rank), initial(neurons, 1, neurons)
    constant = initial(neurons, 1) if output_bias else torch.zeros(starts, 1, dtype=torch.float64)
    free = [hidden, outer, constant][: 2 + problem.output_bias]
    means, squares = ([torch.zeros_like(each) for each in free] for _ in range(2))
    counts = [torch.zeros((), dtype=torch.float32) for _ in free]
    snapshots: list[Array] = []
    times, losses = list[float](), list[Array]()
    began, step, done = time.perf_counter(), 0, 0.0
    with progress_bar("Descending", steps, progress, "step") as bar, torch.enable_grad():
        while done < 1:
            if done >= (len(snapshots) / _PATH_POINTS) ** 3:
                snapshots.append((hidden * outer.mT).detach().numpy())
            errors = (outer @ torch.relu(hidden @ rows))[:, 0] + constant - targets
            if len(times) < len(snapshots):
                times.append(time.perf_counter() - began)
                losses.append(problem.scale**2 * errors.detach().square().sum(dim=1).numpy())
            gradients = torch.autograd.grad(errors.square().sum() / len(targets), free)
            adam(
                [each.detach() for each in free], [each.contiguous() for each in gradients], means, squares,
                [], counts, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8,
                lr=rate * (1 + math.cos(math.pi * done)) / 2, maximize=False,
            )  # fmt: skip
            step += 1
            done = max(step / steps, (time.perf_counter() - began) / seconds)
            bar.update()
    elapsed = time.perf_counter() - began
    scaled = problem.scale * np.stack([*snapshots, (hidden * outer.mT).detach().numpy()], axis=1)
    paths = inputs.to_original(scaled.reshape(-1, problem.rank)).reshape(*scaled.shape[:3], -1)
    ends = (each.detach().numpy() for each in (hidden, problem.scale * outer[:, 0], problem.scale * constant))
    networks = tuple(
        from_hidden(inputs.to_original(w), z, inputs.bias, problem.offset + c[0] if output_bias else None)
        for w, z, c in zip(*ends, strict=True)
    )
    values = np.array([network.loss(inputs.X, problem.y) for network in networks])
    trace = np.array([*times, elapsed]), np.minimum.accumulate([*losses, values])
    return DescentRuns(networks, values, paths, step, elapsed, trace)


@dataclass(frozen=True, eq=False)
class DescentComparison:
    """Gradient runs beside the search.

    Attributes:
        optimum: The search's result. Unless it is optimal, runs are measured against the best known loss.
        seconds: The search's time.
        runs: The gradient runs, with their own time.
        excess: Each run's loss above the optimum.
        success_rate: The share of runs whose excess is within the tolerance.
    """

    optimum: NetworkResult
    seconds: float
    runs: DescentRuns
    excess: Array = field(repr=False)
    success_rate: float

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain Python values."""
        return {
            "starts": len(self.excess),
            "success_rate": self.success_rate,
            "least_excess": float(self.excess.min()),
            "median_excess": float(np.median(self.excess)),
            "worst_excess": float(self.excess.max()),
            "descent_seconds": self.runs.seconds,
            "search_seconds": self.seconds,
        }


def compare_descent(
    X: Any,
    y: Any,
    neurons: int = 1,
    *,
    bias: bool = True,
    output_bias: bool = False,
    starts: int = 100,
    steps: int = 2000,
    tolerance: float = 1e-3,
    seed: int = 0,
    progress: bool | None = None,
    **search: Any,
) -> DescentComparison:
    """Run `gradient_descent` and `global_optimum`, which takes any further arguments, on one problem.

    A run succeeds if its loss is within `tolerance` of the optimum, as a share of the optimum plus a
    thousandth of the loss of predicting a constant.
    """
    tolerance = as_positive(tolerance, "tolerance")
    shared: dict[str, Any] = {"bias": bias, "output_bias": output_bias, "seed": seed, "progress": progress}
    runs = gradient_descent(X, y, neurons, starts=starts, steps=steps, **shared)
    compile_kernels()
    began = time.perf_counter()
    optimum = global_optimum(X, y, neurons, **shared, **search)
    seconds, targets = time.perf_counter() - began, Problem(X, y, neurons, bias, output_bias).y
    excess = runs.values - min(optimum.value, runs.values.min())
    slack = tolerance * (optimum.value + 1e-3 * len(targets) * (targets.var() or targets[0] ** 2))
    return DescentComparison(optimum, seconds, runs, excess, float(np.mean(excess <= slack)))
