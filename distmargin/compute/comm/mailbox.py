"""What carries one rank's messages, and how the rank learns that it must stop."""

import queue
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from distmargin._types import Array

Arrays: TypeAlias = Sequence[Array]
# Given the exchange's number, it sends each destination its arrays and returns the listed sources'.
# It may wait until the destinations are receiving.
Transport: TypeAlias = Callable[[int, Mapping[int, Arrays], Sequence[int]], list[Arrays]]


class AbortedError(RuntimeError):
    """This rank stopped because of something that happened elsewhere."""


class Mailbox:
    """What other threads have for one rank, in one attempt at one fit."""

    def __init__(self, size: int) -> None:
        self._queues: list[queue.SimpleQueue[tuple[int, Any] | str]]
        self._queues = [queue.SimpleQueue() for _ in range(size)]
        self.abort_reason: str | None = None
        self.size = size
        self.patience: float | None = None  # seconds, for each message

    def deliver(self, source: int, sequence: int, content: Any) -> None:
        self._queues[source].put((sequence, content))

    def hang_up(self, source: int, reason: str) -> None:
        """Note that `source` will send no more. What it has sent can still be received."""
        self._queues[source].put(reason)

    def abort(self, reason: str) -> None:
        """Make the rank's current or next exchange raise `AbortedError`."""
        self.abort_reason = reason
        for source in range(self.size):
            self.hang_up(source, reason)

    def check(self) -> None:
        if self.abort_reason is not None:
            raise AbortedError(self.abort_reason)

    def receive(self, source: int, sequence: int) -> Any:
        try:
            message = self._queues[source].get(timeout=self.patience)
        except queue.Empty:
            raise self.too_slow(source, sequence) from None
        if isinstance(message, str):
            raise AbortedError(message)
        check_sequence(source, message[0], sequence)
        return message[1]

    def too_slow(self, source: int, sequence: int) -> TimeoutError:
        return TimeoutError(
            f"Rank {source} has not reached exchange {sequence} after {self.patience:g} s, though "
            "its worker still answers. It may be waiting for another rank. See what else the "
            "workers are running, or raise distmargin.timeouts.slow in Dask's configuration."
        )


def check_sequence(source: int, found: int, expected: int) -> None:
    if found != expected:
        raise RuntimeError(f"Rank {source} sent exchange {found}, not {expected}.")


def within_process(rank: int, mailboxes: Sequence[Mailbox]) -> Transport:
    """The transport of ranks that are threads. It copies nothing."""

    def swap(sequence: int, outgoing: Mapping[int, Arrays], sources: Sequence[int]) -> list[Arrays]:
        for peer, arrays in outgoing.items():
            mailboxes[peer].deliver(rank, sequence, arrays)
        return [mailboxes[rank].receive(peer, sequence) for peer in sources]

    return swap
