"""A fit that cannot fit is refused with its estimate, and kills no worker."""

import os
import re
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from samples import BOOSTERS, numbers
from scipy import sparse

from distmargin import KernelMultiSVC, LinearMultiSVC, MarginBoostClassifier
from distmargin.boosting import dataset
from distmargin.boosting.fitting import setup
from distmargin.data.part import Part, RankData
from distmargin.engines import local
from distmargin.engines.choice import InProcessRanks

TALL = np.arange(200_000.0)[:, None], np.arange(200_000) % 1000


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(local, "machine_memory", lambda: 2**30)


def test_workers_refuse_what_would_kill_them():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1 GiB"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        processes = client.run(os.getpid)
        for model in (MarginBoostClassifier(), LinearMultiSVC(), KernelMultiSVC()):
            with pytest.raises(
                ValueError, match=r"needs about [\d.]+ GiB .* limit there is 1.0 G.* 95%"
            ):
                model.fit(*(da.from_array(each, 100_000) for each in TALL))
        assert client.run(os.getpid) == processes


@pytest.mark.usefixtures("small_machine")
def test_wide_data_is_refused_before_its_columns_are_surveyed():
    tracemalloc.start()
    with pytest.raises(ValueError, match="This fit needs about"):
        MarginBoostClassifier().fit(sparse.eye_array(100, 10**8, format="csr"), np.arange(100) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize(("n_rows", "cure"), [(80_000, "Repartition"), (200_000, "Add workers")])
def test_the_cure_depends_on_whether_other_workers_have_room(n_rows, cure):
    ranks = InProcessRanks([RankData([]), RankData([Part(*(each[:n_rows] for each in TALL))])])
    with pytest.raises(ValueError, match=f"on one of its 2 workers.* {re.escape(cure)}"):
        MarginBoostClassifier().fit(ranks, "label")


@pytest.mark.parametrize("booster", BOOSTERS)
def test_the_estimate_is_near_what_a_fit_takes(booster, monkeypatch):
    X, y = numbers(150_000, n_classes=7)
    X, estimates = X[:, :2].round(), []  # few bins, since histograms' unused room is traced too
    X[:, 0] += np.arange(len(X)) / len(X)
    for module in (dataset, setup):
        monkeypatch.setattr(module, "check_memory", lambda _, size, __: estimates.append(size))
    model = booster(n_estimators=1, max_bins=8, max_leaf_nodes=8, n_jobs=1).fit(X[:500], y[:500])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.4 * peak < max(estimates) < 1.1 * peak
