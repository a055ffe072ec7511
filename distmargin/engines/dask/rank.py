"""The worker's side of the Dask engine.

Ranks talk through a handler on each worker's own server, so no port opens and the cluster's TLS
applies. Nothing is registered with the scheduler, so other users' workers need no distmargin.
"""

import asyncio
import contextlib
import threading
import traceback
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import distributed
from distributed.comm import Comm, get_address_host
from distributed.protocol import pickle, to_serialize

from distmargin.compute.comm.collective import AbortedError, Collective
from distmargin.compute.comm.mailbox import Mailbox
from distmargin.compute.jit import watch
from distmargin.compute.threads import Threads
from distmargin.data.part import Part, RankData
from distmargin.engines import transport
from distmargin.engines.base import thread_count
from distmargin.engines.config import Deadlines
from distmargin.engines.dask import internals
from distmargin.engines.dask.allocator import reusing_memory

_CONNECT, REPORT = "distmargin_connect", "distmargin_report"


@dataclass(frozen=True)
class Group:
    """One attempt at one fit. Its name keeps its messages apart from every other attempt's."""

    name: str
    addresses: tuple[str, ...]
    worker_ids: tuple[str, ...]  # a worker with a fixed port restarts at the same address
    deadlines: Deadlines

    def task_key(self, rank: int) -> str:
        return _task_key(self.name, rank)


def _task_key(group: str, rank: int) -> str:
    return f"distmargin-rank-{group}-{rank}"


class _Inbox:
    """One rank's messages and events. While the rank runs, it is also a plugin of its worker."""

    def __init__(self, key: str, size: int) -> None:
        self._key = key
        self.mailbox = Mailbox(size)
        self.has_started = False
        self.callers: set[int] = set()  # the peers that have started, and so have their input
        # Numbered, and kept until the driver confirms them: a poll can race the task's own end.
        self.events: dict[int, Any] = {}
        self._n_events, self._adding = 0, threading.Lock()

    def add_event(self, event: Any) -> None:
        """From the rank's thread or a compiling one. The driver must never see a gap."""
        with self._adding:
            self.events[self._n_events] = event
            self._n_events += 1

    def events_from(self, first: int) -> list[tuple[int, Any]]:
        for number in [each for each in list(self.events) if each < first]:
            del self.events[number]
        return list(self.events.copy().items())

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        # The scheduler releases the task when the driver lets go of it, or dies.
        if key == self._key and finish == "released":
            self.mailbox.abort("The driver ended the fit.")

    def teardown(self, worker: Any) -> None:
        self.mailbox.abort(f"Worker {worker.address} is closing.")


# By task key. Weak, because a peer may connect before a rank starts or after it has gone: an inbox
# lives exactly as long as its rank or one of its connections.
_inboxes: weakref.WeakValueDictionary[str, _Inbox] = weakref.WeakValueDictionary()


def install(worker: Any) -> None:
    """Let a worker answer peers and drivers. The two handlers hold nothing between fits."""
    internals.add_handlers(worker, {_CONNECT: _receive, REPORT: _report})


async def _receive(
    comm: Comm, group: str, size: int, destination: int, source: int, **caller: Any
) -> None:
    key = _task_key(group, destination)
    inbox = _inboxes.setdefault(key, _Inbox(key, size))
    inbox.callers.add(source)
    await transport.receive(comm, inbox.mailbox, source, **caller)


def _report(key: str, first: int) -> dict[str, Any]:
    """Whether a rank has started, how many of its peers have, and its events from `first` on."""
    inbox = _inboxes.get(key) or _Inbox(key, 0)
    return {
        "has_started": inbox.has_started,
        "n_callers": len(inbox.callers),
        # Like a task's result: arrays are not copied, and the scheduler only passes them on.
        "events": to_serialize(inbox.events_from(first)),
    }


def run_rank(
    group: Group,
    rank: int,
    program: bytes,
    n_jobs: int | None,
    training: Sequence[Part],
    evaluation: Sequence[Part] | None,
) -> tuple[list[Any], bytes | None]:
    """One rank's task. Returns its unconfirmed events, and its pickled error if it failed."""
    worker = distributed.get_worker()
    if worker.id != group.worker_ids[rank]:
        return [], internals.pack_error(AbortedError(f"Worker {worker.address} restarted."))
    # Give the thread's slot back, or two fits could each hold a slot that the other waits for.
    distributed.secede()
    with reusing_memory(bool(worker.nanny)), _joined(worker, group, rank) as (inbox, connections):
        n_threads, memory_limit = internals.resources(worker)
        collective = Collective(
            rank, inbox.mailbox, connections.swap, _host_of(worker), memory_limit
        )
        failure, tell = None, inbox.add_event if rank == 0 else lambda event: None
        try:
            with Threads(thread_count(n_jobs, n_threads)) as threads, watch.reporting(tell):
                events = pickle.loads(program)(RankData(training, evaluation), collective, threads)
                for event in events:
                    tell(event)
            connections.close()
        except Exception as error:
            if not isinstance(error, AbortedError):
                error.add_note(f"Raised by rank {rank}, on worker {worker.address}.")
            # Returned, because Dask would log a raised error once per rank with all its inputs.
            failure = internals.pack_error(error)
            traceback.clear_frames(error.__traceback__)
        return inbox.events_from(0), failure


@contextlib.contextmanager
def _joined(worker: Any, group: Group, rank: int) -> Iterator[tuple[_Inbox, transport.Connections]]:
    key, size = group.task_key(rank), len(group.addresses)
    loop, plugins = internals.event_loop(worker), internals.plugins(worker)

    async def plug_in() -> _Inbox:  # on the event loop, which owns all that it touches
        inbox = plugins[key] = _inboxes.setdefault(key, _Inbox(key, size))
        inbox.has_started = True
        if internals.is_cancelled(worker, key):  # before the plugin could see it
            inbox.mailbox.abort("The driver ended the fit.")
        return inbox

    inbox = asyncio.run_coroutine_threadsafe(plug_in(), loop).result()
    greeting = {"op": _CONNECT, "reply": False, "group": group.name, "size": size}
    connections = transport.Connections(
        loop,
        rank,
        group.addresses,
        inbox.mailbox,
        group.deadlines,
        internals.connection_args(worker),
        greeting,
    )
    try:
        yield inbox, connections
    finally:
        connections.abort()
        with contextlib.suppress(RuntimeError):  # the loop is gone if the worker has closed
            loop.call_soon_threadsafe(plugins.pop, key, None)


def _host_of(worker: Any) -> str:
    # An in-process worker's address names a public interface, which its peers do not need.
    return "127.0.0.1" if worker.address.startswith("inproc") else get_address_host(worker.address)
