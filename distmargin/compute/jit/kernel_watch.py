"""Telling whoever listens which kernels this process has asked for, and which it must compile."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from distmargin.compute.jit import kernel_forecast
from distmargin.compute.jit.kernel_forecast import Call
from distmargin.compute.jit.kernel_types import Signature


class Request(NamedTuple):
    """A kernel's first call with some argument types."""

    kernel: Any
    signature: Signature
    is_missing: bool  # from the cache


class Compiling(NamedTuple):
    """An event of a fit: it waits for its kernel `number`, of about `total`."""

    number: int
    total: int


_requests: list[Request] = []
_calls: list[Call] = []  # of the first requests; a process that compiles nothing needs none
_listeners: list[Callable[[Request], object]] = []


def record(kernel: Any, signature: Signature, is_missing: bool) -> None:
    """The caller holds numba's lock, as do those of `history`."""
    _requests.append(request := Request(kernel, signature, is_missing))
    for listener in list(_listeners):
        listener(request)


def history() -> list[Call]:
    _calls.extend(Call.of(each.kernel, each.signature) for each in _requests[len(_calls) :])
    return list(_calls)


@contextlib.contextmanager
def listening(listener: Callable[[Request], object]) -> Iterator[None]:
    """The listener is called for the requests of all threads, and on any of them."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def reporting(report: Callable[[Compiling], object]) -> contextlib.AbstractContextManager[None]:
    """Report each wait for the compiler."""
    n_before = len(_requests)

    def listener(request: Request) -> None:
        if request.is_missing:
            number = len(_requests) - n_before
            report(Compiling(number, number + kernel_forecast.count_after(history())))

    return listening(listener)
