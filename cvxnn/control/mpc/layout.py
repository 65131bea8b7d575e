"""A goal unrolled over its horizon into one program."""

from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.curvature import AFFINE, CONCAVE, CONVEX
from cvxnn.control.mpc.goal import Goal, Situation, Terms, used
from cvxnn.control.mpc.stage import Stage, Usual, affine, hinges, straighten
from cvxnn.control.mpc.template import Template
from cvxnn.model import ConvexModel
from cvxnn.program.builder import ProgramBuilder
from cvxnn.program.evaluate import node_values
from cvxnn.program.intervals import chord_of_relu, node_ranges
from cvxnn.program.program import Indices, Instance

# Tolerances count on a miss of this share of an output's range. Counting all of it would let a high
# violation cost drown the other costs.
_USUAL_MISS = 1e-4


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
        self.sides = np.vstack(
            (self._pressed(readout, bends == CONCAVE), self._pressed(-readout, bends == CONVEX))
        )
        """Each output, then its negative, as convex functions of a stage's nodes."""
        self.hard, self.soft = list(shape.hard), list(shape.soft)
        self.straight = [i for i in shape.tracked if not twin or bends[i] == AFFINE]
        self.bent = [i + side for i in shape.tracked if i not in self.straight for side in (0, len(bends))]
        self.rated = np.flatnonzero(np.isfinite(goal.rates))
        self.parts: dict[str, slice] = {}
        self._template: Template | None = None
        self._build()

    def _pressed(self, weights: Array, wrong: np.ndarray) -> Array:
        return np.concatenate((weights * ~wrong, weights * wrong), axis=-1) if self.twin else weights

    def _networks(self) -> dict[str, ConvexModel]:
        """What each stage holds after the dynamics."""
        sides, networks = self.sides, {}
        if any(self.shape.prices):
            networks["price"] = affine(np.ones((1, sides.shape[1])))
        if self.soft:
            networks["soft"] = hinges(sides[self.soft], np.tile(self.goal.violation_cost, 2)[None, self.soft])
        if self.straight:
            networks["miss"] = affine(sides[self.straight])
        if self.bent:
            networks["excess"] = hinges(sides[self.bent], np.eye(len(self.bent)))
        return networks

    def _build(self) -> None:
        goal, usual, steps = self.goal, self.usual, self.goal.horizon
        nx, nu, ny = goal.dynamics.n_states, goal.dynamics.n_inputs, len(goal.output_bends)
        builder, one = ProgramBuilder(goal.lower.ravel(), goal.upper.ravel()), np.ones(1)

        def place(name: str, model: ConvexModel, inputs: Indices, middle: Any, radius: Any) -> Indices:
            ranges = np.zeros(model.n_outputs) + middle, np.zeros(model.n_outputs) + radius
            placed = builder.add_network(model, inputs, ranges)
            self.parts.setdefault(name, placed.tuning)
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
                "soft": (np.tile(goal.violation_cost, 2) * reach)[self.soft].sum() * _USUAL_MISS,
                "miss": reach[self.straight],
                "excess": reach[self.bent],
            }
            for name, model in networks.items():
                outputs = place(name, model, nodes, 0, sizes[name])
                if name in ("price", "soft"):
                    objective.append((outputs, one))
                    continue
                for node, side in zip(outputs, self.straight if name == "miss" else self.bent, strict=True):
                    if weight := goal.tracking_weight[t, side % ny]:
                        builder.add_square(np.array([node]), one, weight)
            for i in np.flatnonzero(goal.input_weight):
                builder.add_square(u[[i]], one, goal.input_weight[i])
            for i in damped if t else ():
                builder.add_square(inputs[t - 1 : t + 1, i], np.array([-1.0, 1.0]), goal.move_weight[i])
        builder.add_row(*map(np.concatenate, zip(*objective, strict=True)))
        for t, (nodes, _) in enumerate(objective[:: len(objective) // steps]):
            for side in self.hard:
                builder.add_row(nodes, self.sides[side])
            for sign in (1.0, -1.0):
                for i in self.rated:
                    builder.add_row(inputs[[t, t - 1], i], sign * np.array([1, -(t > 0)]))
        self.program, self.state_nodes = builder.build(), np.array(states)
        self.hidden_nodes = self.state_nodes[:, :1] + np.arange(-sum(self.stage.model.hidden), 0)
        start = self.parts["dynamics"].start
        self.head = start
        self.parts = {
            name: part if name == "move" else slice(part.start - start, part.stop - start)
            for name, part in self.parts.items()
        }

    def instance(
        self, terms: Terms, now: Situation, maps: Array | None = None, exact: bool = False
    ) -> Instance:
        """The numbers of one step; with `exact`, as fractions. `maps` (steps, twin tuning) sets the twin."""
        template = self._template
        if exact:
            template = Template(self, terms, exact=True)
        elif template is None or not template.terms.matches(terms):
            template = self._template = Template(self, terms, exact=False)
        return template.instance(terms, now, maps)

    def absent_rows(self, terms: Terms) -> Indices:
        """The rows that stand for no limit at this step."""
        if not self.hard:
            return np.zeros(0, np.int64)
        steps, sides = np.nonzero(
            np.isinf(np.concatenate((terms.hard_upper, terms.hard_lower), axis=1)[:, self.hard])
        )
        return 1 + steps * (len(self.hard) + 2 * len(self.rated)) + sides

    def describe_row(self, row: int) -> tuple[str, int]:
        """What a row limits, and at which step."""
        outputs, inputs = self.goal.dynamics.output_names, self.goal.dynamics.input_names
        labels = [
            f"the {('upper', 'lower')[k // len(outputs)]} limit of {outputs[k % len(outputs)]!r}"
            for k in self.hard
        ]
        labels += [f"the rate limit of {inputs[i]!r}" for i in self.rated] * 2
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
        return instance.tuning[self.head :].reshape(self.goal.horizon, -1)[:, self.parts["dynamics"]]
