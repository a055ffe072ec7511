"""The channel between the driver and a rank. The rank opens it, so it also crosses NAT."""

import asyncio
import contextlib
import enum
import pickle
from collections.abc import Callable
from typing import Any

from distributed.comm import Comm

from distmargin.engines.transport import BEATS_PER_DEADLINE

_HEARTBEAT = b""


class Report(enum.Enum):
    """What the driver hears of a rank, and the value that comes with it."""

    ARRIVED = enum.auto()  # the address it listens on
    LOADED = enum.auto()  # from rank 0, the number of all ranks' rows
    EVENT = enum.auto()  # one of rank 0's events
    FINISHED = enum.auto()
    FAILED = enum.auto()  # the packed error
    LOST = enum.auto()  # the reason why the driver and a rank have no connection


class ControlChannel:
    """One end of a connection that carries pickled objects and heartbeats, both ways."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, frozen: float, on_message: Callable[[bytes], None]
    ) -> None:
        self._loop, self._on_message = loop, on_message
        self._beat = frozen / BEATS_PER_DEADLINE
        self._outgoing: asyncio.Queue[bytes] = asyncio.Queue()
        self._missed = 0
        self.fell_silent = False

    def send(self, message: Any) -> None:
        """From any thread, and even before `serve`."""
        self._loop.call_soon_threadsafe(self._outgoing.put_nowait, pickle.dumps(message))

    async def serve(self, comm: Comm) -> None:
        """Returns when the other end hangs up, or falls silent."""
        comm.allow_offload = False
        reading, writing = map(asyncio.create_task, (self._read(comm), self._write(comm)))
        try:
            while self._missed <= BEATS_PER_DEADLINE:
                self._missed += 1
                self._outgoing.put_nowait(_HEARTBEAT)
                if (await asyncio.wait([reading], timeout=self._beat))[0]:
                    return
            self.fell_silent = True
        finally:
            reading.cancel()
            writing.cancel()
            comm.abort()

    async def _read(self, comm: Comm) -> None:
        with contextlib.suppress(OSError):
            while True:
                message = await comm.read()
                self._missed = 0
                if message != _HEARTBEAT:
                    self._on_message(message)

    async def _write(self, comm: Comm) -> None:
        with contextlib.suppress(OSError):  # the reading side sees it too
            while True:
                await comm.write(await self._outgoing.get())
