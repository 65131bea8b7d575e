"""The one form in which every job's exact method is set beside gradient descent, and success is judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.result import Result

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Report:
    """An exact result beside gradient descent from many starts, which all ran as one batch.

    Attributes:
        exact: The exact method's result. Runs are measured against its value, so where that is not
            optimal their excess can be negative.
        seconds: Shape (steps,): the time that the batch had taken.
        values: Shape (steps, starts): each run's best value so far.
        sign: 1 when minimising, −1 when maximising.
        threshold: A run has succeeded once its excess is at most this share of `scale`.
    """

    job: str
    exact: Result
    exact_seconds: float
    seconds: Array = field(repr=False)
    values: Array = field(repr=False)
    sign: int = 1
    notes: tuple[str, ...] = ()
    threshold: float = 1e-3

    @property
    def excess(self) -> Array:
        """Shape (steps, starts): how much worse than the exact value each run was."""
        return self.sign * (self.values - self.exact.value)

    @property
    def scale(self) -> float:
        """The size of the optimum, kept from a thousandth to the whole of a typical start's excess, so that
        neither an optimum of zero nor an offset decides what counts as success."""
        start = max(float(np.median(self.excess[0])), 0.0)
        return min(max(abs(self.exact.value), start / 1000), start) or abs(self.exact.value) or 1.0

    @property
    def success_rate(self) -> float:
        """The share of runs that succeeded."""
        return float(np.mean(self.excess[-1] <= self.threshold * self.scale))

    @property
    def first_success_seconds(self) -> float | None:
        """When the first run got there, if any did."""
        reached = self.excess.min(axis=1) <= self.threshold * self.scale
        return float(self.seconds[reached.argmax()]) if reached.any() else None

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain Python values, with a curve of at most 50 points."""
        excess, steps = self.excess, np.unique(np.geomspace(1, len(self.seconds), 50).round().astype(int)) - 1
        descent = {
            "starts": excess.shape[1],
            "least_excess": float(excess[-1].min()),
            "median_excess": float(np.median(excess[-1])),
            "worst_excess": float(excess[-1].max()),
            "success_rate": self.success_rate,
            "seconds": float(self.seconds[-1]),
            "first_success_seconds": self.first_success_seconds,
            "curve": {
                "seconds": self.seconds[steps].tolist(),
                "least_excess": excess[steps].min(axis=1).tolist(),
                "median_excess": np.median(excess[steps], axis=1).tolist(),
            },
        }
        exact = self.exact.to_dict()
        notes = [*exact["notes"], *self.notes]
        return {"job": self.job, **exact, "notes": notes, "seconds": self.exact_seconds, "descent": descent}

    def __str__(self) -> str:
        return table([self])


def table(reports: Sequence[Report]) -> str:
    """Reports side by side, a column for each."""
    columns = [
        ["", "Exact", "  status", "  value", "  bound", "  time", "Gradient descent", "  starts"]
        + [f"  {which} excess" for which in ("least", "median", "worst")]
        + ["  success rate", "  time", "  first success"]
    ]
    for report in reports:
        exact, descent, first = report.exact, report.to_dict()["descent"], report.first_success_seconds
        columns.append(
            [
                report.job,
                "",
                exact.status,
                f"{exact.value:.8g}",
                f"{exact.bound:.8g}",
                _time(report.exact_seconds),
            ]
            + ["", str(descent["starts"])]
            + [f"{descent[f'{which}_excess']:.2g}" for which in ("least", "median", "worst")]
            + [
                f"{report.success_rate:.0%}",
                _time(descent["seconds"]),
                "never" if first is None else _time(first),
            ]
        )
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["   ".join(row).rstrip() for row in zip(*padded, strict=True)]
    notes = [
        f"Note ({report.job}): {note}" for report in reports for note in (*report.exact.notes, *report.notes)
    ]
    return "\n".join(lines + notes)


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """What a call returns, and its seconds."""
    began = perf_counter()
    return call(), perf_counter() - began
