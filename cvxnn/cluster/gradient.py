"""The same objective by gradient descent in torch: on softmax logits, or projected onto the simplex."""

import math
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from cvxnn._core.arrays import Array
from cvxnn.cluster.cost import total_cost
from cvxnn.cluster.descent import Endpoint, Reading, Trace
from cvxnn.cluster.exact import best_memberships
from cvxnn.cluster.points import Points
from cvxnn.cluster.starts import first_centers
from cvxnn.nn.descent import Iterate, adam_iterates, cosine_schedule

_CHECK_EVERY = 10
# Softmax gradients shrink exponentially, and with Adam's usual long memory old ones would drown the new.
_MEMORY = 0.5
_CENTER_RATE, _LOGIT_RATE = 0.1, 1.0
_FIRST_RANGE, _LOGIT_RANGE = 10.0, 16.0


class _ScaledData:
    """The data in units where a point lies about 1 from its first centre, so that one step size suits all."""

    def __init__(self, points: Points, centers: Array, gamma: float) -> None:
        X, weights = points.rows(slice(None)), points.all_weights()
        first = centers if centers.ndim == 2 else centers[0]
        self.origin = np.average(X, axis=0, weights=weights)
        self.unit = math.sqrt(points.sweep(first, gamma).distortion / points.mass or gamma or 1.0)
        self.X = torch.from_numpy((X - self.origin) / self.unit)
        self.weights = torch.from_numpy(weights / points.mass)
        self.gamma = gamma / self.unit**2
        self.scale = points.mass * self.unit**2
        self.centers = torch.tensor((centers - self.origin) / self.unit, requires_grad=True)

    def squares(self) -> Tensor:
        return torch.cdist(self.X, self.centers, compute_mode="donot_use_mm_for_euclid_dist").square()

    def cost(self, memberships: Tensor, squares: Tensor) -> Tensor:
        return total_cost(memberships, squares, self.gamma, self.weights)

    def first_logits(self) -> Tensor:
        """Logits that favour the nearest centre, but leave every membership a gradient."""
        squares = self.squares().detach()
        excess = squares - squares.amin(dim=-1, keepdim=True)
        return (-excess / (self.gamma + 1 / self.X.shape[1])).clamp(min=-_FIRST_RANGE)


def _softmax_iterates(problem: _ScaledData, logits: Tensor, steps: int) -> Iterator[Iterate]:
    """Adam on centres and logits together, with rates that fall along a cosine."""
    # Only differences matter, so the top logit is held. Adam would raise it as fast as any rival.
    shown = logits.detach()
    logits.requires_grad_().register_hook(lambda slope: slope.scatter(-1, shown.argmax(-1, True), 0.0))
    return adam_iterates(
        lambda: problem.cost(logits.softmax(dim=-1), problem.squares()),
        [problem.centers, logits],
        [_CENTER_RATE / math.sqrt(problem.X.shape[1]), _LOGIT_RATE],
        cosine_schedule(steps),
        betas=(_MEMORY, _MEMORY),
        epsilon=1e-30,
        # Logits that ran further apart would leave a point no way back to another cluster.
        project=lambda: logits.sub_(logits.amax(dim=-1, keepdim=True)).clamp_(min=-_LOGIT_RANGE),
    )


def _softmax_steps(problem: _ScaledData, steps: int) -> Iterator[tuple[float, Callable[[], Tensor]]]:
    logits = problem.first_logits()
    for now in _softmax_iterates(problem, logits, steps):
        yield now.values.item(), lambda: logits.detach().softmax(dim=-1)


def _projected_steps(problem: _ScaledData) -> Iterator[tuple[float, Callable[[], Tensor]]]:
    """A projected step in the memberships, then one in the centres. Both are at most 1/L, so descend."""
    memberships = problem.first_logits().softmax(dim=1)
    rates = 1 / (2 * (problem.gamma + 0.1) * problem.weights[:, None])
    rates = rates.nan_to_num(posinf=0.0)
    while True:
        squares = problem.squares()
        cost = problem.cost(memberships.requires_grad_(), squares)
        yield cost.item(), memberships.detach
        (gradient,) = torch.autograd.grad(cost, memberships, retain_graph=True)
        # The nearest point of the simplex to v minimises −v·s + ‖s‖²/2.
        memberships = torch.from_numpy(
            best_memberships((rates * gradient - memberships.detach()).numpy(), 0.5)
        )
        (gradient,) = torch.autograd.grad(problem.cost(memberships, squares), problem.centers)
        with torch.no_grad():
            problem.centers -= gradient / (2 * (problem.weights @ memberships).max())


def descend_from_many(
    points: Points, gamma: float, starts: int, steps: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Softmax descent from a batch of k-means++ starts: the seconds, and each run's least objective yet."""
    centers = np.array([first_centers(points, rng) for _ in range(starts)])
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        problem = _ScaledData(points, centers, gamma)
        iterates = _softmax_iterates(problem, problem.first_logits(), steps)
        seconds, least = zip(*((now.seconds, now.least.tolist()) for now in iterates), strict=True)
    return np.array(seconds), np.array(least) * problem.scale


def descend_by_gradient(
    points: Points, centers: Array, gamma: float, max_iter: int, tol: float, *, projected: bool, trace: Trace
) -> tuple[Endpoint, Array]:
    """Descend from `centers`; return where that ended, and the method's own memberships.

    Stops once the two closed-form steps together could save no more than `tol`² of the distortion, which for
    exact memberships is the closed form's own rule.
    """
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        problem = _ScaledData(points, centers, gamma)
        steps = _projected_steps(problem) if projected else _softmax_steps(problem, max_iter)
        iteration = 0
        while True:
            cost, memberships = next(steps)
            trace.append(Reading(perf_counter(), cost * problem.scale))
            if iteration == max_iter or (iteration and iteration % _CHECK_EVERY == 0):
                state = points.sweep(problem.centers.detach().numpy() * problem.unit + problem.origin, gamma)
                done = cost * problem.scale - state.objective + state.gain <= tol**2 * state.distortion
                if done or iteration == max_iter:
                    return Endpoint(state, iteration, done), memberships().numpy()
            iteration += 1
