"""The one answer type of every exact solver, and the one way in which its certificate is checked."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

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
        certificate: What a checker needs to show `bound` again; a `Verifiable`, or None.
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

    @property
    def limits(self) -> tuple[Any, ...]:
        """Each of a problem's limits at `x`, as a `cvxnn.solve.LimitState`: its margin and its shadow
        price."""
        states = getattr(self.certificate, "limit_states", None)
        return () if states is None or self.point is None else states(self.point)

    @property
    def settings(self) -> dict[str, Any]:
        """`x` by name. A whole number is an int, and a category shows its level."""
        named = getattr(self.certificate, "settings", None)
        return named(self.x) if callable(named) else dict(zip(self.names, self.x.T.tolist(), strict=False))

    @property
    def off(self) -> tuple[str, ...]:
        """A problem's switchable inputs that are off at `x`."""
        off = getattr(self.certificate, "off", None)
        return off(self.point) if callable(off) and self.point is not None else ()

    def claims(self) -> dict[str, Any]:
        """What a saved file's header says of this result. `read_claims` reads it back."""
        return {
            "status": str(self.status),
            "x": None if self.point is None else self.point.tolist(),
            "value": self.value if math.isfinite(self.value) else None,
            "bound": self.bound if math.isfinite(self.bound) else None,
        } | {name: getattr(self, name) for name in ("solver", "message", "notes", "iterations")}

    @staticmethod
    def read_claims(header: dict[str, Any], sign: int = 1) -> dict[str, Any]:
        """The arguments of a result from a saved header. `sign` is −1 where it maximises."""
        from cvxnn._core.arrays import as_array

        status = Status(header["status"])
        no_bound = sign * (math.inf if status == Status.INFEASIBLE else -math.inf)
        return {
            "status": status,
            "point": None if header["x"] is None else as_array(header["x"], "x"),
            "value": math.nan if header["value"] is None else float(header["value"]),
            "bound": no_bound if header["bound"] is None else float(header["bound"]),
            "solver": str(header["solver"]),
            "message": str(header["message"]),
            "notes": tuple(map(str, header["notes"])),
            "iterations": int(header["iterations"]),
        }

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
        } | ({"off": list(self.off)} if self.off else {})


@dataclass(frozen=True)
class Check:
    """What `check` found. It is true when the result's claims hold.

    Attributes:
        status: What the certificate shows, whatever the result claims.
        value: The objective at the result's point, computed afresh.
        bound: The bound that the certificate gives.
        allowed_gap: The tolerance, in the objective's units.
    """

    valid: bool
    status: Status
    value: float
    bound: float
    allowed_gap: float
    exact: bool
    message: str

    def __bool__(self) -> bool:
        return self.valid

    @classmethod
    def of(
        cls,
        result: Result,
        status: Status,
        value: float,
        bound: float,
        allowed_gap: float,
        *,
        exact: bool = False,
        sign: int = 1,
        fault: str = "",
    ) -> Check:
        """Hold a result's claims against what a checker found, both in the user's units.

        `sign` is −1 where the result maximises. `fault` says why, where `status` is failed.
        """
        # Two floats near the value differ by its last places at least.
        gap, leeway = abs(value - bound), allowed_gap + 4 * math.ulp(value)
        if result.point is None:
            fault = "The result has no point, and no proof that there is none."
            fault *= not (result.status == status and status in (Status.INFEASIBLE, Status.UNBOUNDED))
        elif status == Status.FAILED:
            fault = (
                fault or "The point breaks a bound or a limit, or the certificate does not fit the problem."
            )
        elif not abs(result.value - value) <= leeway:
            fault = f"The result gives the value {result.value:.10g}, but its point gives {value:.10g}."
        elif not sign * result.bound <= sign * bound + leeway:
            fault = (
                f"The result gives the bound {result.bound:.10g}, but its certificate shows only "
                f"{bound:.10g}."
            )
        elif result.status not in (status, Status.FEASIBLE, Status.LIMIT):
            fault = (
                f"The result says {result.status}, but the certificate shows {status}, with a gap of "
                f"{gap:.3g} where {allowed_gap:.3g} is allowed."
            )
        shown = {
            Status.OPTIMAL: f"The point is feasible, and none is better by more than {gap:.3g}.",
            Status.FEASIBLE: f"The point is feasible, but may miss the best by {gap:.3g}.",
            Status.INFEASIBLE: "No point meets all the bounds and limits.",
            Status.UNBOUNDED: "The objective improves without end.",
        }
        return cls(not fault, status, value, bound, allowed_gap, exact, fault or shown[status])


@runtime_checkable
class Verifiable(Protocol):
    """What every job's certificate can do, and all that `cvxnn.check` asks of it."""

    def verify(self, result: Result, *, exact: bool = False, tolerance: float | None = None) -> Check:
        """Work out the value at the result's point and the bound afresh, and return `Check.of` them.

        A `tolerance` of None is the job's own. A job with no rational checker refuses `exact`.
        """
