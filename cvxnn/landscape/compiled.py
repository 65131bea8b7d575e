"""Compilation for code that allocates nothing and passes large tuples of arrays around."""

from typing import Any, cast

from numba.extending import register_jitable

from cvxnn.jit import _OPTIONS, F, kernel


def lean_kernel(function: F) -> F:
    """A kernel compiled without numba's runtime, whose counting of references dominates a small node."""
    compiled: Any = kernel(function)
    if hasattr(compiled, "targetoptions"):  # absent under NUMBA_DISABLE_JIT
        compiled.targetoptions.update(_nrt=False, no_cfunc_wrapper=True)
    return compiled


def subroutine(function: F) -> F:
    """A function for kernels to call, without the entry points from Python that take long to compile."""
    options = {**_OPTIONS, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, register_jitable(**options)(function))
