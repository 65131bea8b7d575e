"""How every numba kernel is compiled: serial, free of the GIL, and cached on disk where possible."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


@cache
def _stamp(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def kernel(function: F) -> F:
    """Compile a function on its first call."""
    # numba watches only the kernel's own file. With a stamp of the folder in the name that it caches
    # under, a change to a callee beside it recompiles too.
    function.__qualname__ += f"_{_stamp(Path(function.__code__.co_filename).parent):08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return cast(F, compiled)


def subroutine(function: F) -> F:
    """Let kernels call a function. Called from Python it stays plain Python, for any type of number."""
    return cast(F, register_jitable(**_OPTIONS)(function))


class _FirstCompile(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self.pending = [announce]

    def on_start(self, _: event.Event) -> None:
        if self.pending:
            self.pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def on_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, if a kernel in this block is not in the cache."""
    with event.install_listener("numba:compile", _FirstCompile(announce)):
        yield
