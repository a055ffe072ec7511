"""What happens when a kernel first meets some argument types: it is loaded, or else compiled."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numba
from numba import types

from distmargin.compute.jit import kernel_forecast, kernel_watch, numba_internals
from distmargin.compute.jit.kernel_cache import KernelCache
from distmargin.compute.jit.kernel_library import linking_only
from distmargin.compute.jit.kernel_types import Signature, writable

_POLL_SECONDS = 0.05


class Kernel(numba_internals.Dispatcher):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cache = KernelCache(self)
        numba_internals.set_cache(self, self.cache)

    def compile(self, signature: Signature) -> Any:
        if numba_internals.compiler_lock.is_locked():  # for a call from other compiled code
            return super().compile(signature)
        return _interruptibly(lambda abandoned: self._obtain(tuple(signature), abandoned))

    def add_overload(self, compiled: Any) -> None:
        """Unlike numba's, this serves no calls yet, so that each first one is recorded."""
        self.overloads[tuple(compiled.signature.args)] = compiled

    def _obtain(self, given: Signature, abandoned: threading.Event) -> Any:
        # Whether an input is read-only depends on where it came from, and changes no instruction.
        # With bounds checks on it still counts, so that numba refuses a write to such an array.
        signature = given if numba.config.BOUNDSCHECK else tuple(map(writable, given))
        with numba_internals.compiler_lock:
            is_missing = signature not in self.overloads and not self.cache.has(signature)
            kernel_watch.record(self, signature, is_missing)
            while is_missing and not self.build(signature, abandoned):
                # Another process is compiling this one, so take one that both will need later.
                is_busy = build_ahead(kernel_watch.history(), abandoned)
                if abandoned.wait(0 if is_busy else _POLL_SECONDS):
                    raise KeyboardInterrupt
            super().compile(signature)
            return numba_internals.serve(self, given, self.overloads[signature])

    def build(self, signature: Signature, abandoned: threading.Event) -> bool:
        """Compile for these types unless the cache has them. False if another process is at it."""
        with numba_internals.compiler_lock, self.cache.claim(signature) as is_ours:
            if is_ours and not self.cache.has(signature):
                with linking_only(self.targetctx), numba_internals.stopping_on(abandoned):
                    super().compile(signature)
            return is_ours


def build_ahead(history: list[kernel_forecast.Call], abandoned: threading.Event) -> bool:
    """Compile one kernel that should follow these calls. False if none is left to take."""
    for call in kernel_forecast.likely_after(history):
        try:
            kernel, signature = call.resolve()
            is_done = signature in kernel.overloads or kernel.cache.has(signature)
            if not is_done and kernel.build(signature, abandoned):
                return True
        except Exception:  # the forecast is older than this kernel
            kernel_forecast.disregard(call)
    return False


class Inlined(numba_internals.Dispatcher):  # type: ignore[misc]
    """Numba would compile this again for each constant argument, which LLVM folds anyway."""

    def get_call_template(self, arguments: Signature, keywords: Any) -> Any:
        constants = types.IntegerLiteral | types.BooleanLiteral
        plain = [types.unliteral(a) if isinstance(a, constants) else a for a in arguments]
        return super().get_call_template(tuple(plain), keywords)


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
