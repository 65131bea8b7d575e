"""A goal unrolled over its horizon into one program, and the numbers that a step puts into it."""

from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.control.curvature import CONCAVE, CONVEX
from cvxnn.control.mpc.goal import Goal, Situation, Terms
from cvxnn.control.mpc.stage import Stage, Usual, linearise
from cvxnn.control.mpc.terms import TERMS, Shape, StageView, Step
from cvxnn.program.builder import FAR, ProgramBuilder, blank_instance, finite_box
from cvxnn.program.fractions import as_fractions
from cvxnn.program.intervals import chord_of_relu, node_ranges
from cvxnn.program.program import Instance, Program
from cvxnn.program.terms import affine

TRUE, LINEARISED = "true", "linearised"


class Layout:
    """Each stage holds its inputs, the dynamics and then the terms.

    The variables are the inputs of each block of steps, or with a `gain` K for each block, the v of `u = K x
    + v`.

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
        inputs, previous, *states = np.vsplit(
            np.eye(2 * nu + len(chains) * nx), [nu, 2 * nu, 2 * nu + nx][: 1 + len(chains)]
        )
        wrong = np.concatenate((goal.output_bends == CONCAVE, goal.output_bends == CONVEX))[:, None]
        sides = np.where(wrong, *(np.vstack((readout, -readout)) @ own for own in (states[-1], states[0])))
        frame = StageView(goal, shape, inputs, previous, (states[0], states[-1]), sides, gain is not None)
        terms = [term for kind in TERMS if (term := kind.of(frame))]

        builder = ProgramBuilder()
        self._unroll(builder, chains, terms)
        self.program, self.labels = builder.build(), builder.labels
        self.successors = builder.successors(nu * (len(goal.starts) == goal.horizon))
        self.dynamics, self._maps = builder.handles(TRUE), builder.handles(LINEARISED)
        self._terms = [(term, builder.handles(term)) for term in terms]
        self._start = builder.handles("start").tuning[0]
        self._blank = self._filled(blank_instance(self.program), None, np.asarray)

    def _unroll(self, builder: ProgramBuilder, chains: tuple[str, ...], terms: list[Any]) -> None:
        goal, gain, usual = self.goal, self.gain, self.usual
        nx, nu, radii = goal.dynamics.n_states, goal.dynamics.n_inputs, self.shape.growth * usual.radii
        low, high = finite_box(goal.lower, goal.upper)
        box = goal.box if gain is None else np.full((2, len(gain), nu), [[[-np.inf]], [[np.inf]]])
        variables = builder.add_variables("moves", box[0].ravel(), box[1].ravel()).reshape(-1, nu)
        middles, reach = (low + high) / 2, (high - low) / 2 if gain is None else np.full(low.shape, FAR)
        start = np.append(usual.middles[0], middles[0]), np.append(radii[0], reach[0])
        x, u = np.split(builder.add_constants("start", *start), [nx])
        for term in terms:
            term.begin(builder)
        # Held inputs are passed from stage to stage, so that Newton's equations stay banded.
        hold, gains = affine(np.eye(nu)), np.zeros((0, nu, nx)) if gain is None else gain
        models = {own.tobytes(): own for own in gains}
        shared = {key: affine(np.hstack((own, np.eye(nu)))) for key, own in models.items()}
        laws = {t: shared[own.tobytes()] for t, own in zip(goal.starts.tolist(), gains, strict=False)}
        states, moves, inputs = (
            dict.fromkeys(chains, x),
            dict(zip(goal.starts.tolist(), variables, strict=True)),
            [],
        )
        for t in range(goal.horizon):
            builder.begin_stage()
            previous, u, ranges = u, moves.get(t, u), (usual.middles[t + 1], radii[t + 1])
            if gain is not None or len(moves) < goal.horizon:
                read = np.concatenate((states[chains[0]], u)) if t in laws else u
                u = builder.add_network("inputs", laws.get(t, hold), read, (middles[t], reach[t]))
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
            for term in terms:
                term.emit(builder, np.concatenate((u, previous, *states.values())), t)
        self.input_nodes = np.array(inputs)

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
        if self.dynamics.tuning.size:
            instance.tuning[self.dynamics.tuning] = self.stage.tunings(now.disturbances, now.drift, exact)
        return self._filled(
            instance, Step(terms, now, lift(self.goal.dynamics.baseline) + now.shift, lift), lift
        )

    def variables(self, inputs: Array) -> Array:
        """The variables that give a table of inputs, where there is no gain."""
        return inputs[self.goal.starts].ravel()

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
