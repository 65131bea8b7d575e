"""Building modules without touching the user's random numbers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cvxnn._core.limits import check_seed

_GENERATOR = threading.RLock()  # all threads share torch's default generator


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within this block modules are built on the CPU from `seed`. torch's random numbers are left alone."""
    with _GENERATOR, torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(check_seed(seed))
        yield
