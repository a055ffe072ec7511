"""The engine of a Spark Connect session, whose client no executor can reach.

The ranks meet through Spark or on its server, and train to the end unattended. Rank 0's events
are its task's result, so the supervisor hears of every round only then.
"""

import functools
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import functions

from distmargin.data.part import Part
from distmargin.engines.base import ClusterError, Program, WorkerLostError, no_rounds, root_cause
from distmargin.engines.config import Deadlines
from distmargin.engines.dask.internals import unpack_error
from distmargin.engines.spark import server
from distmargin.engines.spark.cluster import Application, SlotsTakenError
from distmargin.engines.spark.columns import map_batches
from distmargin.engines.spark.control import Report
from distmargin.engines.spark.job import POLL_SECONDS, Job, holding_slots
from distmargin.engines.spark.meeting import Meeting
from distmargin.engines.spark.placement import Placement
from distmargin.engines.spark.rank import Assignment
from distmargin.engines.spark.stage import NO_ROWS, run_stage
from distmargin.engines.spark.versions import setting

_PROBE_SECONDS = 0.5
_PROBES = 3  # since Python processes that start late make the first count too low


logger = logging.getLogger("distmargin")


class ConnectEngine:
    """Runs one rank for each free task slot, and for each that dynamic allocation adds.

    That forbids a barrier stage, so the ranks are then an ordinary one, and have a `Meeting`.
    """

    def __init__(
        self, placement: Placement, local_evaluation: Sequence[Part] | None, n_jobs: int | None
    ) -> None:
        self._placement, self._local_evaluation, self._n_jobs = placement, local_evaluation, n_jobs
        self._application = Application(placement.training.sparkSession)
        self._session = self._application.session

    def attempt(self, program: Program) -> Generator[Any, None, None]:
        self._deadlines = Deadlines.configured()
        size = self._wait(self._count_free_slots)
        if self._application.is_dynamic:
            size = self._grow(size)
        while True:
            try:
                reports = self._run(program, self._placement, size)
                break
            except SlotsTakenError as shortage:
                size = shortage.n_begun
        if not reports:
            raise ValueError(NO_ROWS)
        if errors := [unpack_error(value) for kind, value in reports if kind is Report.FAILED]:
            raise root_cause(errors)
        yield from (value for kind, value in reports if kind is Report.EVENT)

    def close(self) -> None:
        """Nothing is held between attempts."""

    def _wait(self, count: Callable[[], int]) -> int:
        with Job(self._session, count) as job:
            return int(job.result(self._deadlines.slow))

    def _count_free_slots(self) -> int:
        # By default a range has a partition for each core. This also waits for a first executor.
        n_cores = _count_partitions(self._session.range(2**16))
        most, slots = max(1, int(n_cores / self._application.task_cpus)), 1
        for _ in range(_PROBES):
            if slots < most:
                slots = max(slots, _tasks_at_once(self._session, most))
        return slots

    def _grow(self, n_free: int) -> int:
        """Ask for a slot for each partition, and return how many ranks can run at once."""
        application = self._application
        cores = float(setting(self._session, "spark.executor.cores", "inf"))
        limit = application.most_slots(cores / application.task_cpus)
        n_partitions = self._wait(lambda: _count_partitions(self._placement.training))
        if (size := max(n_free, int(min(n_partitions, limit)))) == 1:
            return 1
        try:
            server.prepare(self._session)
        except server.NoPythonError as error:
            logger.warning(
                "One task will train on all rows. Under dynamic allocation several need distmargin "
                "in the Spark Connect server's own Python, which is not to be had: %s",
                error,
            )
            return 1
        if (
            size > n_free
        ):  # a few made-up rows find out, so that the real ones are shuffled only once
            try:
                rows = Placement(Part(self._session.range(size).selectExpr("id", "0 y"), "y"), None)
                self._run(no_rounds, rows, size)
            except SlotsTakenError as shortage:
                return shortage.n_begun
        return size

    def _run(self, program: Program, placement: Placement, size: int) -> list[tuple[Report, Any]]:
        application, (frame, decoder) = self._application, placement.shuffled(size)
        network = application.new_network(self._deadlines)
        assignment = Assignment(
            program, decoder, self._local_evaluation, self._n_jobs, size, network, None
        )
        if size == 1 or not application.is_dynamic:
            action = functools.partial(run_stage, frame, assignment, is_barrier=size > 1)
            with holding_slots(), Job(self._session, action) as stage:
                return list(stage.result(math.inf))
        with Meeting(size, network, application.bind_host).held(self._session) as (place, meeting):
            action = functools.partial(run_stage, frame, replace(assignment, meeting=place), False)
            with holding_slots(), Job(self._session, action) as stage:
                while not (meeting.has_ended(POLL_SECONDS) or stage.has_ended()):
                    pass
                has_met = meeting.has_ended() and self._check(meeting.result(math.inf), size)
                reports = list(stage.result(math.inf))
        for kind, reason in reports:
            if kind is Report.LOST:
                raise (WorkerLostError if has_met else ConnectionError)(reason)
        return reports

    def _check(self, n_came: int, size: int) -> bool:
        if not n_came:
            raise ClusterError(
                f"The fit has not begun after {self._deadlines.slow:g} s. See which jobs hold the "
                "task slots, or raise distmargin.timeouts.slow."
            )
        if n_came < size:
            raise SlotsTakenError(n_came)
        return True


def _count_partitions(frame: Any) -> int:
    """Up to the last that has rows."""
    (last,) = frame.select(functions.spark_partition_id().alias("n")).agg({"n": "max"}).first()
    return 1 + int(last or 0)


def _tasks_at_once(session: Any, n_tasks: int) -> int:
    """How many of some short tasks overlap, since a client cannot ask Spark for its slots.

    One slot's tasks share a clock, so clocks that differ never make the count too high.
    """

    # Nested, so that it travels by value.
    def distmargin(batches: Iterator[Any]) -> Iterator[Any]:
        list(batches)
        start = time.time()
        time.sleep(_PROBE_SECONDS)
        yield pa.record_batch({"start": [start], "end": [time.time()]})

    tasks = session.range(0, n_tasks, 1, n_tasks)
    spans = map_batches(tasks, distmargin, "start double, end double").collect()
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)
