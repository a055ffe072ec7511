"""What a Spark application offers to a fit: its task slots, and its addresses."""

import contextlib
import math
import time
from typing import Any

from distmargin.engines import config
from distmargin.engines.base import ClusterError
from distmargin.engines.config import Deadlines
from distmargin.engines.spark import jvm
from distmargin.engines.spark.job import POLL_SECONDS, Job
from distmargin.engines.spark.listener import LOOPBACK, Network, new_security
from distmargin.engines.spark.versions import setting


class SlotsTakenError(Exception):
    """Some of an ordinary stage's tasks have begun, and the rest find no slot."""

    def __init__(self, n_begun: int) -> None:
        self.n_begun = n_begun


class Application:
    """What its settings tell, in a classic session or through Spark Connect."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self._is_local = setting(session, "spark.master").partition("[")[0] == "local"
        is_dynamic = setting(session, "spark.dynamicAllocation.enabled").lower() == "true"
        self.is_dynamic = is_dynamic and not self._is_local
        self.task_cpus = float(setting(session, "spark.task.cpus", "1"))
        self.host = self.bind_host = LOOPBACK  # the driver's
        if not self._is_local:
            self.host = setting(session, "spark.driver.host").strip("[]")
            self.bind_host = setting(session, "spark.driver.bindAddress", self.host).strip("[]")

    def most_slots(self, per_executor: float) -> float:
        """The slots beyond which dynamic allocation will not go."""
        executors = float(setting(self.session, "spark.dynamicAllocation.maxExecutors", "inf"))
        cores = float(setting(self.session, "spark.cores.max", "inf"))
        return min(executors * per_executor, cores / self.task_cpus)

    def new_network(self, deadlines: Deadlines) -> Network:
        return Network(self.host, self._is_local, config.ports(), new_security(), deadlines)


class Slots:
    """A classic session's task slots."""

    def __init__(self, application: Application) -> None:
        self._application, self._session = application, application.session

    def count(self) -> int:
        return jvm.count_slots(self._session)

    def wait_for(self, wanted: int, deadlines: Deadlines) -> int:
        """Wait for as many as `wanted` while more keep coming, and much longer for the first."""
        is_dynamic = self._application.is_dynamic
        patience = deadlines.executors if is_dynamic else deadlines.restart
        most, last_growth, demand = 0, time.monotonic(), None
        with contextlib.ExitStack() as stack:
            while (slots := self.count()) < (min(wanted, self._limit()) if is_dynamic else wanted):
                if slots > most:
                    most, last_growth = slots, time.monotonic()
                if time.monotonic() - last_growth > (patience if slots else deadlines.no_workers):
                    break
                if is_dynamic and demand is None:
                    demand = stack.enter_context(Job(self._session, lambda: self._idle(wanted)))
                elif demand is not None and demand.error is not None:
                    raise demand.error
                time.sleep(POLL_SECONDS)
        if slots == 0:
            raise ClusterError(
                f"Spark has had no executor for {deadlines.no_workers:g} s. Check that the cluster "
                "can start one, or raise distmargin.timeouts.no-workers."
            )
        return slots

    def _limit(self) -> float:
        slots, present = self.count(), jvm.count_executors(self._session)
        return self._application.most_slots(slots / present if slots and present else math.inf)

    def _idle(self, n_tasks: int) -> None:
        """Spark adds executors only for tasks that wait, so these sleep until they are cancelled.

        They stay in the JVM, since cancelling would cost a Python task its warm process.
        """
        self._session.sparkContext.setInterruptOnCancel(True)
        rows = self._session.range(0, n_tasks * 10**6, 1, n_tasks)
        rows.where("reflect('java.lang.Thread', 'sleep', 1000L) = 'never'").collect()
