"""What compiling and caching kernels need of numba beyond its documented interface.

These are the reason for numba's upper bound. Run `tests/compute` before raising it.
"""

import contextlib
import pickle
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numba.core import bytecode, caching, codegen, compiler, event, extending, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import builtin_registry
from numba.misc.appdirs import AppDirs

Signature: TypeAlias = tuple[Any, ...]  # the types of a call's arguments

# A dispatcher calls `load_overload`, and after a miss `save_overload`.
Cache: Any = caching.NullCache
# A call with new argument types leads to its `compile`, and one being typed to `get_call_template`.
Dispatcher: Any = registry.CPUDispatcher
Intrinsic: Any = extending._Intrinsic
compiler_lock: Any = global_compiler_lock  # `is_locked` tells whether this thread holds it


class Overload(NamedTuple):
    """One use of `numba.extending.overload`."""

    target: Any
    definition: Any
    options: dict[str, Any]


def overloads() -> Iterator[Overload]:
    for each in builtin_registry.functions:
        if hasattr(each, "_overload_func"):
            yield Overload(each.key, each._overload_func, each._jit_options)


def randomize_symbols() -> None:
    """Numba names machine code by counters of the process that compiled it.

    Two processes could cache different lane widths under one name, and a third that loaded both
    would call the wrong one.
    """
    bytecode.FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(63), None)


def set_cache(dispatcher: Any, cache: Any) -> None:
    dispatcher._cache = cache


def serve(dispatcher: Any, signature: Signature, entry_point: Any) -> None:
    """Send calls with these argument types to code that was compiled for equivalent ones."""
    served = vars(dispatcher).setdefault("_served", set())
    if signature not in served:  # two equal entries would be an ambiguity
        dispatcher._insert([each._code for each in signature], entry_point, False)
        served.add(signature)


def before_each(kind: str, call: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """Call with the details of each of the compiler's events of a kind, as it starts."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            call(started.data)

        def on_end(self, _: Any) -> None:
            pass

    manager: contextlib.AbstractContextManager[Any] = event.install_listener(kind, Listener())
    return manager


def host_features() -> str:
    """Such as `+avx,-avx512f`: what the CPU has, the system enables and numba's settings allow."""
    return str(codegen.get_host_cpu_features())


def user_cache_folder() -> Path:
    return Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)


def cpu_target(dispatcher: Any) -> tuple[str, str, str]:
    """The platform triple, the CPU's name and its features, as LLVM is told them."""
    triple, name, features = dispatcher.targetctx.codegen().magic_tuple()
    return triple, name, features


def holds_addresses(compiled: Any) -> bool:
    """Whether the machine code points into this process, as at a large global array."""
    return bool(compiled.library.has_dynamic_globals)


def dumps(compiled: Any) -> bytes:
    return bytes(serialize.dumps(compiled._reduce()))


def loads(payload: bytes, context: Any) -> Any:
    if b"NRT_" in payload:  # numba's runtime, whose start takes longer than loading a whole fit
        context.refresh()
    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
