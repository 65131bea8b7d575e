"""Starting a run from the end of the one before, as a horizon recedes.

What is carried is the last point, each ReLU's slope and the multipliers. No answer rests on it.
"""

import numpy as np

from cvxnn._compiled.jit import lean_subroutine
from cvxnn.program.evaluate import Work, push_forward, row_value
from cvxnn.program.program import Instance, Program
from cvxnn.solve.solvers.interior_point.iterate import DUAL, SLACK, WEIGHT, Interior, smoothed, weigh

# The last solution lies on the boundary, where an interior method stalls. So it is moved inside.
_EDGE = 0.15  # of a variable's or a row's range
_LEAST_BARRIER, _MOST_BARRIER = 0.025, 0.15  # of a ReLU's range; the more its layer has moved, the more
_MEMORY = 0.75  # the share of each slope that is carried over


@lean_subroutine
def carry_over(program: Program, instance: Instance, state: Interior, scale: float, work: Work) -> None:
    """Turn the end of one run into the start of the next. Each node and row takes over from a later one."""
    n, d, values = len(program.leaks), len(program.lower), work.values
    nodes, rows = state.successors[:n], state.successors[n:]
    slacks, duals, weights = state.pairs[SLACK], state.pairs[DUAL], state.pairs[WEIGHT]
    for i in range(d):
        edge = _EDGE * program.ranges[1, i]
        values[i] = min(max(values[nodes[i]], program.lower[i] + edge), program.upper[i] - edge)
        if weights[i]:
            slacks[i], slacks[n + i] = values[i] - program.lower[i], program.upper[i] - values[i]
            duals[i], duals[n + i] = duals[nodes[i]], duals[n + nodes[i]]
    for index in range(len(program.layers)):
        push_forward(program, index, instance.tuning, work)
        node, width = program.layers[index, 3], program.layers[index, 4]
        leak, least, moved, later = program.leaks[node], 1e-100, 0.0, nodes[node]
        if leak == 1:
            continue
        out, radii, off, on = values[node:], program.ranges[1, node:], slacks[node:], slacks[n + node :]
        slope, rest, old_slope, old_off, old_on = (
            duals[node:],
            duals[n + node :],
            duals[later:],
            slacks[later:],
            slacks[n + later :],
        )
        for j in range(width):
            least += 0.1 * (radii[j] + 1e-9 * abs(out[j])) / width
            moved += (out[j] - old_on[j] + old_off[j]) ** 2 / width
        moved = 0.2 * np.sqrt(moved)
        for j in range(width):
            p, radius = out[j], max(radii[j], least)
            barrier = min(max(_LEAST_BARRIER * radius, moved), _MOST_BARRIER * radius)
            off[j], on[j] = smoothed(p, barrier)
            kept = min(max(old_slope[j], 0.0), 1.0)
            slope[j] = _MEMORY * kept + (1 - _MEMORY) * barrier / off[j]
            rest[j] = _MEMORY * (1 - kept) + (1 - _MEMORY) * barrier / on[j]
            out[j] = leak * p + (1 - leak) * on[j]
    for row in range(1, len(rows)):
        slack = instance.limits[row] - row_value(program, row, values)
        slacks[2 * n + row] = max(abs(slack), _EDGE * program.row_scales[row], 1e-100)
        duals[2 * n + row] = min(duals[2 * n + rows[row]], scale / slacks[2 * n + row])
    weigh(program, instance, state, work)
    total, units = 0.0, 1e-100
    for j in range(d, n):
        total += weights[j] * slacks[j] * duals[j]
        units += weights[j] > 0
    product = 0.5 * max(total / units, 1e-4 * scale / d)
    for k in range(len(slacks)):
        if weights[k] and (k >= 2 * n or k % n < d):
            duals[k] = max(duals[k], product / slacks[k])
