"""Where the parts of a job run: on threads, or on the user's executor."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol, TypeAlias, TypeVar

from threadpoolctl import ThreadpoolController

from cvxnn._core.arrays import as_count
from cvxnn._core.errors import InputError

T = TypeVar("T")


class DaskClient(Protocol):
    def get_executor(self, **options: Any) -> Executor: ...


Workers: TypeAlias = Executor | DaskClient | None
"""What users may give as `executor`."""


def thread_count(threads: int | None) -> int:
    """The user's choice, or else the number of cores that this process may run on."""
    if threads is not None:
        return as_count(threads, "threads", 1, 1024)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count(executor: Workers, threads: int | None) -> int:
    """How many tasks can run at once: `threads`, or else all of a Dask cluster's, or else the cores."""
    if threads is None and executor is not None and hasattr(executor, "nthreads"):
        return max(sum(executor.nthreads().values()), 1)
    return thread_count(threads)


@contextmanager
def workers(executor: Workers, threads: int | None) -> Iterator[Executor]:
    """The user's `concurrent.futures` executor or Dask client, left open; or else a pool of threads."""
    if executor is None:
        pool = ThreadPoolExecutor(thread_count(threads))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
    elif hasattr(executor, "get_executor"):
        yield executor.get_executor(pure=False)
    elif hasattr(executor, "submit") and hasattr(executor, "map"):
        yield executor
    else:
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client; got {type(executor).__name__}."
        )


def spread(
    task: Callable[[Any], T],
    parts: Iterable[Any],
    executor: Workers,
    threads: int | None,
    stop: Callable[[], None] = lambda: None,
) -> Iterator[T]:
    """`task` of each part, in order. For an executor, both must be picklable. `stop` is called before the
    wait for tasks that still run, as after Ctrl-C."""
    if executor is None and thread_count(threads) == 1:
        yield from map(task, parts)
        return
    with workers(executor, threads) as pool:
        try:
            yield from pool.map(task, parts)
        finally:
            stop()


class _Shared:
    """Keeps a process-wide setting while any thread is inside. Overlapping blocks of their own would each put
    back what they found, and so could leave it on for good."""

    def __init__(self, setting: Callable[[], Any]) -> None:
        self._setting, self._lock, self._inside = setting, threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._active = self._setting()
                self._active.__enter__()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._active.__exit__(None, None, None)


def thread_pools() -> ThreadpoolController:
    """The loaded BLAS and OpenMP libraries. Finding them is slow, so only new imports repeat it."""
    return _thread_pools(len(sys.modules))


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    return ThreadpoolController()


without_warnings = _Shared(lambda: warnings.catch_warnings(action="ignore"))
one_blas_thread = _Shared(lambda: thread_pools().select(user_api="blas").limit(limits=1))
"""For work that is shared out already. BLAS's own threads would spin on the workers' cores."""
