"""Is this trained network the global optimum?"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import Any

from numpy.typing import ArrayLike

from cvxnn._core.files import FilePath
from cvxnn._core.limits import as_generator
from cvxnn._core.result import Status
from cvxnn._core.threads import Workers
from cvxnn.landscape.branch_bound.search import BranchAndBound, start_clock
from cvxnn.landscape.cells.locality import is_local_minimum
from cvxnn.landscape.heuristics.incumbent import Incumbent
from cvxnn.landscape.network import NetworkLike, NetworkResult, ReluNetwork, as_network
from cvxnn.landscape.optimum import run_search
from cvxnn.landscape.problem import TrainingProblem, as_gap

_TOO_FINE = (
    "The network tells apart samples that differ only in their last digits, which the search does not. "
    "Centre X and round it to the digits that were measured."
)


@dataclass(frozen=True, eq=False)
class Verification:
    """What is known about a given network.

    Attributes:
        verdict: "global", "suboptimal" or "undecided".
        value: The given network's sum of squared errors.
        local_minimum: Whether it is a local minimum; None if too many cells touch it to tell.
        optimum: The best network of the same shape that the search found, with its own status.
    """

    verdict: str
    value: float
    local_minimum: bool | None
    optimum: NetworkResult

    @property
    def bound(self) -> float:
        """No network of this shape has a lower loss."""
        return min(self.optimum.bound, self.value)

    @property
    def gap(self) -> float:
        """The most by which the given network can miss the optimum."""
        return self.value - self.bound

    @property
    def within(self) -> float:
        """The given network's loss exceeds the best possible by at most this share of the best possible."""
        return self.gap / self.bound if self.bound else math.inf if self.gap else 0.0

    @property
    def summary(self) -> str:
        """`within` as a sentence. Its figure is rounded up, so the sentence is true as it stands."""
        if self.verdict == "global":
            return "Its loss is the best possible for its shape."
        if not self.bound:
            return "No bound above zero was proven, so the best possible loss may be far lower."
        if self.within < 9:
            return f"Its loss is within {_rounded_up(100 * self.within)}% of the best possible for its shape."
        return f"Its loss is at most {_rounded_up(1 + self.within)} times the best possible for its shape."

    def __str__(self) -> str:
        return f"Verdict: {self.verdict}. {self.summary}"

    @property
    def better(self) -> ReluNetwork | None:
        """The evidence for "suboptimal": a network with a lower loss. None for other verdicts."""
        return self.optimum.network if self.verdict == "suboptimal" else None

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain Python values."""
        names = ("verdict", "value", "bound", "gap", "within", "summary", "local_minimum")
        return {name: getattr(self, name) for name in names} | {"optimum": self.optimum.to_dict()}


def _rounded_up(number: float) -> str:
    return f"{Context(3, ROUND_CEILING).create_decimal_from_float(number):,f}"


def verify(
    X: ArrayLike,
    y: ArrayLike,
    network: NetworkLike,
    *,
    time_limit: float | None = 60,
    gap: float = 1e-6,
    certificate: bool | FilePath = False,
    checkpoint: FilePath | None = None,
    threads: int | None = None,
    executor: Workers = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Verification:
    """Compare a network's squared loss with the best that its width and its kinds of bias allow.

    Args:
        network: A `ReluNetwork`, a torch Linear–ReLU–Linear module, a fitted scikit-learn `MLPRegressor`,
            or (weights, biases, output_weights[, output_bias]) with weights of shape (neurons, inputs).
        time_limit: Seconds. If a better network is known after a tenth of them, and no bound is in sight,
            the search ends there. With None, it ends after 6 s if a better network is known.
        gap: The network counts as a minimum if nothing is better by this share of its loss.

    The other arguments are those of `global_optimum`.

    >>> found = verify([0, 1, 2], [-1, 2, 2], ([[2.0]], [-2.0], [1.0]))
    >>> found.verdict, found.value, round(found.optimum.value, 9)
    ('suboptimal', 5.0, 1.8)
    """
    given, gap = as_network(network), as_gap(gap)
    problem = TrainingProblem.of(X, y, given)
    value = given.loss(problem.inputs.X, problem.y)
    incumbent = Incumbent(problem, as_generator(seed), start_clock(time_limit))
    began = time.perf_counter()
    unlimited = incumbent.deadline == math.inf
    early = began + (6.0 if unlimited else (incumbent.deadline - began) / 10)
    start = problem.whitened(given)
    incumbent.offer(start)
    incumbent.descend(start)

    def beaten(loss: float) -> bool:
        return not problem.proves(loss, value, gap / 2)

    def hurry(search: BranchAndBound) -> None:
        in_vain = time.perf_counter() > early and not search.hopeful
        if (unlimited or in_vain) and beaten(incumbent.loss * problem.scale**2):
            incumbent.deadline = min(incumbent.deadline, early)

    optimum = run_search(incumbent, gap / 10, certificate, checkpoint, threads, executor, progress, hurry)
    if not problem.proves(value, optimum.bound, gap):
        optimum = replace(
            optimum, status=Status.FEASIBLE, bound=0.0, certificate=None, claim=None, message=_TOO_FINE
        )
    if problem.proves(optimum.bound, value, gap):
        return Verification("global", value, True, optimum)
    verdict = "suboptimal" if beaten(optimum.value) else "undecided"
    return Verification(verdict, value, is_local_minimum(problem, given, gap), optimum)
