"""Clusters whose workers restart quickly, and traps that signal them at a chosen exchange."""

import contextlib
import copy
import functools
import gc
import itertools
import multiprocessing
import os
import signal
import threading
import time
from multiprocessing import forkserver
from unittest import mock

import dask
import numpy as np
from distributed import Client, LocalCluster

from distmargin.engines.state import Decision
from distmargin.engines.supervisor import _Fit

LOOPBACK = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextlib.contextmanager
def forked_cluster(n_workers, **options):
    """Its workers are forked with distmargin imported, which saves seconds for each of them."""
    multiprocessing.set_forkserver_preload(
        [
            "dask.dataframe",
            "distmargin.engines.dask.rank",
            "distmargin.estimators.boosters",
            "distmargin.estimators.linear_svm",
        ]
    )
    forkserver.ensure_running()
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        # Or the cluster gives up a worker that happens to be down again 15 s after an earlier loss.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=n_workers, **LOOPBACK, **options) as cluster,
    ):
        yield cluster


@contextlib.contextmanager
def tidy_client(cluster):
    """A client of two workers that waits for restarts, and must leave nothing behind."""
    with Client(cluster) as client, dask.config.set({"distmargin.timeouts.restart": 30}):
        client.wait_for_workers(2)
        yield client
        assert_nothing_left(client)


@contextlib.contextmanager
def trap(folder, rank, exchange, after_rounds=0, number=signal.SIGKILL):
    """Make a rank signal its own process, once, as it enters an exchange.

    Exchanges count from 0, from the end of round `after_rounds` or from the program's start. The
    rank first waits until the driver holds that round, so the fit must carry on from exactly there.
    """
    fired, absorbed = folder / "fired", folder / "absorbed"

    def trapped(program, state, data, collective, threads):
        begin, exchanges = collective.begin_exchange, itertools.count()

        def strike():
            if state.n_rounds == after_rounds and next(exchanges) == exchange:
                while after_rounds and not absorbed.exists():
                    time.sleep(0.01)
                fired.touch()
                os.kill(os.getpid(), number)
            begin()

        if collective.rank == rank:
            collective.begin_exchange = strike
        for event in program(data, collective, threads):
            if not isinstance(event, Decision):  # which only callbacks get
                state.absorb(event)  # a copy of the driver's, which tells rounds from other events
            yield event

    def run(fit):
        def note(progress):
            if progress.round == after_rounds:
                absorbed.touch()

        def program():
            plain = fit._state.program()
            state = copy.deepcopy(fit._state)
            return plain if fired.exists() else functools.partial(trapped, plain, state)

        fit._program, fit._callbacks = program, [*fit._callbacks, note]
        original(fit)

    original = _Fit.run
    with mock.patch.object(_Fit, "run", run):
        yield
    assert fired.exists(), "the trap never fired"


def assert_nothing_left(client: Client):
    def leftovers(dask_worker):
        import asyncio

        from distmargin.engines.dask.rank import _inboxes

        names = [
            *dask_worker.state.tasks,
            *(each for each in dask_worker.plugins if "distmargin" in each),
            *(each.name for each in threading.enumerate() if "distmargin" in each.name),
            *(each for each in map(repr, asyncio.all_tasks()) if "transport.py" in each),
        ]
        if _inboxes and not names:
            gc.collect()
        return [*names, *_inboxes]

    deadline = time.monotonic() + 30
    while any((found := client.run(leftovers)).values()):
        assert time.monotonic() < deadline, found
        gc.collect()
    plugins = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert "distmargin" not in " ".join(plugins)


def assert_same_fit(model, expected):
    """The same trees, bit for bit, and the same history with each round once."""
    (found, arrays), (wanted, wanted_arrays) = model._export(), expected._export()
    assert found == wanted
    for name, array in wanted_arrays.items():
        np.testing.assert_array_equal(arrays[name], array, name)
    assert model.history_.drop(columns="seconds").equals(expected.history_.drop(columns="seconds"))
