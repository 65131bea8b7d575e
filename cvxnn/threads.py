"""How many threads a job uses."""

import os

from cvxnn.arrays import as_count


def thread_count(threads: int | None) -> int:
    """The user's choice, or else the number of cores that this process may run on."""
    if threads is not None:
        return as_count(threads, "threads", 1, 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
