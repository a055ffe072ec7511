"""The driver's side of every fit: it relays progress, writes checkpoints and retries."""

import contextlib
import functools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from distmargin.compute.jit.watch import Compiling
from distmargin.data import findings
from distmargin.data.fingerprint import Fingerprint
from distmargin.engines import config
from distmargin.engines.base import ClusterError, Engine, Program, Stop, WorkerLostError, no_rounds
from distmargin.engines.checkpoint import Checkpoint
from distmargin.engines.relaying import Remark, with_remarks
from distmargin.engines.state import (
    Decision,
    FitState,
    Progress,
    Record,
    ResumableState,
    TunedState,
)

__all__ = ["Callback", "FitState", "Progress", "supervise"]

Callback: TypeAlias = Callable[[Progress], object]

logger = logging.getLogger("distmargin")


def supervise(
    engine: Engine,
    state: FitState,
    callbacks: Sequence[Callback],
    started: float,
    checkpoint: Checkpoint | None = None,
    on_compiling: Callable[[Compiling], object] = lambda compiling: None,
) -> tuple[list[Progress], bool]:
    """Train until the program ends or a callback returns true; say which, after the history.

    Ranks do not wait for callbacks. Rounds that they finish after a stop are never absorbed.
    `started` is the `time.perf_counter()` at which the fit began.
    """
    if checkpoint is None:
        fit = _Fit(engine, state, Record(), callbacks, on_compiling, started)
    else:
        assert isinstance(state, ResumableState)
        fit = _CheckpointedFit(engine, state, checkpoint, callbacks, on_compiling, started)
    with contextlib.closing(engine):
        fit.run()
    return fit.record.history, not fit.record.is_finished


class _Fit:
    def __init__(
        self,
        engine: Engine,
        state: FitState,
        record: Record,
        callbacks: Sequence[Callback],
        on_compiling: Callable[[Compiling], object],
        started: float,
    ) -> None:
        self.record = record
        self._engine, self._state, self._callbacks = engine, state, callbacks
        self._started = started - (record.history[-1].seconds if record.history else 0)
        self._on_compiling = on_compiling
        self._is_stopped = self._has_ended_tuning = False
        self._n_decisions = 0
        self._told: set[Remark] = set()  # each attempt finds the same

    def run(self) -> None:
        try:
            self._attempt_until_done()
        except ClusterError as error:
            raise type(error)(f"{error} {self._way_on()}".rstrip()) from error.__cause__

    def _attempt_until_done(self) -> None:
        allowed = config.retries() if isinstance(self._state, ResumableState) else 0
        retries = 0
        while True:
            before = len(self.record.history), self._n_decisions
            try:
                if self._attempt():
                    return
            except WorkerLostError as error:
                # Only losses in a row count, so that a long fit survives any number of others.
                retries = (
                    1 if (len(self.record.history), self._n_decisions) > before else retries + 1
                )
                if not allowed:
                    raise
                if retries > allowed:
                    raise WorkerLostError(
                        f"{error} That makes {retries} losses with no round between them, which "
                        "is more than distmargin.retries allows. Check the workers' logs for the "
                        "cause, such as their memory limit."
                    ) from error
                logger.warning("%s Carrying on after round %d.", error, self._state.n_rounds)

    def _attempt(self) -> bool:
        """Returns whether the fit is over. It is not if a callback has only ended the tuning."""
        # After a stop, another attempt only lets the engine check the rows behind the model.
        program = no_rounds if self._is_stopped else self._program()
        events = self._engine.attempt(functools.partial(with_remarks, program))
        with contextlib.closing(events):
            for event in events:
                if isinstance(event, Compiling):
                    self._on_compiling(event)
                elif isinstance(event, Remark):
                    self._warn(event)
                elif isinstance(event, Decision):
                    if self._ends_tuning(event):
                        with contextlib.suppress(Stop):
                            events.throw(Stop())
                        return False
                elif progress := self._absorb(event):
                    verdicts = [callback(progress) for callback in self._callbacks]
                    if any(verdicts):
                        self._is_stopped = True
                        with contextlib.suppress(Stop):
                            events.throw(Stop())
        self.record.is_finished = not self._is_stopped
        return True

    def _ends_tuning(self, decision: Decision) -> bool:
        """Ranks do not wait for an answer, so they must begin again, from the trials so far."""
        if decision.number <= self._n_decisions:
            return False
        self._n_decisions = decision.number
        verdicts = [
            each.on_trial(decision) for each in self._callbacks if hasattr(each, "on_trial")
        ]
        if self._has_ended_tuning or not any(verdicts):
            return False
        assert isinstance(self._state, TunedState)
        self._state.end_tuning(decision.number)
        self._has_ended_tuning = True
        return True

    def _program(self) -> Program:
        return self._state.program()

    def _warn(self, remark: Remark) -> None:
        if remark not in self._told:
            self._told.add(remark)
            findings.warn(remark.message)

    def _absorb(self, event: Any) -> Progress | None:
        metrics = self._state.absorb(event)
        if metrics is None:
            return None
        seconds = time.perf_counter() - self._started
        progress = Progress(self._state.n_rounds, MappingProxyType(dict(metrics)), seconds)
        self.record.history.append(progress)
        return progress

    def _way_on(self) -> str:
        if isinstance(self._state, ResumableState):
            return "With checkpoint= set, a fit that ends like this keeps its rounds."
        return "This estimator cannot carry on without a worker, so fit again."


class _CheckpointedFit(_Fit):
    _state: ResumableState

    def __init__(
        self,
        engine: Engine,
        state: ResumableState,
        checkpoint: Checkpoint,
        callbacks: Sequence[Callback],
        on_compiling: Callable[[Compiling], object],
        started: float,
    ) -> None:
        super().__init__(engine, state, checkpoint.resume(state), callbacks, on_compiling, started)
        self._checkpoint = checkpoint
        if checkpoint.n_rounds:
            logger.warning("Resuming from %s, after round %d.", checkpoint.name, state.n_rounds)

    def run(self) -> None:
        with _exit_on_sigterm():
            super().run()

    def _attempt_until_done(self) -> None:
        try:
            super()._attempt_until_done()
        finally:
            # An interrupt can fall between the state and its history, as can a loss after early
            # stopping took rounds back. The last write then stands.
            history = self.record.history
            if history and (self.record.is_finished or history[-1].round == self._state.n_rounds):
                self._checkpoint.save(self._state, self.record, must_work=False)

    def _program(self) -> Program:
        return self._checkpoint.guard(super()._program(), self.record)

    def _absorb(self, event: Any) -> Progress | None:
        if isinstance(event, Fingerprint):
            self.record.fingerprint = event
            return None
        if progress := super()._absorb(event):
            self._checkpoint.save_if_due(self._state, self.record)
        return progress

    def _way_on(self) -> str:
        name, n_rounds = self._checkpoint.name, self._checkpoint.n_rounds
        if not n_rounds:
            return f"No round had finished, so the checkpoint {name} is not written yet."
        return f"The checkpoint {name} holds {n_rounds} rounds, and the same call resumes from it."


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, unless the program handles it already."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    previous = signal.getsignal(signal.SIGTERM)
    # dask-submit marks its own handler, which it needs as a container's first process.
    is_default = previous == signal.SIG_DFL or getattr(previous, "acts_as_default", False)
    if not (is_main and is_default):
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
