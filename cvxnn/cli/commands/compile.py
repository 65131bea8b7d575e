"""`cvxnn compile`: fill the kernel cache ahead of use."""

import argparse
import time

from cvxnn._core.errors import InputError
from cvxnn.cli.shared.output import Commands


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "compile",
        help="compile the solvers ahead, for a service or a container image",
        description="Compile the solvers for this machine now, so that no later run has to.",
    )
    parser.add_argument(
        "jobs",
        nargs="*",
        metavar="JOB",
        help="solve, plan, search (branch and bound), identify, landscape, cluster or flow (default: all)",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from cvxnn.compiling import JOBS, compile_kernels, has_cache, require_jobs

    require_jobs(arguments.jobs)
    if not has_cache():
        raise InputError(
            "Compiled kernels could not be kept. Set NUMBA_CACHE_DIR to a writable folder, both now and for "
            "later runs, and leave NUMBA_DISABLE_JIT unset."
        )
    for job in arguments.jobs or JOBS:
        began = time.perf_counter()
        compile_kernels(job)
        print(f"{job}: ready after {time.perf_counter() - began:.1f} s", flush=True)
    return 0
