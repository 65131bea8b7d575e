"""What every solver offers, and the clock that they all answer to."""

import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numba.core import event

from cvxnn._core.arrays import Array
from cvxnn.program.program import Candidate, Instance, Program

NATIVE = "native"


_COMPILING = event.TimingListener()  # the lock is held while a kernel is compiled, or loaded from the cache
event.register("numba:compiler_lock", _COMPILING)


def _clock() -> float:
    return time.perf_counter() - (_COMPILING.duration if _COMPILING.done else 0.0)


class Deadline:
    """A time limit that starts now. Compiling kernels does not count."""

    def __init__(self, seconds: float) -> None:
        self._start, self._seconds = _clock(), seconds

    def spent(self) -> float:
        return _clock() - self._start

    def left(self) -> float:
        return self._seconds - self.spent()


class Solver(Protocol):
    """A method prepared for one program with a finite box, made as `Method(program, tolerance)`. It keeps
    what it likes from one solve to the next, and serves one thread at a time.

    Attributes:
        name: What `Result.solver` shows.
        iterations: Its own count of the work for the last candidate.
        trouble: Why it gave no candidate, if it knows.
    """

    name: str
    iterations: int
    trouble: str

    def candidates(self, instance: Instance, deadline: Deadline) -> Iterator[Candidate]:
        """Its answers, likeliest first, for the checker to judge. Reading stops at the first proof. The
        instance's limits are finite."""


def beyond_reach(program: Program) -> Array:
    """For each row, a limit that no point of the box comes near."""
    return 1e3 * program.row_sizes + 1e-100


def with_finite_limits(program: Program, instance: Instance) -> Instance:
    """For solvers: each absent limit lies far beyond its row's reach instead."""
    limits = instance.limits
    if len(limits) == 1 or limits.max() < np.inf:
        return instance
    return instance._replace(limits=np.where(limits < np.inf, limits, beyond_reach(program)))
