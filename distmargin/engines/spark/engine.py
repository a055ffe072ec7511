"""The engine of a classic Spark session, whose driver the ranks can reach."""

import functools
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from distmargin.compute.jit.watch import Compiling
from distmargin.data.part import Part
from distmargin.data.spill import Spill
from distmargin.engines.base import ClusterError, Engine, Program, Stop, WorkerLostError
from distmargin.engines.config import Deadlines, spill_allowance
from distmargin.engines.spark.batches import local_directory
from distmargin.engines.spark.cluster import Application, Slots, SlotsTakenError
from distmargin.engines.spark.connect import ConnectEngine
from distmargin.engines.spark.control import Report
from distmargin.engines.spark.job import POLL_SECONDS, Job, holding_slots
from distmargin.engines.spark.jvm import PlannedFrame
from distmargin.engines.spark.listener import Listener
from distmargin.engines.spark.placement import Placement
from distmargin.engines.spark.rank import Assignment
from distmargin.engines.spark.roster import Roster
from distmargin.engines.spark.stage import run_stage
from distmargin.engines.spark.versions import is_connect

# How long dismissed ranks get to return. Cancelling kills their processes, which the next fit
# would have to start and fill with kernels again.
_GRACE_SECONDS = 5.0


def spark_engine(
    training: Part,
    evaluation: Part | None,
    local_evaluation: Sequence[Part] | None,
    n_jobs: int | None,
    streams: bool,
) -> Engine:
    engine = ConnectEngine if is_connect(training.features) else SparkEngine
    spill = Spill(spill_allowance(), local_directory) if streams else None
    return engine(Placement(training, evaluation, spill), local_evaluation, n_jobs)


class SparkEngine:
    """Runs one rank for each partition, or for each task slot if those are fewer.

    The ranks are a barrier stage, or an ordinary one under dynamic allocation, which forbids that.
    """

    def __init__(
        self, placement: Placement, local_evaluation: Sequence[Part] | None, n_jobs: int | None
    ) -> None:
        self._placement, self._local_evaluation, self._n_jobs = placement, local_evaluation, n_jobs
        self._application = Application(placement.training.sparkSession)
        self._is_barrier = not self._application.is_dynamic
        self._slots = Slots(self._application)
        self._planned: PlannedFrame | None = None
        self._size = 0
        self._n_rows: int | None = None  # behind the events so far

    def attempt(self, program: Program) -> Generator[Any, None, None]:
        self._deadlines = Deadlines.configured()
        n_partitions = max(1, self._plan().n_partitions)
        wanted = self._size or (1 if self._is_barrier else n_partitions)
        self._size = min(self._slots.wait_for(wanted, self._deadlines), n_partitions)
        while True:
            try:
                return (yield from self._run(program))
            except SlotsTakenError as shortage:
                self._size = shortage.n_begun

    def close(self) -> None:
        """Nothing is held between attempts but shuffle files, which Spark clears itself."""

    def _plan(self) -> PlannedFrame:
        if self._planned is None:
            self._slots.wait_for(1, self._deadlines)
            plan = functools.partial(PlannedFrame, self._placement.training)
            with Job(self._application.session, plan) as job:
                self._planned = job.result(self._deadlines.slow)
            self._placement.training = self._planned.frame
        return self._planned

    def _place(self) -> tuple[Any, Any]:
        # A shuffle also keeps the frame's own plan, and its errors, out of an ordinary stage.
        is_alone = self._is_barrier and self._placement.held_out is None
        if is_alone and self._plan().suits_barrier(self._size):
            return self._placement.as_it_is()
        return self._placement.shuffled(self._size)

    def _run(self, program: Program) -> Iterator[Any]:
        application, size = self._application, self._size
        frame, decoder = self._place()
        network, roster = application.new_network(self._deadlines), Roster(size, self._deadlines)
        with Listener(application.bind_host, network, roster.admit, application.host) as listener:
            assignment = Assignment(
                program,
                decoder,
                self._local_evaluation,
                self._n_jobs,
                size,
                network,
                listener.address,
            )
            action = functools.partial(run_stage, frame, assignment, self._is_barrier)
            with Job(application.session, action, roster.note_end_of_stage) as stage:
                try:
                    roster.gather(stage, lambda: self._check_arrivals(roster, stage))
                except WorkerLostError as error:
                    raise self._cause(error, roster, stage, _GRACE_SECONDS)  # noqa: B904
                with holding_slots():
                    yield from self._relay(roster, stage)

    def _check_arrivals(self, roster: Roster, stage: Job) -> None:
        deadlines, waited = self._deadlines, time.monotonic() - roster.last_arrival
        if not roster.n_arrived:
            # Spark holds a barrier stage back for as long as it lacks slots.
            if self._is_barrier and self._slots.count() < self._size:
                raise WorkerLostError("An executor left before training began.")
            stage.check_progress(deadlines.slow)
        elif not self._is_barrier and waited > deadlines.executors:
            # The other slots may belong to a fit that waits for ours.
            raise SlotsTakenError(roster.n_arrived)
        elif waited > deadlines.slow:
            raise ClusterError(
                f"Only {roster.n_arrived} of {self._size} tasks have begun after "
                f"{deadlines.slow:g} s. Check the executors' logs, or raise "
                "distmargin.timeouts.slow."
            )

    def _relay(self, roster: Roster, stage: Job) -> Iterator[Any]:
        """Yield rank 0's events, and however they end, let the stage's own failure come first.

        When a task's input fails, its Python process sees only an early end of the rows. The ranks
        may then train on the rest, or find fault with them.
        """
        try:
            for kind, value in roster.watch(stage):
                if kind is Report.LOADED:
                    n_rows = self._checked_rows(value)
                elif isinstance(value, Compiling):  # no result, so it rests on no rows
                    yield value
                else:
                    self._n_rows = n_rows
                    yield value
        except Stop:
            self._confirm(roster, stage)
            raise
        except Exception as error:
            seconds = self._deadlines.frozen if self._is_barrier else _GRACE_SECONDS
            raise self._cause(error, roster, stage, seconds)  # noqa: B904
        except BaseException:
            _dismiss(roster, stage, _GRACE_SECONDS)
            raise
        self._confirm(roster, stage)

    def _confirm(self, roster: Roster, stage: Job) -> None:
        """Raise unless the stage succeeds, which shows that the ranks had all of their rows."""
        if not _dismiss(roster, stage, self._deadlines.slow):
            raise WorkerLostError("A task did not end with the fit.")
        if stage.error is not None:
            raise stage.error

    def _cause(self, error: Exception, roster: Roster, stage: Job, seconds: float) -> Exception:
        _dismiss(roster, stage, seconds if roster.n_arrived else 0)
        return stage.error or error

    def _checked_rows(self, n_rows: int) -> int:
        if self._n_rows not in (None, n_rows):
            raise ClusterError(
                f"The frame gave {self._n_rows:,} rows before a task was lost, and {n_rows:,} "
                "after. Its plan depends on chance, or its input failed part of the way. Write it "
                "to storage, and fit again on that."
            )
        return n_rows


def _dismiss(roster: Roster, stage: Job, seconds: float) -> bool:
    """Let the ranks return, and say whether the stage then ended. A frozen rank never returns."""
    roster.dismiss()
    deadline = time.monotonic() + seconds
    while not stage.has_ended(POLL_SECONDS):
        if roster.has_silent_rank or time.monotonic() > deadline:
            return False
    return True
