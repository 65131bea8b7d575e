"""`time_limit` and `seed`, which mean the same to every job."""

import math
from numbers import Real

import numpy as np

from cvxnn._core.arrays import as_count
from cvxnn._core.errors import InputError

MAX_SEED = 2**63 - 1


def check_time_limit(time_limit: float | None) -> float:
    """Seconds of wall-clock time for one call, compiling aside. None means no limit, and gives infinity."""
    if time_limit is None:
        return math.inf
    if isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise InputError(
            f"time_limit must be a number of seconds, 0 or more, or None for no limit; got {time_limit!r}."
        )
    return float(time_limit)


def check_seed(seed: int) -> int:
    """A whole number that settles every random choice of one call."""
    return as_count(seed, "seed", 0, MAX_SEED)


def as_generator(seed: int) -> np.random.Generator:
    """The random numbers of a seed."""
    return np.random.default_rng(check_seed(seed))
