"""Compiling ahead, by running a tiny case of each job."""

from collections.abc import Iterable

import numpy as np

from cvxnn._compiled.deferral import deferral
from cvxnn._compiled.jit import can_be_kept
from cvxnn._core.errors import InputError
from cvxnn.model import ConvexModel
from cvxnn.program.checker.kernel import judge


def compile_kernels(*jobs: str) -> bool:
    """Compile the kernels of some jobs now, or load them from the cache, so that no later call has to.
    Returns whether later processes will find them there too.

    Args:
        jobs: Any of "solve", "plan", "search" (branch and bound, for both of those), "identify",
            "landscape", "cluster" and "flow". By default, all.
    """
    require_jobs(jobs)
    deferral.end()
    for job in jobs or JOBS:
        JOBS[job]()
    return has_cache()


def require_jobs(jobs: Iterable[object]) -> None:
    for job in jobs:
        if not (isinstance(job, str) and job in JOBS):
            raise InputError(f"There is no job {job!r} to compile. Choose from {', '.join(JOBS)}.")


def has_cache() -> bool:
    """Whether there is a folder that keeps compiled kernels for later processes."""
    return can_be_kept(judge)


def _ramp(inputs: int) -> ConvexModel:
    """max(Σ x, 0) + Σ x / 2"""
    ones = np.ones((1, inputs))
    return ConvexModel.from_weights([ones, ones / 2], [[[1.0]]], [[0.0], [0.0]])


def _solve() -> None:
    from cvxnn.entry import check
    from cvxnn.program.evaluate import node_values
    from cvxnn.solve import Problem

    for inputs in (2, 40):  # each has its own method
        problem = Problem(_ramp(inputs), (-1, 1))
        check(problem.minimize(solver="native"))
    program = problem.statement.program(1)
    node_values(program, program.usual_tuning, np.zeros(inputs))


def _search() -> None:
    from cvxnn.control import MPC, Dynamics
    from cvxnn.entry import check
    from cvxnn.solve import minimize

    check(minimize(_ramp(2), (-1.5, 1.5), integers=["x1"]))
    MPC(Dynamics.from_state_space([[0.5]], [[1.0]]), 4, (0, 1), set_points=0.5, levels=[0, 1]).step([0.0])


def _plan() -> None:
    from cvxnn.control import MPC, Dynamics

    noise = {"process_noise": 0.1, "measurement_noise": 0.1}
    dynamics = Dynamics.from_state_space(0.5 * np.eye(2), np.ones((2, 1)), np.ones((1, 2)), **noise)  # type: ignore[arg-type]
    dynamics.estimate_state(np.zeros(300), np.zeros(300))  # long enough for the filters to settle
    for cost in ({"input_cost": 1.0}, {"set_points": 1.0}):
        mpc = MPC(dynamics, 4, (0, 1), **cost)  # type: ignore[arg-type]
        for _ in range(2):  # the second step starts from the first one's plan
            mpc.step(measured=0.0)


def _identify() -> None:
    from cvxnn.control import fit_dynamics
    from cvxnn.control.identification.diagnosis.segments import partition

    heat, noise = np.random.default_rng(0).normal(size=(2, 60))
    level = np.convolve(heat, [0, 1, 0.5, 0.25])[:60] + 0.1 * noise
    fit_dynamics(heat, level, order=1, horizon=3, form="linear", curvature="affine")
    partition(heat, level, 1.0, np.empty(60, np.int64), np.empty(60, np.int64), np.empty(61))


def _landscape() -> None:
    from cvxnn import landscape
    from cvxnn.entry import check

    *columns, y = np.random.default_rng(0).normal(size=(3, 7))
    X = np.column_stack(columns)
    for inputs in (1, 2):
        check(landscape.global_optimum(X[:, :inputs], y, certificate=True, threads=1))
    landscape.weight_decay_optimum(X[:5], y[:5], 0.5)
    landscape.count_cells(X)


def _cluster() -> None:
    from cvxnn import cluster

    blobs = np.repeat(6 * np.eye(3), 4, axis=0) + np.random.default_rng(0).normal(size=(12, 3))
    for points in (blobs, blobs.astype(np.float32)):
        for gamma in (0.0, 12.0):
            cluster.SoftKMeans(3, gamma=gamma, search=0.1, random_state=0, threads=1).fit(points)
    cluster.best_memberships(blobs**2, 9.0)


def _flow() -> None:
    import torch

    from cvxnn.invertible import InvertibleResNet

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        flow, points = InvertibleResNet(2, blocks=1, hidden=(4,)), torch.randn(32, 2)
        flow.log_prob(points)
        flow.inverse(points)


JOBS = {
    "solve": _solve,
    "plan": _plan,
    "search": _search,
    "identify": _identify,
    "landscape": _landscape,
    "cluster": _cluster,
    "flow": _flow,
}
