"""Optimising and assembling each kernel once, whole. This too uses numba's private interface.

Numba optimises every function that a kernel calls and makes machine code of it, and then does both
again inside each caller. Nothing ever runs those copies, and they take a quarter of a compile.
"""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary

_WRAPPER = "_ZN7cpython"  # starts the name of a function through which Python calls


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One function's LLVM code. Unless Python can call it, it only waits to be linked."""

    _runs = False

    @property
    def codegen(self) -> Any:
        if self._finalized and not self._runs:  # it has no memory in which to set anything
            return SimpleNamespace(set_env=lambda *_: None)
        return self._codegen

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._runs |= any(each.name.startswith(_WRAPPER) for each in module.functions)

    def _optimize_final_module(self) -> None:
        if self._runs:  # without numba's first round, which is for pruning reference counts
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        self._runs |= bool(getattr(self, "_compiled_object", None))  # it comes from a cache
        if self._runs:
            super()._finalize_final_module()
        self._finalized = True


@contextlib.contextmanager
def linking_only(context: Any) -> Iterator[None]:
    """For what is compiled meanwhile. The caller holds numba's lock, so that is only its own."""
    context.refresh()  # the first time, this compiles numba's runtime, which must be real
    codegen = context.codegen()
    previous, codegen._library_class = codegen._library_class, _Library
    try:
        yield
    finally:
        codegen._library_class = previous
