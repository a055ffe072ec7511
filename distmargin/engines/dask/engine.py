"""The driver's side of the Dask engine: it places partitions and watches the ranks' tasks."""

import contextlib
import uuid
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import distributed
from distributed.core import clean_exception

from distmargin._version import __version__
from distmargin.compute.collective import AbortedError
from distmargin.data.part import Part
from distmargin.engines.base import Program, WorkerLostError
from distmargin.engines.dask.partitions import persist_for_counting, split_into_parts
from distmargin.engines.dask.rank import Group, RankPlugin, fetch_events, run_rank

# Each poll costs the scheduler and rank 0 a few milliseconds.
_POLL_SECONDS = 0.2
# How many polls an aborted fit waits to learn its cause from another rank or the scheduler.
_POLLS_FOR_CAUSE = 25


class DaskEngine:
    """Runs one rank on each worker that gets a partition."""

    def __init__(
        self, client: Any, training: Part, evaluation: Part | None, n_jobs: int | None
    ) -> None:
        self._client = client
        self._data = training, evaluation
        self._n_jobs = n_jobs

    def attempt(self, program: Program) -> Generator[Any, None, None]:
        with _outside_the_thread_pool():
            self._client.wait_for_workers(1)
            _check_installation(self._client)
            self._client.register_plugin(RankPlugin())
            group, tasks = self._start(program)
            try:
                yield from self._watch(group, tasks)
            finally:
                self._client.cancel(tasks)

    def _start(self, program: Program) -> tuple[Group, list[Any]]:
        training: list[Any]
        evaluation: list[Any]
        # Held until the wait is over, because delayed partitions do not keep futures alive.
        held = [whole and persist_for_counting(whole) for whole in self._data]
        training, evaluation = (
            self._client.compute(split_into_parts(whole)) if whole else [] for whole in held
        )
        distributed.wait([*training, *evaluation])
        for part in (*training, *evaluation):
            if part.status != "finished":
                part.result()  # raises the reason
        placed = self._place(training, sorted(self._client.nthreads()))
        placed = {address: parts for address, parts in placed.items() if parts}
        held_out = self._place(evaluation, list(placed))
        group = Group(uuid.uuid4().hex, tuple(placed))
        return group, [
            self._client.submit(
                run_rank,
                group,
                rank,
                program,
                self._n_jobs,
                placed[address],
                held_out[address] if evaluation else None,
                key=group.task_key(rank),
                workers=[address],
            )
            for rank, address in enumerate(group.addresses)
        ]

    def _place(self, parts: Sequence[Any], addresses: list[str]) -> dict[str, list[Any]]:
        """Leave partitions where they are, except those beyond a worker's even share."""
        if not addresses:
            raise WorkerLostError("Every worker left before training began. Fit again.")
        placed: dict[str, list[Any]] = {address: [] for address in addresses}
        holders = self._client.who_has(parts) if parts else {}
        share = -(-len(parts) // len(addresses))
        moved: list[Any] = []
        for part in parts:
            near = [placed[address] for address in holders[part.key] if address in placed]
            near = [each for each in near if len(each) < share]
            (min(near, key=len) if near else moved).append(part)
        for part in moved:
            min(placed.values(), key=len).append(part)
        return placed

    def _watch(self, group: Group, tasks: list[Any]) -> Iterator[Any]:
        running, taken = list(tasks), 0
        abort: BaseException | None = None
        patience = _POLLS_FOR_CAUSE
        while running and patience:
            with contextlib.suppress(TimeoutError):
                distributed.wait(running, _POLL_SECONDS, return_when="FIRST_COMPLETED")
            for task in [each for each in running if each.done()]:
                running.remove(task)
                events, failure = self._outcome(group, task)
                _, error, _ = clean_exception(failure)
                yield from (event for number, event in events if number >= taken)
                if error and not isinstance(error, AbortedError):
                    raise error
                abort = abort or error
            if running:
                self._check_workers(group)
            if tasks[0] in running:
                events = self._poll(group, taken)
                taken += len(events)
                yield from (event for _, event in events)
            patience -= abort is not None
        if abort is not None:
            raise WorkerLostError(f"{abort} Check that worker's log, then fit again.")

    def _outcome(self, group: Group, task: Any) -> Any:
        # A task that was lost with its worker waits for that worker for ever.
        while True:
            try:
                return task.result(timeout=10 * _POLL_SECONDS)
            except TimeoutError:
                self._check_workers(group)
            except distributed.KilledWorker as error:
                raise _lost(error.last_worker.address) from error

    def _poll(self, group: Group, taken: int) -> list[Any]:
        address = group.addresses[0]
        try:
            replies = self._client.run(fetch_events, group.task_key(0), taken, workers=[address])
        except OSError as error:
            raise _lost(address) from error
        return list(replies[address])

    def _check_workers(self, group: Group) -> None:
        present = self._client.nthreads()
        for address in group.addresses:
            if address not in present:
                raise _lost(address)


def _lost(address: str) -> WorkerLostError:
    return WorkerLostError(
        f"Worker {address} was lost during the fit. Check its log for the cause, such as its "
        "memory limit, then fit again."
    )


def _outside_the_thread_pool() -> contextlib.AbstractContextManager[Any]:
    """A fit inside a task must free its slot for the ranks that it waits on."""
    try:
        distributed.get_worker()
    except ValueError:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[Any] = distributed.worker_client()
    return context


def _check_installation(client: Any) -> None:
    def installed_version() -> str | None:  # nested, so that it travels by value
        try:
            from distmargin._version import __version__ as version
        except ImportError:
            return None
        return version

    for address, version in client.run(installed_version).items():
        if version != __version__:
            raise RuntimeError(
                f"Worker {address} has {f'distmargin {version}' if version else 'no distmargin'}, "
                f"but the driver has {__version__}. Install the same version on every worker."
            )
