"""Connecting XGBoost's own communicator between ranks that already share a collective."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import xgboost
from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from distmargin.compute.comm.collective import AbortedError, Collective

# How long the tracker waits for ranks to arrive or to leave. They do both right after an exchange.
_TRACKER_SECONDS = 30


@contextlib.contextmanager
def communicator(collective: Collective) -> Iterator[None]:
    """Make this thread's XGBoost calls span all ranks. Every rank must call this.

    A rank that leaves, for whatever reason, closes its sockets. That frees the peers that wait for
    it inside XGBoost, and they raise `AbortedError`, so the engine reports the first cause.
    """
    if collective.size == 1:
        yield
        return
    # Its warning about a rank without rows would mislead: ours take part like any other.
    with _tracker(collective) as address, xgboost.config_context(verbosity=0):
        try:
            xgboost.collective.init(**address, dmlc_task_id=f"{collective.rank:09}", dmlc_retry=1)
        except XGBoostError as error:
            raise ConnectionError(
                f"XGBoost could not connect its workers through its tracker on "
                f"{address['dmlc_tracker_uri']}. It opens ports of its own, so allow TCP between "
                "the workers on any port, or use MarginBoostClassifier, which needs none."
            ) from error
        try:
            yield
        except XGBoostError as error:
            # XGBoost has one exception type; its first line names the source file.
            if "collective" in str(error).partition("\n")[0]:
                raise AbortedError("XGBoost lost its connection to a worker.") from error
            raise
        finally:
            with contextlib.suppress(XGBoostError):  # the tracker may have died with rank 0
                xgboost.collective.finalize()


@contextlib.contextmanager
def _tracker(collective: Collective) -> Iterator[dict[str, Any]]:
    """Run the tracker beside rank 0, and tell every rank its address."""
    # Also a barrier, so that no rank's loading time counts against the tracker's patience.
    if len(versions := set(collective.allgather_json(xgboost.__version__))) > 1:
        raise RuntimeError(
            f"The workers have XGBoost {' and '.join(sorted(versions))}, which cannot train "
            "together. Install the same version on every worker."
        )
    if collective.rank > 0:
        yield collective.allgather_json(None)[0]
        return
    tracker = RabitTracker(
        collective.size, collective.host, sortby="task", timeout=_TRACKER_SECONDS
    )
    tracker.start()
    closing = threading.Thread(target=_close, args=(tracker,), name="distmargin", daemon=True)
    try:
        yield collective.allgather_json(tracker.worker_args())[0]
    finally:
        closing.start()
    # Never after a failure: the other ranks may be waiting to hear that this one has stopped.
    closing.join()


def _close(tracker: RabitTracker) -> None:
    """Outlive the ranks, since one that cannot sign off leaves a listening socket behind."""
    with contextlib.suppress(XGBoostError):
        tracker.wait_for(_TRACKER_SECONDS)
    with contextlib.suppress(XGBoostError):
        tracker.free()
