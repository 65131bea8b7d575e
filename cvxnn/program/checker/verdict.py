"""The checker's entry: the quick check first, then the more careful ones where rounding is in the way."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.model.curves import SQUARE
from cvxnn.program.checker.kernel import FAILED, FEASIBLE, INFEASIBLE, LEVEL, OPTIMAL, UNBOUNDED, judge
from cvxnn.program.evaluate import new_work
from cvxnn.program.fractions import as_floats
from cvxnn.program.program import Candidate, Instance, Program

if TYPE_CHECKING:
    from cvxnn.program.checker.centred import Assessment
    from cvxnn.program.matrices import Matrices

TOLERANCE = 1e-8
PROVEN = (OPTIMAL, INFEASIBLE, UNBOUNDED)
_EXACT_WEIGHTS, _EXACT_VARIABLES = 1_500, 20  # up to which fractions are quick enough to try unasked


class Verdict(NamedTuple):
    """What the checker found. `status` indexes `STATUSES`."""

    status: int
    value: float
    bound: float
    allowed_gap: float


REJECTED = Verdict(FAILED, np.nan, -np.inf, 0.0)


def as_tolerance(tolerance: float | None) -> float:
    """A relative tolerance that float64 can meet and that still means something. None is the default."""
    if tolerance is not None and not (isinstance(tolerance, Real) and 1e-12 <= float(tolerance) <= 1e-3):
        raise InputError(f"tolerance must be a number from 1e-12 to 1e-3; got {tolerance!r}.")
    return TOLERANCE if tolerance is None else float(tolerance)


def flushed(multipliers: Array) -> Array:
    """Less those so small that their products could underflow, which no allowance for rounding covers."""
    return np.where(abs(multipliers) < 1e-150, 0.0, multipliers)


class Checker:
    """Judges candidates for one program, one thread at a time. `work.values` holds the last forward pass.

    Attributes:
        rational_tries: How many more times it turns to fractions unasked, where float64 cannot decide.
        point: The one at which that pass was made.
    """

    rational_tries = 2
    point: Array | None = None

    def __init__(self, program: Program, tolerance: float) -> None:
        self.program, self.tolerance, self.work = program, tolerance, new_work(program)

    @cached_property
    def matrices(self) -> Matrices:
        from cvxnn.program.matrices import Matrices

        return Matrices(self.program)

    def quick(self, instance: Instance, candidate: Candidate, reference: Array | None = None) -> Verdict:
        """The compiled check alone, for a solver's own arrays. With no point, it works at `reference`."""
        point, node_duals, row_duals, _ = candidate
        x = point if point is not None else self._origin if reference is None else reference
        status, value, bound = judge(
            self.program, instance, point is not None, x, node_duals, row_duals, self.tolerance, self.work
        )
        self.point, allowed = point, self.tolerance * self.work.scales.item(0)
        return Verdict(status, np.nan if status == FAILED else value, bound, allowed)

    def check(self, instance: Instance, candidate: Candidate, exact: bool = False) -> Verdict:
        """Judge any arrays. With `exact`, the instance may hold fractions."""
        program = self.program
        if exact and not self._is_rational:
            raise InputError(
                "Fractions cannot hold the logarithms and exponentials of softplus and ELU units. Check "
                "without "
                "exact arithmetic, which allows for rounding."
            )
        point, node_duals, row_duals, ray = given = [
            None if array is None else np.array(array, float) for array in candidate
        ]
        shapes = program.lower.shape, program.leaks.shape, program.row_scales.shape, program.lower.shape
        for array, shape in zip(given, shapes, strict=True):
            if array is not None and not (array.shape == shape and np.isfinite(array).all()):
                return REJECTED
        if node_duals is None or row_duals is None:
            return REJECTED
        candidate, rounded = (
            Candidate(point, flushed(node_duals), flushed(row_duals)),
            Instance(*map(as_floats, instance)),
        )
        verdict = self.quick(rounded, candidate)
        if exact or verdict.status not in PROVEN:
            with np.errstate(all="ignore"):
                careful = self._refute if point is None else self._confirm
                verdict = careful(instance, rounded, candidate, verdict, exact)
        if ray is None:
            return verdict
        from cvxnn.program.checker.rays import falls_along

        endless = verdict.status == FEASIBLE and falls_along(self.matrices, rounded, ray)
        return Verdict(UNBOUNDED, np.nan, -np.inf, 0.0) if endless else REJECTED

    @property
    def _is_rational(self) -> bool:
        return bool(self.program.curves.max(initial=0) <= SQUARE)

    @cached_property
    def _origin(self) -> Array:
        return np.clip(0.0, self.program.lower, self.program.upper)

    def _assess(
        self, instance: Instance, candidate: Candidate, x: Array, allowed: float, exact: bool
    ) -> Assessment:
        from cvxnn.program.checker import centred, rational

        def enough(found: Assessment) -> bool:
            return found.gap < 0 if candidate.point is None else found.gap <= allowed

        tried = []
        if not exact:
            tried = [centred.assess(self.matrices, instance, candidate, x, allowed, self.work)]
            small = len(self.matrices.weights) + len(self.program.row_nodes) <= _EXACT_WEIGHTS
            small = small and len(self.program.layers) <= _EXACT_VARIABLES and self._is_rational
            if enough(tried[0]) or not (
                tried[0].promising and small and len(x) <= _EXACT_VARIABLES and self.rational_tries
            ):
                return tried[0]
            self.rational_tries -= 1
        # A multiplier that rounding left just inside an end of its range may have to be on it.
        duals = candidate.node_duals
        snapped = np.where(abs(duals) > 1e-12 * abs(duals).max(), duals * (1 + 1e-12), 0.0)
        for own in (duals, snapped) if duals.any() else (duals,):
            tried.append(
                rational.assess(self.matrices, instance, candidate._replace(node_duals=own), x, allowed)
            )
            if enough(tried[-1]):
                break
        return min(reversed(tried), key=lambda found: found.gap)

    def _confirm(
        self, instance: Instance, rounded: Instance, candidate: Candidate, quick: Verdict, exact: bool
    ) -> Verdict:
        """The careful verdict on a point."""
        program, x, (level, error, broken) = self.program, np.asarray(candidate.point), self.work.figures
        inside = ((program.lower <= x) & (x <= program.upper)).all()
        if broken or not (inside and np.isfinite(self.work.values.sum() + quick.allowed_gap)):
            return REJECTED
        if quick.value - level > 8 * error + quick.allowed_gap and not exact:  # rounding is not to blame
            return quick
        allowed, leeway = quick.allowed_gap, self.tolerance * self.work.scales
        found = self._assess(instance, candidate, x, allowed, exact)
        value, gap = found.value, max(found.gap, 0.0) if found.gap < 1e200 else np.inf
        if not (np.isfinite(value) and (found.excess <= leeway)[1:].all()):
            return REJECTED
        # The scale came from a plain forward pass, which an unstable chain can throw far off.
        if not abs(value - quick.value) <= abs(value) / 2:
            allowed = min(allowed, self.tolerance * (51 * abs(value) + 21))
        bound = value - gap if exact or not quick.bound > value - gap else min(quick.bound, value)
        return Verdict(OPTIMAL if gap <= allowed else FEASIBLE, value, bound, allowed)

    def _refute(
        self, instance: Instance, rounded: Instance, candidate: Candidate, quick: Verdict, exact: bool
    ) -> Verdict:
        """The careful verdict on a claim that there is no point: near the origin, and then at the bounds that
        the minorant leans on."""
        program, work, origin = self.program, self.work, self._origin
        slopes = work.adjoints[: len(origin)]
        ends = np.where(slopes > 0, program.lower, program.upper)
        leaning = np.where(abs(slopes * (ends - origin)) <= work.figures[LEVEL], ends, origin)
        leaning[slopes == 0] = origin[slopes == 0]
        for x in (origin, leaning) if (leaning != origin).any() else (origin,):
            self.quick(rounded, candidate, x)
            level, error, _ = work.figures
            if 0 < level + error < np.inf and self._assess(instance, candidate, x, 0.0, exact).gap < 0:
                return Verdict(INFEASIBLE, np.nan, np.inf, 0.0)
        return REJECTED
