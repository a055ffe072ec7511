"""Where ranks find each other when they have neither a barrier stage nor a client to call.

It is a listener on the Spark Connect server. The call that runs it returns only at its end, so it
leaves its address in a file for a second call to fetch. Removing that file ends it.
"""

import asyncio
import contextlib
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed.comm import Comm, connect

from distmargin.engines.spark.job import POLL_SECONDS, Job
from distmargin.engines.spark.listener import Listener, Network
from distmargin.engines.spark.server import call_on_server


@dataclass(frozen=True)
class Meeting:
    """The client makes it, and `host`, `address` and `end` run on the server."""

    size: int
    network: Network
    bind_host: str
    name: str = field(default_factory=lambda: f"distmargin-{uuid.uuid4().hex}")

    @contextlib.contextmanager
    def held(self, session: Any) -> Iterator[tuple[str, Job]]:
        """Its address, and a job whose result is the number of ranks that came."""
        with Job(session, lambda: call_on_server(session, self.host)) as hosting:
            try:
                while not (address := call_on_server(session, self.address)):
                    if hosting.has_ended(POLL_SECONDS):
                        raise hosting.error or TimeoutError("The ranks' meeting never began.")
                yield address, hosting
            finally:
                if not hosting.has_ended():
                    call_on_server(session, self.end)

    def host(self) -> int:
        """Introduce the ranks once all have come. Wait much longer for the first than the next."""
        deadlines, guests = self.network.deadlines, dict[int, tuple[str, Comm]]()
        give_up, n_left = time.monotonic() + deadlines.slow, 0

        async def admit(comm: Comm) -> None:
            nonlocal give_up, n_left
            rank, address = await comm.read()
            guests[rank], give_up = (address, comm), time.monotonic() + deadlines.executors
            try:
                await comm.read()  # until the rank hangs up, with its answer or without
            finally:
                comm.abort()
                n_left += 1

        async def introduce() -> None:
            addresses = [guests[rank][0] for rank in range(self.size)]
            writes = (comm.write(addresses) for _, comm in guests.values())
            await asyncio.gather(*writes, return_exceptions=True)

        with Listener(self.bind_host, self.network, admit, self.network.driver_host) as listener:
            self._file.write_text(f"{listener.address}\n")
            try:
                while len(guests) < self.size and self._file.exists():
                    if time.monotonic() > give_up:
                        break
                    time.sleep(POLL_SECONDS / 4)
                if (n_came := len(guests)) == self.size:
                    asyncio.run_coroutine_threadsafe(introduce(), listener.loop).result()
                    give_up = time.monotonic() + deadlines.frozen
                    while n_left < self.size and time.monotonic() < give_up:
                        time.sleep(POLL_SECONDS / 4)
            finally:
                self.end()
        return n_came

    def address(self) -> str:
        """Empty until the listener is up."""
        with contextlib.suppress(FileNotFoundError):
            return self._file.read_text().rpartition("\n")[0]
        return ""

    def end(self) -> None:
        self._file.unlink(missing_ok=True)

    @property
    def _file(self) -> Path:
        return Path(tempfile.gettempdir(), self.name)


async def attend(meeting: str, network: Network, rank: int, address: str) -> list[str]:
    """Every rank's address. Raises an `OSError` if the meeting ends without them."""
    comm = await connect(meeting, network.deadlines.frozen, **network.connection_args())
    try:
        await comm.write([rank, address])
        return list(await comm.read())
    finally:
        comm.abort()
