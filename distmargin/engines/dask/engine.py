"""The driver's side of the Dask engine: it places partitions and watches the ranks' tasks."""

import contextlib
import functools
import importlib
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import dask
import distributed
from dask.utils import format_bytes
from distributed.protocol import pickle

from distmargin._version import __version__
from distmargin.data.memory import USABLE_SHARE
from distmargin.data.part import Part
from distmargin.data.spill import Spill
from distmargin.engines.base import ClusterError, Failures, Program, WorkerLostError
from distmargin.engines.config import Deadlines, spill_allowance
from distmargin.engines.dask import internals
from distmargin.engines.dask.partitions import describe_part
from distmargin.engines.dask.placement import place
from distmargin.engines.dask.rank import REPORT, Group, run_rank
from distmargin.engines.dask.streaming import Stream
from distmargin.engines.dask.watchdog import Watchdog

# Each poll costs the scheduler and rank 0 a few milliseconds.
_POLL_SECONDS = 0.2
# A program that holds more trees than this travels once, and not with each rank's task.
_INLINE_PROGRAM_BYTES = 2**16
# Started ranks wait for the rest, which therefore go before other work.
_RANK_PRIORITY = 10**6


class _Partitions(NamedTuple):
    futures: list[Any]
    sizes: Sequence[int]


class DaskEngine:
    """Runs one rank on each worker that gets a partition."""

    def __init__(
        self,
        client: Any,
        training: Part,
        evaluation: Part | None,
        n_jobs: int | None,
        streams: bool,
    ) -> None:
        if client.asynchronous:
            raise RuntimeError(
                "fit would block the event loop on which this asynchronous Dask client runs. Use "
                "await asyncio.to_thread(model.fit, X, y), or a client without asynchronous=True."
            )
        self._client = client
        self._data = [training] if evaluation is None else [training, evaluation]
        self._n_jobs = n_jobs
        self._spill = Spill(spill_allowance(), internals.local_directory) if streams else None
        self._deadlines = Deadlines.configured()
        self._watchdog = Watchdog(client, self._deadlines)
        # Kept between attempts, so that only a lost worker's partitions are computed again.
        self._loaded: list[_Partitions] = []
        self._n_bytes: dict[Any, int] = {}  # of each partition, by its key
        self._n_workers = 0

    def attempt(self, program: Program) -> Generator[Any, None, None]:
        with _outside_the_thread_pool(), self._watchdog.watching():
            self._check_scheduler()
            worker_ids = self._prepare(self._wait_for_workers())
            self._load()
            present = self._wait_for_workers()  # loading may have taken long
            worker_ids |= self._prepare([each for each in present if each not in worker_ids])
            group, tasks = self._start(program, {each: worker_ids[each] for each in present})
            try:
                yield from self._watch(group, tasks)
            finally:
                self._release(tasks)

    def close(self) -> None:
        self._release([future for each in self._loaded for future in each.futures])
        self._loaded = []

    def _wait_for_workers(self) -> list[str]:
        """The workers that take tasks, after a short wait for any that restart or are paused."""
        enough_waiting = time.monotonic() + self._deadlines.restart
        demand = None
        while True:
            statuses = self._watchdog.workers()
            running = sorted(each for each, status in statuses.items() if status == "running")
            is_complete = len(running) >= self._n_workers and "paused" not in statuses.values()
            if running and (is_complete or time.monotonic() > enough_waiting):
                self._n_workers = len(running)
                return running
            if not running and (paused := self._watchdog.long_paused()):
                raise self._paused(paused[0])
            if not running and demand is None:  # an adaptive cluster grows only for a task
                demand = self._client.submit(int, pure=False)
            self._watchdog.sleep()

    def _check_scheduler(self) -> None:
        """It unpickles every graph, and ours name the package."""
        version = self._watchdog.call(lambda: self._client.run_on_scheduler(_version_finder()))
        if problem := _version_problem("The Dask scheduler", version):
            raise RuntimeError(f"{problem} Install the same version there, as on every worker.")

    def _prepare(self, addresses: list[str]) -> dict[str, str]:
        """Check the workers' installations, and return their ids."""
        find_version, offload = _version_finder(), internals.offload

        # Nested, so that it travels by value.
        async def prepare(wanted: str, dask_worker: Any) -> tuple[str | None, str]:
            version = find_version()
            if version == wanted:
                # A slow first import on the event loop would stop heartbeats, as a freeze does.
                rank = await offload(importlib.import_module, "distmargin.engines.dask.rank")
                rank.install(dask_worker)
            return version, dask_worker.id

        if not addresses:
            return {}
        replies = self._watchdog.call(
            lambda: self._client.run(prepare, __version__, workers=addresses, on_error="return"),
            needs=addresses,
        )
        for address, reply in replies.items():
            if isinstance(reply, OSError):
                raise self._watchdog.lost(address) from reply
            if isinstance(reply, Exception):
                raise RuntimeError(f"Worker {address} cannot import distmargin: {reply}") from reply
            if problem := _version_problem(f"Worker {address}", reply[0]):
                raise RuntimeError(f"{problem} Install the same version on every worker.")
        return {address: worker_id for address, (_, worker_id) in replies.items()}

    def _load(self) -> None:
        for whole in self._data[len(self._loaded) :]:
            with self._explaining_lost_data():
                futures, facts = self._read(Stream(whole, self._spill, self._n_workers))
            sizes, n_bytes, _ = zip(*facts, strict=True)
            self._loaded.append(_Partitions(futures, sizes))
            self._n_bytes.update(zip((each.key for each in futures), n_bytes, strict=True))
        self._wait([future for each in self._loaded for future in each.futures])

    def _read(self, stream: Stream) -> tuple[list[Any], list[Any]]:
        # Labels are mostly cut like their rows, and counting first costs a round trip.
        futures, facts = self._described(stream.parts)
        if stream.may_line_up and all(is_aligned for *_, is_aligned in facts):
            return futures, facts
        return self._described(stream.lined_up(futures, self._compute))

    def _described(self, parts: list[Any]) -> tuple[list[Any], list[Any]]:
        """The futures of delayed parts, and what `describe_part` says of each."""
        facts = [dask.delayed(describe_part)(part) for part in parts]
        *futures, described = self._client.compute([*parts, dask.delayed(facts)])
        return futures, self._result(described)

    def _compute(self, *collections: Any) -> Any:
        return self._result(self._client.compute(dask.delayed(collections)))

    def _result(self, future: Any) -> Any:
        self._wait([future])
        with self._explaining_lost_data():
            return self._watchdog.call(lambda: self._client.gather(future))

    def _wait(self, futures: Sequence[Any]) -> None:
        """Wait for data. Dask itself computes it again if a worker is lost meanwhile."""
        with self._explaining_lost_data():
            while True:
                _wait_briefly(lambda: all(future.done() for future in futures))
                for future in futures:
                    if future.status in ("error", "cancelled"):
                        future.result()  # raises the reason
                if all(future.status == "finished" for future in futures):
                    return
                self._watchdog.check()
                if paused := self._watchdog.long_paused():
                    self._refuse_if_held_up(paused)

    @contextlib.contextmanager
    def _explaining_lost_data(self) -> Iterator[None]:
        try:
            yield
        except CancelledError as error:
            self._watchdog.check()  # the loss of the scheduler cancels everything too
            raise ClusterError(
                "Part of the data is gone, and Dask cannot compute it again: it was scattered to a "
                "worker that has left, or it was cancelled. Send it again, or read it on the "
                "workers, as dask.dataframe.read_parquet does."
            ) from error
        except distributed.KilledWorker as error:
            raise ClusterError(
                f"Workers keep dying as they compute the partition {error.task!r}, most lately "
                f"{error.last_worker.address}. If they run out of memory, use smaller partitions."
            ) from error

    def _refuse_if_held_up(self, paused: list[str]) -> None:
        assigned = self._watchdog.call(self._client.processing)
        for address in paused:
            if assigned.get(address) or len(paused) == len(assigned):
                raise self._paused(address)

    def _paused(self, address: str) -> ClusterError:
        return ClusterError(
            f"Worker {address} has been paused for {self._deadlines.frozen:g} s, because its "
            "memory is nearly full. Free some, or give the cluster more workers or more memory."
        )

    def _start(self, program: Program, worker_ids: dict[str, str]) -> tuple[Group, list[Any]]:
        placed = self._place(self._loaded[0], list(worker_ids))
        addresses = [address for address, parts in placed.items() if parts]
        held_out = self._place(self._loaded[1], addresses) if len(self._loaded) > 1 else {}
        for address in addresses:
            self._check_room(address, [*placed[address], *held_out.get(address, ())])
        ids = tuple(worker_ids[address] for address in addresses)
        group = Group(uuid.uuid4().hex, tuple(addresses), ids, self._deadlines)
        payload = self._send(pickle.dumps(program), addresses[0])
        return group, [
            self._client.submit(
                run_rank,
                group,
                rank,
                payload,
                self._n_jobs,
                placed[address],
                held_out.get(address),
                key=group.task_key(rank),
                workers=[address],
                priority=_RANK_PRIORITY,
            )
            for rank, address in enumerate(addresses)
        ]

    def _place(self, partitions: _Partitions, addresses: list[str]) -> dict[str, list[Any]]:
        futures, sizes = partitions
        holders = self._watchdog.call(lambda: self._client.who_has(futures))
        placed = place(sizes, [holders.get(future.key, ()) for future in futures], addresses)
        return {address: [futures[part] for part in parts] for address, parts in placed.items()}

    def _check_room(self, address: str, futures: list[Any]) -> None:
        """Reading spilled input back would kill the worker before its rank made any estimate."""
        share, limit = (
            sum(self._n_bytes[each.key] for each in futures),
            self._watchdog.memory_limit(address),
        )
        if limit and share > USABLE_SHARE * limit:
            raise ValueError(
                f"This fit needs more than {format_bytes(share)} of memory on worker {address} for "
                f"its input alone, and {format_bytes(sum(self._n_bytes.values()))} on all, but the "
                f"limit there is {format_bytes(limit)}, of which a fit may use {USABLE_SHARE:.0%}. "
                "Add workers or give them more memory, use more and equal partitions, or pass "
                "fewer rows or features."
            )

    def _send(self, program: bytes, address: str) -> Any:
        if len(program) <= _INLINE_PROGRAM_BYTES:
            return program
        scatter = functools.partial(self._client.scatter, program, workers=[address], hash=False)
        try:
            return self._watchdog.call(scatter, needs=[address])
        except (OSError, KeyError) as error:
            raise self._watchdog.lost(address) from error

    def _watch(self, group: Group, tasks: list[Any]) -> Iterator[Any]:
        """Relay rank 0's events. Its success is the fit's, since all ranks yield the same."""
        running, taken, failures = list(tasks), 0, Failures()
        while running:
            _wait_briefly(lambda: any(task.done() for task in running))
            for task in (done := [each for each in running if each.done()]):
                running.remove(task)
                events, failure = self._outcome(group, task)
                yield from (event for number, event in events if number >= taken)
                if failure is not None:
                    failures.add(internals.unpack_error(failure))
                elif task is tasks[0]:
                    return
            if failures:
                self._watchdog.workers()
            if tasks[0] in running and (failures or not done):  # or it is about to finish too
                report = self._report(group, 0, taken)
                if report["has_started"] and report["n_callers"] == len(tasks) - 1:
                    self._watchdog.ranks = group.addresses
                taken += len(report["events"])
                yield from (event for _, event in report["events"])
            self._watchdog.check(group.addresses)
            self._check_paused(group, [tasks.index(task) for task in running])
            if not done:  # or more outcomes may be waiting, after slow callbacks
                failures.check()
        raise failures.cause()

    def _check_paused(self, group: Group, ranks: list[int]) -> None:
        """A paused worker runs the rank that it has, but starts none."""
        paused = self._watchdog.long_paused()
        for rank in ranks:
            if group.addresses[rank] in paused and not self._report(group, rank, 0)["has_started"]:
                raise WorkerLostError(str(self._paused(group.addresses[rank])))

    def _outcome(self, group: Group, task: Any) -> Any:
        try:
            # A task that was lost with its worker waits for that worker for ever.
            return self._watchdog.call(lambda: self._client.gather(task), needs=group.addresses)
        except (CancelledError, distributed.KilledWorker) as error:
            # If its data is lost for good, the next attempt finds that out.
            self._watchdog.workers()
            self._watchdog.check(group.addresses)
            raise WorkerLostError("A rank's input was lost with a worker.") from error

    def _report(self, group: Group, rank: int, first: int) -> dict[str, Any]:
        address = group.addresses[rank]
        message = {"op": REPORT, "key": group.task_key(rank), "first": first}
        reply = self._watchdog.call(
            lambda: internals.ask_worker(self._client, address, message), needs=group.addresses
        )
        if not reply:
            raise self._watchdog.lost(address)
        return dict(reply)

    def _release(self, futures: list[Any]) -> None:
        if futures and self._client.status == "running":
            self._client.cancel(futures)


def _version_finder() -> Callable[[], str | None]:
    # Nested, so that it travels by value and can report that the package is missing.
    def find_version() -> str | None:
        try:
            from distmargin._version import __version__ as version
        except ImportError:
            return None
        return version

    return find_version


def _version_problem(place: str, version: str | None) -> str | None:
    if version == __version__:
        return None
    found = f"distmargin {version}" if version else "no distmargin"
    return f"{place} has {found}, but the driver has {__version__}."


def _wait_briefly(is_over: Callable[[], bool]) -> None:
    # Not distributed.wait, each of whose timeouts leaves a coroutine for every future.
    end, pause = time.monotonic() + _POLL_SECONDS, 0.001
    while True:
        time.sleep(pause)
        if is_over() or time.monotonic() > end:
            return
        pause = min(1.2 * pause, _POLL_SECONDS / 20)


def _outside_the_thread_pool() -> contextlib.AbstractContextManager[Any]:
    """A fit inside a task must free its slot for the ranks that it waits on."""
    try:
        distributed.get_worker()
    except ValueError:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = distributed.worker_client()
    return context
