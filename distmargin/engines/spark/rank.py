"""The executor's side of the Spark engines: what each task of a fit's stage does."""

import asyncio
import contextlib
import os
import pickle
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from distributed.comm import Comm, connect
from pyspark import BarrierTaskContext, TaskContext

from distmargin.compute.comm.collective import AbortedError, Collective
from distmargin.compute.comm.mailbox import Mailbox
from distmargin.compute.jit import watch
from distmargin.compute.threads import Threads
from distmargin.data.part import Part, RankData
from distmargin.engines import transport
from distmargin.engines.base import Program, thread_count
from distmargin.engines.dask.internals import pack_error
from distmargin.engines.local import machine_memory
from distmargin.engines.spark.batches import BatchDecoder
from distmargin.engines.spark.control import ControlChannel, Report
from distmargin.engines.spark.listener import Listener, Network
from distmargin.engines.spark.meeting import attend

_END_OF_INPUT = OSError, EOFError, pa.ArrowInvalid
_TOO_LATE = "distmargin: The task came too late to join its fit."


@dataclass(frozen=True)
class Assignment:
    """What every task of one attempt is given."""

    program: Program
    decoder: BatchDecoder
    local_evaluation: Sequence[Part] | None  # rows that were in the driver's memory
    n_jobs: int | None
    size: int
    network: Network
    driver: str | None  # its listener's address. A Spark Connect client has none
    meeting: str | None = None  # where ranks with no driver meet, outside a barrier stage

    def run(self, batches: Iterable[Any]) -> list[tuple[Report, Any]]:
        """Returns the reports that had no other way to the driver.

        A rank's errors are among its reports. A task that raised would lose its warm process.
        """
        rank, reports = _Rank(self), []
        with Listener(rank.host, self.network, rank.receive) as listener:
            if self.driver is None:
                reports = _run_unattended(rank, listener, batches)
            else:
                _DriverLink(rank, listener).run(batches)
        # Rows left unread would hide a failure of their plan, and break Spark's pipe to us.
        with contextlib.suppress(*_END_OF_INPUT):
            for _ in batches:
                pass
        return reports


class _Rank:
    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.number: int = TaskContext.get().partitionId()
        self.host = assignment.network.executor_host()
        self.mailbox = Mailbox(assignment.size)

    async def receive(self, comm: Comm) -> None:
        greeting = await comm.read()
        sender = greeting["source"], greeting["address"], greeting["beat"]
        await transport.receive(comm, self.mailbox, *sender)

    def cannot_reach_driver(self, error: OSError) -> str:
        return (
            f"Executor {self.host} cannot reach the driver ({error}). Allow TCP to it on any "
            "port, or on distmargin.ports, and check spark.driver.host."
        )

    def connect(self, listener: Listener, addresses: Sequence[str]) -> transport.Connections:
        network = self.assignment.network
        return transport.Connections(
            listener.loop,
            self.number,
            addresses,
            self.mailbox,
            network.deadlines,
            network.connection_args(),
            greeting={},
        )

    def reports(
        self, peers: transport.Connections, batches: Iterable[Any]
    ) -> Iterator[tuple[Report, Any]]:
        """Rank 0's news, and how this rank ended."""
        try:
            for report in self._train(peers, batches):
                if self.number == 0:
                    yield report
            yield Report.FINISHED, None
        except Exception as error:
            if not isinstance(error, AbortedError):
                error.add_note(f"Raised by rank {self.number}, on executor {self.host}.")
            yield Report.FAILED, pack_error(error)

    def _train(
        self, peers: transport.Connections, batches: Iterable[Any]
    ) -> Iterator[tuple[Report, Any]]:
        given = self.assignment
        collective = Collective(self.number, self.mailbox, peers.swap, self.host)
        # An executor's Python processes have one parent, and share its machine or container.
        executors = collective.allgather_json([self.host, os.getppid()])
        collective.memory_limit = machine_memory() // executors.count(executors[self.number])
        data = given.decoder.decode(self._until_aborted(batches))
        n_rows = sum(len(part.labels) for part in (*data.training, *(data.evaluation or ())))
        if given.local_evaluation is not None:
            data = RankData(data.training, given.local_evaluation[self.number :: given.size])
        yield Report.LOADED, collective.count(n_rows)
        with Threads(thread_count(given.n_jobs, max(1, int(TaskContext.get().cpus())))) as threads:
            for event in given.program(data, collective, threads):
                self.mailbox.check()  # since a program need not exchange anything
                yield Report.EVENT, event

    def _until_aborted(self, batches: Iterable[Any]) -> Iterator[Any]:
        try:
            for batch in batches:
                self.mailbox.check()
                yield batch
        except _END_OF_INPUT as error:  # Spark tells the driver why
            raise AbortedError(f"Spark stopped sending rows to rank {self.number}.") from error


class _DriverLink:
    """Runs a rank for a driver that sends it all ranks' addresses, and later None to dismiss it."""

    def __init__(self, rank: _Rank, listener: Listener) -> None:
        self._rank, self._listener, self._network = rank, listener, rank.assignment.network
        self._orders: queue.SimpleQueue[list[str] | None] = queue.SimpleQueue()
        self._dismissed = threading.Event()
        self._failure: OSError | None = None  # to reach the driver
        self._channel = ControlChannel(listener.loop, self._network.deadlines.frozen, self._obey)

    def run(self, batches: Iterable[Any]) -> None:
        calling = asyncio.run_coroutine_threadsafe(self._call(), self._listener.loop)
        if (addresses := self._orders.get()) is None:
            if self._failure is not None:
                raise ConnectionError(
                    f"distmargin: {self._rank.cannot_reach_driver(self._failure)}"
                )
            # Spark runs a failed task again outside a barrier stage, which must not then succeed.
            raise RuntimeError(_TOO_LATE)
        peers = self._rank.connect(self._listener, addresses)
        try:
            with watch.reporting(self._tell_of_compiling):
                for report in self._rank.reports(peers, batches):
                    self._channel.send(report)
            self._dismissed.wait()
        finally:
            peers.abort()
        calling.cancel()

    def _tell_of_compiling(self, compiling: watch.Compiling) -> None:
        if self._rank.number == 0:
            self._channel.send((Report.EVENT, compiling))

    async def _call(self) -> None:
        driver, network = self._rank.assignment.driver, self._network
        try:
            comm = await connect(driver, network.deadlines.frozen, **network.connection_args())
            await comm.write([self._rank.number, self._listener.address])
            await self._channel.serve(comm)
        except OSError as error:
            self._failure = error
        finally:
            self._dismiss()

    def _obey(self, message: bytes) -> None:
        if (addresses := pickle.loads(message)) is None:
            self._dismiss()
        else:
            self._orders.put(addresses)

    def _dismiss(self) -> None:
        self._rank.mailbox.abort("The driver ended the fit.")
        self._orders.put(None)
        self._dismissed.set()


def _run_unattended(
    rank: _Rank, listener: Listener, batches: Iterable[Any]
) -> list[tuple[Report, Any]]:
    """Run a rank that meets the others through Spark, and reports only in its task's result."""
    given, addresses = rank.assignment, [listener.address]
    if given.meeting is not None:
        # Spark runs a failed task again, which must fail too, so that Spark ends the others.
        if TaskContext.get().attemptNumber():
            raise RuntimeError(_TOO_LATE)
        attending = attend(given.meeting, given.network, rank.number, listener.address)
        try:
            addresses = asyncio.run_coroutine_threadsafe(attending, listener.loop).result()
        except OSError as error:
            return [(Report.LOST, rank.cannot_reach_driver(error))]
    elif given.size > 1:
        addresses = BarrierTaskContext.get().allGather(listener.address)
    peers = rank.connect(listener, addresses)
    try:
        reports = list(rank.reports(peers, batches))
        # A frozen peer's task would never end. Failing this one makes Spark end them all.
        if (reason := rank.mailbox.abort_reason) is not None:
            raise RuntimeError(f"distmargin: {reason}")
        peers.close()
    finally:
        peers.abort()
    return reports
