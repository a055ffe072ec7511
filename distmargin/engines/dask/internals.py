"""Every use of `distributed` beyond its documented interface. `test_internals.py` tries each."""

import asyncio
import os
import socket
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from distributed.core import clean_exception, error_message
from distributed.scheduler import heartbeat_interval as heartbeat_interval
from distributed.utils import offload as offload
from distributed.worker import Worker


def pack_error(error: Exception) -> bytes:
    """An error with its traceback, or its text if it cannot be pickled."""
    return bytes(error_message(error)["exception"].data)


def unpack_error(packed: bytes) -> BaseException:
    error: BaseException = clean_exception(packed)[1]
    return error


def event_loop(client_or_worker: Any) -> asyncio.AbstractEventLoop:
    loop: asyncio.AbstractEventLoop = client_or_worker.loop.asyncio_loop
    return loop


def take_socket(comm: Any) -> socket.socket:
    """End a TCP or TLS connection for Dask and its event loop, but leave its socket open.

    What the event loop has read ahead, or has yet to write, is lost.
    """
    taken: socket.socket = comm.stream.socket
    comm.stream.close_fd = lambda: None
    comm.abort()
    return taken


# On a worker


def add_handlers(worker: Any, handlers: Mapping[str, Callable[..., Any]]) -> None:
    """Answer these operations on the worker's own port."""
    worker.handlers.update(handlers)


def plugins(worker: Any) -> dict[str, Any]:
    """Plugins put here see the worker's tasks, and the scheduler never hears of them."""
    found: dict[str, Any] = worker.plugins
    return found


def is_cancelled(worker: Any, key: str) -> bool:
    return bool(worker.state.tasks[key].state == "cancelled")


def resources(worker: Any) -> tuple[int, int | None]:
    """The worker's threads, and its memory limit if it has one."""
    return worker.state.nthreads, worker.memory_manager.memory_limit or None


def local_directory() -> str | None:
    """The scratch folder of a worker in this process, even outside a task."""
    folders = (each.local_directory for each in list(Worker._instances))
    return next(filter(os.path.isdir, folders), None)  # a closed worker's is gone


def connection_args(worker: Any) -> dict[str, Any]:
    """What `distributed.comm.connect` needs to reach another worker, such as the TLS keys."""
    return dict(worker.connection_args)


# On the client's event loop


async def describe_workers(client: Any) -> dict[str, dict[str, Any]]:
    """Each worker's `status`, `last_seen` and `memory_limit`, by its address."""
    return dict((await client.scheduler.identity())["workers"])


async def ask_worker(client: Any, address: str, message: Mapping[str, Any]) -> Any:
    """A handler's reply, by way of the scheduler, or None if the worker is gone."""
    replies = await client.scheduler.broadcast(msg=message, workers=[address], on_error="ignore")
    return replies.get(address)


async def restart_workers(client: Any, addresses: Sequence[str], seconds: float) -> None:
    """Past `seconds` the scheduler drops a worker, and a nanny goes on to replace it."""
    await client.scheduler.restart_workers(
        workers=addresses,
        timeout=seconds,
        wait_for_workers=False,
        on_error="return",
        stimulus_id=f"distmargin-frozen-{uuid.uuid4().hex}",
    )
