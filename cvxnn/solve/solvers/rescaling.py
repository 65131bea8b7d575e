"""Solving a badly scaled program as a run of well scaled ones.

Solvers scale a program by its box, so they fail where the box is infinite or far too wide, or lies far from
zero. Each round here centres the program on the best point so far and confines it to a working box. The box
grows while the optimum presses on one of its own faces, and otherwise shrinks, which gains digits as
iterative refinement does (Gleixner, Steffy and Wolter, 2016). Every candidate is judged on the program as it
was given.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from cvxnn._core.arrays import Array
from cvxnn.program.builder import probes, row_ranges
from cvxnn.program.centring import centre
from cvxnn.program.checker.kernel import judge
from cvxnn.program.checker.tolerances import objective_spread
from cvxnn.program.checker.verdict import Checker
from cvxnn.program.derived import recession
from cvxnn.program.evaluate import Work, forward_pass, new_work
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Candidate, Instance, Program, dual_zeros
from cvxnn.solve.solvers.interface import Deadline, Solver, beyond_reach, with_finite_limits
from cvxnn.solve.solvers.penalties import LARGE, softened
from cvxnn.solve.solvers.phase_one import PhaseOne

Method = Callable[[Program, float], Solver]
_ROUNDS, _MOST_SHRINKS, _SHRINK = 24, 4, 1e-3
_POLISHED = 1e-2  # of the allowed gap
_ON_FACE = 0.9  # of the way to a face of the working box


class Box(NamedTuple):
    centre: Array
    radius: Array


def natural_box(matrices: Matrices, instance: Instance, origin: Array | None = None) -> Box:
    """Round `origin`, or else the point nearest zero, as wide as the distances to kinks, limits and targets
    suggest.

    Each node and row gets a unit such that its terms, and its distance from its kink, limit or target, are
    all near one unit: a least-squares fit of their logarithms (Curtis and Reid, 1972).
    """
    program, size, work = matrices.program, matrices.size, new_work(matrices.program)
    origin, sides = (
        np.clip(0.0, program.lower, program.upper) if origin is None else origin,
        np.concatenate((instance.limits, instance.targets)),
    )
    judge(program, instance, False, origin, *dual_zeros(program), 0.0, work)
    slack = np.concatenate(
        (work.sums[:size] * (program.leaks < 1), sides - matrices.rows @ work.values[:size])
    )
    distances = abs(slack)
    noise = 1e-12 * np.concatenate((work.sizes[:size], abs(matrices.rows) @ work.sizes[:size]))
    known = (distances > noise) & (distances < np.inf)
    known[size], is_limit = False, np.zeros(len(known), bool)
    is_limit[size + 1 : size + len(instance.limits)] = True
    heads = np.concatenate((matrices.nodes, size + matrices.owners))
    tails = np.concatenate((program.sources[matrices.slots], program.row_nodes))
    weights = np.concatenate((matrices.entries(instance.tuning), program.row_weights))
    used = (program.leaks[tails] == 1) & (heads != size) & (weights != 0)
    heads, tails, logs, count = heads[used], tails[used], np.log(abs(weights[used])), len(known)
    links = sparse.csc_array((np.ones(len(heads)), (heads, tails)), shape=(count, count))
    degrees = np.bincount(np.concatenate((heads, tails)), minlength=count) + 1e-6
    right, anchors = (
        np.bincount(heads, logs, count) - np.bincount(tails, logs, count),
        np.log(np.where(known, distances, 1)),
    )
    for _ in range(4):  # a limit that lies far beyond the rest is a mere formality, and is left out
        units = spsolve(
            sparse.csc_array(sparse.diags_array(degrees + known) - links - links.T), right + known * anchors
        )
        if not (far := known & (anchors > units + 4) & is_limit & (slack > 0)).any():
            break
        known &= ~far
    return Box(origin, 16 * np.exp(units[: len(origin)].clip(-200, 200)))


def ranged(matrices: Matrices, program: Program, tuning: Array, lower: Array, upper: Array) -> Program:
    """A program with ranges and scales for a box, from forward passes at some of its corners."""
    work, size, d = new_work(program), matrices.size, len(lower)
    values, sums = np.empty((2, len(probes(d)), size))
    for k, x in enumerate((lower + upper) / 2 + (upper - lower) / 2 * probes(d)):
        forward_pass(program, tuning, x, work)
        values[k], sums[k] = work.values[:size], work.sums[:size]
    sums[:, :d] = values[:, :d]
    middles, radii = (values.max(axis=0) + values.min(axis=0)) / 2, np.ptp(sums, axis=0) / 2
    radii[:d], sizes = (upper - lower) / 2, abs(values).max(axis=0)
    magnitudes, nodes = abs(program.row_weights), program.row_nodes
    scales, row_sizes = row_ranges(
        matrices.owners,
        2 * magnitudes * radii[nodes],
        magnitudes * sizes[nodes],
        len(program.row_scales),
        program.curvatures,
    )
    return program._replace(
        ranges=np.array([middles, radii, sizes]), spans=radii, row_scales=scales, row_sizes=row_sizes
    )


def narrowed(program: Program, instance: Instance, point: Array | None) -> Program:
    """The same program, scaled for its natural box round a point, along the variables whose own is far
    wider."""
    matrices = Matrices(program)
    origin, radius = natural_box(matrices, instance, point)
    if not (wide := program.upper - program.lower > 1e3 * radius).any():
        return program
    radius = np.where(wide, radius, np.inf)
    box = np.maximum(program.lower, origin - radius), np.minimum(program.upper, origin + radius)
    return ranged(matrices, program, instance.tuning, *box)


class _WorkingBox:
    """A program centred on a box and confined to it, with the best point found there.

    Attributes:
        pressed: The variables with which that point gains by lying on a face that is the working box's own.
        in_reach: The rows whose limits were not moved in, and so may have a multiplier.
    """

    def __init__(self, matrices: Matrices, instance: Instance, box: Box) -> None:
        self._matrices, self._given, self._box = matrices, instance, box
        program, local, *_ = centre(matrices, instance, box.centre)
        self._own = program.lower < -4 * box.radius, program.upper > 4 * box.radius
        lower, upper = np.where(self._own, [-box.radius, box.radius], [program.lower, program.upper])
        self.program = ranged(
            matrices, program._replace(lower=lower, upper=upper), local.tuning, lower, upper
        )
        self._instance, self.gap = (
            local._replace(limits=np.minimum(local.limits, beyond_reach(self.program))),
            np.inf,
        )
        self.in_reach = local.limits == self._instance.limits
        self.best, self.feasible, self.pressed = np.zeros(len(lower)), False, np.zeros(len(lower), bool)

    def variants(self) -> Iterator[tuple[Program, Instance]]:
        """With any huge penalties scaled down, and then as it is."""
        given, program = self._matrices.program, self.program
        if (given.leaks == 0).any():
            work = new_work(given)
            judge(given, self._given, False, self._box.centre, *dual_zeros(given), 0.0, work)
            if instance := softened(self._matrices, program, self._instance, work.sizes, LARGE):
                yield ranged(self._matrices, program, instance.tuning, program.lower, program.upper), instance
        yield program, self._instance

    def note(self, point: Array, feasible: bool, gains: bool) -> None:
        reach = _ON_FACE * self._box.radius
        self.best, self.feasible = point, feasible
        self.pressed = (self._own[0] & (point < -reach) | self._own[1] & (point > reach)) & gains

    def original(self, point: Array) -> Array:
        """A point in the program as it was given. One that is on a bound stays exactly so."""
        given, (low, high) = self._matrices.program, self._own
        on_bounds = [~low & (point == self.program.lower), ~high & (point == self.program.upper)]
        return np.select(
            on_bounds, [given.lower, given.upper], np.clip(self._box.centre + point, given.lower, given.upper)
        )


class Rescaled:
    """A `Solver` for any box, which runs other solvers on working boxes. It starts from the last one."""

    name, iterations, trouble = "", 0, ""

    def __init__(
        self, matrices: Matrices, tolerance: float, methods: Sequence[Method], elastic: Method, period: int
    ) -> None:
        """`elastic` finds the point that misses the limits least, where `methods` find none that meets
        them. `period` is the number of variables in a stage, or 0."""
        self._matrices, self._tolerance, self._methods, self._elastic = matrices, tolerance, methods, elastic
        self._last: Box | None = None
        self._period = period
        self._checker = Checker(matrices.program, tolerance)

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        self.iterations = 0
        if self._last is not None:
            yield from self._search(instance, self._last, 2, deadline)
        middle, radius = natural_box(self._matrices, instance)
        if self._period:  # along a horizon, an input has one unit however its plan dies away
            radius = np.resize(radius.reshape(-1, self._period).max(axis=0), len(radius))
        yield from self._search(instance, Box(middle, radius), _ROUNDS, deadline)

    def _search(self, instance: Instance, box: Box, rounds: int, deadline: Deadline) -> Iterator[Candidate]:
        given, (middle, radius) = self._matrices.program, box
        growth, shrinks, tried_ray, rough = 100.0, 0, False, list[Candidate]()
        for _ in range(rounds):
            radius = np.maximum(radius, 1e-15 * abs(middle))
            local = _WorkingBox(self._matrices, instance, Box(middle, radius))
            if not np.isfinite(local.program.row_scales.sum() + local.program.ranges.sum()):
                return
            for candidate in self._attempts(local, deadline):
                if local.feasible and local.pressed.any():
                    break
                self._last = self._last if shrinks else Box(local.original(local.best), radius)
                candidate = candidate._replace(row_duals=candidate.row_duals * local.in_reach)
                if candidate.point is not None:
                    candidate = candidate._replace(point=local.original(candidate.point))
                    # A point that would only just pass is first polished on a smaller box.
                    if (
                        not shrinks
                        and local.gap < np.inf
                        and local.gap > _POLISHED * self._checker.quick(instance, candidate).allowed_gap
                    ):
                        rough.append(candidate)
                        break
                yield candidate
            while shrinks and rough:
                yield rough.pop()
            middle, pressed = local.original(local.best), local.pressed
            if deadline.left() <= 0 or (
                shrinks >= (_MOST_SHRINKS if local.feasible else 1) and not pressed.any()
            ):
                break
            if not pressed.any():
                growth, shrinks = 100.0, shrinks + 1
                radius = _SHRINK * np.minimum(radius, local.program.upper - local.program.lower)
                continue
            if local.feasible:
                yield Candidate(middle, *dual_zeros(given))
                if (
                    growth > 100
                    and not (tried_ray or len(given.curves))
                    and np.isinf(np.where(local.best > 0, given.upper, given.lower)[pressed]).any()
                ):
                    tried_ray = True
                    yield from (
                        Candidate(middle, *dual_zeros(given), ray)
                        for ray in self._rays(instance, box.radius, local.best * pressed, deadline)
                    )
            # The others grow too, more slowly, since they may have to move along.
            radius = np.minimum(np.where(pressed, growth, growth / 100) * radius, 1e120)
            growth = min(growth**2, 1e8)
        yield from rough

    def _attempts(self, local: _WorkingBox, deadline: Deadline) -> Iterator[Candidate]:
        """Each solver's candidates on a working box, which takes note of them."""
        for program, instance in local.variants():
            eased = local.best if local.feasible else None
            work, least = new_work(program), np.inf
            start = self._rate(
                program, instance, Candidate(np.zeros(len(program.lower)), *dual_zeros(program)), work
            )[0]
            for method in self._methods:
                solver = method(program, max(1e-3 * self._tolerance, 1e-12))
                for candidate in solver.candidates(instance, deadline):
                    self.name, self.iterations = solver.name, self.iterations + solver.iterations
                    value, gap = self._rate(program, instance, candidate, work)
                    if eased is not None and value < np.inf:
                        # The answer under moderate penalties has more digits. Do these duals bear it out?
                        other = self._rate(program, instance, candidate._replace(point=eased), work)
                        if other[1] <= self._tolerance * work.scales[0]:
                            candidate, (value, gap) = candidate._replace(point=eased), other
                    if candidate.point is not None and value < np.inf and gap <= least:
                        least = local.gap = gap
                        local.note(
                            candidate.point,
                            True,
                            start - value > 1e-9 * objective_spread(program, instance.cost),
                        )
                    yield candidate
                    if value < np.inf and gap <= self._tolerance * work.scales[0]:
                        break
                self.name, self.trouble = solver.name, solver.trouble
                if deadline.left() <= 0:
                    return
        if not local.feasible and len(instance.limits) > 1:
            phase_one = PhaseOne(program, self._tolerance, self._elastic)
            for candidate in phase_one.candidates(instance, deadline):
                if phase_one.closest is not None:
                    local.note(phase_one.closest, False, True)
                yield candidate

    def _rate(
        self, program: Program, instance: Instance, candidate: Candidate, work: Work
    ) -> tuple[float, float]:
        """The value and gap on a working box. Both are infinite unless the limits hold about as well as the
        box lets a solver meet them."""
        if candidate.point is None:
            return np.inf, np.inf
        _, value, bound = judge(program, instance, True, candidate.point, *candidate[1:3], 0.0, work)
        rows = (self._matrices.rows @ work.values[: self._matrices.size])[: len(instance.limits)]
        met = (rows - instance.limits <= 1e-8 * program.row_scales)[1:].all() and np.isfinite(value)
        return (value, value - bound) if met else (np.inf, np.inf)

    def _rays(
        self, instance: Instance, radius: Array, outwards: Array, deadline: Deadline
    ) -> Iterator[Array]:
        """Single variables that press outwards, and then the directions along which the objective falls
        fastest, far from all kinks."""
        for i in np.flatnonzero(outwards)[:-4:-1]:
            yield np.where(np.arange(len(radius)) == i, outwards, 0.0)
        cone, instance = recession(self._matrices.program, instance)
        lower, upper = np.maximum(cone.lower, -radius), np.minimum(cone.upper, radius)
        cone = ranged(Matrices(cone), cone._replace(lower=lower, upper=upper), instance.tuning, lower, upper)
        # A rough solve stays inside the cone, where there is an inside, and that is the easiest to check.
        for method, tolerance in ((self._elastic, 1e-3), *((method, 1e-12) for method in self._methods)):
            for candidate in method(cone, tolerance).candidates(with_finite_limits(cone, instance), deadline):
                if candidate.point is not None:
                    yield np.where(abs(candidate.point) > 1e-9 * radius, candidate.point, 0.0)
