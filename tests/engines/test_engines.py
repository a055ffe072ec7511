"""The collective and the engines, driven by small programs of their own."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Status
from distributed.security import Security
from distributed.system import MEMORY_LIMIT
from faults import LOOPBACK, assert_nothing_left
from hypothesis import given
from hypothesis import strategies as st

from distmargin.cli.cluster import connected
from distmargin.compute.comm.collective import AbortedError
from distmargin.data.part import Part, RankData
from distmargin.engines.base import Failures, WorkerLostError
from distmargin.engines.choice import engine_for
from distmargin.engines.dask.placement import place
from distmargin.engines.local import LocalEngine


def rows(n_chunks=6):
    return Part(da.arange(120.0, chunks=120 // n_chunks)[:, None], da.zeros(120, chunks=50))


def run(engine, program):
    with contextlib.closing(engine):
        return list(engine.attempt(program))


def local(size):
    return LocalEngine([RankData([])] * size)


def exercise():
    def program(data, collective, threads):
        rank, size = collective.rank, collective.size
        for length in (0, 3, 50_000, 2_000_000):
            summed = collective.allreduce(np.arange(length) * (rank + 1))
            assert np.array_equal(summed, np.arange(length) * size * (size + 1) // 2)
        assert collective.max(rank) == size - 1
        assert collective.allgather_json({"r": rank}) == [{"r": r} for r in range(size)]
        assert collective.broadcast(np.array([rank]), root=size - 1)[0] == size - 1
        received = collective.all_to_all([[np.full((peer, 2), rank)] for peer in range(size)])
        assert [each.tolist() for (each,) in received] == [[[r, r]] * rank for r in range(size)]
        square = np.arange(90_000, dtype=np.int16).reshape(300, 300)
        odd = square.T, square[::7, 1], square[:0], square > 5, np.array(2.5), square[0, :3]
        for found, sent in zip(collective.allgather(*odd)[rank - 1], odd, strict=True):
            np.testing.assert_array_equal(found, sent, strict=True)
        yield size
        yield collective.count(int(sum(part.features.sum() for part in data.training)))

    return program


def endless(on_round=lambda rank, number: None):
    def program(data, collective, threads):
        for number in range(10**9):
            on_round(collective.rank, number)
            collective.count(1)
            time.sleep(0.005)
            yield number

    return program


def fail_on_last_rank():
    def on_round(rank, number):
        if (rank, number) == (1, 3):
            raise KeyError("the real cause")

    return endless(on_round)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
def test_collective_in_process(size):
    assert run(local(size), exercise()) == [size, 0]


def test_large_sums_cost_each_rank_at_most_twice_the_array():
    def program(data, collective, threads):
        collective.allreduce(np.ones(100_000))
        yield collective.bytes_sent

    assert run(local(16), program)[0] <= 2 * 800_000


@given(st.integers(2, 13), st.sampled_from([1, 7, 60_001]), st.integers(0, 2**32))
def test_every_rank_gets_the_same_float_sum_and_may_change_it(size, length, seed):
    terms = np.random.default_rng(seed).lognormal(0, 9, (size, length))

    def program(data, collective, threads):
        mine = terms[collective.rank].copy()
        total = collective.allreduce(mine)
        kept, total[:], mine[:] = total.copy(), 0, 0
        yield np.array(collective.allgather(kept))[:, 0]

    (totals,) = run(local(size), program)
    assert (totals == totals[0]).all()
    np.testing.assert_allclose(totals[0], terms.sum(axis=0), rtol=1e-14)


@pytest.mark.parametrize(("length", "steps"), [(10, 5), (100_000, 10)])
def test_sums_and_allgathers_take_few_messages(length, steps):
    def program(data, collective, threads):
        collective.allreduce(np.ones(length))
        yield collective.messages_sent
        collective.allgather(np.ones(3))
        yield collective.messages_sent

    assert run(local(32), program) == [steps, steps + 5]


@pytest.mark.acceptance
def test_a_busy_peer_outlasts_the_deadline_on_dasks_sockets():
    def program(data, collective, threads):
        collective.count(1)
        time.sleep(20 * collective.rank)  # while the other's message fills the buffers
        yield collective.allreduce(np.ones(4_000_000)).min()

    with (
        dask.config.set({"distributed.comm.timeouts.tcp": "11s"}),
        LocalCluster(**{**IN_PROCESS, "n_workers": 2}) as cluster,
        Client(cluster),
    ):
        assert run(engine_for(rows(), None, None), program) == [2]


def test_local_failure_shows_its_cause_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(KeyError, match="the real cause"):
        run(local(3), fail_on_last_rank())
    assert set(threading.enumerate()) <= before


def test_collective_on_dask(client):
    assert run(engine_for(rows(), None, None), exercise()) == [2, sum(range(120))]
    assert_nothing_left(client)


def test_every_event_reaches_the_driver_once_and_in_order(client):
    def program(data, collective, threads):
        for number in range(700):
            time.sleep(0.001)
            yield number

    assert run(engine_for(rows(), None, None), program) == list(range(700))


def test_dask_failure_shows_its_cause_and_the_next_fit_works(client):
    with pytest.raises(KeyError, match="the real cause"):
        run(engine_for(rows(), None, None), fail_on_last_rank())
    assert run(engine_for(rows(), None, None), exercise())[0] == 2


@pytest.mark.parametrize("n_chunks", [1, 6])
def test_leaving_early_stops_the_ranks(client, n_chunks):
    events = engine_for(rows(n_chunks), None, None).attempt(endless())
    assert next(events) == 0
    events.close()
    assert_nothing_left(client)


def test_fits_at_once_and_inside_tasks_do_not_deadlock(client):
    program, data = exercise(), rows()

    def fit(_=None):
        from distmargin.engines.choice import engine_for

        return list(engine_for(data, None, None).attempt(program))[1]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit, range(3))) == [sum(range(120))] * 3
    assert client.gather(client.map(fit, range(3))) == [sum(range(120))] * 3


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=40), st.integers(1, 6), st.randoms())
def test_placement_evens_out_rows_and_loses_no_partition(sizes, n_workers, random):
    addresses = [str(each) for each in range(n_workers)]
    holders = [random.sample([*addresses, "gone"], random.randint(0, 2)) for _ in sizes]
    placed = place(sizes, holders, addresses)
    assert sorted(itertools.chain(*placed.values())) == list(range(len(sizes)))
    fullest = max(sum(sizes[part] for part in parts) for parts in placed.values())
    assert fullest <= 1.03 * sum(sizes) / n_workers + max(sizes)


def test_placement_goes_by_rows_and_moves_nothing_in_vain():
    assert place([9, 3, 3, 3], ["a", "a", "b", "b"], "ab") == {"a": [0], "b": [1, 2, 3]}
    assert place([50, 51, 49, 50], ["b", "b", "a", "a"], "ab") == {"a": [2, 3], "b": [0, 1]}


def test_each_rank_knows_its_memory(client):
    def program(data, collective, threads):
        yield collective.allgather_json(collective.memory_limit)

    limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
    assert run(engine_for(rows(), None, None), program) == [list(limits.values())]
    assert run(local(2), program) == [[MEMORY_LIMIT // 2] * 2]


@pytest.mark.parametrize("protocol", ["inproc://", "tls://"])
def test_in_process_workers_and_tls_need_no_new_port(protocol):
    def listening():
        return {
            each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"
        }

    def program(data, collective, threads):
        yield from exercise()(data, collective, threads)
        yield listening()

    tls = {"security": Security.temporary(), "host": "127.0.0.1"} if protocol == "tls://" else {}
    options = {"processes": False, "protocol": protocol, "dashboard_address": "127.0.0.1:0", **tls}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        before = listening()
        assert run(engine_for(rows(), None, None), program) == [2, sum(range(120)), before]


def test_a_worker_with_another_version_is_named(client):
    def set_version(version):
        import distmargin._version as module

        previous, module.__version__ = module.__version__, version
        return previous

    address = max(client.nthreads())
    previous = client.run(set_version, "0.0", workers=[address])[address]
    try:
        with pytest.raises(RuntimeError, match=f"{address} has distmargin 0.0"):
            run(engine_for(rows(), None, None), exercise())
    finally:
        client.run(set_version, previous, workers=[address])


def test_a_scheduler_without_the_package_is_named(tmp_path):
    script = (
        "import sys, distributed.cli.dask_scheduler as command;"
        "sys.modules['distmargin'] = None; command.main()"
    )
    file = tmp_path / "scheduler.json"
    options = ["--host=127.0.0.1", "--port=0", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    command = [sys.executable, "-c", script, *options, f"--scheduler-file={file}"]
    with subprocess.Popen(command) as scheduler:
        try:
            with (
                Client(scheduler_file=file),
                pytest.raises(RuntimeError, match="Dask scheduler has no distmargin"),
            ):
                run(engine_for(rows(), None, None), exercise())
        finally:
            scheduler.kill()


def test_a_cluster_for_the_command_without_posix(monkeypatch):
    monkeypatch.setattr("distmargin.cli.cluster._IS_POSIX", False)
    monkeypatch.delattr("os.register_at_fork")
    with connected(None, 1) as client:
        assert client.submit(os.getpid).result() != os.getpid()
        assert client.scheduler.address.startswith("tcp://127.0.0.1:")


def test_an_abort_gives_way_to_its_cause_and_is_otherwise_a_loss(monkeypatch):
    monkeypatch.setattr("distmargin.engines.base._SECONDS_FOR_CAUSE", -1)
    failures = Failures()
    failures.check()
    failures.add(AbortedError("Rank 1 hung up."))
    with pytest.raises(WorkerLostError, match="Rank 1 hung up"):
        failures.check()
    with pytest.raises(KeyError, match="the real cause"):
        failures.add(KeyError("the real cause"))


IN_PROCESS = {"n_workers": 1, "processes": False, "protocol": "tcp://", **LOOPBACK}


def test_input_that_only_fits_on_disk_is_refused_before_a_rank_reads_it():
    features = da.arange(10_240.0, chunks=1024)[:, None]
    unmanaged = {f"distributed.worker.memory.{each}": False for each in ("spill", "pause")}
    with (
        dask.config.set(unmanaged),
        LocalCluster(memory_limit=2**16, **IN_PROCESS) as cluster,
        Client(cluster),
        pytest.raises(ValueError, match=r"8\d\.\d+ kiB of memory .* input alone.* 64\.00 kiB"),
    ):
        run(engine_for(Part(features, "label"), None, None), exercise())


def test_an_asynchronous_client_is_refused_on_its_loop_and_works_from_a_thread():
    def fit():
        return run(engine_for(rows(), None, None), exercise())

    async def main():
        async with (
            LocalCluster(asynchronous=True, **IN_PROCESS) as cluster,
            Client(cluster, asynchronous=True),
        ):
            with pytest.raises(RuntimeError, match="to_thread"):
                fit()
            return await asyncio.to_thread(fit)

    assert asyncio.run(main()) == [1, sum(range(120))]


def test_a_cluster_of_retired_workers_counts_as_empty():
    with LocalCluster(**IN_PROCESS) as cluster, Client(cluster) as client:
        client.retire_workers(list(client.nthreads()), close_workers=False, remove=False)
        assert [each.status for each in cluster.scheduler.workers.values()] == [
            Status.closing_gracefully
        ]
        refusal = pytest.raises(RuntimeError, match="no workers for 0 s")
        with dask.config.set({"distmargin.timeouts.no-workers": 0}), refusal:
            run(engine_for(rows(), None, None), exercise())
