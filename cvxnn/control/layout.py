"""A goal unrolled over its horizon into one program, and the numbers that each step puts into it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cvxnn.arrays import Array
from cvxnn.control.curvature import AFFINE, CONCAVE, CONVEX
from cvxnn.control.goal import Goal, Situation, Terms, used
from cvxnn.control.stage import Stage, Usual, affine, hinges, straighten
from cvxnn.model import ConvexModel
from cvxnn.solve.builder import ProgramBuilder
from cvxnn.solve.checker import as_fractions
from cvxnn.solve.passes import node_values
from cvxnn.solve.program import Indices, Instance
from cvxnn.solve.ranges import chord_of_relu, node_ranges

# A hard limit that is absent at some steps lies this many scales away there, and gets no multiplier.
_FAR = 1e6
# Tolerances count on a miss of this share of an output's range. Counting all of it would let a high
# violation cost drown the other costs.
_USUAL_MISS = 0.01


class Shape(NamedTuple):
    """All that a program takes from a step's terms, so that steps of one shape share it."""

    hard: tuple[int, ...]
    """Which limits there are, among the outputs' upper ones followed by their lower ones."""
    soft: tuple[int, ...]
    tracked: tuple[int, ...]
    prices: tuple[float, ...]
    """The size of each output's price, rounded down to a power of 16."""
    signs: tuple[bool, ...]


def shape_of(goal: Goal, terms: Terms) -> Shape:
    def picks(*columns: np.ndarray) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.concatenate(columns)).tolist())

    low, high = terms.output_cost.min(axis=0), terms.output_cost.max(axis=0)
    sizes = np.maximum(-low, high).tolist()
    return Shape(
        picks(used(terms.hard_upper), used(terms.hard_lower)),
        picks(used(terms.soft_upper), used(terms.soft_lower)),
        picks(used(terms.set_points) & goal.tracking_weight.any(axis=0)),
        tuple(size and 16.0 ** (np.log2(size) // 4) for size in sizes),
        (*(low < 0).tolist(), *(high > 0).tolist()),
    )


class Layout:
    """The program, whose variables are the inputs, step after step.

    With `twin`, an affine chain runs beside the true one, and stands in for it wherever a cost or limit
    presses on a curved output from the side that is not convex. Each instance sets that chain's maps.
    """

    def __init__(self, goal: Goal, shape: Shape, stage: Stage, usual: Usual, twin: bool = False) -> None:
        self.goal, self.shape, self.stage, self.usual, self.twin = goal, shape, stage, usual, twin
        readout, bends = goal.dynamics.readout, goal.output_bends[:, None]
        self._sides = np.vstack(
            (self._pressed(readout, bends == CONCAVE), self._pressed(-readout, bends == CONVEX))
        )
        """Each output, then its negative, as convex functions of a stage's nodes."""
        self._hard, self._soft = list(shape.hard), list(shape.soft)
        self._straight = [i for i in shape.tracked if not twin or bends[i] == AFFINE]
        self._bent = [i + side for i in shape.tracked if i not in self._straight for side in (0, len(bends))]
        self._rated = np.flatnonzero(np.isfinite(goal.rates))
        self._parts: dict[str, slice] = {}
        self._build()

    def _pressed(self, weights: Array, wrong: np.ndarray) -> Array:
        return np.concatenate((weights * ~wrong, weights * wrong), axis=-1) if self.twin else weights

    def _networks(self) -> dict[str, ConvexModel]:
        """What each stage holds after the dynamics."""
        sides, networks = self._sides, {}
        if any(self.shape.prices):
            networks["price"] = affine(np.ones((1, sides.shape[1])))
        if self._soft:
            networks["soft"] = hinges(
                sides[self._soft], np.tile(self.goal.violation_cost, 2)[None, self._soft]
            )
        if self._straight:
            networks["miss"] = affine(sides[self._straight])
        if self._bent:
            networks["excess"] = hinges(sides[self._bent], np.eye(len(self._bent)))
        return networks

    def _build(self) -> None:
        goal, usual, steps = self.goal, self.usual, self.goal.horizon
        nx, nu, ny = goal.dynamics.n_states, goal.dynamics.n_inputs, len(goal.output_bends)
        builder, one = ProgramBuilder(goal.lower.ravel(), goal.upper.ravel()), np.ones(1)

        def place(name: str, model: ConvexModel, inputs: Indices, middle: Any, radius: Any) -> Indices:
            ranges = np.zeros(model.n_outputs) + middle, np.zeros(model.n_outputs) + radius
            placed = builder.add_network(model, inputs, ranges)
            self._parts.setdefault(name, placed.tuning)
            return placed.nodes

        x = shadow = builder.add_constants(usual.middles[0], usual.radii[0]).nodes
        inputs, damped = np.arange(steps * nu).reshape(steps, nu), np.flatnonzero(goal.move_weight)
        if len(damped):
            moves = place("move", affine(np.eye(nu)), inputs[0], 0, goal.upper[0] - goal.lower[0])
            for i in damped:
                builder.add_square(moves[[i]], one, goal.move_weight[i])
        networks, spread = self._networks(), affine(np.eye(nx).repeat(nx + nu, axis=1))
        wrong = goal.state_bends == np.where(goal.state_cost > 0, CONCAVE, CONVEX)
        objective, states = [], []
        for t, u in enumerate(inputs):
            middle, radius = usual.middles[t + 1], usual.radii[t + 1]
            nodes = x = place("dynamics", self.stage.model, np.concatenate((x, u)), middle, radius)
            states.append(x)
            if self.twin:  # reading each source once for each state makes the whole matrix a tuning
                shadow = place("twin", spread, np.tile(np.concatenate((shadow, u)), nx), middle, radius)
                nodes = np.concatenate((x, shadow))
            objective.append((nodes, self._pressed(goal.state_cost[t], wrong[t])))
            reach = np.tile(abs(goal.dynamics.readout) @ radius, 2)
            sizes = {
                "price": reach[:ny] @ self.shape.prices,
                "soft": (np.tile(goal.violation_cost, 2) * reach)[self._soft].sum()
                * (usual.growth - 1 + _USUAL_MISS)
                / usual.growth,
                "miss": reach[self._straight],
                "excess": reach[self._bent],
            }
            for name, model in networks.items():
                outputs = place(name, model, nodes, 0, sizes[name])
                if name in ("price", "soft"):
                    objective.append((outputs, one))
                    continue
                for node, side in zip(outputs, self._straight if name == "miss" else self._bent, strict=True):
                    if weight := goal.tracking_weight[t, side % ny]:
                        builder.add_square(np.array([node]), one, weight)
            for i in np.flatnonzero(goal.input_weight):
                builder.add_square(u[[i]], one, goal.input_weight[i])
            for i in damped if t else ():
                builder.add_square(inputs[t - 1 : t + 1, i], np.array([-1.0, 1.0]), goal.move_weight[i])
        builder.add_row(*map(np.concatenate, zip(*objective, strict=True)))
        for t, (nodes, _) in enumerate(objective[:: len(objective) // steps]):
            for side in self._hard:
                builder.add_row(nodes, self._sides[side])
            for sign in (1.0, -1.0):
                for i in self._rated:
                    builder.add_row(inputs[[t, t - 1], i], sign * np.array([1, -(t > 0)]))
        self.program, self.state_nodes = builder.build(), np.array(states)
        self.hidden_nodes = self.state_nodes[:, :1] + np.arange(-sum(self.stage.model.hidden), 0)
        start = self._parts["dynamics"].start
        self._head = start
        self._parts = {
            name: part if name == "move" else slice(part.start - start, part.stop - start)
            for name, part in self._parts.items()
        }

    def instance(
        self, terms: Terms, now: Situation, maps: Array | None = None, exact: bool = False
    ) -> Instance:
        """The numbers of one step; with `exact`, as fractions. `maps` (steps, twin tuning) sets the twin."""
        lift: Callable[[Any], Array] = as_fractions if exact else np.asarray
        goal, parts, steps = self.goal, self._parts, self.goal.horizon
        tuning = lift(self.program.usual_tuning.copy())
        tuning[: len(now.state)] = lift(now.state)
        if "move" in parts:
            first = tuning[parts["move"]].reshape(2, -1)
            first[0], first[1] = (0, 0) if now.previous is None else (1, -lift(now.previous))
        stages = tuning[self._head :].reshape(steps, -1)
        stages[:, parts["dynamics"]] = self.stage.tunings(now.disturbances, now.drift, exact)
        if maps is not None:
            stages[:, parts["twin"]] = lift(maps)
        limits = lift(np.zeros(len(self.program.row_scales)))
        if len(parts) == 1 and len(limits) == 1:
            return Instance(lift(terms.input_cost.ravel()), tuning, limits)

        base, width = lift(goal.dynamics.baseline) + lift(now.shift), self._sides.shape[1]

        def room(upper: Array, lower: Array, picks: list[int]) -> tuple[Array, np.ndarray]:
            """How far each picked side may rise, and where it is limited at all."""
            ends = np.concatenate((upper, -lower), axis=1)[:, picks]
            present = np.isfinite(ends)
            return np.where(
                present, lift(np.where(present, ends, 0)) - np.concatenate((base, -base))[picks], 0
            ), present

        if "price" in parts:
            price, block = lift(terms.output_cost), stages[:, parts["price"]]
            block[:, :-1] = np.maximum(np.concatenate((price, -price), axis=1), 0).dot(lift(self._sides))
            block[:, -1] = price.dot(base)
        for name, upper, lower, picks in (
            ("soft", terms.soft_upper, terms.soft_lower, self._soft),
            ("excess", terms.set_points, terms.set_points, self._bent),
        ):
            if name in parts:
                (allowed, present), block, count = (
                    room(upper, lower, picks),
                    stages[:, parts[name]],
                    len(picks),
                )
                block[:, width : width + count] = -allowed
                block[:, 2 * width + count : 2 * (width + count)] = lift(present * 1.0)
        if "miss" in parts:
            stages[:, parts["miss"]][:, width:] = -room(terms.set_points, terms.set_points, self._straight)[0]
        rows, count = limits[1:].reshape(steps, -1), len(self._hard)
        if count:
            allowed, present = room(terms.hard_upper, terms.hard_lower, self._hard)
            far = _FAR * self.program.row_sizes[1:].reshape(steps, -1)[:, :count] + 1
            rows[:, :count] = np.where(present, allowed, lift(far))
        if len(rated := self._rated):
            rows[:, count:] = lift(np.tile(goal.rates[rated], 2))
            if now.previous is None:
                rows[0, count:] += lift(np.concatenate((goal.upper[0, rated], -goal.lower[0, rated])))
            else:  # an input that is out of its bounds counts as being on them, or no plan could exist
                start = np.clip(now.previous, goal.lower[0], goal.upper[0])[rated]
                rows[0, count:] += lift(np.concatenate((start, -start)))
        return Instance(lift(terms.input_cost.ravel()), tuning, limits)

    def absent_rows(self, terms: Terms) -> Indices:
        """The rows that stand for no limit at this step."""
        if not self._hard:
            return np.zeros(0, np.int64)
        steps, sides = np.nonzero(
            np.isinf(np.concatenate((terms.hard_upper, terms.hard_lower), axis=1)[:, self._hard])
        )
        return 1 + steps * (len(self._hard) + 2 * len(self._rated)) + sides

    def describe_row(self, row: int) -> tuple[str, int]:
        """What a row limits, and at which step."""
        outputs, inputs = self.goal.dynamics.output_names, self.goal.dynamics.input_names
        labels = [
            f"the {('upper', 'lower')[k // len(outputs)]} limit of {outputs[k % len(outputs)]!r}"
            for k in self._hard
        ]
        labels += [f"the rate limit of {inputs[i]!r}" for i in self._rated] * 2
        return labels[(row - 1) % len(labels)], (row - 1) // len(labels)

    def successors(self) -> tuple[Indices, Indices]:
        """For each node and each row, the one a step later; those of the last step keep their own."""
        steps, variables = self.goal.horizon, len(self.program.lower)
        nodes, rows = np.arange(len(self.program.leaks)), np.arange(len(self.program.row_scales))
        first = self.state_nodes[0, 0] - sum(self.stage.model.hidden)
        for block in (nodes[:variables], nodes[first:], rows[1:]):
            block[: len(block) - len(block) // steps] += len(block) // steps
        return nodes, rows

    def tangents(self, instance: Instance, point: Array) -> Array:
        """The twin's maps that match the dynamics along a plan. They make the twin's problem a
        restriction."""
        values, model = node_values(self.program, instance.tuning, point), self.stage.model
        slopes = np.where(values[self.hidden_nodes] > 0, 1, model.leak)
        return straighten(model, self._stage_tunings(instance), slopes, 0 * slopes)

    def chords(self, instance: Instance) -> Array:
        """The twin's maps that bound the dynamics from their other side. They make its problem a
        relaxation."""
        low, high = (end[self.hidden_nodes] for end in node_ranges(self.program, instance.tuning))
        model = self.stage.model
        return straighten(model, self._stage_tunings(instance), *chord_of_relu(low, high, model.leak))

    def _stage_tunings(self, instance: Instance) -> Array:
        return instance.tuning[self._head :].reshape(self.goal.horizon, -1)[:, self._parts["dynamics"]]
