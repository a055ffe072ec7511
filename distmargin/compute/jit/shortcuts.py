"""Work of numba's that kernels can do without. This too uses its private interface."""

import contextlib
import gc
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary

_WRAPPER = "_ZN7cpython"  # starts the name of a function through which Python calls
_NEEDLESS = {
    "InlineClosureLikes",  # closures and comprehensions
    "NopythonRewrites",  # array expressions
    "WithLifting",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "IRLegalization",  # deletes each variable, for the sake of reference counts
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


_resolve_call = types.BaseFunction.get_call_type
_resolved: dict[Any, Any] = {}


def _resolve_call_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """At each `+` or `[]` that it meets, numba would try all their dozens of definitions again."""
    call = function, context, tuple(arguments), tuple(dict(keywords).items())
    if call in _resolved:
        return _resolved[call]
    signature = _resolve_call(function, context, arguments, keywords)
    # Not for an overload, which is compiled anew for each caller's options.
    if function.get_impl_key(signature) is function.typing_key:
        _resolved[call] = signature
    return signature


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
            (types.BaseFunction, "get_call_type", _resolve_call_once),
        ]:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
