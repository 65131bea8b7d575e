"""Scaling huge penalties down to what is enough.

A penalty `λ relu(p)` whose λ is above the multiplier of `p ≤ 0` is exact: any larger λ has the same optimum
and the same multipliers (Nocedal and Wright, Numerical Optimization, theorem 17.3). So a solver can be given
a moderate one, with the kink moved in a little so that rounding leaves the answer on the free side.
Where the penalty cannot be avoided, that also keeps the other costs from drowning in it.
"""

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn.model.curves import RELU
from cvxnn.program.checker.tolerances import ROUNDING
from cvxnn.program.matrices import Matrices
from cvxnn.program.program import Instance, Program

HUGE, LARGE, _ENOUGH = 1e5, 1.0, 1e3  # times how much all the other costs vary


def softened(
    matrices: Matrices, program: Program, instance: Instance, sizes: Array, least: float
) -> Instance | None:
    """The instance with its huge penalties scaled down, or None if it has none.

    Args:
        sizes: The sum of each node's absolute terms, in the program that will be checked.
        least: How many times the other costs a penalty must exceed. The largest such step counts.
    """
    d, count, radii = len(program.lower), len(instance.limits), program.ranges[1]
    sources, objective = program.sources[matrices.slots], slice(program.row_starts[1])
    prices = np.bincount(program.row_nodes[objective], abs(program.row_weights[objective]), matrices.size)
    # How far each source of a priced output can move the objective.
    parts = prices[matrices.nodes] * abs(matrices.entries(instance.tuning)) * radii[sources]
    swings = np.bincount(matrices.slots, parts, len(program.sources))
    hidden = program.leaks[program.sources] == 0
    if len(program.curves):  # only a kink makes a penalty exact
        hidden &= program.curves[program.sources] == RELU
    reach = np.bincount(
        matrices.owners, abs(program.row_weights) * radii[program.row_nodes], count + len(instance.targets)
    )
    squares = program.curvatures @ reach[count:] ** 2
    rest = swings[~hidden].sum() + (abs(instance.cost) + prices[:d]) @ radii[:d] + squares
    ladder = np.sort(np.append(swings[hidden & (swings > rest)], rest))
    below = ladder.cumsum()[:-1]
    steps = ladder[1:] / np.where(below > 0, below, np.inf)
    if not steps.max(initial=0) > least:
        return None
    step = steps.argmax()
    huge, tuning = hidden & (swings >= ladder[step + 1]), instance.tuning.copy()
    nodes = program.sources[huge]
    tuning[matrices.factors[huge]] *= np.minimum(_ENOUGH * below[step] / swings[huge], 1)
    tuning[matrices.biases[nodes - d]] += 4 * ROUNDING * sizes[nodes] + 2e-12 * radii[nodes]
    return instance._replace(tuning=tuning)
