"""The decorators that compile every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from distmargin.compute.jit import numba_internals
from distmargin.compute.jit.dispatch import Inlined, Kernel

F = TypeVar("F", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and so never counts references in a hot loop.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

numba_internals.randomize_symbols()


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and may not allocate arrays."""
    return cast(F, Kernel(function, targetoptions={"nopython": True, **_OPTIONS}))


def subroutine(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: F) -> F:
    """Compile a small function into each kernel that calls it."""
    options = {"nopython": True, "no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return cast(F, Inlined(function, targetoptions=options))
