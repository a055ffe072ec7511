"""Real worker processes that die, freeze, pause, leave and join during a fit."""

import itertools
import multiprocessing
import os
import pickle
import signal
import time

import dask
import dask.array as da
import pytest
from distributed import Client, LocalCluster, Status
from faults import LOOPBACK, assert_nothing_left, assert_same_fit, forked_cluster, tidy_client, trap
from samples import NO_TRIALS, numbers

from distmargin import LinearMultiSVC, MarginBoostClassifier
from distmargin.data.part import Part
from distmargin.engines.base import ClusterError
from distmargin.engines.choice import engine_for
from distmargin.engines.dask.engine import _INLINE_PROGRAM_BYTES, DaskEngine

pytestmark = pytest.mark.timeout(240)

X, Y = numbers(1200)
ROUNDS = 12
ENDLESS = {"n_estimators": 10**6, "early_stopping": False, "learning_rate": 1e-3}


def booster(**params):
    settings = {"n_estimators": ROUNDS, "max_leaf_nodes": 24, "early_stopping": True}
    return MarginBoostClassifier(
        **{**NO_TRIALS, **settings, "subsample": 0.8, "verbose": False, **params}
    )


def lazy():
    return da.from_array(X, chunks=(200, 5)), da.from_array(Y, chunks=500)


@pytest.fixture(scope="module")
def undisturbed():
    model = booster().fit(X, Y)
    assert len(model.history_) == ROUNDS
    return model


@pytest.fixture(scope="module")
def fragile_cluster(undisturbed):  # which compiles the kernels once, for all workers
    with forked_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(fragile_cluster):
    with tidy_client(fragile_cluster) as client:
        yield client


def once(marker, number):
    """A block function whose first call signals the worker that runs it."""

    def read(block):
        if len(block) and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), number)
        return block

    return read


@pytest.mark.parametrize(
    ("rank", "exchange", "after_rounds"),
    [
        pytest.param(1, 0, 0, id="loading"),
        pytest.param(0, 6, 0, id="setting up"),
        pytest.param(0, 3, 5, id="mid-tree on rank 0"),
        pytest.param(1, 2, ROUNDS - 1, id="last round"),
        pytest.param(1, 0, ROUNDS, id="after the last round"),
    ],
)
def test_a_killed_worker_changes_no_bit(
    client, undisturbed, tmp_path, caplog, rank, exchange, after_rounds
):
    seen, victim = [], sorted(client.nthreads())[rank]
    with trap(tmp_path, rank, exchange, after_rounds):
        model = booster(callbacks=[lambda progress: seen.append(progress.round)]).fit(*lazy())
    assert_same_fit(model, undisturbed)
    assert seen == list(range(1, ROUNDS + 1))
    assert victim in caplog.text
    assert f"after round {after_rounds}." in caplog.text


def test_a_worker_killed_as_it_reads_a_partition(client, undisturbed, tmp_path):
    features, labels = lazy()
    features = features.map_blocks(once(tmp_path / "fired", signal.SIGKILL), meta=X[:0])
    assert_same_fit(booster().fit(features, labels), undisturbed)
    assert (tmp_path / "fired").exists()


def test_an_svm_recovers_within_its_gap(client, caplog):
    def kill(progress):
        if progress.round == 2:
            os.kill(pids[min(pids)], signal.SIGKILL)

    def slow_down():  # or the ranks would finish before the driver sees a round
        from distmargin.compute.comm.collective import Collective

        original = Collective.begin_exchange
        Collective.begin_exchange = lambda *arguments: time.sleep(0.05) or original(*arguments)

    pids = client.run(os.getpid)
    client.run(slow_down, workers=[min(pids)])
    expected = LinearMultiSVC(tol=1e-5).fit(X, Y)
    model = LinearMultiSVC(tol=1e-5, callbacks=[kill], verbose=False).fit(*lazy())
    assert "was lost" in caplog.text
    assert model.duality_gap_ <= 1e-5
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-5)
    assert model.history_["round"].tolist() == list(range(1, model.n_iter_ + 1))


def test_a_frozen_rank_0_is_replaced(client, undisturbed, tmp_path, caplog):
    victim = min(client.nthreads())
    with (
        trap(tmp_path, 0, 3, 3, signal.SIGSTOP),
        dask.config.set({"distmargin.timeouts.frozen": "4s", "distmargin.timeouts.restart": "1s"}),
    ):
        assert_same_fit(booster().fit(*lazy()), undisturbed)
    assert victim in caplog.text
    assert "silent for 4 s" in caplog.text


def test_a_large_model_reaches_the_ranks_of_another_attempt(client):
    def fit(*data):
        model = booster(n_estimators=8, max_leaf_nodes=400, early_stopping=False, warm_start=True)
        model.set_params(min_leaf_weight=0, l2_regularization=0).fit(X, Y)
        state = model._fitted_state(model._params(), Part(X, Y))
        assert len(pickle.dumps(state.program())) > _INLINE_PROGRAM_BYTES
        return model.set_params(n_estimators=9).fit(*data)

    assert_same_fit(fit(*lazy()), fit(X, Y))


@pytest.mark.parametrize("moment", ["before the fit", "loading"])
@pytest.mark.acceptance
def test_a_worker_that_freezes_before_training_is_dropped(client, undisturbed, tmp_path, moment):
    features, labels = lazy()
    if moment == "loading":
        features = features.map_blocks(once(tmp_path / "fired", signal.SIGSTOP), meta=X[:0])
    before = client.run(os.getpid)
    if moment == "before the fit":
        os.kill(before[max(before)], signal.SIGSTOP)
    with dask.config.set({"distmargin.timeouts": {"frozen": "3s", "restart": 0}}):
        assert_same_fit(booster().fit(features, labels), undisturbed)
    assert not before.keys() <= client.nthreads().keys()


def test_a_frozen_worker_that_holds_input_but_no_rank_is_dropped(client, undisturbed, monkeypatch):
    def leave_out_and_freeze_the_holder(engine, program, worker_ids):
        if holder in worker_ids:
            assert client.has_what()[holder]
            del worker_ids[holder]
            os.kill(pids[holder], signal.SIGSTOP)
        return start(engine, program, worker_ids)

    pids, start = client.run(os.getpid), DaskEngine._start
    holder = max(pids)
    monkeypatch.setattr(DaskEngine, "_start", leave_out_and_freeze_the_holder)
    with dask.config.set({"distmargin.timeouts.frozen": "3s"}):
        assert_same_fit(booster().fit(*lazy()), undisturbed)
    restarts = [event for _, event in client.get_events("all") if "workers" in event]
    assert restarts[-1]["workers"] in ([holder], (holder,))  # and not the scheduler's own TTL


@pytest.mark.acceptance
def test_a_slow_rank_is_waited_for_up_to_its_own_deadline(client):
    def program(data, collective, threads):
        collective.count(1)
        end = time.monotonic() + 3.5 * collective.rank
        while time.monotonic() < end:  # holds the GIL as a compiler does
            sum(range(10**4))
            time.sleep(0.002)
        yield collective.count(1)

    def run(**timeouts):
        with dask.config.set({"distmargin.timeouts": timeouts}):
            engine = engine_for(Part(*lazy()), None, None)
            try:
                return list(engine.attempt(program))
            finally:
                engine.close()

    assert run(frozen=2) == [2]
    with pytest.raises(TimeoutError, match=r"Rank 1 .* still answers.*timeouts\.slow"):
        run(slow=1)


def test_a_paused_worker_is_left_out_and_a_paused_cluster_refused(
    client, undisturbed, monkeypatch, caplog
):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would resume by itself
        dask_worker.status = Status[name]

    def pause_just_before_the_ranks_start(*arguments):
        client.run(set_status, "paused", workers=[second])
        return send(*arguments)

    (first, second), send = sorted(client.nthreads()), DaskEngine._send
    monkeypatch.setattr(DaskEngine, "_send", pause_just_before_the_ranks_start)
    with dask.config.set({"distmargin.timeouts": {"frozen": 2, "restart": 0.5}}):
        try:
            assert_same_fit(booster().fit(*lazy()), undisturbed)
            assert f"{second} has been paused" in caplog.text
            client.run(set_status, "paused", workers=[first])
            with pytest.raises(ClusterError, match="paused for 2 s, because its memory"):
                booster().fit(*lazy())
        finally:
            client.run(set_status, "running")


def test_lost_scattered_data_is_an_error_that_names_the_checkpoint(client, tmp_path):
    def kill_all(progress):
        while pids:
            os.kill(pids.pop(), signal.SIGKILL)

    pids = list(client.run(os.getpid).values())
    model = booster(**ENDLESS, checkpoint=tmp_path / "fit.ckpt", callbacks=[kill_all])
    with pytest.raises(ClusterError, match=r"scattered.*fit\.ckpt holds \d+ rounds"):
        model.fit(da.from_delayed(client.scatter(X), X.shape, X.dtype), Y)


def test_a_fit_follows_an_adaptive_cluster_from_no_workers_and_through_a_retirement(
    undisturbed, caplog
):
    def retire(progress):
        if progress.round == 1:
            client.retire_workers([min(client.nthreads())], close_workers=True)
        return "Carrying on" in caplog.text and next(extra) == 3

    extra = itertools.count()
    with forked_cluster(0) as cluster, Client(cluster) as client:
        refusal = pytest.raises(ClusterError, match="no workers for 0 s")
        with dask.config.set({"distmargin.timeouts.no-workers": 0}), refusal:
            booster().fit(*lazy())
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        assert_same_fit(booster().fit(*lazy()), undisturbed)
        cluster.adapt(minimum=2, maximum=2, interval="100ms")
        client.wait_for_workers(2)
        with dask.config.set({"distmargin.timeouts.restart": 0}):
            model = booster(**ENDLESS, callbacks=[retire]).fit(*lazy())
    stop = [lambda progress: progress.round == model.n_estimators_]
    assert_same_fit(model, booster(**ENDLESS, callbacks=stop).fit(X, Y))


def test_a_lost_scheduler_is_an_error_that_names_the_checkpoint(undisturbed, tmp_path):
    def close(progress):
        if progress.round == 1:
            cluster.sync(cluster.scheduler.close)

    model = booster(**ENDLESS, checkpoint=tmp_path / "fit.ckpt", callbacks=[close])
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),  # or closing takes 30 s
        LocalCluster(n_workers=1, processes=False, protocol="tcp://", **LOOPBACK) as cluster,
        Client(cluster.scheduler_address, timeout=1),
        pytest.raises(ClusterError, match=r"scheduler no longer answers.*fit\.ckpt holds"),
    ):
        model.fit(*lazy())


def drive_and_die(address, path):
    die = [lambda progress: os.kill(os.getpid(), signal.SIGKILL)]
    with Client(address):
        booster(**ENDLESS, checkpoint=path, callbacks=die).fit(*lazy())


def test_a_killed_driver_frees_the_ranks_and_the_same_call_resumes(client, tmp_path):
    path, processes = tmp_path / "fit.ckpt", multiprocessing.get_context("forkserver")
    driver = processes.Process(target=drive_and_die, args=(client.scheduler.address, path))
    driver.start()
    driver.join(120)
    assert driver.exitcode == -signal.SIGKILL
    assert_nothing_left(client)
    seen = []
    stop = [lambda progress: seen.append(progress.round) or progress.round == 4]
    model = booster(**ENDLESS, checkpoint=path, callbacks=stop).fit(*lazy())
    assert seen == [2, 3, 4]
    assert_same_fit(model, booster(**ENDLESS, callbacks=stop).fit(X, Y))
