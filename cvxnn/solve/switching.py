"""Discrete choices as integer variables and linear rows.

    A category's 0/1 columns:          Σ x = 1
    A switchable input x, with z:      low·z ≤ x ≤ high·z,   z is 0 or 1

A machine that goes off with x is the perspective `z f(w / z)` of its network, whose relaxation is the convex
hull of "off" and "running" (Günlük and Linderoth, Mathematical Programming 124, 2010). Its inputs w are x,
and for each other input u, which lies from `lower` to `upper`, a copy `w = u·z`:

    low·z ≤ w ≤ high·z,      lower·(1 − z) ≤ u − w ≤ upper·(1 − z)

Where u lies far from zero, the variable is `(u − origin)·z` instead. Its region `normals·w ≤ sides(context)`
becomes `normals·w ≤ sides(context)·z`. A context that the region leaves out altogether gives `z ≤ 0`.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask
from cvxnn.model import Region
from cvxnn.model.columns import ProblemColumns
from cvxnn.model.domains import Domains
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.fractions import as_fractions, exact_tuning
from cvxnn.program.program import Indices
from cvxnn.solve.machine_regions import Availability, MovingSides

_FAR = 8  # widths from zero, beyond which a copy is centred
_IDLING = 1e-12  # of its range: the input of a machine that runs with no load, since 0 means off


class Switching:
    """The program's variables are the inputs, then a z for each switch that is not 0/1 itself, then the
    copies.

    Attributes:
        names: Of all those variables.
        availability: Which machines a context lets run.
    """

    @classmethod
    def of(cls, columns: ProblemColumns, domains: Domains, within_data: bool) -> Self | None:
        """None if no choice is left open."""
        switching = cls(columns, domains, within_data)
        return switching if switching._whole.any() or switching._switch_of else None

    def __init__(self, columns: ProblemColumns, domains: Domains, within_data: bool) -> None:
        self._columns, self._domains, self._within_data = columns, domains, within_data
        self._box, self.names = domains.box.T.tolist(), list(columns.input_names)
        self._rows: list[tuple[dict[int, float], float]] = []
        self._switch_of: dict[int, int] = {}
        self._copy_of: dict[tuple[int, int], int] = {}
        self._origins = np.zeros(len(self._box))
        self._moving: dict[int, MovingSides] = {}
        self.availability = Availability(columns, within_data)
        self._usual, self._places = np.zeros(0), list[tuple[Indices, Indices]]()

        whole, leaders = (domains.integers & (domains.box[0] < domains.box[1])).tolist(), self._leaders()
        for i in np.flatnonzero(domains.switchable).tolist():
            if i not in leaders:
                whole += [True] * self._add_switch(i, i in (*columns.switches, *leaders.values()))
                whole[i] |= self._switch_of.get(i) == i
        self._lifted = _pairs({i: z for i, z in self._switch_of.items() if i != z})
        for j, i in leaders.items():
            self._switch_of[j] = self._switch_of[i]
            self._add_range(j, self._switch_of[i], *domains.running[:, j].tolist())
            self._rows += [({self._switch_of[i]: 1.0}, 0.0)] * (not domains.running[:, j].any())
        for places in columns.choices.values():
            if any(whole[i] for i in places):
                self._rows += [(dict.fromkeys(places.tolist(), sign), sign) for sign in (1.0, -1.0)]
        for k, switch in enumerate(columns.switches):
            if switch is not None:
                self._add_machine(k, switch)
        self._whole = np.pad(np.array(whole, bool), (0, len(self._box) - len(whole)))
        moving = sum(len(own.sides) for own in self._moving.values())
        self._sides = np.array([side / self._unit(weights) for weights, side in self._rows] + [0.0] * moving)

        self._switched, self._switches = _pairs(self._switch_of)
        self._copied = np.array([(j, self._switch_of[i]) for i, j in self._copy_of], np.int64).reshape(-1, 2)
        self._running = low, high = domains.running[:, self._switched]
        self._idling = _IDLING * np.where(high > -low, high, low)

    def _leaders(self) -> dict[int, int]:
        """For each switchable input that a log shows starting and stopping with others, the one that leads
        them all. A machine's companions count only if nothing else reads them."""
        columns, ties, leaders = self._columns, list(self._columns.off_with), dict[int, int]()
        for k, i in enumerate(columns.switches):
            for j in columns.companions(k).tolist():
                pairs = zip(columns.switches, columns.inputs_of, strict=True)
                if i is not None and j != i and {own for own, inputs in pairs if j in inputs} == {i}:
                    ties.append((j, i))
        for tie in ties:
            j, i = (leaders.get(own, own) for own in tie)
            if j != i and self._domains.switchable[list(tie)].all():
                leaders = {own: i if leader == j else leader for own, leader in leaders.items()} | {j: i}
        return leaders

    def _stops_with(self, i: int, j: int) -> bool:
        """Whether input j is 0 wherever switch i is, and so needs no copy."""
        return self._switch_of.get(j) == self._switch_of[i]

    def _unit(self, weights: dict[int, float]) -> float:
        """A power of two near a row's spread. In that unit, what the checker allows it is relative."""
        spread = sum(abs(weight) * (self._box[j][1] - self._box[j][0]) for j, weight in weights.items())
        return math.ldexp(1, math.frexp(spread)[1])

    def _add_variable(self, name: str, low: float, high: float) -> int:
        self._box.append([low, high])
        self.names.append(name)
        return len(self._box) - 1

    def _add_switch(self, i: int, leads: bool) -> bool:
        """Give a switchable input its z, if it needs one. Returns whether that is a new variable."""
        (low, high), whole = self._domains.running[:, i].tolist(), self._domains.integers[i]
        if not leads and low <= whole and high >= -1 * whole:
            return False  # there is no gap between zero and its range
        if low == high == 1:
            self._switch_of[i] = i
            return False
        z = self._switch_of[i] = self._add_variable(f"on {self.names[i]}", 0.0, float(bool(low or high)))
        self._add_range(i, z, low, high)
        return True

    def _add_range(self, variable: int, z: int, low: float, high: float) -> None:
        """`low·z ≤ variable ≤ high·z`, where the box does not see to it."""
        self._rows += [({variable: sign, z: -sign * end}, 0.0) for sign, end in ((-1, low), (1, high)) if end]

    def _add_machine(self, k: int, i: int) -> None:
        columns, z = self._columns, self._switch_of[i]
        model, inputs = columns.models[k], columns.inputs_of[k].tolist()
        region = model.region if self._within_data else None
        ranges = np.array(
            [self._domains.running[:, j] if self._stops_with(i, j) else self._box[j] for j in inputs]
        )
        for place, j in enumerate(inputs):
            low, high = self._box[j]
            if model.input_names[place] in model.kinds.also_stops:
                self._add_range(j, z, low, high)
            if self._stops_with(i, j) or low == high or (i, j) in self._copy_of:
                continue
            if region and max(low, region.lower[place]) <= min(high, region.upper[place]):
                low, high = ranges[place] = max(low, region.lower[place]), min(high, region.upper[place])
            self._add_copy(i, j, low, high)
        for places in columns.choices.values():
            known = np.isin(places, inputs)
            if known.any() and not known.all():  # it runs only at levels that it knows
                self._rows.append((dict.fromkeys([*places[~known].tolist(), z], 1.0), 1.0))
        if region:
            self._add_region(k, i, region, ranges)

    def _add_copy(self, i: int, j: int, low: float, high: float) -> None:
        """The copy of input j for switch i. While that is on, it lies from `low` to `high`."""
        (lower, upper), z, origin = self._box[j], self._switch_of[i], 0.0
        if max(lower, -upper) > _FAR * (upper - lower):
            # Numbers of one sign within a factor of two subtract exactly, so the rows meet where z is 1.
            origin = self._origins[j] = (lower + upper) / 2
        low, high = low - origin, high - origin
        w = self._copy_of[i, j] = self._add_variable(
            f"{self.names[j]} if {self.names[i]}", min(low, 0), max(high, 0)
        )
        self._add_range(w, z, low, high)
        self._rows += [({j: 1, w: -1, z: upper - origin}, upper), ({j: -1, w: 1, z: origin - lower}, -lower)]

    def _add_region(self, k: int, i: int, region: Region, ranges: Array) -> None:
        """`ranges` are those that the machine's inputs already keep to while it runs."""
        (normals, sides), moves, columns = region.halfspaces, region.rule_normals, self._columns
        slopes, shifts = np.hsplit(normals, [len(ranges)])
        moving, reads = shifts.any(axis=1) | moves.any(axis=1), slopes.any(axis=1)
        reach = np.maximum(slopes * ranges[:, 0], slopes * ranges[:, 1]).sum(axis=1)
        needed, z = reach > sides, self._switch_of[i]
        variables, shares = zip(*(self._input(i, j) for j in columns.inputs_of[k].tolist()), strict=True)
        sides, rows = sides - slopes @ shares, []
        for row in slopes.tolist():
            rows.append({own: slope for own, slope in zip(variables, row, strict=True) if own is not None})
        for row in np.flatnonzero(needed & ~moving):
            self._rows.append((rows[row] | {z: rows[row].get(z, 0.0) - sides[row]}, 0.0))
        if (own := moving & reads).any():
            self._moving[k] = MovingSides(
                [rows[row] for row in np.flatnonzero(own)], sides[own], shifts[own], moves[own], region.rule
            )

    def _input(self, i: int, j: int) -> tuple[int | None, float]:
        """Input j as a machine with switch i reads it: a variable, if any, plus some multiple of z."""
        if self._stops_with(i, j):
            return j, 0.0
        return (self._copy_of[i, j], self._origins[j]) if (i, j) in self._copy_of else (None, self._box[j][0])

    def add_networks(self, builder: ProgramBuilder) -> list[Indices]:
        """Add the variables and every model to an empty builder, and return each model's outputs."""
        lower, upper = np.array(self._box).T
        builder.add_variables("inputs", lower, upper, self._whole)
        columns, outputs = self._columns, []
        for k, (model, inputs, i) in enumerate(
            zip(columns.models, columns.inputs_of, columns.switches, strict=True)
        ):
            if i is None:
                outputs.append(builder.add_network(k, model, inputs))
                continue
            z = self._switch_of[i]
            nodes = np.array([self._input_node(builder, z, *self._input(i, j)) for j in inputs.tolist()])
            outputs.append(builder.add_network(k, model, nodes, switch=z))
            if k in self._moving and model.region:
                usual = self._moving[k].at(model.region.center[None, len(inputs) :])[0]
                builder.add_multiples((k, "sides"), z, usual)
        places = [
            [builder.handles(owner).tuning[0] for owner in (k, (k, "sides"))] for k in range(len(outputs))
        ]
        self._usual, self._places = builder.usual_tuning(), [(own, sides) for own, sides in places]
        return outputs

    def _input_node(self, builder: ProgramBuilder, z: int, variable: int | None, share: float) -> int:
        if variable is None:
            return int(builder.add_multiples(None, z, np.array([share]))[0])
        if not share:
            return variable
        usual = np.array([share]), builder.radii(np.array([variable]))
        return int(builder.add_linear_map(None, np.array([[1, share]]), np.array([variable, z]), usual)[0])

    def add_rows(self, builder: ProgramBuilder) -> None:
        """Add the rows whose limits `extend_limits` gives."""
        rows = [(weights, self._unit(weights)) for weights, _ in self._rows]
        for k, own in self._moving.items():
            pairs = zip(own.normals, builder.handles((k, "sides")).nodes[0].tolist(), strict=True)
            rows += [(weights | {side: -1.0}, self._unit(weights)) for weights, side in pairs]
        rows += [
            ({self._switch_of[i]: 1.0}, 1.0)
            for k in self.availability.machines
            if (i := self._columns.switches[k]) is not None
        ]
        for weights, unit in rows:
            nodes, entries = _pairs(weights, float)
            builder.add_limits(self, nodes, entries[None] / unit, [""])

    def extend_limits(self, limits: Array, contexts: Array) -> Array:
        """Rows of the statement's limits, followed by those of `add_rows`."""
        first, last = limits.shape[1], limits.shape[1] + len(self._sides)
        table = np.empty((len(contexts), last + len(self.availability.machines)), limits.dtype)
        table[:, :first], table[:, first:last] = limits, self._sides
        table[:, last:] = 1 * self.availability(contexts)
        return table

    def tunings(self, contexts: Array, exact: bool = False) -> Array:
        """The program's tunings for rows of context. With `exact`, both hold fractions."""
        if not self._places:
            self.add_networks(ProgramBuilder())
        table = (as_fractions(self._usual) if exact else self._usual)[None].repeat(len(contexts), axis=0)
        parts = zip(self._columns.models, self._columns.context_of, self._places, strict=True)
        for k, (model, own, (network, sides)) in enumerate(parts):
            if model.n_context:
                given = contexts.take(own, axis=1)
                table[:, network] = exact_tuning(model, given) if exact else model.tuning(given)
                if len(sides):
                    table[:, sides] = self._moving[k].at(given, exact)
        return table

    def padded(self, costs: Array) -> Array:
        """Rows of prices on the inputs, with zeros for the other variables."""
        table = np.zeros((len(costs), len(self._box)))
        table[:, : costs.shape[1]] = costs
        return table

    def lift(self, x: Array) -> Array:
        """All the variables, from the inputs."""
        point = np.empty(len(self._box))
        point[: len(x)] = x
        point[self._lifted[1]] = x[self._lifted[0]] != 0
        inputs, switches = self._copied.T
        point[len(point) - len(inputs) :] = (x - self._origins)[inputs] * point[switches]
        return point

    def tidy(self, point: Array) -> Array:
        """A solver's point without its rounding: each input exactly 0 or in its range, and each copy
        exact."""
        x, on = point[: len(self._domains.integers)].copy(), point[self._switches] > 0.5
        running = np.minimum(np.maximum(x[self._switched], self._running[0]), self._running[1])
        x[self._switched] = np.where(running == 0, self._idling, running) * on + 0.0
        return self.lift(x)

    def allows(self, points: Array, contexts: Array) -> Mask:
        """For each row of inputs, whether it makes valid choices, and keeps running machines in their
        regions."""
        columns, allowed = self._columns, np.asarray(self._domains.contains(points).all(axis=1))
        for places in columns.choices.values():
            allowed &= points[:, places].sum(axis=1) == 1
        parts = zip(columns.models, columns.inputs_of, columns.context_of, columns.switches, strict=True)
        for model, inputs, context, i in parts:
            if i is not None and model.region and self._within_data:
                inside = model.region.contains(np.hstack((points[:, inputs], contexts[:, context])))
                allowed &= inside | (points[:, i] == 0)
        return allowed


def _pairs(mapping: Mapping[int, float], kind: type = np.int64) -> tuple[Indices, NDArray[Any]]:
    return np.array(list(mapping), np.int64), np.array(list(mapping.values()), kind)
