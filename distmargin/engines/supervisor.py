"""The driver's side of every fit: it runs an attempt, keeps its state and relays its progress."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

from distmargin.engines.base import Engine, Program


@dataclass(frozen=True)
class Progress:
    """One finished round, as a callback sees it."""

    round: int  # counted from 1
    metrics: Mapping[str, float]
    seconds: float  # since `fit` was called


Callback: TypeAlias = Callable[[Progress], object]


class FitState(Protocol):
    """What the driver knows of a fit. It is always a whole model, whichever rank is lost."""

    @property
    def n_rounds(self) -> int: ...

    def program(self) -> Program:
        """The program that carries on from this state."""

    def absorb(self, event: Any) -> Mapping[str, float] | None:
        """Take in one of rank 0's events, and return its metrics if it finished a round."""


def supervise(
    engine: Engine, state: FitState, callbacks: Sequence[Callback], started: float
) -> tuple[list[Progress], bool]:
    """Train until the program ends or a callback returns true; say which, after the history.

    Ranks do not wait for callbacks. Rounds that they finish after a stop are never absorbed.
    `started` is the `time.perf_counter()` at which the fit began.
    """
    history = []
    with contextlib.closing(engine.attempt(state.program())) as events:
        for event in events:
            metrics = state.absorb(event)
            if metrics is None:
                continue
            seconds = time.perf_counter() - started
            history.append(Progress(state.n_rounds, MappingProxyType(dict(metrics)), seconds))
            verdicts = [callback(history[-1]) for callback in callbacks]
            if any(verdicts):
                return history, True
    return history, False
