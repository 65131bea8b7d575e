"""From a relaxed plan to one with whole numbers, by forward dynamic programming.

Inputs are decided one at a time, in order of time, and each path is simulated on the true program. With T the
last step decided plus the plant's delay, and the relaxed plan filling in what is undecided, a path scores

    cost of the stages up to T  +  costates[T] · state[T]  +  a penalty on the rows that it has broken

The costates are the relaxation's prices on the state, so the second term is the cost-to-go to first order.
Paths that agree in their switches' ages and nearly in their outputs are merged, and the best few are kept: a
beam search. It proves nothing; the checker judges the plans that it gives.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from cvxnn._compiled.jit import lean_kernel
from cvxnn._compiled.records import by_reference
from cvxnn._compiled.vectors import copy
from cvxnn._core.arrays import Array
from cvxnn.control.mpc.layout import Layout
from cvxnn.control.mpc.stage import linearise
from cvxnn.program.checker.tolerances import objective_spread
from cvxnn.program.evaluate import Work, new_work, push_forward, row_value
from cvxnn.program.program import Indices, Instance, Program
from cvxnn.solve.solvers.interface import Deadline

_OPTIONS = 4
_NARROWEST, _WIDEST = 2, 64
_NUMBERS = 1e6  # of the kept paths
_WORK = 1e9  # multiplications, and their like, that one search may spend
_CELLS, _FINE_CELLS = 4, 16
"""Into how many the largest effect of one decision on an output is divided; the latter where squares make the
cost-to-go bend."""
_PENALTY = 1e3  # times the objective's spread, for a row that is broken by its own


@by_reference
class _Stages(NamedTuple):
    """What the kernel needs to know of a layout.

    Attributes:
        firsts: For each stage, and the end: its first node, layer, row and square.
        objective: The objective's weight on each node.
        cells: Maps a state to the outputs, in cells.
        patience: For each input, the age beyond which being on, or being off, makes no more difference.
    """

    firsts: Indices
    objective: Array
    state_nodes: Indices
    cells: Array
    patience: Array


@by_reference
class _Paths(NamedTuple):
    """A row for each path: the nodes' values, the cost of its whole blocks, and its inputs' ages."""

    values: Array
    costs: Array
    ages: Array
    scores: Array
    keys: Indices


@lean_kernel
def _extend(
    program: Program,
    instance: Instance,
    stages: _Stages,
    decision: Indices,
    options: Array,
    costates: Array,
    penalty: float,
    paths: _Paths,
    kept: Indices,
    children: _Paths,
    work: Work,
) -> None:
    """Give each kept path each option: whether the input is then on, and its variables.

    A `decision` holds: the input, its first variable and their number; the block's first stage and its end;
    the last stage to simulate; whether it is the block's last decision; and the earliest node that is read
    again.
    """
    which, column, width, recent = decision[0], decision[1], decision[2], decision[7]
    begin, end, last, closes = decision[3], decision[4], decision[5], decision[6]
    (cost, tuning, limits, targets), firsts, values = instance, stages.firsts, work.values
    for k in range(len(kept)):
        parent = kept[k]
        copy(values[: len(cost)], paths.values[parent])
        copy(values[recent : firsts[begin, 0]], paths.values[parent, recent:])
        for option in range(len(options)):
            child, settled = k * len(options) + option, paths.costs[parent]
            for j in range(width):
                values[column + j] = options[option, 1 + j]
                settled += cost[column + j] * values[column + j]
            for layer in range(firsts[begin, 1], firsts[last + 1, 1]):
                push_forward(program, layer, tuning, work)
                node = program.layers[layer, 3]
                for j in range(node, node + program.layers[layer, 4]):
                    values[j] = max(values[j], program.leaks[node] * values[j])
            score, children.costs[child] = settled, settled
            for t in range(begin, last + 1):
                for j in range(firsts[t, 0], firsts[t + 1, 0]):
                    score += stages.objective[j] * values[j]
                for j in range(firsts[t, 3], firsts[t + 1, 3]):
                    score += (
                        program.curvatures[j]
                        * (row_value(program, len(limits) + j, values) - targets[j]) ** 2
                    )
                if closes and t < end:
                    for j in range(firsts[t, 2], firsts[t + 1, 2]):
                        excess = (row_value(program, j, values) - limits[j]) / program.row_scales[j]
                        score += penalty * (excess + 1e-2) if excess > 1e-9 else 0.0
                    children.costs[child] = score

            copy(children.ages[child], paths.ages[parent])
            sign, key = 2 * options[option, 0] - 1, option
            age = max(sign * paths.ages[parent, which], 0.0) + end - begin
            children.ages[child, which] = sign * min(age, stages.patience[int(sign < 0), which])
            for j in range(children.ages.shape[1]):
                key = (key * 1_000_003 + int(children.ages[child, j])) & 0xFF_FFFF_FFFF
            state = work.amounts
            for j in range(costates.shape[1]):
                state[j] = values[stages.state_nodes[last, j]]
            for o in range(len(stages.cells)):
                cell = 0.0
                for j in range(costates.shape[1]):
                    cell += stages.cells[o, j] * state[j]
                key = (key * 1_000_003 + (int(np.floor(cell)) if abs(cell) < 1e15 else 0)) & 0xFF_FFFF_FFFF
            for j in range(costates.shape[1]):
                score += costates[last, j] * state[j]
            children.scores[child], children.keys[child] = score, key
            copy(children.values[child, : len(cost)], values)
            copy(children.values[child, recent : firsts[end, 0]], values[recent:])


class Rounding:
    """Prepared for one layout with the true dynamics."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._work = layout, new_work(layout.program)
        program, goal, steps = layout.program, layout.goal, layout.goal.horizon
        nodes, encoding, ends = (
            np.append(layout.first_nodes, len(program.leaks)),
            goal.encoding,
            np.arange(steps + 1),
        )
        firsts = (
            nodes,
            np.searchsorted(program.layers[:, 3], nodes),
            1 + ends * ((len(program.row_scales) - 1) // steps),
            ends * (len(program.curvatures) // steps),
        )
        priced, (delay, cells) = slice(program.row_starts[1]), _response(layout)
        carried = layout.dynamics.nodes
        if layout.peak_nodes.size:  # the demand charge so far is one more state
            carried = np.hstack((carried, layout.peak_nodes))
            cells = block_diag(cells, _FINE_CELLS / (program.ranges[1, layout.peak_nodes].max() or 1.0))
        self._stages = _Stages(
            np.column_stack(firsts),
            np.bincount(program.row_nodes[priced], program.row_weights[priced], len(program.leaks)).astype(
                float
            ),
            carried,
            cells,
            goal.settings["minimum_times"].clip(1),
        )
        width = len(encoding.whole)
        self._decisions = np.array(
            [
                (
                    i,
                    block * width + (columns := encoding.parts[i].columns).start,
                    columns.stop - columns.start,
                    begin,
                    end,
                    min(end + delay, steps) - 1,
                    i == encoding.discrete[-1],
                    nodes[max(begin - int(self._stages.patience.max()), 0)],
                )
                for block, (begin, end) in enumerate(zip(goal.starts, [*goal.starts[1:], steps], strict=True))
                for i in encoding.discrete
            ]
        )
        per_stage = (program.layers[:, 2] * program.layers[:, 4] + 300).sum() / steps
        simulated = (self._decisions[:, 5] + 1 - self._decisions[:, 3]).sum()
        work = _OPTIONS * (simulated * per_stage + len(self._decisions) * len(program.lower))
        self._width = int(np.clip(min(_WORK / work, _NUMBERS / len(program.leaks)), _NARROWEST, _WIDEST))
        rows = _OPTIONS * self._width
        self._pools = [
            _Paths(
                np.zeros((rows, len(program.leaks))),
                np.zeros(rows),
                np.zeros((rows, goal.dynamics.n_inputs)),
                np.zeros(rows),
                np.zeros(rows, np.int64),
            )
            for _ in range(2)
        ]

    def round(
        self, instance: Instance, relaxed: Array, costates: Array, ages: Array | None, deadline: Deadline
    ) -> Array:
        """The best path's variables. `relaxed` holds every node's value. Out of time, only one path goes
        on."""
        program, (paths, children), kept = self._layout.program, self._pools, np.zeros(1, np.int64)
        encoding, d = self._layout.goal.encoding, len(program.lower)
        paths.values[0], paths.costs[0], paths.ages[0] = relaxed, 0.0, 0.0
        self._work.values[: len(relaxed)] = relaxed  # for the constants
        if ages is not None:
            paths.ages[0] = ages.clip(-self._stages.patience[1], self._stages.patience[0])
        if self._layout.peak_nodes.size:
            costates = np.column_stack((costates, np.arange(len(costates))[::-1] > 0))
        penalty = _PENALTY * (objective_spread(program, instance.cost) or 1.0)
        options = encoding.options(relaxed[:d].reshape(encoding.lower.shape))
        for decision, own in zip(self._decisions, options, strict=True):
            _extend(
                program,
                instance,
                self._stages,
                decision,
                own,
                costates,
                penalty,
                paths,
                kept,
                children,
                self._work,
            )
            order = children.scores[: len(kept) * len(own)].argsort()
            # Written backwards, each key is left with its best path.
            best = dict(zip(children.keys[order[::-1]].tolist(), range(len(order))[::-1], strict=True))
            kept = order[sorted(best.values())[: self._width if deadline.left() > 0 else 1]]
            paths, children = children, paths
        return paths.values[kept[0], :d].copy()


def _response(layout: Layout) -> tuple[int, Array]:
    """The steps until a pulse of any discrete input shows most of its effect, and `_Stages.cells`. Both are
    for the plant with each ReLU half on."""
    goal, model, shape, readout = layout.goal, layout.stage.model, layout.shape, layout.goal.dynamics.readout
    aims = {
        k % len(readout) for k in (*shape.hard, *shape.soft, *shape.tracked, *np.flatnonzero(shape.prices))
    }
    readout = np.vstack((readout[sorted(aims)], abs(goal.settings["state_cost"]).max(axis=0)))
    nx, discrete = goal.dynamics.n_states, goal.encoding.discrete
    matrix = linearise(model, model.base_tuning[None], np.full((1, sum(model.hidden)), 0.5), None)[0]
    state, effects = (matrix[:, nx:-1] * (goal.upper - goal.lower).max(axis=0))[:, discrete], []
    for _ in range(min(goal.horizon, nx + 3)):
        effects.append(abs(readout @ state))
        state = (matrix[:, :nx] @ state).clip(-1e60, 1e60)
    sizes = np.array(effects)
    largest = sizes.max(axis=(0, 2))
    shares = (sizes / np.where(largest > 0, largest, np.inf)[:, None]).max(axis=1)
    delay = (shares >= 0.6 * shares.max(axis=0)).argmax(axis=0).max()
    count = _FINE_CELLS if len(layout.program.curvatures) else _CELLS
    return int(delay), np.ascontiguousarray(count * readout / np.where(largest > 0, largest, np.inf)[:, None])
