"""Work of numba's that kernels can do without. This too uses its private interface."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary

_WRAPPER = "_ZN7cpython"  # starts the name of a function through which Python calls
# The passes for array expressions, comprehensions, `with`, `literally` and `literal_unroll`.
_NEEDLESS = {
    "InlineClosureLikes",
    "NopythonRewrites",
    "WithLifting",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
}


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's passes, less those for features that no kernel uses."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0].__name__ not in _NEEDLESS]
        manager.finalize()
        return [manager]


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One function's LLVM code. Unless Python can call it, it only waits to be linked.

    Numba would optimise it and make machine code of it, and do both again inside each caller.
    """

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


def _remembering(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """At each `+` or `[]` that it meets, numba would try all their dozens of definitions again."""
    remembered = functools.cache(lambda *call: resolve(*call, {}))

    def resolve_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return resolve(function, context, arguments, keywords)
        return remembered(function, context, tuple(arguments))

    return resolve_once


@contextlib.contextmanager
def taking_shortcuts(context: Any) -> Iterator[None]:
    """For what is compiled meanwhile. The caller holds numba's lock, so that is only its own."""
    with contextlib.ExitStack() as undo:
        if gc.isenabled():  # the compiler makes millions of objects, and few cycles
            gc.disable()
            undo.callback(gc.enable)
        context.refresh()  # the first time, this compiles numba's runtime, which must be real
        for owner, name, value in [
            (context.codegen(), "_library_class", _Library),
            (types.BaseFunction, "get_call_type", _remembering(types.BaseFunction.get_call_type)),
        ]:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
