"""The engine that trains in this process."""

import contextlib
import queue
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import psutil
from dask.system import CPU_COUNT

from distmargin.compute.comm.collective import Collective
from distmargin.compute.comm.mailbox import Mailbox, within_process
from distmargin.compute.threads import Threads
from distmargin.data.part import RankData
from distmargin.engines.base import Program, root_cause, thread_count

_FINISHED = object()
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """The bytes of this machine or container. Dask's own figure costs an import of distributed."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return int(min(limits))


class LocalEngine:
    """Runs one rank per item of `ranks`. Several exercise distributed logic without a cluster."""

    def __init__(self, ranks: Sequence[RankData], n_jobs: int | None = None) -> None:
        self._ranks = ranks
        self._threads = thread_count(n_jobs, max(1, CPU_COUNT // len(ranks)))
        self._memory = machine_memory() // len(ranks)

    def attempt(self, program: Program) -> Generator[Any, None, None]:
        if len(self._ranks) > 1:
            yield from self._attempt_on_threads(program)
        else:
            with Threads(self._threads) as threads:
                yield from program(self._ranks[0], Collective.alone(self._memory), threads)

    def close(self) -> None:
        """It keeps nothing between attempts."""

    def _attempt_on_threads(self, program: Program) -> Generator[Any, None, None]:
        mailboxes = [Mailbox(len(self._ranks)) for _ in self._ranks]
        events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        errors: list[BaseException] = []

        def run(rank: int) -> None:
            swap = within_process(rank, mailboxes)
            try:
                with Threads(self._threads) as threads:
                    collective = Collective(rank, mailboxes[rank], swap, memory_limit=self._memory)
                    for event in program(self._ranks[rank], collective, threads):
                        if rank == 0:
                            events.put(event)
            except BaseException as error:
                errors.append(error)
            finally:
                for mailbox in mailboxes:
                    mailbox.hang_up(rank, f"Rank {rank} stopped.")
                events.put(_FINISHED)

        runners = [threading.Thread(target=run, args=(rank,)) for rank in range(len(mailboxes))]
        for runner in runners:
            runner.start()
        try:
            for _ in runners:
                while (event := events.get()) is not _FINISHED:
                    yield event
        finally:
            for mailbox in mailboxes:
                mailbox.abort("The driver ended the fit.")
            for runner in runners:
                runner.join()
        if errors:
            raise root_cause(errors)
