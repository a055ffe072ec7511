"""Telling a fit's display that this process waits for the compiler."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from distmargin.compute.jit import numba_internals
from distmargin.compute.jit.dispatch import Kernel


class Compiling(NamedTuple):
    """An event of a fit: it has begun to compile one more kernel."""

    number: int


def reporting(report: Callable[[Compiling], object]) -> contextlib.AbstractContextManager[Any]:
    """`report` hears of the compiles of all threads, and on any of them."""
    numbers = itertools.count(1)

    def note(details: dict[str, Any]) -> None:
        if isinstance(details["dispatcher"], Kernel):
            report(Compiling(next(numbers)))

    return numba_internals.before_each("numba:compile", note)
