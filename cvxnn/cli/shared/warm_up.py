"""Filling the kernel cache from a second process, while a demo fits its model."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def compiling_meanwhile(job: str) -> Iterator[None]:
    """Compile the solver of `job`, "solve" or "control", during this block, and wait for that at its end."""
    with subprocess.Popen([sys.executable, "-P", "-m", __name__, job], stderr=subprocess.DEVNULL) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()


def warm_up(job: str) -> bool:
    """Solve a tiny problem of the job, unless there is nowhere to keep its kernels. Says whether it did."""
    from cvxnn import ConvexModel, control, minimize
    from cvxnn.solve.solvers.cutting_plane.method import solve_many

    if solve_many.stats.cache_path is None:  # type: ignore[attr-defined]
        return False
    model = ConvexModel.from_weights([[[0.5, 1.0]]], [], [[0.0]])
    if job == "control":
        dynamics = control.Dynamics.from_model(model, states=1, inputs=1)
        mpc = control.MPC(dynamics, 48, (0, 1), soft_limits=(1, None), violation_cost=1)
        for level in (0.0, 0.5):  # the second step carries the first one's plan over
            mpc.step(state=[level], input_cost=1)
    else:
        minimize(model, (0, 1))
    return True


if __name__ == "__main__":
    warm_up(sys.argv[1])
