"""When to compile. That takes many seconds, and most jobs are over sooner without it.

So while a kernel is not in the cache, something slower may stand in: its own source as plain Python, or a
library's solver. The time that stand-ins take runs up a debt, and the passing of time pays it off. Once the
debt passes `ALLOWANCE`, kernels compile for the rest of the process. A busy loop soon gets there, while a
controller that mostly waits for its next sample never does, and so never stalls.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

ALLOWANCE = 2.0
"""Seconds of processor time."""
_IDLE_SHARE = 0.1  # stand-ins that take less than this share of the time run up no debt


class Deferral:
    """The account of one process. Threads may lose an update, which only puts compiling off a little.

    Attributes:
        lasts: Whether stand-ins are still to be used.
    """

    def __init__(self) -> None:
        self.lasts = os.environ.get("CVXNN_COMPILE_AT_ONCE", "0") in ("", "0")
        self._debt, self._settled, self._thread = 0.0, time.monotonic(), threading.local()

    def end(self) -> None:
        """From now on, compile each kernel at its first call."""
        self.lasts = False

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Charge for the time of this block, unless a block round it does."""
        nested, began = getattr(self._thread, "inside", False), time.thread_time()
        self._thread.inside = True
        try:
            yield
        finally:
            self._thread.inside = nested
            if not nested:
                self._charge(time.thread_time() - began)

    def _charge(self, seconds: float) -> None:
        now = time.monotonic()
        self._debt = max(self._debt - _IDLE_SHARE * (now - self._settled), 0.0) + seconds
        self._settled = now
        if self._debt > ALLOWANCE:
            self.end()


deferral = Deferral()
