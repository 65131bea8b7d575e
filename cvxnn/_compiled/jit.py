"""How every numba kernel is compiled: serial, free of the GIL, and cached on disk where possible.

With NUMBA_DISABLE_JIT=1 all of them run as plain Python, and can be stepped through. With
NUMBA_BOUNDSCHECK=1 they check every index, and are cached apart from the unchecked ones.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.typing.templates import infer_global

from cvxnn._compiled.cache import CONFIG, KernelCache
from cvxnn._compiled.deferral import deferral

F = TypeVar("F", bound=Callable[..., Any])

PLAIN = bool(CONFIG.DISABLE_JIT)

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_SUBROUTINES: list[Any] = []


def kernel(function: F, **options: Any) -> F:
    """Compile a function on its first call."""
    if PLAIN:
        return _silent(function)
    compiled: Any = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with suppress(RuntimeError, OSError):  # no source file, or no home: compile in each process instead
        compiled._cache = KernelCache(function)
    return compiled


def deferred_kernel(function: F, body: Callable[..., Any] | None = None, **options: Any) -> F:
    """A kernel so brief that plain Python can stand in for it, until compiling is worth while
    (`deferral.py`). If there is a `body`, that is compiled in its place."""
    if PLAIN:
        return _silent(function)
    compiled: Any = kernel(body or function, **options)
    compile_for, plain, absent = compiled._compile_for_args, _silent(function), False

    def stand_in(*arguments: Any) -> Any:
        with deferral.standing_in():
            found = plain(*arguments)
        if isinstance(found, tuple):  # compiled code returns Python's own numbers
            return tuple(part.item() if isinstance(part, np.generic) else part for part in found)
        return found

    def choose(*arguments: Any) -> Any:
        """numba asks this what to call, but only while it has no code for the arguments."""
        nonlocal absent
        absent = deferral.lasts and (absent or not _is_cached(compiled, tuple(map(numba.typeof, arguments))))
        return stand_in if absent else compile_for(*arguments)

    compiled._compile_for_args, compiled.plain = choose, plain
    return compiled


def is_deferred(compiled: Any) -> bool:
    """Whether a call would have to compile this kernel, while its caller should still use a stand-in."""
    return deferral.lasts and not (PLAIN or compiled.overloads or _is_cached(compiled))


def can_be_kept(compiled: Any) -> bool:
    """Whether later processes will find this kernel in the cache, once this one has compiled it."""
    return not PLAIN and (getattr(compiled._cache, "writable", False) or _is_cached(compiled))


def _is_cached(compiled: Any, signature: Any = None) -> bool:
    return isinstance(compiled._cache, KernelCache) and compiled._cache.holds(signature)


def _silent(function: F) -> F:
    """Compiled code divides by zero in silence too."""
    return np.errstate(all="ignore")(function)


def subroutine(function: F, body: Callable[..., Any] | None = None, **options: Any) -> F:
    """Let kernels call a function, or `body` in its place. From Python it stays plain Python."""
    if not PLAIN:
        # Unlike register_jitable, this compiles once for all callers.
        options["no_cpython_wrapper"] = True
        compiled = numba.njit(**_OPTIONS, **options)(body or function)
        infer_global(function, numba.typeof(compiled))
        _SUBROUTINES.append(compiled)  # numba holds it only weakly
    return function


def lean_kernel(function: F) -> F:
    """A kernel that makes no arrays. With no references to count, it compiles and runs faster."""
    return kernel(function, _nrt=False)


def deferred_lean_kernel(function: F) -> F:
    """A deferred kernel that makes no arrays."""
    return deferred_kernel(function, _nrt=False)


def lean_subroutine(function: F) -> F:
    """A subroutine that makes no arrays."""
    return subroutine(function, _nrt=False)


def inline_subroutine(function: F, body: Callable[..., Any] | None = None) -> F:
    """A lean subroutine so short that a call would cost as much as its work."""
    return subroutine(function, body, _nrt=False, forceinline=True)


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
