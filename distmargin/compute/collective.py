"""The operations through which ranks talk, written once over any engine's transport."""

import functools
import json
import queue
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from distmargin._types import Array

Arrays: TypeAlias = Sequence[Array]
Send: TypeAlias = Callable[[int, int, Arrays], None]  # destination, sequence number, payload

# Past this much extra traffic per rank, reduce-scatter's second exchange pays for itself.
_DIRECT_BYTES = 64 * 1024


class AbortedError(RuntimeError):
    """This rank stopped because of something that happened elsewhere."""


class Mailbox:
    """One rank's incoming messages, for one attempt at one fit."""

    def __init__(self, size: int) -> None:
        self._queues: list[queue.SimpleQueue[tuple[int, Arrays] | str]]
        self._queues = [queue.SimpleQueue() for _ in range(size)]
        self.abort_reason: str | None = None
        self.size = size
        self.patience: float | None = None  # seconds, for each message

    def deliver(self, source: int, sequence: int, arrays: Arrays) -> None:
        self._queues[source].put((sequence, arrays))

    def hang_up(self, source: int, reason: str) -> None:
        """Note that `source` will send no more. What it has sent can still be received."""
        self._queues[source].put(reason)

    def abort(self, reason: str) -> None:
        """Make the rank's current or next exchange raise `AbortedError`."""
        self.abort_reason = reason
        for source in range(self.size):
            self.hang_up(source, reason)

    def receive(self, source: int, sequence: int) -> Arrays:
        try:
            message = self._queues[source].get(timeout=self.patience)
        except queue.Empty:
            raise TimeoutError(
                f"Rank {source} has not reached exchange {sequence} after {self.patience:g} s, "
                "though its worker still answers. See what else that worker is running, or raise "
                "distmargin.timeouts.slow in Dask's configuration."
            ) from None
        if isinstance(message, str):
            raise AbortedError(message)
        if message[0] != sequence:
            raise RuntimeError(f"Rank {source} sent exchange {message[0]}, not {sequence}.")
        return message[1]


class Collective:
    """One rank's view of its group. Every rank must make the same calls in the same order.

    Arrays travel without a copy where they can. Except with `allreduce`, never change one that you
    have received, nor one that you have sent until a later exchange has returned.
    """

    def __init__(
        self,
        rank: int,
        mailbox: Mailbox,
        send: Send,
        host: str = "127.0.0.1",
        memory_limit: int | None = None,
    ) -> None:
        self.rank = rank
        self.memory_limit = memory_limit  # the bytes it may hold, its input included, if known
        self.host = host  # where the other ranks can reach this one, for a library's own sockets
        self.size = mailbox.size
        self.exchanges = 0
        self.bytes_sent = 0
        self._mailbox = mailbox
        self._send = send

    @classmethod
    def alone(cls, memory_limit: int | None = None) -> "Collective":
        """The collective of a group with one rank."""
        mailbox = Mailbox(1)
        return cls(0, mailbox, mailbox.deliver, memory_limit=memory_limit)

    def all_to_all(self, outgoing: Sequence[Arrays]) -> list[Arrays]:
        """Send `outgoing[r]` to rank r, and return what each rank sent to this one."""
        if self._mailbox.abort_reason is not None:
            raise AbortedError(self._mailbox.abort_reason)
        self.exchanges += 1
        # Each rank starts with its neighbour, so that no rank is everyone's first destination.
        for step in range(1, self.size):
            peer = (self.rank + step) % self.size
            self.bytes_sent += sum(array.nbytes for array in outgoing[peer])
            self._send(peer, self.exchanges, outgoing[peer])
        return [
            outgoing[peer] if peer == self.rank else self._mailbox.receive(peer, self.exchanges)
            for peer in range(self.size)
        ]

    def allgather(self, *arrays: Array) -> list[Arrays]:
        """Every rank's arrays, in rank order."""
        return self.all_to_all([arrays] * self.size)

    def gather(self, *arrays: Array, root: int = 0) -> list[Arrays]:
        """Every rank's arrays on `root`; the other ranks receive nothing."""
        return self.all_to_all([arrays if peer == root else () for peer in range(self.size)])

    def broadcast(self, *arrays: Array, root: int = 0) -> Arrays:
        """The arrays that `root` passed."""
        return self.all_to_all([arrays if self.rank == root else ()] * self.size)[root]

    def allgather_json(self, value: Any) -> list[Any]:
        """Every rank's value, for small descriptions of data."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        return [json.loads(each.tobytes()) for (each,) in self.allgather(text)]

    def allreduce(self, array: Array, op: Literal["sum", "max"] = "sum") -> Array:
        """Combine all ranks' arrays in rank order, so that every rank gets the same bits.

        A lone rank gets its own array back.
        """
        if self.size == 1:
            self.all_to_all([()])
            return array
        combined = self._reduce(array.flatten(), np.add if op == "sum" else np.maximum)
        return combined.reshape(array.shape)

    def sum_each(self, *arrays: Array) -> list[Array]:
        """`allreduce` for several int64 arrays, in the exchanges of one."""
        if self.size == 1:
            self.all_to_all([()])
            return list(arrays)
        sums = self._reduce(np.concatenate([array.ravel() for array in arrays]), np.add)
        pieces = np.split(sums, np.cumsum([array.size for array in arrays[:-1]]))
        return [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True)]

    def max_and_sums(self, number: float, *arrays: Array) -> tuple[float, list[Array]]:
        """`max` and `sum_each`, in the exchanges of one."""
        numbers = np.zeros(self.size)  # a place for each rank, so that they too can be summed
        numbers[self.rank] = number
        numbers, *sums = self.sum_each(numbers.view(np.int64), *arrays)
        return float(numbers.view(np.float64).max()), sums

    def _reduce(self, flat: Array, combine: np.ufunc) -> Array:
        if flat.nbytes * (self.size - 2) <= _DIRECT_BYTES:
            return np.asarray(functools.reduce(combine, (each for (each,) in self.allgather(flat))))
        pieces = self.all_to_all([(piece,) for piece in np.array_split(flat, self.size)])
        mine = functools.reduce(combine, (each for (each,) in pieces))
        return np.concatenate([each for (each,) in self.allgather(mine)])

    def count(self, number: int) -> int:
        """The sum of every rank's whole number."""
        return int(self.allreduce(np.array([number], np.int64))[0])

    def max(self, number: float) -> float:
        """The largest of every rank's number."""
        return float(self.allreduce(np.array([number], np.float64), "max")[0])
