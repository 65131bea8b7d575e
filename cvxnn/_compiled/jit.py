"""How every numba kernel is compiled: serial, free of the GIL, and cached on disk where possible."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import infer_global

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_SUBROUTINES: list[Any] = []


@cache
def _stamp(package: str) -> int:
    """A checksum of all the source that a kernel of this top-level package may call."""
    root = Path(__file__).parents[1]
    folders = {package, "_compiled", *(("program",) if package in ("solve", "control") else ())}
    sources = sorted(path for folder in folders for path in (root / folder).rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def kernel(function: F, **options: Any) -> F:
    """Compile a function on its first call."""
    # numba watches only the kernel's own file. With a stamp in the name that it caches under, a change to
    # a callee recompiles too.
    function.__qualname__ += f"_{_stamp([*function.__module__.split('.'), ''][1]):08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return cast(F, compiled)


class _Unoptimised(JITCodeLibrary):
    """A subroutine runs only as a copy inside a kernel, and is optimised there. numba would also optimise it
    alone, and again within each subroutine that calls it."""

    def _optimize_final_module(self) -> None:
        pass


class _SubroutineCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def subroutine(function: F, body: Callable[..., Any] | None = None, **options: Any) -> F:
    """Let kernels call a function, or `body` in its place. From Python it stays plain Python."""
    # Unlike register_jitable, this compiles once for all callers.
    options |= {"no_cpython_wrapper": True, "pipeline_class": _SubroutineCompiler}
    compiled = numba.njit(**_OPTIONS, **options)(body or function)
    infer_global(function, numba.typeof(compiled))
    _SUBROUTINES.append(compiled)  # numba holds it only weakly
    return function


def lean_kernel(function: F) -> F:
    """A kernel that makes no arrays. With no references to count, it compiles and runs faster."""
    return kernel(function, _nrt=False)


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
