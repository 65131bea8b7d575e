"""For weight decay: the unit neurons whose outputs correlate most with given residuals."""

from typing import NamedTuple

import numpy as np

from cvxnn._compiled.jit import lean_kernel
from cvxnn._core.arrays import Array
from cvxnn.landscape.cells.arrangement import Arrangement
from cvxnn.landscape.cells.walk import CellGraph
from cvxnn.landscape.cone.active_set import Workspace, aim, solve_cone, workspace
from cvxnn.landscape.cone.bounds import ZERO, Cuts, checked_reach
from cvxnn.landscape.problem import Indices, Inputs, unit_rows


class Correlations(NamedTuple):
    """Unit weights w, each with its Σ_i u_i relu(w·x_i), and a bound on the size of that for any unit w."""

    directions: Array
    values: Array
    bound: float


@lean_kernel
def _price(
    graph: CellGraph,
    normals: Array,
    steps: Array,
    slopes: Array,
    cases: Indices,
    least: float,
    cuts: Cuts,
    work: Workspace,
    directions: Array,
    reaches: Array,
) -> None:
    """For each case 2·cell + (sign < 0), project the cell's signed slope onto the cell."""
    rank = normals.shape[1]
    for cell in range(1, len(graph.parents)):
        door = graph.doors[cell]
        for k in range(rank):
            slopes[cell, k] = slopes[graph.parents[cell], k] + (2 * (door & 1) - 1) * steps[door >> 1, k]
    for place in range(len(cases)):
        cell, sign = cases[place] >> 1, 1.0 - 2.0 * (cases[place] & 1)
        total = graph.starts[cell + 1] - graph.starts[cell]
        reaches[place] = checked_reach(slopes[cell], sign, cuts, work.multipliers, ZERO)
        if reaches[place] <= least:
            continue
        for c in range(total):
            wall = graph.walls[graph.starts[cell] + c]
            for k in range(rank):
                cuts.normals[c, k] = (2 * (wall & 1) - 1) * normals[wall >> 1, k]
        # One wall alone often shows that the cell falls short.
        outside = 0.0
        for c in range(total):
            height = 0.0
            for k in range(rank):
                height += sign * slopes[cell, k] * cuts.normals[c, k]
            if -height > outside:
                outside, work.multipliers.cuts[0], work.multipliers.values[0] = -height, c, -height
        if reaches[place] ** 2 - outside**2 < 0.99 * least**2:
            reaches[place] = checked_reach(slopes[cell], sign, cuts, work.multipliers, ZERO + 1)
            continue
        enough = reaches[place] ** 2 - 0.99 * least**2
        aim(slopes[cell], sign, work)
        count = solve_cone(work.distance, cuts, total, ZERO, enough, work)
        reaches[place] = checked_reach(slopes[cell], sign, cuts, work.multipliers, count)
        for k in range(rank):
            directions[place, k] = work.theta[k]


class CellPricer:
    """Prices every cell, or a shortlist of those that came close in the last full round."""

    def __init__(self, inputs: Inputs, arrangement: Arrangement, progress: bool | None) -> None:
        self.rows, self.arrangement = inputs.augmented, arrangement
        self.graph = arrangement.walk(progress)
        first = arrangement.samples
        self.normals = unit_rows(self.rows[first] * arrangement.facing[first, None])
        self.shortlist = np.zeros(0, np.int64)
        rank = self.rows.shape[1]
        self._cuts = Cuts(np.empty((len(first), rank)), np.zeros(len(first), np.int64))
        self._slopes, self._work = np.empty((len(self.graph.parents), rank)), workspace(rank, rank)

    def price(self, residuals: Array, decay: float, full: bool) -> Correlations:
        """The best neuron of each cell whose value exceeds `decay`. Only a `full` round gives a bound."""
        weighted, facing = residuals[:, None] * self.rows, self.arrangement.facing
        steps = np.zeros((max(len(self.normals), 1), self.rows.shape[1]))
        np.add.at(steps, self.arrangement.planes, weighted * facing[:, None])
        self._slopes[0] = weighted[facing > 0].sum(axis=0)
        cases = np.arange(2 * len(self._slopes)) if full else self.shortlist
        directions, reaches = np.empty((len(cases), steps.shape[1])), np.empty(len(cases))
        least = 0.97 * decay if full else decay
        arrays = self.graph, self.normals, steps, self._slopes, cases
        _price(*arrays, least, self._cuts, self._work, directions, reaches)
        if full:
            keep = min(len(cases) // 16 + 200, len(cases))
            self.shortlist = np.sort(np.argpartition(-reaches, keep - 1)[:keep])
        over = reaches > decay
        signed = reaches[over] * (1 - 2 * (cases[over] & 1))
        return Correlations(unit_rows(directions[over]), signed, float(reaches.max()) if full else np.inf)


def climb(rows: Array, residuals: Array, decay: float, starts: Array) -> Correlations:
    """Good neurons by ascent from unit `starts`, and a loose bound, for when the cells are too many."""
    signs = np.repeat([1.0, -1.0], len(starts))
    directions = np.vstack([starts, starts])
    values, step = signs * (residuals @ np.maximum(rows @ directions.T, 0)), np.full(len(signs), 0.5)
    for _ in range(30):
        slopes = unit_rows(signs[:, None] * (((rows @ directions.T > 0).T * residuals) @ rows))
        trials = unit_rows(directions + step[:, None] * slopes)
        reached = signs * (residuals @ np.maximum(rows @ trials.T, 0))
        better = reached > values
        directions[better], values[better] = trials[better], reached[better]
        step *= np.where(better, 1.5, 0.4)
    over = values > decay
    return Correlations(directions[over], (signs * values)[over], loose_reach(rows, residuals))


def loose_reach(rows: Array, residuals: Array) -> float:
    """Σ u relu(t) = (u·t + u·|t|) / 2 for t = rows·w, and Cauchy–Schwarz bounds both parts for unit w."""
    sizes = max(np.linalg.norm(np.maximum(sign * residuals, 0)) for sign in (1, -1))
    return float(np.linalg.norm(residuals @ rows) + sizes * np.linalg.norm(rows, 2)) / 2
