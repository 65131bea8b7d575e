"""Filling the kernel cache from a second process, while a demo fits its model."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def compiling_meanwhile(job: str) -> Iterator[None]:
    """Run `cvxnn compile JOB` during this block, and load the kernels at its end."""
    from cvxnn.compiling import compile_kernels

    command = [sys.executable, "-P", "-m", "cvxnn", "compile", job]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()
    compile_kernels(job)
