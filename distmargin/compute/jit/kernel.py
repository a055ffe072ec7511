"""The decorators that compile every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from distmargin.compute.jit import numba_internals
from distmargin.compute.jit.dispatch import Inlined, Kernel
from distmargin.compute.jit.shortcuts import Pipeline

F = TypeVar("F", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and so never counts references in a hot loop.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

numba_internals.randomize_symbols()


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and may not allocate arrays."""
    return _compiled(Kernel, function)


def subroutine(function: F) -> F:
    """Compile a function that only kernels call."""
    return _compiled(numba_internals.Dispatcher, function, no_cpython_wrapper=True)


def inline(function: F) -> F:
    """Compile a small function into each kernel that calls it."""
    return _compiled(Inlined, function, no_cpython_wrapper=True, forceinline=True)


def _compiled(dispatcher: Any, function: F, **options: bool) -> F:
    chosen = {"nopython": True, **_OPTIONS, **options}
    return cast(F, dispatcher(function, targetoptions=chosen, pipeline_class=Pipeline))
