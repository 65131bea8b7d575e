"""A goal unrolled over its horizon into one program, and the numbers that a step puts into it."""

from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.curvature import CONCAVE, CONVEX
from cvxnn.control.mpc.goal import Goal, Situation, Terms
from cvxnn.control.mpc.stage import Stage, Usual, linearise
from cvxnn.control.mpc.terms import TERMS
from cvxnn.control.mpc.terms.base import Shape, StageView, Step
from cvxnn.model import ConvexModel
from cvxnn.program.builder import FAR, ProgramBuilder, blank_instance, finite_box
from cvxnn.program.fractions import as_fractions
from cvxnn.program.intervals import chord_of_relu, node_ranges
from cvxnn.program.program import Indices, Instance, Program
from cvxnn.program.terms import Peaks, affine

TRUE, LINEARISED = "true", "linearised"


class Layout:
    """Each stage holds its inputs, the dynamics and then the terms.

    The variables are those of the goal's `Encoding` for each block of steps, or with a `gain` K for each
    block, the v of `u = K x + v`. `program` is the continuous relaxation of `integer_program`, and shares its
    weights.

    Args:
        chains: The `TRUE` dynamics, a `LINEARISED` chain whose maps `set_maps` gives, or both. Beside the
            true one, it stands in wherever a cost or limit presses a curved output from the side that is not
            convex.
    """

    def __init__(
        self,
        goal: Goal,
        shape: Shape,
        stage: Stage,
        usual: Usual,
        chains: tuple[str, ...] = (TRUE,),
        gain: Array | None = None,
    ) -> None:
        self.goal, self.shape, self.stage, self.usual, self.gain = goal, shape, stage, usual, gain
        nx, nu, readout = goal.dynamics.n_states, goal.dynamics.n_inputs, goal.dynamics.readout
        encoding, count = goal.encoding, len(goal.encoding.switched)
        widths = [nu, nu, count, count, len(encoding.whole) * bool(encoding.discrete), *[nx] * len(chains)]
        inputs, previous, on, was_on, variables, *states = np.vsplit(
            np.eye(sum(widths)), np.cumsum(widths)[:-1]
        )
        on, was_on = (np.eye(nu)[:, encoding.switched] @ flags for flags in (on, was_on))
        wrong = np.concatenate((goal.output_bends == CONCAVE, goal.output_bends == CONVEX))[:, None]
        sides = np.where(wrong, *(np.vstack((readout, -readout)) @ own for own in (states[-1], states[0])))
        frame = StageView(
            goal,
            shape,
            inputs,
            previous,
            (states[0], states[-1]),
            sides,
            on,
            was_on,
            variables,
            gain is not None,
        )
        terms = [term for kind in TERMS if (term := kind.of(frame))]

        builder = ProgramBuilder()
        self._unroll(builder, chains, terms)
        self.integer_program, self.labels = builder.build(), builder.labels
        self.program = self.integer_program._replace(integers=np.zeros(0, np.int64))
        self.successors = builder.successors(len(encoding.whole) * (len(goal.starts) == goal.horizon))
        self.dynamics, self._maps = builder.handles(TRUE), builder.handles(LINEARISED)
        self.state_nodes = builder.handles(chains[0]).nodes
        peaks = [builder.handles((term, "chain")).nodes for term in terms if isinstance(term, Peaks)]
        self.peak_nodes = peaks[0] if peaks else np.zeros((goal.horizon, 0), np.int64)
        self._terms = [(term, builder.handles(term)) for term in terms]
        self._start, self._was_on = (builder.handles(name).tuning[0] for name in ("start", "was on"))
        self._blank = self._filled(blank_instance(self.program), None, np.asarray)
        steady = TRUE in chains and not goal.dynamics.disturbance_names
        self._drifts = self.dynamics.tuning[:, -nx:].copy() if steady else np.zeros(0, np.int64)
        self._undrifted = self._blank.tuning[self._drifts]

    def with_chains(self, chains: tuple[str, ...]) -> "Layout":
        """The same goal and variables, over other chains."""
        return Layout(self.goal, self.shape, self.stage, self.usual, chains, self.gain)

    def _unroll(self, builder: ProgramBuilder, chains: tuple[str, ...], terms: list[Any]) -> None:
        goal, gain, usual = self.goal, self.gain, self.usual
        nx, nu, radii = goal.dynamics.n_states, goal.dynamics.n_inputs, self.shape.growth * usual.radii
        low, high = finite_box(goal.lower, goal.upper)
        encoding = goal.encoding
        box = np.array([encoding.lower, encoding.upper])
        if gain is not None:
            box[0], box[1] = -np.inf, np.inf
        whole = np.tile(encoding.whole, len(goal.starts))
        variables = builder.add_variables("moves", box[0].ravel(), box[1].ravel(), whole).reshape(
            encoding.lower.shape
        )
        middles, reach = (low + high) / 2, (high - low) / 2 if gain is None else np.full(low.shape, FAR)
        start = np.append(usual.middles[0], middles[0]), np.append(radii[0], reach[0])
        x, u = np.split(builder.add_constants("start", *start), [nx])
        half = np.full(len(encoding.switched), 0.5)
        on = builder.add_constants("was on", half, half) if len(half) else u[:0]
        for term in terms:
            term.begin(builder)
        # Held inputs are passed from stage to stage, so that Newton's equations stay banded.
        hold, gains = affine(np.eye(len(encoding.whole))), np.zeros((0, nu, nx)) if gain is None else gain
        models = {own.tobytes(): own for own in gains}
        shared = {key: affine(np.hstack((own, np.eye(nu)))) for key, own in models.items()}
        laws = {t: shared[own.tobytes()] for t, own in zip(goal.starts.tolist(), gains, strict=False)}
        decode = ConvexModel.from_weights([encoding.matrix], [], [encoding.offset])
        states, moves = dict.fromkeys(chains, x), dict(zip(goal.starts.tolist(), variables, strict=True))
        own, inputs, firsts = variables[0], [], []
        for t in range(goal.horizon):
            builder.begin_stage()
            previous, was_on, own, ranges = u, on, moves.get(t, own), (usual.middles[t + 1], radii[t + 1])
            if gain is not None or len(moves) < goal.horizon:
                read = np.concatenate((states[chains[0]], own)) if t in laws else own
                usual_inputs = None if encoding.discrete else (middles[t], reach[t])
                own = builder.add_network("inputs", laws.get(t, hold), read, usual_inputs)
            u, first = own, own[0]
            if encoding.discrete:
                sizes = np.append(middles[t], half), np.append(reach[t], half)
                u, on = np.split(builder.add_network("decoded", decode, own, sizes), [nu])
            firsts.append(first if len(moves) < goal.horizon else u[0])
            for chain, x in states.items():
                if chain == TRUE:
                    states[chain] = builder.add_network(
                        TRUE, self.stage.model, np.concatenate((x, u)), ranges
                    )
                else:
                    states[chain] = builder.add_linear_map(
                        chain, np.zeros((nx, nx + nu)), np.concatenate((x, u)), ranges
                    )
            inputs.append(u)
            shown = np.concatenate(
                (u, previous, on, was_on, own if encoding.discrete else u[:0], *states.values())
            )
            for term in terms:
                term.emit(builder, shown, t)
        self.input_nodes, self.first_nodes = np.array(inputs), np.array(firsts)

    def _filled(self, instance: Instance, step: Step | None, lift: Any) -> Instance:
        """Write the numbers of a step, or with None, those that never change."""
        for term, handles in self._terms:
            if term.varies == (step is not None):
                term.fill(handles, instance, term.numbers(step or Step(None, None, None, lift)))  # type: ignore[arg-type]
        return instance

    def instance(self, terms: Terms, now: Situation, exact: bool = False) -> Instance:
        """The numbers of one step; with `exact`, as fractions."""
        lift: Any = as_fractions if exact else np.asarray
        cost, tuning, limits, targets = self._blank
        instance = Instance(cost.copy(), tuning.copy(), limits.copy(), targets.copy())
        if exact:
            instance, terms = Instance(*map(lift, instance)), Terms(*map(lift, terms))
            now = Situation(*(part if part is None else lift(part) for part in now))  # type: ignore[arg-type]
        previous = self.goal.dynamics.n_inputs * [0] if now.previous is None else now.previous
        instance.tuning[self._start] = np.concatenate((now.state, previous))
        if now.ages is not None:
            instance.tuning[self._was_on] = lift(1.0 * (now.ages[self.goal.encoding.switched] > 0))
        if self._drifts.size and not exact:  # with no disturbances, the blank lacks only the drift
            instance.tuning[self._drifts] = self._undrifted + now.drift
        elif self.dynamics.tuning.size:
            instance.tuning[self.dynamics.tuning] = self.stage.tunings(now.disturbances, now.drift, exact)
        return self._filled(
            instance, Step(terms, now, lift(self.goal.dynamics.baseline) + now.shift, lift), lift
        )

    def rows_of(self, kind: type) -> Indices:
        """The rows of one kind of term, if it is in use."""
        rows = (handles.rows for term, handles in self._terms if isinstance(term, kind))
        return next(rows, np.zeros(0, np.int64))

    def variables(self, inputs: Array) -> Array:
        """The variables that give a table of inputs, where there is no gain."""
        return self.goal.encoding.variables(inputs[self.goal.starts]).ravel()

    def inputs(self, values: Array) -> Array:
        """The table of inputs, given every node's value."""
        goal = self.goal
        if goal.encoding.discrete:
            return goal.encoding.inputs(values[: goal.encoding.lower.size])[goal.blocks]
        inputs = values[self.input_nodes]
        return inputs if self.gain is None else inputs.clip(goal.lower, goal.upper)

    def set_maps(self, program: Program, instance: Instance, maps: Array) -> None:
        """Write the linearised chain's maps into a program of this layout and an instance of it."""
        program.weights[self._maps.weights] = maps[..., :-1].transpose(0, 2, 1).reshape(len(maps), -1)
        instance.tuning[self._maps.tuning[:, -maps.shape[1] :]] = maps[..., -1]

    def tangents(self, instance: Instance, values: Array) -> Array:
        """The maps that match the dynamics along a plan, given every node's value there."""
        slopes = np.where(values[self.dynamics.hidden] > 0, 1, self.stage.model.leak)
        return linearise(self.stage.model, instance.tuning[self.dynamics.tuning], slopes, None)

    def chords(self, instance: Instance) -> Array:
        """The maps that bound the dynamics from their other side, over all plans. They give a relaxation."""
        low, high = (end[self.dynamics.hidden] for end in node_ranges(self.program, instance.tuning))
        model = self.stage.model
        return linearise(model, instance.tuning[self.dynamics.tuning], *chord_of_relu(low, high, model.leak))
