"""Connections between ranks, made by `distributed.comm` for any engine that has an event loop.

Each rank calls each peer for the whole attempt, and listens to its heartbeats. The peer's event
loop sends those, so they go on while its rank computes, compiles or has yet to start, and stop if
it freezes. Each pair has one more connection, whose socket both ends then take from their event
loops, TLS and all, to carry arrays (`wire.py`). Where a connection has no socket, as between
workers in one process, arrays go through the event loops.
"""

import asyncio
import concurrent.futures
import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from distributed.comm import Comm, connect, parse_address

from distmargin.compute.comm.mailbox import Arrays, Mailbox
from distmargin.engines.config import Deadlines
from distmargin.engines.dask.internals import take_socket
from distmargin.engines.wire import Wires, closed

# Silence is counted in beats, not by the clock, so that a rank's own pause accuses nobody.
BEATS_PER_DEADLINE = 10
_SOCKETS = 0  # the sequence number with which they reach the rank, before its first exchange


async def receive(
    comm: Comm, mailbox: Mailbox, source: int, address: str, beat: float | None
) -> None:
    """Serve one incoming connection. The last three arguments are its greeting's."""
    if beat is None:
        return _give_socket(comm, mailbox, source)
    beating = asyncio.create_task(_beat(comm, beat))
    try:
        with contextlib.suppress(OSError):
            while (message := await comm.read()) is not None:
                sequence, described = message
                arrays = [np.ndarray(shape, kind, bytearray(raw)) for kind, shape, raw in described]
                mailbox.deliver(source, sequence, arrays)
    finally:
        mailbox.hang_up(source, closed(address))
        beating.cancel()
        comm.abort()


class Connections:
    """A rank's connections, which `loop` makes. Use it from the rank's own thread.

    Each opens with `greeting`, to which it adds `destination` and the arguments of `receive`.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        rank: int,
        addresses: Sequence[str],
        mailbox: Mailbox,
        deadlines: Deadlines,
        connection_args: Mapping[str, Any],
        greeting: Mapping[str, Any],
    ) -> None:
        self._loop, self._addresses, self._mailbox = loop, addresses, mailbox
        self._frozen, self._connection_args = deadlines.frozen, connection_args
        self._beat = deadlines.frozen / BEATS_PER_DEADLINE
        self._greeting = {**greeting, "source": rank, "address": addresses[rank]}
        self._rank, self._wires, self._is_wired = rank, Wires(mailbox, addresses), False
        self._has_sockets = all(parse_address(each)[0] in ("tcp", "tls") for each in addresses)
        mailbox.patience = deadlines.slow
        self._outgoing: dict[int, asyncio.Queue[Any]] = {
            peer: asyncio.Queue() for peer in range(len(addresses)) if peer != rank
        }
        self._missed = dict.fromkeys(self._outgoing, 0)
        self._links = [
            asyncio.run_coroutine_threadsafe(self._link(peer), loop) for peer in self._outgoing
        ]

    def swap(
        self, sequence: int, outgoing: Mapping[int, Arrays], sources: Sequence[int]
    ) -> list[Arrays]:
        """A `Transport`."""
        if self._has_sockets:
            if not self._is_wired:
                self._wire()
            return self._wires.swap(sequence, outgoing, sources)
        for peer, arrays in outgoing.items():
            message = [sequence, [(each.dtype.str, each.shape, each.tobytes()) for each in arrays]]
            self._loop.call_soon_threadsafe(self._outgoing[peer].put_nowait, message)
        return [self._mailbox.receive(peer, sequence) for peer in sources]

    def _wire(self) -> None:
        for peer in self._outgoing:
            self._wires.add(peer, self._mailbox.receive(peer, _SOCKETS))
        # A caller waits for this word, or its callee's event loop might read its first message.
        callers = range(self._rank + 1, len(self._addresses))
        self._wires.swap(_SOCKETS, dict.fromkeys(callers, ()), range(self._rank))
        self._is_wired = True

    def close(self) -> None:
        """Wait until all that was sent to each peer is sure to reach it, or the peer is lost."""
        with contextlib.suppress(RuntimeError):  # the loop is gone if its worker has closed
            for outgoing in self._outgoing.values():
                self._loop.call_soon_threadsafe(outgoing.put_nowait, None)
        while self._loop.is_running() and concurrent.futures.wait(self._links, 0.1).not_done:
            if self._mailbox.abort_reason is not None:
                self.abort()

    def abort(self) -> None:
        """Drop the connections at once, with whatever is still on its way."""
        with contextlib.suppress(RuntimeError):
            for link in self._links:
                link.cancel()
        self._links = []
        self._wires.close()

    async def _link(self, peer: int) -> None:
        address = self._addresses[peer]
        talking = asyncio.create_task(self._talk(peer))
        try:
            while self._missed[peer] <= BEATS_PER_DEADLINE:
                self._missed[peer] += 1
                if (await asyncio.wait([talking], timeout=self._beat))[0]:
                    talking.result()
                    return self._mailbox.hang_up(peer, closed(address))
            self._mailbox.abort(f"Worker {address} has been silent for {self._frozen:g} s.")
        except Exception as error:
            self._mailbox.abort(f"Could not send to worker {address} ({error}).")
        finally:
            talking.cancel()

    async def _talk(self, peer: int) -> None:
        """Returns when the peer hangs up, which it does once it has read our last message."""
        comm = await self._call(peer, self._beat)
        writing = asyncio.create_task(self._write(comm, peer))
        try:
            with contextlib.suppress(OSError):
                await comm.read()  # from now on the peer has a mailbox, which can keep a socket
                if self._has_sockets and peer < self._rank:
                    _give_socket(await self._call(peer, None), self._mailbox, peer)
                while True:
                    self._missed[peer] = 0
                    await comm.read()
        finally:
            writing.cancel()
            comm.abort()

    async def _call(self, peer: int, beat: float | None) -> Comm:
        comm = await connect(self._addresses[peer], self._frozen, **self._connection_args)
        await comm.write({**self._greeting, "destination": peer, "beat": beat})
        return comm

    async def _write(self, comm: Comm, peer: int) -> None:
        message: Any = ()
        try:
            while message is not None:
                await comm.write(message := await self._outgoing[peer].get())
        except OSError:
            pass  # the reading side sees it too
        except Exception as error:
            self._mailbox.abort(f"Could not send to worker {self._addresses[peer]} ({error}).")


def _give_socket(comm: Comm, mailbox: Mailbox, peer: int) -> None:
    taken = take_socket(comm)
    weakref.finalize(mailbox, taken.close)  # in case the rank never comes for it
    mailbox.deliver(peer, _SOCKETS, taken)


async def _beat(comm: Comm, seconds: float) -> None:
    with contextlib.suppress(OSError):
        while True:
            await comm.write(0)
            await asyncio.sleep(seconds)
