"""Gradient descent from many starts, measured against the proven optimum."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_count
from cvxnn._core.errors import InputError
from cvxnn._core.limits import as_generator, check_time_limit
from cvxnn._core.progress import progress_bar
from cvxnn._core.report import Report, timed
from cvxnn.landscape.branch_bound.search import compile_kernels
from cvxnn.landscape.network import NetworkResult, ReluNetwork, from_hidden
from cvxnn.landscape.optimum import global_optimum
from cvxnn.landscape.problem import TrainingProblem, as_positive

MAX_ACTIVATIONS = 50_000_000
"""Starts times samples times neurons."""
_PATH_POINTS = 60


class LossTrace(NamedTuple):
    """Some times, and each run's least sum of squared errors by then, shape (times, starts)."""

    seconds: Array
    values: Array


@dataclass(frozen=True, eq=False)
class DescentRuns:
    """Where each run of Adam ended.

    Attributes:
        networks: The last network of each run.
        values: Their sums of squared errors, shape (starts,).
        paths: Snapshots of z_j·(w_j, b_j), shape (starts, snapshots, neurons, inputs + bias).
        steps: The steps that each run took.
        seconds: The time of all runs together.
    """

    networks: tuple[ReluNetwork, ...] = field(repr=False)
    values: Array
    paths: Array = field(repr=False)
    steps: int
    seconds: float
    trace: LossTrace = field(repr=False)


def gradient_descent(
    X: ArrayLike,
    y: ArrayLike,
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

    from cvxnn.nn.descent import Iterate, adam_iterates, cosine_schedule

    problem, rng = TrainingProblem(X, y, neurons, bias, output_bias), as_generator(seed)
    starts, steps = as_count(starts, "starts", 1, 100_000), as_count(steps, "steps", 1, 10**9)
    seconds = check_time_limit(time_limit)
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

    def mean_squares() -> torch.Tensor:
        return ((outer @ torch.relu(hidden @ rows))[:, 0] + constant - targets).square().mean(dim=1)

    snapshots, times, losses = list[Array](), list[float](), list[Array]()

    def keep(now: Iterate) -> None:
        snapshots.append((hidden * outer.mT).detach().numpy())
        times.append(now.seconds)
        losses.append(problem.scale**2 * len(targets) * now.least.numpy())

    iterates = adam_iterates(mean_squares, free, [rate] * len(free), cosine_schedule(steps, seconds))
    with progress_bar("Descending", steps, progress, "step") as bar:
        for step, now in enumerate(iterates):
            due = (len(snapshots) / _PATH_POINTS) ** 3  # the early steps are the long ones
            if due < 1 and step < steps and (step >= due * steps or now.seconds >= due * seconds):
                keep(now)
            bar.update(step - bar.n)
    keep(now)
    scaled = problem.scale * np.stack(snapshots, axis=1)
    paths = inputs.to_original(scaled.reshape(-1, problem.rank)).reshape(*scaled.shape[:3], -1)
    ends = (each.detach().numpy() for each in (hidden, problem.scale * outer[:, 0], problem.scale * constant))
    networks = tuple(
        from_hidden(inputs.to_original(w), z, inputs.bias, problem.offset + c[0] if output_bias else None)
        for w, z, c in zip(*ends, strict=True)
    )
    values = np.array([network.loss(inputs.X, problem.y) for network in networks])
    return DescentRuns(
        networks, values, paths, step, now.seconds, LossTrace(np.array(times), np.array(losses))
    )


@dataclass(frozen=True, eq=False)
class DescentComparison:
    """Gradient runs beside the search.

    Attributes:
        optimum: The search's result, which runs are measured against even if it is not optimal.
        seconds: The search's time.
        runs: The gradient runs, with their own time.
        tolerance: The report's `threshold`.
    """

    optimum: NetworkResult
    seconds: float
    runs: DescentRuns
    tolerance: float

    @property
    def report(self) -> Report:
        """The same in the form of `cvxnn.compare`, which says what counts as success."""
        return Report("ReLU training", self.optimum, self.seconds, *self.runs.trace, threshold=self.tolerance)

    @property
    def excess(self) -> Array:
        """Each run's least loss above the optimum."""
        return self.report.excess[-1]

    @property
    def success_rate(self) -> float:
        """The share of runs whose excess is within the tolerance."""
        return self.report.success_rate

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain Python values."""
        figures = self.report.to_dict()["descent"]
        names = "starts", "success_rate", "least_excess", "median_excess", "worst_excess"
        times = {"descent_seconds": self.runs.seconds, "search_seconds": self.seconds}
        return {name: figures[name] for name in names} | times


def compare_descent(
    X: ArrayLike,
    y: ArrayLike,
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

    A run succeeds within `tolerance` times the size of the optimum, as in `cvxnn.compare.Report`.
    """
    tolerance = as_positive(tolerance, "tolerance")
    shared: dict[str, Any] = {"bias": bias, "output_bias": output_bias, "seed": seed, "progress": progress}
    runs = gradient_descent(X, y, neurons, starts=starts, steps=steps, **shared)
    compile_kernels()
    return DescentComparison(
        *timed(lambda: global_optimum(X, y, neurons, **shared, **search)), runs, tolerance
    )
