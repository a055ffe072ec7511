"""The objective under xgboost.dask and the estimator on our engines, with real worker processes."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import xgboost
import xgboost.dask
from distributed import Client, LocalCluster
from xgboost.collective import Config

from distmargin.data.part import RankData
from distmargin.engines.base import WorkerLostError
from distmargin.engines.local import LocalEngine
from distmargin.xgboost import MarginObjective, XGBMarginClassifier
from distmargin.xgboost._communicator import communicator

pytestmark = pytest.mark.timeout(120)

LOOPBACK = Config(tracker_host_ip="127.0.0.1")


@pytest.fixture(scope="module")
def ordered(blobs):
    order = np.argsort(blobs[1])
    return blobs[0][order].round(1), blobs[1][order]


def placed(client, array, cut):
    """Rows before `cut` on one worker and the rest on the other, each with an empty partition."""
    blocks = []
    for address, rows in zip(sorted(client.nthreads()), np.split(array, [cut]), strict=True):
        for block in (rows, rows[:0]):
            future = client.scatter(block, workers=[address], hash=False)
            blocks.append(da.from_delayed(future, block.shape, block.dtype))
    return da.concatenate(blocks) if 0 < cut < len(array) else stack(blocks)


def stack(blocks):
    """Like da.concatenate, which would drop arrays without rows."""
    chunks = (tuple(len(each) for each in blocks), *blocks[0].chunks[1:])
    name = f"stack-{blocks[0].name}"
    graph = {key: task for each in blocks for key, task in each.dask.items()}
    tail = (0,) * (blocks[0].ndim - 1)
    graph |= {(name, i, *tail): (each.name, 0, *tail) for i, each in enumerate(blocks)}
    return da.Array(graph, name, chunks, blocks[0].dtype)


@pytest.mark.parametrize(("margin", "cut"), [("absolute", 150), ("absolute", 0), ("relative", 150)])
def test_xgboost_dask_gives_the_local_fit_and_metric(client, ordered, margin, cut):
    X, y = ordered
    weights = 1.0 + y
    objective = MarginObjective("exponential", margin)
    params = {**objective.booster_params(3), "max_depth": 2, "reg_lambda": 20, "nthread": 1}
    options = {"obj": objective, "custom_metric": objective.metric, "verbose_eval": False}

    rows, log = xgboost.DMatrix(X, y, weight=weights), {}
    local = xgboost.train(params, rows, 6, evals=[(rows, "all")], evals_result=log, **options)
    features, labels, weights = (placed(client, each, cut) for each in (X, y, weights))
    spread = xgboost.dask.DaskDMatrix(client, features, labels, weight=weights)
    assert len(spread.worker_map) == 2
    result = xgboost.dask.train(
        client, params, spread, 6, evals=[(spread, "all")], coll_cfg=LOOPBACK, **options
    )
    np.testing.assert_allclose(result["booster"].predict(rows), local.predict(rows), atol=1e-4)
    for name in ("loss", "error", "brier"):
        np.testing.assert_allclose(result["history"]["all"][name], log["all"][name], atol=1e-5)


def test_a_bad_label_on_one_worker_is_raised_by_all():
    def program(data, collective, threads):
        with communicator(collective):
            rows = xgboost.DMatrix(np.zeros((1, 1)), [7 * collective.rank], nthread=1)
            with pytest.raises(ValueError, match="from 0 to 2"):
                MarginObjective()(np.zeros((1, 3), np.float32), rows)
        yield collective.count(1)

    assert list(LocalEngine([RankData([])] * 2).attempt(program)) == [2]


@pytest.mark.parametrize("margin", ["absolute", "relative"])
def test_sorted_and_empty_partitions_match_the_local_fit(client, blobs, margin):
    X, y, X_test, y_test = blobs
    order = np.argsort(y)
    features = da.from_array(X[order], chunks=((0, 200, 0, 100, 300, 0), 2))
    params = {"margin": margin, "n_estimators": 15, "n_jobs": 1}
    local = XGBMarginClassifier(**params).fit(X, y)
    spread = XGBMarginClassifier(**params).fit(features, da.from_array(y[order], chunks=250))
    assert spread.score(X_test, y_test) == pytest.approx(local.score(X_test, y_test), abs=0.01)
    assert local.score(X_test, y_test) > 0.88
    lazy = spread.predict_proba(features)
    assert lazy.chunks == (features.chunks[0], (3,))
    np.testing.assert_array_equal(lazy.compute(), spread.predict_proba(X[order]))


def test_frames_keep_their_index_and_partitions(client, ordered):
    X, y = ordered
    frame = pd.DataFrame(X, index=np.arange(600) * 2, columns=list("abcd"))
    frame = frame.assign(kind=np.where(X[:, 0] > 1, "high", "low"), y=np.array(list("pqr"))[y])
    lazy = dd.from_pandas(frame.assign(row=range(600)), npartitions=5)
    model = XGBMarginClassifier(n_estimators=5).fit(
        lazy[lazy["row"] >= 120].drop(columns="row"), "y"
    )
    predicted = model.predict(lazy)
    assert predicted.divisions == lazy.divisions
    assert predicted.compute().to_dict() == dict(
        zip(frame.index, model.predict(frame), strict=True)
    )
    assert model.predict_proba(lazy).compute().columns.tolist() == list("pqr")
    assert model.score(lazy, "y") > 0.85


def test_unknown_chunks_are_realigned_and_unequal_totals_refused(client, ordered):
    X, y = ordered
    features = da.from_array(X, chunks=(170, 4))
    unknown = features[features[:, 0] < 99]
    model = XGBMarginClassifier(n_estimators=5).fit(unknown, y, da.ones(600, chunks=77))
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="600 rows but y has 599"):
        model.fit(unknown, y[1:])


def test_workers_stop_in_the_round_that_a_local_fit_stops_in(client, ordered, blobs):
    X, y = ordered
    held = blobs[2].round(1), blobs[3]
    model = XGBMarginClassifier(n_iter_no_change=3, n_jobs=1)
    local = model.fit(X, y, eval_set=held).history_
    # One partition of validation rows, so the other worker has none.
    spread = model.fit(da.from_array(X, chunks=(300, 4)), y, eval_set=held).history_
    assert model.stop_reason_ == "early_stopping"
    np.testing.assert_allclose(spread["validation_brier"], local["validation_brier"], rtol=1e-3)


def test_workers_with_different_xgboosts_are_refused(client, ordered):
    def set_version(version):
        import xgboost

        previous, xgboost.__version__ = xgboost.__version__, version
        return previous

    address = max(client.nthreads())
    previous = client.run(set_version, "9.9", workers=[address])[address]
    try:
        with pytest.raises(RuntimeError, match=f"XGBoost {previous} and 9.9"):
            XGBMarginClassifier().fit(da.from_array(ordered[0], chunks=(300, 4)), ordered[1])
    finally:
        client.run(set_version, previous, workers=[address])


def test_a_checkpoint_is_refused(ordered, tmp_path):
    with pytest.raises(ValueError, match="cannot resume"):
        XGBMarginClassifier(checkpoint=tmp_path / "fit.ckpt").fit(*ordered)
    assert not list(tmp_path.iterdir())


def endless(**params):
    return XGBMarginClassifier(loss="least_squares", n_estimators=10**6, **params)


def test_fits_stopped_failed_or_run_at_once_leave_nothing_behind(client, ordered):
    def ports():
        return {
            each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"
        }

    def fail(progress):
        raise KeyError("from the callback")

    X, y = da.from_array(ordered[0], chunks=(300, 4)), ordered[1]
    before = client.run(ports)
    assert endless(callbacks=[lambda progress: progress.round == 3]).fit(X, y).n_estimators_ == 3
    with pytest.raises(KeyError, match="from the callback"):
        endless(callbacks=[fail]).fit(X, y)
    with pytest.raises(ValueError, match="subsample"):
        endless(booster_params={"subsample": 2}).fit(X, y)
    with ThreadPoolExecutor(2) as pool:
        models = pool.map(lambda _: XGBMarginClassifier(n_estimators=5).fit(X, y), range(2))
        assert all(model.score(*ordered) > 0.9 for model in models)
    deadline = time.monotonic() + 20
    while client.run(ports) != before:
        assert time.monotonic() < deadline


@pytest.mark.parametrize("victim", [0, 2])
def test_an_exception_frees_the_ranks_that_wait_inside_xgboost(victim):
    def program(data, collective, threads):
        with communicator(collective):
            if collective.rank == victim:
                raise KeyError("the real cause")
            yield xgboost.collective.allreduce(np.ones(1), xgboost.collective.Op.SUM)

    def ends_with_its_cause():
        errors, before = [], set(threading.enumerate())

        def attempt():
            try:
                list(LocalEngine([RankData([])] * 3).attempt(program))
            except KeyError as error:
                errors.extend(error.args)

        driver = threading.Thread(target=attempt, daemon=True)  # as its ranks then are
        driver.start()
        driver.join(20)
        if driver.is_alive():
            return False
        assert errors == ["the real cause"]
        for thread in set(threading.enumerate()) - before:
            thread.join(20)
            assert not thread.is_alive()
        return True

    # A race in XGBoost's Loop::Block strands a rank a few times in a thousand on a busy machine.
    # Sockets that we left open would strand one every time.
    assert ends_with_its_cause() or ends_with_its_cause()


# Rank 0 is the harder case, since the tracker dies with it. Each case starts a cluster.
@pytest.mark.parametrize("victim", [0, pytest.param(1, marks=pytest.mark.acceptance)])
@pytest.mark.acceptance
def test_a_killed_worker_ends_the_fit_and_frees_the_other(ordered, victim):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        pids = client.run(os.getpid)
        address, survivor = sorted(pids)[victim], sorted(pids)[1 - victim]

        def kill(progress):
            if progress.round == 2:
                os.kill(pids[address], signal.SIGKILL)

        with pytest.raises(WorkerLostError, match="cannot carry on"):
            endless(callbacks=[kill]).fit(da.from_array(ordered[0], chunks=(300, 4)), ordered[1])

        def is_busy(dask_worker):
            return any("distmargin-rank" in str(key) for key in dask_worker.active_keys)

        deadline = time.monotonic() + 20
        while client.run(is_busy, workers=[survivor])[survivor]:
            assert time.monotonic() < deadline


@pytest.mark.acceptance
def test_a_frozen_worker_ends_the_fit(ordered):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        pids, seen = client.run(os.getpid), []

        def freeze(progress):
            seen.append(progress.round)
            if progress.round == 2:
                os.kill(pids[min(pids)], signal.SIGSTOP)

        with (
            dask.config.set({"distmargin.timeouts.frozen": 8}),
            pytest.raises(WorkerLostError, match=r"silent.*cannot carry on"),
        ):
            endless(callbacks=[freeze]).fit(da.from_array(ordered[0], chunks=(300, 4)), ordered[1])
        assert 2 in seen
