"""The Dask client of `train`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from distmargin.cli.console import say
from distmargin.cli.submit import _LocalCluster, dask_cluster
from distmargin.engines.config import Deadlines

# The cluster of `dask-submit` needs process groups and inherited pipes.
_IS_POSIX = os.name == "posix"


@contextlib.contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    """A default client that has a worker, or None to train in this process."""
    if not (scheduler or workers):
        yield None
        return
    with contextlib.ExitStack() as stack:
        if workers and _IS_POSIX:
            kept = stack.enter_context(contextlib.closing(_LocalCluster(workers, sys.path)))
            scheduler = kept.address()
        elif workers:
            scheduler = stack.enter_context(dask_cluster(workers)).scheduler_address
        from distributed import Client

        try:
            # A default client that fails to connect would stay the default.
            Client(scheduler, set_as_default=False).close()
            client = stack.enter_context(Client(scheduler))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"The scheduler at {scheduler} cannot be reached ({error}). Check the address, and "
                "that the scheduler is running."
            ) from error
        if not client.nthreads():
            say(f"Waiting for a worker to join {scheduler}", err=True)
            try:
                client.wait_for_workers(1, Deadlines.configured().no_workers)
            except TimeoutError:
                raise ValueError(f"No worker joined {scheduler}. Start one.") from None
        yield client
