"""What happens when a kernel first meets some argument types: it is loaded, or else compiled."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numba
from numba import types

from distmargin.compute.jit import numba_internals
from distmargin.compute.jit.cache import KernelCache
from distmargin.compute.jit.numba_internals import Signature
from distmargin.compute.jit.shortcuts import taking_shortcuts


class Kernel(numba_internals.Dispatcher):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cache = KernelCache(self)
        numba_internals.set_cache(self, self.cache)

    def compile(self, signature: Signature) -> Any:
        if numba.config.DISABLE_JIT:
            raise RuntimeError(
                "distmargin cannot run uncompiled, but NUMBA_DISABLE_JIT is set. Unset it."
            )
        if numba_internals.compiler_lock.is_locked():  # for a call from other compiled code
            return super().compile(signature)
        return _interruptibly(lambda abandoned: self._obtain(tuple(signature), abandoned))

    def _obtain(self, given: Signature, abandoned: threading.Event) -> Any:
        # Whether an input is read-only depends on where it came from, and changes no instruction.
        # With bounds checks on it still counts, so that numba refuses a write to such an array.
        signature = given if numba.config.BOUNDSCHECK else tuple(map(_writable, given))

        def stop_if_abandoned(_: object) -> None:
            if abandoned.is_set():
                raise KeyboardInterrupt

        with numba_internals.compiler_lock, contextlib.ExitStack() as stack:
            if signature not in self.overloads and not self.cache.has(signature):
                stack.enter_context(taking_shortcuts(self.targetctx))
                stack.enter_context(
                    numba_internals.before_each("numba:run_pass", stop_if_abandoned)
                )
            entry_point = super().compile(signature)
            if given != signature:
                numba_internals.serve(self, given, entry_point)
            return entry_point


class Inlined(numba_internals.Dispatcher):  # type: ignore[misc]
    """Numba would compile this again for each constant argument, which LLVM folds anyway."""

    def get_call_template(self, arguments: Signature, keywords: Any) -> Any:
        constants = types.IntegerLiteral | types.BooleanLiteral
        plain = [types.unliteral(a) if isinstance(a, constants) else a for a in arguments]
        return super().get_call_template(tuple(plain), keywords)


def _writable(kind: Any) -> Any:
    """The same type, with no array in it read-only."""
    if isinstance(kind, types.Array):
        return kind.copy(readonly=False)
    if isinstance(kind, types.BaseTuple):
        named = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types([_writable(each) for each in kind], named)
    return kind


def _interruptibly(work: Callable[[threading.Event], Any]) -> Any:
    """Keep `work` off the main thread, where Python raises Ctrl-C.

    LLVM calls back into Python, and an exception that is raised there is printed and dropped.
    """
    abandoned = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        return work(abandoned)
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(abandoned))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        try:
            threading.Thread(target=run, name="distmargin-compiler").start()
        except RuntimeError:  # Python is exiting, or may start no more threads
            run()
        return outcome.result()
    finally:
        abandoned.set()
