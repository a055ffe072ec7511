"""The contract between an algorithm and the engines that run it."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

from distmargin.compute.comm.collective import AbortedError, Collective
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData

# What every rank runs. All ranks yield the same events, and rank 0's reach the driver.
Program: TypeAlias = Callable[[RankData, Collective, Threads], Iterator[Any]]

# How long an aborted fit waits to learn its cause from another rank, or from the cluster.
_SECONDS_FOR_CAUSE = 5.0


class ClusterError(RuntimeError):
    """The cluster failed the fit. The supervisor adds what the user has left to go on from."""


class WorkerLostError(ClusterError):
    """A worker left during a fit. Unlike an error in the data, another attempt could succeed."""


class Stop(BaseException):
    """Thrown into an attempt whose events so far will be kept, because a callback ended the fit.

    An engine that cannot vouch for those events raises why not, in its place. This is no
    `GeneratorExit`, because `yield from` would pass a plain one on in its stead.
    """


class Engine(Protocol):
    def attempt(self, program: Program) -> Generator[Any, None, None]:
        """Run the program on every rank, yielding rank 0's events.

        Any rank's failure stops all of them and is raised here. So does closing the generator.
        After a `WorkerLostError` the supervisor may call this again, for the workers then present.
        """

    def close(self) -> None:
        """Let go of whatever was kept for another attempt."""


def no_rounds(*arguments: object) -> Iterator[Any]:
    """The program that only has its engine connect the ranks and read their rows."""
    return iter(())


def thread_count(n_jobs: int | None, available: int) -> int:
    """Read `n_jobs` as scikit-learn does, except that None means all."""
    if n_jobs is None:
        return available
    return n_jobs if n_jobs > 0 else max(1, available + 1 + n_jobs)


def root_cause(errors: Sequence[BaseException]) -> BaseException:
    """The error that made the other ranks abort. If they all only aborted, a worker was lost."""
    causes = (error for error in errors if not isinstance(error, AbortedError))
    return next(causes, WorkerLostError(str(errors[0])))


class Failures:
    """The ranks' errors as they reach the driver, where an abort can come before its cause."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []
        self._give_up = float("inf")

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, error: BaseException) -> None:
        self._errors.append(error)
        self._give_up = min(self._give_up, time.monotonic() + _SECONDS_FOR_CAUSE)
        if (cause := self.cause()) is error:
            raise cause

    def check(self) -> None:
        """Raise once an abort has waited long enough for its cause."""
        if time.monotonic() > self._give_up:
            raise self.cause()

    def cause(self) -> BaseException:
        return root_cause(self._errors)
