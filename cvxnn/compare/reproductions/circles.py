"""Two concentric circles: the input most likely to be class 0, exactly and by gradient descent."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cvxnn._core.arrays import Array
from cvxnn._core.report import Report
from cvxnn._core.result import Result
from cvxnn.compare.reproductions.shapes import Sample, circles, square_grid
from cvxnn.compare.reproductions.textbook import train_textbook
from cvxnn.nn import from_torch, import_network
from cvxnn.nn.descent import Descent, descend
from cvxnn.solve import Problem

STARTS = 64


@dataclass(frozen=True, eq=False)
class Trial:
    """One network's scores over `square_grid`, and both searches for their least value."""

    label: str
    accuracy: float
    surface: Array
    descent: Descent
    method: str
    exact: Result
    exact_seconds: float


@dataclass(frozen=True, eq=False)
class Circles:
    sample: Sample
    searches: tuple[Trial, Trial]
    """The MLP's, then the ICNN's."""

    def rows(self) -> list[dict[str, Any]]:
        found: list[tuple[Any, ...]] = []
        for search in self.searches:
            descent, exact, ends = search.descent, search.exact, search.descent.values[-1]
            report = Report(search.label, exact, search.exact_seconds, descent.seconds, descent.values)
            figures = (
                *descent.points[ends.argmin()],
                ends.min(),
                ends.max(),
                report.success_rate,
                descent.seconds[-1],
            )
            found.append((f"{search.label}, descent", "no proof", search.accuracy, *figures))
            figures = *exact.x, exact.value, exact.value, 1.0, search.exact_seconds
            found.append((f"{search.label}, {search.method}", str(exact.status), search.accuracy, *figures))
        names = "accuracy", "x1", "x2", "best score", "worst score", "success", "seconds"
        return [
            {"method": method, "status": status, **dict(zip(names, map(float, numbers), strict=True))}
            for method, status, *numbers in found
        ]


def run(steps: int = 2000, seed: int = 0) -> Circles:
    """Regress both networks on the labels, 0 inside and 1 outside, and minimise their scores."""
    random = np.random.default_rng(seed)
    sample, new = circles(random, 400), circles(random, 4000)
    searches = []
    for kind in ("MLP", "ICNN"):
        network, _ = train_textbook(kind, *sample, 1e-3, steps, seed)
        accuracy = float(np.mean((network.predict(new.points) > 0.5) == new.labels))
        descent = descend(network, [-1, -1], [1, 1], starts=STARTS, seed=seed, dtype=torch.float32)
        read, method = (from_torch, "LP") if kind == "ICNN" else (import_network, "branch and bound")
        model = read(network, n_inputs=2)
        for _ in range(2):  # the first round loads the compiled solver
            began = time.perf_counter()
            exact = Problem(model, (-1, 1)).minimize()
        solved = method, exact, time.perf_counter() - began
        searches.append(Trial(kind, accuracy, network.predict(square_grid(161)), descent, *solved))
    return Circles(sample, (searches[0], searches[1]))
