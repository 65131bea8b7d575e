"""Affine dynamics with quadratic costs, condensed to a small dense QP for DAQP's active-set method."""

from collections.abc import Iterator

import daqp
import numpy as np

from cvxnn.program.checker.kernel import judge
from cvxnn.program.evaluate import forward_pass, new_work
from cvxnn.program.program import Candidate, Instance, Program, bias_places, dual_zeros, row_owners
from cvxnn.solve.solvers.interface import NATIVE, Deadline

_MOST_VARIABLES, _MOST_ENTRIES = 400, 500_000


def suits(program: Program) -> bool:
    """Whether a program is small, has squares, and has ReLUs only as penalties on affine quantities."""
    d, hidden = len(program.lower), program.leaks < 1
    rows = len(program.row_starts) + hidden.sum()
    if not (d <= min(len(program.curvatures), _MOST_VARIABLES) and rows * d <= _MOST_ENTRIES):
        return False
    curved = hidden.copy()
    for _, source, sources, node, width, _ in program.layers.tolist():
        if curved[program.sources[source : source + sources]].any():
            if hidden[node]:
                return False
            curved[node : node + width] = True
    return not (curved[program.row_nodes[program.row_starts[1] :]].any() or program.leaks[hidden].any())


class ActiveSet:
    """With `x = middle + radius ∘ y`, and each penalty's ReLU held at p ≤ 0:

        minimise  ½ y·(2 Jᵀ diag(curvatures) J)·y + gradient·y     subject to  G y ≤ slack at the middle,  |y|
        ≤ 1

    J and G are the slopes of the squares, and of the limits and those p. They are found once, so DAQP keeps
    its factors and its active set. If a penalty is worth paying, the check fails and the next solver takes
    over.
    """

    name, iterations, trouble = NATIVE, 0, ""

    def __init__(self, program: Program, tolerance: float) -> None:
        self._program, self._work, self._zeros = program, new_work(program), dual_zeros(program)
        d, count = len(program.lower), len(program.row_scales)
        self._hidden, self._owners = np.flatnonzero(program.leaks < 1), row_owners(program)
        self._limited = slice(program.row_starts[1], program.row_starts[count])
        self._middle, radius = program.ranges[:2, :d].copy()
        self._radius = np.where(radius > 0, radius, 1.0)
        tuning, slopes = (
            program.usual_tuning.copy(),
            np.empty((len(program.row_starts) - 1 + len(self._hidden), d)),
        )
        tuning[bias_places(program)], homogeneous = 0.0, program._replace(centers=0 * program.centers)
        for i, move in enumerate(np.diag(self._radius)):
            forward_pass(homogeneous, tuning, move, self._work)
            rows = np.bincount(
                self._owners,
                program.row_weights * self._work.values[program.row_nodes],
                len(program.row_starts) - 1,
            )
            slopes[:, i] = np.concatenate((rows[:count], self._work.sums[self._hidden], rows[count:]))
        limits, squares = np.split(slopes[1:], [count - 1 + len(self._hidden)])
        hessian = 2 * (squares.T * program.curvatures) @ squares
        self._unit, self._lengths = hessian.diagonal().max() or 1.0, np.linalg.norm(limits, axis=1)
        self._lengths[self._lengths == 0] = 1.0
        self._upper = np.concatenate((1.0 * (radius > 0), np.ones(len(limits))))
        lower = np.concatenate((-self._upper[:d], np.full(len(limits), -1e30)))
        self._qp = daqp.Model()
        self._qp.settings = {"primal_tol": 1e-11, "eps_prox": 0.0, "iter_limit": 100 + 4 * d}
        matrices = hessian / self._unit, np.zeros(d), limits / self._lengths[:, None]
        self._ready = self._qp.setup(*matrices, self._upper, lower)[0] >= 0

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        if not self._ready or deadline.left() <= 0:
            return
        program, work, d, count = self._program, self._work, len(self._middle), len(instance.limits)
        judge(program, instance, True, self._middle, *self._zeros, 0.0, work)  # for the gradient
        gradient, (node_duals, row_duals) = work.adjoints[:d] * self._radius / self._unit, self._zeros
        if len(self._lengths):
            entries = self._limited
            terms = program.row_weights[entries] * work.values[program.row_nodes[entries]]
            slack = instance.limits - np.bincount(self._owners[entries], terms, count)
            self._upper[d:] = np.concatenate((slack[1:], -work.sums[self._hidden])) / self._lengths
        if self._qp.update(f=gradient, bupper=self._upper if len(self._lengths) else None) < 0:
            return
        y, _, flag, info = self._qp.solve()
        if flag <= 0:
            return
        self.iterations, leaning = info["iterations"], info["lam"][:d]
        if len(self._lengths):
            (node_duals, row_duals), duals = dual_zeros(program), info["lam"][d:] * self._unit / self._lengths
            row_duals[1:], node_duals[self._hidden] = duals[: count - 1], duals[count - 1 :]
        # An active bound is met exactly.
        x = self._middle + self._radius * (y + np.sign(leaning))
        yield Candidate(np.minimum(np.maximum(x, program.lower), program.upper), node_duals, row_duals)
