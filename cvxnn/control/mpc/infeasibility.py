"""A proof that hard limits cannot be met, from the plan that misses them least."""

from dataclasses import replace

import numpy as np

from cvxnn.control.mpc.goal import Situation, Terms
from cvxnn.control.mpc.layout import Layout, Shape
from cvxnn.program.program import Candidate
from cvxnn.solve.receding import Receding


class Refuter:
    """The interior-point method may stall where no point exists. With the hard limits made soft and every
    other cost dropped one always does, and the slopes of the hinges there are the limits' multipliers."""

    def __init__(self, layout: Layout, tolerance: float) -> None:
        goal, self._layout = layout.goal, layout
        reach = abs(goal.dynamics.readout) @ layout.usual.radii[-1]
        costs = {name: 0 * getattr(goal, name) for name in ("state_cost", "input_weight", "move_weight")}
        eased = replace(goal, violation_cost=1 / np.where(reach > 0, reach, 1), **costs)
        shape = Shape((), layout.shape.hard, (), (0.0,) * len(reach), ())
        self._soft = Layout(eased, shape, layout.stage, layout.usual)
        self._solver = Receding(self._soft.program, tolerance, self._soft.successors())

    def proof(self, terms: Terms, now: Situation, deadline: float) -> Candidate:
        """Multipliers for the layout's own program. Whether they prove anything is for the checker to say."""
        layout, soft = self._layout, self._soft
        eased = terms._replace(
            input_cost=0 * terms.input_cost, soft_lower=terms.hard_lower, soft_upper=terms.hard_upper
        )
        answer = self._solver.solve(soft.instance(eased, now), "native", deadline, prove=False)
        node_duals = np.zeros(len(layout.program.leaks))
        node_duals[layout.hidden_nodes] = answer.node_duals[soft.hidden_nodes]
        hinges = answer.node_duals[soft.state_nodes[:, -1:] + 1 + np.arange(len(soft.shape.soft))]
        rows = np.hstack((hinges, answer.row_duals[1:].reshape(len(hinges), -1)))
        return Candidate(None, node_duals, np.append(0.0, rows))
