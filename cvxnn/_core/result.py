"""The one answer type of every exact solver."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from cvxnn._core.errors import NoSolutionError

if TYPE_CHECKING:
    from cvxnn._core.arrays import Array


class Status(StrEnum):
    """How a solve ended. Members compare equal to their lower-case names."""

    OPTIMAL = "optimal"
    """Feasible, and a checker has shown that the gap is within tolerance."""
    FEASIBLE = "feasible"
    """Feasible, with no proof that nothing is better."""
    LIMIT = "limit"
    """Stopped by a time or size limit; `bound` still holds."""
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    FAILED = "failed"


@dataclass(frozen=True, eq=False)
class Result:
    """A point, its value, and a proven bound on the best possible value.

    Attributes:
        status: How the solve ended.
        point: The solution, or None when there is none. `x` is the same, but raises instead.
        value: The objective by a forward pass at `x`; NaN when there is no point.
        bound: No feasible point has a better value than this.
        solver: The route that gave the answer.
        names: The names of the entries along the last axis of `x`.
        message: Why the status is what it is, and what to try.
        notes: What else the user should know, such as an optimum outside the data.
        certificate: What a checker needs to show `bound` again.
        iterations: The route's own count of work, such as cuts or nodes.
    """

    status: Status
    point: Array | None
    value: float
    bound: float
    solver: str
    names: tuple[str, ...] = ()
    message: str = ""
    notes: tuple[str, ...] = ()
    certificate: Any = field(default=None, repr=False)
    iterations: int = 0

    @property
    def x(self) -> Array:
        """The solution. Raises `NoSolutionError` when there is none."""
        if self.point is None:
            raise NoSolutionError(f"There is no solution to read (status: {self.status}). {self.message}")
        return self.point

    @property
    def gap(self) -> float:
        """The most by which `value` can miss the optimum; infinite when there is no point."""
        return math.inf if self.point is None else abs(self.value - self.bound)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain Python values, with `x` keyed by name where there are names."""
        x: Any = None
        if self.point is not None:
            x = (
                dict(zip(self.names, self.point.T.tolist(), strict=True))
                if self.names
                else self.point.tolist()
            )
        return {
            "status": str(self.status),
            "value": self.value,
            "bound": self.bound,
            "gap": self.gap,
            "x": x,
            "solver": self.solver,
            "message": self.message,
            "notes": list(self.notes),
        }
