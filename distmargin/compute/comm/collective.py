"""The operations through which ranks talk, written once over any engine's transport."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from distmargin._types import Array
from distmargin.compute.comm.mailbox import AbortedError, Arrays, Mailbox, Transport, within_process

__all__ = ["AbortedError", "Arrays", "Collective"]

_STEP_BYTES = 64 * 1024  # a step costs about as much as sending this many more


class Collective:
    """One rank's view of its group. Every rank must make the same calls in the same order.

    Arrays travel without a copy where they can. Except with `allreduce`, never change one that you
    have received, nor one that you have sent until a later exchange has returned.

    Each call is one exchange. With R ranks, sums and allgathers take about log R steps of one
    message. In the others a rank sends every peer a message.
    """

    def __init__(
        self,
        rank: int,
        mailbox: Mailbox,
        transport: Transport,
        host: str = "127.0.0.1",
        memory_limit: int | None = None,
    ) -> None:
        self.rank = rank
        self.memory_limit = memory_limit  # the bytes it may hold, its input included, if known
        self.host = host  # where the other ranks can reach this one, for a library's own sockets
        self.size = mailbox.size
        self.exchanges = 0
        self.messages_sent = 0
        self.bytes_sent = 0
        self._mailbox = mailbox
        self._transport = transport

    @classmethod
    def alone(cls, memory_limit: int | None = None) -> "Collective":
        """The collective of a group with one rank."""
        mailbox = Mailbox(1)
        return cls(0, mailbox, within_process(0, [mailbox]), memory_limit=memory_limit)

    def apart(self) -> "Collective":
        """This rank as a group of its own, which is still aborted with the others."""
        alone = Collective.alone(self.memory_limit)
        alone._mailbox = self._mailbox
        return alone

    def begin_exchange(self) -> None:
        self._mailbox.check()
        self.exchanges += 1

    def _step(self, outgoing: Mapping[int, Arrays], *sources: int) -> list[Arrays]:
        self.messages_sent += len(outgoing)
        self.bytes_sent += sum(array.nbytes for arrays in outgoing.values() for array in arrays)
        return self._transport(self.exchanges, outgoing, sources)

    def all_to_all(self, outgoing: Sequence[Arrays]) -> list[Arrays]:
        """Send `outgoing[r]` to rank r, and return what each rank sent to this one."""
        self.begin_exchange()
        rank, size = self.rank, self.size
        if size == 1:
            return [outgoing[0]]
        # Each rank starts with its neighbour, so that no rank is everyone's first destination.
        peers = [*range(rank + 1, size), *range(rank)]
        received = self._step({peer: outgoing[peer] for peer in peers}, *sorted(peers))
        return [*received[:rank], outgoing[rank], *received[rank:]]

    def allgather(self, *arrays: Array) -> list[Arrays]:
        """Every rank's arrays, in rank order. All ranks pass equally many.

        Each step doubles the run of ranks whose arrays this one holds (Bruck and others, "Efficient
        algorithms for all-to-all communications in multiport message-passing systems").
        """
        self.begin_exchange()
        rank, size, count = self.rank, self.size, len(arrays)
        held, distance = list(arrays), 1
        while distance < size:
            wanted = held[: (size - distance) * count]
            held += self._step({(rank - distance) % size: wanted}, (rank + distance) % size)[0]
            distance *= 2
        starts = ((peer - rank) % size * count for peer in range(size))
        return [held[start : start + count] for start in starts]

    def joined(self, array: Array) -> Array:
        """Every rank's array, end to end."""
        return np.concatenate([each for (each,) in self.allgather(array)])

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
        """Combine all ranks' arrays in a fixed order, so that every rank gets the same bits.

        A lone rank gets its own array back.
        """
        if self.size == 1:
            self.begin_exchange()
            return array
        combined = self._reduce(array.flatten(), np.add if op == "sum" else np.maximum)
        return combined.reshape(array.shape)

    def sum_each(self, *arrays: Array) -> list[Array]:
        """`allreduce` for several arrays of one integer type, in the exchanges of one."""
        if self.size == 1:
            self.begin_exchange()
            return list(arrays)
        sums = self._reduce(np.concatenate([array.ravel() for array in arrays]), np.add)
        ends = itertools.accumulate(array.size for array in arrays)
        return [sums[e - a.size : e].reshape(a.shape) for e, a in zip(ends, arrays, strict=True)]

    def max_and_sums(self, number: float, *arrays: Array) -> tuple[float, list[Array]]:
        """`max` and `sum_each`, in the exchanges of one."""
        numbers = np.zeros(self.size)  # a place for each rank, so that they too can be summed
        numbers[self.rank] = number
        numbers, *sums = self.sum_each(numbers.view(np.int64), *arrays)
        return float(numbers.view(np.float64).max()), sums

    def _reduce(self, flat: Array, combine: np.ufunc) -> Array:
        """A butterfly over a power of two of the ranks. Each of the others has one act for it.

        See Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in
        MPICH". No array changes once it is sent, since ranks in one process share them.
        """
        self.begin_exchange()
        distances = [1 << step for step in range(self.size.bit_length() - 1)]
        width = 2 * distances[-1]
        if (extra := self.rank ^ width) < self.rank:
            return self._step({extra: [flat]}, extra)[0][0]
        if extra < self.size:
            flat = combine(flat, self._step({}, extra)[0][0])
        saved_bytes = flat.nbytes * (len(distances) - 2 + 2 / width)
        if saved_bytes <= _STEP_BYTES * len(distances):
            for distance in distances:
                flat = self._combine(flat, flat, distance, combine)
        else:
            flat = self._reduce_by_halves(flat, distances, combine)
        if extra < self.size:
            self._step({extra: [flat.copy()]})
        return flat

    def _reduce_by_halves(self, flat: Array, distances: list[int], combine: np.ufunc) -> Array:
        """A reduce-scatter and an allgather: twice the steps, but under twice the array in all."""
        for distance in distances:
            halves = flat[: len(flat) // 2], flat[len(flat) // 2 :]
            kept, given = halves[::-1] if self.rank & distance else halves
            flat = self._combine(kept, given, distance, combine)
        pieces = [flat]
        for distance in reversed(distances):
            (others,) = self._step({self.rank ^ distance: pieces}, self.rank ^ distance)
            pieces = [*others, *pieces] if self.rank & distance else [*pieces, *others]
        return np.concatenate(pieces)

    def _combine(self, kept: Array, given: Array, distance: int, combine: np.ufunc) -> Array:
        ((other,),) = self._step({self.rank ^ distance: [given]}, self.rank ^ distance)
        return np.asarray(combine(other, kept) if self.rank & distance else combine(kept, other))

    def count(self, number: int) -> int:
        """The sum of every rank's whole number."""
        return int(self.allreduce(np.array([number], np.int64))[0])

    def max(self, number: float) -> float:
        """The largest of every rank's number."""
        return float(self.allreduce(np.array([number], np.float64), "max")[0])
